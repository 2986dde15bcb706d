//! What a sort has learnt: fitting it, storing it, and applying it.

use std::{collections::BTreeMap, path::PathBuf};

use pyo3::prelude::*;
use spikecube_io::sort_model;
use spikecube_model::SortModel;

use crate::{
    call::{Flat, reworded, run},
    motion::{Grid, grid_of},
    sort::{Job, Outcome},
};

#[pyclass(frozen, module = "spikecube._native")]
pub struct Model(pub SortModel);

/// A template's unit, its columns of the recording, and its `[channel, sample]` mean.
type Template = (Option<u32>, Vec<usize>, Flat<f32>);

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, folder: PathBuf) -> PyResult<Self> {
        run(py, || Ok(Self(sort_model::read(folder)?)))
    }

    fn save(&self, py: Python<'_>, folder: PathBuf) -> PyResult<()> {
        run(py, || Ok(sort_model::write(folder, &self.0)?))
    }

    #[getter]
    fn sample_rate(&self) -> f64 {
        self.0.preprocessing.sample_rate
    }

    #[getter]
    fn before(&self) -> usize {
        self.0.preprocessing.before
    }

    fn templates(&self) -> Vec<Template> {
        let column = |&channel: &u32| self.0.preprocessing.channels[channel as usize].column;
        let list = self.0.templates.list.iter();
        list.map(|own| (own.unit, own.channels.iter().map(column).collect(), Flat(own.mean.clone()))).collect()
    }

    fn motion(&self) -> BTreeMap<u32, Grid> {
        self.0.motion.shanks.iter().map(|(&shank, motion)| (shank, grid_of(motion))).collect()
    }
}

/// The model, and the warnings.
#[pyfunction]
pub fn fit(job: Job<'_>, progress: Option<Py<PyAny>>) -> PyResult<(Model, Vec<String>)> {
    job.run(progress, |job| {
        let fitted = spikecube_sorter::fit(job.source, job.device, &job.options, job.observer)?;
        let warnings = job.origin.warnings.into_iter().chain(fitted.warnings.iter().map(ToString::to_string));
        let warnings = warnings.map(reworded).collect();
        Ok((Model(fitted.value), warnings))
    })
}

#[pyfunction]
pub fn apply(model: &Model, job: Job<'_>, progress: Option<Py<PyAny>>) -> PyResult<Outcome> {
    job.run(progress, |job| {
        let sorted = spikecube_sorter::apply(&model.0, job.source, job.device, &job.options, job.observer)?;
        Ok(job.outcome(sorted))
    })
}
