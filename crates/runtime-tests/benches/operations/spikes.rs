//! Snippets and features at the peers' sizes.

use spikecube_core::{Device, Result};
use spikecube_runtime_tests::{Bench, integers};
use spikecube_simulate::probes;
use spikecube_synapse::{
    Neighbourhoods, Spikes, Window,
    extract::{ExtractOptions, extract_snippets},
    features::Basis,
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

pub fn register(bench: &mut Bench) {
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
