#![doc = include_str!("../README.md")]

mod companion;
pub mod events;
mod files;
mod mtscomp;
mod neuropixels;
pub mod npy;
mod openephys;
mod output;
pub mod phy;
mod probe;
mod recording;
pub mod sort_model;
mod spikeglx;
mod stream;
mod table;

pub use output::OutputFolder;
pub use probe::ProbeFile;
pub use recording::{Options, Recording};
pub use spikecube_model::{Error, Result};
