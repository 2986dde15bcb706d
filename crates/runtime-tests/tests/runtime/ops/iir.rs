//! Recursive filters against the difference equation in `f64`.

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Real, Result};
use spikecube_ops::filter::{Band, Causal, Edge, Sos, Start, ZeroPhase};
use spikecube_runtime_tests::{Outcome, Suite, assert_close, for_devices, for_floats, for_host, property, rounding};

use super::plain_filters::{Traces, assert_refused, both_ways, edges, pads, recurse};

const RATE: f64 = 30_000.0;

pub fn register(suite: &mut Suite) {
    for_floats!(suite, filters_both_ways, carries_state_between_chunks);
    for_devices!(
        suite,
        keeps_its_digits_at_one_hertz_on_an_offset,
        takes_hard_designs,
        confines_nan,
        refuses_bad_traces
    );
    for_host!(suite, refuses_bad_designs, settles_as_its_impulse_response_does);
}

fn spike_band() -> Result<Sos> {
    Sos::butterworth(3, Band::BandPass(300.0, 6000.0), RATE)
}

/// Responses that fade within a few samples, within a tile, and over several tiles, with and without a gain at 0 Hz.
fn designs() -> Result<[Sos; 4]> {
    let low_pass = Sos::bessel(3, Band::LowPass(7000.0), RATE)?;
    Ok([low_pass, spike_band()?, Sos::notch(1000.0, 30.0, RATE)?, Sos::butterworth(2, Band::HighPass(10.0), RATE)?])
}

/// Nothing, almost nothing, around one tile, and several tiles and stretches.
fn lengths() -> impl Strategy<Value = usize> {
    prop_oneof![0..3usize, 3..300usize, 7930..7940usize, 17_000..34_000usize]
}

/// In `f32`, each of a few sections rounds a few times on each of two passes: 64 roundings of the signal's range. In
/// `f64` the reference errs more: it rounds as often, and a pole near 1 amplifies that by up to 1e5.
fn tolerance<F: Real>(range: f64) -> f64 {
    rounding::<F>(64, range).max(1e-11 * range)
}

fn filters_both_ways<F: Real>(device: &Device) -> Outcome {
    for sos in designs()? {
        property(5, (1..3usize, lengths(), edges(), 0..40usize), |(channels, samples, edge, padding)| {
            let edge = if pads(edge, samples, padding) { edge } else { Edge::Nearest };
            let traces = Traces::noise::<F>(samples as u64, [channels, samples], 3.0);
            let filter = ZeroPhase::<F>::new(device, &sos)?.with_padding(edge, padding)?;
            let filtered = traces.through(device, |traces| filter.apply(traces))?;
            assert_eq!(filtered.shape, traces.shape);
            assert_close(
                &filtered.values,
                &traces.by_row(|row| both_ways(&sos, row, edge, padding)),
                tolerance::<F>(8.0),
            );
            Ok(())
        })?;
    }
    Ok(())
}

fn carries_state_between_chunks<F: Real>(device: &Device) -> Outcome {
    let traces = Traces::noise::<F>(1, [2, 26_000], 3.0);
    for (sos, start) in designs()?.into_iter().zip([Start::Rest, Start::Steady, Start::Steady, Start::Rest]) {
        let whole = traces.by_row(|row| recurse(&sos, row, if start == Start::Rest { 0.0 } else { row[0] }));
        let whole = Traces { values: whole, ..traces };
        let mut filter = Causal::<F>::new(device, &sos, start)?;
        for cuts in [&[0, 0, 1, 32, 7968, 7968, 25_900, 26_000][..], &[0, 300]] {
            for cut in cuts.windows(2) {
                let chunk = traces.columns(cut[0]..cut[1]).through(device, |chunk| filter.apply(chunk))?;
                assert_close(&chunk.values, &whole.columns(cut[0]..cut[1]).values, tolerance::<F>(8.0));
            }
            filter.restart();
        }
    }
    Ok(())
}

/// The offset is 10,000 times the signal, so one step of `f32` in the input is 1e-3: the filter errs by a tenth of that.
fn keeps_its_digits_at_one_hertz_on_an_offset(device: &Device) -> Outcome {
    let sos = Sos::butterworth(3, Band::HighPass(1.0), RATE)?;
    let mut traces = Traces::noise::<f32>(2, [1, 200_000], 1e4);
    traces.values.iter_mut().zip(0..).for_each(|(value, at)| *value += (5.0 * (f64::from(at) / 9e3).sin()).round());
    let traces = Traces::of::<f32>(traces.shape, traces.values);
    let filtered = traces.through::<f32>(device, |traces| ZeroPhase::new(device, &sos)?.apply(traces))?;
    assert_close(&filtered.values, &both_ways(&sos, &traces.values, Edge::Odd, 12), 1e-4);

    let mut filter = Causal::<f32>::new(device, &sos, Start::Steady)?;
    for (chunk, expected) in recurse(&sos, &traces.values, traces.values[0]).chunks(50_000).enumerate() {
        let chunk = traces.columns(50_000 * chunk..50_000 * (chunk + 1));
        assert_close(&chunk.through(device, |chunk| filter.apply(chunk))?.values, expected, 1e-4);
    }
    Ok(())
}

