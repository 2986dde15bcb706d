#![doc = include_str!("../README.md")]

mod exponential;
pub mod filter;
pub mod ingest;
pub mod interop;
pub mod linalg;
mod order;
pub mod peaks;
pub mod resample;
pub mod spatial;
pub mod stats;
mod strips;
pub mod template;
