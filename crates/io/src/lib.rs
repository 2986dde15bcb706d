#![doc = include_str!("../README.md")]

pub mod cleaned;
mod companion;
pub mod events;
pub mod feed;
mod files;
mod mtscomp;
mod neuropixels;
pub mod npy;
mod openephys;
mod output;
pub mod phy;
mod probe;
mod recording;
mod run;
pub mod sort_model;
mod spikeglx;
mod stream;
mod table;
mod timeline;
mod timing;

pub use output::OutputFolder;
pub use probe::ProbeFile;
pub use recording::{Options, OtherFormat, Recording};
pub use run::{Run, RunFolder, RunProbe};
pub use spikecube_model::{Error, Result};
pub use timeline::{DigitalLine, Edge, Segment, Stimuli, Timeline};
