//! Small symmetric matrices on the host.

use faer::{Mat, Side};
use spikecube_core::{Error, Result, ensure};

/// Checks that `covariance` is `[channels, channels]` and finite.
pub(crate) fn check_covariance(covariance: &[f64], channels: usize) -> Result<()> {
    let len = covariance.len();
    ensure!(
        channels.checked_mul(channels) == Some(len),
        "the covariance has {len} entries, but that of {channels} channels has {channels} by {channels}"
    );
    // A bad channel spoils its whole row and column, so the diagonal names it best.
    let diagonal = (0..channels).map(|channel| channel * (channels + 1));
    match diagonal.chain(0..len).find(|&at| !covariance[at].is_finite()) {
        None => Ok(()),
        Some(at) => Err(Error::Invalid(format!(
            "the covariance of channel {} is {}: leave out channels that hold NaN or infinite samples",
            at / channels,
            covariance[at]
        ))),
    }
}

/// Eigenvalues in descending order, and their vectors as rows.
pub(crate) struct Eigen {
    pub values: Vec<f64>,
    pub vectors: Vec<f64>,
}

impl Eigen {
    /// Of the symmetric matrix with these entries on and below its diagonal.
    pub fn new(size: usize, entry: impl Fn(usize, usize) -> f64) -> Result<Self> {
        if size == 0 {
            return Ok(Self { values: Vec::new(), vectors: Vec::new() });
        }
        let found = Mat::from_fn(size, size, entry).self_adjoint_eigen(Side::Lower).map_err(|_| {
            Error::Invalid("the eigenvalues of the covariance did not converge: check its entries".into())
        })?;
        let values = (0..size).rev().map(|at| found.S()[at]).collect();
        let vectors = (0..size).rev().flat_map(|at| found.U().col(at).iter().copied()).collect();
        Ok(Self { values, vectors })
    }
}
