//! The page, as data and in a browser.

mod compare;
mod curation;

use std::{fs, ops::Range, path::Path, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use spikecube_io::{
    npy,
    phy::{self, Export, Label, Unit},
};
use spikecube_model::{Probe, SampleType, SourceInfo, record::Record};
use spikecube_report::{Review, Traces};
use tempfile::TempDir;

const HOSTILE: &str = "</script><!--<script><img src=x onerror=alert(1)> {data} &amp; '\u{2028}\\";

fn recording(channels: usize) -> SourceInfo {
    let mut recording = SourceInfo::new(30_000.0, 1 << 40, channels, SampleType::I16).unwrap();
    recording.probe = Some(Probe::new((0..channels).map(|channel| [0.0, channel as f64 * 20.0]).collect()).unwrap());
    recording
}

fn folder_of(export: &Export) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    phy::write(folder.path(), export, None).unwrap();
    folder
}

/// Three units. Unwhitening moves the first from channel 0 to channel 1, and triples it.
fn three_units() -> TempDir {
    let recording = recording(2);
    let units = [0, 1, 1].map(|channel| Unit::new(vec![channel], vec![1.0, -10.0, 5.0], Label::Good));
    let mut export = Export::new(&recording, &[100, 114, 130, 1_000, 1_029, 29_999], &[0, 0, 0, 1, 1, 2], &units);
    export.amplitudes = Some(&[0.5, 2.0, 3.0, 1.0, 1.0, 1.0]);
    export.spike_positions = Some(&[[1.0, 5.0], [1.0, 6.0], [1.0, f32::NAN], [0.0, 20.0], [0.0, 20.0], [0.0, 9.0]]);
    export.whitening = Some((&[1.0, -3.0, 0.0, 1.0], &[1.0, 3.0, 0.0, 1.0]));
    export.columns.push(("snr", &[10.0, f64::NAN, 9.0]));
    folder_of(&export)
}

fn add_run(folder: &Path, text: &str) {
    let run = json!({
        "format_version": 2, "version": text, "device": text, "settings": {"detect": {text: text, "radius_um": 50}},
        "recording": {
            "files": [text], "sample_rate": 30_000.0, "channels": 2,
            "start_sample": 0, "end_sample": 60_000, "boundaries": [30_000], "uv_per_bit": [1.0, 1.0],
        },
        "seconds": [{"stage": text, "seconds": 1.5}], "peak_memory": {"host_bytes": 1 << 20, "device_bytes": null},
        "warnings": [text], "bad_channels": [{"channel": 1, "reason": text}], "blanked": [[300, 900]],
        "motion": [
            {"shank": 0, "times_s": [0.0, 2.0], "depths_um": [10.0], "displacement_um": [[0.0], [3.0]]},
            {"shank": 1, "times_s": [0.0, 2.0], "depths_um": [10.0], "displacement_um": [[0.0], [1.0]]},
        ],
        "noise": {"times_s": [0.5, 1.5], "channels": [0, 1], "level": [[1.0, 5.0], [0.0, 1.5]]},
        "artefacts": [
            {"kind": "rare", "channel": 0, "peak": 2_000.0, "samples": [45_000]},
            {"kind": text, "channel": 1, "peak": 300.0, "samples": [15_000, 15_001, 30_000]},
        ],
    });
    fs::write(folder.join("spikecube.json"), run.to_string()).unwrap();
}

/// Replaces the value at a JSON pointer in the folder's record.
fn change_run(folder: &Path, pointer: &str, value: Value) {
    let path = folder.join("spikecube.json");
    let mut run: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    *run.pointer_mut(pointer).unwrap() = value;
    fs::write(path, run.to_string()).unwrap();
}

fn copy_of(folder: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}

/// A result of spikecube 0.1.0, from `fixtures/format_1.py`.
fn format_1() -> TempDir {
    copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format_1"))
}

fn page(folder: &Path) -> String {
    fs::read_to_string(spikecube_report::write(folder).unwrap()).unwrap()
}

#[test]
fn only_our_own_page_is_replaced() {
    let folder = three_units();
    assert_eq!(page(folder.path()), page(folder.path()));
    fs::write(folder.path().join("report.html"), "mine").unwrap();
    assert!(spikecube_report::write(folder.path()).unwrap_err().to_string().contains("not spikecube's"));
    assert_eq!(fs::read(folder.path().join("report.html")).unwrap(), b"mine");
}

