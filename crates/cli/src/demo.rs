//! `spikecube demo`.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Instant,
};

use spikecube_io::OutputFolder;
use spikecube_model::{MemorySource, Probe, Source};
use spikecube_simulate::{Simulation, probes};
use spikecube_sorter::{Options, Output, sort, sort_to_folder};
use spikecube_synapse::metrics::compare;

use crate::{
    Failure, Result,
    args::Demo,
    console::{print, say},
    device::Opening,
    progress::watch,
    sort::summarise,
};

const CHANNELS: usize = 16;
const SECONDS: f64 = 20.0;

/// Writes the recording and its probe, and gives their paths. They have a folder of their own, since Phy takes every
/// table beside a result for a column of it.
fn save(out: &Path, overwrite: bool, values: &[i16], probe: &Probe) -> Result<[PathBuf; 2]> {
    let _claim = OutputFolder::claim(out, overwrite)?;
    let folder = out.join("simulated");
    let [recording, table] = ["recording.bin", "probe.csv"].map(|name| folder.join(name));
    let rows: String = probe.positions().iter().map(|[x, y]| format!("{x},{y}\n")).collect();
    fs::create_dir_all(&folder)
        .and_then(|()| fs::write(&recording, bytemuck::cast_slice(values)))
        .and_then(|()| fs::write(&table, format!("x,y\n{rows}")))
        .map_err(|cause| Failure::other(format!("cannot write in {}: {cause}", folder.display())))?;
    Ok([recording, table])
}

pub fn run(args: &Demo) -> Result<()> {
    let opening = Opening::start(args.place.on.device);
    let tissue = spikecube_simulate::Options::tissue(probes::neuropixels(CHANNELS)?, SECONDS);
    let simulation = Simulation::new(&tissue)?;
    let (info, truth) = (simulation.info(), simulation.truth());
    // A sort reads its source several times, and memory is quicker to read than a simulation.
    let mut values = vec![0i16; info.samples as usize * CHANNELS];
    simulation.read(0, bytemuck::cast_slice_mut(&mut values))?;
    let mut source = MemorySource::new(info.sample_rate, CHANNELS, &values)?;
    *source.info_mut() = info.clone();
    let units = truth.units().len();
    say(format!("simulated: {CHANNELS} channels, {SECONDS} s, {units} units, with bursts, LFP and coloured noise"));

    let (device, mut options) = (opening.wait()?, Options::default());
    options.memory_budget = args.place.memory_budget;
    let saved = args.out.as_ref().map(|out| save(out, args.overwrite, &values, &tissue.probe)).transpose()?;
    let started = Instant::now();
    let sorted = watch("interrupted", |observer| match &args.out {
        Some(out) => {
            let mut output = Output::new(out);
            output.overwrite = args.overwrite;
            output.origin.files.extend(saved.iter().map(|[recording, _]| recording.clone()));
            sort_to_folder(&source, &output, &device, &options, observer)
        }
        None => sort(&source, &device, &options, observer),
    })?;
    summarise(&sorted, started.elapsed(), args.out.as_deref());
    if let Some([recording, probe]) = saved {
        let (recording, probe, rate) = (recording.display(), probe.display(), info.sample_rate);
        say(format!("recording:  {recording} (to sort it again: --sample-rate {rate} --probe {probe})"));
    }

    let spikes = truth.sorting(0..info.samples);
    let (comparison, trains) = (compare(&spikes, &sorted.sorting)?, spikes.trains());
    print("true unit   SNR  spikes  found as  accuracy")?;
    for unit in &comparison.true_units {
        let (snr, spikes) = (truth.units()[unit.unit as usize].snr, trains[&unit.unit].len());
        let found = unit.paired.map_or("-".into(), |found| found.to_string());
        print(format!("{:9} {snr:5.1} {spikes:7} {found:>9} {:9.2}", unit.unit, unit.accuracy))?;
    }
    print(format!(
        "{} of {units} units are well detected (accuracy of 0.8 or more); {} false and {} redundant",
        comparison.well_detected.len(),
        comparison.false_positive.len(),
        comparison.redundant.len()
    ))
}
