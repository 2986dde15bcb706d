//! HDBSCAN. Its inputs are copied, since after Ctrl-C the work outlives the call.

use numpy::{PyArrayMethods, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use spikecube_synapse::hdbscan::{Branch, Clustering, Edge, Options, Points, Selection, cluster};

use crate::{
    array::{Device, Float, Matrix, either},
    call::{Flat, Result, choose, run_aside},
};

/// The estimator's parameters, in the order of its signature.
#[derive(FromPyObject)]
pub struct Parameters(usize, Option<usize>, f64, Option<usize>, String, bool);

impl Parameters {
    fn options(&self) -> Result<Options> {
        let (mut options, methods) =
            (Options::new(self.0), [("eom", Selection::ExcessOfMass), ("leaf", Selection::Leaf)]);
        (options.min_samples, options.cluster_selection_epsilon, options.max_cluster_size) = (self.1, self.2, self.3);
        options.selection = choose("cluster_selection_method", &self.4, &methods)?;
        options.allow_single_cluster = self.5;
        Ok(options)
    }
}

/// Labels, probabilities, persistence, core distances, the spanning tree as rows of two points and a distance, and the
/// condensed tree as rows of parent, child, level and size.
type Fitted = (Flat<i32>, Flat<f64>, Flat<f64>, Flat<f64>, Flat<f64>, Flat<f64>);

#[pyfunction]
pub fn hdbscan(py: Python<'_>, device: &Device, points: Matrix<'_>, parameters: Parameters) -> PyResult<Fitted> {
    let device = device.0.clone();
    let found = either!(Matrix, &points, points => {
        let (dimensions, values) = (points.shape()[1], points.to_vec()?);
        run_aside(py, move || Ok(cluster(&device, Points::new(&values, dimensions)?, &parameters.options()?)?))?
    });
    let row = |edge: &Edge| [edge.points[0].into(), edge.points[1].into(), edge.distance];
    let branch = |branch: &Branch| [branch.parent as f64, branch.child as f64, branch.lambda, branch.size as f64];
    Ok((
        Flat(found.labels().to_vec()),
        Flat(found.probabilities().to_vec()),
        Flat(found.persistence()),
        Flat(found.core_distances().to_vec()),
        found.spanning_tree().iter().flat_map(row).collect(),
        found.condensed_tree().iter().flat_map(branch).collect(),
    ))
}

/// Labels and probabilities. The clustering is restored from its tree, so that the estimator holds only arrays.
#[pyfunction]
pub fn hdbscan_predict(
    device: &Device,
    fitted: Matrix<'_>,
    new: &Bound<'_, PyAny>,
    tree: PyReadonlyArray2<'_, f64>,
    core_distances: Vec<f64>,
    parameters: Parameters,
) -> PyResult<(Flat<i32>, Flat<f64>)> {
    let edge = |row: &[f64; 3]| Edge { points: [row[0] as u32, row[1] as u32], distance: row[2] };
    let edges: Vec<Edge> = tree.as_slice()?.as_chunks::<3>().0.iter().map(edge).collect();
    let restore = move || Ok(Clustering::from_tree(&edges, &core_distances, &parameters.options()?)?);
    either!(Matrix, &fitted, fitted => predict(device.0.clone(), fitted, &new.extract()?, restore))
}

fn predict<F: Float>(
    device: spikecube_core::Device,
    fitted: &PyReadonlyArray2<'_, F>,
    new: &PyReadonlyArray2<'_, F>,
    restore: impl FnOnce() -> Result<Clustering> + Send + 'static,
) -> PyResult<(Flat<i32>, Flat<f64>)> {
    let (py, dimensions) = (fitted.py(), [fitted.shape()[1], new.shape()[1]]);
    let (fitted, new) = (fitted.to_vec()?, new.to_vec()?);
    run_aside(py, move || {
        let (fitted, new) = (Points::new(&fitted, dimensions[0])?, Points::new(&new, dimensions[1])?);
        let found = restore()?.predict(&device, fitted, new)?;
        Ok((Flat(found.labels), Flat(found.probabilities)))
    })
}
