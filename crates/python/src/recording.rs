//! Recordings that spikecube reads itself, and those whose samples Python supplies.

use std::path::{Path, PathBuf};

use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::{exceptions::PyValueError, prelude::*};
use spikecube_io::{Options, OtherFormat, Recording, Run, Segment, Timeline};
use spikecube_model::{Probe, Source, SourceInfo};
use spikecube_sorter::Origin;

use crate::call::{Result, run};

/// The keywords that describe a recording and choose among its channels, as a dict.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Described {
    probe: Option<PathBuf>,
    stream: Option<String>,
    sample_rate: Option<f64>,
    channels: Option<usize>,
    dtype: Option<String>,
    uv_per_bit: Option<f64>,
    offset: Option<u64>,
    bad_channels: Vec<usize>,
    shank: Option<u32>,
    tetrodes: bool,
}

impl Described {
    pub fn options(self) -> Result<Options> {
        let mut options = Options::default();
        options.probe = self.probe;
        options.stream = self.stream;
        options.sample_rate = self.sample_rate;
        options.channels = self.channels;
        options.dtype = self.dtype.map(|name| name.parse()).transpose()?;
        options.uv_per_bit = self.uv_per_bit;
        options.offset = self.offset;
        options.bad_channels = self.bad_channels;
        options.shank = self.shank;
        options.tetrodes = self.tetrodes;
        Ok(options)
    }
}

/// A recording that spikecube reads itself.
#[pyclass(frozen, module = "spikecube._native")]
pub struct Files(pub Recording);

#[pymethods]
impl Files {
    #[new]
    fn new(py: Python<'_>, paths: Vec<PathBuf>, described: Described) -> PyResult<Self> {
        run(py, || {
            let recording = Run::open(&paths, &described.options()?)?.into_only()?;
            recording.check_sortable()?;
            Ok(Self(recording))
        })
    }

    /// Opens also what cannot be sorted, such as field potentials.
    #[staticmethod]
    fn for_reading(py: Python<'_>, paths: Vec<PathBuf>, described: Described) -> PyResult<Self> {
        run(py, || Ok(Self(Run::open(&paths, &described.options()?)?.into_only()?)))
    }

    fn facts(&self) -> Facts {
        let info = self.0.info();
        Facts {
            sample_rate: info.sample_rate,
            frames: info.samples,
            stored_channels: info.stored_channels,
            dtype: info.sample_type.to_string(),
            columns: info.channels.clone(),
            probe: info.probe.as_ref().map(|probe| (probe.positions().to_vec(), probe.shanks().to_vec())),
            uv_per_bit: info.uv_per_bit.clone(),
            sample_shifts: info.sample_shifts.clone(),
            files: self.0.data_files().to_vec(),
            warnings: self.0.warnings().to_vec(),
        }
    }

    /// Fills `out` with the bytes of whole frames.
    fn read(&self, py: Python<'_>, first: u64, mut out: PyReadwriteArray1<'_, u8>) -> PyResult<()> {
        let out = out.as_slice_mut()?;
        run(py, || Ok(self.0.read(first, out)?))
    }
}

/// What a recording's files say of it, as a dict.
#[derive(IntoPyObject)]
struct Facts {
    sample_rate: f64,
    frames: u64,
    stored_channels: usize,
    dtype: String,
    columns: Vec<usize>,
    probe: Option<(Vec<[f64; 2]>, Vec<u32>)>,
    uv_per_bit: Option<Vec<f64>>,
    sample_shifts: Option<Vec<f64>>,
    files: Vec<PathBuf>,
    warnings: Vec<String>,
}

/// Each format's name, and the path that its reader takes.
pub fn listed(formats: &[OtherFormat]) -> Vec<(&'static str, PathBuf)> {
    formats.iter().map(|format| (format.name, format.path.clone())).collect()
}

