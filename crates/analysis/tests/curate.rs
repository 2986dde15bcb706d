//! Each rule that drops, merges or labels a unit: the case that it is for, and near cases that it must leave alone.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use spikecube_analysis::curate::{
    Evidence, Footprint, LabelOptions, Residual, Rivalry, Rivals, absent_share, assign_units,
    break_a_refractory_period, can_tell_by_footprint, collided_units, composite_units, entangled_units,
    is_wide_and_instant, keeps_a_clock, label, lies_at, mirror_each_other, missed_fraction, overlapped_units,
    residual_units, share_a_refractory_period, similarities, take_turns_with_drift,
};
use spikecube_base::{add_scaled, dot};
use spikecube_model::{
    DisplacementBins, Label, Matching, Motion, Preprocessing, Probe, ProbeMotion, SortModel, SortedChannel, SpikeTable,
    Templates, UnitTemplate,
};

const RATE: f64 = 30_000.0;
/// The samples in a millisecond.
const MS: f64 = 30.0;
const SECONDS: f64 = 300.0;
const FRAMES: u64 = 9_000_000;
const CHANNELS: usize = 48;
const PITCH_UM: f64 = 20.0;
const BEFORE: usize = 30;
const SAMPLES: usize = 90;
const REFRACTORY_MS: f64 = 1.5;

fn preprocessing() -> Preprocessing {
    let probe = Probe::new((0..CHANNELS).map(|channel| [0.0, channel as f64 * PITCH_UM]).collect()).unwrap();
    let mut preprocessing = Preprocessing::new(RATE, CHANNELS, probe);
    preprocessing.before = BEFORE;
    preprocessing.after = SAMPLES - BEFORE;
    preprocessing.basis = (0..3 * SAMPLES).map(|at| f64::from(at / SAMPLES == at % SAMPLES)).collect();
    for index in 0..CHANNELS {
        let mut channel = SortedChannel::default();
        channel.index = index;
        channel.column = index;
        preprocessing.channels.push(channel);
    }
    preprocessing
}

/// A trough `lag` samples after the window's own, with a lobe on either side.
fn course(lag: f64) -> impl Iterator<Item = f32> {
    let times = (0..SAMPLES).map(move |sample| (sample as f64 - BEFORE as f64 - lag) / 5.0);
    times.map(|time| ((time * time - 1.0) * (-time * time / 2.0).exp()) as f32)
}

/// `[channel, sample]` on every channel: a spike of this norm, which fades within a few channels of `centre`.
fn spike(centre: usize, norm: f32, lag: f64) -> Vec<f32> {
    let gain = |channel: usize| (-(channel.abs_diff(centre) as f32).powi(2) / 2.0).exp();
    let values: Vec<f32> = (0..CHANNELS).flat_map(|at| course(lag).map(move |value| value * gain(at))).collect();
    let scale = norm / dot(&values, &values).sqrt();
    values.iter().map(|value| value * scale).collect()
}

fn template_of(main: usize, waveform: &[f32]) -> UnitTemplate {
    let mut channels: Vec<usize> = (0..CHANNELS).filter(|channel| channel.abs_diff(main) <= 7).collect();
    channels.sort_by_key(|channel| channel.abs_diff(main));
    let mean = channels.iter().flat_map(|channel| &waveform[channel * SAMPLES..][..SAMPLES]).copied().collect();
    UnitTemplate::new(0, channels.iter().map(|&channel| channel as u32).collect(), mean, 1)
}

fn template(main: usize, norm: f32) -> UnitTemplate {
    template_of(main, &spike(main, norm, 0.0))
}

