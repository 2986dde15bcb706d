#![doc = include_str!("../README.md")]

mod assign;
mod budget;
mod calibrate;
mod checkpoint;
mod chunks;
mod clean;
mod error;
mod export;
mod finish;
mod learn;
mod matcher;
mod pipeline;
mod prepare;
mod regroup;
mod run;
mod seams;
mod settings;
mod track;
mod validate;

use std::{ops::Range, path::PathBuf};

pub use error::{Error, Result};
pub use run::Observer;
pub use settings::{Detector, Polarity, Reference, Settings, Splitter};
use spikecube_core::Device;
pub use spikecube_io::phy::Label;
use spikecube_io::{OutputFolder, Recording};
use spikecube_model::{Sorting, Source};
pub use validate::{Trial, Validation, validate};

use crate::{pipeline::Pipeline, run::Run};

/// What to sort, and with how much memory.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Options {
    /// How to sort.
    pub settings: Settings,
    /// Where to start, in seconds; by default at the start. Spike times still count from the start of the recording.
    pub start_s: Option<f64>,
    /// Where to end; by default at the end.
    pub end_s: Option<f64>,
    /// The most bytes of the device's memory to use: by default half of it, or 4 GiB. It changes no result.
    pub memory_budget: Option<u64>,
}

/// Where a source's samples are stored, for Phy to find them and for an interrupted sort to resume.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Origin {
    /// The files of frames, in order; none for a source that has no files.
    pub files: Vec<PathBuf>,
    /// The bytes before the first frame of each.
    pub offset: u64,
    /// Text that changes whenever the samples do. Without it a sort always starts afresh.
    pub fingerprint: Option<String>,
    /// What the user should be told about how the source was read.
    pub warnings: Vec<String>,
}

impl From<&Recording> for Origin {
    fn from(recording: &Recording) -> Self {
        Self {
            files: recording.data_files().to_vec(),
            offset: recording.data_offset(),
            fingerprint: Some(format!("{}\n{}", recording.fingerprint(), recording.data_offset())),
            warnings: recording.warnings().to_vec(),
        }
    }
}

/// Where [`sort_to_folder`] writes.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Output {
    /// The folder, which is made if need be.
    pub folder: PathBuf,
    /// Whether a finished result there is replaced. By default it is refused.
    pub overwrite: bool,
    /// Where the source's samples are stored. By default nowhere.
    pub origin: Origin,
}

impl Output {
    /// The defaults, for `folder`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), overwrite: false, origin: Origin::default() }
    }
}

/// One unit of a result.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Unit {
    /// The sorter's verdict.
    pub label: Label,
    /// The channel on which it is largest, as an index into the recording's neural channels.
    pub channel: usize,
    /// Its number of spikes, at least 1.
    pub spikes: usize,
    /// Its quality metrics, under the names of their Phy columns; NaN where there are too few spikes to tell.
    pub metrics: Vec<(&'static str, f64)>,
}

/// The result of a sort.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Sorted {
    /// Every spike; a unit's number is its index in `units`.
    pub sorting: Sorting,
    /// Each spike's size, as a multiple of its unit's template.
    pub amplitudes: Vec<f32>,
    /// The units, in the order of their channels.
    pub units: Vec<Unit>,
    /// The frames that were blanked.
    pub blanked: Vec<Range<u64>>,
    /// What the user should know.
    pub warnings: Vec<String>,
    /// The time of each stage.
    pub seconds: Vec<(String, f64)>,
    /// The most memory that the process was seen to hold.
    pub peak_host_bytes: u64,
    /// The most of the device's; `None` on the host.
    pub peak_device_bytes: Option<u64>,
}

/// Sorts a recording, and writes nothing.
///
/// Fails at once on a setting, range or memory budget that cannot work, past 8,192 channels or 60 days, and on more
/// than 8 channels with no probe; later on a sample that is not finite, a read that fails, or a fault of the device.
pub fn sort(source: &dyn Source, device: &Device, options: &Options, observer: &dyn Observer) -> Result<Sorted> {
    Pipeline::new(&Run::new(source, device, options)?, options.memory_budget)?.sort(None, observer)
}

/// Sorts a recording into a Phy folder, with `spikecube.json` and `report.html`.
///
/// The result appears whole or not at all. After an interruption the same call picks up from the last finished stage,
/// and gives the bytes of an unbroken run. Fails as [`sort`] and [`OutputFolder::claim`] do, and on a full disk.
pub fn sort_to_folder(
    source: &dyn Source,
    output: &Output,
    device: &Device,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Sorted> {
    let (run, origin) = (Run::new(source, device, options)?, &output.origin);
    origin.warnings.iter().for_each(|warning| run.warn(warning.clone()));
    let pipeline = Pipeline::new(&run, options.memory_budget)?;
    let output = OutputFolder::claim(&output.folder, output.overwrite)?;
    let mut sorted = pipeline.sort(Some((&output, origin)), observer)?;
    sorted.warnings.extend(output.commit()?);
    Ok(sorted)
}
