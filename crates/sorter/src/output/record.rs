//! What `spikecube.json` says of a sort.

use spikecube_base::median;
use spikecube_model::{
    Motion, Warning,
    record::{Artefact, BadChannel, Noise, Record, ShankMotion, StageTime},
};

use super::Finished;
use crate::{Settings, stream::middle_s};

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

fn noise(finished: &Finished) -> Noise {
    let preprocessing = &finished.model.preprocessing;
    let mut noise = Noise::default();
    noise.channels = preprocessing.channels.iter().map(|channel| channel.index).collect();
    for stretch in &finished.matched.noise {
        noise.times_s.push(middle_s(&stretch.span, preprocessing.sample_rate));
        noise.level.push(stretch.levels.iter().map(|&level| rounded(level.into()) as f32).collect());
    }
    noise
}

/// The stimuli that were subtracted, the events that were found, by their largest channel, and the units that are artefacts.
fn artefacts(finished: &Finished) -> Vec<Artefact> {
    let preprocessing = &finished.model.preprocessing;
    let largest = |waveform: &[f32]| waveform.iter().map(|value| f64::from(value.abs())).fold(0.0, f64::max);
    let mut classes = Vec::new();
    let mut add = |kind: &str, channel: usize, peak: f64, samples: Vec<u64>| {
        let mut class = Artefact::default();
        class.kind = kind.into();
        class.channel = channel;
        class.peak = rounded(peak);
        class.samples = samples;
        classes.push(class);
    };
    for stimulus in &preprocessing.stimuli {
        let peak = largest(&stimulus.waveform) * preprocessing.unit_uv;
        add("at the given events", preprocessing.channels[stimulus.channel].index, peak, stimulus.frames.clone());
    }
    let mut events = finished.matched.artefacts.clone();
    events.sort_by_key(|event| event.channel);
    for own in events.chunk_by(|a, b| a.channel == b.channel) {
        let peak = median(own.iter().map(|event| event.peak)).unwrap_or(0.0) * preprocessing.unit_uv;
        let frames = own.iter().map(|event| event.frame).collect();
        add("too wide or too large for a neuron", preprocessing.channels[own[0].channel].index, peak, frames);
    }
    let sorting = &finished.curated.sorting;
    for unit in &finished.curated.units {
        if let Some(kind) = unit.artefact {
            let own = sorting.times().iter().zip(sorting.units()).filter(|(_, own)| **own == unit.id);
            add(kind, unit.channel, largest(&unit.waveform), own.map(|(&time, _)| time).collect());
        }
    }
    classes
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
    record.noise = Some(noise(finished));
    record.artefacts = artefacts(finished);
    record.day = finished.curated.day.clone();
    record
}
