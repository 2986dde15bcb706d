//! The evidence for merging units, their metrics, and the comparison of sortings. All of it runs on the host.

use std::collections::BTreeMap;

use numpy::{PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use spikecube_model::Sorting;
use spikecube_synapse::{
    curate::{break_a_refractory_period, share_a_refractory_period},
    merge,
    metrics::{self, Measures, Quality, Train},
};

use crate::call::{Flat, run};

pub type Times<'py> = PyReadonlyArray1<'py, u64>;

/// The lag and the cosine of two `[channel, sample]` waveforms of one shape.
#[pyfunction]
pub fn compare_waveforms(
    py: Python<'_>,
    a: PyReadonlyArray2<'_, f32>,
    b: PyReadonlyArray2<'_, f32>,
    max_lag: isize,
) -> PyResult<(isize, f32)> {
    let channels = Vec::from_iter(0..a.shape()[0] as u32);
    let (a, b) = (a.as_slice()?, b.as_slice()?);
    run(py, || {
        let likeness = merge::compare_waveforms((&channels, a), (&channels, b), -max_lag..=max_lag)?;
        Ok((likeness.lag, likeness.cosine()))
    })
}

/// Whether two trains share a refractory period, and whether they break one.
#[pyfunction]
pub fn refractory_verdicts(
    py: Python<'_>,
    a: Times<'_>,
    b: Times<'_>,
    sample_rate: f64,
    refractory_ms: f64,
) -> PyResult<(bool, bool)> {
    let (a, b) = (a.as_slice()?, b.as_slice()?);
    run(py, || {
        let share = share_a_refractory_period(a, b, sample_rate, refractory_ms)?;
        Ok((share, break_a_refractory_period(a, b, sample_rate, refractory_ms)?))
    })
}

#[pyfunction]
pub fn count_pairs(py: Python<'_>, a: Times<'_>, b: Times<'_>, gap: i64) -> PyResult<u64> {
    let (a, b) = (a.as_slice()?, b.as_slice()?);
    run(py, || Ok(merge::count_pairs(a, b, -gap..=gap)?))
}

#[pyfunction]
pub fn without_duplicates(py: Python<'_>, train: Times<'_>, gap: u64) -> PyResult<Flat<bool>> {
    let train = train.as_slice()?;
    run(py, || Ok(Flat(merge::without_duplicates(train, gap)?)))
}

#[pyfunction]
pub fn quality(
    train: Times<'_>,
    span: (u64, u64),
    sample_rate: f64,
    amplitudes: Option<PyReadonlyArray1<'_, f32>>,
    depths_um: Option<PyReadonlyArray1<'_, f32>>,
    snr: Option<f64>,
    censored_ms: f64,
) -> PyResult<Vec<(&'static str, f64)>> {
    let mut measures = Measures::default();
    measures.amplitudes = amplitudes.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
    measures.depths_um = depths_um.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
    measures.snr = snr;
    measures.censored_ms = censored_ms;
    let times = train.as_slice()?;
    run(train.py(), || Ok(Quality::of(&Train::new(times, span.0..span.1, sample_rate)?, &measures)?.columns()))
}

/// The isolation's metrics, as a dict.
#[derive(IntoPyObject)]
pub struct Isolation {
    isolation_distance: f64,
    l_ratio: f64,
    d_prime: f64,
}

#[pyfunction]
pub fn isolation(
    py: Python<'_>,
    own: PyReadonlyArray2<'_, f32>,
    others: PyReadonlyArray2<'_, f32>,
) -> PyResult<Isolation> {
    let dimensions = own.shape()[1];
    let (own, others) = (own.as_slice()?, others.as_slice()?);
    run(py, || {
        let metrics::Isolation { isolation_distance, l_ratio, d_prime, .. } =
            metrics::isolation(own, others, dimensions)?;
        Ok(Isolation { isolation_distance, l_ratio, d_prime })
    })
}

#[pyfunction]
pub fn correlogram(
    py: Python<'_>,
    train: Times<'_>,
    other: Option<Times<'_>>,
    sample_rate: f64,
    window_ms: f64,
    bin_ms: f64,
) -> PyResult<Flat<u64>> {
    let train = train.as_slice()?;
    let other = other.as_ref().map(Times::as_slice).transpose()?;
    run(py, || {
        let of = |times| Train::new(times, 0..u64::MAX, sample_rate);
        Ok(Flat(match other {
            Some(other) => of(train)?.correlogram(&of(other)?, window_ms, bin_ms)?,
            None => of(train)?.autocorrelogram(window_ms, bin_ms)?,
        }))
    })
}

/// The fields of Python's `Comparison`, as a dict.
#[derive(IntoPyObject)]
pub struct Comparison {
    paired: BTreeMap<u32, Option<u32>>,
    accuracy: BTreeMap<u32, f64>,
    well_detected: Vec<u32>,
    false_positive: Vec<u32>,
    redundant: Vec<u32>,
    over_merged: Vec<u32>,
}

type Spikes<'py> = (Times<'py>, PyReadonlyArray1<'py, u32>);

#[pyfunction]
pub fn compare_sortings(
    py: Python<'_>,
    truth: Spikes<'_>,
    found: Spikes<'_>,
    sample_rate: f64,
) -> PyResult<Comparison> {
    let truth = (truth.0.to_vec()?, truth.1.to_vec()?);
    let found = (found.0.to_vec()?, found.1.to_vec()?);
    run(py, || {
        let sorting = |(times, units)| Sorting::new(sample_rate, times, units);
        let score = metrics::compare(&sorting(truth)?, &sorting(found)?)?;
        Ok(Comparison {
            paired: score.true_units.iter().map(|unit| (unit.unit, unit.paired)).collect(),
            accuracy: score.true_units.iter().map(|unit| (unit.unit, unit.accuracy)).collect(),
            well_detected: score.well_detected,
            false_positive: score.false_positive,
            redundant: score.redundant,
            over_merged: score.over_merged,
        })
    })
}
