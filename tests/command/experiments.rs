//! What ordinary experiments add to a steady recording: stimuli, movement, behaviour, and cells of unusual kinds.
//!
//! Sizes are in stored counts, of which the noise has 20.

use std::{f64::consts::TAU, ops::Range};

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use spikecube_model::{Probe, Sorting};
use spikecube_simulate::{GivenUnit, Options, probes};

use crate::{
    Case, cases,
    lab::{Lab, Sorted},
    signal::{RATE, Signal, units_at},
};

pub const CASES: &[Case] = cases![light_makes_no_unit_and_hides_no_evoked_spike];

/// These need more recording than a software backend can afford.
pub const HOST_CASES: &[Case] = cases![
    electrical_pulses_make_no_unit_and_hide_no_evoked_spike,
    licks_and_switching_make_no_good_unit_on_a_tetrode,
    artefacts_in_nearly_every_second_split_no_unit,
    given_events_clear_a_tetrode_of_their_artefact,
    events_in_samples_or_milliseconds_are_refused,
    a_bout_of_noise_adds_no_unit_and_no_spike,
    a_wire_that_is_flat_and_then_noisy_costs_no_unit,
    bursts_on_the_reference_of_sparse_electrodes_cost_no_unit,
    cells_that_fire_only_in_trials_are_found,
    a_rare_cell_outside_the_sample_is_found,
    a_change_of_rates_is_no_motion,
    narrow_motion_windows_invent_no_motion,
    cells_that_creep_past_a_short_probe_stay_whole,
    cells_that_burst_together_on_separate_electrodes_are_all_kept,
    a_cell_with_a_long_process_is_one_unit_and_costs_no_other,
    a_cell_with_a_wide_field_is_one_unit_and_costs_no_other,
    a_fast_cell_is_one_unit,
    complex_spikes_are_a_unit_beside_the_simple_ones,
    a_cell_that_its_neighbour_drives_is_kept,
    a_tetrode_can_have_more_than_16_units,
];

const MS: u64 = RATE / 1000;

/// A random train over these seconds, with no two spikes within 3 ms.
fn train(seed: u64, hz: f64, seconds: Range<f64>) -> Vec<u64> {
    const REFRACTORY_S: f64 = 0.003;
    let mut rng = Pcg64Mcg::seed_from_u64(seed);
    let next = |time: &f64| Some(time + REFRACTORY_S - (1.0 - rng.random::<f64>()).ln() * (1.0 / hz - REFRACTORY_S));
    let times = std::iter::successors(Some(seconds.start), next).skip(1);
    times.take_while(|&time| time < seconds.end - 0.01).map(|time| (time * RATE as f64) as u64).collect()
}

/// The `driven` spikes, and those of `own` that are not within 3 ms of one.
fn with_driven(mut own: Vec<u64>, driven: &[u64]) -> Vec<u64> {
    own.retain(|time| driven.iter().all(|other| time.abs_diff(*other) > 3 * MS));
    own.extend(driven);
    own
}

/// Units at 10 Hz in front of `channels`, whose spikes vary in size and fall between samples.
fn cells_at(probe: Probe, seconds: f64, channels: &[usize]) -> Options {
    let mut options = units_at(probe, seconds, channels);
    options.population.rate_hz = 10.0..=10.0;
    options.population.amplitude_jitter = 0.05;
    options.population.sub_sample = true;
    options
}

fn grid(side: usize, pitch_um: f64) -> Probe {
    let place = |channel: usize| [channel % side, channel / side].map(|step| step as f64 * pitch_um);
    Probe::new((0..side * side).map(place).collect()).unwrap()
}

/// White noise with a standard deviation of 1, `[sample, channel]`, that no other signal has.
fn other_noise(probe: &Probe, seconds: f64) -> Vec<f64> {
    let mut options = units_at(probe.clone(), seconds, &[]);
    options.population.seed = 1;
    options.noise_uv = 1000.0 * options.uv_per_bit;
    Signal::new(&options).values.into_iter().map(|value| f64::from(value) / 1000.0).collect()
}

