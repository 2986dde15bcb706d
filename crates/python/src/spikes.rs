//! Peaks, spikes, snippets and features.

use std::sync::Arc;

use pyo3::prelude::*;
use spikecube_core::{Buffer, Count, Device, Error, gather};
use spikecube_model::Probe;
use spikecube_ops::{
    peaks::{self, Conditions, Peaks, Polarity},
    stats,
};
use spikecube_synapse::{
    Neighbourhoods, Spikes, Window,
    detect::{DetectOptions, MatchedFilter, detect_spikes},
    extract::{ExtractOptions, extract_snippets},
    features::{Basis, BasisFit},
    locate::{LocateOptions, Locator, locate_spikes},
};

use crate::{
    array::{self, Array, Float, PerDevice, with_buffer},
    call::{Flat, Result, choose, run},
    upload::{Indices, reuse_pinned},
};

/// Samples, channels and values.
type Listed = (Flat<u32>, Flat<u32>, Flat<f64>);

/// The arguments of Python's `Neighbourhoods`: positions, shanks, the radius and the most channels.
type Geometry = (Vec<[f64; 2]>, Vec<u32>, f64, usize);

#[pyclass(frozen, module = "spikecube._native")]
pub struct Near {
    geometry: Geometry,
    prepared: PerDevice<Neighbourhoods>,
}

impl Near {
    pub fn on(&self, device: &Device) -> Result<Arc<Neighbourhoods>> {
        let (positions, shanks, radius_um, most) = &self.geometry;
        self.prepared.get(device, || {
            Ok(Neighbourhoods::new(device, &Probe::with_shanks(positions.clone(), shanks.clone())?, *radius_um, *most)?)
        })
    }
}

#[pymethods]
impl Near {
    #[new]
    fn new(geometry: Geometry) -> Self {
        Self { geometry, prepared: PerDevice::empty() }
    }

    fn __getnewargs__(&self) -> (Geometry,) {
        (self.geometry.clone(),)
    }

    fn rows(&self, py: Python<'_>) -> PyResult<Vec<Vec<u32>>> {
        run(py, || {
            let near = self.on(&Device::host())?;
            Ok((0..near.channels()).map(|channel| near.of(channel).to_vec()).collect())
        })
    }
}

/// Spikes on a device, with no spare room.
#[pyclass(frozen, module = "spikecube._native")]
pub struct SpikeList(Spikes);

#[pymethods]
impl SpikeList {
    /// Spikes that must lie within traces of `shape`.
    #[new]
    fn new(
        py: Python<'_>,
        device: &array::Device,
        samples: Indices<'_>,
        channels: Indices<'_>,
        shape: (u64, u64),
    ) -> PyResult<Self> {
        let (samples, channels) = (samples.as_slice()?, channels.as_slice()?);
        run(py, || {
            reuse_pinned(&device.0);
            let samples = samples.upload("samples", &device.0, shape.1)?;
            let channels = channels.upload("channels", &device.0, shape.0)?;
            let count = Count::exactly(&device.0, samples.len())?;
            Ok(Self(Spikes::new(samples, channels, count)?))
        })
    }

    fn __len__(&self) -> usize {
        self.0.count().capacity()
    }

    #[getter]
    fn device(&self) -> array::Device {
        array::Device(self.0.samples().device().clone())
    }

    fn download(&self, py: Python<'_>, channels: bool) -> PyResult<Flat<u32>> {
        let column = if channels { self.0.channels() } else { self.0.samples() };
        run(py, || Ok(Flat(column.to_vec()?)))
    }
}

fn polarity_of(word: &str) -> Result<Polarity> {
    let all = [("negative", Polarity::Negative), ("positive", Polarity::Positive), ("both", Polarity::Both)];
    choose("polarity", word, &all)
}

