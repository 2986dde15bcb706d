//! The sorter, on files or on samples that Python supplies.

use std::{
    collections::BTreeMap,
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use pyo3::{exceptions::PyValueError, prelude::*};
use spikecube_io::{Run, Stimuli};
use spikecube_model::{Error, Source, SourceInfo};
use spikecube_sorter::{
    Day, Earlier, Event, Observer, Options, Origin, Output, ProbeStep, Settings, Sorted, UnitInFile, sort_to_folder,
};

use crate::{
    array::Device,
    call::{Failure, Flat, Result, lock, reworded, run},
    model::Model,
    recording::{Described, Files, Reader},
};

/// Every setting as JSON: the defaults, with those of `changes` in their place.
#[pyfunction]
pub fn settings(changes: &str) -> PyResult<String> {
    let settings = Settings::from_json(changes).map_err(|error| Failure::from(error).0)?;
    serde_json::to_string(&settings).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// The first exception that Python raised during a sort. It ends the sort, and is then raised as it was.
#[derive(Default)]
struct Raised(Mutex<Option<PyErr>>);

impl Raised {
    /// Whether `call` succeeded. After an exception nothing more is called.
    fn attempt(&self, call: impl FnOnce(Python<'_>) -> PyResult<()>) -> bool {
        if lock(&self.0).is_some() {
            return false;
        }
        let Err(error) = Python::attach(call) else { return true };
        lock(&self.0).get_or_insert(error);
        false
    }
}

struct Reading<'a>(&'a Reader, &'a Raised);

impl Source for Reading<'_> {
    fn info(&self) -> &SourceInfo {
        &self.0.info
    }

    fn read(&self, first: u64, out: &mut [u8]) -> spikecube_model::Result<()> {
        let frames = self.0.info.check_read(first, out.len())?;
        let filled = self.1.attempt(|py| self.0.fill(py, first, frames, out));
        if filled { Ok(()) } else { Err(Error::io("cannot read the recording", io::ErrorKind::Other.into())) }
    }
}

struct Watching<'a>(Option<Py<PyAny>>, &'a Raised);

impl Observer for Watching<'_> {
    fn progress(&self, stage: &str, done: usize, total: usize) {
        if let Some(progress) = &self.0 {
            self.1.attempt(|py| progress.call1(py, (stage, done, total)).map(drop));
        }
    }

    fn should_stop(&self) -> bool {
        !self.1.attempt(|py| py.check_signals())
    }
}

#[derive(FromPyObject)]
pub enum Input<'py> {
    Files(Bound<'py, Files>),
    Reader(Bound<'py, Reader>),
}

/// The times of stimuli: a file of them or a digital input, or each one's onset and duration.
#[derive(FromPyObject)]
pub enum Events {
    File(PathBuf),
    Listed(Vec<[f64; 2]>),
}

impl Events {
    fn read(self) -> spikecube_model::Result<Stimuli> {
        match self {
            Self::File(path) => Stimuli::named(&path),
            Self::Listed(rows) => Ok(Stimuli::Listed(
                rows.into_iter().map(|[onset_s, duration_s]| Event { onset_s, duration_s }).collect(),
            )),
        }
    }
}

/// The model of an earlier day, or its folder.
#[derive(FromPyObject)]
pub enum EarlierModel<'py> {
    Model(Bound<'py, Model>),
    Folder(PathBuf),
}

impl From<EarlierModel<'_>> for Earlier {
    fn from(model: EarlierModel<'_>) -> Self {
        match model {
            EarlierModel::Model(model) => Self::Model(Arc::new(model.get().0.clone())),
            EarlierModel::Folder(folder) => Self::Folder(folder),
        }
    }
}

/// How the units follow an earlier day's, as a dict with a list for each property.
#[derive(IntoPyObject)]
struct Identities {
    identity: Vec<&'static str>,
    identity_candidate: Vec<f64>,
    identity_confidence: Vec<f64>,
}

