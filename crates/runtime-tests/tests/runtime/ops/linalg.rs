//! Covariance, projection and principal components.

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Real};
use spikecube_ops::linalg::Covariance;
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, for_devices, for_floats, integers, property, rounding, upload,
};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, covariance_by_chunk);
    for_devices!(suite, covariance_with_nan, refuses_bad_covariance);
}

/// Of whole numbers, whose sums are exact.
fn plain_covariance(values: &[f64], samples: usize) -> Vec<f64> {
    let entry = |a: &[f64], b: &[f64]| {
        let products: f64 = a.iter().zip(b).map(|(a, b)| a * b).sum();
        (products * samples as f64 - a.iter().sum::<f64>() * b.iter().sum::<f64>()) / (samples * samples) as f64
    };
    values.chunks(samples).flat_map(|a| values.chunks(samples).map(move |b| entry(a, b))).collect()
}

/// On an offset of 250 standard deviations. The error is that of the chunks' means, times the steps between them.
fn covariance_by_chunk<F: Real>(device: &Device) -> Outcome {
    let shape = prop_oneof![(0..4usize, 1..4usize), (1..27usize, 8000..20_000usize), (129..140usize, 1..700usize)];
    property(8, (shape, 0.0..1.0f64), |((channels, samples), cut)| {
        let values = integers(1, channels * samples, 994..=1006);
        let (traces, cut) = (upload::<F, 2>(device, [channels, samples], &values)?, (cut * samples as f64) as usize);
        let mut covariance = Covariance::new(device, channels)?;
        [cut..samples, cut..cut, 0..cut].into_iter().try_for_each(|range| covariance.add(&traces, range))?;
        let means: Vec<_> = values.chunks(samples).map(|row| row.iter().sum::<f64>() / samples as f64).collect();
        assert_eq!(covariance.samples(), samples as u64);
        assert_close(&covariance.mean()?, &means, rounding::<F::Sum>(1, 1000.0));
        assert_close(&covariance.matrix()?, &plain_covariance(&values, samples), rounding::<F::Sum>(3, 1000.0));
        Ok(())
    })
}

fn covariance_with_nan(device: &Device) -> Outcome {
    for bad in [f64::NAN, f64::INFINITY] {
        let (values, mut covariance) = ([1.0, 3.0, 0.0, bad, 8.0, 2.0], Covariance::<f32>::new(device, 3)?);
        covariance.add(&upload(device, [3, 2], &values)?, 0..2)?;
        let expected = [[1.0, f64::NAN, -3.0], [f64::NAN; 3], [-3.0, f64::NAN, 9.0]];
        assert_close(&covariance.matrix()?, expected.as_flattened(), 0.0);
    }
    Ok(())
}

fn refuses_bad_covariance(device: &Device) -> Outcome {
    let mut covariance = Covariance::<f32>::new(device, 2)?;
    assert!(
        covariance.add(&Buffer::zeros(device, [3, 5])?, 0..5).unwrap_err().to_string().contains("[2, 5] is needed")
    );
    assert!(covariance.add(&Buffer::zeros(device, [2, 5])?, 0..6).unwrap_err().to_string().contains("0..5"));
    assert_eq!(covariance.matrix().unwrap_err().to_string(), "the covariance has no samples: add some first");
    Ok(())
}
