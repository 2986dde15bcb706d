//! What `spikecube.json` says about the run.

use std::{fs, path::Path};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Result, spread};

/// The most times and depths of the motion estimate that are drawn.
const MOTION_TIMES: usize = 2_000;
const MOTION_DEPTHS: usize = 32;

/// The most blanked stretches that are drawn.
const BLANKED: usize = 5_000;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Run {
    version: String,
    device: String,
    /// What unwhitened templates are in, if not µV.
    amplitude_unit: Option<String>,
    settings: Value,
    pub recording: Recording,
    seconds: Vec<Stage>,
    peak_memory: Memory,
    warnings: Vec<String>,
    blanked: Vec<[u64; 2]>,
    /// That of each shank that moved; the page gets the one that moved most.
    motion: Vec<Motion>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Recording {
    files: Vec<String>,
    pub start_sample: u64,
    pub end_sample: u64,
    boundaries: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
struct Stage {
    stage: String,
    seconds: f64,
}

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    host_bytes: Option<u64>,
    device_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Motion {
    times_s: Vec<f64>,
    depths_um: Vec<f32>,
    displacement_um: Vec<Vec<f32>>,
}

impl Motion {
    fn variance(&self) -> f64 {
        let values = || self.displacement_um.iter().flatten().map(|&value| f64::from(value));
        let count = values().count().max(1) as f64;
        let mean = values().sum::<f64>() / count;
        values().map(|value| (value - mean).powi(2)).sum::<f64>() / count
    }
}

/// `None` for a folder that spikecube did not write.
pub(crate) fn read(path: &Path) -> Result<Option<Run>> {
    if !path.is_file() {
        return Ok(None);
    }
    let text = fs::read(path).map_err(|cause| Error::io(format!("cannot read {}", path.display()), cause))?;
    let refuse = |why: String| Error::invalid(format!("{}: {why}", path.display()));
    let damaged = |cause: String| refuse(format!("it is damaged ({cause}): restore it, or move it away"));
    let json: Value = serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text))
        .map_err(|cause| damaged(cause.to_string()))?;
    match json["format_version"].as_u64() {
        Some(1) => {}
        Some(other @ 2..) => return Err(refuse(format!("its format_version is {other}, not 1: update spikecube"))),
        _ => return Err(damaged("no format_version".into())),
    }
    let mut run = Run::deserialize(json).map_err(|cause| damaged(cause.to_string()))?;

    run.blanked = spread(run.blanked.into_iter(), BLANKED).collect();
    let largest = std::mem::take(&mut run.motion).into_iter().max_by(|a, b| a.variance().total_cmp(&b.variance()));
    if let Some(Motion { times_s, depths_um, displacement_um: rows }) = largest {
        if rows.len() != times_s.len() || rows.iter().any(|row| row.len() != depths_um.len()) {
            return Err(damaged("the motion lacks a displacement for each time and depth".into()));
        }
        let thinned = |row: Vec<f32>| spread(row.into_iter(), MOTION_DEPTHS).collect();
        run.motion.extend((!rows.is_empty() && !depths_um.is_empty()).then(|| Motion {
            times_s: spread(times_s.into_iter(), MOTION_TIMES).collect(),
            depths_um: thinned(depths_um),
            displacement_um: spread(rows.into_iter(), MOTION_TIMES).map(thinned).collect(),
        }));
    }
    Ok(Some(run))
}
