//! The time and memory of one whole sort into a Phy folder, from a generated source of any length, as a line of JSON.
//!
//! `cargo bench -p spikecube-sorter --bench memory --features cuda -- --channels 384 --seconds 36000`

use std::{array::from_fn, error::Error, f64::consts::SQRT_2, fs, path::PathBuf, time::Instant};

use clap::Parser;
use serde_json::json;
use spikecube_core::{Device, DeviceSpec};
use spikecube_model::{Source, SourceInfo};
use spikecube_simulate::{Simulation, Unit, probes};
use spikecube_sorter::{Options, Output, sort_to_folder};

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 32)]
    channels: usize,
    #[arg(long, default_value_t = 60.0)]
    seconds: f64,
    /// The firing rate of each unit; there is one for every two channels
    #[arg(long, default_value_t = 20.0)]
    rate_hz: f64,
    #[arg(long, default_value = "auto")]
    device: DeviceSpec,
    #[arg(long, default_value_t = 4096)]
    budget_mib: u64,
    /// Where the result is written and deleted: 330 bytes a spike
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    work: PathBuf,
    /// What Cargo passes to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

/// A simulation's spike trains with plain waveforms, on two loops of its noise: as quick to read as a file.
///
/// Whatever came again exactly, be it a peak of one loop of noise or a collision of two spikes, would become a unit.
struct Quick {
    simulation: Simulation,
    loops: [Vec<i16>; 2],
    /// Each unit's first channel, and its waveform from there.
    waveforms: Vec<(usize, [[i16; WIDTH]; LENGTH])>,
}

/// Coprime, so that the noise repeats only after 33 hours.
const LOOP_FRAMES: [u64; 2] = [60_013, 60_017];
/// The channels and samples of a waveform.
const WIDTH: usize = 12;
const LENGTH: usize = 48;

impl Quick {
    fn new(&Arguments { channels, seconds, rate_hz, .. }: &Arguments) -> spikecube_model::Result<Self> {
        let mut options = spikecube_simulate::Options::new(probes::neuropixels(channels)?, seconds.max(5.0));
        options.population.rate_hz = rate_hz..=rate_hz;
        let simulation = Simulation::new(&options)?;
        options.population.count = 0;
        let (noise, mut loops) =
            (Simulation::new(&options)?, LOOP_FRAMES.map(|len| vec![0i16; len as usize * channels]));
        for (values, first) in loops.iter_mut().zip([0, LOOP_FRAMES[0]]) {
            noise.read(first, bytemuck::cast_slice_mut(values))?;
        }
        let level = SQRT_2 * options.noise_uv / options.uv_per_bit;
        let waveform = |unit: &Unit| {
            let (first, [x, y, height]) = (unit.channel.saturating_sub(WIDTH / 2), unit.position);
            let gain = |site: &[f64; 2]| 1.0 / (1.0 + ((site[0] - x).hypot(site[1] - y) / height).powi(2));
            let peak = unit.snr * level / gain(&options.probe.positions()[unit.channel]);
            let value = |sample: usize, at: usize| {
                let squared = ((sample as f64 - LENGTH as f64 / 2.0) / (2.0 + height / 10.0)).powi(2);
                let size = peak * options.probe.positions().get(first + at).map_or(0.0, gain);
                (size * (squared - 1.0) * (-squared / 2.0).exp()).round() as i16
            };
            (first, from_fn(|sample| from_fn(|at| value(sample, at))))
        };
        let waveforms = simulation.truth().units().iter().map(waveform).collect();
        Ok(Self { simulation, loops, waveforms })
    }
}

impl Source for Quick {
    fn info(&self) -> &SourceInfo {
        self.simulation.info()
    }

    fn read(&self, first: u64, out: &mut [u8]) -> spikecube_model::Result<()> {
        let (channels, values) = (self.info().stored_channels, out.as_chunks_mut::<2>().0);
        let end = first + (values.len() / channels) as u64;
        for (row, frame) in values.chunks_exact_mut(channels).zip(first..) {
            let [a, b] = [0, 1].map(|at| &self.loops[at][(frame % LOOP_FRAMES[at]) as usize * channels..]);
            row.iter_mut().zip(a).zip(b).for_each(|((to, a), b)| *to = a.wrapping_add(*b).to_le_bytes());
        }
        let spikes = self.simulation.truth().sorting(first.saturating_sub(LENGTH as u64)..end);
        for (&start, &unit) in spikes.times().iter().zip(spikes.units()) {
            let (channel, waveform) = &self.waveforms[unit as usize];
            for (frame, changes) in (start..end).zip(waveform).filter(|(frame, _)| *frame >= first) {
                let row = &mut values[(frame - first) as usize * channels..][*channel..channels];
                row.iter_mut()
                    .zip(changes)
                    .for_each(|(to, change)| *to = (i16::from_le_bytes(*to) + change).to_le_bytes());
            }
        }
        Ok(())
    }
}

/// The kernel's own record of the most memory that the process held, which misses no moment; Linux alone has it.
fn high_water_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Arguments::parse();
    let source = Quick::new(&arguments)?;
    let (device, folder) = (Device::open(arguments.device)?, tempfile::tempdir_in(&arguments.work)?);
    let mut options = Options::default();
    options.memory_budget = Some(arguments.budget_mib << 20);
    let started = Instant::now();
    let sorted = sort_to_folder(&source, &Output::new(folder.path()), &device, &options, &())?;
    let measured = json!({
        "device": device.to_string(),
        "s": started.elapsed().as_secs_f64(),
        "spikes": sorted.sorting.times().len(),
        "units": sorted.units.len(),
        "host_bytes": high_water_bytes().unwrap_or(sorted.peak_host_bytes),
        "device_bytes": sorted.peak_device_bytes,
        "stages": sorted.seconds,
    });
    println!("{measured}");
    Ok(())
}
