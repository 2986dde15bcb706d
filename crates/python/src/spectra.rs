//! Power spectra.

use pyo3::prelude::*;
use spikecube_ops::stats::{Detrend, Scaling, Taper, Welch, WelchOptions};

use crate::{
    array::{Array, with_buffer},
    call::{Flat, Result, choose},
};

#[derive(FromPyObject)]
pub enum GivenTaper {
    Named(String),
    Weights(Vec<f64>),
}

impl GivenTaper {
    fn taper(self) -> Result<Taper> {
        let named = [("hann", &Taper::Hann), ("hamming", &Taper::Hamming), ("boxcar", &Taper::Boxcar)];
        match self {
            Self::Named(word) => choose("taper", &word, &named).cloned(),
            Self::Weights(weights) => Ok(Taper::Custom(weights)),
        }
    }
}

/// The frequencies, and each channel's powers.
#[pyfunction]
pub fn welch(
    py: Python<'_>,
    traces: &Array,
    sample_rate: f64,
    segment: usize,
    overlap: Option<usize>,
    fft_length: Option<usize>,
    taper: GivenTaper,
    detrend: &str,
    scaling: &str,
) -> PyResult<(Flat<f64>, Array)> {
    let trends = [("constant", Detrend::Constant), ("linear", Detrend::Linear), ("none", Detrend::None)];
    let scalings = [("density", Scaling::Density), ("spectrum", Scaling::Spectrum)];
    let mut options = WelchOptions::new(sample_rate);
    options.segment = segment;
    options.overlap = overlap;
    options.fft_length = fft_length;
    with_buffer!(py, traces, traces => {
        options.taper = taper.taper()?;
        options.detrend = choose("detrend", detrend, &trends)?;
        options.scaling = choose("scaling", scaling, &scalings)?;
        let welch = Welch::new(traces.device(), &options)?;
        Ok((Flat(welch.frequencies()), Array::of(welch.apply(traces)?)?))
    })
}
