//! The folder that holds a result for each probe of a run.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    Result,
    files::{bad, failed},
};

/// While a run is unfinished, this holds a file for each probe that is, with what its result was made from.
const FINISHED: &str = ".spikecube-run";

/// Remembers which probes of a run are sorted until all are, so that the same command does only the rest.
#[derive(Debug)]
pub struct RunFolder {
    path: PathBuf,
}

impl RunFolder {
    /// Fails if `path` is a file, or holds the sort of one recording. Nothing is made until a probe is sorted.
    pub fn new(path: impl Into<PathBuf>) -> Result<Self> {
        let path: PathBuf = path.into();
        if path.as_os_str().is_empty() || path.symlink_metadata().is_ok() && !path.is_dir() {
            return Err(bad(&path, "this is no folder: give --out a new or empty folder"));
        }
        if path.join("spike_times.npy").exists() {
            return Err(bad(&path, "it holds one sort, and each probe needs a folder within it: give another --out"));
        }
        Ok(Self { path })
    }

    /// The folder of one probe's result.
    pub fn of_probe(&self, probe: &str) -> PathBuf {
        self.path.join(probe)
    }

    fn note(&self, probe: &str) -> PathBuf {
        self.path.join(FINISHED).join(probe)
    }

    /// Whether an unfinished run has sorted this probe from the same `inputs`, and its result is still there.
    pub fn has_finished(&self, probe: &str, inputs: &str) -> bool {
        let is_same = fs::read_to_string(self.note(probe)).is_ok_and(|noted| noted == inputs);
        is_same && self.of_probe(probe).join("spike_times.npy").exists()
    }

    /// Notes that a probe has been sorted from `inputs`. Fails if that cannot be written.
    pub fn finish_probe(&self, probe: &str, inputs: &str) -> Result<()> {
        let note = self.note(probe);
        let written = fs::create_dir_all(self.path.join(FINISHED)).and_then(|()| fs::write(&note, inputs));
        written.map_err(|cause| failed("write", &note, cause))
    }

    /// Forgets the notes, once every probe is sorted. Fails if they cannot be removed.
    pub fn finish(self) -> Result<()> {
        let notes: &Path = &self.path.join(FINISHED);
        if notes.exists() { fs::remove_dir_all(notes).map_err(|cause| failed("remove", notes, cause)) } else { Ok(()) }
    }
}
