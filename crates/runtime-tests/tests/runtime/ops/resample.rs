//! Delays and changes of rate, against plain loops and sines.

use std::f64::consts::TAU;

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Real};
use spikecube_ops::{
    filter::Edge,
    resample::{FractionalDelay, sinc_taps},
};
use spikecube_runtime_tests::{Outcome, Suite, assert_close, for_devices, for_floats, for_host, property, rounding};

use super::plain_filters::{Traces, assert_refused, correlate, edges, pads};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, delays_each_channel);
    for_devices!(suite, refuses_bad_delays);
    for_host!(suite, delays_sines);
}

fn delays_each_channel<F: Real>(device: &Device) -> Outcome {
    let delays = prop::collection::vec(prop_oneof![-3.0..3.0, Just(0.5), Just(-1.0)], 0..5);
    property(12, (delays, prop_oneof![0..12usize, 1900..4000usize], edges()), |(delays, samples, edge)| {
        let edge = if pads(edge, samples, 8) { edge } else { Edge::Zero };
        let traces = Traces::noise::<F>(samples as u64, [delays.len(), samples], 0.0);
        let delay = FractionalDelay::<F>::new(device, &delays, 5)?.with_edge(edge);
        let mut delays = delays.iter();
        let expected = traces.by_row(|row| {
            let delay = delays.next().expect("a delay for each channel");
            let taps = sinc_taps(delay.round() - delay, 5).expect("a shift of at most a half");
            correlate(row, &taps, 5 + delay.round() as isize, edge)
        });
        // The taps have roundings of their own, about as many as the sum.
        assert_close(&traces.through(device, |traces| delay.apply(traces))?.values, &expected, rounding::<F>(22, 8.0));
        Ok(())
    })
}

fn delays_sines(device: &Device) -> Outcome {
    let delays: Vec<_> = (0..13).map(|turn| f64::from(turn) / 13.0).chain([0.5]).collect();
    for (radius, frequency) in [(5, 0.02), (5, 0.2), (16, 0.2), (16, 0.4)] {
        let sine = |delay: f64| (0..100).map(move |at| (TAU * frequency * (f64::from(at) - delay)).sin());
        let early = Traces::of::<f64>([delays.len(), 100], delays.iter().flat_map(|&delay| sine(-delay)));
        let aligned =
            early.through::<f64>(device, |early| FractionalDelay::new(device, &delays, radius)?.apply(early))?;
        let expected = Traces::of::<f64>(early.shape, delays.iter().flat_map(|_| sine(0.0)));
        assert_close(&aligned.columns(20..80).values, &expected.columns(20..80).values, 2e-3);
    }
    Ok(())
}

fn refuses_bad_delays(device: &Device) -> Outcome {
    assert_refused(sinc_taps(0.6, 5), "from -0.5 to 0.5");
    assert_refused(FractionalDelay::<f32>::new(device, &[0.0], 0), "from 1 to 512");
    assert_refused(FractionalDelay::<f32>::new(device, &[0.0, f64::NAN], 5), "channel 1 is NaN");
    let traces = Buffer::<f32, 2>::zeros(device, [3, 50])?;
    assert_refused(
        FractionalDelay::new(device, &[0.1, 0.2], 5)?.apply(&traces),
        "3 channels, but the call was prepared for 2",
    );
    Ok(())
}