impl Identities {
    fn of(day: &Day) -> Self {
        let units = || day.units.iter();
        Self {
            identity: units().map(|unit| unit.as_str()).collect(),
            identity_candidate: units().map(|unit| unit.candidate.map_or(f64::NAN, f64::from)).collect(),
            identity_confidence: units().map(|unit| unit.candidate.map_or(f64::NAN, |_| unit.confidence)).collect(),
        }
    }
}

/// Each metric by its name, `[unit, file]`; none of one file.
fn by_file(rows: &[UnitInFile]) -> BTreeMap<&'static str, Vec<f64>> {
    let metric =
        |(at, name): (usize, &'static str)| (name, rows.iter().map(|row: &UnitInFile| row.metrics[at]).collect());
    let changed = ("changed", rows.iter().map(|row| f64::from(row.has_changed)).collect());
    let metrics = UnitInFile::METRICS.into_iter().enumerate().map(metric);
    metrics.chain([changed]).filter(|_| !rows.is_empty()).collect()
}

/// A unit's label, stored column, shank and metrics.
type Unit = (&'static str, usize, u32, Vec<f64>);

/// A result, which reaches Python as a dict.
#[derive(IntoPyObject)]
pub struct Outcome {
    sample_rate: f64,
    times: Flat<u64>,
    spike_units: Flat<u32>,
    unit_ids: Vec<u32>,
    units: Vec<Unit>,
    identities: Option<Identities>,
    by_file: BTreeMap<&'static str, Vec<f64>>,
    metric_names: Vec<&'static str>,
    blanked: Vec<(u64, u64)>,
    warnings: Vec<String>,
    seconds: Vec<(String, f64)>,
}

impl Outcome {
    fn of(sorted: Sorted, info: &SourceInfo) -> Self {
        let unit = |unit: spikecube_sorter::Unit| {
            let shank = info.probe.as_ref().map_or(0, |probe| probe.shanks()[unit.channel]);
            (
                unit.label.as_str(),
                info.channels[unit.channel],
                shank,
                unit.metrics.iter().map(|metric| metric.1).collect(),
            )
        };
        Self {
            sample_rate: info.sample_rate,
            times: Flat(sorted.sorting.times().to_vec()),
            spike_units: Flat(sorted.sorting.units().to_vec()),
            unit_ids: sorted.units.iter().map(|unit| unit.id).collect(),
            identities: sorted.day.as_ref().map(Identities::of),
            by_file: by_file(&sorted.by_file),
            units: sorted.units.into_iter().map(unit).collect(),
            metric_names: spikecube_sorter::Unit::metric_names(),
            blanked: sorted.blanked.iter().map(|stretch| (stretch.start, stretch.end)).collect(),
            warnings: sorted.warnings.into_iter().map(reworded).collect(),
            seconds: sorted.seconds,
        }
    }
}

fn options(settings: &str, range_s: (Option<f64>, Option<f64>), memory_budget: Option<u64>) -> Result<Options> {
    let mut options = Options::default();
    options.settings = Settings::from_json(settings)?;
    (options.start_s, options.end_s) = range_s;
    options.memory_budget = memory_budget;
    Ok(options)
}

/// What `sort`, `fit` and `apply` all take, as a dict.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Job<'py> {
    recording: Input<'py>,
    device: Bound<'py, Device>,
    settings: String,
    range_s: (Option<f64>, Option<f64>),
    memory_budget: Option<u64>,
    events: Events,
}

/// A [`Job`] that is under way.
pub struct Running<'a> {
    pub source: &'a dyn Source,
    pub origin: Origin,
    pub device: &'a spikecube_core::Device,
    pub options: Options,
    pub observer: &'a dyn Observer,
}

impl Running<'_> {
    /// A result that went to no folder, with the warnings of the reading ahead of its own.
    pub fn outcome(self, mut sorted: Sorted) -> Outcome {
        sorted.warnings = [self.origin.warnings, sorted.warnings].concat();
        Outcome::of(sorted, self.source.info())
    }
}