/// High orders, narrow bands, poles near Nyquist, no poles, and a gain too small for `f32` in the first section.
fn takes_hard_designs(device: &Device) -> Outcome {
    let mut lopsided = Sos::butterworth(16, Band::LowPass(20.0), RATE)?.sections().to_vec();
    for index in 1..lopsided.len() {
        let gain = lopsided[index][0];
        lopsided[index][..3].iter_mut().for_each(|term| *term /= gain);
        lopsided[0][..3].iter_mut().for_each(|term| *term *= gain);
    }
    let traces = Traces::noise::<f32>(3, [1, 17_000], 0.0);
    for sos in [
        Sos::from_sections(&lopsided)?,
        Sos::from_sections(&[[0.5, 0.25, 0.25, 1.0, 0.0, 0.0]])?,
        Sos::butterworth(8, Band::BandPass(300.0, 6000.0), RATE)?,
        Sos::chebyshev1(4, 1.0, Band::BandPass(6.0, 10.0), 1000.0)?,
        Sos::butterworth(4, Band::LowPass(14_950.0), RATE)?,
        Sos::butterworth(3, Band::BandStop(45.0, 55.0), RATE)?,
    ] {
        let filter = ZeroPhase::<f32>::new(device, &sos)?.with_padding(Edge::Odd, 50)?;
        let filtered = traces.through(device, |traces| filter.apply(traces))?;
        assert_close(&filtered.values, &both_ways(&sos, &traces.values, Edge::Odd, 50), tolerance::<f32>(8.0));
    }
    Ok(())
}

fn confines_nan(device: &Device) -> Outcome {
    let clean = Traces::noise::<f32>(4, [3, 20_000], 0.0);
    let mut spoilt = clean.clone();
    (spoilt.values[9000], spoilt.values[49_000]) = (f64::NAN, f64::INFINITY);
    for (sos, causal) in designs()?[1..3].iter().flat_map(|sos| [(sos, false), (sos, true)]) {
        let run = |traces: &Buffer<f32, 2>| match causal {
            true => Causal::new(device, sos, Start::Rest)?.apply(traces),
            false => ZeroPhase::new(device, sos)?.apply(traces),
        };
        let (expected, actual) = (clean.through(device, run)?.values, spoilt.through(device, run)?.values);
        assert!(!actual[9000].is_finite() && !actual[49_000].is_finite());
        assert_eq!(actual[20_000..40_000], expected[20_000..40_000]);
        assert!(!causal || actual[..9000] == expected[..9000]);
        assert!(actual.iter().zip(expected).all(|(a, e)| !a.is_finite() || (a - e).abs() < tolerance::<f32>(8.0)));
    }
    Ok(())
}

fn refuses_bad_traces(device: &Device) -> Outcome {
    let filter = ZeroPhase::<f32>::new(device, &spike_band()?)?;
    assert_refused(filter.apply(&Buffer::zeros(device, [2, 21])?), "padding of 21 (Edge::Odd): give at least 22");
    assert_eq!(filter.apply(&Buffer::zeros(device, [0, 5])?)?.shape(), [0, 5]);
    if !device.is_host() {
        assert_refused(filter.apply(&Buffer::zeros(&Device::host(), [2, 99])?), "on one device");
    }
    assert_refused(filter.with_padding(Edge::Zero, usize::MAX), "from 0 to 16777216");
    let mut filter = Causal::<f32>::new(device, &spike_band()?, Start::Rest)?;
    filter.apply(&Buffer::zeros(device, [2, 9])?)?;
    assert_refused(filter.apply(&Buffer::zeros(device, [3, 9])?), "3 channels, but its stream has 2");
    Ok(())
}

fn refuses_bad_designs(_: &Device) -> Outcome {
    for cutoff in [15_000.0, 20_000.0, 0.0, -1.0, f64::NAN] {
        assert_refused(Sos::butterworth(3, Band::BandPass(300.0, cutoff), RATE), "above 0 and below 15000 Hz");
        assert_refused(Sos::notch(cutoff, 30.0, RATE), "above 0 and below 15000 Hz");
    }
    let band = Band::LowPass(100.0);
    assert_refused(Sos::butterworth(3, Band::BandStop(600.0, 300.0), RATE), "first cutoff must be below the second");
    assert_refused(Sos::butterworth(0, band, RATE), "from 1 to 32");
    assert_refused(Sos::butterworth(2, band, 0.0), "sample rate is 0");
    assert_refused(Sos::bessel(17, band, RATE), "from 1 to 16");
    assert_refused(Sos::chebyshev1(2, 0.0, band, RATE), "ripple is 0");
    assert_refused(Sos::notch(50.0, 0.0, RATE), "quality is 0");
    assert_refused(Sos::from_sections(&[]), "1 to 64");
    assert_refused(Sos::from_sections(&[[1.0, 0.0, 0.0, 0.0, 0.0, 0.0]]), "a0 not 0");
    assert_refused(Sos::from_sections(&[[1.0, 0.0, 0.0, 1.0, -1.0, 0.0]]), "not stable");
    Ok(())
}

fn settles_as_its_impulse_response_does(_: &Device) -> Outcome {
    // After sample n of 1, 1/2, 1/4.. comes 2^-(n + 1) of the whole.
    assert_eq!(Sos::from_sections(&[[1.0, 0.0, 0.0, 1.0, -0.5, 0.0]])?.settling(1e-3), 9);
    assert_eq!(Sos::from_sections(&[[1.0, 1.0, 1.0, 1.0, 0.0, 0.0]; 3])?.settling(1e-9), 6);
    let repeated = Sos::from_sections(&[[0.01, 0.0, 0.0, 1.0, -0.99, 0.0]; 40])?;
    let impulse: Vec<_> = (0..20_000).map(|at| f64::from(at == 0)).collect();
    let tail: f64 = recurse(&repeated, &impulse, 0.0)[repeated.settling(1e-6) + 1..].iter().sum();
    assert!((0.9e-6..=1e-6).contains(&tail), "{tail}");
    assert!(Sos::butterworth(2, Band::HighPass(0.001), RATE)?.settling(1e-7) > 100_000_000);
    Ok(())
}