/// The formats of paths that only SpikeInterface opens.
#[pyfunction]
pub fn other_formats(
    py: Python<'_>,
    paths: Vec<PathBuf>,
    described: Described,
) -> PyResult<Option<Vec<(&'static str, PathBuf)>>> {
    run(py, || Ok(OtherFormat::of_all(&paths, &described.options()?).as_deref().map(listed)))
}

/// Frames with no gap among them, as a dict.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Timed {
    file: String,
    frames: u64,
    sample_rate: f64,
    start_s: Option<f64>,
}

/// All that Python knows of a recording, as a dict. The lists of channels have an entry for each of `columns`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Layout {
    sample_rate: f64,
    frames: u64,
    stored_channels: usize,
    columns: Vec<usize>,
    dtype: String,
    boundaries: Vec<u64>,
    probe: Option<(Vec<[f64; 2]>, Vec<u32>)>,
    uv_per_bit: Option<Vec<f64>>,
    sample_shifts: Option<Vec<f64>>,
    segments: Vec<Timed>,
    files: Vec<PathBuf>,
    offset: u64,
    fingerprint: Option<String>,
    warnings: Vec<String>,
}

/// A recording whose frames come from `read(first, frames)`, which gives their bytes and is called from many threads.
#[pyclass(frozen, module = "spikecube._native")]
pub struct Reader {
    pub info: SourceInfo,
    pub origin: Origin,
    read: Py<PyAny>,
}

#[pymethods]
impl Reader {
    #[new]
    fn new(py: Python<'_>, read: Py<PyAny>, layout: Layout) -> PyResult<Self> {
        run(py, || {
            let mut info =
                SourceInfo::new(layout.sample_rate, layout.frames, layout.stored_channels, layout.dtype.parse()?)?;
            info.channels = layout.columns;
            info.probe = layout.probe.map(|(positions, shanks)| Probe::with_shanks(positions, shanks)).transpose()?;
            info.boundaries = layout.boundaries;
            info.uv_per_bit = layout.uv_per_bit;
            info.sample_shifts = layout.sample_shifts;
            let segment = |timed: Timed| {
                let mut segment = Segment::new(timed.file, timed.frames, timed.sample_rate);
                segment.start_s = timed.start_s;
                segment
            };
            let mut origin = Origin::default();
            origin.timeline = Some(Timeline::of_segments(&Vec::from_iter(layout.segments.into_iter().map(segment)))?);
            origin.files = layout.files;
            origin.offset = layout.offset;
            origin.fingerprint = layout.fingerprint;
            origin.warnings = layout.warnings;
            Ok(Self { info, origin, read })
        })
    }

    /// The same frames, as the keywords describe them and choose among them. `name` stands for them in messages.
    fn described(&self, py: Python<'_>, described: Described, name: PathBuf) -> PyResult<Self> {
        let read = self.read.clone_ref(py);
        run(py, || Ok(self.with_options(read, &described.options()?, &name)?))
    }
}

impl Reader {
    pub fn callable(&self, py: Python<'_>) -> Py<PyAny> {
        self.read.clone_ref(py)
    }

    pub fn with_options(&self, read: Py<PyAny>, options: &Options, name: &Path) -> spikecube_io::Result<Self> {
        let mut origin = self.origin.clone();
        let info = options.apply_to(self.info.clone(), name, &mut origin.warnings)?;
        Ok(Self { info, origin, read })
    }

    /// Fills `out`, which has room for just these frames.
    pub fn fill(&self, py: Python<'_>, first: u64, frames: usize, out: &mut [u8]) -> PyResult<()> {
        let block = self.read.bind(py).call1((first, frames))?;
        let block: PyReadonlyArray1<'_, u8> = block.extract()?;
        let bytes = block.as_slice()?;
        if bytes.len() != out.len() {
            return Err(PyValueError::new_err(format!("{} bytes were read, not {}", bytes.len(), out.len())));
        }
        py.detach(|| out.copy_from_slice(bytes));
        Ok(())
    }
}
