#![doc = include_str!("../README.md")]

mod artefacts;
mod clock;
mod cluster;
mod compare;
mod drift;
mod excerpt;
mod features;
mod isolation;
mod measure;
mod mixture;
mod noise;
mod page;
mod pairs;
mod review;
mod run;
mod save;
mod sizes;
mod tables;
mod thin;
mod traces;
mod unit;
mod waveform;

use std::path::{Path, PathBuf};

pub use compare::{Comparison, Group, Link, Verdict};
pub use measure::Measured;
pub use review::Review;
pub use spikecube_model::{Error, Result};
pub use tables::Metrics;
pub use traces::Traces;

/// Writes `report.html` into the Phy folder of a finished sort, without the views of the recording, and gives its path.
///
/// Fails as [`Review::open`] and [`Review::write_report`] do.
pub fn write(folder: impl AsRef<Path>) -> Result<PathBuf> {
    Review::open(folder)?.write_report()
}
