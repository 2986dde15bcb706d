//! Probes in Python's syntax.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| spikecube_io_fuzz::probe("probe.prb", bytes));
