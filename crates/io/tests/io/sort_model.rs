//! A model in a folder, and the recordings that it is for.

use std::fs;

use spikecube_io::sort_model::{read, write};
use spikecube_model::{
    DepthProfile, DisplacementBins, Fault, Matching, Motion, Preprocessing, Probe, ProbeMotion, SampleType, SortModel,
    SortedChannel, SourceInfo, Stimulus, Templates, UnitTemplate, record::FORMAT_VERSION,
};

use crate::{Scratch, refused};

const DESCRIPTION: &str = "sort_model.json";
const WAVEFORMS: &str = "sort_model_templates.npy";
const SAMPLES: usize = 5;
const UV_PER_BIT: f64 = 0.195;

fn probe(pitch_um: f64, shanks: [u32; 4]) -> Probe {
    Probe::with_shanks((0..4).map(|row| [0.0, f64::from(row) * pitch_um]).collect(), shanks.to_vec()).unwrap()
}

/// Four neural channels, and a fifth column that is none.
fn info() -> SourceInfo {
    let mut info = SourceInfo::new(30_000.0, 90_000, 5, SampleType::I16).unwrap();
    info.channels = vec![0, 1, 2, 3];
    info.uv_per_bit = Some(vec![UV_PER_BIT; 4]);
    info.probe = Some(probe(20.0, [0; 4]));
    info
}

/// Values that differ from each other, and that no short decimal holds.
fn values(seed: u32, len: usize) -> Vec<f32> {
    (0..len).map(|at| (seed as f32 + at as f32 / 7.0).sin()).collect()
}

fn preprocessing() -> Preprocessing {
    let mut preprocessing = Preprocessing::new(30_000.0, 5, probe(20.0, [0; 4]));
    preprocessing.unit_uv = 22.0 / 3.0;
    preprocessing.before = 2;
    preprocessing.after = SAMPLES - 2;
    preprocessing.basis = values(1, 3 * SAMPLES).into_iter().map(f64::from).collect();
    preprocessing.bad_channels = vec![(1, Fault::Noisy(6.5))];
    preprocessing.tones_hz = vec![1_000.0 / 3.0];
    preprocessing.stimuli = vec![Stimulus::new(vec![10, 500], 1, 2, 6, values(2, 3 * 6))];
    for (at, index) in [0, 2, 3].into_iter().enumerate() {
        let mut channel = SortedChannel::default();
        channel.index = index;
        channel.column = index;
        channel.gain = UV_PER_BIT / preprocessing.unit_uv;
        channel.whitening = vec![(at, 1.0 / 3.0), ((at + 1) % 3, -0.1)];
        preprocessing.channels.push(channel);
    }
    preprocessing
}

/// A model in which every part holds something.
fn model() -> SortModel {
    let mut profile = DepthProfile::default();
    profile.step_um = 2.0;
    profile.counts = values(3, 8);
    let mut motion = ProbeMotion::default();
    motion.shanks.insert(0, Motion::new(vec![0.5, 1.5], vec![30.0], vec![-4.1, 4.3]).unwrap());
    motion.uninterpolated.insert(0);
    motion.reference.insert(0, profile);
    motion.recording = Some(u64::MAX - 1);

    let mut wide = UnitTemplate::new(0, vec![2, 0, 1], values(4, 3 * SAMPLES), 2);
    wide.displaced = vec![values(5, 3 * SAMPLES), values(6, 3 * SAMPLES)];
    let mut dropped = UnitTemplate::new(1, vec![1], values(7, SAMPLES), 2);
    dropped.unit = None;
    let templates = Templates::new(DisplacementBins::new([-4.1, 4.3], 2), vec![wide, dropped]);
    SortModel::new(preprocessing(), motion, templates, Matching::default()).unwrap()
}

fn saved() -> Scratch {
    let folder = Scratch::new();
    write(folder.path(), &model()).unwrap();
    folder
}

/// A saved model, with one of its files changed.
fn changed(name: &str, change: impl FnOnce(&mut Vec<u8>)) -> Scratch {
    let folder = saved();
    let mut bytes = fs::read(folder.path().join(name)).unwrap();
    change(&mut bytes);
    folder.put(name, bytes);
    folder
}

