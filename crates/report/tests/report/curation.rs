//! Merged and split clusters: their metrics, and the views for deciding on a unit.

use std::{collections::BTreeMap, ffi::OsString};

use super::*;

const SAMPLES: u64 = 600_000;
const SPIKES: u64 = 100;
const SHAPE: [f32; 5] = [0.1, -0.4, -1.0, 0.4, 0.1];
/// The size on a unit's own channel, and on the next.
const FOOTPRINT: [f32; 2] = [1.0, 0.5];
const NOISE_UV: f32 = 4.0;

struct Neuron {
    channel: u32,
    peak_uv: f32,
    /// When it fires in each fifth of a second, give or take a jitter that all share.
    phase: u64,
}

/// The last two count the same spikes.
const NEURONS: [Neuron; 4] = [
    Neuron { channel: 0, peak_uv: 63.0, phase: 500 },
    Neuron { channel: 0, peak_uv: 317.0, phase: 800 },
    Neuron { channel: 2, peak_uv: 100.0, phase: 3_000 },
    Neuron { channel: 1, peak_uv: 40.0, phase: 3_003 },
];

fn spikes() -> (Vec<u64>, Vec<u32>) {
    let of_cycle = |cycle: u64| {
        let start = cycle * SAMPLES / SPIKES + cycle.pow(3) * 37 % 1_999;
        // Equal intervals would be an artefact's.
        let delay = move |unit: u32| if unit == 1 { 1 + cycle * 7 % 29 } else { 0 };
        NEURONS.iter().zip(0..).map(move |(neuron, unit)| (start + neuron.phase + delay(unit), unit))
    };
    (0..SPIKES).flat_map(of_cycle).unzip()
}

fn waveform(neuron: &Neuron) -> Vec<f32> {
    FOOTPRINT.iter().flat_map(|size| SHAPE.map(|value| value * size * neuron.peak_uv)).collect()
}

/// A finished sort of the neurons. Its features on channel `c` are the unit's number plus `c`, and then a ramp.
pub fn sorted() -> TempDir {
    let recording = recording(4);
    let unit = |neuron: &Neuron| Unit::new(vec![neuron.channel, neuron.channel + 1], waveform(neuron), Label::Good);
    let units = NEURONS.each_ref().map(unit);
    let (times, spike_units) = spikes();
    let amplitudes = vec![1.0; times.len()];
    let mut export = Export::new(&recording, &times, &spike_units, &units);
    export.amplitudes = Some(&amplitudes);
    export.columns = vec![("firing_rate", &[5.0; 4]), ("snr", &[1.0, 2.0, 3.0, 4.0]), ("depth_by_hand", &[7.0; 4])];
    let fill = |first: usize, block: &mut [f32]| {
        for (spike, row) in (first..).zip(block.chunks_mut(4)) {
            let unit = spike_units[spike] as f32;
            row.copy_from_slice(&[
                1.0 + unit + (spike % 3) as f32,
                1.0 + 20.0 * unit,
                (spike % 7) as f32,
                (spike % 11) as f32,
            ]);
        }
        Ok(())
    };
    let folder = tempfile::tempdir().unwrap();
    phy::write(folder.path(), &export, Some(phy::Features::new(2, 2, &[0, 1, 0, 1, 2, 1, 1, 2], fill))).unwrap();
    let record = json!({"format_version": 2, "recording": {"channels": 4, "end_sample": SAMPLES}});
    fs::write(folder.path().join("spikecube.json"), record.to_string()).unwrap();
    let reasons: String = (0..4).map(|unit| format!("{unit}\tthe sorter knows {unit}\n")).collect();
    fs::write(folder.path().join("cluster_label_reason.tsv"), format!("cluster_id\tlabel_reason\n{reasons}")).unwrap();
    folder
}

/// Gives each spike the cluster that `choose` makes of its index and its unit.
pub fn curate(folder: &Path, choose: impl Fn(usize, u32) -> u32) {
    let clusters: Vec<u32> = spikes().1.into_iter().enumerate().map(|(spike, unit)| choose(spike, unit)).collect();
    npy::write(folder.join("spike_clusters.npy"), &[clusters.len()], &clusters).unwrap();
}

/// The first two neurons are merged into `id`.
fn badly_merged(id: u32) -> TempDir {
    let folder = sorted();
    curate(folder.path(), |_, unit| if unit < 2 { id } else { unit });
    folder
}

