//! Quality metrics against SpikeInterface, and the comparison of sortings against the yardstick's scorer.

use proptest::{
    collection::vec,
    strategy::Strategy,
    test_runner::{Config, RngAlgorithm, TestCaseError, TestRng, TestRunner},
};
use serde_json::Value;
use spikecube_analysis::metrics::{Measures, Quality, Train, amplitude_cutoff, compare, isolation};
use spikecube_model::Sorting;

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Runs `check` on `cases` values of `strategy`, the same on every run.
fn property<S: Strategy>(cases: u32, strategy: S, check: impl Fn(S::Value) -> Outcome) -> Outcome {
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&strategy, |value| check(value).map_err(|error| TestCaseError::fail(error.to_string())));
    Ok(outcome.map_err(|error| error.to_string())?)
}

/// NaN matches only NaN.
#[track_caller]
fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64) {
    let close = |(a, e): (&f64, &f64)| (a - e).abs() <= tolerance || a.is_nan() && e.is_nan();
    let all_close = actual.len() == expected.len() && actual.iter().zip(expected).all(close);
    assert!(all_close, "{actual:?} is not {expected:?} within {tolerance:e}");
}

/// The numbers in a fixture's value, flattened; `null` is NaN.
fn numbers(value: &Value) -> Vec<f64> {
    match value {
        Value::Array(values) => values.iter().flat_map(numbers).collect(),
        Value::Null => vec![f64::NAN],
        number => vec![number.as_f64().expect("a fixture holds numbers")],
    }
}

fn fixture(name: &str) -> Value {
    serde_json::from_str::<Value>(include_str!("fixtures/metrics.json")).unwrap()[name].take()
}

fn times(intervals: &Value, start: u64) -> Vec<u64> {
    let add = |time: &mut u64, interval: f64| {
        *time += interval as u64;
        Some(*time)
    };
    numbers(intervals).into_iter().scan(start, add).collect()
}

#[test]
fn quality_is_spikeinterfaces() -> Outcome {
    let fixture = fixture("quality");
    let (rate, samples) = (numbers(&fixture["sample_rate"])[0], numbers(&fixture["samples"])[0] as u64);
    for (unit, start) in (0..4).flat_map(|unit| [(unit, 0), (unit, (1 << 40) + 7)]) {
        let times = times(&fixture["intervals"][unit], start);
        let train = Train::new(&times, start..start + samples, rate)?;
        let singles = |name: &str| numbers(&fixture[name][unit]).iter().map(|&v| v as f32).collect::<Vec<_>>();
        let (amplitudes, depths, mut measures) = (singles("amplitudes"), singles("depths"), Measures::default());
        (measures.amplitudes, measures.depths_um, measures.snr) = (Some(&amplitudes[..]), Some(&depths[..]), Some(7.5));
        for (name, value) in Quality::of(&train, &measures)?.columns() {
            let expected = match name {
                "snr" => 7.5,
                "isolation_distance" | "l_ratio" | "d_prime" => f64::NAN,
                _ => numbers(&fixture["columns"][name])[unit],
            };
            // Every train here that has no violation is too sparse to tell.
            let is_ratio = ["isi_violations_ratio", "rp_contamination"].contains(&name);
            let expected = if is_ratio && expected == 0.0 { f64::NAN } else { expected };
            // The same few operations in f64, in another order.
            let close = (value - expected).abs() < 1e-12 || value.is_nan() && expected.is_nan();
            assert!(close, "{name} of unit {unit} is {value}, not {expected}");
        }
        let ratios = [train.isi_violations(1.5)?.ratio, train.refractory_violations(1.0, 0.0)?.ratio];
        let expected =
            ["isi_violations_ratio", "rp_contamination"].map(|name| numbers(&fixture["columns"][name])[unit]);
        assert_close(&ratios, &expected, 1e-12);
        let censored = train.refractory_violations(1.2, 0.1)?.ratio;
        assert_close(&[censored], &numbers(&fixture["censored_contamination"][unit]), 1e-12);
    }
    Ok(())
}

#[test]
fn the_sliding_test_is_spikeinterfaces() -> Outcome {
    for case in fixture("sliding").as_array().unwrap() {
        let times = times(&case["intervals"], 0);
        let at_rate = |rate| Train::new(&times, 0..times[times.len() - 1] + 1, rate)?.sliding_rp_violation(0.0);
        let values = numbers(&case["rates"]).into_iter().map(at_rate).collect::<Result<Vec<_>, _>>()?;
        assert_close(&values, &numbers(&case["values"]), 0.0);
    }
    Ok(())
}

