//! The host's filters and resamplers against SciPy's, from `fixtures/filters.py`.

use serde_json::Value;
use spikecube_core::{Buffer, Device, Result};
use spikecube_ops::{
    filter::{Band, Causal, Edge, Fir, Sos, Start, ZeroPhase, running_median},
    resample::{Decimator, Resampler},
};
use spikecube_runtime_tests::{Outcome, Suite, assert_close, for_host, numbers, upload};

use super::plain_filters::EDGES;

const RATE: f64 = 30_000.0;
/// The fixture has 12 digits, of values up to a few hundred.
const TOLERANCE: f64 = 1e-9;

pub fn register(suite: &mut Suite) {
    for_host!(suite, designs, recursive_filters, window_filters, resamplers);
}

fn fixture(device: &Device) -> Result<(Value, Buffer<f64, 2>)> {
    let fixture: Value = serde_json::from_str(include_str!("../../../fixtures/filters.json")).expect("it is JSON");
    let x = numbers(&fixture["x"]);
    Ok((fixture, upload(device, [1, x.len()], &x)?))
}

#[track_caller]
fn agrees(actual: Result<Buffer<f64, 2>>, expected: &Value) -> Outcome {
    assert_close(actual?.as_host()?, &numbers(expected), TOLERANCE);
    Ok(())
}

fn whole(value: &Value) -> usize {
    numbers(value)[0] as usize
}

fn designs(device: &Device) -> Outcome {
    let (scipy, x) = fixture(device)?;
    let forward = |sos: &Sos| Causal::new(device, sos, Start::Rest)?.apply(&x);
    for case in scipy["designs"].as_array().ok_or("no designs")? {
        let band = match case["band"].as_str() {
            Some("lowpass") => Band::LowPass(2000.0),
            Some("highpass") => Band::HighPass(300.0),
            Some("bandpass") => Band::BandPass(300.0, 6000.0),
            _ => Band::BandStop(900.0, 1400.0),
        };
        let order = whole(&case["order"]);
        for (family, sos) in [
            ("butterworth", Sos::butterworth(order, band, RATE)?),
            ("chebyshev1", Sos::chebyshev1(order, 0.5, band, RATE)?),
            ("bessel", Sos::bessel(order, band, RATE)?),
        ] {
            let some: Vec<_> = forward(&sos)?.to_vec()?.into_iter().step_by(12).collect();
            assert_close(&some, &numbers(&case[family]), TOLERANCE);
        }
    }
    // The highest order's poles keep 8 digits.
    let steep = forward(&Sos::bessel(16, Band::LowPass(6000.0), RATE)?)?;
    assert_close(steep.as_host()?, &numbers(&scipy["bessel_16"]), 100.0 * 1e-8);
    assert_close(&Sos::notch(50.0, 30.0, RATE)?.sections()[0], &numbers(&scipy["notch"]), 1e-11);
    Ok(())
}

fn recursive_filters(device: &Device) -> Outcome {
    let (scipy, x) = fixture(device)?;
    let band = Sos::butterworth(3, Band::BandPass(300.0, 6000.0), RATE)?;
    let low = Sos::butterworth(3, Band::LowPass(2000.0), RATE)?;
    agrees(Causal::new(device, &low, Start::Steady)?.apply(&x), &scipy["steady"])?;
    agrees(ZeroPhase::new(device, &band)?.apply(&x), &scipy["zero_phase_band"])?;
    agrees(ZeroPhase::new(device, &low)?.apply(&x), &scipy["zero_phase_low"])?;
    agrees(ZeroPhase::new(device, &low)?.with_padding(Edge::Even, 7)?.apply(&x), &scipy["zero_phase_even_7"])
}

fn window_filters(device: &Device) -> Outcome {
    let (scipy, x) = fixture(device)?;
    let taps = numbers(&scipy["taps"]);
    agrees(Fir::convolution(device, &taps, 0)?.apply(&x), &scipy["lfilter"])?;
    agrees(Fir::convolution(device, &taps, (taps.len() - 1) / 2)?.apply(&x), &scipy["convolve_same"])?;
    // `scipy.ndimage` has no odd extension.
    for (index, edge) in EDGES.into_iter().enumerate().filter(|&(_, edge)| edge != Edge::Odd) {
        agrees(Fir::correlation(device, &taps, taps.len() / 2)?.with_edge(edge).apply(&x), &scipy["correlate"][index])?;
        agrees(running_median(&x, 7, edge), &scipy["median_7"][index])?;
    }
    agrees(Fir::gaussian(device, 2.4)?.apply(&x), &scipy["gaussian_2.4"])
}

fn resamplers(device: &Device) -> Outcome {
    let (scipy, x) = fixture(device)?;
    for (index, edge) in EDGES.into_iter().enumerate() {
        agrees(Resampler::new(device, 5, 6)?.with_edge(edge).apply(&x), &scipy["poly_5_6"][index])?;
    }
    for case in scipy["poly"].as_array().ok_or("no ratios")? {
        agrees(Resampler::new(device, whole(&case[0]), whole(&case[1]))?.apply(&x), &case[2])?;
    }
    agrees(Resampler::new(device, 3, 3)?.apply(&x), &scipy["x"])?;
    agrees(Resampler::from_taps(device, 7, 3, &numbers(&scipy["taps"]))?.apply(&x), &scipy["poly_taps_7_3"])?;
    agrees(Decimator::iir(device, 4)?.apply(&x), &scipy["decimate_iir_4"])?;
    agrees(Decimator::fir(device, 4)?.apply(&x), &scipy["decimate_fir_4"])
}
