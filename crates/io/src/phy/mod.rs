//! Phy folders: [`write()`] one from an [`Export`], or [`read`] one that spikecube, Kilosort or Phy wrote.
//!
//! ```
//! use spikecube_io::phy::{self, Export, Label, Unit};
//! use spikecube_model::{SampleType, SourceInfo};
//!
//! # let folder = tempfile::tempdir()?;
//! let recording = SourceInfo::new(30_000.0, 90_000, 4, SampleType::I16)?;
//! let waveform = vec![0.0, -9.0, 2.0];
//! let units = [Unit::new(vec![0], waveform.clone(), Label::Good), Unit::new(vec![3], waveform, Label::Mua)];
//! let mut export = Export::new(&recording, &[100, 250, 900], &[0, 1, 0], &units);
//! export.columns.push(("snr", &[12.0, 4.5]));
//! phy::write(folder.path(), &export, None)?;
//!
//! let back = phy::read(folder.path())?;
//! assert_eq!(back.sorting.trains()[&0], [100, 900]);
//! assert_eq!(back.columns["snr"][&1], 4.5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod export;
mod features;
mod layout;
mod params;
mod read;
mod recording;
mod write;

pub use export::{Export, Features, Unit};
pub use features::SpikeFeatures;
pub(crate) use layout::distinct_positions;
pub use read::{Folder, read};
pub use recording::{open_recording, sample_type};
pub use spikecube_model::Label;
pub use write::write;

/// The id of the unit of a folder's template, given the `ids` of its first templates. Any others count on from the last.
pub fn unit_id(ids: &[u32], template: u32) -> u32 {
    let first_after = ids.last().map_or(0, |last| last.saturating_add(1));
    ids.get(template as usize).copied().unwrap_or_else(|| first_after.saturating_add(template - ids.len() as u32))
}
