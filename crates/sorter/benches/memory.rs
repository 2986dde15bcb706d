//! The time and memory of one whole sort into a Phy folder, from a generated source of any length, as a line of JSON.
//!
//! `cargo bench -p spikecube-sorter --bench memory --features cuda -- --channels 384 --seconds 36000`

use std::{error::Error, fs, path::PathBuf, time::Instant};

use clap::Parser;
use serde_json::json;
use spikecube_core::{Device, DeviceSpec};
use spikecube_model::{Source, SourceInfo};
use spikecube_simulate::{Simulation, probes};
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

/// A loop of spikes on a loop of noise. It is as quick to read as a file, and with loops of these lengths no frame
/// comes again for 30 days.
struct Loops {
    info: SourceInfo,
    spikes: Vec<i16>,
    noise: Vec<i16>,
}

impl Loops {
    const FRAMES: [u64; 2] = [600_011, 150_001];

    fn new(arguments: &Arguments) -> spikecube_model::Result<Self> {
        let mut options = spikecube_simulate::Options::new(probes::neuropixels(arguments.channels)?, 21.0);
        options.population.rate_hz = arguments.rate_hz..=arguments.rate_hz;
        let whole = Simulation::new(&options)?;
        options.population.count = 0;
        let background = Simulation::new(&options)?;
        let frames = |source: &Simulation, first: u64, frames: u64| {
            let mut values = vec![0i16; frames as usize * arguments.channels];
            source.read(first, bytemuck::cast_slice_mut(&mut values)).map(|()| values)
        };
        let mut spikes = frames(&whole, 0, Self::FRAMES[0])?;
        for (piece, first) in spikes.chunks_mut(30_000 * arguments.channels).zip((0..).step_by(30_000)) {
            piece.iter_mut().zip(frames(&background, first, 30_000)?).for_each(|(value, noise)| *value -= noise);
        }
        let mut info = whole.info().clone();
        info.samples = (arguments.seconds * info.sample_rate) as u64;
        Ok(Self { info, spikes, noise: frames(&background, 0, Self::FRAMES[1])? })
    }
}

impl Source for Loops {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn read(&self, first: u64, out: &mut [u8]) -> spikecube_model::Result<()> {
        let channels = self.info.stored_channels;
        for (bytes, frame) in out.chunks_exact_mut(2 * channels).zip(first..) {
            let [spikes, noise] = Self::FRAMES.map(|frames| (frame % frames) as usize * channels);
            let sums = self.spikes[spikes..].iter().zip(&self.noise[noise..]).map(|(a, b)| a.wrapping_add(*b));
            bytes.as_chunks_mut().0.iter_mut().zip(sums).for_each(|(to, sum)| *to = sum.to_le_bytes());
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
    let source = Loops::new(&arguments)?;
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
        "source_bytes": 2 * (source.spikes.len() + source.noise.len()),
        "device_bytes": sorted.peak_device_bytes,
        "stages": sorted.seconds,
    });
    println!("{measured}");
    Ok(())
}
