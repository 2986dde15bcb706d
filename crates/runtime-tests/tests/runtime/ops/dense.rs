//! Small dense matrices, against closed forms.

use spikecube_core::Device;
use spikecube_ops::linalg::dense;
use spikecube_runtime_tests::{Outcome, Suite, assert_close, for_host};

pub fn register(suite: &mut Suite) {
    for_host!(suite, solves_and_inverts, finds_axes, refuses_bad_matrices);
}

/// A few roundings of numbers under 100.
const ROUNDING: f64 = 1e-13;

fn sizes(values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| value.abs()).collect()
}

fn solves_and_inverts(_: &Device) -> Outcome {
    assert_close(&dense::inverse(2, &[1.0, 2.0, 3.0, 4.0])?, &[-2.0, 1.0, 1.5, -0.5], ROUNDING);
    // The 99 is above the diagonal, and is not read.
    let lower = [4.0, 99.0, 2.0, 5.0];
    assert_close(&dense::inverse_positive(2, &lower)?, &[0.3125, -0.125, -0.125, 0.25], ROUNDING);
    assert_close(&dense::solve_positive(2, &lower, &[8.0, 12.0])?, &[1.0, 2.0], ROUNDING);
    assert_eq!(dense::solve_positive_f32(2, &[4.0, 99.0, 2.0, 5.0], &[8.0, 12.0])?, [1.0, 2.0]);
    Ok(())
}

fn finds_axes(_: &Device) -> Outcome {
    let rows = [6.0, 8.0, 0.0, 0.0, 0.0, 2.0];
    let axes = [0.6, 0.8, 0.0, 0.0, 0.0, 1.0];
    assert_close(&sizes(&dense::orthonormal(3, &[6.0, 8.0, 0.0, 3.0, 4.0, 2.0])), &axes, ROUNDING);
    let gram = dense::gram(3, &rows);
    assert_eq!(gram, [36.0, 48.0, 0.0, 48.0, 64.0, 0.0, 0.0, 0.0, 4.0]);
    let eigen = dense::symmetric_eigen(3, &gram)?;
    assert_close(&eigen.values, &[100.0, 4.0, 0.0], ROUNDING);
    assert_close(&sizes(&eigen.vectors[..6]), &axes, ROUNDING);

    let scores = dense::principal_scores_f32(2, &[6.0, 8.0, -6.0, -8.0, 0.8, -0.6, -0.8, 0.6], 2, 6)?;
    let scores: Vec<f64> = scores.into_iter().map(f64::from).collect();
    assert_close(&sizes(&scores), &[10.0, 0.0, 10.0, 0.0, 0.0, 1.0, 0.0, 1.0], 1e-5);
    assert!(dense::orthonormal(0, &[]).is_empty() && dense::symmetric_eigen(0, &[])?.values.is_empty());
    Ok(())
}

fn refuses_bad_matrices(_: &Device) -> Outcome {
    let refusals = [
        (dense::inverse(2, &[1.0; 3]), "3 entries are not a matrix of 2 by 2"),
        (dense::inverse(2, &[1.0; 4]), "singular"),
        (dense::inverse_positive(1, &[f64::NAN]), "NaN"),
        (dense::solve_positive(2, &[1.0, 2.0, 2.0, 1.0], &[1.0; 2]), "not positive definite"),
        (dense::solve_positive(1, &[1.0], &[1.0; 2]), "2 right-hand sides"),
    ];
    for (outcome, cause) in refusals {
        assert!(outcome.unwrap_err().to_string().contains(cause), "{cause}");
    }
    assert!(dense::principal_scores_f32(2, &[], 1, 1).is_err());
    assert!(dense::principal_scores_f32(2, &[1.0; 4], 3, 1).is_err());
    Ok(())
}
