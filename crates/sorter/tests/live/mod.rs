//! Frames pushed as they arrive.

use std::sync::LazyLock;

use spikecube_analysis::metrics::compare;
use spikecube_core::Device;
use spikecube_model::{SampleType, Sorting, Source};
use spikecube_simulate::{Fault, Options as Scene, probes};
use spikecube_sorter::{
    SortModel, Sorted,
    live::{Live, LiveOptions, LiveSpike, LiveStatus},
};

use crate::{RATE, Recording, drifting, scene};

const CHANNELS: usize = 12;
const SECOND: usize = RATE as usize;

/// With an offset, slow waves and sampling shifts, as a Neuropixels probe has.
fn shank() -> Scene {
    let mut scene = scene(probes::linear(CHANNELS, 25.0).unwrap(), 4.0, &[2, 6, 9]);
    scene.sample_shifts = Some((0..CHANNELS).map(|channel| (channel % 4) as f64 / 4.0).collect());
    scene.dc_offset = 300.0;
    scene.lfp_uv = 100.0;
    scene
}

static SHANK: LazyLock<(Recording, Sorted)> = LazyLock::new(|| {
    let recording = Recording::new(&shank());
    let sorted = recording.sort(|_| {});
    (recording, sorted)
});

fn frames(recording: &Recording) -> Vec<i16> {
    let info = recording.source.info();
    let mut values = vec![0; info.samples as usize * info.stored_channels];
    recording.source.read(0, bytemuck::cast_slice_mut(&mut values)).unwrap();
    values
}

fn start(model: &SortModel) -> Live<'_> {
    Live::new(&Device::host(), model, &LiveOptions::default()).unwrap()
}

/// Pushes blocks of each of `sizes` in turn, over and over.
fn run(model: &SortModel, mut values: &[i16], sizes: &[usize]) -> (Vec<LiveSpike>, LiveStatus) {
    let mut live = start(model);
    let mut spikes = Vec::new();
    for size in sizes.iter().cycle() {
        let (block, rest) = values.split_at(values.len().min(size * model.preprocessing.stored_channels));
        spikes.extend(live.push(block).unwrap());
        values = rest;
        if values.is_empty() {
            break;
        }
    }
    spikes.extend(live.flush().unwrap());
    (spikes, live.status())
}

#[track_caller]
fn assert_agrees(spikes: &[LiveSpike], truth: &Sorting, accuracy: f64) {
    let mut pairs: Vec<(u64, u32)> = spikes.iter().map(|spike| (spike.sample, spike.unit)).collect();
    pairs.sort_unstable();
    let (times, units) = pairs.into_iter().unzip();
    let score = compare(truth, &Sorting::new(RATE, times, units).unwrap()).unwrap();
    assert!(!score.true_units.is_empty() && score.true_units.iter().all(|unit| unit.accuracy >= accuracy), "{score:?}");
}

#[test]
fn it_gives_the_spikes_of_the_sort_each_soon_after_its_peak() {
    let (recording, sorted) = &*SHANK;
    let mut live = start(&sorted.model);
    let mut spikes = Vec::new();
    for block in frames(recording).chunks(CHANNELS) {
        for spike in live.push(block).unwrap() {
            let waited = (live.next_sample() - spike.sample) as usize;
            assert!((live.look_ahead()..live.look_ahead() + live.step() + 8).contains(&waited), "{waited}");
            spikes.push(spike);
        }
    }
    let of_sort: Vec<(u64, u32)> =
        sorted.sorting.times().iter().copied().zip(sorted.sorting.units().to_vec()).collect();
    let place = |spike: &LiveSpike| of_sort.iter().position(|&own| own == (spike.sample, spike.unit));
    let is_same =
        |spike: &&LiveSpike| place(spike).is_some_and(|at| (sorted.amplitudes[at] - spike.amplitude).abs() < 0.05);
    assert!(spikes.iter().filter(is_same).count() as f64 > 0.95 * of_sort.len().max(spikes.len()) as f64);
    assert_agrees(&spikes, &recording.truth, 0.95);
}