fn reworded(old: &str, new: &str) -> Scratch {
    changed(DESCRIPTION, |bytes| {
        let text = String::from_utf8(bytes.clone()).unwrap();
        assert!(text.contains(old), "{text}");
        *bytes = text.replacen(old, new, 1).into_bytes();
    })
}

#[test]
fn a_model_comes_back_equal() {
    assert_eq!(read(saved().path()).unwrap(), model());
}

#[test]
fn a_model_with_no_templates_comes_back_equal() {
    let mut model = model();
    model.templates = Templates::default();
    let folder = Scratch::new();
    write(folder.path(), &model).unwrap();
    assert_eq!(read(folder.path()).unwrap(), model);
}

#[test]
fn a_model_whose_parts_disagree_is_not_written() {
    let mut model = model();
    model.templates.list[0].mean.pop();
    let folder = Scratch::new();
    refused(write(folder.path(), &model), &["not whole", "does not fill its window"]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_changed_byte_in_either_file_is_refused() {
    refused(read(reworded("\"threshold\":4.4", "\"threshold\":4.9").path()), &[DESCRIPTION, "damaged", "checksum"]);
    let folder = changed(WAVEFORMS, |bytes| {
        let lowest_of_last = bytes.len() - 4;
        bytes[lowest_of_last] ^= 1;
    });
    refused(read(folder.path()), &[WAVEFORMS, "damaged", "checksum"]);
}

#[test]
fn a_truncated_file_is_refused() {
    let halved = |bytes: &mut Vec<u8>| bytes.truncate(bytes.len() / 2);
    refused(read(changed(DESCRIPTION, halved).path()), &[DESCRIPTION, "damaged", "EOF"]);
    refused(read(changed(DESCRIPTION, Vec::clear).path()), &[DESCRIPTION, "damaged", "EOF"]);
    refused(read(changed(WAVEFORMS, halved).path()), &[WAVEFORMS]);
    refused(read(changed(WAVEFORMS, Vec::clear).path()), &[WAVEFORMS]);
}

#[test]
fn a_missing_file_is_named() {
    for name in [DESCRIPTION, WAVEFORMS] {
        let folder = saved();
        fs::remove_file(folder.path().join(name)).unwrap();
        refused(read(folder.path()), &[name]);
    }
}

#[test]
fn a_later_format_asks_for_an_update() {
    let folder = reworded(&format!("\"format_version\":{FORMAT_VERSION}"), "\"format_version\":999");
    refused(read(folder.path()), &["format_version is 999", "update spikecube"]);
}

fn checked(change: impl FnOnce(&mut SourceInfo)) -> spikecube_io::Result<()> {
    let mut info = info();
    change(&mut info);
    model().check_source(&info)
}

#[test]
fn another_day_on_the_same_probe_is_accepted() {
    assert!(checked(|info| info.samples = 5).is_ok());
    assert!(checked(|info| info.sample_rate = 30_000.6).is_ok());
    assert!(checked(|info| info.probe = Some(probe(20.1, [0; 4]))).is_ok());
    assert!(checked(|info| info.probe = None).is_ok());
}

#[test]
fn another_rate_is_refused() {
    refused(checked(|info| info.sample_rate = 25_000.0), &["is for 30000 Hz", "has 25000 Hz"]);
}

#[test]
fn another_probe_is_refused() {
    refused(checked(|info| info.probe = Some(probe(25.0, [0; 4]))), &["another probe", "channel 1 elsewhere"]);
    refused(checked(|info| info.probe = Some(probe(20.0, [0, 0, 1, 1]))), &["another probe", "channel 2 elsewhere"]);
    let fewer = SourceInfo::new(30_000.0, 90_000, 3, SampleType::I16).unwrap();
    refused(model().check_source(&fewer), &["a probe of 4 channels, not 3"]);
}

#[test]
fn other_columns_are_refused() {
    refused(checked(|info| info.channels = vec![1, 2, 3, 4]), &["other columns"]);
    refused(checked(|info| info.stored_channels = 4), &["other columns"]);
}

#[test]
fn another_gain_is_refused() {
    let doubled = vec![UV_PER_BIT, UV_PER_BIT, 2.0 * UV_PER_BIT, UV_PER_BIT];
    refused(checked(|info| info.uv_per_bit = Some(doubled)), &["another gain on channel 2"]);
    refused(checked(|info| info.uv_per_bit = None), &["another gain on channel 0"]);
}
