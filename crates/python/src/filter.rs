//! Operations from traces to traces.

use std::sync::Mutex;

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use spikecube_core::{Buffer, Error};
use spikecube_ops::{
    filter::{self, Band, Edge, Fir, Sos, Start, ToneFilter, ZeroPhase},
    resample::{Decimator, FractionalDelay, Resampler},
    spatial::CommonReference,
    template::TemplateFilter,
};

use crate::{
    array::{Array, Data, Float, either, with_buffer},
    call::{Flat, Result, choose, lock, run},
};

type Sections = Vec<[f64; 6]>;

fn edge_of(word: &str) -> Result<Edge> {
    use Edge::*;
    let edges =
        [("zero", Zero), ("nearest", Nearest), ("symmetric", Symmetric), ("even", Even), ("odd", Odd), ("wrap", Wrap)];
    choose("edge", word, &edges)
}

/// Python has checked that a band has two cutoffs, and repeats the one of any other filter.
#[pyfunction]
pub fn design(
    py: Python<'_>,
    family: &str,
    order: usize,
    ripple_db: f64,
    kind: &str,
    cutoffs: (f64, f64),
    rate: f64,
) -> PyResult<Sections> {
    let (low, high) = cutoffs;
    let bands = [
        ("lowpass", Band::LowPass(low)),
        ("highpass", Band::HighPass(low)),
        ("bandpass", Band::BandPass(low, high)),
        ("bandstop", Band::BandStop(low, high)),
    ];
    run(py, || {
        let band = choose("kind", kind, &bands)?;
        let sos = match family {
            "cheby1" => Sos::chebyshev1(order, ripple_db, band, rate),
            "bessel" => Sos::bessel(order, band, rate),
            _ => Sos::butterworth(order, band, rate),
        };
        Ok(sos?.sections().to_vec())
    })
}

#[pyfunction]
pub fn notch(py: Python<'_>, frequency: f64, quality: f64, rate: f64) -> PyResult<Sections> {
    run(py, || Ok(Sos::notch(frequency, quality, rate)?.sections().to_vec()))
}

#[pyfunction]
pub fn zero_phase(py: Python<'_>, traces: &Array, sos: Sections, edge: &str, padding: usize) -> PyResult<Array> {
    with_buffer!(py, traces, traces => {
        let filter = ZeroPhase::new(traces.device(), &Sos::from_sections(&sos)?)?;
        Array::of(filter.with_padding(edge_of(edge)?, padding)?.apply(traces)?)
    })
}

enum Stream {
    F32(filter::Causal<f32>),
    F64(filter::Causal<f64>),
}

/// A causal filter, on the device and in the type of its first chunk.
#[pyclass(frozen, module = "spikecube._native")]
pub struct Causal(Mutex<Stream>);

#[pymethods]
impl Causal {
    #[new]
    fn new(py: Python<'_>, first: &Array, sos: Sections, steady: bool) -> PyResult<Self> {
        run(py, || {
            let (sos, start) = (Sos::from_sections(&sos)?, if steady { Start::Steady } else { Start::Rest });
            Ok(Self(Mutex::new(match &*first.data()? {
                Data::F32(first) => Stream::F32(filter::Causal::new(first.device(), &sos, start)?),
                Data::F64(first) => Stream::F64(filter::Causal::new(first.device(), &sos, start)?),
            })))
        })
    }

    fn apply(&self, py: Python<'_>, traces: &Array) -> PyResult<Array> {
        run(py, || match (&mut *lock(&self.0), &*traces.data()?) {
            (Stream::F32(filter), Data::F32(traces)) => Array::of(filter.apply(traces)?),
            (Stream::F64(filter), Data::F64(traces)) => Array::of(filter.apply(traces)?),
            _ => Err(Error::Invalid("this chunk has another dtype than the first: keep to one".into()).into()),
        })
    }
}

#[pyfunction]
pub fn fir(py: Python<'_>, traces: &Array, taps: Vec<f64>, centre: usize, flip: bool, edge: &str) -> PyResult<Array> {
    with_buffer!(py, traces, traces => {
        let prepare = if flip { Fir::convolution } else { Fir::correlation };
        Array::of(prepare(traces.device(), &taps, centre)?.with_edge(edge_of(edge)?).apply(traces)?)
    })
}

#[pyfunction]
pub fn gaussian(py: Python<'_>, traces: &Array, sigma: f64, edge: &str) -> PyResult<Array> {
    with_buffer!(py, traces, traces => {
        Array::of(Fir::gaussian(traces.device(), sigma)?.with_edge(edge_of(edge)?).apply(traces)?)
    })
}

#[pyfunction]
pub fn median(py: Python<'_>, traces: &Array, window: usize, edge: &str) -> PyResult<Array> {
    with_buffer!(py, traces, traces => Array::of(filter::running_median(traces, window, edge_of(edge)?)?))
}

