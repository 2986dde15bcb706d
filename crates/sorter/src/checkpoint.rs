//! The results of finished stages, kept so that the same command can pick up after a kill.
//!
//! A stage is a few arrays and then a note. Each file appears whole or not at all, so a stage with its note is whole.

use std::{
    fs,
    path::{Path, PathBuf},
};

use spikecube_io::npy;
use spikecube_synapse::motion::Motion;

use crate::{Error, Result, assign::Assigned, error::failed, learn::unit::Shape, track::Motions};

/// A folder of finished stages, all of one input and one set of settings.
pub(crate) struct Checkpoints(PathBuf);

/// A stage's result, as arrays.
pub(crate) trait Stage: Sized {
    const NAME: &str;

    fn save(&self, to: &Checkpoints) -> Result<()>;
    fn load(from: &Checkpoints) -> Result<Self>;
}

impl Checkpoints {
    /// Keeps what `folder` holds only if it was made under the same `key`; with none, nothing is kept.
    pub fn open(folder: &Path, key: Option<&str>) -> Result<Self> {
        let (stages, key_file) = (folder.join("stages"), folder.join("key"));
        if key.is_none() || fs::read_to_string(&key_file).ok().as_deref() != key {
            // The key goes first and comes back last, so that a kill in between leaves nothing trusted.
            fs::write(&key_file, "").map_err(failed("write", &key_file))?;
            if stages.exists() {
                fs::remove_dir_all(&stages).map_err(failed("clear", &stages))?;
            }
            fs::create_dir(&stages).map_err(failed("make", &stages))?;
            fs::write(&key_file, key.unwrap_or_default()).map_err(failed("write", &key_file))?;
        }
        Ok(Self(stages))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn put<T: npy::Element>(&self, name: &str, values: &[T]) -> Result<()> {
        Ok(npy::write(self.path(name), &[values.len()], values)?)
    }

    fn get<T: npy::Element>(&self, name: &str) -> Result<Vec<T>> {
        Ok(npy::read(self.path(name))?.values)
    }

    fn damaged(&self) -> Error {
        Error::invalid(format!("the checkpoints in {} are damaged", self.0.display()))
    }

    /// The stage's result as it was saved, or else made and saved. A stage that is made anew outdates none after it,
    /// since it gives the same bytes again.
    pub fn resume<S: Stage>(this: Option<&Self>, make: impl FnOnce() -> Result<S>) -> Result<S> {
        let Some(this) = this else { return make() };
        let note = this.path(S::NAME);
        if let Some(saved) = note.exists().then(|| S::load(this).ok()).flatten() {
            return Ok(saved);
        }
        let made = make()?;
        made.save(this)?;
        fs::write(&note, "").map_err(failed("write", &note))?;
        Ok(made)
    }
}

impl Stage for (Motions, Vec<String>) {
    const NAME: &str = "motion";

    fn save(&self, to: &Checkpoints) -> Result<()> {
        let motions = self
            .0
            .iter()
            .map(|(shank, motion)| (shank, motion.times_s(), motion.depths_um(), motion.displacement_um()));
        let path = to.path("motion.json");
        fs::write(&path, serde_json::json!([motions.collect::<Vec<_>>(), self.1]).to_string())
            .map_err(failed("write", &path))
    }

    fn load(from: &Checkpoints) -> Result<Self> {
        let path = from.path("motion.json");
        let text = fs::read(&path).map_err(failed("read", &path))?;
        let (motions, reasons): (Vec<_>, _) = serde_json::from_slice(&text).map_err(|_| from.damaged())?;
        let motion = |(shank, times, depths, displacement)| Ok((shank, Motion::new(times, depths, displacement)?));
        Ok((motions.into_iter().map(motion).collect::<Result<_>>()?, reasons))
    }
}

impl Stage for Vec<Shape> {
    const NAME: &str = "units";

    fn save(&self, to: &Checkpoints) -> Result<()> {
        let waveforms: Vec<&[f32]> =
            self.iter().flat_map(|shape| [&shape.mean].into_iter().chain(&shape.knots)).map(Vec::as_slice).collect();
        let (each, values) = self.first().map_or((1, 1), |shape| (1 + shape.knots.len(), shape.mean.len()));
        to.put("channels.npy", &self.iter().map(|shape| shape.channel).collect::<Vec<_>>())?;
        Ok(npy::write(to.path("waveforms.npy"), &[self.len(), each, values], &waveforms.concat())?)
    }

    fn load(from: &Checkpoints) -> Result<Self> {
        let waveforms = npy::read::<f32>(from.path("waveforms.npy"))?;
        let [_, each @ (1..), values @ (1..)] = waveforms.shape[..] else { return Err(from.damaged()) };
        let shape = |(channel, own): (u32, &[f32])| Shape {
            channel,
            mean: own[..values].to_vec(),
            knots: own[values..].chunks(values).map(<[f32]>::to_vec).collect(),
        };
        Ok(from.get("channels.npy")?.into_iter().zip(waveforms.values.chunks(each * values)).map(shape).collect())
    }
}

impl Stage for Assigned {
    const NAME: &str = "spikes";

    fn save(&self, to: &Checkpoints) -> Result<()> {
        to.put("times.npy", &self.times)?;
        to.put("units.npy", &self.units)?;
        to.put("amplitudes.npy", &self.amplitudes)?;
        to.put("positions.npy", self.positions.as_flattened())?;
        to.put("transients.npy", self.transients.as_flattened())?;
        to.put("blanked.npy", &self.blanked.iter().flat_map(|stretch| [stretch.start, stretch.end]).collect::<Vec<_>>())
    }

    fn load(from: &Checkpoints) -> Result<Self> {
        Ok(Self {
            times: from.get("times.npy")?,
            units: from.get("units.npy")?,
            amplitudes: from.get("amplitudes.npy")?,
            positions: from.get::<f32>("positions.npy")?.as_chunks().0.to_vec(),
            transients: from.get::<u64>("transients.npy")?.as_chunks().0.to_vec(),
            blanked: from.get::<u64>("blanked.npy")?.as_chunks().0.iter().map(|&[start, end]| start..end).collect(),
        })
    }
}
