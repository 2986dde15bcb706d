//! Real files. `SPIKECUBE_TEST_DATA` holds them, and `SPIKECUBE_TEST_NP2` the unpacked Neuropixels excerpts.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::PathBuf,
    process::Command,
};

use serde_json::Value;
use spikecube_io::npy;

use crate::{
    Case, cases,
    lab::{Ended, Lab, Running},
};

pub const CASES: &[Case] = cases![
    clusters_are_scikit_learns,
    the_locust_tetrode_has_three_clean_units,
    the_neuropixels_2_excerpt_needs_no_flag
];

pub const HOST_CASES: &[Case] =
    cases![info_agrees_with_the_public_readers, a_folder_of_several_recordings_is_joined_or_chosen_from];

fn within(variable: &str, name: &str) -> PathBuf {
    std::path::absolute(env::var_os(variable).unwrap_or_else(|| panic!("set {variable}"))).unwrap().join(name)
}

fn data(name: &str) -> PathBuf {
    within("SPIKECUBE_TEST_DATA", name)
}

fn expected(name: &str) -> Value {
    serde_json::from_slice(&fs::read(data(&format!("{name}.expected.json"))).unwrap()).unwrap()
}

fn run(command: &mut Command) -> Ended {
    Running::start(command).wait()
}

fn clusters_are_scikit_learns(lab: &Lab) {
    let points = "clustering/clusterable_data.npy";
    for case in expected(points)["runs"].as_array().unwrap() {
        let (size, samples, selection) = (&case["min_cluster_size"], &case["min_samples"], &case["selection"]);
        let flags =
            format!("--min-cluster-size {size} --min-samples {samples} --selection {}", selection.as_str().unwrap());
        let line = format!("cluster --out labels.npy --overwrite --device {} {flags}", lab.device);
        run(lab.command(&line).arg(data(points))).expect(0, &["2309 points"]);
        let ours = npy::read::<i32>(lab.path("labels.npy")).unwrap().values;
        let theirs: Vec<i32> = serde_json::from_value(case["sklearn"].clone()).unwrap();
        assert_eq!(BTreeSet::from_iter(&ours).len(), BTreeSet::from_iter(&theirs).len(), "{flags}");
        let mut shared = BTreeMap::new();
        ours.iter().zip(&theirs).for_each(|pair| *shared.entry(pair).or_insert(0) += 1);
        let mut counts: Vec<usize> =
            shared.iter().filter(|((a, b), _)| (**a < 0) == (**b < 0)).map(|(_, &count)| count).collect();
        counts.sort_by(|a, b| b.cmp(a));
        // Where a cluster splits, one point can hang on both parts by equal edges, and may go to either or to neither.
        let clusters = BTreeSet::from_iter(&theirs).len();
        let differing = theirs.len() - counts[..clusters].iter().sum::<usize>();
        assert!(differing < clusters, "{flags}: {differing} points differ");
    }
}

fn the_locust_tetrode_has_three_clean_units(lab: &Lab) {
    let folder = data("recordings/locust_tetrode");
    let mut command = lab.sorting("--sample-rate 15000", "out");
    command.arg(folder.join("locust_trial_01.raw")).arg("--probe").arg(folder.join("probe.json"));
    let trains = lab.result(run(&mut command), "out").phy.sorting.trains();
    let short = |train: &[u64]| train.windows(2).filter(|pair| ((pair[1] - pair[0]) as f64) < 1.5 * 15.0).count();
    let units: Vec<_> = trains.values().map(|train| (train.len(), short(train))).collect();
    assert!(
        units.iter().filter(|&&(spikes, short)| spikes >= 30 && 100 * short < spikes - 1).count() >= 3,
        "{units:?}"
    );
}

fn the_neuropixels_2_excerpt_needs_no_flag(lab: &Lab) {
    let mut command = lab.size(lab.command("sort --out out"), lab.sorting("--end 0.1", "out"));
    let sorted = lab.result(run(command.arg(within("SPIKECUBE_TEST_NP2", "spikeglx"))), "out");
    // Its reference site is marked unused.
    assert_eq!(sorted.phy.channel_map.as_ref().unwrap().len(), 383);
    assert_eq!(BTreeSet::from_iter(sorted.phy.channel_shanks.as_ref().unwrap()).len(), 2);
    assert!(!sorted.warns(&["is likely"]) && !sorted.warns(&["implausible"]), "{}", sorted.stderr);
    assert!(lab.device != "host" || sorted.stderr.contains("chosen by auto") && !sorted.times().is_empty());
}

fn info_agrees_with_the_public_readers(lab: &Lab) {
    let info = |command: &mut Command| serde_json::from_str::<Value>(&run(command).expect(0, &[]).stdout).unwrap();
    for name in ["NP2_4_shanks.imec0.ap.meta", "NP1_saved_only_subset_of_channels.meta", "phase3a.imec.ap.meta"] {
        let path = format!("spikeglx/{name}");
        let (ours, theirs) = (info(lab.command("info --json").arg(data(&path))), expected(&path));
        let (header, peer) = (&theirs["header"], &theirs["probeinterface"]);
        assert_eq!(ours["sample_rate"], header["sample_rate"], "{name}");
        assert_eq!(
            (&ours["stored_channels"], &ours["channels"]),
            (&header["saved_channels"], &header["neural_channels"])
        );
        // A single value stands for every channel.
        let at = |list: &Value, channel: usize| list.get(channel).unwrap_or(list).as_f64().unwrap();
        for channel in 0..ours["channels"].as_u64().unwrap() as usize {
            let moved = |axis: usize| at(&ours["positions"][channel], axis) - at(&ours["positions"][0], axis);
            let pairs = [
                (at(&ours["uv_per_bit"], channel), at(&theirs["neo"]["uv_per_bit"], channel)),
                (at(&ours["shanks"], channel), at(&peer["shank"], channel)),
                (at(&ours["sample_shifts"], channel), at(&peer["sample_shift"], channel)),
                (moved(0), at(&peer["x_um"], channel) - at(&peer["x_um"], 0)),
                (moved(1), at(&peer["y_um"], channel) - at(&peer["y_um"], 0)),
            ];
            assert!(pairs.iter().all(|(a, b)| (a - b).abs() < 1e-5), "{name}, channel {channel}: {pairs:?}");
        }
    }
    let path = "recordings/locust_tetrode/locust_trial_01.raw";
    let raw = info(lab.command("info --json --sample-rate 15000 --channels 4").arg(data(path)));
    assert_eq!(raw["samples"], expected(path)["samples"]);
    assert!(
        ["uv_per_bit", "positions", "shanks", "sample_shifts"].iter().all(|key| raw.get(key) == Some(&Value::Null))
    );
    assert_eq!(info(lab.command("info --json").arg(data("mtscomp")))["samples"], 10_000);
}

fn a_folder_of_several_recordings_is_joined_or_chosen_from(lab: &Lab) {
    let node = within("SPIKECUBE_TEST_NP2", "openephys");
    let joined = lab.result(run(lab.sorting("", "joined").arg(&node)), "joined");
    assert_eq!(joined.summary["recording"]["boundaries"], serde_json::json!([1000]));
    let sorted = lab.result(run(lab.sorting("--stream recording2", "out").arg(&node)), "out");
    assert_eq!(sorted.summary["recording"]["end_sample"], 1000);
}
