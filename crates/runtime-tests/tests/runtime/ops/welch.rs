//! Welch's spectra against a plain sum and SciPy.

use std::f64::consts::TAU;

use serde_json::Value;
use spikecube_core::{Buffer, Device, Real};
use spikecube_ops::stats::{Detrend, Scaling, Taper, Welch, WelchOptions};
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, download, for_devices, for_floats, for_host, integers, numbers, rounding, upload,
};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, matches_a_plain_sum);
    for_devices!(suite, matches_scipy, takes_more_than_one_batch, keeps_nan_in_its_channel);
    for_host!(suite, refuses_bad_input);
}

fn changed(change: impl FnOnce(&mut WelchOptions)) -> WelchOptions {
    let mut options = WelchOptions::new(1000.0);
    change(&mut options);
    options
}

/// Of segments that overlap by half, less their means, under Hann's window. The sums of whole numbers are exact.
fn plain_density(trace: &[f64], segment: usize) -> Vec<f64> {
    let taper: Vec<f64> = (0..segment).map(|at| (TAU * at as f64 / segment as f64 / 2.0).sin().powi(2)).collect();
    let segments: Vec<_> = trace.windows(segment).step_by(segment.div_ceil(2)).collect();
    let divisor = 1000.0 * taper.iter().map(|weight| weight * weight).sum::<f64>() * segments.len() as f64;
    let mut powers = vec![0.0; segment / 2 + 1];
    for samples in segments {
        let sum: f64 = samples.iter().sum();
        let centred = |at: usize| (samples[at] * segment as f64 - sum) / segment as f64;
        for (bin, power) in powers.iter_mut().enumerate() {
            let (mut real, mut imaginary) = (0.0, 0.0);
            for at in 0..segment {
                let angle = TAU * (bin * at % segment) as f64 / segment as f64;
                real += centred(at) * taper[at] * angle.cos();
                imaginary += centred(at) * taper[at] * angle.sin();
            }
            let sides = if bin == 0 || 2 * bin == segment { 1.0 } else { 2.0 };
            *power += sides * (real * real + imaginary * imaginary) / divisor;
        }
    }
    powers
}

fn largest(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

/// On an offset of over 100 standard deviations, at lengths with factors of each kind.
fn matches_a_plain_sum<F: Real>(device: &Device) -> Outcome {
    for (channels, samples, segment) in [(0, 9, 4), (1, 2, 2), (3, 300, 32), (2, 131, 131), (2, 700, 210), (70, 40, 9)]
    {
        let values = integers(segment as u64, channels * samples, 990..=1010);
        let welch = Welch::<F>::new(device, &changed(|options| options.segment = segment))?;
        let found = welch.apply(&upload(device, [channels, samples], &values)?)?;
        let expected: Vec<f64> = values.chunks(samples).flat_map(|trace| plain_density(trace, segment)).collect();
        assert_eq!(found.shape(), [channels, segment / 2 + 1]);
        assert_close(&download(&found)?, &expected, rounding::<F::Sum>(segment + 16, largest(&expected)));
    }
    Ok(())
}

fn matches_scipy(device: &Device) -> Outcome {
    let fixture: Value = serde_json::from_str(include_str!("../../../fixtures/welch.json"))?;
    let trace = numbers(&fixture["trace"]);
    let traces = upload::<f32, 2>(device, [1, trace.len()], &trace)?;
    let odd = changed(|options| {
        options.segment = 45;
        options.taper = Taper::Hamming;
        options.detrend = Detrend::Linear;
    });
    let padded = changed(|options| {
        options.segment = 20;
        options.overlap = Some(17);
        options.fft_length = Some(56);
        options.taper = Taper::Boxcar;
        options.detrend = Detrend::None;
        options.scaling = Scaling::Spectrum;
    });
    let custom = changed(|options| {
        options.segment = 3;
        options.overlap = Some(0);
        options.taper = Taper::Custom(vec![1.0, 4.0, 2.0]);
    });
    for (name, options) in [("default", changed(|_| ())), ("odd", odd), ("padded", padded), ("custom", custom)] {
        let welch = Welch::new(device, &options)?;
        let expected = numbers(&fixture[name]["powers"]);
        assert_close(&welch.frequencies(), &numbers(&fixture[name]["frequencies"]), 1e-6);
        assert_close(&download(&welch.apply(&traces)?)?, &expected, rounding::<f32>(16, largest(&expected)));
    }
    Ok(())
}

/// There are more segments than running sums too. A segment of one sample has its square at every frequency.
fn takes_more_than_one_batch(device: &Device) -> Outcome {
    let [channels, samples] = [3, 43_701];
    let values = integers(1, channels * samples, -9..=9);
    let options = changed(|options| {
        options.segment = 1;
        options.fft_length = Some(32);
        options.detrend = Detrend::None;
        options.scaling = Scaling::Spectrum;
    });
    let found = Welch::<f32>::new(device, &options)?.apply(&upload(device, [channels, samples], &values)?)?;
    for (found, trace) in download(&found)?.chunks(17).zip(values.chunks(samples)) {
        let power = trace.iter().map(|value| value * value).sum::<f64>() / samples as f64;
        let expected: Vec<f64> = (0..17).map(|bin| if bin % 16 == 0 { power } else { 2.0 * power }).collect();
        assert_close(found, &expected, rounding::<f32>(16, 2.0 * power));
    }
    Ok(())
}

fn keeps_nan_in_its_channel(device: &Device) -> Outcome {
    let mut values = integers(1, 3 * 41, -9..=9);
    let welch = Welch::<f32>::new(device, &changed(|options| options.segment = 8))?;
    let mut expected = download(&welch.apply(&upload(device, [3, 41], &values)?)?)?;
    // The first is past the last whole segment.
    values[40] = f64::NAN;
    values[41 + 20] = f64::INFINITY;
    expected[5..10].fill(f64::NAN);
    assert_close(&download(&welch.apply(&upload(device, [3, 41], &values)?)?)?, &expected, 0.0);
    if !device.is_host() {
        let error = welch.apply(&upload(&Device::host(), [3, 41], &values)?).unwrap_err();
        assert!(error.to_string().contains("on one device"), "{error}");
    }
    Ok(())
}

fn refuses_bad_input(device: &Device) -> Outcome {
    let traces = Buffer::<f32, 2>::zeros(device, [1, 255])?;
    for (options, cause) in [
        (changed(|_| ()), "255 samples, too few for a segment of 256"),
        (WelchOptions::new(f64::NAN), "sample_rate is NaN"),
        (changed(|options| options.segment = 0), "segment is 0"),
        (changed(|options| options.segment = 4099), "set fft_length to 8192"),
        (changed(|options| options.overlap = Some(256)), "overlap is 256"),
        (changed(|options| options.fft_length = Some(255)), "fft_length is 255"),
        (changed(|options| options.taper = Taper::Custom(vec![1.0])), "the taper has 1 weights"),
        (changed(|options| options.taper = Taper::Custom(vec![0.0; 256])), "a gain of 0"),
    ] {
        let message = Welch::new(device, &options).and_then(|welch| welch.apply(&traces)).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}
