//! k-means.

use pyo3::prelude::*;
use spikecube_core::Buffer;
use spikecube_synapse::kmeans::{Options, ResidentClusters, cluster_resident, predict_resident};

use crate::{
    call::{Flat, run},
    point_sets::{Source, with_resident},
};

/// The labels of all sets, end to end on their device.
#[pyclass(frozen, module = "spikecube._native")]
pub struct Labels(Buffer<u32, 1>);

#[pymethods]
impl Labels {
    fn download(&self, py: Python<'_>) -> PyResult<Flat<u32>> {
        run(py, || Ok(Flat(self.0.to_vec()?)))
    }
}

/// Of all sets: the centres, the labels, the inertias, the iterations, and whether each converged.
#[derive(IntoPyObject)]
pub struct Fitted(Flat<f32>, Labels, Vec<f64>, Vec<usize>, Vec<bool>);

fn fitted(found: ResidentClusters) -> Fitted {
    let sets = || found.sets.iter();
    Fitted(
        sets().flat_map(|set| &set.centres).copied().collect(),
        Labels(found.labels),
        sets().map(|set| set.inertia).collect(),
        sets().map(|set| set.iterations).collect(),
        sets().map(|set| set.converged).collect(),
    )
}

#[pyfunction]
pub fn kmeans(
    py: Python<'_>,
    sets: Source<'_>,
    clusters: usize,
    max_iterations: usize,
    tolerance: f32,
    seed: u64,
) -> PyResult<Fitted> {
    let mut options = Options::new(clusters);
    options.max_iterations = max_iterations;
    options.tolerance = tolerance;
    options.seed = seed;
    with_resident(py, &sets, |sets| Ok(fitted(cluster_resident(sets, &options)?)))
}

/// The clusters about centres that are given.
#[pyfunction]
pub fn nearest_centres(py: Python<'_>, sets: Source<'_>, centres: Vec<f32>) -> PyResult<Fitted> {
    with_resident(py, &sets, |sets| Ok(fitted(predict_resident(sets, &centres)?)))
}
