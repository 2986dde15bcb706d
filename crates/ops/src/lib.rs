//! Filters, resampling, peaks, statistics and spatial operators for many channels, on any GPU or none.
