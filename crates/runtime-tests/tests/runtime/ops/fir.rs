//! Filters over a window of samples, against plain loops.

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Real};
use spikecube_ops::filter::{Edge, Fir, running_median, teager_kaiser};
use spikecube_runtime_tests::{Outcome, Suite, assert_close, for_devices, for_floats, integers, property};

use super::plain_filters::{Traces, assert_refused, correlate, edges, pads, sample};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, correlates_exactly, finds_medians, finds_energies);
    for_devices!(suite, takes_long_taps, takes_long_medians, spreads_nan_over_the_window, refuses_bad_windows);
}

/// Whole numbers: every sum is exact, and ties are common.
fn whole<F: Real>(seed: u64, shape: [usize; 2]) -> Traces {
    Traces::of::<F>(shape, integers(seed, shape[0] * shape[1], -4..=4))
}

fn shapes() -> impl Strategy<Value = [usize; 2]> {
    (1..4usize, prop_oneof![0..3usize, 3..120usize, 1918..1923usize, 4000..4300usize]).prop_map(Into::into)
}

fn correlates_exactly<F: Real>(device: &Device) -> Outcome {
    for len in [3, 34] {
        property(12, (shapes(), 0..len, edges(), any::<u64>()), |(shape, centre, edge, seed)| {
            let (traces, taps) = (whole::<F>(seed, shape), integers(!seed, len, -3..=3));
            let filter = Fir::<F>::correlation(device, &taps, centre)?.with_edge(edge);
            let filtered = traces.through(device, |traces| filter.apply(traces));
            if pads(edge, shape[1], filter.margin()) {
                assert_eq!(filtered?.values, traces.by_row(|row| correlate(row, &taps, centre as isize, edge)));
            } else {
                assert_refused(filtered.map(drop), "too short");
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Whole blocks of taps, and more than shared memory holds.
fn takes_long_taps(device: &Device) -> Outcome {
    for (len, samples, edge) in [(320, 2500, Edge::Odd), (9301, 70, Edge::Nearest)] {
        let (traces, taps) = (whole::<f32>(1, [2, samples]), integers(2, len, -3..=3));
        let filter = Fir::<f32>::correlation(device, &taps, 7)?.with_edge(edge);
        let filtered = traces.through(device, |traces| filter.apply(traces))?;
        assert_eq!(filtered.values, traces.by_row(|row| correlate(row, &taps, 7, edge)));
    }
    Ok(())
}

fn median(row: &[f64], window: usize, edge: Edge) -> Vec<f64> {
    let half = window as isize / 2;
    let middle = |at: isize| {
        let mut values: Vec<_> = (at - half..=at + half).map(|at| sample(row, at, edge)).collect();
        let spoilt = values.iter().any(|value| value.is_nan());
        if spoilt { f64::NAN } else { *values.select_nth_unstable_by(window / 2, f64::total_cmp).1 }
    };
    (0..row.len() as isize).map(middle).collect()
}

fn energy(row: &[f64], lag: isize, edge: Edge) -> Vec<f64> {
    let x = |at: isize| sample(row, at, edge);
    (0..row.len() as isize).map(|at| x(at) * x(at) - x(at - lag) * x(at + lag)).collect()
}

fn finds_medians<F: Real>(device: &Device) -> Outcome {
    property(12, (shapes(), 0..20usize, edges(), any::<bool>()), |(shape, half, edge, ties)| {
        // The odd extension of noise would be rounded.
        let edge = if pads(edge, shape[1], half) && (ties || edge != Edge::Odd) { edge } else { Edge::Nearest };
        let traces = if ties { whole::<F>(half as u64, shape) } else { Traces::noise::<F>(half as u64, shape, 0.0) };
        let medians = traces.through::<F>(device, |traces| running_median(traces, 2 * half + 1, edge))?;
        assert_eq!(medians.values, traces.by_row(|row| median(row, 2 * half + 1, edge)));
        Ok(())
    })
}

/// The longest window, over values that span many powers of ten.
fn takes_long_medians(device: &Device) -> Outcome {
    let values = Traces::noise::<f32>(5, [1, 200], 0.0).values.into_iter().map(|value| (12.0 * value).exp());
    let traces = Traces::of::<f32>([1, 1700], values.cycle().take(1700).zip(1..).map(|(x, k)| x * f64::from(k)));
    let medians = traces.through::<f32>(device, |traces| running_median(traces, 3071, Edge::Even))?;
    assert_eq!(medians.values, median(&traces.values, 3071, Edge::Even));
    Ok(())
}

fn finds_energies<F: Real>(device: &Device) -> Outcome {
    property(12, (shapes(), 1..9usize, edges()), |(shape, lag, edge)| {
        let (traces, edge) = (whole::<F>(lag as u64, shape), if pads(edge, shape[1], lag) { edge } else { Edge::Zero });
        let energies = traces.through::<F>(device, |traces| teager_kaiser(traces, lag, edge))?;
        assert_eq!(energies.values, traces.by_row(|row| energy(row, lag as isize, edge)));
        Ok(())
    })
}

fn spreads_nan_over_the_window(device: &Device) -> Outcome {
    let mut traces = whole::<f32>(3, [2, 200]);
    traces.values[100] = f64::NAN;
    let taps = integers(4, 34, 1..=3);
    let filtered = traces.through::<f32>(device, |traces| Fir::correlation(device, &taps, 5)?.apply(traces))?;
    assert_close(&filtered.values, &traces.by_row(|row| correlate(row, &taps, 5, Edge::Zero)), 0.0);
    let energies = traces.through::<f32>(device, |traces| teager_kaiser(traces, 3, Edge::Zero))?;
    assert_close(&energies.values, &traces.by_row(|row| energy(row, 3, Edge::Zero)), 0.0);
    for (range, value) in [(12..25, f64::INFINITY), (28..40, f64::NEG_INFINITY), (220..250, f64::NAN)] {
        traces.values[range].fill(value);
    }
    let medians = traces.through::<f32>(device, |traces| running_median(traces, 9, Edge::Zero))?;
    assert_close(&medians.values, &traces.by_row(|row| median(row, 9, Edge::Zero)), 0.0);
    Ok(())
}

fn refuses_bad_windows(device: &Device) -> Outcome {
    assert_refused(Fir::<f32>::correlation(device, &[], 0), "0 taps: 1 to 50001");
    assert_refused(Fir::<f32>::convolution(device, &[1.0, 2.0], 2), "from 0 to 1");
    assert_refused(Fir::<f32>::convolution(device, &[1.0, f64::NAN], 0), "tap 1 is NaN");
    assert_refused(Fir::<f32>::gaussian(device, 0.0), "above 0 and at most 6250");
    let short = Buffer::<f32, 2>::zeros(device, [1, 8])?;
    assert_refused(Fir::gaussian(device, 2.0)?.apply(&short), "give at least 9 samples");
    for window in [0, 4, 3073] {
        assert_refused(running_median(&short, window, Edge::Zero), "must be odd, from 1 to 3071");
    }
    assert_refused(running_median(&short, 17, Edge::Wrap), "give at least 9 samples");
    assert_refused(teager_kaiser(&short, 0, Edge::Zero), "from 1 to 1048576");
    Ok(())
}
