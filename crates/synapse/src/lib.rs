//! Spike detection, features, exact HDBSCAN, motion and template matching, on any GPU or none.
