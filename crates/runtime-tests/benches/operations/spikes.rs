//! Snippets and features at the peers' sizes, and waveform measures.

use rayon::prelude::*;
use spikecube_core::{Device, Result};
use spikecube_runtime_tests::{Bench, integers};
use spikecube_simulate::probes;
use spikecube_synapse::{
    Neighbourhoods, Spikes, Window,
    extract::{ExtractOptions, extract_snippets},
    features::Basis,
    measures,
};

use crate::rows::{Rows, parts_of};

/// The peers take 200,000 snippets of 16 by 61 from a minute of 384 channels.
const SAMPLES_PER_SPIKE: usize = 9;
const NEIGHBOURS: usize = 16;
const WINDOW: [usize; 2] = [20, 41];
const COMPONENTS: usize = 6;

/// Spikes in time order on any channel of one part of the traces, and their neighbourhoods.
fn spikes(device: &Device, shape: [usize; 2]) -> Result<(Spikes, Neighbourhoods)> {
    let (channels, samples) = (shape[0], shape[1] / parts_of(device, shape));
    let draw = |seed, range| {
        integers(seed, samples / SAMPLES_PER_SPIKE, range).into_iter().map(|value| value as u32).collect::<Vec<_>>()
    };
    let mut times = draw(1, 50..=samples as i32 - 50);
    times.sort_unstable();
    let probe = probes::neuropixels(channels).expect("the probe has channels");
    Ok((
        Spikes::from_slices(device, &times, &draw(2, 0..=channels as i32 - 1))?,
        Neighbourhoods::new(device, &probe, f64::INFINITY, NEIGHBOURS)?,
    ))
}

/// The measures of a probe's worth of templates. They run on the host, whatever the device.
fn register_measures(bench: &mut Bench) {
    let [templates, channels, samples] = [600, 32, 90];
    bench.measure(
        &format!("waveform_measures_{templates}x{channels}x{samples}"),
        4 * templates * channels * samples,
        |_| {
            let noise = spikecube_runtime_tests::noise(4, templates * channels * samples);
            let spike = |at: usize| {
                -100.0 * (-((at % samples) as f64 / 4.0 - 8.0).powi(2) - (at / samples % channels) as f64 / 4.0).exp()
            };
            let values: Vec<f32> = noise.iter().enumerate().map(|(at, noise)| (spike(at) + noise) as f32).collect();
            let probe = probes::neuropixels(channels).expect("the probe has channels");
            let one =
                move |template: &[f32]| measures::measure(template, probe.positions(), 30_000.0, &Default::default());
            Ok(move || values.par_chunks(channels * samples).try_for_each(|template| one(template).map(drop)))
        },
    );
}

pub fn register(bench: &mut Bench) {
    register_measures(bench);
    let window = Window::new(WINDOW[0], WINDOW[1]).expect("the window is short");
    Rows::at_each_shape(bench, |rows| {
        let (shape, len) = (rows.shape, window.samples() as f64);
        // A value for each row of each snippet, as a multiple of the traces.
        let per_row = NEIGHBOURS.min(shape[0]) as f64 / (SAMPLES_PER_SPIKE * shape[0]) as f64;
        for (name, align, taps) in [("snippets", false, 0.0), ("snippets_sinc", true, 10.0)] {
            let mut options = ExtractOptions::default();
            options.align = align;
            let moved = (per_row * (len + taps)).min(1.0) + per_row * len;
            rows.measure(
                name,
                moved,
                |device| spikes(device, shape),
                |(spikes, near), traces| extract_snippets(traces, spikes, near, window, &options),
            );
        }
        let components = spikecube_runtime_tests::noise(3, COMPONENTS * window.samples());
        let prepare = |device: &Device| Ok((spikes(device, shape)?, Basis::new(device, window, &components)?));
        let moved = (per_row * len).min(1.0) + per_row * COMPONENTS as f64;
        rows.measure("svd_features", moved, prepare, |((spikes, near), basis), traces| {
            basis.transform(traces, spikes, near)
        });
    });
}
