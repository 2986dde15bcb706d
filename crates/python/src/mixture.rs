//! Gaussian mixtures. Python holds them as arrays.

use pyo3::prelude::*;
use spikecube_synapse::gmm::{Covariance, Mixture, Options, fit_resident, score_resident};

use crate::{
    call::{Flat, Result, choose},
    point_sets::{Source, with_resident},
};

fn covariance_of(word: &str) -> Result<Covariance> {
    let kinds = [("full", Covariance::Full), ("diag", Covariance::Diagonal), ("tied", Covariance::Tied)];
    choose("covariance_type", word, &kinds)
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Parameters {
    components: usize,
    covariance: String,
    regularisation: f32,
    max_iterations: usize,
    tolerance: f32,
    kmeans_iterations: usize,
    seed: u64,
}

impl Parameters {
    fn options(&self) -> Result<Options> {
        let mut options = Options::new(self.components);
        options.covariance = covariance_of(&self.covariance)?;
        options.regularisation = self.regularisation;
        options.max_iterations = self.max_iterations;
        options.tolerance = self.tolerance;
        options.kmeans_iterations = self.kmeans_iterations;
        options.seed = self.seed;
        Ok(options)
    }
}

/// Of all sets: the weights, the means, the covariances as whole matrices, the iterations, and whether each converged.
#[derive(IntoPyObject)]
pub struct Fitted(Flat<f32>, Flat<f32>, Flat<f32>, Vec<usize>, Vec<bool>);

fn fitted(found: &[Mixture]) -> Fitted {
    Fitted(
        found.iter().flat_map(Mixture::weights).collect(),
        found.iter().flat_map(Mixture::means).collect(),
        Flat(found.iter().map(Mixture::covariances).collect::<Vec<_>>().concat()),
        found.iter().map(Mixture::iterations).collect(),
        found.iter().map(Mixture::converged).collect(),
    )
}

#[pyfunction]
pub fn fit_mixtures(py: Python<'_>, sets: Source<'_>, parameters: Parameters) -> PyResult<Fitted> {
    with_resident(py, &sets, |sets| Ok(fitted(&fit_resident(sets, &parameters.options()?)?)))
}

/// The weights, the means, the covariances as whole matrices, and their kind.
#[derive(FromPyObject)]
pub struct Stored(Vec<f32>, Vec<f32>, Vec<f32>, String);

/// The labels and log densities of all sets, each under its own mixture.
#[pyfunction]
pub fn score_mixtures(py: Python<'_>, sets: Source<'_>, mixtures: Vec<Stored>) -> PyResult<(Flat<u32>, Flat<f32>)> {
    with_resident(py, &sets, |sets| {
        let restore = |Stored(weights, means, covariances, kind): &Stored| {
            Ok(Mixture::new(weights, means, covariances, covariance_of(kind)?)?)
        };
        let mixtures = mixtures.iter().map(restore).collect::<Result<Vec<_>>>()?;
        let scores = score_resident(&mixtures, sets)?;
        Ok((Flat(scores.labels.to_vec()?), Flat(scores.log_densities.to_vec()?)))
    })
}