/// With the first three neurons' spikes, at twice the size of their templates, on a square wave for noise.
fn with_traces(folder: &Path) -> Review<'static> {
    let noise = |sample: u64| if sample.is_multiple_of(2) { NOISE_UV } else { -NOISE_UV };
    let mut channels = vec![(0..SAMPLES).map(noise).collect::<Vec<_>>(); 4];
    let (times, units) = spikes();
    for (time, neuron) in
        times.into_iter().zip(units).filter_map(|(time, unit)| Some((time, NEURONS[..3].get(unit as usize)?)))
    {
        for (row, channel) in waveform(neuron).chunks(SHAPE.len()).zip(&mut channels[neuron.channel as usize..]) {
            channel[time as usize - 2..].iter_mut().zip(row).for_each(|(sample, value)| *sample = 2.0 * value);
        }
    }
    let read = move |frames: Range<u64>| {
        Ok(channels.iter().flat_map(|channel| &channel[frames.start as usize..frames.end as usize]).copied().collect())
    };
    let mut review = Review::open(folder).unwrap();
    review.set_traces(Traces::new(SAMPLES, 4, true, read)).unwrap();
    review
}

fn html_of(review: &Review) -> String {
    fs::read_to_string(review.write_report().unwrap()).unwrap()
}

fn value(data: &Value, unit: usize, column: &str) -> Value {
    let at = data["columns"].as_array().unwrap().iter().position(|name| name == column).unwrap();
    data["judged"][unit]["values"][at].clone()
}

fn files(folder: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file());
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

#[test]
fn a_bad_merge_shows_both_amplitudes_and_is_not_good() {
    let data = embedded(&page(badly_merged(9).path()), "data");
    let unit = &data["units"][2];
    assert_eq!(unit["amplitudes"].as_array().unwrap()[..4], [63.0, 317.0, 63.0, 317.0]);
    assert_eq!(unit["spike_parts"].as_array().unwrap()[..4], [0, 1, 0, 1]);
    assert_eq!(unit["parts"][1], json!({"unit": 1, "spikes": 100, "is_whole": true, "amplitude": 317.0}));
    assert_eq!([value(&data, 2, "firing_rate"), value(&data, 2, "peak_amplitude")], [10.0, 190.0]);
    assert_eq!(data["judged"][2]["verdict"], "mua");
    assert!(data["judged"][2]["reason"].as_str().unwrap().contains("unlike waveforms: 50%"));
}

#[test]
fn unlike_parts_that_take_turns_may_be_one_drifting_neuron() {
    let folder = sorted();
    curate(folder.path(), |spike, unit| if unit == u32::from(spike >= 200) { 9 } else { unit });
    let metrics = Review::open(folder.path()).unwrap().write_metrics().unwrap();
    assert!(!metrics.clusters[4].reason.as_ref().unwrap().contains("unlike"), "{:?}", metrics.clusters[4]);
}

#[test]
fn a_merge_under_an_old_number_loses_that_units_values() {
    let data = embedded(&page(badly_merged(0).path()), "data");
    assert_eq!([value(&data, 0, "firing_rate"), value(&data, 0, "depth_by_hand")], [json!(10.0), Value::Null]);
    assert_eq!([value(&data, 1, "snr"), value(&data, 1, "depth_by_hand")], [3.0, 7.0]);
    assert_eq!(data["judged"][1]["reason"], "the sorter knows 2");
}

#[test]
fn metrics_measure_in_the_recording_and_lose_nothing() {
    let folder = badly_merged(0);
    let before = files(folder.path());
    let metrics = with_traces(folder.path()).write_metrics().unwrap();
    assert_eq!(metrics.warnings, [""; 0]);
    let tables = phy::read(folder.path()).unwrap();
    assert_eq!(tables.columns["firing_rate"], BTreeMap::from([(0, 10.0), (2, 5.0), (3, 5.0)]));
    assert_eq!(tables.columns["peak_amplitude"][&0], 380.0);
    assert!((tables.columns["snr"][&0] - 380.0 / f64::from(NOISE_UV) * 0.6745).abs() < 0.01);
    assert_eq!(tables.columns["snr"][&2], 3.0);
    assert_eq!([&tables.texts["spikecube_label"][&0], &tables.texts["KSLabel"][&0]], ["mua"; 2]);
    assert_eq!(tables.texts["label_reason"][&2], "the sorter knows 2");

    let after = files(folder.path());
    let copies = files(&metrics.copies.unwrap());
    for (name, bytes) in &before {
        assert_eq!(copies.get(name).unwrap_or(&after[name]), bytes, "{name:?}");
    }
    assert!(copies.keys().all(|name| name != "cluster_group.tsv" && name.to_string_lossy().ends_with(".tsv")));

    assert_eq!(with_traces(folder.path()).write_metrics().unwrap().copies, None);
    assert_eq!(files(folder.path()), after);

    // Once the merge is undone, the row of unit 0 is not the sorter's.
    curate(folder.path(), |_, unit| unit);
    let undone = with_traces(folder.path()).write_metrics().unwrap();
    assert_eq!(undone.clusters[0].metric("peak_amplitude"), Some(126.0));
}

