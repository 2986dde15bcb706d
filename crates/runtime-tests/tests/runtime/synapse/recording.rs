//! From stored integers to detections, on a real Neuropixels 2.0 recording.

use std::{collections::BTreeSet, env, fs, path::Path};

use spikecube_core::{Buffer, Device};
use spikecube_model::Probe;
use spikecube_ops::{
    filter::{Band, Sos, ZeroPhase},
    ingest::{Column, Ingest},
    spatial::CommonReference,
    stats::noise_level,
};
use spikecube_runtime_tests::{Outcome, Suite, numbers};
use spikecube_synapse::{
    Neighbourhoods,
    detect::{DetectOptions, detect_spikes},
};

use super::scene::Fallible;

const NAME: &str = "run-001_g0_t0.imec0.ap";
const CHANNELS: usize = 384;

pub fn register(suite: &mut Suite) {
    suite.on_public_data(concat!(module_path!(), "::detections_are_the_hosts"), detections_are_the_hosts);
}

fn detections(device: &Device) -> Fallible<BTreeSet<(u32, u32)>> {
    let samples = fs::read(Path::new(&env::var("SPIKECUBE_TEST_NP2")?).join(format!("spikeglx/{NAME}.bin")))?;
    let described =
        Path::new(&env::var("SPIKECUBE_TEST_DATA")?).join(format!("recordings/neuropixels2/{NAME}.meta.expected.json"));
    let described: serde_json::Value = serde_json::from_slice(&fs::read(described)?)?;
    let [x, y, shanks] = ["x_um", "y_um", "shank"].map(|key| numbers(&described["probeinterface"][key]));
    let probe = Probe::with_shanks(
        x.into_iter().zip(y).map(<[f64; 2]>::from).collect(),
        shanks.iter().map(|&shank| shank as u32).collect(),
    )?;

    let values: Vec<i16> = bytemuck::pod_collect_to_vec(&samples);
    let frames = Buffer::from_slice(device, [values.len() / (CHANNELS + 1), CHANNELS + 1], &values)?;
    let columns: Vec<_> = (0..CHANNELS).map(|column| Column::new(column, 0.0, 1.0)).collect();
    let filter = ZeroPhase::new(device, &Sos::butterworth(3, Band::BandPass(300.0, 6000.0), 30_000.0)?)?;
    let mut traces = filter.apply(&Ingest::<f32>::new(device, CHANNELS + 1, &columns)?.apply(&frames)?)?;
    CommonReference::median(device, &shanks.iter().map(|&shank| shank as usize).collect::<Vec<_>>(), &[])?
        .apply(&mut traces)?;
    let heights: Vec<f32> = noise_level(&traces)?.to_vec()?.iter().map(|noise| 5.0 * noise).collect();
    let (heights, near) =
        (Buffer::from_slice(device, [CHANNELS], &heights)?, Neighbourhoods::new(device, &probe, 75.0, 32)?);
    let found = detect_spikes(&traces, &heights, &near, 0..traces.shape()[1], &DetectOptions::default())?;
    Ok(found.spikes.to_vec()?.into_iter().collect())
}

fn detections_are_the_hosts(device: &Device) -> Outcome {
    let (found, expected) = (detections(device)?, detections(&Device::host())?);
    let shared = found.intersection(&expected).count();
    println!("{shared} of the {} detections on {device} are among the host's {}", found.len(), expected.len());
    assert!(expected.len() > 100 && 100 * shared >= 99 * found.len().max(expected.len()));
    Ok(())
}
