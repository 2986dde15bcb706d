//! Trouble that only a part of a recording has: some of its time, or some of its channels.

use std::f64::consts::TAU;

use spikecube_simulate::probes;

use crate::{
    Case, cases,
    lab::{Lab, Sorted},
    signal::{RATE, Signal, firing_at, tetrode, units_at},
};

pub const CASES: &[Case] = cases![
    a_transient_is_named_and_costs_no_unit,
    a_step_between_joined_files_makes_no_spike,
    a_channel_that_fails_part_way_is_named_and_masked,
];

/// What these check is decided on the host.
pub const HOST_CASES: &[Case] = cases![
    frequent_pops_cost_no_small_unit,
    a_steady_tone_is_named_and_subtracted,
    every_harmonic_of_a_strong_tone_is_subtracted,
    a_nan_outside_the_range_changes_nothing
];

#[track_caller]
fn assert_finds_only(sorted: &Sorted, signal: &Signal) {
    sorted.assert_finds_all(&signal.truth);
    assert_eq!(sorted.phy.sorting.trains().len(), signal.truth.trains().len(), "{}", sorted.stderr);
}

fn a_transient_is_named_and_costs_no_unit(lab: &Lab) {
    // Channels, samples and value: two pops, a pulse on every channel, and a saturation too short to be blanked.
    let kinds = [(0..1, 3, 32_767), (3..4, 3, -10_000), (0..4, 8, 8_000), (0..4, 26, -32_768)];
    for (at, (channels, samples, value)) in kinds.into_iter().enumerate().take(lab.size(4, 1)) {
        let mut signal = Signal::new(&tetrode(lab.size(10.0, 3.0)));
        signal.frames().skip(20_003).take(samples).for_each(|frame| frame[channels.clone()].fill(value));
        let sorted = lab.sort(&signal.save(lab), &format!("out{at}"));
        assert_finds_only(&sorted, &signal);
        let cause = if channels.len() == 1 { "too large for any unit" } else { "artefacts too wide or too large" };
        sorted.assert_warns(&[cause, "first at 1.2"]);
        let false_spikes = sorted.times().iter().filter(|time| time.abs_diff(20_003) < 40).count();
        assert_eq!(false_spikes, 0, "kind {at}");
    }
}

fn frequent_pops_cost_no_small_unit(lab: &Lab) {
    let mut options = units_at(probes::neuropixels(16).unwrap(), 30.0, &[1, 6, 10, 15]);
    options.population.rate_hz = 6.0..=6.0;
    for (unit, snr) in options.population.given.iter_mut().zip([30.0, 8.0, 30.0, 8.0]) {
        unit.snr = snr;
    }
    let mut signal = Signal::new(&options);
    for pop in 1..40 {
        let size = (2_000 + 50 * pop as i16) * if pop % 3 == 0 { 1 } else { -1 };
        signal.frames().skip(pop * 11_987).take(2).for_each(|frame| frame[pop * 7 % 16] += size);
    }
    let sorted = lab.sort(&signal.save(lab), "out");
    sorted.assert_finds_all(&signal.truth);
    sorted.assert_warns(&["too large for any unit"]);
}

fn a_step_between_joined_files_makes_no_spike(lab: &Lab) {
    let times: Vec<u64> = (1..80).map(|spike| spike * 397).collect();
    let mut signal = Signal::new(&firing_at(2 * RATE, &times));
    let (arguments, seam) = (signal.save(lab), 31 * 397 + 60);
    signal.frames().skip(seam).for_each(|frame| (frame[0], frame[2]) = (frame[0] - 3000, frame[2] + 500));
    let (first, second) = signal.values.split_at(4 * seam);
    lab.put("first.bin", bytemuck::cast_slice(first));
    lab.put("second.bin", bytemuck::cast_slice(second));
    let sorted = lab.sort(&arguments.replace("data.bin", "first.bin second.bin"), "out");
    assert_eq!(sorted.times(), times);
    assert!(!sorted.warns(&["too large"]), "{}", sorted.stderr);
}

fn a_channel_that_fails_part_way_is_named_and_masked(lab: &Lab) {
    for (gain, fault) in [(0, "flat"), (12, "noisy")].into_iter().take(lab.size(2, 1)) {
        let mut signal = Signal::new(&units_at(probes::neuropixels(12).unwrap(), 3.0, &[0, 11]));
        signal.frames().skip(2 * RATE as usize).for_each(|frame| frame[2] *= gain);
        let sorted = lab.sort(&signal.save(lab), fault);
        assert_eq!(sorted.summary["bad_channels"], serde_json::json!([]));
        assert_finds_only(&sorted, &signal);
        sorted.assert_warns(&[&format!("channel 2 is {fault}"), "masked"]);
        sorted.assert_warns(&["first near 2 s"]);
    }
}

fn a_steady_tone_is_named_and_subtracted(lab: &Lab) {
    let mut signal = Signal::new(&tetrode(2.0));
    assert!(!lab.sort(&signal.save(lab), "clean").warns(&["tone"]));
    let sizes = [0.0, 30.0, 0.0, 100.0];
    signal.add(0..2 * RATE, |sample, channel| sizes[channel] * (TAU * 1050.0 * sample as f64 / RATE as f64).sin());
    let sorted = lab.sort(&signal.save(lab), "out");
    sorted.assert_warns(&["subtracted", "tone near 1050 Hz"]);
    assert_finds_only(&sorted, &signal);
}

fn every_harmonic_of_a_strong_tone_is_subtracted(lab: &Lab) {
    let mut signal = Signal::new(&tetrode(4.0));
    let sizes = [150.0, 300.0, 60.0, 400.0];
    let harmonic = |sample: u64, order: f64| (TAU * 433.0 * order * sample as f64 / RATE as f64).sin() / order;
    let square = |sample: u64| (1..14).step_by(2).map(|order| harmonic(sample, order.into())).sum::<f64>();
    signal.add(0..4 * RATE, |sample, channel| sizes[channel] * square(sample));
    let sorted = lab.sort(&signal.save(lab), "out");
    let tones = spikecube_io::sort_model::read(lab.path("out")).unwrap().preprocessing.tones_hz;
    assert_eq!(tones.len(), 7, "{tones:?}");
    assert_finds_only(&sorted, &signal);
}

fn a_nan_outside_the_range_changes_nothing(lab: &Lab) {
    let mut signal = Signal::new(&tetrode(3.0));
    let flags = "--dtype float32 --start 1";
    let clean = lab.sort(&format!("{} {flags}", signal.save_as(lab, f32::from)), "clean");
    signal.values[..4 * RATE as usize].fill(i16::MIN);
    let arguments = signal.save_as(lab, |value| if value == i16::MIN { f32::NAN } else { value.into() });
    let sorted = lab.sort(&format!("{arguments} {flags}"), "out");
    assert_eq!((sorted.times(), &sorted.summary["warnings"]), (clean.times(), &clean.summary["warnings"]));
}