/// Adds units that are simulated on another layout of the same channels, and leaves the truth as it is.
fn overlay(signal: &mut Signal, probe: Probe, mut units: Vec<GivenUnit>) {
    // The noise rounds to nothing.
    const FAINTER: f64 = 1000.0;
    let channels = probe.channels();
    let samples = signal.values.len() / channels;
    let mut options = units_at(probe, samples as f64 / RATE as f64, &[]);
    options.noise_uv /= FAINTER;
    units.iter_mut().for_each(|unit| unit.snr *= FAINTER);
    options.population.given = units;
    let added = Signal::new(&options).values;
    signal.add(0..samples as u64, |sample, channel| added[sample as usize * channels + channel].into());
}

/// The span of the largest motion that was estimated, in µm.
fn motion_um(sorted: &Sorted) -> f64 {
    let span = |shank: &serde_json::Value| {
        let rows: Vec<Vec<f64>> = serde_json::from_value(shank["displacement_um"].clone()).unwrap();
        let values = || rows.iter().flatten().copied();
        values().fold(f64::NEG_INFINITY, f64::max) - values().fold(f64::INFINITY, f64::min)
    };
    sorted.summary["motion"].as_array().unwrap().iter().map(span).fold(0.0, f64::max)
}

/// A recording with stimuli, most of which its last cell answers after about 4 ms.
struct Stimulated {
    signal: Signal,
    onsets: Vec<u64>,
    evoked: Vec<u64>,
}

impl Stimulated {
    fn new(mut options: Options, tagged_channel: usize) -> Self {
        let mut rng = Pcg64Mcg::seed_from_u64(0);
        let pulses = (options.seconds * 6.0) as u64 - 1;
        let onsets: Vec<u64> = (1..=pulses).map(|pulse| pulse * RATE / 6 + rng.random_range(0..20 * MS)).collect();
        let answered = onsets.iter().enumerate().filter(|(pulse, _)| pulse % 10 != 9);
        let evoked: Vec<u64> = answered.map(|(_, onset)| onset + 4 * MS + rng.random_range(0..MS) - MS / 2).collect();
        let times = with_driven(train(1, 6.0, 0.0..options.seconds), &evoked);
        options.population.given.push(GivenUnit::at(tagged_channel, 18.0, times));
        Self { signal: Signal::new(&options), onsets, evoked }
    }

    /// Adds `course`, of the ms since each onset, which falls unevenly to 60% of `size` across the channels.
    fn add_artefacts(&mut self, size: f64, course: fn(f64) -> f64) {
        let mut rng = Pcg64Mcg::seed_from_u64(2);
        let channels = self.signal.probe.channels();
        let gain = |channel: usize| (1.0 - 0.4 * channel as f64 / channels as f64) * rng.random_range(0.85..1.15);
        let gains: Vec<f64> = (0..channels).map(gain).collect();
        for &onset in &self.onsets {
            // A stimulator does not keep to the recording's clock.
            let exact = onset as f64 + rng.random_range(-0.5..0.5);
            let value = |sample: u64, channel: usize| gains[channel] * course((sample as f64 - exact) / MS as f64);
            self.signal.add(onset - MS..onset + 30 * MS, |sample, channel| size * value(sample, channel));
        }
    }

    #[track_caller]
    fn assert_right(&self, sorted: &Sorted) {
        sorted.assert_right(&self.signal.truth);
        let tagged = sorted.score(&self.signal.truth).true_units.last().unwrap().paired.unwrap();
        let found = &sorted.phy.sorting.trains()[&tagged];
        let kept = self.evoked.iter().filter(|&&time| found.iter().any(|own| own.abs_diff(time) < MS / 2)).count();
        assert!(10 * kept >= 9 * self.evoked.len(), "{kept} of {} evoked spikes\n{}", self.evoked.len(), sorted.stderr);
    }
}

/// The photovoltage of 10 ms of light: at each edge it rises in 0.1 ms and decays in 2 ms.
fn light(ms: f64) -> f64 {
    let edge = |ms: f64| if ms > 0.0 { (-ms / 2.0).exp() - (-ms / 0.1).exp() } else { 0.0 };
    edge(ms - 10.0) - edge(ms)
}

