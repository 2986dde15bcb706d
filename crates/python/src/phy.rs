//! Phy folders, of any sorter.

use std::{collections::BTreeMap, path::PathBuf};

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3};
use pyo3::prelude::*;
use spikecube_io::{
    OutputFolder,
    phy::{self, Export, Label, Unit},
};
use spikecube_model::Source;

use crate::{
    call::{Flat, choose, reworded, run},
    matching::sparse,
    recording::Files,
};

/// A sorter's result, as a dict.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Found<'py> {
    samples: PyReadonlyArray1<'py, u64>,
    units: PyReadonlyArray1<'py, u32>,
    templates: PyReadonlyArray3<'py, f32>,
    before: usize,
    labels: Vec<String>,
    amplitudes: Option<PyReadonlyArray1<'py, f32>>,
    positions: Option<PyReadonlyArray2<'py, f32>>,
    metrics: Vec<(String, Vec<f64>)>,
}

/// Gives the warnings. Python has checked that there is a label for each template, and that positions are pairs.
#[pyfunction]
pub fn write_phy(
    py: Python<'_>,
    folder: PathBuf,
    recording: &Files,
    found: Found<'_>,
    overwrite: bool,
) -> PyResult<Vec<String>> {
    let recording = &recording.0;
    let templates = sparse(&found.templates);
    let samples = found.samples.as_slice()?;
    let spike_units = found.units.as_slice()?;
    let amplitudes = found.amplitudes.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
    let positions = found.positions.as_ref().map(PyReadonlyArray2::as_slice).transpose()?;
    let Found { before, labels, metrics, .. } = &found;
    run(py, || {
        let verdicts = [Label::Good, Label::Mua, Label::Noise].map(|label| (label.as_str(), label));
        let mut units = Vec::new();
        for (template, label) in templates.into_iter().zip(labels) {
            units.push(Unit::new(template.channels, template.waveform, choose("a label", label, &verdicts)?));
        }
        let output = OutputFolder::claim(&folder, overwrite)?;
        let mut export = Export::new(recording.info(), samples, spike_units, &units);
        export.template_peak = Some(*before);
        export.amplitudes = amplitudes;
        export.spike_positions = positions.map(|flat| flat.as_chunks().0);
        export.columns = metrics.iter().map(|(name, values)| (name.as_str(), values.as_slice())).collect();
        export.data_files = recording.data_files();
        export.data_offset = recording.data_offset();
        export.final_folder = Some(output.path());
        let mut warnings = phy::write(output.staging_dir(), &export, None)?;
        recording.timeline().write(output.staging_dir(), samples)?;
        warnings.extend(output.commit()?);
        Ok(warnings.into_iter().map(reworded).collect())
    })
}

/// What a folder holds, as a dict.
#[derive(IntoPyObject)]
pub struct Held {
    sample_rate: f64,
    samples: Flat<u64>,
    units: Flat<u32>,
    amplitudes: Option<Flat<f32>>,
    positions: Option<Flat<f32>>,
    spike_templates: Option<Flat<u32>>,
    templates: Option<(Flat<f32>, Vec<usize>)>,
    labels: BTreeMap<u32, String>,
    metrics: BTreeMap<String, BTreeMap<u32, f64>>,
}

#[pyfunction]
pub fn read_phy(py: Python<'_>, folder: PathBuf) -> PyResult<Held> {
    run(py, || {
        let folder = phy::read(folder)?;
        Ok(Held {
            sample_rate: folder.sorting.sample_rate(),
            samples: Flat(folder.sorting.times().to_vec()),
            units: Flat(folder.sorting.units().to_vec()),
            amplitudes: folder.amplitudes.map(Flat),
            positions: folder.spike_positions.map(|rows| Flat(rows.into_flattened())),
            spike_templates: folder.spike_templates.map(Flat),
            templates: folder.templates.map(|array| (Flat(array.values), array.shape)),
            labels: folder.labels,
            metrics: folder.columns,
        })
    })
}
