//! Delays and changes of rate, against plain loops and sines.

use std::f64::consts::TAU;

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Real};
use spikecube_ops::{
    filter::Edge,
    resample::{Decimator, FractionalDelay, Resampler, sinc_taps},
};
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, for_devices, for_floats, for_host, integers, property, rounding,
};

use super::plain_filters::{Traces, assert_refused, correlate, edges, pads, sample};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, delays_each_channel, resamples_exactly);
    for_devices!(suite, resamples_as_the_host_does, keeps_nan_near, refuses_bad_delays, refuses_bad_ratios);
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

/// Puts zeros between the samples, convolves, and keeps every `down`th.
fn up_fir_down(row: &[f64], up: usize, down: usize, taps: &[f64], edge: Edge) -> Vec<f64> {
    let stuffed = |at: isize| if at % up as isize == 0 { up as f64 * sample(row, at / up as isize, edge) } else { 0.0 };
    let output = |at: usize| {
        let newest = (at * down + (taps.len() - 1) / 2) as isize;
        taps.iter().zip(0..).map(|(tap, k)| tap * stuffed(newest - k)).sum()
    };
    (0..(row.len() * up).div_ceil(down)).map(output).collect()
}

/// A tiled ratio, and one with more phases than taps that goes to the direct kernel.
fn resamples_exactly<F: Real>(device: &Device) -> Outcome {
    for (up, down, len) in [(3, 4, 20), (37, 5, 30)] {
        let taps = integers(1, len, -2..=2);
        property(8, (1..3usize, prop_oneof![0..9usize, 9..6000 / up], edges()), |(channels, samples, edge)| {
            let edge = if pads(edge, samples, 4) { edge } else { Edge::Nearest };
            let traces = Traces::of::<F>([channels, samples * 2], integers(2, channels * samples * 2, -4..=4));
            let resampler = Resampler::<F>::from_taps(device, 2 * up, 2 * down, &taps)?.with_edge(edge);
            let resampled = traces.through(device, |traces| resampler.apply(traces))?;
            assert_eq!(resampled.values, traces.by_row(|row| up_fir_down(row, up, down, &taps, edge)));
            Ok(())
        })?;
    }
    Ok(())
}

/// SciPy's own low-pass, at ratios that take each path, and taps long enough for the tiled kernel's loop.
fn resamples_as_the_host_does(device: &Device) -> Outcome {
    let (traces, host) = (Traces::noise::<f32>(3, [2, 9001], 0.0), Device::host());
    let long: Vec<_> = integers(4, 230, -9..=9).iter().map(|tap| tap / 500.0).collect();
    for (up, down, taps) in [(1, 12, None), (5, 6, None), (147, 160, None), (1, 300, None), (2, 3, Some(&long))] {
        let resample = |device: &Device| {
            let resampler = match taps {
                None => Resampler::<f32>::new(device, up, down)?,
                Some(taps) => Resampler::from_taps(device, up, down, taps)?,
            };
            traces.through(device, |traces| resampler.apply(traces))
        };
        let (actual, expected) = (resample(device)?, resample(&host)?);
        assert_eq!(actual.shape, [2, (9001 * up).div_ceil(down)]);
        assert_close(&actual.values, &expected.values, rounding::<f32>(25, 4.0));
    }
    Ok(())
}

fn keeps_nan_near(device: &Device) -> Outcome {
    let mut traces = Traces::noise::<f32>(5, [2, 300], 0.0);
    traces.values[120] = f64::NAN;
    let spoilt = |traces: Traces| (0..traces.values.len()).filter(|&at| traces.values[at].is_nan()).collect::<Vec<_>>();
    let delay = FractionalDelay::<f32>::new(device, &[1.25, 0.0], 5)?;
    assert!(spoilt(traces.through(device, |traces| delay.apply(traces))?).into_iter().eq(116..=126));
    // The taps reach 10 outputs each way, and 12 samples of input are 10 more.
    let found = spoilt(traces.through::<f32>(device, |traces| Resampler::new(device, 5, 6)?.apply(traces))?);
    assert!((90..=110).all(|at| found.contains(&at)) && found.iter().all(|at| (80..=120).contains(at)), "{found:?}");
    Ok(())
}

fn refuses_bad_ratios(device: &Device) -> Outcome {
    for (up, down) in [(0, 3), (3, 0), (70_001, 70_000)] {
        assert_refused(Resampler::<f32>::new(device, up, down), "from 1 to 65536");
    }
    assert_refused(Resampler::<f32>::new(device, 1, 2501), "at most 2500");
    assert_refused(Resampler::<f32>::from_taps(device, 2, 3, &[]), "0 taps");
    assert_refused(Decimator::<f32>::fir(device, 0), "from 1 to 2500");
    let short = Buffer::<f32, 2>::zeros(device, [1, 27])?;
    assert_refused(Decimator::iir(device, 2)?.apply(&short), "give at least 28 samples");
    assert_refused(Resampler::new(device, 1, 3)?.with_edge(Edge::Odd).apply(&short), "give at least 31 samples");
    Ok(())
}
