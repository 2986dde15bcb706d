//! Seeded inputs, and comparing outputs.

use std::ops::RangeInclusive;

use proptest::{
    strategy::Strategy,
    test_runner::{Config, RngAlgorithm, TestCaseError, TestRng, TestRunner},
};
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;
use serde_json::Value;
use spikecube_core::{Buffer, Device, Real, Result};

use crate::Outcome;

/// Runs `check` on `cases` values of `strategy`, the same on every run, and shrinks one that fails.
pub fn property<S: Strategy>(cases: u32, strategy: S, check: impl Fn(S::Value) -> Outcome) -> Outcome {
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 40, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
        .run(&strategy, |value| check(value).map_err(|error| TestCaseError::fail(error.to_string())))
        .map_err(|error| error.to_string().chars().take(2000).collect::<String>().into())
}

/// Whole numbers, on which arithmetic is exact and ties are common.
pub fn integers(seed: u64, len: usize, range: RangeInclusive<i32>) -> Vec<f64> {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    (0..len).map(|_| f64::from(random.random_range(range.clone()))).collect()
}

/// Standard normal values.
pub fn noise(seed: u64, len: usize) -> Vec<f64> {
    Pcg64Mcg::seed_from_u64(seed).sample_iter(StandardNormal).take(len).collect()
}

/// The numbers in a fixture's value, flattened row-major; `null` is NaN.
pub fn numbers(value: &Value) -> Vec<f64> {
    match value {
        Value::Array(values) => values.iter().flat_map(numbers).collect(),
        Value::Null => vec![f64::NAN],
        number => vec![number.as_f64().expect("a fixture holds numbers")],
    }
}

/// `values`, rounded to `F`, on `device`.
pub fn upload<F: Real, const R: usize>(device: &Device, shape: [usize; R], values: &[f64]) -> Result<Buffer<F, R>> {
    Buffer::from_slice(device, shape, &values.iter().map(|&value| F::of(value)).collect::<Vec<_>>())
}

/// The values of `buffer`.
pub fn download<F: Real, const R: usize>(buffer: &Buffer<F, R>) -> Result<Vec<f64>> {
    Ok(buffer.to_vec()?.into_iter().map(F::as_f64).collect())
}

/// A bound on the difference between two ways to sum `terms` products and store the sum as `F`, where the products'
/// absolute values add up to at most `magnitude`: one rounding for each term, in `F::Sum`, and one step of `F`.
pub fn rounding<F: Real>(terms: usize, magnitude: f64) -> f64 {
    magnitude * (terms as f64 * <F::Sum as Real>::EPSILON + F::EPSILON)
}

/// Panics unless each value is within `tolerance` of the expected one. NaN matches only NaN.
#[track_caller]
pub fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    for (at, (a, e)) in actual.iter().zip(expected).enumerate() {
        let close = a == e || (a - e).abs() <= tolerance || a.is_nan() && e.is_nan();
        assert!(close, "value {at} of {} is {a}, not {e} within {tolerance:e}", actual.len());
    }
}