/// A biphasic pulse of current, and the electrode's recovery.
fn biphasic(ms: f64) -> f64 {
    let phase = |at: f64| (-0.5 * ((ms - at) / 0.08).powi(2)).exp();
    phase(0.25) - phase(0.0) + 0.1 * (-(ms - 0.4).abs()).exp() / (1.0 + (-20.0 * (ms - 0.4)).exp())
}

/// A contact that is made for 15 ms, such as a tongue's on a spout.
fn lick(ms: f64) -> f64 {
    let edge = |ms: f64| if ms > 0.0 { 1.0 - (-ms / 0.1).exp() } else { 0.0 };
    edge(ms) - edge(ms - 15.0)
}

/// A circuit that rings at 2 kHz when it is switched.
fn ringing(ms: f64) -> f64 {
    if ms > 0.0 { -(TAU * 2.0 * ms).sin() * (-ms / 0.5).exp() } else { 0.0 }
}

fn light_makes_no_unit_and_hides_no_evoked_spike(lab: &Lab) {
    // As large as a spike, and many times that.
    for size in [4000.0, 600.0].into_iter().take(lab.size(2, 1)) {
        let options = cells_at(probes::linear(16, 20.0).unwrap(), lab.size(8.0, 2.0), &[1, 14]);
        let mut stimulated = Stimulated::new(options, 8);
        stimulated.add_artefacts(size, light);
        let sorted = lab.sort(&stimulated.signal.save(lab), &format!("out{size}"));
        stimulated.assert_right(&sorted);
        sorted.assert_warns(&["artefacts too wide or too large"]);
    }
}

fn electrical_pulses_make_no_unit_and_hide_no_evoked_spike(lab: &Lab) {
    let mut stimulated = Stimulated::new(cells_at(probes::neuropixels(16).unwrap(), 10.0, &[1, 14]), 8);
    stimulated.add_artefacts(4000.0, biphasic);
    let sorted = lab.sort(&stimulated.signal.save(lab), "out");
    stimulated.assert_right(&sorted);
    sorted.assert_warns(&["artefacts too wide or too large"]);
}

fn licks_and_switching_make_no_good_unit_on_a_tetrode(lab: &Lab) {
    for (name, course) in [("licks", lick as fn(f64) -> f64), ("switching", ringing)] {
        let mut stimulated = Stimulated::new(cells_at(probes::tetrode(), 15.0, &[0]), 3);
        stimulated.add_artefacts(600.0, course);
        let sorted = lab.sort(&stimulated.signal.save(lab), name);
        stimulated.assert_right(&sorted);
        sorted.assert_warns(&["labelled noise"]);
    }
}

fn artefacts_in_nearly_every_second_split_no_unit(lab: &Lab) {
    let mut options = cells_at(probes::neuropixels(16).unwrap(), 30.0, &[1, 14]);
    options.population.rate_hz = 25.0..=25.0;
    options.population.given.iter_mut().for_each(|unit| unit.snr = 30.0);
    let mut stimulated = Stimulated::new(options, 8);
    stimulated.onsets.retain(|onset| !(9 * RATE..12 * RATE - 500 * MS).contains(&(onset + 250 * MS)));
    stimulated.add_artefacts(1600.0, ringing);
    stimulated.assert_right(&lab.sort(&stimulated.signal.save(lab), "out"));
}

fn given_events_clear_a_tetrode_of_their_artefact(lab: &Lab) {
    let mut stimulated = Stimulated::new(cells_at(probes::tetrode(), 15.0, &[0]), 3);
    stimulated.add_artefacts(600.0, light);
    let rows = stimulated.onsets.iter().map(|&onset| format!("{},0.01\n", onset as f64 / RATE as f64));
    lab.put("events.csv", rows.collect::<String>());
    let sorted = lab.sort(&format!("{} --events events.csv", stimulated.signal.save(lab)), "out");
    stimulated.assert_right(&sorted);
    assert_eq!(sorted.phy.sorting.trains().len(), 2, "{}", sorted.stderr);
    let artefact = &sorted.summary["artefacts"][0];
    assert_eq!(artefact["kind"], "at the given events");
    assert_eq!(artefact["samples"], serde_json::json!(stimulated.onsets));
}

