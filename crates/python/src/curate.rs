//! The rules that label a unit, on the host. Python has checked their numbers.

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use spikecube_model::Matching;
use spikecube_synapse::{
    curate::{self, LabelOptions},
    metrics::Train,
};

use crate::{
    call::{Result, run},
    units::Times,
};

/// The fields of Python's `Evidence`.
#[derive(FromPyObject)]
pub struct Evidence {
    spikes: usize,
    firing_rate: f64,
    violations: u64,
    contamination: f64,
    missed: f64,
    is_artefact: bool,
    absent: f64,
    is_near_an_end: bool,
    confused: f64,
    split: f64,
}

/// The label, its reason, and the estimated accuracy.
#[pyfunction]
pub fn label(
    given: Evidence,
    refractory_ms: f64,
    max_contamination: f64,
    max_missed: f64,
    min_accuracy: f64,
) -> (&'static str, String, f64) {
    let mut evidence = curate::Evidence::default();
    evidence.spikes = given.spikes;
    evidence.firing_rate = given.firing_rate;
    evidence.violations = given.violations;
    evidence.contamination = given.contamination;
    evidence.missed = given.missed;
    evidence.is_artefact = given.is_artefact;
    evidence.absent = given.absent;
    evidence.is_near_an_end = given.is_near_an_end;
    evidence.rivalry.confused = given.confused;
    evidence.rivalry.split = given.split;
    let mut options = LabelOptions::default();
    options.refractory_ms = refractory_ms;
    options.max_contamination = max_contamination;
    options.max_missed = max_missed;
    options.min_accuracy = min_accuracy;
    (curate::label(&evidence, &options).as_str(), evidence.reason(&options), evidence.estimated_accuracy())
}

#[pyfunction]
pub fn missed_fraction(
    py: Python<'_>,
    amplitudes: PyReadonlyArray1<'_, f32>,
    energy: f64,
    min_gain: f64,
    amplitude_spread: f64,
) -> PyResult<f64> {
    let mut matching = Matching::default();
    matching.threshold = min_gain.sqrt();
    matching.amplitude_spread = amplitude_spread;
    let amplitudes = amplitudes.as_slice()?;
    run(py, || Ok(curate::missed_fraction(amplitudes, energy, &matching)))
}

/// The rules take the order and the rate on trust.
fn checked(times: &[u64], sample_rate: f64) -> Result<&[u64]> {
    Train::new(times, 0..u64::MAX, sample_rate)?;
    Ok(times)
}

#[pyfunction]
pub fn keeps_a_clock(py: Python<'_>, train: Times<'_>, sample_rate: f64) -> PyResult<bool> {
    let train = train.as_slice()?;
    run(py, || Ok(curate::keeps_a_clock(checked(train, sample_rate)?, sample_rate)))
}

#[pyfunction]
pub fn lies_at(py: Python<'_>, train: Times<'_>, artefacts: Times<'_>, sample_rate: f64) -> PyResult<bool> {
    let (train, artefacts) = (train.as_slice()?, artefacts.as_slice()?);
    run(py, || Ok(curate::lies_at(checked(train, sample_rate)?, checked(artefacts, sample_rate)?, sample_rate)))
}

#[pyfunction]
pub fn is_wide_and_instant(
    py: Python<'_>,
    waveform: PyReadonlyArray2<'_, f32>,
    extent_um: f64,
    sample_rate: f64,
) -> PyResult<bool> {
    let samples = waveform.shape()[1];
    let waveform = waveform.as_slice()?;
    run(py, || Ok(curate::is_wide_and_instant(waveform, samples, extent_um, sample_rate)))
}