#[test]
fn another_sorters_verdicts_stay_and_its_empty_units_keep_their_rows() {
    let folder = sorted();
    fs::remove_file(folder.path().join("spikecube.json")).unwrap();
    let units: Vec<u32> = spikes().1.iter().map(|&unit| unit.max(1)).collect();
    for name in ["spike_clusters.npy", "spike_templates.npy"] {
        npy::write(folder.path().join(name), &[units.len()], &units).unwrap();
    }
    Review::open(folder.path()).unwrap().write_metrics().unwrap();
    let tables = phy::read(folder.path()).unwrap();
    assert_eq!(tables.texts["KSLabel"].values().collect::<Vec<_>>(), ["good"; 4]);
    assert_eq!(tables.texts["spikecube_label"][&0], "noise");
    assert!(!tables.columns.contains_key("ContamPct"));
    // Its templates are in no known unit.
    assert!(tables.columns["snr"].values().chain(tables.columns["peak_amplitude"].values()).all(|v| v.is_nan()));
}

#[test]
fn traces_of_another_recording_are_refused() {
    let folder = sorted();
    let mut review = Review::open(folder.path()).unwrap();
    for (samples, channels, cause) in [(SAMPLES, 5, "5 channels"), (SAMPLES / 2, 4, "300000 samples")] {
        let error = review.set_traces(Traces::new(samples, channels, true, |_| unreachable!())).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn unreadable_traces_and_features_are_named_and_cost_only_their_views() {
    let folder = badly_merged(9);
    let features = folder.path().join("pc_features.npy");
    fs::write(&features, &fs::read(&features).unwrap()[..500]).unwrap();
    let mut review = Review::open(folder.path()).unwrap();
    review.set_traces(Traces::new(SAMPLES, 4, true, |_| Err(spikecube_report::Error::invalid("it is gone")))).unwrap();
    let data = embedded(&html_of(&review), "data");
    let warnings = data["warnings"].to_string();
    assert!(
        warnings.contains("recording could not be used: it is gone") && warnings.contains("cut short"),
        "{warnings}"
    );
    assert_eq!(data["warnings"].as_array().unwrap().len(), 2);
    assert_eq!(value(&data, 2, "peak_amplitude"), 190.0);
}

#[test]
fn single_spikes_and_traces_are_the_recordings_own() {
    let folder = badly_merged(9);
    let data = embedded(&html_of(&with_traces(folder.path())), "data");
    let excerpt = &data["recorded"]["excerpts"][2];
    let singles = unpacked(&excerpt["singles"]);
    assert_eq!(singles.len(), 24 * 4);
    // A step of the bytes is 5 µV, and a spike's time is 21 samples into its window.
    assert_eq!(singles.iter().step_by(4).take(2).map(|row| row[21]).collect::<Vec<_>>(), [-125, -634]);

    let first = excerpt["first_sample"].as_u64().unwrap();
    let marks: Vec<u64> = serde_json::from_value(excerpt["marks"].clone()).unwrap();
    let from = spikes().0.binary_search(&(first + marks[0])).unwrap();
    assert_eq!([from as u64 % 4, first + marks[1]], [0, spikes().0[from + 1]]);
    // Every second sample is kept.
    let stretch = &unpacked(&excerpt["stretch"])[0];
    assert_eq!([stretch.len() as u64, marks[0]], [750, 750]);
    assert!((stretch[375] + 126).abs() <= 3, "{}", stretch[375]);
}

#[test]
fn duplicates_are_told_from_neighbours() {
    let folder = sorted();
    curate(folder.path(), |spike, unit| if unit == 1 && spike >= 200 { 9 } else { unit });
    let data = embedded(&page(folder.path()), "data");
    let pairs = data["pairs"].as_array().unwrap();
    let likely =
        pairs.iter().filter(|pair| !pair["duplicate"].is_null()).map(|pair| json!([pair["units"], pair["duplicate"]]));
    let expected = [
        json!([[1, 4], "they have the same waveform"]),
        json!([[2, 3], "100% of the smaller one's spikes are in both"]),
    ];
    // Units 0 and 1 have one shape, but sizes of their own.
    assert_eq!(likely.collect::<Vec<_>>(), expected);
}

#[test]
fn the_halves_of_a_split_are_no_duplicates_for_having_one_parent() {
    let folder = sorted();
    curate(folder.path(), |spike, unit| if unit == 1 && spike % 8 < 4 { 9 } else { unit });
    let data = embedded(&page(folder.path()), "data");
    let pairs = data["pairs"].as_array().unwrap();
    assert!(pairs.iter().any(|pair| pair["units"] == json!([1, 4])));
    assert!(pairs.iter().all(|pair| pair["duplicate"] != "they have the same waveform"));
}

#[test]
fn the_timing_of_alike_units_decides_whether_they_are_one() {
    let duplicate = |shortest_interval: u64| {
        // Two units take spikes at random from one train.
        let scramble = |at: u64| at.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(at | 1) >> 40;
        let exponential = |at: u64| (-1_000.0 * ((scramble(at) + 1) as f64 / f64::from(1 << 24)).ln()) as u64;
        let mut times = vec![0];
        (1..4_000).for_each(|at| times.push(times[at as usize - 1] + shortest_interval + exponential(at)));
        let spike_units: Vec<_> = (4_000..8_000).map(|at| (scramble(at) % 2) as u32).collect();
        let units = vec![Unit::new(vec![0, 1], waveform(&NEURONS[0]), Label::Good); 2];
        let folder = folder_of(&Export::new(&recording(2), &times, &spike_units, &units));
        embedded(&page(folder.path()), "data")["pairs"][0]["duplicate"].take()
    };
    assert_eq!(duplicate(60), "they look alike, and keep one refractory period");
    assert_eq!(duplicate(1), Value::Null);
}

/// Whether each canvas that a selector finds has pixels of the first colour, and of the second.
pub const COLOURS_IN: &str = "((selector) => [...document.querySelectorAll(selector)].map((canvas) => {
    const pixels = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data;
    const has = (red, blue) => pixels.some((_, at) =>
        at % 4 === 0 && Math.abs(pixels[at] - red) < 9 && Math.abs(pixels[at + 2] - blue) < 9 && pixels[at + 3] > 120);
    return [has(0x25, 0xc9), has(0xe0, 0x1c)];
}))";

