//! The pages: their data as JSON, inside the assets that draw it.

use std::collections::BTreeSet;

use rayon::prelude::*;
use serde::Serialize;
use spikecube_io::phy::SpikeFeatures;
use spikecube_model::record::Record;

use crate::{
    Comparison, Group, Measured, Review,
    artefacts::Artefacts,
    clock::Clock,
    cluster::Cluster,
    drift::DriftMap,
    excerpt::{Excerpt, excerpts},
    features, measure,
    noise::NoiseMap,
    pairs::{Pair, pairs},
    run,
    tables::REASON,
    thin::short,
    unit::{self, Unit},
};

/// The titles, which tell our pages from other programs'.
pub(crate) const REPORT: &str = "spikecube report";
pub(crate) const COMPARISON: &str = "spikecube comparison";

/// What both pages have of a result.
#[derive(Serialize)]
struct Common<'a> {
    folder: String,
    clock: &'a Clock,
    amplitude_unit: &'a str,
    channel_map: &'a Option<Vec<u32>>,
    positions: &'a Option<Vec<[f64; 2]>>,
    shanks: &'a Option<Vec<u32>>,
    units: Vec<Unit>,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    common: Common<'a>,
    run: Option<Record>,
    /// What could not be used for this page.
    warnings: Vec<String>,
    columns: Vec<&'a str>,
    /// One for each unit.
    judged: Vec<Judged>,
    /// The width of a bin of the autocorrelograms.
    bin_ms: f64,
    /// `None` without the recording.
    recorded: Option<Recorded>,
    pairs: Vec<Pair>,
    drift: DriftMap,
    noise: Option<NoiseMap>,
    /// `None` if the sorter did not look for any.
    artefacts: Option<Artefacts>,
}

#[derive(Serialize)]
struct Judged {
    verdict: Option<String>,
    reason: Option<String>,
    /// One for each column.
    values: Vec<Option<f32>>,
}

#[derive(Serialize)]
struct Recorded {
    unit: &'static str,
    /// One for each unit.
    excerpts: Vec<Option<Excerpt>>,
}

impl<'a> Common<'a> {
    fn new(review: &'a Review) -> Self {
        let path = review.path.canonicalize().unwrap_or_default();
        Self {
            folder: path.file_name().unwrap_or_default().to_string_lossy().into(),
            clock: &review.clock,
            amplitude_unit: review.record.as_ref().map_or("a.u.", |record| &record.amplitude_unit),
            channel_map: &review.folder.channel_map,
            positions: &review.folder.channel_positions,
            shanks: &review.folder.channel_shanks,
            units: review.clusters.list.par_iter().map(|cluster| Unit::new(review, cluster)).collect(),
        }
    }
}

impl Judged {
    fn new(review: &Review, cluster: &Cluster, measured: Measured, columns: &[&str]) -> Self {
        // Phy hands a parent's values on to a merged or split cluster, and a script leaves them under its number.
        let is_stale = review.text(REASON, cluster).is_some() && !review.is_described(cluster);
        let value = |name: &&str| {
            let stored = review.number(name, cluster).filter(|_| cluster.is_unchanged() && !is_stale);
            let value = measured.metric(name).filter(|value| value.is_finite()).or(stored)?;
            Some(if value.fract() == 0.0 { value as f32 } else { short(value as f32) })
        };
        Self { values: columns.iter().map(value).collect(), verdict: measured.label, reason: measured.reason }
    }
}

pub(crate) fn report(review: &Review) -> String {
    let Review { folder, record, clock, clusters, .. } = review;
    let mut warnings = Vec::new();
    let measured = measure::all(review, |cluster| review.is_described(cluster), |_| false, &mut warnings);
    let known = measured.iter().flat_map(|cluster| &cluster.metrics).filter(|(_, value)| value.is_finite());
    let columns: BTreeSet<&str> =
        known.map(|(name, _)| *name).chain(folder.columns.keys().map(String::as_str)).collect();
    let columns = Vec::from_iter(columns);
    let judge = |(cluster, measured)| Judged::new(review, cluster, measured, &columns);
    let judged = clusters.list.iter().zip(measured).map(judge).collect();

    let of_features = || {
        let plotted: Vec<_> = clusters.list.iter().flat_map(features::plotted).collect();
        let features = SpikeFeatures::read(&review.path, folder, &plotted);
        (pairs(review, features.as_ref().ok().and_then(Option::as_ref)), features.map(drop))
    };
    let of_traces = || review.traces.as_ref().map(|traces| (traces.unit, excerpts(review, traces)));
    let of_units = || {
        let common = Common::new(review);
        (DriftMap::new(review, &common.units), common)
    };
    let (traces, ((pairs, features), (drift, common))) = rayon::join(of_traces, || rayon::join(of_features, of_units));
    let recorded = traces.and_then(|(unit, excerpts)| {
        Some(Recorded { unit, excerpts: measure::unless_failed(excerpts, "the recording", &mut warnings)? })
    });
    measure::unless_failed(features, "the features", &mut warnings);

    let stored = |channel: usize| {
        let column = folder.channel_map.as_ref().and_then(|map| map.get(channel));
        column.map_or(channel, |&column| column as usize)
    };
    let from_format_2 = record.as_ref().filter(|record| record.format_version >= 2);
    let data = Report {
        drift,
        noise: from_format_2.and_then(|record| NoiseMap::new(record.noise.as_ref()?, stored)),
        artefacts: from_format_2.map(|record| Artefacts::new(&record.artefacts, clock, stored)),
        run: record.clone().map(run::thinned),
        bin_ms: unit::bin_ms(folder.sorting.sample_rate()),
        pairs,
        common,
        warnings,
        columns,
        judged,
        recorded,
    };
    let script = concat!(
        include_str!("../assets/draw.js"),
        include_str!("../assets/plots.js"),
        include_str!("../assets/summary.js"),
        include_str!("../assets/maps.js"),
        include_str!("../assets/recorded.js"),
        include_str!("../assets/pairs.js"),
        include_str!("../assets/units.js"),
        include_str!("../assets/faults.js"),
    );
    html(REPORT, include_str!("../assets/report.html"), &data, script)
}

pub(crate) fn comparison(comparison: &Comparison, results: [&Review; 2]) -> String {
    #[derive(Serialize)]
    struct Data<'a> {
        results: [Common<'a>; 2],
        paths: [String; 2],
        groups: &'a [Group],
        /// The name of each group's verdict.
        verdicts: Vec<&'static str>,
    }
    let data = Data {
        results: [Common::new(results[0]), Common::new(results[1])],
        paths: results.map(|review| review.path.display().to_string()),
        groups: &comparison.groups,
        verdicts: comparison.groups.iter().map(|group| group.verdict.as_str()).collect(),
    };
    let script = concat!(
        include_str!("../assets/draw.js"),
        include_str!("../assets/plots.js"),
        include_str!("../assets/compare.js")
    );
    html(COMPARISON, include_str!("../assets/compare.html"), &data, script)
}

fn html(title: &str, main: &str, data: &impl Serialize, script: &str) -> String {
    // Only `<` can end a script element or open a comment in one. The scripts put users' text into text nodes alone.
    let json = serde_json::to_string(data).expect("every key is a string").replace('<', "\\u003c");
    format!(
        include_str!("../assets/page.html"),
        title = title,
        style = include_str!("../assets/page.css"),
        main = main,
        data = json,
        script = script,
    )
}
