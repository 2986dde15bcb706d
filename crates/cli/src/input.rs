//! Opening what the user names as a recording.

use std::{path::PathBuf, sync::OnceLock};

use spikecube_io::{Options, OtherFormat, Recording, Run};
use spikecube_model::Source;
use spikecube_sorter::Origin;

use crate::Result;

/// A recording, however it was opened.
pub struct Opened {
    /// Its samples.
    pub source: Box<dyn Source>,
    /// Where they are stored, and when they were taken.
    pub origin: Origin,
    /// The JSON that `spikecube info --json` prints.
    pub description: String,
}

impl From<Recording> for Opened {
    fn from(recording: Recording) -> Self {
        Self { origin: Origin::from(&recording), description: recording.describe(), source: Box::new(recording) }
    }
}

/// Opens recordings of a format that the Rust crates do not read, and joins them.
pub type OpenOther = fn(&[OtherFormat], &Options) -> spikecube_model::Result<Opened>;

/// What the program that runs the command has offered.
pub(crate) static OPEN_OTHER: OnceLock<OpenOther> = OnceLock::new();

/// What some paths hold.
pub(crate) enum Input {
    /// One probe or more, which the Rust crates read.
    Run(Run),
    Other(Box<Opened>),
}

impl Input {
    /// `open` is one of [`Run`]'s ways. What it refuses is offered to [`OPEN_OTHER`].
    pub fn open(
        paths: &[PathBuf],
        options: &Options,
        open: fn(&[PathBuf], &Options) -> spikecube_io::Result<Run>,
    ) -> Result<Self> {
        let refusal = match open(paths, options) {
            Ok(run) => return Ok(Self::Run(run)),
            Err(refusal) => refusal,
        };
        match (OPEN_OTHER.get(), OtherFormat::of_all(paths, options)) {
            (Some(open), Some(formats)) => Ok(Self::Other(Box::new(open(&formats, options)?))),
            _ => Err(refusal.into()),
        }
    }

    /// Fails on a run of several probes.
    pub fn into_only(self) -> Result<Opened> {
        match self {
            Self::Run(run) => Ok(run.into_only()?.into()),
            Self::Other(opened) => Ok(*opened),
        }
    }
}
