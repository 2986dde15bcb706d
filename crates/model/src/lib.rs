#![doc = include_str!("../README.md")]

mod error;
mod label;
mod motion;
mod probe;
pub mod record;
mod sorting;
mod source;

pub use error::{Error, Result};
pub use label::Label;
pub use motion::Motion;
pub use probe::Probe;
pub use sorting::Sorting;
pub use source::{MAX_CHANNELS, MemorySource, Sample, SampleType, Source, SourceInfo};
