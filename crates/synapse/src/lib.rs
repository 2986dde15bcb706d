//! Spike detection, features, exact HDBSCAN, motion and template matching, on any GPU or none.

pub mod hdbscan;
pub mod knn;
pub mod metrics;