#[pyfunction]
pub fn teager_kaiser(py: Python<'_>, traces: &Array, lag: usize, edge: &str) -> PyResult<Array> {
    with_buffer!(py, traces, traces => Array::of(filter::teager_kaiser(traces, lag, edge_of(edge)?)?))
}

#[pyfunction]
pub fn reference(
    py: Python<'_>,
    traces: &Array,
    operator: &str,
    groups: Vec<usize>,
    masked: Vec<usize>,
    overwrite: bool,
) -> PyResult<Array> {
    run(py, || {
        let is_median = choose("operator", operator, &[("median", true), ("average", false)])?;
        if !overwrite {
            return either!(Data, &*traces.data()?, traces => {
                Array::of(reference_for(traces, is_median, &groups, &masked)?.referenced(traces)?)
            });
        }
        let (referenced, ()) = traces.changed(overwrite, |data| {
            either!(Data, data, traces => Ok(reference_for(traces, is_median, &groups, &masked)?.apply(traces)?))
        })?;
        Ok(referenced)
    })
}

fn reference_for<F: Float>(
    traces: &Buffer<F, 2>,
    is_median: bool,
    groups: &[usize],
    masked: &[usize],
) -> Result<CommonReference<F>> {
    let prepare = if is_median { CommonReference::median } else { CommonReference::average };
    Ok(prepare(traces.device(), groups, masked)?)
}

#[pyfunction]
pub fn resample(
    py: Python<'_>,
    traces: &Array,
    up: usize,
    down: usize,
    taps: Option<Vec<f64>>,
    edge: &str,
) -> PyResult<Array> {
    with_buffer!(py, traces, traces => {
        let resampler = match &taps {
            Some(taps) => Resampler::from_taps(traces.device(), up, down, taps),
            None => Resampler::new(traces.device(), up, down),
        };
        Array::of(resampler?.with_edge(edge_of(edge)?).apply(traces)?)
    })
}

#[pyfunction]
pub fn decimate(py: Python<'_>, traces: &Array, factor: usize, kind: &str) -> PyResult<Array> {
    with_buffer!(py, traces, traces => {
        let is_recursive = choose("kind", kind, &[("iir", true), ("fir", false)])?;
        let prepare = if is_recursive { Decimator::iir } else { Decimator::fir };
        Array::of(prepare(traces.device(), factor)?.apply(traces)?)
    })
}

#[pyfunction]
pub fn delay(py: Python<'_>, traces: &Array, delays: Vec<f64>, radius: usize, edge: &str) -> PyResult<Array> {
    with_buffer!(py, traces, traces => {
        Array::of(FractionalDelay::new(traces.device(), &delays, radius)?.with_edge(edge_of(edge)?).apply(traces)?)
    })
}

/// The traces without the template, each event's lag, and whether it was fitted.
#[pyfunction]
pub fn subtract_template(
    py: Python<'_>,
    traces: &Array,
    template: PyReadonlyArray2<'_, f64>,
    centre: usize,
    events: PyReadonlyArray1<'_, u32>,
    max_lag: usize,
    scale: bool,
    overwrite: bool,
) -> PyResult<(Array, Flat<i64>, Flat<bool>)> {
    let shape = [template.shape()[0], template.shape()[1]];
    let template = template.as_slice()?;
    let events: Vec<usize> = events.as_slice()?.iter().map(|&event| event as usize).collect();
    run(py, || {
        let (rest, fits) = traces.changed(overwrite, |data| {
            either!(Data, data, traces => {
                let filter = TemplateFilter::new(traces.device(), shape, template, centre)?.with_max_lag(max_lag)?;
                Ok(filter.with_scaling(scale).apply(traces, &events)?)
            })
        })?;
        let lags = fits.lags()?;
        let fitted = lags.iter().map(Option::is_some).collect();
        Ok((rest, lags.iter().map(|lag| lag.unwrap_or(0) as i64).collect(), fitted))
    })
}

#[pyfunction]
pub fn subtract_tones(
    py: Python<'_>,
    traces: &Array,
    frequencies_hz: Vec<f64>,
    sample_rate: f64,
    step: usize,
    overwrite: bool,
) -> PyResult<Array> {
    run(py, || {
        let (rest, ()) = traces.changed(overwrite, |data| {
            either!(Data, data, traces => {
                Ok(ToneFilter::new(traces.device(), &frequencies_hz, sample_rate, step)?.apply(traces)?)
            })
        })?;
        Ok(rest)
    })
}

#[pyfunction]
pub fn settling(py: Python<'_>, sos: Sections, tolerance: f64) -> PyResult<usize> {
    run(py, || Ok(Sos::from_sections(&sos)?.settling(tolerance)))
}

#[pyfunction]
pub fn sinc_taps(py: Python<'_>, shift: f64, radius: usize) -> PyResult<Flat<f64>> {
    run(py, || Ok(Flat(spikecube_ops::resample::sinc_taps(shift, radius)?)))
}
