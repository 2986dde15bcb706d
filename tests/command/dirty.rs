//! Recordings that are damaged, described wrongly, or nearly empty.

use std::fs;

use spikecube_io::npy;
use spikecube_model::{Probe, Sorting};
use spikecube_simulate::{Fault, Options, probes};

use crate::{
    Case, cases,
    lab::{Lab, Sorted},
    signal::{RATE, Signal, firing_at, tetrode, units_at},
};

pub const CASES: &[Case] = cases![
    a_peak_every_40_samples_is_implausible,
    bad_channels_and_saturation_are_named_and_passed_over,
    noise_under_one_count_everywhere_is_named,
    every_sample_type_gives_the_same_units,
    a_nan_is_named,
    pure_noise_and_three_spikes_give_nothing_and_the_likely_causes,
    a_file_of_zeros_gives_nothing_and_the_likely_causes,
    a_long_silence_is_passed_over,
];

/// What these check is decided on the host.
pub const HOST_CASES: &[Case] = cases![
    uint16_declared_as_int16_is_named,
    a_forgotten_sync_column_is_named,
    an_empty_shank_is_named,
    a_recording_that_repeats_itself_is_named_and_gives_its_true_units
];

#[track_caller]
fn assert_all_finite(sorted: &Sorted) {
    let paths = fs::read_dir(&sorted.folder).unwrap().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "npy")) {
        assert!(npy::read::<f64>(&path).unwrap().values.iter().all(|value| value.is_finite()), "{path:?}");
    }
}

fn a_peak_every_40_samples_is_implausible(lab: &Lab) {
    let mut options = units_at(probes::neuropixels(384).unwrap(), 0.02, &[]);
    options.sample_rate = 30_000.0;
    let mut signal = Signal::new(&options);
    for (sample, frame) in signal.frames().enumerate() {
        // The channels take turns, so that the reference cannot remove the peaks.
        for (channel, value) in frame.iter_mut().enumerate() {
            *value -= [400, 800, 400].get((sample + 7 * channel) % 40).unwrap_or(&0);
        }
    }
    let arguments = signal.save(lab);
    let sorted = lab.sort(&arguments, "out");
    sorted.assert_warns(&["implausible"]);
    let on_host = lab.result(lab.run(&format!("sort {arguments} --out host --config lab.toml --device host")), "host");
    assert_eq!(sorted.times().len(), on_host.times().len());
}

fn bad_channels_and_saturation_are_named_and_passed_over(lab: &Lab) {
    let mut options = units_at(probes::neuropixels(12).unwrap(), 2.0, &[0, 11]);
    options.bad_channels = vec![(3, Fault::Flat), (4, Fault::Saturated), (8, Fault::Flat)];
    let saturation = 9000..9000 + RATE / 50;
    options.saturations = vec![saturation.clone()];
    let (mut signal, mut faint) = (Signal::new(&options), units_at(probes::linear(1, 0.0).unwrap(), 2.0, &[]));
    faint.noise_uv = 0.6 * faint.uv_per_bit;
    for (frame, faint) in signal.frames().zip(Signal::new(&faint).values) {
        (frame[7], frame[8]) = (frame[6], frame[8].saturating_add(faint));
    }
    let sorted = lab.sort(&signal.save(lab), "out");
    for named in ["channel 3 is flat", "channel 4 is saturated", "channel 7 is a duplicate", "channel 8 is quiet"] {
        sorted.assert_warns(&[named]);
    }
    sorted.assert_warns(&["saturated", "blanked"]);
    assert_eq!(sorted.summary["bad_channels"].as_array().unwrap().len(), 4);
    let blanked: Vec<[u64; 2]> = serde_json::from_value(sorted.summary["blanked"].clone()).unwrap();
    assert!(matches!(blanked[..], [[from, to]] if from <= saturation.start && to >= saturation.end), "{blanked:?}");
    assert_all_finite(&sorted);
    sorted.assert_finds_all(&signal.truth);
    assert_eq!(sorted.phy.sorting.trains().len(), 2);
}

fn noise_under_one_count_everywhere_is_named(lab: &Lab) {
    let mut options = tetrode(2.0);
    options.noise_uv = 0.6 * options.uv_per_bit;
    let signal = Signal::new(&options);
    let sorted = lab.sort(&signal.save(lab), "out");
    sorted.assert_warns(&["under one stored count", "channel 0"]);
    assert_all_finite(&sorted);
    sorted.assert_finds_all(&signal.truth);
}

fn every_sample_type_gives_the_same_units(lab: &Lab) {
    let signal = Signal::new(&tetrode(lab.size(2.0, 1.0)));
    let plain = lab.sort(&signal.save(lab), "int16");
    plain.assert_finds_all(&signal.truth);
    let check = |arguments: String, dtype: &str| {
        let sorted = lab.sort(&format!("{arguments} --dtype {dtype}"), dtype);
        assert_eq!(sorted.phy.sorting, plain.phy.sorting, "{dtype}");
        assert_eq!(sorted.summary["warnings"], plain.summary["warnings"], "{dtype}");
    };
    check(signal.save_as(lab, offset_binary), "uint16");
    check(signal.save_as(lab, i32::from), "int32");
    check(signal.save_as(lab, |value| f32::from(value) * 0.195e-6), "float32");
}

