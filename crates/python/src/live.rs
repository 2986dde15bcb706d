//! Finding a model's spikes in frames as they arrive.

use std::sync::Mutex;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use spikecube_model::{SampleType, SortModel};
use spikecube_sorter::live::{self, LiveOptions, LiveSpike};

use crate::{
    array::Device,
    call::{Flat, lock, run},
    model::Model,
};

/// Each spike's sample, unit and amplitude.
type Spikes = (Flat<i64>, Flat<u32>, Flat<f32>);

fn columns(spikes: &[LiveSpike]) -> Spikes {
    (
        spikes.iter().map(|spike| spike.sample as i64).collect(),
        spikes.iter().map(|spike| spike.unit).collect(),
        spikes.iter().map(|spike| spike.amplitude).collect(),
    )
}

/// The fields of Python's `LiveStatus`.
#[derive(IntoPyObject)]
struct Status {
    next_sample: u64,
    frames: u64,
    spikes: u64,
    gaps: u64,
    missing_frames: u64,
    blanked_frames: u64,
    transients: u64,
    faulty_columns: Vec<usize>,
    noise: f32,
    displacement_um: f64,
}

#[pyclass(frozen, module = "spikecube._native")]
pub struct Live {
    /// It borrows from `model`, and so is declared, and dropped, first.
    live: Mutex<live::Live<'static>>,
    model: Py<Model>,
}

#[pymethods]
impl Live {
    #[new]
    fn new(
        py: Python<'_>,
        model: Py<Model>,
        device: &Device,
        step_ms: Option<f64>,
        look_ahead_ms: Option<f64>,
        rounds: Option<usize>,
        correct_motion: bool,
    ) -> PyResult<Self> {
        let mut options = LiveOptions::default();
        options.step_ms = step_ms;
        options.look_ahead_ms = look_ahead_ms.unwrap_or(options.look_ahead_ms);
        options.rounds = rounds;
        options.motion.correct_motion = correct_motion;
        // SAFETY: the model is frozen, never moves on Python's heap, and is held for longer than what borrows it.
        let borrowed: &'static SortModel = unsafe { &*std::ptr::from_ref(&model.get().0) };
        let live = run(py, || Ok(live::Live::new(&device.0, borrowed, &options)?))?;
        Ok(Self { live: Mutex::new(live), model })
    }

    /// The columns of a frame; and each sorted one, with its µV for each stored unit.
    fn layout(&self) -> (usize, Vec<(usize, f64)>) {
        let preprocessing = &self.model.get().0.preprocessing;
        let sorted =
            preprocessing.channels.iter().map(|channel| (channel.column, channel.gain * preprocessing.unit_uv));
        (preprocessing.stored_channels, sorted.collect())
    }

    fn push(
        &self,
        py: Python<'_>,
        bytes: PyReadonlyArray1<'_, u8>,
        dtype: &str,
        first: Option<u64>,
    ) -> PyResult<Spikes> {
        let bytes = bytes.as_slice()?;
        run(py, || {
            let sample_type: SampleType = dtype.parse()?;
            let mut live = lock(&self.live);
            let first = first.unwrap_or(live.next_sample());
            Ok(columns(&live.push_bytes(first, bytes, sample_type)?))
        })
    }

    fn flush(&self, py: Python<'_>) -> PyResult<Spikes> {
        run(py, || Ok(columns(&lock(&self.live).flush()?)))
    }

    fn status(&self, py: Python<'_>) -> PyResult<Status> {
        run(py, || {
            let live = lock(&self.live);
            let status = live.status();
            Ok(Status {
                next_sample: live.next_sample(),
                frames: status.frames,
                spikes: status.spikes,
                gaps: status.gaps,
                missing_frames: status.missing_frames,
                blanked_frames: status.blanked_frames,
                transients: status.transients,
                faulty_columns: status.faulty_columns,
                noise: status.noise,
                displacement_um: status.displacement_um,
            })
        })
    }
}
