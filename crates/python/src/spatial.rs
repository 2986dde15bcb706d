//! Whitening, and other weighted sums of channels.

use numpy::{PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use spikecube_core::{Buffer, Device};
use spikecube_ops::{
    linalg::Covariance,
    spatial::{self, ChannelMatrix, Row, global_whitening, local_whitening},
};

use crate::{
    array::{Array, Float, with_buffer},
    call::{Flat, Result},
    spikes::Near,
};

pub fn covariance_of<F: Float>(traces: &Buffer<F, 2>) -> Result<Covariance<F>> {
    let [channels, samples] = traces.shape();
    let mut covariance = Covariance::new(traces.device(), channels)?;
    covariance.add(traces, 0..samples)?;
    Ok(covariance)
}

fn neighbours_of(near: &Near) -> Result<Vec<Vec<usize>>> {
    let near = near.on(&Device::host())?;
    let row = |channel| near.of(channel).iter().map(|&other| other as usize).collect();
    Ok((0..near.channels()).map(row).collect())
}

/// The whitening matrix, `[channel, channel]`: of each channel's neighbourhood, or of all channels without `near`.
#[pyfunction]
pub fn whitening(py: Python<'_>, traces: &Array, near: Option<&Near>, floor: f64) -> PyResult<Flat<f64>> {
    with_buffer!(py, traces, traces => {
        let channels = traces.shape()[0];
        let covariance = covariance_of(traces)?;
        let rows = match near {
            None => global_whitening(&covariance.matrix()?, channels, floor)?,
            Some(near) => local_whitening(&covariance.matrix()?, &neighbours_of(near)?, floor)?,
        };
        let mut matrix = vec![0.0; channels * channels];
        for (channel, row) in rows.into_iter().enumerate() {
            for (input, weight) in row {
                matrix[channel * channels + input] = weight;
            }
        }
        Ok(Flat(matrix))
    })
}

#[pyfunction]
pub fn mix_channels(py: Python<'_>, traces: &Array, matrix: PyReadonlyArray2<'_, f64>) -> PyResult<Array> {
    let inputs = matrix.shape()[1];
    let sparse = |row: &[f64]| row.iter().copied().enumerate().filter(|&(_, weight)| weight != 0.0).collect();
    let rows: Vec<Row> = matrix.as_slice()?.chunks(inputs.max(1)).map(sparse).collect();
    with_buffer!(py, traces, traces => Array::of(ChannelMatrix::new(traces.device(), inputs, rows)?.apply(traces)?))
}

#[pyfunction]
pub fn laplacian(py: Python<'_>, traces: &Array, near: &Near) -> PyResult<Array> {
    with_buffer!(py, traces, traces => {
        let rows = spatial::laplacian(&neighbours_of(near)?)?;
        Array::of(ChannelMatrix::new(traces.device(), rows.len(), rows)?.apply(traces)?)
    })
}
