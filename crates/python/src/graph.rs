//! Clustering of a nearest-neighbour graph.

use pyo3::prelude::*;
use spikecube_synapse::graph::{Clustering, Options, cluster_sets};

use crate::{
    array::Device,
    call::Flat,
    point_sets::{Blocks, with_sets},
};

/// The labels, the modularity, the subsample's rows and labels, the iterations, and whether it converged.
#[derive(IntoPyObject)]
pub struct Found(Flat<i32>, f64, Flat<i64>, Flat<i32>, usize, bool);

fn found(clustering: Clustering) -> Found {
    let signed = |labels: &[u32]| labels.iter().map(|&label| label as i32).collect();
    Found(
        signed(clustering.labels()),
        clustering.modularity(),
        clustering.subsample().iter().copied().map(i64::from).collect(),
        signed(clustering.subsample_labels()),
        clustering.iterations(),
        clustering.converged(),
    )
}

#[pyfunction]
pub fn cluster_graph(
    py: Python<'_>,
    device: &Device,
    sets: Blocks<'_>,
    initial_clusters: usize,
    neighbours: usize,
    stride: usize,
    resolution: f32,
    max_iterations: usize,
    seed: u64,
) -> PyResult<Vec<Found>> {
    let mut options = Options::default();
    options.initial_clusters = initial_clusters;
    options.neighbours = neighbours;
    options.stride = stride;
    options.resolution = resolution;
    options.max_iterations = max_iterations;
    options.seed = seed;
    with_sets(py, &sets, |sets| Ok(cluster_sets(&device.0, sets, &options)?.into_iter().map(found).collect()))
}
