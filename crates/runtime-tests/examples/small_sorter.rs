//! A small sorter on the library crates alone, with one kernel of its own.
//!
//! `cargo run --release -p spikecube-runtime-tests --features wgpu --example small_sorter -- wgpu`

use spikecube_core::interop::{self, cubecl, cubecl::prelude::*, launch};
use spikecube_core::{Buffer, Device, Staging};
use spikecube_model::{Sorting, Source};
use spikecube_ops::filter::{Band, Sos, ZeroPhase};
use spikecube_ops::ingest::{Column, Ingest};
use spikecube_ops::stats::noise_level;
use spikecube_simulate::{Options, Population, Simulation, probes};
use spikecube_synapse::detect::{DetectOptions, detect_spikes};
use spikecube_synapse::{Neighbourhoods, Window, features::BasisFit, hdbscan, metrics::compare};

/// One unit divides one sample of `[channel, sample]` traces by its channel's noise level.
#[cube(launch)]
fn divide_by_noise(traces: &mut [f32], noise: &[f32], samples: usize, len: usize) {
    if ABSOLUTE_POS < len {
        traces[ABSOLUTE_POS] /= noise[ABSOLUTE_POS / samples];
    }
}

/// The operation around the kernel, with its host twin.
fn normalise(traces: &mut Buffer<f32, 2>) -> spikecube_core::Result<()> {
    let (noise, samples, len) = (noise_level(traces)?, traces.shape()[1], traces.len());
    if let Some(queue) = interop::queue(noise.device()) {
        return launch!(queue, divide_by_noise, queue.elementwise(len), traces, &noise, samples, len);
    }
    for (trace, noise) in traces.as_host_mut()?.chunks_mut(samples).zip(noise.as_host()?) {
        trace.iter_mut().for_each(|value| *value /= noise);
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::open(std::env::args().nth(1).as_deref().unwrap_or("auto").parse()?)?;
    let (probe, rate) = (probes::tetrode(), 30_000.0);
    let mut options = Options::new(probe.clone(), 20.0);
    options.population = Population::with_snrs(&[12.0, 18.0, 26.0]);
    let recording = Simulation::new(&options)?;
    let (samples, channels) = (recording.info().samples as usize, probe.channels());

    // Upload the stored integers, and keep everything after that on the device.
    let mut frames = Staging::<i16, 2>::new(&device, [samples, channels])?;
    recording.read(0, bytemuck::cast_slice_mut(frames.as_mut_slice()))?;
    let columns: Vec<_> = (0..channels).map(|column| Column::new(column, 0.0, 1.0)).collect();
    let traces = Ingest::<f32>::new(&device, channels, &columns)?.apply(&frames.upload()?)?;
    let band = Sos::butterworth(3, Band::BandPass(300.0, 6_000.0), rate)?;
    let mut traces = ZeroPhase::new(&device, &band)?.apply(&traces)?;
    normalise(&mut traces)?;

    let near = Neighbourhoods::new(&device, &probe, 100.0, channels)?;
    let heights = Buffer::from_slice(&device, [channels], &vec![6.0; channels])?;
    let spikes = detect_spikes(&traces, &heights, &near, 0..samples, &DetectOptions::default())?.spikes;
    let mut fit = BasisFit::new(Window::new(15, 30)?);
    fit.add(&traces, &spikes)?;
    let features = spikes.count().take(&fit.finish(&device, 2)?.transform(&traces, &spikes, &near)?)?;

    // Features are `[spike, component, neighbour]`: put each spike's neighbours back in channel order.
    let (found, mut points) = (spikes.to_vec()?, vec![0.0; features.len()]);
    for (row, (point, features)) in points.chunks_mut(channels).zip(features.chunks(channels)).enumerate() {
        let order = near.of(found[row / 2].1 as usize);
        order.iter().zip(features).for_each(|(&channel, &value)| point[channel as usize] = value);
    }
    let clusters = hdbscan::cluster(&device, hdbscan::Points::new(&points, 2 * channels)?, &hdbscan::Options::new(15))?;

    let labelled = found.iter().zip(clusters.labels()).filter(|(_, label)| **label != hdbscan::NOISE);
    let (times, units) = labelled.map(|(spike, &label)| (u64::from(spike.0), label as u32)).unzip();
    let score = compare(&recording.truth().sorting(0..samples as u64), &Sorting::new(rate, times, units)?)?;
    println!("{} spikes on {device}: {} of 3 units well detected", found.len(), score.well_detected.len());
    if score.well_detected.len() < 3 { Err("a unit was lost".into()) } else { Ok(()) }
}