fn events_in_samples_or_milliseconds_are_refused(lab: &Lab) {
    let arguments = Signal::new(&cells_at(probes::tetrode(), 2.0, &[0])).save(lab);
    for (per_second, cause) in [(RATE, "samples, divide them by 16000"), (1000, "milliseconds, divide them by 1000")] {
        lab.put("events.txt", (1..8).map(|event| format!("{}\n", event * per_second / 4)).collect::<String>());
        lab.try_sort(&format!("{arguments} --events events.txt"), "out").expect(2, &["outside the recording", cause]);
        assert!(!lab.path("out").exists());
    }
}

fn a_bout_of_noise_adds_no_unit_and_no_spike(lab: &Lab) {
    let probe = probes::neuropixels(12).unwrap();
    let noise = other_noise(&probe, 15.0);
    for (size, channels, end_s) in [(90.0, 0..12, 7), (55.0, 4..8, 8)] {
        let mut signal = Signal::new(&cells_at(probe.clone(), 15.0, &[0, 5, 11]));
        let added = |sample: u64, channel: usize| size * noise[sample as usize * 12 + channel];
        signal.add(5 * RATE..end_s * RATE, |sample, at| if channels.contains(&at) { added(sample, at) } else { 0.0 });
        let sorted = lab.sort(&signal.save(lab), &format!("out{size}"));
        sorted.assert_right(&signal.truth);
        let found = sorted.times().len();
        assert!(10 * found <= 11 * signal.truth.times().len(), "{found} spikes\n{}", sorted.stderr);
    }
}

fn a_wire_that_is_flat_and_then_noisy_costs_no_unit(lab: &Lab) {
    let mut signal = Signal::new(&cells_at(probes::tetrode(), 40.0, &[0, 1, 2, 3]));
    let noise = other_noise(&probes::linear(1, 20.0).unwrap(), 40.0);
    signal.frames().skip(10 * RATE as usize).take(3 * RATE as usize).for_each(|frame| frame[0] = 0);
    signal.add(25 * RATE..27 * RATE, |sample, channel| if channel == 0 { 140.0 * noise[sample as usize] } else { 0.0 });
    let sorted = lab.sort(&signal.save(lab), "out");
    sorted.assert_right(&signal.truth);
    sorted.assert_warns(&["at times", "channel 0", "masked"]);
    assert_eq!(sorted.summary["bad_channels"], serde_json::json!([]));
}

fn bursts_on_the_reference_of_sparse_electrodes_cost_no_unit(lab: &Lab) {
    let mut signal = Signal::new(&cells_at(grid(4, 400.0), 12.0, &[0, 3, 5, 6, 10, 15]));
    // Muscle: noise under about 1.5 kHz, four times a second, for three seconds in six.
    let white = other_noise(&probes::linear(1, 20.0).unwrap(), 13.0);
    let muscle: Vec<f64> = white.windows(5).map(|values| values.iter().sum::<f64>() / 5f64.sqrt()).collect();
    for start_s in [2, 8] {
        signal.add(start_s * RATE..(start_s + 3) * RATE, |sample, channel| {
            let chewing = (TAU * 4.0 * sample as f64 / RATE as f64).sin().max(0.0);
            100.0 * chewing * muscle[sample as usize] * (1.0 + 0.07 * (channel as f64).sin())
        });
    }
    lab.sort(&signal.save(lab), "out").assert_right(&signal.truth);
}

fn cells_that_fire_only_in_trials_are_found(lab: &Lab) {
    // A trial lasts 4 s, and each cell fires in another second of it: an even sample would hold only one of them.
    let mut options = units_at(probes::linear(8, 40.0).unwrap(), 48.0, &[]);
    for second in 0..4 {
        let mut times = train(second, 30.0, 0.0..48.0);
        times.retain(|time| (200 * MS..700 * MS).contains(&(time % RATE)) && time / RATE % 4 == second);
        options.population.given.push(GivenUnit::at(2 * second as usize, 15.0, times));
    }
    let signal = Signal::new(&options);
    lab.configure("fit_s = 12");
    lab.sort(&signal.save(lab), "out").assert_right(&signal.truth);
}

