//! The commands' everyday use, and bad input.

use std::{fs, io};

use spikecube_io::npy;
use spikecube_simulate::probes;

use crate::{
    Case, cases,
    lab::{Lab, Running, stages},
    signal::{Signal, save_probe, tetrode},
};

pub const CASES: &[Case] = cases![
    the_demo_leaves_a_result_and_a_recording_that_sorts_to_it,
    bad_input_is_named_and_leaves_nothing,
    a_config_is_read_as_people_save_it,
    cluster_labels_points_and_replaces_nothing_unasked,
    a_sort_tells_of_itself_and_its_report_can_be_rewritten,
    help_devices_and_completions_print,
    a_closed_pipe_is_no_fault,
];

fn the_demo_leaves_a_result_and_a_recording_that_sorts_to_it(lab: &Lab) {
    let (plain, kept) = (lab.run("demo --device host"), lab.run("demo --out demo --device host"));
    assert_eq!(plain.expect(0, &[]).stdout, kept.stdout);
    let verdict: Vec<&str> = plain.stdout.lines().last().unwrap().split(' ').collect();
    assert!(verdict[0].parse::<u32>().unwrap() >= 6 && verdict[2] == "8", "{}", plain.stdout);
    let demo = lab.result(kept, "demo");
    let flags = "--sample-rate 30000 --probe demo/simulated/probe.csv --uv-per-bit 0.5";
    assert!(lab.sort(&format!("demo/simulated/recording.bin {flags}"), "again").phy.sorting == demo.phy.sorting);
    lab.run("demo --out demo --device host").expect(2, &["--overwrite"]);
}

fn bad_input_is_named_and_leaves_nothing(lab: &Lab) {
    lab.put("data.bin", [0; 8000]);
    lab.put("odd.bin", [0; 8006]);
    lab.put("empty.bin", []);
    lab.put("typo.toml", "hipass_hz = 250");
    save_probe(lab, &probes::neuropixels(8).unwrap());
    let refused = |line: &str, words: &[&str]| {
        assert_eq!(lab.run(&format!("sort --out out {line}")).expect(2, words).stdout, "");
        assert!(!lab.path("out").exists(), "{line}");
    };
    refused("data.bin", &["--sample-rate", "--channels"]);
    refused("data.bin --sample-rate 30000 --channels 10", &["10 channels", "probe file"]);
    refused("data.bin --sample-rate -1 --channels 4", &["sample rate is -1"]);
    refused("", &["RECORDING"]);
    for (line, words) in [
        ("odd.bin", &["odd.bin", "6 bytes"][..]),
        ("empty.bin", &["empty.bin", "no samples"]),
        ("absent.bin", &["absent.bin"]),
        ("data.bin --probe probe.csv", &["probe.csv", "channel 4", "--channels"]),
        ("data.bin --device cuda:200", &["cuda:200 is not"]),
        ("data.bin --device gpu", &["use auto"]),
        ("data.bin --dtype int8", &["use int16"]),
        ("data.bin --start 5", &["nothing to sort"]),
        ("data.bin --start -1", &["nothing to sort"]),
        ("data.bin --end nan", &["nothing to sort"]),
        ("data.bin --memory-budget 4", &["4GiB"]),
        ("data.bin --config typo.toml", &["typo.toml", "did you mean highpass_hz"]),
        ("data.bin --config absent.toml", &["absent.toml"]),
        ("data.bin --config odd.bin", &["odd.bin"]),
        ("data.bin --overwrit", &["--overwrite"]),
    ] {
        refused(&format!("{line} --sample-rate 30000 --channels 4"), words);
    }
    lab.try_sort("data.bin --sample-rate 30000 --channels 4", "data.bin").expect(2, &["no folder"]);
    lab.try_sort("data.bin --sample-rate 30000 --channels 4", ".").expect(2, &["spikecube did not write"]);
    lab.run("report .").expect(2, &["finished sort"]);
    assert_eq!(fs::read(lab.path("data.bin")).unwrap(), [0; 8000]);
}

