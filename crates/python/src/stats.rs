//! Statistics by channel.

use pyo3::prelude::*;
use spikecube_ops::stats;

use crate::{
    array::{Array, with_buffer},
    call::{Flat, choose},
    spatial::covariance_of,
};

#[derive(Clone, Copy)]
enum Statistic {
    Mean,
    Variance,
    Median,
    Mad,
}

/// One row, with a value for each channel.
#[pyfunction]
pub fn statistic(py: Python<'_>, traces: &Array, name: &str) -> PyResult<Array> {
    use Statistic::*;
    let named = [("mean", Mean), ("variance", Variance), ("median", Median), ("mad", Mad)];
    with_buffer!(py, traces, traces => {
        let values = match choose("statistic", name, &named)? {
            Mean => stats::mean(traces),
            Variance => stats::variance(traces),
            Median => stats::median(traces),
            Mad => stats::mad(traces),
        };
        Array::of(values?.reshape([1, traces.shape()[0]])?)
    })
}

#[pyfunction]
pub fn quantiles(py: Python<'_>, traces: &Array, shares: Vec<f64>) -> PyResult<Array> {
    with_buffer!(py, traces, traces => Array::of(stats::quantiles(traces, &shares)?))
}

#[pyfunction]
pub fn histogram(py: Python<'_>, traces: &Array, bins: usize, low: f64, high: f64) -> PyResult<Flat<u32>> {
    with_buffer!(py, traces, traces => Ok(Flat(stats::histogram(traces, low..=high, bins)?.to_vec()?)))
}

#[pyfunction]
pub fn cross_correlation(
    py: Python<'_>,
    traces: &Array,
    pairs: Vec<(usize, usize)>,
    max_lag: usize,
) -> PyResult<Array> {
    with_buffer!(py, traces, traces => Array::of(stats::cross_correlation(traces, &pairs, max_lag)?))
}

#[pyfunction]
pub fn mean_squares(py: Python<'_>, traces: &Array, cell: usize) -> PyResult<Array> {
    with_buffer!(py, traces, traces => Array::of(stats::mean_squares(traces, cell)?))
}

#[pyfunction]
pub fn lower_quartiles(py: Python<'_>, values: &Array, block: usize) -> PyResult<Array> {
    with_buffer!(py, values, values => Array::of(stats::lower_quartiles(values, block)?))
}

#[pyfunction]
pub fn covariance(py: Python<'_>, traces: &Array) -> PyResult<Flat<f64>> {
    with_buffer!(py, traces, traces => Ok(Flat(covariance_of(traces)?.matrix()?)))
}
