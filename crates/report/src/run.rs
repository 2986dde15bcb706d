//! What `spikecube.json` says about the run.

use std::{fs, mem::take, path::Path};

use spikecube_io::phy::Folder;
use spikecube_model::{
    Error, Result,
    record::{Record, ShankMotion},
};

use crate::thin::spread;

/// The most times and depths of the motion estimate that are drawn.
const MOTION_TIMES: usize = 2_000;
const MOTION_DEPTHS: usize = 32;

/// The most blanked stretches that are drawn.
const BLANKED: usize = 5_000;

/// The record that goes with `folder`; `None` for a folder that spikecube did not write.
pub(crate) fn read(path: &Path, folder: &Folder) -> Result<Option<Record>> {
    if !path.is_file() {
        return Ok(None);
    }
    let bytes = fs::read(path).map_err(|cause| Error::io(format!("cannot read {}", path.display()), cause))?;
    let refuse = |why: String| Error::invalid(format!("{}: {why}", path.display()));
    let record = Record::from_json(&bytes).map_err(|cause| refuse(cause.to_string()))?;
    let channels = folder.templates.as_ref().and_then(|templates| templates.shape.last());
    if let (Some(gains), Some(&channels)) = (gains(&record), channels)
        && gains.len() != channels
    {
        let counts = format!("uv_per_bit has {} channels, and the templates {channels}", gains.len());
        return Err(refuse(format!("{counts}: are these files from one sort?")));
    }
    Ok(Some(record))
}

/// What takes each channel of an unwhitened template to the record's `amplitude_unit`; `None` if it is there already.
/// In format 1 the inverse whitening holds the gain.
pub(crate) fn gains(record: &Record) -> Option<&[f64]> {
    record.recording.uv_per_bit.as_deref().filter(|_| record.format_version >= 2)
}

/// The record as the page holds it: with the motion of the shank that moved most, and without the noise and the
/// artefacts, which have forms of their own.
pub(crate) fn thinned(mut record: Record) -> Record {
    record.noise = None;
    record.artefacts.clear();
    record.blanked = spread(take(&mut record.blanked).into_iter(), BLANKED).collect();
    let estimated = record.motion.drain(..).filter(|motion| !motion.times_s.is_empty() && !motion.depths_um.is_empty());
    let largest = estimated.max_by(|a, b| variance(a).total_cmp(&variance(b)));
    record.motion.extend(largest.map(thinned_motion));
    record
}

fn variance(motion: &ShankMotion) -> f64 {
    let values = || motion.displacement_um.iter().flatten();
    let count = values().count() as f64;
    let mean = values().sum::<f64>() / count;
    values().map(|value| (value - mean).powi(2)).sum::<f64>() / count
}

fn thinned_motion(mut motion: ShankMotion) -> ShankMotion {
    let in_depth = |row: &Vec<f64>| spread(row.iter().copied(), MOTION_DEPTHS).collect();
    motion.times_s = spread(motion.times_s.iter().copied(), MOTION_TIMES).collect();
    motion.depths_um = in_depth(&motion.depths_um);
    motion.displacement_um = spread(motion.displacement_um.iter(), MOTION_TIMES).map(in_depth).collect();
    motion
}