fn offset_binary(value: i16) -> u16 {
    (i32::from(value) + 32_768) as u16
}

fn uint16_declared_as_int16_is_named(lab: &Lab) {
    lab.sort(&Signal::new(&tetrode(0.5)).save_as(lab, offset_binary), "out").assert_warns(&["likely uint16"]);
}

fn a_forgotten_sync_column_is_named(lab: &Lab) {
    // 768 frames of 385 columns are also 770 of 384.
    let mut signal = Signal::new(&Options::tissue(probes::neuropixels(384).unwrap(), 768.0 / 30_000.0));
    signal.values = signal.frames().flat_map(|frame| frame.iter().copied().chain([0])).collect();
    let arguments = signal.save(lab);
    lab.sort(&format!("{arguments} --channels 384"), "wrong").assert_warns(&["channel count", "likely 385"]);
    assert!(!lab.sort(&format!("{arguments} --channels 385"), "right").warns(&["is likely"]));
}

fn a_nan_is_named(lab: &Lab) {
    let mut signal = Signal::new(&tetrode(2.0));
    signal.values[4 * 20_001 + 2] = i16::MIN;
    let arguments = signal.save_as(lab, |value| if value == i16::MIN { f32::NAN } else { value.into() });
    lab.try_sort(&format!("{arguments} --dtype float32"), "out").expect(2, &["channel 2 is NaN at sample 20001"]);
    assert!(!lab.path("out/spike_times.npy").exists());
    // The message's advice works, right up to that sample.
    let before = lab.sort(&format!("{arguments} --dtype float32 --end {}", 20_001.0 / RATE as f64), "out");
    assert_eq!(before.phy.sorting.trains().len(), 2);
    assert_all_finite(&before);
}

fn pure_noise_and_three_spikes_give_nothing_and_the_likely_causes(lab: &Lab) {
    for times in [&[][..], &[4000, 9000, 20_000]] {
        let signal = Signal::new(&firing_at(lab.size(20, 2) * RATE, times));
        let sorted = lab.sort(&signal.save(lab), &format!("out{}", times.len()));
        assert!(sorted.times().is_empty(), "{:?}", sorted.times());
        sorted.assert_warns(&["no units", "too short", "only noise", "channel count"]);
        sorted.assert_warns(&["Phy cannot open"]);
    }
}

fn a_file_of_zeros_gives_nothing_and_the_likely_causes(lab: &Lab) {
    let sorted = lab.sort(&Signal::new(&tetrode(0.5)).save_as(lab, |_| 0i16), "out");
    assert!(sorted.times().is_empty());
    sorted.assert_warns(&["every channel is flat"]);
    assert_all_finite(&sorted);
}

fn a_long_silence_is_passed_over(lab: &Lab) {
    let (mut options, silence) = (tetrode(33.0), 3 * RATE / 2..63 * RATE / 2);
    options.population.silences = vec![silence.clone()];
    let mut signal = Signal::new(&options);
    let check = |sorted: &Sorted, truth: &Sorting| {
        sorted.assert_finds_all(truth);
        assert!(!sorted.times().iter().any(|time| (silence.start + 5..silence.end - 5).contains(time)));
        assert_all_finite(sorted);
    };
    if lab.device == "host" {
        check(&lab.sort(&signal.save(lab), "noise"), &signal.truth);
    }
    signal.values[4 * silence.start as usize..4 * silence.end as usize].fill(0);
    let sorted = lab.sort(&signal.save(lab), "zeros");
    check(&sorted, &signal.truth);
    sorted.assert_warns(&["silent", "30.0", "blanked"]);
}

fn an_empty_shank_is_named(lab: &Lab) {
    let places =
        (0..8).map(|channel| [f64::from(channel / 4 * 250 + channel % 2 * 20), f64::from(channel / 2 % 2 * 20)]);
    let probe = Probe::with_shanks(places.collect(), vec![0, 0, 0, 0, 1, 1, 1, 1]).unwrap();
    let signal = Signal::new(&units_at(probe, 2.0, &[0, 3]));
    let sorted = lab.sort(&signal.save(lab), "out");
    sorted.assert_finds_all(&signal.truth);
    sorted.assert_warns(&["no units", "shank 1", "outside the tissue"]);
}

fn a_recording_that_repeats_itself_is_named_and_gives_its_true_units(lab: &Lab) {
    let mut signal = Signal::new(&tetrode(2.0));
    signal.values = signal.values.repeat(40);
    let copies = (0..40).flat_map(|copy| signal.truth.times().iter().map(move |time| time + copy * 2 * RATE));
    let truth = Sorting::new(RATE as f64, copies.collect(), signal.truth.units().repeat(40)).unwrap();
    let sorted = lab.sort(&signal.save(lab), "out");
    sorted.assert_warns(&["exact copies", "repeats itself"]);
    sorted.assert_finds_all(&truth);
    assert_eq!(sorted.phy.sorting.trains().len(), 2, "{}", sorted.stderr);
}
