//! Covariance, projection and principal components.

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Real};
use spikecube_ops::linalg::{Covariance, Pca, projection};
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, download, for_devices, for_floats, for_host, integers, numbers, property, rounding,
    upload,
};

use super::stats::{fixture, fixture_traces};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, covariance_by_chunk, projects_about_a_mean);
    for_devices!(suite, covariance_of_many_channels);
    for_host!(suite, covariance_of_a_long_step);
    for_devices!(
        suite,
        covariance_with_nan,
        matches_numpy_and_scikit_learn,
        refuses_bad_covariance,
        refuses_bad_components
    );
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

/// More blocks than one launch takes.
fn covariance_of_many_channels(device: &Device) -> Outcome {
    let (values, mut covariance) = (integers(2, 1030 * 2, -9..=9), Covariance::<f32>::new(device, 1030)?);
    covariance.add(&upload(device, [1030, 2], &values)?, 0..2)?;
    assert_close(&covariance.matrix()?, &plain_covariance(&values, 2), 0.0);
    Ok(())
}

/// More samples than one piece, and all the variance lies between the pieces.
fn covariance_of_a_long_step(device: &Device) -> Outcome {
    let (mut traces, mut covariance) = (Buffer::<f32, 2>::zeros(device, [1, 5 << 22])?, Covariance::new(device, 1)?);
    traces.as_host_mut()?[4 << 22..].fill(5.0);
    covariance.add(&traces, 0..5 << 22)?;
    assert_eq!((covariance.mean()?, covariance.matrix()?), (vec![1.0], vec![4.0]));
    Ok(())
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

/// The offset times a weight is not exact in `f32`, and the distance from it is.
fn projects_about_a_mean<F: Real>(device: &Device) -> Outcome {
    let (weight, nan) = (8193.0 / 8192.0, f64::NAN);
    let traces = upload::<F, 2>(device, [2, 3], &[2047.0, 2048.0, 2046.0, 5.0, 4.0, nan])?;
    let scores = projection::<F>(device, &[weight, 0.0, 2.0, -1.0], &[2047.0, 1.0])?.apply(&traces)?;
    let stored = F::of(weight).as_f64();
    assert_close(&download(&scores)?, &[0.0, stored, -stored, -4.0, -1.0, nan], 0.0);
    Ok(())
}

/// Variances reach about 1,000 and the three kept are over 50 apart, which bounds the components' error.
fn matches_numpy_and_scikit_learn(device: &Device) -> Outcome {
    let (traces, expected, tolerance) = (fixture_traces(device)?, fixture("linalg"), rounding::<f32>(16, 1000.0));
    let mut covariance = Covariance::new(device, 6)?;
    [0..31, 31..traces.shape()[1]].into_iter().try_for_each(|range| covariance.add(&traces, range))?;
    assert_close(&covariance.matrix()?, &numbers(&expected["covariance"]), tolerance);
    let pca = Pca::fit(&covariance, 3)?;
    assert_close(&pca.variances, &numbers(&expected["variances"]), tolerance);
    assert_close(&pca.components, &numbers(&expected["components"]), tolerance / 50.0);
    let scores = download(&pca.projection(device)?.apply(&traces)?)?;
    assert_close(&scores, &numbers(&expected["scores"]), tolerance);
    Ok(())
}

fn refuses_bad_components(device: &Device) -> Outcome {
    let mut covariance = Covariance::<f32>::new(device, 2)?;
    assert!(Pca::fit(&covariance, 1).unwrap_err().to_string().contains("2 or more samples"));
    covariance.add(&upload(device, [2, 2], &[1.0, 2.0, f64::NAN, 0.0])?, 0..2)?;
    assert_eq!(Pca::fit(&covariance, 3).unwrap_err().to_string(), "3 components: use from 1 to 2, the channels");
    assert!(Pca::fit(&covariance, 1).unwrap_err().to_string().starts_with("the covariance of channel 1 is NaN"));
    let refusal = |mean| projection::<f32>(device, &[1.0; 3], mean).unwrap_err().to_string();
    assert!(refusal(&[0.0; 2]).contains("not whole rows of 2 channels") && refusal(&[]).contains("of 0 channels"));
    assert_eq!(refusal(&[f64::NAN]), "the mean of channel 0 is NaN: it must be finite");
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
