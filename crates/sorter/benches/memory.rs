//! The time and memory of one whole sort into a Phy folder, from a generated source of any length, as a line of JSON.
//!
//! `cargo bench -p spikecube-sorter --bench memory --features cuda -- --channels 384 --seconds 36000`

use std::{error::Error, fs, path::PathBuf, time::Instant};

use clap::Parser;
use serde_json::json;
use spikecube_core::{Device, DeviceSpec};
use spikecube_simulate::{Simulation, probes};
use spikecube_sorter::{Options, Origin, sort_to_folder};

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

/// The kernel's own record of the most memory that the process held, which misses no moment; Linux alone has it.
fn high_water_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Arguments::parse();
    let mut simulated = spikecube_simulate::Options::new(probes::neuropixels(arguments.channels)?, arguments.seconds);
    simulated.population.rate_hz = arguments.rate_hz..=arguments.rate_hz;
    let source = Simulation::new(&simulated)?;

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
        "host_bytes": high_water_bytes().unwrap_or(sorted.peak_host_bytes),
        "device_bytes": sorted.peak_device_bytes,
        "stages": sorted.seconds,
    });
    println!("{measured}");
    Ok(())
}
