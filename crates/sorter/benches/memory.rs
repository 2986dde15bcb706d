//! The time and memory of one whole sort into a Phy folder, from a generated source of any length, as a line of JSON.
//!
//! `cargo bench -p spikecube-sorter --bench memory --features cuda -- --channels 384 --seconds 36000`

use std::{error::Error, fs, path::PathBuf, time::Instant};

use clap::Parser;
use serde_json::json;
use spikecube_core::{Device, DeviceSpec};
use spikecube_model::{Source, SourceInfo};
use spikecube_simulate::{Simulation, probes};
use spikecube_sorter::{Options, Origin, sort_to_folder};

/// No whole number of chunks, so that every chunk differs.
const LOOP_S: f64 = 12.345;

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

/// A short simulation, repeated: simulating every sample would take longer than sorting it.
struct Looped {
    info: SourceInfo,
    frames: Vec<u8>,
}

impl Source for Looped {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn read(&self, first: u64, mut out: &mut [u8]) -> spikecube_model::Result<()> {
        let mut at = (first * self.info.frame_bytes() as u64 % self.frames.len() as u64) as usize;
        while !out.is_empty() {
            let (part, rest) = out.split_at_mut(out.len().min(self.frames.len() - at));
            part.copy_from_slice(&self.frames[at..at + part.len()]);
            (out, at) = (rest, 0);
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
    let mut simulated = spikecube_simulate::Options::tissue(probes::neuropixels(arguments.channels)?, LOOP_S);
    simulated.population.count = arguments.channels.div_ceil(2);
    simulated.population.rate_hz = arguments.rate_hz..=arguments.rate_hz;
    let simulation = Simulation::new(&simulated)?;
    let mut source = Looped { info: simulation.info().clone(), frames: Vec::new() };
    source.frames.resize(source.info.samples as usize * source.info.frame_bytes(), 0);
    simulation.read(0, &mut source.frames)?;
    source.info.samples = (arguments.seconds * source.info.sample_rate) as u64;

    let (device, folder) = (Device::open(arguments.device)?, tempfile::tempdir_in(&arguments.work)?);
    let mut options = Options::default();
    options.memory_budget = Some(arguments.budget_mib << 20);
    let started = Instant::now();
    let sorted = sort_to_folder(&source, &Origin::default(), folder.path(), false, &device, &options, &())?;
    let measured = json!({
        "device": device.to_string(),
        "s": started.elapsed().as_secs_f64(),
        "spikes": sorted.sorting.times().len(),
        "units": sorted.units.len(),
        "host_bytes": high_water_bytes().unwrap_or(sorted.peak_host_bytes) - source.frames.len() as u64,
        "device_bytes": sorted.peak_device_bytes,
        "stages": sorted.seconds,
    });
    println!("{measured}");
    Ok(())
}
