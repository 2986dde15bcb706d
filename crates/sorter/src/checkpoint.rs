//! The results of finished stages, kept so that the same command can pick up after a kill.
//!
//! A stage is a few files and then an empty note, so a stage with its note is whole.

use std::{
    fs,
    panic::resume_unwind,
    path::{Path, PathBuf},
    thread,
};

use serde::{Serialize, de::DeserializeOwned};
use spikecube_io::{npy, sort_model};
use spikecube_model::{ProbeMotion, SortModel};

use crate::{Error, Matched, Outcome, Result, error::failed};

/// A folder of finished stages, all of one input and one set of settings; or nowhere to keep them.
pub(crate) struct Checkpoints(Option<PathBuf>);

/// A stage's result, as files in a folder.
pub(crate) trait Stage: Sized + Sync {
    const NAME: &str;

    fn save(&self, folder: &Path) -> Result<()>;
    fn load(folder: &Path) -> Result<Self>;
}

impl Checkpoints {
    pub fn none() -> Self {
        Self(None)
    }

    /// Keeps what `folder` holds only if it was made under the same `key`; with none, nothing is kept.
    pub fn open(folder: &Path, key: Option<&str>) -> Result<Self> {
        let stages = folder.join("stages");
        let key_file = folder.join("key");
        if key.is_none() || fs::read_to_string(&key_file).ok().as_deref() != key {
            // The key goes first and comes back last, so that a kill in between leaves nothing trusted.
            fs::write(&key_file, "").map_err(failed("write", &key_file))?;
            if stages.exists() {
                fs::remove_dir_all(&stages).map_err(failed("clear", &stages))?;
            }
            fs::create_dir(&stages).map_err(failed("make", &stages))?;
            fs::write(&key_file, key.unwrap_or_default()).map_err(failed("write", &key_file))?;
        }
        Ok(Self(Some(stages)))
    }

    /// The stage's result, if it was saved. A stage that is made anew outdates none after it, since it gives the same bytes
    /// again.
    pub fn load<S: Stage>(&self) -> Option<S> {
        let folder = self.0.as_ref()?;
        let note = folder.join(S::NAME);
        note.exists().then(|| S::load(folder).inspect_err(|_| _ = fs::remove_file(&note)).ok())?
    }

    /// Saves a stage's result, unless it was loaded.
    fn save<S: Stage>(&self, stage: &S) -> Result<()> {
        let Some(folder) = self.0.as_ref().filter(|folder| !folder.join(S::NAME).exists()) else { return Ok(()) };
        stage.save(folder)?;
        let note = folder.join(S::NAME);
        fs::write(&note, "").map_err(failed("write", &note))
    }

    /// The same on another thread, while this one does the `next` stage. It is saved even if that fails.
    pub fn save_during<S: Stage, T>(&self, stage: &S, next: impl FnOnce() -> Result<T>) -> Result<T> {
        thread::scope(|scope| {
            let saving = scope.spawn(|| self.save(stage));
            let next = next();
            saving.join().unwrap_or_else(|panic| resume_unwind(panic)).and(next)
        })
    }
}

fn save_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_vec(value).map_err(|cause| Error::invalid(cause.to_string()))?;
    fs::write(path, text).map_err(failed("write", path))
}

fn load_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = fs::read(path).map_err(failed("read", path))?;
    serde_json::from_slice(&text).map_err(|cause| Error::invalid(cause.to_string()))
}

fn save_array<T: npy::Element>(path: &Path, values: &[T]) -> Result<()> {
    Ok(npy::write(path, &[values.len()], values)?)
}

impl Stage for Outcome<ProbeMotion> {
    const NAME: &str = "motion";

    fn save(&self, folder: &Path) -> Result<()> {
        save_json(&folder.join("motion.json"), self)
    }

    fn load(folder: &Path) -> Result<Self> {
        load_json(&folder.join("motion.json"))
    }
}

impl Stage for Outcome<SortModel> {
    const NAME: &str = "units";

    fn save(&self, folder: &Path) -> Result<()> {
        sort_model::write(folder, &self.value)?;
        save_json(&folder.join("warnings.json"), &self.warnings)
    }

    fn load(folder: &Path) -> Result<Self> {
        Ok(Self { value: sort_model::read(folder)?, warnings: load_json(&folder.join("warnings.json"))? })
    }
}

impl Stage for Matched {
    const NAME: &str = "spikes";

    fn save(&self, folder: &Path) -> Result<()> {
        let spikes = || {
            save_array(&folder.join("times.npy"), &self.spikes.times)?;
            save_array(&folder.join("templates.npy"), &self.spikes.templates)?;
            save_array(&folder.join("amplitudes.npy"), &self.spikes.amplitudes)?;
            save_array(&folder.join("positions.npy"), self.spikes.positions.as_flattened())
        };
        let sample = || {
            let rows = self.features.rows().map(|(template, draw, features)| ([template.into(), draw], features));
            let (drawn, features): (Vec<[u64; 2]>, Vec<&[f32]>) = rows.unzip();
            save_array(&folder.join("drawn.npy"), drawn.as_flattened())?;
            save_array(&folder.join("sample.npy"), &features.concat())
        };
        let (spikes, sample) = rayon::join(spikes, sample);
        spikes.and(sample)?;
        save_json(&folder.join("matched.json"), self)
    }

    fn load(folder: &Path) -> Result<Self> {
        let mut matched: Self = load_json(&folder.join("matched.json"))?;
        matched.spikes.times = npy::read(folder.join("times.npy"))?.values;
        matched.spikes.templates = npy::read(folder.join("templates.npy"))?.values;
        matched.spikes.amplitudes = npy::read(folder.join("amplitudes.npy"))?.values;
        matched.spikes.positions = npy::read::<f32>(folder.join("positions.npy"))?.values.as_chunks().0.to_vec();
        let drawn = npy::read::<u64>(folder.join("drawn.npy"))?.values;
        let drawn = drawn.as_chunks::<2>().0;
        let features = npy::read::<f32>(folder.join("sample.npy"))?.values;
        for (&[template, draw], features) in
            drawn.iter().zip(features.chunks(features.len().checked_div(drawn.len()).unwrap_or(0).max(1)))
        {
            matched.features.insert(template as u32, draw, features);
        }
        Ok(matched)
    }
}
