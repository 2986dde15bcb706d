//! Dividing groups of spikes into clusters.

use numpy::{PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use spikecube_synapse::split::{self, MixtureOptions, SplitOptions, SplitTest};

use crate::{
    array::Device,
    call::{Flat, choose, run},
};

/// For each group, the points of each of its clusters.
#[pyfunction]
pub fn split_groups(
    py: Python<'_>,
    device: &Device,
    groups: Vec<PyReadonlyArray2<'_, f32>>,
    dimensions: usize,
    test: &str,
    significance: f32,
    min_cluster_size: usize,
) -> PyResult<Vec<Vec<Flat<u32>>>> {
    let groups = groups.iter().map(PyReadonlyArray2::as_slice).collect::<Result<Vec<_>, _>>()?;
    let tests = [("dip", SplitTest::Dip), ("hdbscan", SplitTest::Hdbscan), ("both", SplitTest::Both)];
    run(py, || {
        let mut options = SplitOptions::default();
        options.test = choose("test", test, &tests)?;
        options.significance = significance;
        options.min_cluster_size = min_cluster_size;
        let found = split::split_groups(&device.0, &groups, dimensions, &options)?;
        Ok(found.into_iter().map(|clusters| clusters.into_iter().map(Flat).collect()).collect())
    })
}

/// The points of the second part, if there are two.
#[pyfunction]
pub fn split_mixture(
    py: Python<'_>,
    points: PyReadonlyArray2<'_, f32>,
    distance: f32,
    share: f32,
    evidence: f32,
    amplitude_spread: f32,
) -> PyResult<Option<Flat<u32>>> {
    let members = Vec::from_iter(0..points.shape()[0] as u32);
    let dimensions = points.shape()[1];
    let points = points.as_slice()?;
    let mut options = MixtureOptions::default();
    options.distance = distance;
    options.share = share;
    options.evidence = evidence;
    options.amplitude_spread = amplitude_spread;
    run(py, || Ok(split::split_mixture(points, dimensions, &members, &options)?.map(|[_, second]| Flat(second))))
}