#[test]
fn drift_is_followed_and_the_blocks_change_nothing() {
    let recording = Recording::new(&drifting());
    let mut model = recording.sort(|_| {}).model;
    // The model last saw the tissue at the top of its swing, and it is now at the bottom.
    let motion = &model.motion.shanks[&0];
    let depths_um = motion.depths_um().to_vec();
    let [top_um, bottom_um] = [3.5, 10.5].map(|time_s| motion.at(time_s, 130.0));
    assert!((top_um - bottom_um).abs() > 12.0);
    let last = spikecube_model::Motion::new(vec![0.0], depths_um.clone(), vec![top_um; depths_um.len()]).unwrap();
    model.motion.shanks.insert(0, last);
    let values = &frames(&recording)[8 * SECOND * 14..12 * SECOND * 14];

    let (spikes, status) = run(&model, values, &[SECOND / 1_000]);
    assert!((status.displacement_um - bottom_um).abs() < 3.0, "{status:?} for {bottom_um}");
    assert_eq!(run(&model, values, &[1, 977, 0, 20_000, 33]), (spikes.clone(), status));

    let settled = 9 * SECOND as u64 + 8_000..12 * SECOND as u64;
    let truth = recording.truth.times().iter().zip(recording.truth.units()).filter(|(time, _)| settled.contains(time));
    let (times, units) = truth.map(|(time, &unit)| (time - 8 * SECOND as u64, unit)).unzip();
    let late: Vec<_> = spikes.into_iter().filter(|spike| spike.sample >= SECOND as u64 + 8_000).collect();
    assert_agrees(&late, &Sorting::new(RATE, times, units).unwrap(), 0.9);
}

#[test]
fn sample_numbers_stay_true_across_a_gap_in_any_type() {
    let (recording, sorted) = &*SHANK;
    let values = frames(recording);
    let (whole, _) = run(&sorted.model, &values, &[SECOND]);
    let (gap, base) = (20_011..30_007, 1 << 40);
    let unsigned: Vec<u16> = values[..gap.start * CHANNELS].iter().map(|&value| value as u16 ^ 0x8000).collect();
    let floats: Vec<f32> = values[gap.end * CHANNELS..].iter().map(|&value| value.into()).collect();
    let mut live = start(&sorted.model);
    let mut spikes = live.push_bytes(base, bytemuck::cast_slice(&unsigned), SampleType::U16).unwrap();
    spikes.extend(live.push_bytes(base + gap.end as u64, bytemuck::cast_slice(&floats), SampleType::F32).unwrap());
    spikes.extend(live.flush().unwrap());
    assert_eq!((live.status().gaps, live.status().missing_frames), (1, gap.len() as u64));

    let clear = |sample: u64| !(gap.start as u64 - 30..gap.end as u64 + 30).contains(&sample);
    let mut found: Vec<_> = spikes.iter().map(|spike| (spike.sample - base, spike.unit)).collect();
    assert!(found.iter().all(|&(sample, _)| !gap.contains(&(sample as usize))));
    found.retain(|&(sample, _)| clear(sample));
    let expected: Vec<_> = whole.iter().map(|spike| (spike.sample, spike.unit)).filter(|own| clear(own.0)).collect();
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(&expected).all(|(a, b)| a.0.abs_diff(b.0) <= 1 && a.1 == b.1));
}

#[test]
fn a_failed_channel_saturation_and_more_noise_make_no_false_spikes() {
    let model = &SHANK.1.model;
    let spoilt = |change: &dyn Fn(&mut Scene)| {
        let mut scene = shank();
        change(&mut scene);
        let recording = Recording::new(&scene);
        let (spikes, status) = run(model, &frames(&recording), &[SECOND]);
        assert_agrees(&spikes, &recording.truth, 0.9);
        status
    };
    let status = spoilt(&|scene| scene.bad_channels = vec![(4, Fault::Noisy(20.0)), (11, Fault::Flat)]);
    assert_eq!(status.faulty_columns, [4, 11]);
    let status = spoilt(&|scene| scene.saturations.push(30_000..30_800));
    assert!((700..1_200).contains(&status.blanked_frames), "{status:?}");

    let mut noise = scene(shank().probe, 4.0, &[]);
    noise.population.seed = 1;
    let (recording, _) = &*SHANK;
    let added = frames(&Recording::new(&noise));
    let louder: Vec<i16> = frames(recording).iter().zip(added).map(|(own, added)| own + 2 * added).collect();
    let (spikes, status) = run(model, &louder, &[SECOND]);
    assert_agrees(&spikes, &recording.truth, 0.9);
    assert!(status.noise > 1.8 && status.faulty_columns.is_empty(), "{status:?}");
}