fn normal(random: &mut Pcg64Mcg) -> f64 {
    let radius = (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt();
    radius * (std::f64::consts::TAU * random.random::<f64>()).cos()
}

/// A neuron that fires at random, at about this rate and never twice within 3 ms.
fn train(seed: u64, rate_hz: f64) -> Vec<u64> {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let next = |time: &f64| Some(time + 3.0 * MS - (1.0 - random.random::<f64>()).ln() * RATE / rate_hz);
    let times = std::iter::successors(Some(RATE / 10.0), next).skip(1);
    times.take_while(|&time| time < FRAMES as f64 - RATE / 10.0).map(|time| time as u64).collect()
}

/// One spike after each of `leader`, by a normal delay.
fn following(leader: &[u64], delay_ms: f64, jitter_ms: f64) -> Vec<u64> {
    let mut random = Pcg64Mcg::seed_from_u64(99);
    let later = |&time: &u64| (time as f64 + (delay_ms + jitter_ms * normal(&mut random)) * MS).round() as u64;
    let mut times: Vec<u64> = leader.iter().map(later).collect();
    times.sort_unstable();
    times
}

fn joined(a: &[u64], b: &[u64]) -> Vec<u64> {
    let mut both = [a, b].concat();
    both.sort_unstable();
    both
}

/// One neuron's train, dealt at random to two templates. The first gets this share.
fn dealt(train: &[u64], share: f64) -> [Vec<u64>; 2] {
    let mut random = Pcg64Mcg::seed_from_u64(7);
    let (first, second) = train.iter().partition(|_| random.random_bool(share));
    [first, second]
}

mod labels {
    use super::*;

    /// The label of a clean unit, after a change.
    fn verdict(change: impl FnOnce(&mut Evidence, &mut LabelOptions)) -> Label {
        let mut evidence = Evidence::default();
        evidence.spikes = 1_000;
        evidence.firing_rate = 5.0;
        evidence.missed = 0.01;
        let mut options = LabelOptions::default();
        change(&mut evidence, &mut options);
        label(&evidence, &options)
    }

    fn contaminated(violations: u64, contamination: f64, limit: f64) -> Label {
        verdict(|evidence, options| {
            evidence.violations = violations;
            evidence.contamination = contamination;
            options.max_contamination = limit;
        })
    }

    #[test]
    fn a_clean_unit_is_good() {
        assert_eq!(verdict(|_, _| {}), Label::Good);
    }

    #[test]
    fn contamination_makes_mua_unless_it_rests_on_one_violation() {
        assert_eq!(contaminated(10, 0.4, 0.2), Label::Mua);
        assert_eq!(contaminated(10, 0.1, 0.2), Label::Good);
        assert_eq!(contaminated(10, 0.15, 0.1), Label::Mua);
        assert_eq!(contaminated(10, 0.4, 0.6), Label::Mua, "its estimated accuracy is still too low");
        assert_eq!(contaminated(1, 5.0, 0.2), Label::Good);
    }

    #[test]
    fn missed_spikes_make_mua_and_half_of_them_make_noise() {
        assert_eq!(verdict(|evidence, _| evidence.missed = 0.1), Label::Good);
        assert_eq!(verdict(|evidence, _| evidence.missed = 0.3), Label::Mua);
        assert_eq!(verdict(|_, options| options.max_missed = 0.001), Label::Mua);
        assert_eq!(verdict(|evidence, _| evidence.missed = 0.6), Label::Noise);
    }

    #[test]
    fn errors_of_every_kind_add_up_and_the_reason_names_the_largest() {
        let mut evidence = Evidence::default();
        assert!(evidence.estimated_accuracy().is_nan());
        evidence.spikes = 1_000;
        assert_eq!(evidence.estimated_accuracy(), 1.0);
        let options = LabelOptions::default();
        evidence.missed = 0.1;
        assert_eq!(label(&evidence, &options), Label::Good);
        let mut last = evidence.estimated_accuracy();
        type Change = fn(&mut Evidence);
        let changes: [(Change, &str); 3] = [
            (|evidence| evidence.rivalry.confused = 0.1, "other neurons"),
            (|evidence| evidence.rivalry.split = 0.7, "split"),
            (|evidence| evidence.absent = 0.9, "absent"),
        ];
        for (change, cause) in changes {
            change(&mut evidence);
            assert!(evidence.estimated_accuracy() < last);
            assert_eq!(label(&evidence, &options), Label::Mua);
            assert!(evidence.reason(&options).contains(cause), "{}", evidence.reason(&options));
            last = evidence.estimated_accuracy();
        }
    }

    #[test]
    fn too_few_spikes_make_mua() {
        assert_eq!(verdict(|evidence, _| evidence.spikes = 10), Label::Mua);
        assert_eq!(verdict(|evidence, _| evidence.spikes = 60), Label::Good);
    }

    #[test]
    fn a_rate_that_leaves_no_room_for_the_refractory_period_makes_noise() {
        assert_eq!(verdict(|evidence, _| evidence.firing_rate = 500.0), Label::Noise);
        assert_eq!(verdict(|evidence, _| evidence.firing_rate = 200.0), Label::Good);
        let slower = |evidence: &mut Evidence, options: &mut LabelOptions| {
            evidence.firing_rate = 200.0;
            options.refractory_ms = 5.0;
        };
        assert_eq!(verdict(slower), Label::Noise);
    }

    #[test]
    fn an_artefact_is_noise_however_clean() {
        assert_eq!(verdict(|evidence, _| evidence.is_artefact = true), Label::Noise);
    }

    /// The amplitudes that matching reports of spikes of normal sizes, and the share that it loses.
    fn matched(norm: f64, spread: f64) -> (Vec<f32>, f64) {
        let matching = Matching::default();
        let prior = matching.amplitude_spread.powi(-2);
        let mut random = Pcg64Mcg::seed_from_u64(1);
        let mut amplitudes = Vec::new();
        for _ in 0..20_000 {
            let product = norm * (norm + spread * normal(&mut random));
            let amplitude = (product + prior) / (norm * norm + prior);
            let gain = 2.0 * amplitude * product - (amplitude * norm).powi(2) - prior * (amplitude - 1.0).powi(2);
            amplitudes.extend((gain > matching.threshold.powi(2)).then_some(amplitude as f32));
        }
        let lost = 1.0 - amplitudes.len() as f64 / 20_000.0;
        (amplitudes, lost)
    }

    #[test]
    fn the_missed_share_is_that_of_a_truncated_normal() {
        for (norm, spread) in [(20.0, 2.0), (7.0, 1.0), (6.0, 1.0), (5.5, 1.0), (7.0, 2.0), (6.5, 2.5)] {
            let (amplitudes, lost) = matched(norm, spread);
            let estimate = missed_fraction(&amplitudes, norm * norm, &Matching::default());
            assert!((estimate - lost).abs() < 0.04, "norm {norm}, spread {spread}: {estimate}, not {lost}");
        }
    }

    #[test]
    fn a_large_neuron_misses_none_for_its_outliers() {
        let (mut amplitudes, _) = matched(30.0, 1.0);
        amplitudes.iter_mut().step_by(3).for_each(|amplitude| *amplitude *= 4.0);
        assert!(missed_fraction(&amplitudes, 900.0, &Matching::default()) < 0.01);
    }

    #[test]
    fn the_tail_of_the_noise_misses_half_and_no_spikes_say_nothing() {
        let (amplitudes, lost) = matched(3.5, 1.0);
        assert!(lost > 0.7);
        assert!((0.49..=0.5).contains(&missed_fraction(&amplitudes, 3.5 * 3.5, &Matching::default())));
        assert!(missed_fraction(&[], 16.0, &Matching::default()).is_nan());
    }
}

mod merges {
    use super::*;

    fn share(a: &[u64], b: &[u64]) -> bool {
        share_a_refractory_period(a, b, RATE, REFRACTORY_MS).unwrap()
    }

    #[test]
    fn parts_of_one_train_share_a_refractory_period() {
        let [a, b] = dealt(&train(1, 30.0), 0.5);
        assert!(share(&a, &b));
        assert!(share(&b, &a));
        let firsts = train(2, 0.5);
        assert!(share(&firsts, &following(&firsts, 5.0, 0.5)), "the later spikes of bursts");
    }

    #[test]
    fn two_neurons_do_not_nor_do_trains_too_sparse_to_tell() {
        assert!(!share(&train(1, 15.0), &train(2, 15.0)));
        let [a, b] = dealt(&train(1, 1.0), 0.5);
        assert!(!share(&a, &b));
        assert!(!share(&a, &[]));
        assert!(share_a_refractory_period(&[9, 3], &a, RATE, REFRACTORY_MS).is_err());
    }

    #[test]
    fn trains_take_turns_if_they_are_apart_and_of_one_rate() {
        let low: &[f64] = &[0.5, 0.5, 0.0, 0.0];
        let high: &[f64] = &[0.0, 0.0, 0.5, 0.5];
        let even: &[f64] = &[0.25; 4];
        assert!(take_turns_with_drift(0.7, [500, 600], [low, high], even));
        assert!(!take_turns_with_drift(0.6, [500, 600], [low, high], even), "they are unlike");
        assert!(
            !take_turns_with_drift(0.99, [500, 1_000], [&[0.4, 0.4, 0.1, 0.1], even], even),
            "they are seen together"
        );
        assert!(!take_turns_with_drift(0.7, [500, 2_500], [low, high], even), "their rates differ");
        assert!(take_turns_with_drift(0.9, [500, 2_500], [low, high], even), "but they are much alike");
        assert!(!take_turns_with_drift(0.9, [10, 10], [low, high], even), "they are too few");
        // The counts differ as the times at their displacements do.
        assert!(take_turns_with_drift(0.65, [100, 900], [low, high], &[0.05, 0.05, 0.45, 0.45]));
    }

    #[test]
    fn two_busy_neurons_break_a_refractory_period_and_sparse_ones_cannot_show_it() {
        let breaks = |a: &[u64], b: &[u64]| break_a_refractory_period(a, b, RATE, REFRACTORY_MS).unwrap();
        assert!(breaks(&train(1, 15.0), &train(2, 15.0)));
        assert!(!breaks(&train(1, 0.2), &train(2, 0.2)));
        let [a, b] = dealt(&train(1, 30.0), 0.5);
        assert!(!breaks(&a, &b));
    }

    #[test]
    fn neighbours_are_compared_by_shape_at_their_best_lag() {
        let list = [
            template(10, 30.0),
            template_of(10, &spike(10, 12.0, 3.0)),
            template(11, 30.0),
            template(16, 30.0),
            template(40, 30.0),
        ];
        let preprocessing = preprocessing();
        let pairs = similarities(&list, &preprocessing.probe, &preprocessing).unwrap();
        let cosine = |wanted: [usize; 2]| pairs.iter().find(|pair| pair.templates == wanted).unwrap().cosine;
        assert_eq!(pairs.len(), 6, "the far template has no pair");
        assert!(cosine([0, 1]) > 0.99);
        assert!((cosine([0, 2]) - (-0.25f32).exp()).abs() < 0.01);
        assert!(cosine([0, 3]) < 0.01);
    }

    #[test]
    fn waveforms_of_different_lengths_are_refused() {
        let list = [template(10, 30.0), UnitTemplate::new(1, vec![10], vec![1.0; 7], 1)];
        let preprocessing = preprocessing();
        assert!(similarities(&list, &preprocessing.probe, &preprocessing).is_err());
    }
}

mod residuals {
    use super::*;

    /// What a second template is a residual of, beside a large one on channel 10.
    fn beside(leader: &[u64], second: UnitTemplate, times: Vec<u64>) -> Option<Residual> {
        let preprocessing = preprocessing();
        let list = [template(10, 60.0), second];
        let trains = [leader.to_vec(), times];
        let verdicts = residual_units(&list, &trains, FRAMES, &preprocessing.probe, &preprocessing).unwrap();
        assert_eq!(verdicts[0], None, "the larger is never a residual");
        verdicts[1]
    }

    #[test]
    fn a_locked_part_of_a_waveform_is_dropped() {
        let leader = train(1, 5.0);
        let residual = beside(&leader, template(22, 20.0), following(&leader, 0.7, 0.01)).unwrap();
        assert_eq!(residual.leader, 0);
        assert_eq!(residual.lag, 21);
        assert_eq!(residual.locked, leader.len());
    }

    #[test]
    fn a_locked_unit_is_kept_if_it_is_out_of_reach_or_also_fires_alone() {
        let leader = train(1, 5.0);
        let locked = following(&leader, 0.7, 0.01);
        assert_eq!(beside(&leader, template(22, 20.0), joined(&locked, &train(2, 4.0))), None);
        assert_eq!(beside(&leader, template(47, 20.0), locked), None);
    }

    #[test]
    fn what_collisions_leave_is_not_alone_under_the_second_of_the_two() {
        let preprocessing = preprocessing();
        let second = train(2, 2.0);
        let left = following(&second, 0.5, 0.4);
        let locked: Vec<u64> = left.chunks(3).flat_map(|three| three.iter().skip(1)).copied().collect();
        let first = joined(&train(1, 5.0), &locked);
        let leader = |second: Vec<u64>| {
            let list = [template(10, 60.0), template(12, 40.0), template(11, 12.0)];
            let trains = [first.clone(), second, left.clone()];
            let verdicts = residual_units(&list, &trains, FRAMES, &preprocessing.probe, &preprocessing).unwrap();
            verdicts[2].map(|residual| residual.leader)
        };
        assert_eq!(leader(second), Some(0));
        assert_eq!(leader(train(3, 2.0)), None, "a third of its spikes are alone");
    }

    #[test]
    fn a_faint_shadow_is_dropped_only_under_its_leader() {
        let leader = train(1, 5.0);
        let shadow = following(&leader, 0.5, 0.6);
        assert_eq!(beside(&leader, template(11, 7.0), shadow.clone()).map(|residual| residual.leader), Some(0));
        assert_eq!(beside(&leader, template(25, 7.0), shadow), None);
        assert_eq!(beside(&leader, template(11, 7.0), train(2, 5.0)), None, "a faint neuron of its own");
    }

    #[test]
    fn cells_that_burst_together_are_kept() {
        let bursts = train(1, 0.5);
        let cell = |seed: u64| {
            let mut random = Pcg64Mcg::seed_from_u64(seed);
            let slots = bursts.iter().flat_map(|start| (0..10).map(move |slot| start + slot * 180));
            let mut times: Vec<u64> = slots.map(|slot| slot + random.random_range(0..120)).collect();
            times.sort_unstable();
            times
        };
        assert_eq!(beside(&cell(2), template(20, 20.0), cell(3)), None);
        assert_eq!(beside(&cell(2), template(20, 7.0), cell(3)), None);
    }

    #[test]
    fn a_cell_that_its_neighbour_drives_is_kept() {
        let leader = train(1, 5.0);
        for jitter_ms in [0.2, 0.1, 0.05] {
            assert_eq!(beside(&leader, template(12, 20.0), following(&leader, 1.2, jitter_ms)), None, "{jitter_ms}");
        }
    }

    #[test]
    fn trains_must_ascend_and_match_the_templates() {
        let preprocessing = preprocessing();
        let list = [template(10, 60.0)];
        let judged = |trains: &[Vec<u64>]| residual_units(&list, trains, FRAMES, &preprocessing.probe, &preprocessing);
        assert_eq!(judged(&[Vec::new()]).unwrap(), [None]);
        assert!(judged(&[vec![9, 3]]).unwrap_err().to_string().contains("decrease"));
        assert!(judged(&[]).unwrap_err().to_string().contains("0 trains for 1 templates"));
    }
}

mod composites {
    use super::*;

    /// Which are composite, of two neurons and the sum of the first with `added`.
    fn judged(added: &[f32]) -> Vec<bool> {
        let mut sum = spike(10, 30.0, 0.0);
        add_scaled(&mut sum, added, 1.0);
        let list = [template(10, 30.0), template(13, 20.0), template_of(10, &sum)];
        let preprocessing = preprocessing();
        composite_units(&list, &[500.0; 3], &preprocessing.probe, &preprocessing).unwrap()
    }

    #[test]
    fn the_sum_of_two_templates_is_composite() {
        assert_eq!(judged(&spike(13, 20.0, 30.0)), [false, false, true]);
        assert_eq!(judged(&spike(13, 20.0, -12.0)), [false, false, true]);
        assert_eq!(judged(&spike(13, 13.0, 30.0)), [false, false, true], "a later part that is blurred");
    }

    #[test]
    fn a_rare_sum_at_one_instant_is_composite_though_blurred() {
        let mut sum = spike(10, 30.0, 0.0);
        add_scaled(&mut sum, &spike(13, 13.0, 0.0), 1.0);
        let preprocessing = preprocessing();
        let list = [template(10, 30.0), template(13, 20.0), template_of(10, &sum)];
        for (spikes, expected) in [(15.0, true), (600.0, false)] {
            let judged = composite_units(&list, &[1_500.0, 1_500.0, spikes], &preprocessing.probe, &preprocessing);
            assert_eq!(judged.unwrap(), [false, false, expected]);
        }
    }

    #[test]
    fn a_neuron_that_only_resembles_a_sum_is_not() {
        assert_eq!(judged(&spike(13, 20.0, 0.0)), [false; 3], "both at one instant, and as busy as they are");
        assert_eq!(judged(&spike(13, 5.0, 30.0)), [false; 3], "a second part far under its template's size");
        assert_eq!(judged(&spike(7, 20.0, 30.0)), [false; 3], "a second part that no template has");
    }
}

mod collisions {
    use super::*;

    /// Whether a template of 1,000 spikes with `added` to it is collided, if that has `spikes`.
    fn is_collided(added: &[f32], spikes: f32) -> bool {
        let mut sum = spike(10, 30.0, 0.0);
        add_scaled(&mut sum, added, 1.0);
        let list = [template(10, 30.0), template_of(10, &sum)];
        let preprocessing = preprocessing();
        let collided = collided_units(&list, &[1000.0, spikes], &preprocessing.probe, &preprocessing).unwrap();
        assert!(!collided[0]);
        collided[1]
    }

    #[test]
    fn a_few_spikes_with_something_beside_them_are_collided() {
        assert!(is_collided(&spike(10, 15.0, 40.0), 50.0), "later");
        assert!(is_collided(&spike(16, 15.0, 0.0), 50.0), "on other channels");
    }

    #[test]
    fn so_are_most_spikes_if_a_driven_neuron_comes_with_them() {
        assert!(is_collided(&spike(12, 15.0, 36.0), 800.0));
        assert!(is_collided(&spike(12, 15.0, 36.0), 9_000.0));
    }

    #[test]
    fn a_template_that_differs_on_the_core_is_not() {
        assert!(!is_collided(&spike(12, 15.0, 0.0), 50.0));
        assert!(!is_collided(&spike(12, 15.0, 0.0), 800.0));
    }

    #[test]
    fn a_late_part_that_a_neuron_hardly_ever_lacks_is_its_own() {
        let mut whole = spike(10, 30.0, 0.0);
        add_scaled(&mut whole, &spike(10, 15.0, 40.0), 1.0);
        let list = [template(10, 30.0), template_of(10, &whole)];
        let preprocessing = preprocessing();
        assert!(!collided_units(&list, &[20.0, 1000.0], &preprocessing.probe, &preprocessing).unwrap()[1]);
    }
}

mod overlaps {
    use super::*;

    /// The verdicts on templates that lie beside a neuron of 80 Hz, whose own comes first: overlapped, and entangled.
    fn judged(others: &[Vec<u64>]) -> [Vec<bool>; 2] {
        let preprocessing = &preprocessing();
        let probe = &preprocessing.probe;
        let trains = [&[fast()], others].concat();
        let templates: Vec<UnitTemplate> = (0..trains.len()).map(|unit| template(20 + unit, 40.0)).collect();
        let residuals = vec![None; trains.len()];
        [
            overlapped_units(&templates, &trains, probe, preprocessing).unwrap(),
            entangled_units(&templates, &trains, &residuals, probe, preprocessing).unwrap(),
        ]
    }

    fn fast() -> Vec<u64> {
        train(0, 80.0)
    }

    fn each(nth: usize, train: &[u64]) -> Vec<u64> {
        train.iter().copied().step_by(nth).collect()
    }

    #[test]
    fn a_rare_template_that_needs_a_fast_one_beside_it_is_dropped() {
        assert_eq!(judged(&[following(&each(200, &fast()), 0.0, 0.3)]), [[false, true]; 2]);
    }

    #[test]
    fn a_few_collisions_are_told_from_a_rare_neuron_where_fast_ones_leave_few_windows_empty() {
        for spikes in [6, 13] {
            let collisions = following(&each(100, &fast())[..spikes], 0.0, 0.2);
            let neuron = train(2, 1.0)[..spikes].to_vec();
            let [overlapped, _] = judged(&[train(1, 80.0), collisions, neuron]);
            assert_eq!(overlapped, [false, false, true, false], "{spikes} spikes");
        }
    }

    #[test]
    fn rare_templates_that_need_each_other_are_entangled() {
        let first = train(1, 0.4);
        let second = following(&first, 0.2, 0.3);
        assert_eq!(judged(&[first, second]), [[false; 3], [false, true, true]]);
    }

    #[test]
    fn a_driven_neuron_is_kept_if_it_answers_often_or_also_fires_alone() {
        let seldom = following(&each(100, &fast()), 1.0, 0.1);
        for driven in [following(&each(5, &fast()), 1.0, 0.1), joined(&seldom, &train(1, 0.4))] {
            assert_eq!(judged(&[driven]), [[false; 2]; 2]);
        }
        let driver = train(1, 3.0);
        let driven = following(&each(2, &driver), 1.0, 0.1);
        assert_eq!(judged(&[driver, driven]), [[false; 3]; 2]);
    }

    #[test]
    fn a_complex_spike_is_kept_though_a_fast_template_matches_its_spikelets() {
        assert_eq!(judged(&[following(&each(60, &fast()), -1.8, 0.1)]), [[false; 2]; 2]);
    }
}

#[test]
fn a_unit_that_drift_takes_away_is_mua() {
    let time = [0.25; 4];
    assert_eq!(absent_share(&[0.5, 0.5, 0.0, 0.0], &time), 0.5);
    assert_eq!(absent_share(&[0.45, 0.45, 0.05, 0.05], &time), 0.0, "a tenfold change of rate is no absence");
    for (absent, expected) in [(0.5, Label::Mua), (0.1, Label::Good)] {
        let mut evidence = Evidence::default();
        evidence.spikes = 1000;
        evidence.absent = absent;
        evidence.is_near_an_end = true;
        assert_eq!(label(&evidence, &LabelOptions::default()), expected);
    }
}

#[test]
fn a_busy_unit_has_a_lower_threshold() {
    let matching = Matching::default();
    let gain = |rate_hz: f64| matching.for_rate(rate_hz).threshold.powi(2);
    assert_eq!([0.0, 0.2].map(gain), [matching.threshold.powi(2); 2]);
    assert!((gain(1.0) - gain(10.0) - 2.0 * 10f64.ln()).abs() < 1e-9);
    assert_eq!(gain(100.0), gain(1000.0));
}

mod units {
    use super::*;

    fn model(mut list: Vec<UnitTemplate>, drifts: bool) -> SortModel {
        let mut motion = ProbeMotion::default();
        let mut bins = DisplacementBins::default();
        if drifts {
            motion.shanks.insert(0, Motion::new(vec![0.0, SECONDS], vec![0.0], vec![-20.0, 20.0]).unwrap());
            bins = DisplacementBins::new([-20.0, 20.0], 4);
        }
        for template in &mut list {
            template.displaced = vec![template.mean.clone(); bins.count];
        }
        SortModel::new(preprocessing(), motion, Templates::new(bins, list), Matching::default()).unwrap()
    }

    fn assigned(list: Vec<UnitTemplate>, trains: &[Vec<u64>], drifts: bool) -> Vec<Option<u32>> {
        let model = model(list, drifts);
        let numbered = trains.iter().zip(0..).flat_map(|(train, index)| train.iter().map(move |&time| (time, index)));
        let mut rows: Vec<(u64, u32)> = numbered.collect();
        rows.sort_unstable();
        let mut spikes = SpikeTable::default();
        for (time, template) in rows {
            spikes.times.push(time);
            spikes.templates.push(template);
            spikes.amplitudes.push(1.0);
            spikes.positions.push([0.0; 2]);
        }
        assign_units(&model, &spikes, 0..FRAMES, REFRACTORY_MS).unwrap()
    }

    /// What the second of two units, with these templates and trains, does to the first.
    fn rivalry(mut list: Vec<UnitTemplate>, trains: &[Vec<u64>], drifts: bool) -> Rivalry {
        list[1].unit = Some(1);
        let model = model(list, drifts);
        let probe = model.preprocessing.sorted_probe().unwrap();
        Rivals::new(&model, &probe, &(0..FRAMES), trains).unwrap().of(0, &trains[0])
    }

    #[test]
    fn a_rival_confuses_by_its_nearness_and_its_rate() {
        let confused = |norm: f32, hz: f64| {
            rivalry(vec![template(10, 10.0), template(10, norm)], &[train(1, 5.0), train(2, hz)], false).confused
        };
        // Half of 2.4 is one deviation of the scatter, which 15.9% pass.
        assert!((confused(12.4, 5.0) - 0.159).abs() < 0.02);
        assert!((confused(12.4, 20.0) - 4.0 * 0.159).abs() < 0.08);
        assert!(confused(25.0, 20.0) < 1e-6);
    }

    #[test]
    fn a_like_unit_that_takes_turns_with_drift_counts_as_a_split() {
        let (early, late) = train(1, 5.0).iter().partition(|&&time| time < FRAMES / 2);
        let turns = [early, late];
        let list = || vec![template(10, 30.0), template(11, 30.0)];
        assert!((rivalry(list(), &turns, true).split - 0.5).abs() < 0.05);
        assert_eq!(rivalry(list(), &turns, false).split, 0.0);
        assert_eq!(rivalry(list(), &[train(1, 5.0), train(2, 5.0)], true).split, 0.0);
    }

    #[test]
    fn residual_and_silent_templates_get_no_unit() {
        let leader = train(1, 5.0);
        let list = vec![template(22, 20.0), template(10, 60.0), template(30, 20.0), template(40, 20.0)];
        let trains = [following(&leader, 0.7, 0.01), leader, Vec::new(), train(2, 5.0)];
        assert_eq!(assigned(list, &trains, false), [None, Some(0), None, Some(1)]);
    }

    #[test]
    fn a_template_at_the_threshold_is_background() {
        let list = vec![template(10, 4.5), template(30, 9.0)];
        assert_eq!(assigned(list, &[train(1, 5.0), train(2, 5.0)], false), [None, Some(0)]);
    }

    #[test]
    fn like_templates_with_one_refractory_period_are_one_unit() {
        let parts = dealt(&train(1, 30.0), 0.3);
        let alike = || vec![template(10, 20.0), template(10, 30.0)];
        assert_eq!(assigned(alike(), &parts, false), [Some(0), Some(0)]);
        assert_eq!(assigned(alike(), &[train(1, 15.0), train(2, 15.0)], false), [Some(0), Some(1)]);
        assert_eq!(assigned(vec![template(10, 20.0), template(12, 30.0)], &parts, false), [Some(0), Some(1)]);
    }

    #[test]
    fn a_unit_is_numbered_by_its_template_with_most_spikes() {
        let [few, many] = dealt(&train(1, 30.0), 0.3);
        let list = vec![template(10, 20.0), template(30, 30.0), template(10, 30.0)];
        assert_eq!(assigned(list, &[few, train(2, 5.0), many], false), [Some(1), Some(0), Some(1)]);
    }

    #[test]
    fn templates_that_take_turns_are_one_unit_only_where_the_tissue_moves() {
        let (early, late) = train(1, 5.0).iter().partition(|&&time| time < FRAMES / 2);
        let turns = [early, late];
        let list = || vec![template(10, 30.0), template(11, 30.0)];
        assert_eq!(assigned(list(), &turns, true), [Some(0), Some(0)]);
        assert_eq!(assigned(list(), &turns, false), [Some(0), Some(1)]);
        assert_eq!(assigned(list(), &[train(1, 5.0), train(2, 5.0)], true), [Some(0), Some(1)]);
        assert_eq!(assigned(vec![template(10, 30.0), template(14, 30.0)], &turns, true), [Some(0), Some(1)]);
    }
}

mod artefacts {
    use super::*;

    /// `[channel, sample]`, from each channel's size and lag.
    fn event(channels: usize, size: impl Fn(usize) -> f32, lag: impl Fn(usize) -> f64) -> Vec<f32> {
        let mut waveform = Vec::new();
        for channel in 0..channels {
            waveform.extend(course(lag(channel)).map(|value| value * size(channel)));
        }
        waveform
    }

    fn broad(channel: usize) -> f32 {
        20.0 - 0.5 * channel as f32
    }

    #[test]
    fn a_footprint_rebuilds_an_event_of_one_course() {
        let waveform = event(4, |channel| [1.0, -4.0, 2.0, 8.0][channel], |_| 0.0);
        let footprint = Footprint::of(&waveform, SAMPLES);
        assert!((dot(&footprint.course, &footprint.course) - 1.0).abs() < 1e-5);
        assert_eq!(footprint.sizes.len(), 4);
        for (at, value) in waveform.iter().enumerate() {
            assert!((footprint.sizes[at / SAMPLES] * footprint.course[at % SAMPLES] - value).abs() < 1e-4);
        }
        assert!((footprint.evenness() - 0.25).abs() < 1e-5);
    }

    #[test]
    fn the_footprint_of_nothing_is_zero() {
        assert_eq!(Footprint::of(&[], SAMPLES).evenness(), 0.0);
        assert_eq!(Footprint::of(&[0.0; 2 * SAMPLES], SAMPLES).sizes, [0.0; 2]);
        assert!(!is_wide_and_instant(&[0.0; 16 * SAMPLES], SAMPLES, 300.0, RATE));
    }

    #[test]
    fn an_event_on_all_channels_at_once_is_an_artefact() {
        assert!(is_wide_and_instant(&event(16, broad, |_| 0.0), SAMPLES, 300.0, RATE));
    }

    #[test]
    fn a_neuron_fades_with_distance_or_takes_time_to_spread() {
        let fading = event(16, |channel| 20.0 / (1.0 + (channel * channel) as f32), |_| 0.0);
        assert!(!is_wide_and_instant(&fading, SAMPLES, 300.0, RATE));
        let spreading = event(16, broad, |channel| 0.15 * channel as f64);
        assert!(!is_wide_and_instant(&spreading, SAMPLES, 300.0, RATE));
    }

    #[test]
    fn a_small_probe_cannot_tell() {
        assert!(can_tell_by_footprint(16, 300.0));
        assert!(!can_tell_by_footprint(4, 300.0));
        assert!(!can_tell_by_footprint(16, 50.0));
        assert!(!is_wide_and_instant(&event(4, broad, |_| 0.0), SAMPLES, 300.0, RATE));
        assert!(!is_wide_and_instant(&event(16, broad, |_| 0.0), SAMPLES, 50.0, RATE));
    }

    #[test]
    fn a_switched_circuit_rings_and_no_spike_does() {
        let rings = |course: Vec<f32>| Footprint::of(&course, SAMPLES).rings(RATE);
        let damped = |sample: usize| (sample as f32 * 0.46).sin() * (sample as f32 / -15.0).exp();
        assert!(rings((0..SAMPLES).map(damped).collect()));
        assert!(!rings(course(0.0).collect()));
        let complex = course(0.0).zip(course(1.5 * MS)).map(|(first, spikelet)| first + 0.5 * spikelet);
        assert!(!rings(complex.collect()));
        assert!(!rings(vec![0.0; SAMPLES]));
    }

    #[test]
    fn the_edges_of_a_pulse_mirror_each_other_at_any_size() {
        let mirrors =
            |waveform: Vec<f32>| mirror_each_other(&template(10, 30.0), &template_of(10, &waveform), RATE).unwrap();
        assert!(mirrors(spike(10, -12.0, 3.0)));
        assert!(!mirrors(spike(10, 30.0, 0.0)), "itself");
        assert!(!mirrors(spike(11, -30.0, 0.0)), "a positive spike beside it");
    }

    #[test]
    fn a_train_does_not_lie_at_artefacts_for_their_filling_most_of_the_time() {
        let fast: Vec<u64> = (0..FRAMES).step_by(75).collect();
        assert!(!lies_at(&train(1, 5.0), &fast, RATE));
        assert!(lies_at(&fast.iter().copied().step_by(40).collect::<Vec<_>>(), &fast, RATE));
    }

    #[test]
    fn pulses_keep_a_clock_and_neurons_do_not() {
        let ticks: Vec<u64> = (1..200).map(|tick| tick * 3_000).collect();
        assert!(keeps_a_clock(&ticks, RATE));
        assert!(keeps_a_clock(&joined(&ticks, &following(&ticks, 10.0, 0.0)), RATE), "both edges of each pulse");
        assert!(!keeps_a_clock(&following(&ticks, 3.0, 0.5), RATE), "a neuron that answers each pulse");
        assert!(!keeps_a_clock(&train(1, 10.0), RATE));
        assert!(!keeps_a_clock(&ticks[..8], RATE), "too few to tell");
        assert!(!keeps_a_clock(&[], RATE));
    }

    #[test]
    fn a_train_lies_at_artefacts_only_if_most_of_it_comes_too_soon_to_answer_them() {
        let artefacts = train(1, 1.0);
        let at_them = following(&artefacts, 0.1, 0.1);
        assert!(lies_at(&at_them, &artefacts, RATE));
        assert!(lies_at(&following(&artefacts, -0.3, 0.1), &artefacts, RATE));
        assert!(!lies_at(&following(&artefacts, 2.0, 0.2), &artefacts, RATE));
        assert!(!lies_at(&joined(&at_them, &train(2, 4.0)), &artefacts, RATE));
        assert!(!lies_at(&at_them, &[], RATE));
        assert!(!lies_at(&[], &artefacts, RATE));
    }
}