/// The JSON in the script element with this id.
fn embedded(html: &str, id: &str) -> Value {
    let after = html.split_once(&format!(r#"<script id="{id}" type="application/json">"#)).expect("no such element").1;
    serde_json::from_str(after.split_once("</script>").unwrap().0).unwrap()
}

/// The rows of a packed array, to the nearest whole number.
fn unpacked(packed: &Value) -> Vec<Vec<i32>> {
    let bytes = STANDARD.decode(packed["bytes"].as_str().unwrap()).unwrap();
    let value = |&byte: &u8| (f64::from(byte as i8) / 127.0 * packed["full_scale"].as_f64().unwrap()).round() as i32;
    bytes.chunks(packed["width"].as_u64().unwrap() as usize).map(|row| row.iter().map(value).collect()).collect()
}

#[test]
fn a_unit_is_unwhitened_and_summarised() {
    let folder = three_units();
    add_run(folder.path(), HOSTILE);
    let data = embedded(&page(folder.path()), "data");
    let unit = &data["units"][0];
    assert_eq!([&unit["waveform"]["channels"], &unit["waveform"]["step"]], [&json!([1, 0]), &json!(1)]);
    // The mean amplitude is 11/6.
    assert_eq!(unpacked(&unit["waveform"]["rows"]), [[6, -55, 28], [2, -18, 9]]);
    assert_eq!([&unit["amplitude"], &unit["amplitudes"]], [&json!(60.0), &json!([15.0, 60.0, 90.0])]);
    // Lags of 14, 16 and 30 samples each way, in bins of 15 that include their lower edge.
    assert_eq!(unit["autocorrelogram"].as_array().unwrap()[57..64], [0, 2, 1, 1, 1, 1, 0]);
    assert_eq!(data["drift"]["ticks"], json!([16, 19, 166, 171, 4_999]));
    assert_eq!(data["run"]["warnings"], json!([HOSTILE]));
}

#[test]
fn format_2_applies_each_channels_gain_once() {
    let folder = three_units();
    add_run(folder.path(), "text");
    // The first unit's peaks of 10 and 30 stored units become 40 and 15 µV.
    change_run(folder.path(), "/recording/uv_per_bit", json!([4.0, 0.5]));
    let data = embedded(&page(folder.path()), "data");
    let unit = &data["units"][0];
    assert_eq!(unit["waveform"]["channels"], json!([0, 1]));
    assert_eq!(unpacked(&unit["waveform"]["rows"]), [[8, -73, 37], [3, -28, 14]]);
    assert_eq!(unit["amplitude"], 80.0);
    assert_eq!(data["drift"]["amplitudes"], json!([20.0, 80.0, 5.0, 5.0, 5.0]));

    change_run(folder.path(), "/recording/uv_per_bit", Value::Null);
    assert_eq!(embedded(&page(folder.path()), "data")["units"][0]["amplitude"], 60.0);
}

#[test]
fn the_gains_of_another_recording_are_refused() {
    let folder = three_units();
    add_run(folder.path(), "text");
    change_run(folder.path(), "/recording", json!({"channels": 1, "uv_per_bit": [2.0]}));
    let error = spikecube_report::write(folder.path()).unwrap_err().to_string();
    assert!(error.contains("spikecube.json: uv_per_bit has 1 channels, and the templates 2"), "{error}");
}

#[test]
fn a_format_1_result_opens_with_its_true_amplitudes() {
    let folder = format_1();
    let record = Record::from_json(&fs::read(folder.path().join("spikecube.json")).unwrap()).unwrap();
    assert_eq!(record.format_version, 1);
    assert_eq!(record.recording.end_sample, 600_000);
    assert_eq!(record.recording.uv_per_bit, None);

    let contents = phy::read(folder.path()).unwrap();
    assert_eq!(contents.sorting.trains().values().map(Vec::len).collect::<Vec<_>>(), [150; 3]);
    assert_eq!(contents.labels.values().collect::<Vec<_>>(), ["good"; 3]);
    assert_eq!(contents.spike_positions.unwrap().len(), 450);

    let data = embedded(&page(folder.path()), "data");
    assert_eq!(data["run"]["amplitude_unit"], "µV");
    assert_eq!([&data["noise"], &data["artefacts"]], [&Value::Null; 2]);
    let true_peaks_uv = [80.0, 140.0, 0.0, 220.0];
    for unit in data["units"].as_array().unwrap() {
        let truth = true_peaks_uv[unit["waveform"]["channels"][0].as_u64().unwrap() as usize];
        let shown = unit["amplitude"].as_f64().unwrap();
        // The filters take a little off a peak. The gain, applied twice or never, is a factor of 4.
        assert!((shown / truth - 1.0).abs() < 0.05, "{shown} µV, not {truth}");
    }
}

#[test]
fn a_thinned_noise_map_keeps_the_briefest_faults() {
    let folder = three_units();
    add_run(folder.path(), "text");
    let times_s: Vec<_> = (0..1_001).map(|second| f64::from(second) + 0.5).collect();
    let channels: Vec<_> = (0..12).chain(766..768).collect();
    let mut level = vec![vec![1.0; channels.len()]; times_s.len()];
    level[301][5] = 9.0;
    level[302][4] = 0.5;
    level[1_000][13] = 0.0;
    change_run(folder.path(), "/noise", json!({"times_s": times_s, "channels": channels, "level": level}));

    // A cell has 3 times and 2 channels.
    let mut usual = vec![Value::Null; 384];
    usual[..6].fill(json!(1.0));
    usual[383] = json!(1.0);
    let mut levels = vec![usual; 334];
    levels[100][2] = json!(9.0);
    levels[333][383] = json!(0.0);
    let edges_s: Vec<_> = (1..334).map(|cell| f64::from(3 * cell)).collect();
    let expected = json!({"edges_s": edges_s, "first_channel": 0, "channels_per_cell": 2, "levels": levels});
    let data = embedded(&page(folder.path()), "data");
    assert!(data["noise"] == expected);
    assert_eq!(data["run"]["noise"], Value::Null);

    change_run(folder.path(), "/noise", json!({"times_s": [], "channels": [0], "level": []}));
    assert_eq!(embedded(&page(folder.path()), "data")["noise"], Value::Null);
}

#[test]
fn noise_and_artefacts_name_the_recordings_channels() {
    let folder = three_units();
    add_run(folder.path(), "text");
    npy::write(folder.path().join("channel_map.npy"), &[2], &[7i32, 5]).unwrap();
    let data = embedded(&page(folder.path()), "data");
    assert_eq!(data["noise"]["first_channel"], 5);
    assert_eq!(data["noise"]["levels"], json!([[5.0, null, 1.0], [1.5, null, 0.0]]));
    let first = json!({"kind": "text", "channel": 5, "peak": 300.0, "events": 3, "ticks": [2_500, 5_000]});
    assert_eq!(data["artefacts"]["listed"][0], first);
}

#[test]
fn many_artefacts_are_thinned_and_a_lone_event_stays() {
    let folder = three_units();
    add_run(folder.path(), "text");
    change_run(folder.path(), "/recording/start_sample", json!(50));
    let mut artefacts = vec![json!({"kind": "rare", "samples": [100]}); 30];
    artefacts.push(json!({"kind": "dense", "samples": (0..30_000).chain([59_999, 60_000]).collect::<Vec<_>>()}));
    change_run(folder.path(), "/artefacts", json!(artefacts));

    let data = embedded(&page(folder.path()), "data");
    assert_eq!(data["run"]["artefacts"], json!([]));
    assert_eq!(data["artefacts"]["classes"], 31);
    assert_eq!(data["artefacts"]["listed"].as_array().unwrap().len(), 20);
    let dense = &data["artefacts"]["listed"][0];
    assert_eq!(dense["events"], 30_002);
    assert_eq!(dense["ticks"], json!((0..5_000).step_by(5).chain([9_999]).collect::<Vec<_>>()));
}

#[test]
fn a_bad_description_is_named_and_the_old_page_stays() {
    let folder = three_units();
    let old = page(folder.path());
    let motion = r#"{"format_version": 1, "motion": [{"times_s": [0], "depths_um": [0], "displacement_um": [[]]}]}"#;
    for (text, cause) in
        [("{", "damaged"), ("[]", "no format"), (r#"{"format_version": 3}"#, "update"), (motion, "motion")]
    {
        fs::write(folder.path().join("spikecube.json"), text).unwrap();
        let error = spikecube_report::write(folder.path()).unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains("spikecube.json"), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(fs::read_to_string(folder.path().join("report.html")).unwrap(), old);
}

#[test]
fn a_thousand_units_stay_under_20_mb() {
    // Every limit is reached: of waveforms, amplitudes, the drift map, single spikes, traces, pairs and features.
    let (recording, spikes) = (recording(12), 300_000);
    let units = vec![Unit::new((0..12).collect(), vec![-1.0; 12 * 120], Label::Good); 1_000];
    let (times, spike_units): (Vec<_>, Vec<_>) =
        (0..spikes).map(|spike| (u64::from(spike) * 7 + 1_000, spike % 1_000)).unzip();
    let (amplitudes, positions) = (vec![1.234_567e-3; times.len()], vec![[12.345_678, 1_234.567_9]; times.len()]);
    let rates = vec![300.0 * 30_000.0 / (times[times.len() - 1] + 1) as f64; 1_000];
    let mut export = Export::new(&recording, &times, &spike_units, &units);
    (export.amplitudes, export.spike_positions) = (Some(&amplitudes[..]), Some(&positions[..]));
    export.columns.push(("firing_rate", &rates));
    let folder = tempfile::tempdir().unwrap();
    let fill = |_, block: &mut [f32]| {
        block.fill(1.0);
        Ok(())
    };
    phy::write(folder.path(), &export, Some(phy::Features::new(2, 1, &[0; 1_000], fill))).unwrap();
    fs::write(folder.path().join("spikecube.json"), r#"{"format_version": 2, "recording": {"end_sample": 1}}"#)
        .unwrap();

    let mut review = Review::open(folder.path()).unwrap();
    let ones = |frames: Range<u64>| Ok(vec![1.0; 12 * (frames.end - frames.start) as usize]);
    review.set_traces(Traces::new(3_000_000, 12, true, ones)).unwrap();
    let html = fs::read_to_string(review.write_report().unwrap()).unwrap();
    assert!(html.len() < 20_000_000, "{} bytes", html.len());
    assert_eq!(html.matches(r#""singles":"#).count(), 1_000);
    assert!(html.matches(r#""firsts":"#).count() > 2_990);
}

/// Opens the folder's page in Chromium, checks that no script fails, and gives the value of `expression` there.
fn in_browser(folder: &Path, expression: &str) -> Value {
    in_page(&page(folder), expression)
}

fn in_page(html: &str, expression: &str) -> Value {
    let watch = "<head><script>const errors = []; addEventListener('error', (e) => errors.push(e.message))</script>";
    let ask = format!(
        "<script>const texts = (selector) => [...document.querySelectorAll(selector)].map((e) => e.textContent);
        let value; try {{ value = {expression} }} catch (error) {{ errors.push(String(error)) }}
        const textContent = JSON.stringify({{ errors, value }}).replaceAll('<', '\\\\u003c');
        document.body.append(
            Object.assign(document.createElement('script'), {{ id: 'answer', type: 'application/json', textContent }}));
        </script></body>"
    );
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("page.html");
    fs::write(&path, html.replacen("<head>", watch, 1).replacen("</body>", &ask, 1)).unwrap();
    let is_root = Command::new("id").arg("-u").output().is_ok_and(|output| output.stdout == b"0\n");
    let output = Command::new("chromium")
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"])
        .args(["--disable-component-update", "--disable-sync", "--window-size=1300,900", "--dump-dom"])
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", scratch.path().join("profile").display()))
        .arg(path)
        .output()
        .expect("chromium must be on PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut answer = embedded(&String::from_utf8_lossy(&output.stdout), "answer");
    assert_eq!(answer["errors"], json!([]));
    answer["value"].take()
}

#[test]
#[ignore = "needs chromium on PATH"]
fn the_table_sorts_and_chooses_a_unit() {
    let clicks = "['snr', 'snr', 'spikes'].map((name) => {
        document.querySelectorAll('#units th button')[texts('#units th').indexOf(name)].click();
        document.querySelector('#units tbody tr').click();
        const pixels = byId('waveform').getContext('2d').getImageData(0, 0, 400, 270).data;
        return [texts('#units td:first-child').join(''), ...texts('#unit-name'), pixels.some(Boolean)];
    })";
    // 9 sorts before 10, and a missing value goes last both ways.
    let expected = json!([["201", "Unit 2", true], ["021", "Unit 0", true], ["210", "Unit 2", true]]);
    assert_eq!(in_browser(three_units().path(), clicks), expected);
}

#[test]
#[ignore = "needs chromium on PATH"]
fn users_text_stays_text() {
    let folder = three_units();
    add_run(folder.path(), HOSTILE);
    fs::write(folder.path().join("cluster_group.tsv"), format!("cluster_id\tgroup\t{HOSTILE}\n0\t{HOSTILE}\t1\n"))
        .unwrap();
    let places = "['main > :first-child li', '#units .label', '#units th:nth-child(n + 7)', '#stages td',
        '#facts td + td', '#settings td + td', '#artefacts td + td', 'img']
        .map((selector) => texts(selector).find((text) => text.includes('<')))";
    let expected = json!([HOSTILE, HOSTILE, HOSTILE, HOSTILE, HOSTILE, HOSTILE, HOSTILE, null]);
    assert_eq!(in_browser(folder.path(), places), expected);
}

#[test]
#[ignore = "needs chromium on PATH"]
fn noise_and_artefacts_are_drawn_in_their_places_even_without_spikes() {
    let folder = folder_of(&Export::new(&recording(2), &[], &[], &[]));
    add_run(folder.path(), "light");
    // The colour at these shares of a plot's width and height, from its top left.
    let shown = "(() => {
        const colour = (id, across, down) => {
            const canvas = byId(id);
            const x = 62 + across * (canvas.width - 76), y = 10 + down * (canvas.height - 48);
            const [red, green, blue] = canvas.getContext('2d').getImageData(x, y, 1, 1).data;
            return `#${((red << 16) | (green << 8) | blue).toString(16)}`;
        };
        const band = (across, down) => NOISE_BANDS.find((band) => band.colour === colour('noise', across, down)).name;
        const marked = (down) => [0.25, 0.5, 0.75].map((across) => colour('artefact-times', across, down));
        const isRed = (colour) => colour.length === 7 && colour.startsWith('#d');
        return {
            noise: [band(0.25, 0.75), band(0.25, 0.25), band(0.75, 0.75), band(0.75, 0.25)],
            marks: [marked(0.15).map(isRed), marked(0.65).map(isRed)],
            table: texts('#artefacts th, #artefacts td').join('|'),
        };
    })()";
    let expected = json!({
        "noise": ["usual", "4× or more", "flat, and masked", "1.3 to 2×"],
        "marks": [[true, true, false], [false, false, true]],
        "table": "class|kind|channel|peak (µV)|events|1|light|1|300|3|2|rare|0|2,000|1",
    });
    assert_eq!(in_browser(folder.path(), shown), expected);
}

#[test]
#[ignore = "needs chromium on PATH"]
fn only_a_sorter_that_looked_for_artefacts_says_that_it_found_none() {
    let shown = "[byId('noise-card').hidden, byId('artefact-card').hidden, ...texts('#artefact-note')]";
    assert_eq!(in_browser(format_1().path(), shown), json!([true, true, ""]));

    let folder = three_units();
    add_run(folder.path(), "text");
    change_run(folder.path(), "/artefacts", json!([]));
    assert_eq!(in_browser(folder.path(), shown), json!([false, false, "None were found."]));
}

#[test]
#[ignore = "needs chromium on PATH"]
fn empty_and_bare_folders_have_a_page() {
    let empty = folder_of(&Export::new(&recording(4), &[], &[], &[]));
    assert_eq!(in_browser(empty.path(), "texts('#warnings li')"), json!(["The result has no spikes."]));

    let (full, bare) = (three_units(), tempfile::tempdir().unwrap());
    for name in ["params.py", "spike_times.npy", "spike_clusters.npy"] {
        fs::copy(full.path().join(name), bare.path().join(name)).unwrap();
    }
    let first_row = in_browser(bare.path(), "texts('#units tr:first-child td').slice(0, 6)");
    assert_eq!(first_row, json!(["0", "mua", "–", "–", "3", "–"]));
}

#[test]
#[ignore = "needs chromium on PATH, and SPIKECUBE_TEST_DATA"]
fn a_kilosort_folder_has_a_page() {
    let data =
        std::env::var_os("SPIKECUBE_TEST_DATA").expect("SPIKECUBE_TEST_DATA must name the folder of public data");
    let copy = copy_of(&Path::new(&data).join("phy/ks1_phy-data"));
    let trains = phy::read(copy.path()).unwrap().sorting.trains();
    let counts: Vec<_> = trains.values().map(|train| train.len().to_string()).collect();
    let shown = in_browser(copy.path(), "[texts('#units td:nth-child(5)'), texts('#units th')[5]]");
    assert_eq!(shown, json!([counts, "peak (a.u.)"]));
}
