//! The page: its data as JSON, inside the assets that draw it.

use std::{collections::HashMap, path::Path};

use rayon::prelude::*;
use serde::Serialize;
use spikecube_io::phy::Folder;
use spikecube_model::record::Record;

use crate::{
    artefacts::Artefacts,
    clock::Clock,
    drift::DriftMap,
    noise::NoiseMap,
    run,
    unit::{self, Unit},
};

#[derive(Serialize)]
struct Data<'a> {
    folder: String,
    clock: Clock,
    run: Option<Record>,
    channel_map: &'a Option<Vec<u32>>,
    positions: &'a Option<Vec<[f64; 2]>>,
    shanks: &'a Option<Vec<u32>>,
    columns: Vec<&'a String>,
    /// The width of a bin of the autocorrelograms.
    bin_ms: f64,
    units: Vec<Unit<'a>>,
    drift: DriftMap,
    noise: Option<NoiseMap>,
    /// `None` if the sorter did not look for any.
    artefacts: Option<Artefacts>,
}

pub(crate) fn html(path: &Path, folder: &Folder, record: Option<Record>) -> String {
    let clock = Clock::new(&folder.sorting, record.as_ref());
    let mut spikes = HashMap::<u32, Vec<usize>>::new();
    folder.sorting.units().iter().enumerate().for_each(|(spike, &id)| spikes.entry(id).or_default().push(spike));
    let mut ids: Vec<_> = spikes.keys().copied().collect();
    ids.sort_unstable();
    let gains = record.as_ref().and_then(run::gains);
    let units: Vec<_> = ids.par_iter().map(|id| Unit::new(folder, *id, &spikes[id], &clock, gains)).collect();
    let stored = |channel: usize| {
        let column = folder.channel_map.as_ref().and_then(|map| map.get(channel));
        column.map_or(channel, |&column| column as usize)
    };
    let from_format_2 = record.as_ref().filter(|record| record.format_version >= 2);
    let data = Data {
        folder: path.canonicalize().unwrap_or_default().file_name().unwrap_or_default().to_string_lossy().into(),
        drift: DriftMap::new(folder, &ids, &units, &clock),
        noise: from_format_2.and_then(|record| NoiseMap::new(record.noise.as_ref()?, stored)),
        artefacts: from_format_2.map(|record| Artefacts::new(&record.artefacts, &clock, stored)),
        clock,
        run: record.map(run::thinned),
        channel_map: &folder.channel_map,
        positions: &folder.channel_positions,
        shanks: &folder.channel_shanks,
        columns: folder.columns.keys().collect(),
        bin_ms: unit::bin_ms(folder.sorting.sample_rate()),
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
            include_str!("../assets/faults.js"),
        ),
    )
}
