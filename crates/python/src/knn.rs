//! Exact nearest neighbours.

use numpy::{PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use spikecube_synapse::knn::{Points, nearest};

use crate::{
    array::{Device, Float, Matrix, either},
    call::{Flat, run},
};

/// Rows and distances.
type Found = (Flat<u32>, Flat<f64>);

/// Python has given the queries the type of the points.
#[pyfunction]
pub fn nearest_neighbours(
    device: &Device,
    points: Matrix<'_>,
    queries: &Bound<'_, PyAny>,
    k: usize,
) -> PyResult<Found> {
    either!(Matrix, &points, points => search(device, points, &queries.extract()?, k))
}

fn search<F: Float>(
    device: &Device,
    points: &PyReadonlyArray2<'_, F>,
    queries: &PyReadonlyArray2<'_, F>,
    k: usize,
) -> PyResult<Found> {
    let py = points.py();
    let dimensions = [points.shape()[1], queries.shape()[1]];
    let (points, queries) = (points.as_slice()?, queries.as_slice()?);
    run(py, || {
        let found = nearest(&device.0, Points::new(points, dimensions[0])?, Points::new(queries, dimensions[1])?, k)?;
        Ok((Flat(found.indices), Flat(found.distances)))
    })
}
