//! The page: its data as JSON, inside the assets that draw it.

use std::{collections::HashMap, path::Path};

use rayon::prelude::*;
use serde::Serialize;
use spikecube_io::phy::Folder;

use crate::{
    run::Run,
    short, spread,
    unit::{BIN_S, Unit},
};

/// The most spikes in the drift map.
const MAPPED: usize = 80_000;

/// The samples that were sorted. The page gives a spike's time in ticks, 10,000 to the whole.
#[derive(Serialize)]
pub(crate) struct Clock {
    first: u64,
    end: u64,
    rate: f64,
}

impl Clock {
    fn new(folder: &Folder, run: Option<&Run>) -> Self {
        let (first, end) = run.map_or((0, 0), |run| (run.recording.start_sample, run.recording.end_sample));
        let times = folder.sorting.times();
        let first = times.first().map_or(first, |&time| time.min(first));
        let end = times.last().map_or(end, |&time| time.saturating_add(1).max(end)).max(first);
        Self { first, end, rate: folder.sorting.sample_rate() }
    }

    pub fn tick(&self, time: u64) -> u16 {
        ((time - self.first) as f64 / (self.end - self.first) as f64 * 1e4) as u16
    }
}

#[derive(Default, Serialize)]
struct DriftMap {
    /// Whether depths are those of the spikes, and not of their units.
    by_spike: bool,
    ticks: Vec<u16>,
    depths: Vec<f32>,
    amplitudes: Vec<f32>,
    /// Indices into the page's units.
    units: Vec<usize>,
}

impl DriftMap {
    fn new(folder: &Folder, ids: &[u32], units: &[Unit], clock: &Clock) -> Self {
        let mut map = Self { by_spike: folder.spike_positions.is_some(), ..Self::default() };
        for spike in spread(0..folder.sorting.times().len(), MAPPED) {
            let unit = ids.partition_point(|&id| id < folder.sorting.units()[spike]);
            let position = folder.spike_positions.as_ref().map(|all| all[spike]).or(units[unit].position);
            let amplitude = folder.amplitudes.as_ref().map_or(1.0, |all| all[spike]) * units[unit].scale;
            if let Some([_, depth]) = position.filter(|[_, depth]| depth.is_finite()) {
                map.ticks.push(clock.tick(folder.sorting.times()[spike]));
                map.depths.push((depth * 10.0).round() / 10.0);
                map.amplitudes.push(short(amplitude.abs()));
                map.units.push(unit);
            }
        }
        map
    }
}

#[derive(Serialize)]
struct Data<'a> {
    folder: String,
    clock: Clock,
    run: Option<Run>,
    channel_map: &'a Option<Vec<u32>>,
    positions: &'a Option<Vec<[f64; 2]>>,
    shanks: &'a Option<Vec<u32>>,
    columns: Vec<&'a String>,
    bin_samples: u64,
    units: Vec<Unit<'a>>,
    drift: DriftMap,
}

pub(crate) fn html(path: &Path, folder: &Folder, run: Option<Run>) -> String {
    let clock = Clock::new(folder, run.as_ref());
    let mut spikes = HashMap::<u32, Vec<usize>>::new();
    folder.sorting.units().iter().enumerate().for_each(|(spike, &id)| spikes.entry(id).or_default().push(spike));
    let mut ids: Vec<_> = spikes.keys().copied().collect();
    ids.sort_unstable();
    let bin_samples = ((BIN_S * clock.rate).round() as u64).max(1);
    let units: Vec<_> = ids.par_iter().map(|id| Unit::new(folder, *id, &spikes[id], &clock, bin_samples)).collect();
    let data = Data {
        folder: path.canonicalize().unwrap_or_default().file_name().unwrap_or_default().to_string_lossy().into(),
        drift: DriftMap::new(folder, &ids, &units, &clock),
        clock,
        run,
        channel_map: &folder.channel_map,
        positions: &folder.channel_positions,
        shanks: &folder.channel_shanks,
        columns: folder.columns.keys().collect(),
        bin_samples,
        units,
    };
    // Only `<` can end a script element or open a comment in one. The scripts put users' text into text nodes alone.
    let json = serde_json::to_string(&data).expect("every key is a string").replace('<', "\\u003c");
    format!(
        include_str!("../assets/page.html"),
        style = include_str!("../assets/page.css"),
        data = json,
        script = concat!(
            include_str!("../assets/draw.js"),
            include_str!("../assets/summary.js"),
            include_str!("../assets/maps.js"),
            include_str!("../assets/units.js"),
        ),
    )
}