fn a_rare_cell_outside_the_sample_is_found(lab: &Lab) {
    // The sample has one second in ten: at most one of the two bursts, and about two spikes of the last cell.
    let mut options = cells_at(probes::linear(8, 40.0).unwrap(), 60.0, &[0]);
    options.population.given.extend([
        GivenUnit::at(3, 20.0, train(0, 30.0, 31.0..32.0)),
        GivenUnit::at(5, 20.0, train(1, 30.0, 36.0..37.0)),
        GivenUnit::at(7, 20.0, (0..20).map(|spike| spike * 3 * RATE + 1000 + 397 * spike).collect()),
    ]);
    let signal = Signal::new(&options);
    lab.configure("fit_s = 6");
    lab.sort(&signal.save(lab), "out").assert_right(&signal.truth);
}

fn a_change_of_rates_is_no_motion(lab: &Lab) {
    // Each cell of the first half has one of the second 20 µm above it, as if it had moved there.
    let mut options = units_at(probes::linear(18, 20.0).unwrap(), 16.0, &[]);
    for channel in [2, 3, 6, 7, 10, 11, 14, 15] {
        let [early_hz, late_hz] = if channel % 2 == 0 { [20.0, 2.0] } else { [2.0, 20.0] };
        let times = [train(channel, early_hz, 0.0..8.0), train(100 + channel, late_hz, 8.0..16.0)].concat();
        options.population.given.push(GivenUnit::at(channel as usize, 12.0 + (channel * 5 % 13) as f64, times));
    }
    let signal = Signal::new(&options);
    let sorted = lab.sort(&signal.save(lab), "out");
    assert!(motion_um(&sorted) < 5.0, "{} µm", motion_um(&sorted));
    assert!(!sorted.warns(&["motion correction is off"]), "{}", sorted.stderr);
    sorted.assert_right(&signal.truth);
}

fn narrow_motion_windows_invent_no_motion(lab: &Lab) {
    let signal = Signal::new(&cells_at(probes::linear(20, 20.0).unwrap(), 14.0, &[1, 4, 8, 11, 15, 18]));
    lab.configure("motion_window_um = 50");
    let sorted = lab.sort(&signal.save(lab), "out");
    assert!(motion_um(&sorted) < 5.0, "{} µm", motion_um(&sorted));
    assert!(!sorted.warns(&["motion correction is off"]), "{}", sorted.stderr);
    sorted.assert_right(&signal.truth);
}

fn cells_that_creep_past_a_short_probe_stay_whole(lab: &Lab) {
    let mut options = cells_at(probes::neuropixels(16).unwrap(), 20.0, &[0, 3, 6, 9]);
    options.population.given.iter_mut().for_each(|unit| unit.snr = 25.0);
    // A twelfth of a period is nearly straight, and goes half of the way.
    options.population.drift_um = 60.0;
    options.population.drift_period_s = 12.0 * options.seconds;
    let signal = Signal::new(&options);
    let sorted = lab.sort(&signal.save(lab), "out");
    sorted.assert_right(&signal.truth);
    assert!((15.0..45.0).contains(&motion_um(&sorted)), "{} µm", motion_um(&sorted));
}

fn cells_that_burst_together_on_separate_electrodes_are_all_kept(lab: &Lab) {
    let mut options = units_at(grid(3, 300.0), 20.0, &[]);
    for cell in 0..8 {
        let burst =
            |start_s: u32| train(100 * cell + u64::from(start_s), 90.0, start_s.into()..f64::from(start_s) + 0.4);
        let times = [1, 5, 8, 13, 17].into_iter().flat_map(burst).collect();
        options.population.given.push(GivenUnit::at(cell as usize, 11.0 + 2.0 * cell as f64, times));
    }
    let signal = Signal::new(&options);
    lab.sort(&signal.save(lab), "out").assert_right(&signal.truth);
}

fn a_cell_with_a_long_process_is_one_unit_and_costs_no_other(lab: &Lab) {
    let times = train(0, 20.0, 0.0..12.0);
    let mut options = cells_at(probes::linear(16, 40.0).unwrap(), 12.0, &[0, 6, 9, 12, 15]);
    options.population.given.push(GivenUnit::at(3, 45.0, times.clone()));
    let mut signal = Signal::new(&options);
    // The spike runs 400 µm at 0.64 m/s, which is a channel in each sample.
    let piece = |step: u64| {
        GivenUnit::at(3 + step as usize, 7.0 - 0.3 * step as f64, times.iter().map(|time| time + step).collect())
    };
    overlay(&mut signal, options.probe, (2..=10).map(piece).collect());
    lab.sort(&signal.save(lab), "out").assert_right(&signal.truth);
}