fn a_config_is_read_as_people_save_it(lab: &Lab) {
    let arguments = Signal::new(&tetrode(0.5)).save(lab);
    // As PowerShell writes it.
    lab.put(
        "lab.toml",
        "\u{feff}Highpass_Hz = 250\r\n\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_eq!(lab.sort(&arguments, "out").summary["settings"]["highpass_hz"], 250.0);
}

fn cluster_labels_points_and_replaces_nothing_unasked(lab: &Lab) {
    let labels = || npy::read::<i32>(lab.path("labels.npy")).unwrap().values;
    // Single precision could not tell these apart.
    let points = [0.0, 0.1, 0.2, 0.3, 5.0, 5.1, 5.2, 5.3, 30.0].map(|value| 1e9 + value);
    npy::write::<f64>(lab.path("points.npy"), &[9, 1], &points).unwrap();
    let cluster = |line: &str| lab.run(&format!("cluster points.npy --device host {line}"));
    cluster("--out labels.npy --min-cluster-size 3").expect(0, &["2 clusters in 9 points, 1 of them noise"]);
    cluster("--out labels.npy").expect(2, &["--overwrite"]);
    assert_eq!(labels(), [0, 0, 0, 0, 1, 1, 1, 1, -1]);
    cluster("--out labels.npy --overwrite --selection LEAF").expect(0, &[]);
    assert_eq!(labels(), [-1; 9]);
    cluster("--out ./points.npy --overwrite").expect(2, &["the file of points"]);
    cluster("--out absent/labels.npy").expect(2, &["folder does not exist"]);
    cluster("--out other.npy --min-cluster-size 1").expect(2, &["at least 2"]);
    npy::write(lab.path("points.npy"), &[2, 1], &[0.0, f32::NAN]).unwrap();
    cluster("--out other.npy").expect(2, &["row 1", "NaN"]);
}

fn a_sort_tells_of_itself_and_its_report_can_be_rewritten(lab: &Lab) {
    let arguments = Signal::new(&tetrode(2.0)).save(lab);
    assert!(lab.run(&format!("info {arguments}")).expect(0, &[]).stdout.contains("2.000 s, 32000 samples"));
    let ended = lab.try_sort(&arguments, "out");
    assert_eq!(ended.expect(0, &["device: host", "found 2 units", "report.html"]).stdout, "");
    let sorted = lab.result(ended, "out");
    assert_eq!(stages(&sorted.stderr).filter(|stage| stage.1 == "clustering").count(), 1);
    assert!(!sorted.stderr.contains(['\r', '\x1b']));
    assert_eq!(
        (&sorted.summary["format_version"], &sorted.summary["version"]),
        (&2.into(), &env!("CARGO_PKG_VERSION").into())
    );
    fs::remove_file(lab.path("out/report.html")).unwrap();
    lab.run("report out").expect(0, &["report.html"]);
    assert!(fs::read_to_string(lab.path("out/report.html")).unwrap().contains("<html"));
}

fn help_devices_and_completions_print(lab: &Lab) {
    for (line, word) in [
        ("--help", "Examples"),
        ("sort --help", "spikecube sort data.bin"),
        ("--version", env!("CARGO_PKG_VERSION")),
        ("devices", "host ("),
        ("devices", "<- auto"),
        ("completions bash", "--memory-budget"),
        ("completions PowerShell", "--memory-budget"),
    ] {
        assert!(lab.run(line).expect(0, &[]).stdout.contains(word), "{line}");
    }
    lab.run("").expect(2, &["Usage"]);
}

fn a_closed_pipe_is_no_fault(lab: &Lab) {
    let (closed, arguments) = (|| io::pipe().unwrap().1, Signal::new(&tetrode(0.5)).save(lab));
    for line in ["--help", "devices", "completions zsh", &format!("info --json {arguments}")] {
        Running::start(lab.command(line).stdout(closed())).wait().expect(0, &[]);
    }
    assert!(lab.sorting(&arguments, "out").stderr(closed()).status().unwrap().success());
    assert!(lab.path("out/spike_times.npy").exists());
}
