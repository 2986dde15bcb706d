//! Templates: averaged from spikes, and matched with traces.

use numpy::{PyReadonlyArray1, PyReadonlyArray3, PyUntypedArrayMethods};
use pyo3::prelude::*;
use spikecube_core::Error;
use spikecube_synapse::{
    Window,
    average::WaveformSums,
    matching::{self, MatchOptions, Template, TemplateSet},
};

use crate::{
    array::{Array, Data, PerDevice, either, with_buffer},
    call::{Flat, run},
    spikes::Near,
};

/// A waveform on the channels where it is not all zeros.
pub struct Sparse {
    pub channels: Vec<u32>,
    /// `[channel, sample]`.
    pub waveform: Vec<f32>,
}

/// Each template of `[template, channel, sample]`, without its rows of zeros.
pub fn sparse(dense: &PyReadonlyArray3<'_, f32>) -> Vec<Sparse> {
    let mut templates = Vec::new();
    for rows in dense.as_array().outer_iter() {
        let mut template = Sparse { channels: Vec::new(), waveform: Vec::new() };
        for (channel, row) in (0..).zip(rows.outer_iter()) {
            if row.iter().any(|&value| value != 0.0) {
                template.channels.push(channel);
                template.waveform.extend(row);
            }
        }
        templates.push(template);
    }
    templates
}

#[pyclass(frozen, module = "spikecube._native")]
pub struct Templates {
    channels: usize,
    window: Window,
    list: Vec<Template>,
    prepared: PerDevice<TemplateSet>,
}

#[pymethods]
impl Templates {
    #[new]
    fn new(py: Python<'_>, dense: PyReadonlyArray3<'_, f32>, before: usize, costs: Vec<f32>) -> PyResult<Self> {
        let channels = dense.shape()[1];
        let after = dense.shape()[2].saturating_sub(before);
        let templates = sparse(&dense);
        run(py, || {
            let mut list = Vec::new();
            for (index, (own, cost)) in templates.into_iter().zip(costs).enumerate() {
                let template = Template::new(own.channels, own.waveform).and_then(|made| made.with_cost(cost));
                list.push(template.map_err(|cause| Error::Invalid(format!("template {index}: {cause}")))?);
            }
            Ok(Self { channels, window: Window::new(before, after)?, list, prepared: PerDevice::empty() })
        })
    }
}

/// The fields of [`MatchOptions`], as a dict.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Asked {
    min_gain: f32,
    amplitude_spread: f32,
    min_amplitude: f32,
    max_amplitude: f32,
    rounds: usize,
    search_step: usize,
}

/// The fields of Python's `Matches`, as a dict.
#[derive(IntoPyObject)]
pub struct Matches {
    samples: Flat<i64>,
    templates: Flat<i64>,
    amplitudes: Flat<f32>,
    shifts: Flat<f32>,
    gains: Flat<f32>,
}

/// The matches in the order of time, and the residual.
#[pyfunction]
pub fn match_templates(
    py: Python<'_>,
    traces: &Array,
    templates: &Templates,
    asked: Asked,
    overwrite: bool,
) -> PyResult<(Matches, Array)> {
    let mut options = MatchOptions::default();
    options.min_gain = asked.min_gain;
    options.amplitude_spread = asked.amplitude_spread;
    options.min_amplitude = asked.min_amplitude;
    options.max_amplitude = asked.max_amplitude;
    options.rounds = asked.rounds;
    options.search_step = asked.search_step;
    run(py, || {
        let (residual, found) = traces.changed(overwrite, |data| {
            either!(Data, data, traces => {
                let device = traces.device();
                let upload = || Ok(TemplateSet::new(device, templates.channels, templates.window, &templates.list)?);
                let set = templates.prepared.get(device, upload)?;
                Ok(matching::match_templates(traces, &set, &options)?)
            })
        })?;
        let mut found = found.to_vec()?;
        found.sort_by_key(|spike| spike.sample);
        let matches = Matches {
            samples: found.iter().map(|spike| spike.sample.into()).collect(),
            templates: found.iter().map(|spike| spike.template.into()).collect(),
            amplitudes: found.iter().map(|spike| spike.amplitude).collect(),
            shifts: found.iter().map(|spike| spike.shift).collect(),
            gains: found.iter().map(|spike| spike.gain).collect(),
        };
        Ok((matches, residual))
    })
}

/// The sums, `[unit, neighbour, sample]`, and the spikes in each.
#[pyfunction]
pub fn waveform_sums(
    py: Python<'_>,
    traces: &Array,
    samples: PyReadonlyArray1<'_, u32>,
    units: PyReadonlyArray1<'_, u32>,
    main_channels: Vec<u32>,
    near: &Near,
    window: (usize, usize),
) -> PyResult<(Array, Flat<u64>)> {
    let spikes: Vec<_> = samples.as_slice()?.iter().copied().zip(units.as_slice()?.iter().copied()).collect();
    with_buffer!(py, traces, traces => {
        let near = near.on(traces.device())?;
        let mut sums = WaveformSums::new(traces.device(), &near, Window::new(window.0, window.1)?, &main_channels)?;
        sums.add(traces, &spikes)?;
        Ok((Array::of(sums.sums().try_clone()?)?, Flat(sums.counts().to_vec())))
    })
}