fn a_cell_with_a_wide_field_is_one_unit_and_costs_no_other(lab: &Lab) {
    let times = train(0, 20.0, 0.0..12.0);
    let mut signal = Signal::new(&cells_at(probes::linear(16, 40.0).unwrap(), 12.0, &[0, 3, 9, 12, 15]));
    // On channels a third as far apart, its field is three times as wide.
    overlay(&mut signal, probes::linear(16, 13.0).unwrap(), vec![GivenUnit::at(6, 45.0, times.clone())]);
    let units = [signal.truth.units(), &vec![5; times.len()]].concat();
    let truth = Sorting::new(RATE as f64, [signal.truth.times(), &times].concat(), units).unwrap();
    lab.sort(&signal.save(lab), "out").assert_right(&truth);
}

fn a_fast_cell_is_one_unit(lab: &Lab) {
    let mut options = cells_at(probes::neuropixels(12).unwrap(), 15.0, &[3, 8]);
    options.population.rate_hz = 100.0..=100.0;
    options.population.given.iter_mut().for_each(|unit| unit.snr = 30.0);
    options.population.given.push(GivenUnit::at(5, 12.0, train(0, 8.0, 0.0..15.0)));
    let signal = Signal::new(&options);
    lab.sort(&signal.save(lab), "out").assert_right(&signal.truth);
}

fn complex_spikes_are_a_unit_beside_the_simple_ones(lab: &Lab) {
    let complex = train(0, 2.0, 0.0..20.0);
    let mut simple = train(1, 60.0, 0.0..20.0);
    simple.retain(|time| complex.iter().all(|other| time.abs_diff(*other) > 8 * MS));
    let mut options = units_at(probes::neuropixels(12).unwrap(), 20.0, &[]);
    options.population.given = vec![GivenUnit::at(5, 25.0, simple), GivenUnit::at(6, 30.0, complex.clone())];
    let mut signal = Signal::new(&options);
    let spikelets = complex.iter().flat_map(|time| [time + 2 * MS, time + 4 * MS]).collect();
    overlay(&mut signal, options.probe, vec![GivenUnit::at(5, 10.0, spikelets)]);
    lab.sort(&signal.save(lab), "out").assert_finds_all(&signal.truth);
}

fn a_cell_that_its_neighbour_drives_is_kept(lab: &Lab) {
    // It answers half of the spikes loosely, or most of them closely and seldom fires alone.
    for (answered, lags, own_hz) in [(0.5, 13..=19, 3.0), (0.8, 17..=21, 1.0)] {
        let mut rng = Pcg64Mcg::seed_from_u64(2);
        let driver = train(0, 12.0, 0.0..20.0);
        let answer = |time: &u64| rng.random_bool(answered).then(|| time + rng.random_range(lags.clone()));
        let driven: Vec<u64> = driver.iter().filter_map(answer).collect();
        let driven = with_driven(train(1, own_hz, 0.0..20.0), &driven);
        let mut options = units_at(probes::neuropixels(12).unwrap(), 20.0, &[]);
        options.population.given = vec![GivenUnit::at(4, 25.0, driver), GivenUnit::at(7, 14.0, driven)];
        let signal = Signal::new(&options);
        lab.sort(&signal.save(lab), &format!("out{answered}")).assert_right(&signal.truth);
    }
}

fn a_tetrode_can_have_more_than_16_units(lab: &Lab) {
    let mut options = cells_at(probes::tetrode(), 30.0, &[]);
    options.population.count = 22;
    options.population.snr = 20.0..=60.0;
    options.population.rate_hz = 3.0..=3.0;
    let signal = Signal::new(&options);
    let sorted = lab.sort(&signal.save(lab), "out");
    let found = sorted.score(&signal.truth).well_detected.len();
    assert!(found > 16, "{found} of 22\n{}", sorted.stderr);
    sorted.assert_no_wrong_good(&signal.truth);
}
