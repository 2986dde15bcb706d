#![doc = include_str!("../README.md")]

pub mod curate;
pub mod merge;
pub mod metrics;

pub use spikecube_base::{Error, Result};
