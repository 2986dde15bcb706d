//! Filters, resampling, peaks, statistics and spatial operators for many channels, on any GPU or none.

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