fn upload<F: Float>(beside: &Buffer<F, 2>, values: &[f64]) -> Result<Buffer<F, 1>> {
    let values: Vec<F> = values.iter().map(|&value| F::of(value)).collect();
    Ok(Buffer::from_slice(beside.device(), [values.len()], &values)?)
}

fn widened<F: Float>(values: Vec<F>) -> Flat<f64> {
    values.into_iter().map(F::as_f64).collect()
}

fn listed<F: Float>(peaks: &Peaks<F>) -> Result<Listed> {
    let Peaks { samples, channels, values, count, .. } = peaks;
    Ok((Flat(count.take(samples)?), Flat(count.take(channels)?), widened(count.take(values)?)))
}

/// Makes a list, and makes it again with more room until it fits.
fn with_room<T>(
    values: usize,
    make: impl Fn(usize) -> spikecube_core::Result<T>,
    count: impl Fn(&T) -> &Count,
) -> Result<T> {
    let mut capacity = values / 256 + 1024;
    loop {
        let list = make(capacity)?;
        match count(&list).read() {
            Err(Error::Overflow { needed, .. }) if needed > capacity => capacity = needed,
            outcome => return Ok(outcome.map(|_| list)?),
        }
    }
}

#[pyfunction]
pub fn noise_level(py: Python<'_>, traces: &Array) -> PyResult<Flat<f64>> {
    with_buffer!(py, traces, traces => Ok(widened(stats::noise_level(traces)?.to_vec()?)))
}

#[pyfunction]
pub fn candidates(
    py: Python<'_>,
    traces: &Array,
    heights: Vec<f64>,
    polarity: &str,
    range: (usize, usize),
) -> PyResult<Listed> {
    with_buffer!(py, traces, traces => {
        let (heights, polarity) = (upload(traces, &heights)?, polarity_of(polarity)?);
        let find = |capacity| peaks::candidates(traces, &heights, polarity, range.0..range.1, capacity);
        listed(&with_room(traces.len(), find, |peaks| &peaks.count)?)
    })
}

/// The peaks, their prominences and their widths.
#[pyfunction]
pub fn find_peaks(
    py: Python<'_>,
    traces: &Array,
    minima: bool,
    ranges: [(f64, f64); 3],
    distance: usize,
    window: Option<usize>,
    width_depth: f64,
) -> PyResult<(Listed, Flat<f64>, Flat<f64>)> {
    let mut asked = Conditions::default();
    [asked.height, asked.prominence, asked.width] = ranges.map(|(least, most)| least..=most);
    (asked.minima, asked.distance, asked.window, asked.width_depth) = (minima, distance, window, width_depth);
    with_buffer!(py, traces, traces => {
        let find = |capacity| peaks::find_peaks(traces, &asked, capacity);
        let found = with_room(traces.len(), find, |found| &found.peaks.count)?;
        let count = &found.peaks.count;
        Ok((listed(&found.peaks)?, widened(count.take(&found.prominences)?), widened(count.take(&found.widths)?)))
    })
}

#[pyfunction]
pub fn detect(
    py: Python<'_>,
    traces: &Array,
    heights: Vec<f64>,
    near: &Near,
    polarity: &str,
    exclusion: usize,
    range: (usize, usize),
) -> PyResult<(SpikeList, Array)> {
    with_buffer!(py, traces, traces => {
        let (heights, near, polarity) = (upload(traces, &heights)?, near.on(traces.device())?, polarity_of(polarity)?);
        let find = |capacity| {
            let mut options = DetectOptions::default();
            (options.polarity, options.exclusion, options.capacity) = (polarity, exclusion, capacity);
            detect_spikes(traces, &heights, &near, range.0..range.1, &options)
        };
        let found = with_room(traces.len(), find, |found| found.spikes.count())?;
        // Later operations give a row for each entry that a list has room for, so the spare room is cut off.
        let len = found.spikes.count().read()?;
        let real = Buffer::from_slice(traces.device(), [len], &Vec::from_iter(0..len as u32))?;
        let samples = gather(found.spikes.samples(), &real)?;
        let channels = gather(found.spikes.channels(), &real)?;
        let spikes = Spikes::new(samples, channels, Count::exactly(traces.device(), len)?)?;
        Ok((SpikeList(spikes), Array::of(gather(&found.values, &real)?.reshape([1, len])?)?))
    })
}

