//! Measures of a mean waveform.

use numpy::PyReadonlyArray2;
use pyo3::prelude::*;
use spikecube_synapse::measures::{Options, measure};

use crate::call::run;

#[pyfunction]
pub fn waveform_measures(
    py: Python<'_>,
    template: PyReadonlyArray2<'_, f32>,
    positions: Vec<[f64; 2]>,
    sample_rate: f64,
    upsampling: usize,
    recovery_ms: f64,
    spread_threshold: f64,
    spread_smoothing_um: f64,
) -> PyResult<Vec<(&'static str, f64)>> {
    let mut options = Options::default();
    options.upsampling = upsampling;
    options.recovery_ms = recovery_ms;
    options.spread_threshold = spread_threshold;
    options.spread_smoothing_um = spread_smoothing_um;
    let template = template.as_slice()?;
    let found = run(py, || Ok(measure(template, &positions, sample_rate, &options)?))?;
    Ok(vec![
        ("peak_to_trough_duration", found.peak_to_trough_duration),
        ("trough_half_width", found.trough_half_width),
        ("peak_half_width", found.peak_half_width),
        ("repolarization_slope", found.repolarization_slope),
        ("recovery_slope", found.recovery_slope),
        ("spread", found.spread),
        ("velocity_above", found.velocity_above),
        ("velocity_below", found.velocity_below),
    ])
}