impl Job<'_> {
    /// Does `work` without the GIL. An exception of the recording's reader or of `progress` is raised as it was.
    pub fn run<T: Send>(
        self,
        progress: Option<Py<PyAny>>,
        work: impl FnOnce(Running) -> Result<T> + Send,
    ) -> PyResult<T> {
        let Self { recording, device, settings, range_s, memory_budget, events } = self;
        let (raised, reading) = (Raised::default(), &mut None);
        let (source, mut origin): (&dyn Source, _) = match &recording {
            Input::Files(files) => (&files.get().0, Origin::from(&files.get().0)),
            Input::Reader(reader) => (reading.insert(Reading(reader.get(), &raised)), reader.get().origin.clone()),
        };
        let observer = Watching(progress, &raised);
        let (py, device) = (device.py(), &device.get().0);
        let outcome = run(py, || {
            let mut options = options(&settings, range_s, memory_budget)?;
            options.events = origin.place(&events.read()?, source.info())?;
            let outcome = work(Running { source, origin, device, options, observer: &observer });
            // The process lives on, and other work may want the device's memory. A fault here must not lose the result.
            let _ = device.release_memory();
            outcome
        });
        lock(&raised.0).take().map_or(outcome, Err)
    }
}

#[pyfunction]
pub fn sort(
    job: Job<'_>,
    folder: Option<PathBuf>,
    overwrite: bool,
    model: Option<EarlierModel<'_>>,
    progress: Option<Py<PyAny>>,
) -> PyResult<Outcome> {
    let earlier = model.map(Earlier::from);
    job.run(progress, |mut job| {
        job.options.earlier = earlier;
        let Some(folder) = folder else {
            let sorted = spikecube_sorter::sort(job.source, job.device, &job.options, job.observer)?;
            return Ok(job.outcome(sorted));
        };
        let mut output = Output::new(folder);
        output.overwrite = overwrite;
        output.origin = job.origin;
        let sorted = sort_to_folder(job.source, &output, job.device, &job.options, job.observer)?;
        Ok(Outcome::of(sorted, job.source.info()))
    })
}

/// What became of one probe of a run, as a dict.
#[derive(IntoPyObject)]
pub struct ProbeOutcome {
    name: String,
    warnings: Vec<String>,
    failure: Option<PyErr>,
}

#[pyfunction]
pub fn sort_run(
    py: Python<'_>,
    paths: Vec<PathBuf>,
    described: Described,
    device: &Device,
    folder: PathBuf,
    overwrite: bool,
    settings: &str,
    range_s: (Option<f64>, Option<f64>),
    memory_budget: Option<u64>,
    events: Events,
    model: Option<PathBuf>,
    progress: Option<Py<PyAny>>,
) -> PyResult<Vec<ProbeOutcome>> {
    let raised = Raised::default();
    let observer = Watching(progress, &raised);
    let outcomes = run(py, || {
        let mut options = options(settings, range_s, memory_budget)?;
        options.earlier = model.map(Earlier::Folder);
        let stimuli = events.read()?;
        let probes = Run::open(&paths, &described.options()?)?;
        if probes.probes[0].name.is_empty() {
            let message = "these are not the folders of one SpikeGLX run or Open Ephys session: use spikecube.sort";
            return Err(Error::invalid(message).into());
        }
        let mut output = Output::new(folder);
        output.overwrite = overwrite;
        let mut outcomes = Vec::new();
        spikecube_sorter::sort_run(probes, &output, &stimuli, &device.0, &options, &observer, |name, step| {
            let (warnings, failure) = match step {
                ProbeStep::Sorted(sorted, _) => (sorted.warnings.iter().cloned().map(reworded).collect(), None),
                ProbeStep::Kept(_) => (Vec::new(), None),
                ProbeStep::Failed(error) => (Vec::new(), Some(Failure::from(error).0)),
                _ => return,
            };
            outcomes.push(ProbeOutcome { name: name.into(), warnings, failure });
        })?;
        Ok(outcomes)
    });
    lock(&raised.0).take().map_or(outcomes, Err)
}
