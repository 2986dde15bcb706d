//! The sorter, on files or on samples that Python supplies.

use std::{io, path::PathBuf, sync::Mutex};

use numpy::PyReadonlyArray1;
use pyo3::{exceptions::PyValueError, prelude::*};
use spikecube_io::Recording;
use spikecube_model::{Error, Probe, Source, SourceInfo};
use spikecube_sorter::{Event, Observer, Options, Origin, Output, Settings, Sorted, sort_to_folder};

use crate::{
    array::Device,
    call::{Failure, Flat, lock, reworded, run},
};

/// Every setting as JSON: the defaults, with those of `changes` in their place.
#[pyfunction]
pub fn settings(changes: &str) -> PyResult<String> {
    let settings = Settings::from_json(changes).map_err(|error| Failure::from(error).0)?;
    serde_json::to_string(&settings).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// A recording that spikecube reads itself.
#[pyclass(frozen, module = "spikecube._native")]
pub struct Files(Recording);

#[pymethods]
impl Files {
    #[new]
    fn new(
        py: Python<'_>,
        paths: Vec<PathBuf>,
        probe: Option<PathBuf>,
        stream: Option<String>,
        sample_rate: Option<f64>,
        channels: Option<usize>,
        dtype: Option<String>,
        uv_per_bit: Option<f64>,
        offset: Option<u64>,
    ) -> PyResult<Self> {
        run(py, || {
            let mut options = spikecube_io::Options::default();
            (options.probe, options.stream, options.sample_rate) = (probe, stream, sample_rate);
            (options.channels, options.uv_per_bit, options.offset) = (channels, uv_per_bit, offset);
            options.dtype = dtype.map(|name| name.parse()).transpose()?;
            let recording = Recording::open(&paths, &options)?;
            recording.check_sortable()?;
            Ok(Self(recording))
        })
    }
}

/// A recording whose frames come from `read(first, frames)`, which gives their bytes and is called from many threads.
#[pyclass(frozen, module = "spikecube._native")]
pub struct Reader {
    info: SourceInfo,
    origin: Origin,
    read: Py<PyAny>,
}

#[pymethods]
impl Reader {
    #[new]
    fn new(
        py: Python<'_>,
        read: Py<PyAny>,
        sample_rate: f64,
        shape: (u64, usize),
        dtype: &str,
        boundaries: Vec<u64>,
        probe: Option<(Vec<[f64; 2]>, Vec<u32>)>,
        uv_per_bit: Option<Vec<f64>>,
        sample_shifts: Option<Vec<f64>>,
        files: (Vec<PathBuf>, u64),
        warnings: Vec<String>,
    ) -> PyResult<Self> {
        run(py, || {
            let mut info = SourceInfo::new(sample_rate, shape.0, shape.1, dtype.parse()?)?;
            info.probe = probe.map(|(positions, shanks)| Probe::with_shanks(positions, shanks)).transpose()?;
            (info.boundaries, info.uv_per_bit, info.sample_shifts) = (boundaries, uv_per_bit, sample_shifts);
            let mut origin = Origin::default();
            ((origin.files, origin.offset), origin.warnings) = (files, warnings);
            Ok(Self { info, origin, read })
        })
    }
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
        let filled = self.1.attempt(|py| {
            let block = self.0.read.bind(py).call1((first, frames))?;
            let block: PyReadonlyArray1<'_, u8> = block.extract()?;
            let bytes = block.as_slice()?;
            if bytes.len() != out.len() {
                return Err(PyValueError::new_err(format!("{} bytes were read, not {}", bytes.len(), out.len())));
            }
            py.detach(|| out.copy_from_slice(bytes));
            Ok(())
        });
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

/// The times of stimuli: a file of them, or each one's onset and duration.
#[derive(FromPyObject)]
pub enum Events {
    File(PathBuf),
    Listed(Vec<[f64; 2]>),
}

impl Events {
    fn read(self) -> spikecube_model::Result<Vec<Event>> {
        match self {
            Self::File(path) => spikecube_io::events::read(path),
            Self::Listed(rows) => {
                Ok(rows.into_iter().map(|[onset_s, duration_s]| Event { onset_s, duration_s }).collect())
            }
        }
    }
}

/// A unit's label, stored column, shank and metrics.
type Unit = (&'static str, usize, u32, Vec<f64>);

/// A result, which reaches Python as a dict.
#[derive(IntoPyObject)]
pub struct Outcome {
    sample_rate: f64,
    times: Flat<u64>,
    spike_units: Flat<u32>,
    units: Vec<Unit>,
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
            units: sorted.units.into_iter().map(unit).collect(),
            metric_names: spikecube_sorter::Unit::metric_names(),
            blanked: sorted.blanked.iter().map(|stretch| (stretch.start, stretch.end)).collect(),
            warnings: sorted.warnings.into_iter().map(reworded).collect(),
            seconds: sorted.seconds,
        }
    }
}

#[pyfunction]
pub fn sort(
    py: Python<'_>,
    recording: Input<'_>,
    device: &Device,
    folder: Option<PathBuf>,
    overwrite: bool,
    settings: &str,
    range_s: (Option<f64>, Option<f64>),
    memory_budget: Option<u64>,
    events: Events,
    progress: Option<Py<PyAny>>,
) -> PyResult<Outcome> {
    let (raised, reading) = (Raised::default(), &mut None);
    let (source, origin): (&dyn Source, _) = match &recording {
        Input::Files(files) => (&files.get().0, Origin::from(&files.get().0)),
        Input::Reader(reader) => (reading.insert(Reading(reader.get(), &raised)), reader.get().origin.clone()),
    };
    let observer = Watching(progress, &raised);
    let outcome = run(py, || {
        let mut options = Options::default();
        ((options.start_s, options.end_s), options.memory_budget) = (range_s, memory_budget);
        options.settings = Settings::from_json(settings)?;
        options.events = events.read()?;
        let sorted = match &folder {
            Some(folder) => {
                let mut output = Output::new(folder);
                (output.overwrite, output.origin) = (overwrite, origin);
                sort_to_folder(source, &output, &device.0, &options, &observer)
            }
            None => spikecube_sorter::sort(source, &device.0, &options, &observer).map(|mut sorted| {
                sorted.warnings = [origin.warnings, sorted.warnings].concat();
                sorted
            }),
        };
        // The process lives on, and other work may want the device's memory. A fault here must not lose the result.
        let _ = device.0.release_memory();
        Ok(Outcome::of(sorted?, source.info()))
    });
    lock(&raised.0).take().map_or(outcome, Err)
}