#[test]
fn isolation_is_spikeinterfaces() -> Outcome {
    for case in fixture("isolation").as_array().unwrap() {
        let points = |name: &str| numbers(&case[name]).iter().map(|&value| value as f32).collect::<Vec<_>>();
        let mut measures = Measures::default();
        measures.isolation =
            Some(isolation(&points("own"), &points("others"), numbers(&case["dimensions"])[0] as usize)?);
        let columns = Quality::of(&Train::new(&[], 0..9, 3e4)?, &measures)?.columns();
        let column = |name| columns.iter().find(|column| column.0 == name).unwrap().1;
        // The sign of SpikeInterface's d′ is that of a singular vector.
        let expected: Vec<_> = numbers(&case["values"]).into_iter().map(f64::abs).collect();
        assert_close(&["isolation_distance", "l_ratio", "d_prime"].map(column), &expected, 1e-9);
    }
    Ok(())
}

#[test]
fn isolation_is_undefined_without_a_covariance() -> Outcome {
    let defined = |own: &[f32], others: &[f32]| {
        isolation(own, others, 2)
            .map(|found| [found.isolation_distance, found.l_ratio, found.d_prime].map(f64::is_finite))
    };
    let spread = [0.0, 0.0, 1.0, 0.0, 0.0, 1.0, 3.0, 2.0];
    let line = [0.1, 0.3, 0.2, 0.6, 0.3, 0.9, 0.7, 2.1];
    assert_eq!(defined(&spread, &line)?, [true; 3]);
    assert_eq!(defined(&line, &spread)?, [false, false, true]);
    assert_eq!(defined(&spread[..4], &spread)?, [false, false, true]);
    for (own, others) in [(&line[..], &line[..]), (&[], &spread), (&spread, &[]), (&[1.0; 8], &[2.0; 8])] {
        assert_eq!(defined(own, others)?, [false; 3]);
    }
    assert_eq!(isolation(&spread, &spread, 2)?.d_prime, 0.0);
    assert!(isolation(&[], &[], usize::MAX)?.d_prime.is_nan());
    Ok(())
}

#[test]
fn correlograms_are_spikeinterfaces() -> Outcome {
    let fixture = fixture("quality");
    let times = [0, 1].map(|unit| times(&fixture["intervals"][unit], 0));
    let trains = [Train::new(&times[0], 0..u64::MAX, 1e4)?, Train::new(&times[1], 0..u64::MAX, 1e4)?];
    for (a, b) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let counts = if a == b {
            trains[a].autocorrelogram(51.0, 2.5)?
        } else {
            trains[a].correlogram(&trains[b], 51.0, 2.5)?
        };
        assert_eq!(counts.iter().map(|&n| n as f64).collect::<Vec<_>>(), numbers(&fixture["correlograms"][a][b]));
    }
    Ok(())
}

#[test]
fn correlograms_count_every_pair() -> Outcome {
    property(200, (vec(0..40u64, 0..30), vec(0..40u64, 0..30), 1..4i64), |(mut a, mut b, bin)| {
        a.sort();
        b.sort();
        let mut expected = [0; 6];
        for lag in a.iter().flat_map(|&t| b.iter().map(move |&u| t as i64 - u as i64)) {
            if let Some(count) = expected.get_mut((lag.div_euclid(bin) + 3) as usize) {
                *count += 1;
            }
        }
        let (a, b) = (Train::new(&a, 0..40, 1e3)?, Train::new(&b, 0..40, 1e3)?);
        assert_eq!(a.correlogram(&b, 6.0 * bin as f64, bin as f64)?, expected);
        Ok(())
    })
}

#[test]
fn comparison_is_the_yardsticks() -> Outcome {
    let fixture = fixture("comparison");
    let sorting = |lists: &Value| {
        let [times, units] = [0, 1].map(|list| numbers(&lists[list]).into_iter());
        Sorting::new(1e4, times.map(|time| time as u64).collect(), units.map(|unit| unit as u32).collect())
    };
    let result = compare(&sorting(&fixture["truth"])?, &sorting(&fixture["found"])?)?;
    let accuracies: Vec<_> = result.true_units.iter().map(|unit| unit.accuracy).collect();
    // The scorer rounds to four places.
    assert_close(&accuracies, &numbers(&fixture["scores"]["accuracy"]), 5.1e-5);
    for (row, unit) in result.true_units.iter().enumerate() {
        let expected = (0..).step_by(3).zip(numbers(&fixture["agreements"][row])).filter(|pair| pair.1 > 0.0);
        assert_eq!(unit.agreements, expected.collect::<Vec<_>>());
    }
    let lists = [result.well_detected, result.false_positive, result.redundant, result.over_merged];
    for (name, list) in ["well_detected", "false_positive", "redundant", "over_merged"].iter().zip(lists) {
        assert_eq!(fixture["scores"][name], list.len(), "{name}");
    }
    Ok(())
}

