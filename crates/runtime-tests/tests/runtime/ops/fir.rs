//! Filters over a window of samples, against plain loops.

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Real};
use spikecube_ops::filter::{Edge, Fir};
use spikecube_runtime_tests::{Outcome, Suite, assert_close, for_devices, for_floats, integers, property};

use super::plain_filters::{Traces, assert_refused, correlate, edges, pads};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, correlates_exactly);
    for_devices!(suite, takes_long_taps, spreads_nan_over_the_window, refuses_bad_windows);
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

fn spreads_nan_over_the_window(device: &Device) -> Outcome {
    let mut traces = whole::<f32>(3, [2, 200]);
    traces.values[100] = f64::NAN;
    let taps = integers(4, 34, 1..=3);
    let filtered = traces.through::<f32>(device, |traces| Fir::correlation(device, &taps, 5)?.apply(traces))?;
    assert_close(&filtered.values, &traces.by_row(|row| correlate(row, &taps, 5, Edge::Zero)), 0.0);
    Ok(())
}

fn refuses_bad_windows(device: &Device) -> Outcome {
    assert_refused(Fir::<f32>::correlation(device, &[], 0), "0 taps: 1 to 50001");
    assert_refused(Fir::<f32>::convolution(device, &[1.0, 2.0], 2), "from 0 to 1");
    assert_refused(Fir::<f32>::convolution(device, &[1.0, f64::NAN], 0), "tap 1 is NaN");
    assert_refused(Fir::<f32>::gaussian(device, 0.0), "above 0 and at most 6250");
    let short = Buffer::<f32, 2>::zeros(device, [1, 8])?;
    assert_refused(Fir::gaussian(device, 2.0)?.apply(&short), "give at least 9 samples");
    Ok(())
}
