//! The model of an earlier day, and whether today's recording can be compared with it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use spikecube_io::sort_model;
use spikecube_model::{Preprocessing, Probe, SortModel, SourceInfo};

use crate::{CalibrateOptions, Error, Result, Settings};

/// Channels within this distance of each other are at one place.
const SAME_PLACE_UM: f64 = 1.0;
/// Edges of a band that differ by less than this share leave a spike's shape as it is.
const SAME_EDGE: f64 = 0.01;

/// The model whose ids a sort carries on.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Earlier {
    /// The one in this folder. For a [run](crate::sort_run), each probe's is in the folder of its name within it.
    Folder(PathBuf),
    /// This one.
    Model(Arc<SortModel>),
}

impl Earlier {
    /// That of the probe of a run with this name.
    pub(crate) fn of_probe(&self, name: &str) -> Self {
        match self {
            Self::Folder(folder) => Self::Folder(folder.join(name)),
            Self::Model(_) => self.clone(),
        }
    }

    /// Fails if a result in `folder` would take its place.
    pub(crate) fn check_apart(&self, folder: &Path) -> Result<()> {
        let Self::Folder(own) = self else { return Ok(()) };
        if own.canonicalize().is_ok_and(|own| folder.canonicalize().is_ok_and(|folder| folder == own)) {
            return Err(Error::invalid(format!(
                "{} holds the earlier model, whose result would be lost: give --out another folder",
                folder.display()
            )));
        }
        Ok(())
    }

    /// The model. Fails, before any sample is read, unless it can be compared with a sort of this recording.
    pub(crate) fn open(&self, info: &SourceInfo, settings: &Settings) -> Result<Arc<SortModel>> {
        let model = match self {
            Self::Folder(folder) => Arc::new(sort_model::read(folder)?),
            Self::Model(model) => Arc::clone(model),
        };
        check(&model, &CalibrateOptions::from(settings).outline(info)?)?;
        if model.preprocessing.has_gain() && info.uv_per_bit.is_none() {
            return Err(Error::invalid("the model is in µV, and the recording has no gain: give --uv-per-bit"));
        }
        Ok(model)
    }
}

/// The number of channels of one probe that are at the place of a channel of another.
fn shared_places(a: &Probe, b: &Probe) -> usize {
    let is_shared = |(shank, [x, y]): &(&u32, &[f64; 2])| {
        let mut places = b.shanks().iter().zip(b.positions());
        places.any(|(other, at)| other == *shank && (at[0] - x).hypot(at[1] - y) <= SAME_PLACE_UM)
    };
    a.shanks().iter().zip(a.positions()).filter(is_shared).count()
}

/// Fails, with the cause, unless the waveforms of `earlier` can be compared with those of `today`'s preprocessing.
pub(super) fn check(earlier: &SortModel, today: &Preprocessing) -> Result<()> {
    earlier.check()?;
    let own = &earlier.preprocessing;
    let refuse = |cause: String| Err(Error::invalid(format!("the model {cause}, or sort without it")));
    if !earlier.has_rate(today.sample_rate) {
        let rates = format!("{} Hz, and the recording has {} Hz", own.sample_rate, today.sample_rate);
        return refuse(format!("is for {rates}: give one of the same rate"));
    }
    let shared = shared_places(&today.probe, &own.probe);
    if 2 * shared < today.probe.channels().min(own.probe.channels()) {
        let channels = today.probe.channels();
        return refuse(format!(
            "is of another probe, or another part of it, with a channel at {shared} of the recording's {channels} \
             places: give one of the same electrodes"
        ));
    }
    if own.band_hz.iter().zip(today.band_hz).any(|(own, today)| (today / own - 1.0).abs() > SAME_EDGE) {
        let [low, high] = own.band_hz;
        return refuse(format!(
            "was filtered otherwise, which changes every waveform: set highpass_hz = {low:.0} and lowpass_hz = {high:.0}"
        ));
    }
    Ok(())
}
