//! Filters, resampling, peaks, statistics and spatial operators for many channels, on any GPU or none.

pub mod ingest;
pub mod linalg;
mod order;
pub mod peaks;
pub mod spatial;
pub mod stats;
mod strips;
