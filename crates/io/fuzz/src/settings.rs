//! Open Ephys settings.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| spikecube_io_fuzz::recording("settings.xml", bytes));
