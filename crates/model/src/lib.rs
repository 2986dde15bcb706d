#![doc = include_str!("../README.md")]

mod day;
mod error;
mod fault;
mod label;
mod learnt;
mod motion;
mod probe;
pub mod record;
mod sorting;
mod source;
mod spike_table;
mod warning;

pub use day::{Day, Identity, ShankShift};
pub use error::{Error, Result};
pub use fault::Fault;
pub use label::Label;
pub use learnt::{
    DepthProfile, DisplacementBins, Matching, PlacedTemplate, Preprocessing, ProbeMotion, SortModel, SortedChannel,
    Stimulus, Templates, UnitTemplate,
};
pub use motion::Motion;
pub use probe::Probe;
pub use sorting::Sorting;
pub use source::{MAX_CHANNELS, MemorySource, Sample, SampleType, Source, SourceInfo};
pub use spike_table::SpikeTable;
pub use warning::Warning;
