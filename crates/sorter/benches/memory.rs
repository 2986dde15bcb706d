//! The time and memory of one whole sort into a Phy folder, from a generated source of any length, as a line of JSON.
//!
//! `cargo bench -p spikecube-sorter --bench memory --features cuda -- --channels 384 --seconds 36000`

use std::{array::from_fn, error::Error, fs, path::PathBuf, time::Instant};

use clap::Parser;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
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

/// A simulation's spike trains with plain waveforms, on white noise: as quick to read as a file.
///
/// A peak of the noise that came again would become a unit. So the few frames of noise are drawn in no order, and their
/// values are uniform, with no outlier.
struct Quick {
    simulation: Simulation,
    /// `[frame, channel]`, as stored.
    noise: Vec<u8>,
    /// Each unit's first channel, and its waveform from there.
    waveforms: Vec<(usize, [[i16; WIDTH]; LENGTH])>,
}

const NOISE_FRAMES: usize = 8192;
/// The channels and samples of a waveform.
const WIDTH: usize = 12;
const LENGTH: usize = 48;

impl Quick {
    fn new(&Arguments { channels, seconds, rate_hz, .. }: &Arguments) -> spikecube_model::Result<Self> {
        let mut options = spikecube_simulate::Options::new(probes::neuropixels(channels)?, seconds.max(5.0));
        options.population.rate_hz = rate_hz..=rate_hz;
        let simulation = Simulation::new(&options)?;
        let level = options.noise_uv / options.uv_per_bit;
        let most = (3f64.sqrt() * level) as i16;
        let mut random = Pcg64Mcg::seed_from_u64(0);
        let noise =
            (0..NOISE_FRAMES * channels).flat_map(|_| random.random_range(-most..=most).to_le_bytes()).collect();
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
        Ok(Self { simulation, noise, waveforms })
    }
}

impl Source for Quick {
    fn info(&self) -> &SourceInfo {
        self.simulation.info()
    }

    fn read(&self, first: u64, out: &mut [u8]) -> spikecube_model::Result<()> {
        let frame_bytes = self.info().frame_bytes();
        for (row, frame) in out.chunks_exact_mut(frame_bytes).zip(first..) {
            let drawn = Pcg64Mcg::seed_from_u64(frame).random_range(0..NOISE_FRAMES);
            row.copy_from_slice(&self.noise[drawn * frame_bytes..][..frame_bytes]);
        }
        let channels = self.info().stored_channels;
        let values = out.as_chunks_mut::<2>().0;
        let end = first + (values.len() / channels) as u64;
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
