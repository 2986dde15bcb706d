//! The page, as data and in a browser.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};
use spikecube_io::{
    npy,
    phy::{self, Export, Label, Unit},
};
use spikecube_model::{Probe, SampleType, SourceInfo};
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
        "format_version": 1, "version": text, "device": text, "settings": {"detect": {text: text, "radius_um": 50}},
        "recording": {
            "files": [text], "sample_rate": 30_000.0, "channels": 2,
            "start_sample": 0, "end_sample": 60_000, "boundaries": [30_000],
        },
        "seconds": [{"stage": text, "seconds": 1.5}], "peak_memory": {"host_bytes": 1 << 20, "device_bytes": null},
        "warnings": [text], "bad_channels": [{"channel": 1, "reason": text}], "blanked": [[300, 900]],
        "motion": [
            {"shank": 0, "times_s": [0.0, 2.0], "depths_um": [10.0], "displacement_um": [[0.0], [3.0]]},
            {"shank": 1, "times_s": [0.0, 2.0], "depths_um": [10.0], "displacement_um": [[0.0], [1.0]]},
        ],
    });
    fs::write(folder.join("spikecube.json"), run.to_string()).unwrap();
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

#[test]
fn a_unit_is_unwhitened_and_summarised() {
    let folder = three_units();
    add_run(folder.path(), HOSTILE);
    let data = embedded(&page(folder.path()), "data");
    let unit = &data["units"][0];
    assert_eq!(unit["waveform"], json!({"channels": [1, 0], "rows": [[50, -500, 250], [17, -167, 83]], "step": 1}));
    assert_eq!([&unit["amplitude"], &unit["amplitudes"]], [&json!(60.0), &json!([15.0, 60.0, 90.0])]);
    assert_eq!(unit["autocorrelogram"].as_array().unwrap()[..4], [1, 1, 1, 0]);
    assert_eq!(data["drift"]["ticks"], json!([16, 19, 166, 171, 4_999]));
    assert_eq!(data["run"]["warnings"], json!([HOSTILE]));
}

#[test]
fn a_merged_unit_has_its_commonest_template() {
    let folder = three_units();
    npy::write(folder.path().join("spike_clusters.npy"), &[6], &[9i32, 0, 0, 9, 9, 2]).unwrap();
    let unit = &embedded(&page(folder.path()), "data")["units"][2];
    assert_eq!([&unit["id"], &unit["spikes"], &unit["amplitude"]], [&json!(9), &json!(3), &json!(10.0)]);
}

#[test]
fn a_bad_description_is_named_and_the_old_page_stays() {
    let folder = three_units();
    let old = page(folder.path());
    let motion = r#"{"format_version": 1, "motion": [{"times_s": [0], "depths_um": [0], "displacement_um": [[]]}]}"#;
    for (text, cause) in
        [("{", "damaged"), ("[]", "no format"), (r#"{"format_version": 2}"#, "update"), (motion, "motion")]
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
    // Every limit is reached: 12 channels of 160 samples, 400 amplitudes a unit, 80,000 spikes in the map.
    let (recording, spikes) = (recording(12), 400_000);
    let units = vec![Unit::new((0..12).collect(), vec![-1.0; 12 * 160], Label::Good); 1_000];
    let (times, spike_units): (Vec<_>, Vec<_>) =
        (0..spikes).map(|spike| (u64::from(spike) * 97, spike % 1_000)).unzip();
    let (amplitudes, positions) = (vec![1.234_567e-3; times.len()], vec![[12.345_678, 1_234.567_9]; times.len()]);
    let mut export = Export::new(&recording, &times, &spike_units, &units);
    (export.amplitudes, export.spike_positions) = (Some(&amplitudes[..]), Some(&positions[..]));
    let size = page(folder_of(&export).path()).len();
    assert!(size < 20_000_000, "{size} bytes");
}

/// Opens the folder's page in Chromium, checks that no script fails, and gives the value of `expression` there.
fn in_browser(folder: &Path, expression: &str) -> Value {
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
    fs::write(&path, page(folder).replacen("<head>", watch, 1).replacen("</body>", &ask, 1)).unwrap();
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
    let clicks = "[6, 6, 4].map((column) => {
        document.querySelectorAll('#units th button')[column].click();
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
    let places = "['main > :first-child li', '#units .label', '#units th:nth-child(8)', '#stages td',
        '#facts td + td', '#settings td + td', 'img'].map((selector) => texts(selector)[0])";
    let expected = json!([HOSTILE, HOSTILE, HOSTILE, HOSTILE, HOSTILE, HOSTILE, null]);
    assert_eq!(in_browser(folder.path(), places), expected);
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
    assert_eq!(in_browser(bare.path(), "texts('#units tr:first-child td')"), json!(["0", "–", "–", "–", "3", "–"]));
}

#[test]
#[ignore = "needs chromium on PATH, and SPIKECUBE_TEST_DATA"]
fn a_kilosort_folder_has_a_page() {
    let data =
        std::env::var_os("SPIKECUBE_TEST_DATA").expect("SPIKECUBE_TEST_DATA must name the folder of public data");
    let copy = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(Path::new(&data).join("phy/ks1_phy-data")).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    let trains = phy::read(copy.path()).unwrap().sorting.trains();
    let counts: Vec<_> = trains.values().map(|train| train.len().to_string()).collect();
    let shown = in_browser(copy.path(), "[texts('#units td:nth-child(5)'), texts('#units th')[5]]");
    assert_eq!(shown, json!([counts, "peak (a.u.)"]));
}
