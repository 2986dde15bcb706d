#![doc = include_str!("../README.md")]

mod files;
pub mod npy;
mod output;
pub mod phy;

pub use output::OutputFolder;
pub use spikecube_model::{Error, Result};