#[test]
fn artefacts_and_the_start_of_a_bout_of_noise_make_no_false_spikes() {
    let (recording, sorted) = &*SHANK;
    let noise = 1.0 / sorted.model.preprocessing.channels[0].gain;
    let mut quiet = scene(shank().probe, 4.0, &[]);
    quiet.population.seed = 1;
    let added = frames(&Recording::new(&quiet));
    let step = |at: usize| {
        let is_on = at / CHANNELS / (SECOND / 5) % 2 == 1;
        if is_on { (noise * (60 + at % CHANNELS * 7 % 11 * 2) as f64) as i16 } else { 0 }
    };
    let bout = |at: usize| if at / CHANNELS % SECOND > SECOND * 9 / 10 { 4 * added[at] } else { 0 };
    for spoiling in [&step as &dyn Fn(usize) -> i16, &bout] {
        let values: Vec<i16> = frames(recording).iter().enumerate().map(|(at, own)| own + spoiling(at)).collect();
        let (spikes, _) = run(&sorted.model, &values, &[SECOND]);
        let is_false = |spike: &&LiveSpike| recording.truth.times().iter().all(|time| time.abs_diff(spike.sample) > 6);
        assert!(spikes.iter().filter(is_false).count() <= 2, "{:?}", Vec::from_iter(spikes.iter().filter(is_false)));
        assert_agrees(&spikes, &recording.truth, 0.85);
    }
}

#[test]
fn a_tone_of_the_model_is_taken_out() {
    let (recording, sorted) = &*SHANK;
    let mut model = sorted.model.clone();
    model.preprocessing.tones_hz = vec![1_000.0];
    let mut values = frames(recording);
    let size = 4.0 / model.preprocessing.channels[0].gain;
    for (at, value) in values.iter_mut().enumerate() {
        let phase = (at / CHANNELS) as f64 * std::f64::consts::TAU * 1_000.0 / RATE + (at % CHANNELS) as f64;
        *value += (size * phase.sin()) as i16;
    }
    let (spikes, status) = run(&model, &values, &[SECOND]);
    assert!(status.noise < 1.1, "{status:?}");
    assert_agrees(&spikes, &recording.truth, 0.9);
}

#[test]
fn bad_frames_and_options_are_refused_and_change_nothing() {
    let model = &SHANK.1.model;
    let mut live = start(model);
    live.push(&[0i16; 5 * CHANNELS]).unwrap();
    let mut floats = [0f32; 2 * CHANNELS];
    floats[CHANNELS + 3] = f32::NAN;
    let refusals = [
        (live.push(&[0i16; CHANNELS + 1]), "not whole frames of 12 columns"),
        (live.push(&floats), "channel 3 is NaN at sample 6"),
        (live.push_bytes(4, &[], SampleType::I16), "must rise"),
        (live.push_bytes(u64::MAX, &[], SampleType::I16), "must rise"),
    ];
    for (refusal, words) in refusals {
        assert!(
            refusal.as_ref().is_err_and(|error| error.is_bad_input() && error.to_string().contains(words)),
            "{refusal:?}"
        );
    }
    assert_eq!(live.next_sample(), 5);

    let changes: [fn(&mut LiveOptions); 3] = [
        |options| options.step_ms = Some(f64::NAN),
        |options| options.look_ahead_ms = 0.0,
        |options| options.rounds = Some(0),
    ];
    for change in changes {
        let mut options = LiveOptions::default();
        change(&mut options);
        assert!(Live::new(&Device::host(), model, &options).is_err_and(|error| error.is_bad_input()));
    }
}