/// A row for every spike, the kept ones first, and which those are.
#[pyfunction]
pub fn snippets(
    py: Python<'_>,
    traces: &Array,
    spikes: &SpikeList,
    near: &Near,
    window: (usize, usize),
    align: bool,
    radius: usize,
    subtract_mean: bool,
) -> PyResult<(Array, Flat<i64>)> {
    let mut options = ExtractOptions::default();
    (options.align, options.radius, options.subtract_mean) = (align, radius, subtract_mean);
    with_buffer!(py, traces, traces => {
        let near = near.on(traces.device())?;
        let found = extract_snippets(traces, &spikes.0, &near, Window::new(window.0, window.1)?, &options)?;
        let count = &found.kept.count;
        // Made while the device works, since as a rule all are kept and no list need be downloaded.
        array::start(traces.device());
        let mut kept = Vec::from_iter(0..count.capacity() as i64);
        if count.read()? < kept.len() {
            kept.clear();
            kept.extend(count.take(&found.kept.indices)?.into_iter().map(i64::from));
        }
        Ok((Array::of(found.values)?, Flat(kept)))
    })
}

#[pyfunction]
pub fn fit_basis(
    py: Python<'_>,
    traces: &Array,
    spikes: &SpikeList,
    window: (usize, usize),
    components: usize,
) -> PyResult<Flat<f64>> {
    with_buffer!(py, traces, traces => {
        let mut fit = BasisFit::new(Window::new(window.0, window.1)?);
        fit.add(traces, &spikes.0)?;
        Ok(Flat(fit.finish::<f64>(&Device::host(), components)?.components().to_vec()))
    })
}

#[pyfunction]
pub fn features(
    py: Python<'_>,
    traces: &Array,
    spikes: &SpikeList,
    near: &Near,
    window: (usize, usize),
    components: Vec<f64>,
) -> PyResult<Array> {
    with_buffer!(py, traces, traces => {
        let near = near.on(traces.device())?;
        let basis = Basis::new(traces.device(), Window::new(window.0, window.1)?, &components)?;
        Array::of(basis.transform(traces, &spikes.0, &near)?)
    })
}

/// Rows of x, y, z and amplitude.
#[pyfunction]
pub fn localize(
    py: Python<'_>,
    features: &Array,
    shape: [usize; 3],
    spikes: &SpikeList,
    near: &Near,
    method: &str,
) -> PyResult<Flat<f32>> {
    let methods = [("point_source", Locator::PointSource), ("centre_of_mass", Locator::CentreOfMass)];
    with_buffer!(py, features, features => {
        let mut options = LocateOptions::default();
        options.locator = choose("method", method, &methods)?;
        let near = near.on(features.device())?;
        let rows = Buffer::from_slice(features.device(), [shape[0]], &Vec::from_iter(0..shape[0] as u32))?;
        let features = gather(features, &rows)?.reshape(shape)?;
        Ok(Flat(locate_spikes(&features, &spikes.0, &near, &options)?.to_vec()?))
    })
}

#[pyfunction]
pub fn matched_filter(
    py: Python<'_>,
    traces: &Array,
    probe: (Vec<[f64; 2]>, Vec<u32>),
    waveform: Vec<f64>,
    centre: usize,
    sizes_um: Vec<f64>,
) -> PyResult<Array> {
    with_buffer!(py, traces, traces => {
        let probe = Probe::with_shanks(probe.0, probe.1)?;
        Array::of(MatchedFilter::new(traces.device(), &probe, &waveform, centre, &sizes_um)?.apply(traces)?)
    })
}
