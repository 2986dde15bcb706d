//! Independent and principal components of channels.

use pyo3::prelude::*;
use spikecube_ops::linalg::{self, Contrast, Ica, IcaOptions, projection};

use crate::{
    array::{Array, with_buffer},
    call::{Flat, choose},
    spatial::covariance_of,
};

/// The mean, the unmixing and mixing matrices, the iterations, and whether it converged.
#[derive(IntoPyObject)]
pub struct Unmixed(Flat<f64>, Flat<f64>, Flat<f64>, usize, bool);

#[pyfunction]
pub fn fast_ica(
    py: Python<'_>,
    traces: &Array,
    components: usize,
    contrast: &str,
    max_iterations: usize,
    tolerance: f64,
    seed: u64,
) -> PyResult<Unmixed> {
    let contrasts = [("logcosh", Contrast::LogCosh), ("exp", Contrast::Exp), ("cube", Contrast::Cube)];
    let mut options = IcaOptions::new(components);
    options.max_iterations = max_iterations;
    options.tolerance = tolerance;
    options.seed = seed;
    with_buffer!(py, traces, traces => {
        options.contrast = choose("contrast", contrast, &contrasts)?;
        let ica = Ica::fit(traces, &options)?;
        Ok(Unmixed(Flat(ica.mean), Flat(ica.unmixing), Flat(ica.mixing), ica.iterations, ica.converged))
    })
}

/// The traces less `mean`, on each row of `basis`.
#[pyfunction]
pub fn project(py: Python<'_>, traces: &Array, basis: Vec<f64>, mean: Vec<f64>) -> PyResult<Array> {
    with_buffer!(py, traces, traces => Array::of(projection(traces.device(), &basis, &mean)?.apply(traces)?))
}

#[pyclass(frozen, module = "spikecube._native")]
pub struct ProbabilisticPca(linalg::ProbabilisticPca);

/// The mean, the components, their variances, the noise's, the loadings and the covariance.
#[derive(IntoPyObject)]
pub struct Parameters(Flat<f64>, Flat<f64>, Flat<f64>, f64, Flat<f64>, Flat<f64>);

#[pymethods]
impl ProbabilisticPca {
    #[new]
    fn new(py: Python<'_>, traces: &Array, components: usize) -> PyResult<Self> {
        with_buffer!(py, traces, traces => Ok(Self(linalg::ProbabilisticPca::fit(&covariance_of(traces)?, components)?)))
    }

    fn parameters(&self) -> Parameters {
        let pca = self.0.pca().clone();
        Parameters(
            Flat(pca.mean),
            Flat(pca.components),
            Flat(pca.variances),
            self.0.noise_variance(),
            Flat(self.0.loadings()),
            Flat(self.0.covariance()),
        )
    }

    fn latents(&self, py: Python<'_>, traces: &Array) -> PyResult<Array> {
        with_buffer!(py, traces, traces => Array::of(self.0.projection(traces.device())?.apply(traces)?))
    }

    fn score(&self, py: Python<'_>, traces: &Array) -> PyResult<f64> {
        with_buffer!(py, traces, traces => Ok(self.0.score(&covariance_of(traces)?)?))
    }
}

/// The mean, the components and their variances.
#[pyfunction]
pub fn pca(py: Python<'_>, traces: &Array, components: usize) -> PyResult<(Flat<f64>, Flat<f64>, Flat<f64>)> {
    with_buffer!(py, traces, traces => {
        let found = linalg::Pca::fit(&covariance_of(traces)?, components)?;
        Ok((Flat(found.mean), Flat(found.components), Flat(found.variances)))
    })
}
