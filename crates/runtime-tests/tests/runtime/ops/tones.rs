//! Subtracting tones.

use std::f64::consts::TAU;

use spikecube_core::{Device, Real, Result};
use spikecube_ops::filter::ToneFilter;
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, download, for_devices, for_floats, noise, rounding, upload,
};

const RATE: f64 = 30_000.0;
const HZ: f64 = 1_000.0;
const STEP: usize = 600;

pub fn register(suite: &mut Suite) {
    for_floats!(suite, tones_match_a_plain_fit, a_tone_that_is_switched_on_is_removed, a_lone_spike_stays);
    for_devices!(suite, a_nan_stays_near_its_sample, refuses_bad_tones);
}

fn tone(sample: usize) -> f64 {
    (TAU * HZ * sample as f64 / RATE + 0.7).sin()
}

fn triangle(sample: usize, point: usize, step: usize) -> f64 {
    (1.0 - sample.abs_diff(point * step) as f64 / step as f64).max(0.0)
}

/// One channel, less one tone.
fn plain_subtract(trace: &[f64], hz: f64, step: usize) -> Vec<f64> {
    let mut left = trace.to_vec();
    let points = trace.len().div_ceil(step);
    if points < 3 {
        return left;
    }
    for point in 0..points {
        let angle = |sample: usize| TAU * hz * (sample as f64 - (point * step) as f64) / RATE;
        let first = point.clamp(1, points - 2) - 1;
        for wave in [f64::cos as fn(f64) -> f64, f64::sin] {
            let mut sizes = Vec::new();
            for other in first..first + 3 {
                let mut sum = 0.0;
                let mut weights = 0.0;
                for sample in 0..trace.len() {
                    sum += triangle(sample, other, step) * trace[sample] * wave(angle(sample));
                    weights += triangle(sample, other, step);
                }
                sizes.push(2.0 * sum / weights);
            }
            sizes.sort_by(f64::total_cmp);
            for sample in 0..trace.len() {
                let is_past_all = point == points - 1 && sample >= point * step;
                let weight = if is_past_all { 1.0 } else { triangle(sample, point, step) };
                left[sample] -= weight * sizes[1] * wave(angle(sample));
            }
        }
    }
    left
}

/// Whole and broken steps, the shortest traces that are filtered, those too short to be, and nothing.
fn tones_match_a_plain_fit<F: Real>(device: &Device) -> Outcome {
    let cases = [
        ([3, 1_024], 128),
        ([2, 1_001], 97),
        ([2, 129], 64),
        ([2, 128], 64),
        ([2, 5], 64),
        ([1, 7], 1),
        ([0, 300], 64),
        ([2, 0], 64),
    ];
    let all_hz = [HZ, 4_321.5];
    for (shape, step) in cases {
        let [channels, samples] = shape;
        let hiss = noise(1, channels * samples);
        let given: Vec<f64> = hiss.iter().enumerate().map(|(at, value)| value + 3.0 * tone(at)).collect();
        for tones in 0..=all_hz.len() {
            let mut traces = upload::<F, 2>(device, shape, &given)?;
            let mut expected = download(&traces)?;
            for &hz in &all_hz[..tones] {
                expected = expected.chunks(samples.max(1)).flat_map(|row| plain_subtract(row, hz, step)).collect();
            }
            ToneFilter::<F>::new(device, &all_hz[..tones], RATE, step)?.apply(&mut traces)?;
            assert_close(&download(&traces)?, &expected, rounding::<F>(4 * step + 32, 40.0 * tones as f64));
        }
    }
    Ok(())
}

fn filtered<F: Real>(device: &Device, channels: usize, values: &[f64]) -> Result<Vec<f64>> {
    let mut traces = upload::<F, 2>(device, [channels, values.len() / channels], values)?;
    ToneFilter::<F>::new(device, &[HZ], RATE, STEP)?.apply(&mut traces)?;
    download(&traces)
}

fn a_tone_that_is_switched_on_is_removed<F: Real>(device: &Device) -> Outcome {
    let onset = 6_250;
    let given: Vec<f64> = (0..12_000).map(|sample| if sample < onset { 0.0 } else { 40.0 * tone(sample) }).collect();
    for (sample, left) in filtered::<F>(device, 1, &given)?.into_iter().enumerate() {
        let most = if sample.abs_diff(onset) < 2 * STEP { 40.0 } else { 0.5 };
        assert!(left.abs() < most, "{left} is left at sample {sample}");
    }
    Ok(())
}

/// The spike is half way between two points, where the median cannot set it aside.
fn a_lone_spike_stays<F: Real>(device: &Device) -> Outcome {
    let trough = |sample: usize| -100.0 * (-(sample.abs_diff(3_300) as f64 / 3.0).powi(2) / 2.0).exp();
    let spike: Vec<f64> = (0..7_200).map(trough).collect();
    assert_close(&filtered::<F>(device, 1, &spike)?, &spike, 2.0);
    let with_tone: Vec<f64> = (0..7_200).map(|sample| trough(sample) + 40.0 * tone(sample)).collect();
    assert_close(&filtered::<F>(device, 1, &with_tone)?, &spike, 2.0);
    Ok(())
}

fn a_nan_stays_near_its_sample(device: &Device) -> Outcome {
    let spoilt = 3_300;
    let mut given = noise(2, 2 * 7_200);
    let expected = filtered::<f32>(device, 2, &given)?;
    given[spoilt] = f64::NAN;
    let left = filtered::<f32>(device, 2, &given)?;
    assert!(left[spoilt].is_nan());
    assert_close(&left[..spoilt - 3 * STEP], &expected[..spoilt - 3 * STEP], 0.0);
    assert_close(&left[spoilt + 3 * STEP..], &expected[spoilt + 3 * STEP..], 0.0);
    Ok(())
}

fn refuses_bad_tones(device: &Device) -> Outcome {
    for step in [0, 16_385] {
        let error = ToneFilter::<f32>::new(device, &[HZ], RATE, step).unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains("use 1 to 16384"), "{error}");
    }
    for hz in [0.0, -HZ, RATE / 2.0, f64::NAN] {
        let error = ToneFilter::<f32>::new(device, &[HZ, hz], RATE, STEP).unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains("half the rate"), "{error}");
    }
    if !device.is_host() {
        let mut elsewhere = upload::<f32, 2>(&Device::host(), [1, 8], &[0.0; 8])?;
        assert!(ToneFilter::<f32>::new(device, &[HZ], RATE, 2)?.apply(&mut elsewhere).is_err());
    }
    Ok(())
}
