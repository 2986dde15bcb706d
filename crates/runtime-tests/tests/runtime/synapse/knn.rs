//! Nearest neighbours against all pairs.

use proptest::prelude::*;
use spikecube_core::{Device, Error, Real};
use spikecube_runtime_tests::{Outcome, Suite, for_devices, for_floats, for_host, integers, property};
use spikecube_synapse::knn::{MAX_DIMENSIONS, Points, nearest};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, matches_all_pairs);
    for_devices!(suite, resumes_long_searches);
    for_host!(suite, refuses_bad_input);
}

pub fn rounded<F: Real>(values: &[f64]) -> Vec<F> {
    values.iter().map(|&value| F::of(value)).collect()
}

pub fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum()
}

/// The `k` nearest to `query` as (squared distance, row).
pub fn all_pairs(points: &[f64], query: &[f64], k: usize) -> Vec<(f64, u32)> {
    let mut all: Vec<_> = points.chunks(query.len()).map(|point| squared_distance(point, query)).zip(0..).collect();
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    all[..k].to_vec()
}

fn check<F: Real>(device: &Device, points: &[f64], queries: &[f64], dimensions: usize, k: usize) -> Outcome {
    let (own, other) = (rounded::<F>(points), rounded::<F>(queries));
    let found = nearest(device, Points::new(&own, dimensions)?, Points::new(&other, dimensions)?, k)?;
    let expected = queries.chunks(dimensions).flat_map(|query| all_pairs(points, query, k));
    let (distances, indices): (Vec<_>, Vec<_>) = expected.map(|(squared, row)| (squared.sqrt(), row)).unzip();
    assert_eq!((found.indices, found.distances), (indices, distances));
    Ok(())
}

fn matches_all_pairs<F: Real>(device: &Device) -> Outcome {
    let lens = prop_oneof![1..4usize, 31..35usize, 1..400usize];
    let reaches = prop_oneof![0..3i32, 3..200i32];
    property(16, (lens, 0..70usize, 1..7usize, 1..40usize, reaches, any::<u64>()), |case| {
        let (len, asked, dimensions, k, reach, seed) = case;
        let points = integers(seed, len * dimensions, -reach..=reach);
        let queries = integers(!seed, asked * dimensions, -2 * reach..=2 * reach);
        check::<F>(device, &points, &queries, dimensions, k.min(len))
    })
}

/// Each takes a device several launches.
fn resumes_long_searches(device: &Device) -> Outcome {
    for (len, dimensions, k) in [(300, MAX_DIMENSIONS, 3), (6000, 2, 5000)] {
        let points = integers(1, len * dimensions, -9..=9);
        check::<f32>(device, &points, &points[..5 * dimensions], dimensions, k)?;
    }
    Ok(())
}

fn refuses_bad_input(device: &Device) -> Outcome {
    let message = |values: &[f32], dimensions| Points::new(values, dimensions).unwrap_err().to_string();
    assert!(message(&[0.0, 1.0, 2.0, f32::NAN], 2).starts_with("row 1 has NaN in column 1"));
    assert!(message(&[0.0, 1.0, f32::NEG_INFINITY], 1).starts_with("row 2 has -inf"));
    assert!(message(&[0.0, 1.0, 2.0, -f32::MAX], 1).starts_with("row 3 has -3.4e38 in column 0"));
    let (near, far) = (Points::new(&[1.0f32, 2.0, 1e27], 1)?, Points::new(&[1e30, 1e31], 1)?);
    assert_eq!(nearest(device, near, near, 1)?.indices, [0, 1, 2]);
    assert!(nearest(device, near, far, 1).is_err_and(|error| error.to_string().starts_with("row 0 has 1.0e30")));
    assert!(message(&[0.0; 5], 2).contains("not whole rows"));
    assert!(message(&[], 0).contains("no dimensions"));
    assert!(message(&[], MAX_DIMENSIONS + 1).contains("the limit is 4096"));

    let values = vec![0.0f32; 50_000];
    let (line, plane) = (Points::new(&values, 1)?, Points::new(&values, 2)?);
    assert!(matches!(nearest(device, line, plane, 1), Err(Error::Invalid(_))));
    assert!(matches!(nearest(device, line, line, 0), Err(Error::Invalid(_))));
    assert!(matches!(nearest(device, line, line, 50_001), Err(Error::Invalid(_))));
    assert!(matches!(nearest(device, line, line, 50_000), Err(Error::TooLarge(_))));
    Ok(())
}
