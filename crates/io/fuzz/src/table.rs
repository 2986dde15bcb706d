//! Probes as tables.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| spikecube_io_fuzz::probe("probe.csv", bytes));
