//! Motion of the tissue along a shank.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use spikecube_model::{Motion, Probe};
use spikecube_ops::spatial::ChannelMatrix;
use spikecube_synapse::motion::{Interpolator, MotionOptions, MotionRaster};

use crate::{
    array::{Array, with_buffer},
    call::{Flat, run},
};

/// A motion's times, depths and `[time, depth]` displacements.
pub type Grid = (Flat<f64>, Flat<f64>, Flat<f64>);

pub fn grid_of(motion: &Motion) -> Grid {
    (Flat(motion.times_s().to_vec()), Flat(motion.depths_um().to_vec()), Flat(motion.displacement_um().to_vec()))
}

/// Each peak has one of `bins`, which index `times_s`, and one of `depths_um`.
#[pyfunction]
pub fn estimate_motion(
    py: Python<'_>,
    times_s: Vec<f64>,
    extent_um: (f64, f64),
    bins: PyReadonlyArray1<'_, u32>,
    depths_um: PyReadonlyArray1<'_, f64>,
    window_um: f64,
    max_shift_um: f64,
) -> PyResult<Grid> {
    let peaks = bins.as_slice()?.iter().zip(depths_um.as_slice()?);
    let mut options = MotionOptions::default();
    options.window_um = window_um;
    options.max_shift_um = max_shift_um;
    run(py, || {
        let mut raster = MotionRaster::new(times_s, extent_um.0..=extent_um.1)?;
        peaks.for_each(|(&bin, &depth_um)| raster.add(bin as usize, depth_um));
        Ok(grid_of(&raster.estimate(&options)?))
    })
}

#[pyfunction]
pub fn displacement_at(
    py: Python<'_>,
    grid: (Vec<f64>, Vec<f64>, Vec<f64>),
    times_s: PyReadonlyArray1<'_, f64>,
    depths_um: PyReadonlyArray1<'_, f64>,
) -> PyResult<Flat<f64>> {
    let places = times_s.as_slice()?.iter().zip(depths_um.as_slice()?);
    run(py, || {
        let motion = Motion::new(grid.0, grid.1, grid.2)?;
        Ok(places.map(|(&time_s, &depth_um)| motion.at(time_s, depth_um)).collect())
    })
}

/// Python has checked that there is a displacement for each channel of the probe.
#[pyfunction]
pub fn undo_displacement(
    py: Python<'_>,
    traces: &Array,
    probe: (Vec<[f64; 2]>, Vec<u32>),
    displacement_um: Vec<f64>,
    sigma_um: f64,
) -> PyResult<Array> {
    with_buffer!(py, traces, traces => {
        let probe = Probe::with_shanks(probe.0, probe.1)?;
        let rows = Interpolator::new(&probe, sigma_um)?.rows(|channel| displacement_um[channel]);
        Array::of(ChannelMatrix::new(traces.device(), probe.channels(), rows)?.apply(traces)?)
    })
}

#[pyfunction]
pub fn why_untrackable(py: Python<'_>, positions: Vec<[f64; 2]>) -> PyResult<Option<String>> {
    run(py, || Ok(spikecube_synapse::motion::why_untrackable(&Probe::new(positions)?)?))
}
