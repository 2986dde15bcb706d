//! A device that is lost, and one whose memory another process takes, through the driver of `failing_driver.rs`.

use std::fs;

use serde_json::json;

use crate::{
    Case, cases,
    lab::{Ended, Lab, Running, stages},
    signal::{Signal, tetrode},
};

pub const CASES: &[Case] = cases![a_lost_device_is_named_and_spoils_nothing, taken_memory_is_named_and_spoils_nothing];

fn build_driver(lab: &Lab) {
    lab.put("driver.rs", include_str!("failing_driver.rs"));
    let build = ["--edition=2024", "--crate-type=cdylib", "-Dwarnings", "-o", "driver.so", "driver.rs"];
    Running::start(lab.program("rustc").args(build)).wait().expect(0, &[]);
    let driver = json!({ "api_version": "1.3.0", "library_path": lab.path("driver.so") });
    lab.put("driver.json", json!({ "file_format_version": "1.0.0", "ICD": driver }).to_string());
}

fn last_stage(ended: &Ended) -> Option<&str> {
    Some(stages(&ended.stderr).last()?.1)
}

/// Sorts into one folder with `fault` at later and later moments, each a `step` after the last failure, until a run is done with the device before its moment
/// comes. That run has picked up from all the others, and must give the bytes of one that met no fault.
fn fail_at(lab: &Lab, fault: &str, step: impl Fn(&Ended) -> u32) -> Vec<Ended> {
    build_driver(lab);
    let (arguments, mut failed) = (Signal::new(&tetrode(1.0)).save_wide(lab), Vec::new());
    let sort = |fault: &str, out: &str| {
        let (mut command, driver) = (lab.sorting(&arguments, out), lab.path("driver.json"));
        // Loaders before 1.3.207 know only the second name.
        command.env("VK_DRIVER_FILES", &driver).env("VK_ICD_FILENAMES", &driver).env("DEVICE_FAULT", fault);
        Running::start(&mut command).wait()
    };
    let mut moment = 0;
    loop {
        let ended = sort(&format!("{fault}:{moment}"), "out");
        if fs::remove_file(lab.path("fault")).is_err() || ended.status == Some(0) {
            let unbroken = lab.result(sort("none", "unbroken"), "unbroken");
            assert_eq!(unbroken.phy.sorting.trains().len(), 2);
            unbroken.bytes().assert_same(&lab.result(ended, "out"));
            break;
        }
        assert!(!lab.path("out/spike_times.npy").exists(), "{}", ended.stderr);
        moment += step(&ended);
        failed.push(ended);
    }
    failed
}

fn a_lost_device_is_named_and_spoils_nothing(lab: &Lab) {
    // Calibration makes a few hundred submissions, much alike. Every later one is tried, since an upload meets a loss in a way
    // of its own.
    let failed =
        fail_at(lab, "lost", |ended| if last_stage(ended).is_none_or(|stage| stage == "calibration") { 16 } else { 1 });
    failed.iter().for_each(|ended| _ = ended.expect(1, &["wgpu:0", "is lost", "another device"]));
    let last_stages: Vec<_> = failed.iter().filter_map(last_stage).collect();
    assert!(last_stages.contains(&"calibration") && last_stages.contains(&"refining"), "{last_stages:?}");
}

fn taken_memory_is_named_and_spoils_nothing(lab: &Lab) {
    let failed = fail_at(lab, "full", |_| 1);
    failed[0].expect(1, &["wgpu:0 did not start", "Not enough memory"]);
    failed[1..].iter().for_each(|ended| _ = ended.expect(1, &["wgpu:0", "is out of memory", "--memory-budget"]));
    assert!(failed.len() >= 3);
}
