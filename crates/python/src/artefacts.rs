//! Artefacts and bad channels.

use numpy::PyReadonlyArray2;
use pyo3::prelude::*;
use spikecube_core::convert;
use spikecube_synapse::{
    artefacts::{self, ArtefactOptions},
    channels::find_bad_channels,
};

use crate::{
    array::{Array, Data},
    call::{Flat, run},
};

/// The blanked traces, and the start and the end of each stretch.
#[pyfunction]
pub fn blank_artefacts(
    py: Python<'_>,
    raw: &Array,
    filtered: &Array,
    level: f32,
    min_loud_channels: usize,
    padding: usize,
    overwrite: bool,
) -> PyResult<(Array, Flat<i64>)> {
    let mut options = ArtefactOptions::default();
    options.level = level;
    options.min_loud_channels = min_loud_channels;
    options.padding = padding;
    run(py, || {
        let raw = raw.data()?;
        let (rest, blanked) = filtered.changed(overwrite, |filtered| {
            Ok(match (&*raw, filtered) {
                (Data::F32(raw), Data::F32(filtered)) => artefacts::blank_artefacts(raw, filtered, &options)?,
                (Data::F64(raw), Data::F64(filtered)) => artefacts::blank_artefacts(raw, filtered, &options)?,
                (Data::F32(raw), Data::F64(filtered)) => {
                    artefacts::blank_artefacts(&convert(raw)?, filtered, &options)?
                }
                (Data::F64(raw), Data::F32(filtered)) => {
                    artefacts::blank_artefacts(&convert(raw)?, filtered, &options)?
                }
            })
        })?;
        let ends = blanked.to_vec()?.into_iter().flat_map(|stretch| [stretch.start as i64, stretch.end as i64]);
        Ok((rest, ends.collect()))
    })
}

/// Each channel's fault, in words.
#[pyfunction]
pub fn channel_faults(
    py: Python<'_>,
    noise: Vec<f64>,
    at_limit: Vec<bool>,
    covariance: PyReadonlyArray2<'_, f64>,
) -> PyResult<Vec<Option<String>>> {
    let covariance = covariance.as_slice()?;
    run(py, || {
        let faults = find_bad_channels(&noise, &at_limit, covariance)?;
        Ok(faults.iter().map(|fault| fault.as_ref().map(ToString::to_string)).collect())
    })
}