/// Units are subsets of a few spikes, given as bits, so that many pairs compete.
#[test]
fn pairing_is_the_best_of_all() -> Outcome {
    fn best_total(truth: &[u32], found: &[u32], taken: u32) -> f64 {
        let Some((&unit, rest)) = truth.split_first() else { return 0.0 };
        let scores = found.iter().map(|f| f64::from((unit & f).count_ones()) / f64::from((unit | f).count_ones()));
        let open = scores.enumerate().filter(|&(at, score)| score >= 0.5 && taken >> at & 1 == 0);
        let totals = open.map(|(at, score)| score + best_total(rest, found, taken | 1 << at));
        totals.fold(best_total(rest, found, taken), f64::max)
    }
    let sorting = |units: &[u32]| {
        let spikes =
            (0..).zip(units).flat_map(|(u, bits)| (0..6).filter(move |t| bits >> t & 1 == 1).map(move |t| (t, u)));
        let (times, units) = spikes.unzip();
        Sorting::new(1e3, times, units)
    };
    property(500, (vec(1..64u32, 0..7), vec(1..64u32, 0..7)), |(truth, found)| {
        let units = compare(&sorting(&truth)?, &sorting(&found)?)?.true_units;
        assert_close(&[units.iter().map(|unit| unit.accuracy).sum()], &[best_total(&truth, &found, 0)], 1e-9);
        let mut paired: Vec<_> = units.iter().filter_map(|unit| unit.paired).collect();
        paired.sort();
        assert!(paired.is_sorted_by(|a, b| a < b));
        Ok(())
    })
}

#[test]
fn little_data_is_undefined() -> Outcome {
    let (train, mut empty) = (Train::new(&[], 0..0, 3e4)?, Measures::default());
    (empty.amplitudes, empty.depths_um) = (Some(&[][..]), Some(&[][..]));
    let (of_empty, of_absent) = (Quality::of(&train, &empty)?, Quality::of(&train, &Measures::default())?);
    for (name, value) in [of_empty.columns(), of_absent.columns()].concat() {
        assert!(if ["isi_violations_count", "rp_violations"].contains(&name) { value == 0.0 } else { value.is_nan() });
    }
    assert!(Train::new(&[5], 0..100, 3e4)?.presence_ratio(60.0)?.is_nan());
    assert_eq!(amplitude_cutoff(&[1.0; 500])?, 0.0);
    Ok(())
}

#[test]
fn bad_input_is_named() -> Outcome {
    let train = Train::new(&[1, 2], 0..9, 3e4)?;
    let empty = |rate| Sorting::new(rate, vec![], vec![]);
    for (error, cause) in [
        (Train::new(&[2, 1], 0..9, 3e4).err(), "decrease"),
        (Train::new(&[9], 0..9, 3e4).err(), "sample 9 lies outside"),
        (train.drift(&[0.0], 60.0, 1).err(), "1 depths for 2 spikes"),
        (train.presence_ratio(0.0).err(), "shorter than one sample"),
        (train.refractory_violations(1.0, 1.0).err(), "censored period"),
        (train.sliding_rp_violation(f64::NAN).err(), "censored period"),
        (train.is_too_sparse(1.0, 1.0).err(), "censored period"),
        (isolation(&[], &[], 0).err(), "no dimensions"),
        (isolation(&[0.0; 3], &[], 2).err(), "own points have 3 values: give 2"),
        (isolation(&[], &[0.0, 0.0, 0.0, f32::INFINITY], 2).err(), "units' points must be finite, but that of spike 1"),
        (train.autocorrelogram(f64::NAN, 1.0).err(), "window of NaN"),
        (amplitude_cutoff(&[0.0, f32::NAN]).err(), "spike 1"),
        (compare(&empty(3e4)?, &empty(2e4)?).err(), "sample rates"),
    ] {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(cause)), "{error:?} lacks {cause:?}");
    }
    Ok(())
}