#[test]
#[ignore = "needs chromium on PATH"]
fn a_filter_leads_to_a_bad_merge_with_its_reason_and_its_spikes() {
    let folder = badly_merged(9);
    fs::write(folder.path().join("cluster_group.tsv"), format!("cluster_id\tgroup\n3\t{HOSTILE}\n9\tgood\n")).unwrap();
    let steps = format!(
        "[1, 3, 2].map((filter) => {{
            byId('filters').children[filter].click();
            return {{
                filter: texts('#filters [aria-pressed=true]')[0], rows: texts('#units tr:not([hidden]) td:first-child'),
                said: texts('#unit-name, #reason, #parts').map((text) => text.slice(0, 100)),
                colours: {COLOURS_IN}('#amplitudes, #singles'), images: texts('img').length,
            }};
        }})"
    );
    let seen = in_page(&html_of(&with_traces(folder.path())), &steps);
    assert_eq!([&seen[0]["filter"], &seen[0]["images"]], [&json!(format!("{HOSTILE} (1)")), &json!(0)]);
    assert_eq!(
        [&seen[0]["rows"], &seen[1]["rows"], &seen[2]["rows"]],
        [&json!(["3"]), &json!(["9"]), &json!(["2", "9"])]
    );
    let said = json!([
        "Unit 9",
        "Labelled good, but spikecube judges it mua: it was merged from units of unlike waveforms: 50% of its",
        "Curated. Its spikes are from the sorter's unit 0 (all 100 spikes, 63 µV)unit 1 (all 100 spikes, 317 ",
    ]);
    assert_eq!(seen[1]["said"], said);
    assert_eq!(
        [&seen[0]["colours"][0], &seen[1]["colours"]],
        [&json!([true, false]), &json!([[true, true], [true, false]])]
    );
}

#[test]
#[ignore = "needs chromium on PATH"]
fn a_pair_is_drawn_from_the_side_of_the_chosen_unit() {
    let steps = format!(
        "(() => {{
            const lag = () => {{
                const canvas = byId('pair-correlogram'), width = canvas.width - 76;
                const row = canvas.getContext('2d').getImageData(62, 100, width, 1).data;
                const at = row.findIndex((value, at) => at % 4 === 0 && value === 0x25) / 4;
                return Math.round((at / width) * 60 - 30);
            }};
            const pair = () => [...texts('#pair-note span'), lag()];
            const first = pair();
            document.querySelectorAll('#units tbody tr')[1].click();
            const second = pair();
            const colours = {COLOURS_IN}('#pair-waveforms, #pair-features');
            document.querySelector('#duplicates tbody tr').click();
            return [first, second, colours, texts('#duplicates td'), texts('#unit-name, #reason, #pair-note *')];
        }})()"
    );
    let shared = "100% of the smaller one's spikes are in both";
    // Unit 1 fires 10 to 11 ms after unit 0.
    let expected = json!([
        ["unit 0", "unit 1", 10],
        ["unit 1", "unit 0", -11],
        [[true, true], [true, true]],
        ["2 and 3", "good and good", "0.40", shared],
        ["Unit 2", "Judged good: the sorter knows 2", "unit 2", "unit 3", format!("Likely one neuron: {shared}.")],
    ]);
    assert_eq!(in_browser(sorted().path(), &steps), expected);
}
