//! What `spikecube.json` says of a sort.

use spikecube_model::{
    Motion, Warning,
    record::{BadChannel, Record, ShankMotion, StageTime},
};

use super::Finished;
use crate::Settings;

/// Two decimals, which keep the file small.
fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

fn shank_motion((&shank, motion): (&u32, &Motion)) -> ShankMotion {
    let rows = motion.displacement_um().chunks(motion.depths_um().len());
    let mut stored = ShankMotion::default();
    stored.shank = shank;
    stored.times_s = motion.times_s().to_vec();
    stored.depths_um = motion.depths_um().to_vec();
    stored.displacement_um = rows.map(|row| row.iter().copied().map(rounded).collect()).collect();
    stored
}

pub(super) fn of(finished: &Finished, settings: &Settings, warnings: &[Warning]) -> Record {
    let Finished { stream, origin, model, matched, .. } = finished;
    let info = stream.info();
    let usage = stream.usage();
    let mut record = Record::default();
    record.version = env!("CARGO_PKG_VERSION").into();
    record.device = stream.device().to_string();
    record.settings = serde_json::json!(settings);
    if info.uv_per_bit.is_none() {
        record.amplitude_unit = "stored units".into();
    }
    record.recording.files = origin.files.iter().map(|file| file.to_string_lossy().into()).collect();
    record.recording.sample_rate = info.sample_rate;
    record.recording.channels = info.channels.len();
    record.recording.start_sample = matched.span.start;
    record.recording.end_sample = matched.span.end;
    record.recording.boundaries = info.boundaries.clone();
    record.recording.uv_per_bit = info.uv_per_bit.clone();
    record.seconds = usage.seconds.into_iter().map(|(stage, seconds)| StageTime::new(stage, seconds)).collect();
    record.peak_memory.host_bytes = Some(usage.peak_host_bytes);
    record.peak_memory.device_bytes = usage.peak_device_bytes;
    record.warnings = warnings.iter().map(Warning::to_string).collect();
    for (channel, fault) in &model.preprocessing.bad_channels {
        record.bad_channels.push(BadChannel::new(info.channels[*channel], fault.to_string()));
    }
    record.blanked = matched.blanked.iter().map(|stretch| [stretch.start, stretch.end]).collect();
    record.motion = model.motion.shanks.iter().map(shank_motion).collect();
    record
}
