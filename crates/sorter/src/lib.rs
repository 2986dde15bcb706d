//! A fast spike sorter built on the public API of the spikecube crates.
