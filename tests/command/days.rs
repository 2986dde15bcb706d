//! Days that follow each other with `--model`, and days that are joined as files.

use std::fs;

use serde_json::json;
use spikecube_io::{npy, sort_model};
use spikecube_model::Sorting;
use spikecube_simulate::probes;

use crate::{
    Case, cases,
    lab::{Lab, Sorted},
    signal::{RATE, Signal, tetrode, units_at},
};

pub const HOST_CASES: &[Case] = cases![
    neurons_keep_their_ids_over_three_days_on_a_probe_that_moves,
    a_model_of_another_site_gives_no_old_id,
    a_model_that_cannot_be_compared_is_refused,
    joined_files_are_measured_each_and_a_change_of_neuron_is_named,
];

const SECONDS: u64 = 2;
const CHANNELS: usize = 12;
/// The depths of five neurons, in tens of µm.
const NEURONS: [usize; 5] = [6, 9, 13, 16, 20];

/// A day's stretch of one tissue, on a shank with rows 20 µm apart that starts `lowest` tens of µm up.
fn tissue(seed: u64, day: u64, lowest: usize, silent: &[usize]) -> Signal {
    let fine = probes::linear(28, 10.0).unwrap();
    let mut options = units_at(fine, ((day + 1) * SECONDS) as f64, &NEURONS);
    options.population.seed = seed;
    silent.iter().for_each(|&neuron| options.population.given[neuron].times = Some(Vec::new()));
    let mut whole = Signal::new(&options);
    let first = day * SECONDS * RATE;
    let frames = whole.frames().skip(first as usize);
    let values = frames.flat_map(|frame| frame[lowest..].iter().step_by(2).take(CHANNELS).copied()).collect();
    let spikes = whole.truth.times().iter().zip(whole.truth.units());
    let (times, units) = spikes.filter_map(|(time, &unit)| Some((time.checked_sub(first)?, unit))).unzip();
    Signal {
        values,
        truth: Sorting::new(RATE as f64, times, units).unwrap(),
        probe: probes::linear(CHANNELS, 20.0).unwrap(),
    }
}

/// Sorts a signal, and gives the id of each neuron that fires.
fn sort(lab: &Lab, signal: &Signal, more: &str, out: &str) -> (Sorted, Vec<u32>) {
    let sorted = lab.sort(&format!("{} {more}", signal.save(lab)), out);
    sorted.assert_finds_all(&signal.truth);
    let ids = sorted.score(&signal.truth).true_units.iter().map(|neuron| neuron.paired.unwrap()).collect();
    (sorted, ids)
}

fn neurons_keep_their_ids_over_three_days_on_a_probe_that_moves(lab: &Lab) {
    assert_eq!(sort(lab, &tissue(0, 0, 4, &[2]), "", "monday").1, [0, 1, 2, 3]);

    // The second neuron is lost and the third is new. The tissue lies a row and a half higher, and the gain is another.
    let mut signal = tissue(0, 1, 1, &[1]);
    signal.values.iter_mut().for_each(|value| *value *= 2);
    let (tuesday, ids) = sort(lab, &signal, "--model monday --uv-per-bit 0.5", "tuesday");
    assert_eq!(ids, [0, 4, 2, 3]);
    assert!(tuesday.stderr.contains("ids: 3 kept, 0 doubtful, 1 new; 1 of earlier days absent"), "{}", tuesday.stderr);
    let day = &tuesday.summary["day"];
    assert_eq!(day["absent"], json!([1]));
    assert!((day["shifts"][0]["shift_um"][0].as_f64().unwrap() - 30.0).abs() < 3.0, "{day}");
    assert_eq!(Vec::from_iter(tuesday.phy.texts["identity"].values()), ["kept", "kept", "kept", "new"]);
    assert_eq!(tuesday.phy.columns["identity_candidate"][&3], 3.0);
    assert!(tuesday.phy.columns["identity_confidence"][&3] > 0.9);
    assert!(tuesday.phy.columns["identity_confidence"][&4].is_nan());
    assert_eq!(npy::read::<f32>(lab.path("tuesday/templates.npy")).unwrap().shape[0], 4);

    // With a gap in the ids, no unit is taken for a curated one, and no table gains or loses a row.
    let rates = fs::read(lab.path("tuesday/cluster_firing_rate.tsv")).unwrap();
    lab.run("metrics tuesday").expect(0, &["measured 4 clusters", "0 merged or split"]);
    assert_eq!(fs::read(lab.path("tuesday/cluster_firing_rate.tsv")).unwrap(), rates);

    // A merged cluster is no earlier unit, and curation changes nothing for the next day.
    let merged: Vec<i32> = tuesday.phy.sorting.units().iter().map(|&id| if id >= 3 { 5 } else { id as i32 }).collect();
    npy::write(lab.path("tuesday/spike_clusters.npy"), &[merged.len()], &merged).unwrap();
    lab.run("metrics tuesday").expect(0, &["measured 3 clusters", "1 merged or split"]);
    let identities = fs::read_to_string(lab.path("tuesday/cluster_identity.tsv")).unwrap();
    assert_eq!(identities, "cluster_id\tidentity\n0\tkept\n2\tkept\n5\tnone\n");

    // The lost one is back, on a probe that has moved again and has lost a channel.
    let (wednesday, ids) =
        sort(lab, &tissue(0, 2, 3, &[4]), "--model tuesday --uv-per-bit 1 --bad-channels 10", "wednesday");
    assert_eq!(ids, [0, 1, 4, 2]);
    assert!(!wednesday.warns(&["another site"]));
    let absent = sort_model::read(&wednesday.folder).unwrap().absent;
    assert_eq!(Vec::from_iter(absent.iter().map(|template| (template.unit, template.days_absent))), [(3, 1)]);

    let path = lab.path("wednesday/sort_model_absent.npy");
    let mut stored = npy::read::<f32>(&path).unwrap();
    stored.values[0] += 1.0;
    npy::write(&path, &stored.shape, &stored.values).unwrap();
    lab.try_sort(&format!("{} --model wednesday", signal.save(lab)), "thursday").expect(2, &["damaged", "absent"]);
}

/// Its neurons lie at the very same depths, and are as large.
fn a_model_of_another_site_gives_no_old_id(lab: &Lab) {
    sort(lab, &tissue(0, 0, 2, &[]), "", "here");
    let (there, ids) = sort(lab, &tissue(1, 0, 2, &[]), "--model here", "there");
    assert_eq!(ids, [5, 6, 7, 8, 9]);
    there.assert_warns(&["another site", "every unit has a new id"]);
    assert_eq!(there.summary["day"]["absent"], json!([0, 1, 2, 3, 4]));
    assert!(!there.warns(&["no gain"]));

    // The same site looks like another if only today's sizes are in µV.
    let (scaled, _) = sort(lab, &tissue(0, 0, 2, &[]), "--model here --uv-per-bit 0.2", "scaled");
    scaled.assert_warns(&["the model has no gain", "--uv-per-bit"]);
}

fn a_model_that_cannot_be_compared_is_refused(lab: &Lab) {
    let data = Signal::new(&tetrode(1.0)).save(lab);
    let monday = lab.sort(&format!("{data} --uv-per-bit 0.5"), "days/monday");
    let refuse = |arguments: &str, words: &[&str]| {
        lab.try_sort(arguments, "tuesday").expect(2, words);
        assert!(!lab.path("tuesday").exists());
    };
    let next = format!("{data} --uv-per-bit 0.5 --model days/monday");
    refuse(&format!("{data} --model sunday"), &["sunday", "no folder"]);
    refuse(&format!("{data} --model days"), &["folders within it", "monday"]);
    refuse(&format!("{data} --model days/monday"), &["no gain", "--uv-per-bit"]);
    refuse(&next.replace("16000", "20000"), &["16000 Hz", "20000 Hz"]);
    lab.put("other.csv", "x,y\n0,500\n20,500\n0,520\n20,520\n");
    refuse(&next.replace("probe.csv", "other.csv"), &["another probe"]);
    lab.try_sort(&format!("{next} --overwrite"), "days/monday").expect(2, &["holds the earlier model"]);
    assert_eq!(Sorted::read(&monday.folder, String::new()).times(), monday.times());
    lab.configure("highpass_hz = 500");
    refuse(&next, &["highpass_hz = 300"]);
}

fn joined_files_are_measured_each_and_a_change_of_neuron_is_named(lab: &Lab) {
    let mut signal = Signal::new(&units_at(probes::linear(6, 40.0).unwrap(), 6.0, &[0, 5]));
    // In the third file, the first unit's template meets a neuron of its shape that is a third smaller.
    let mut weaker = units_at(probes::linear(6, 40.0).unwrap(), 6.0, &[0, 5]);
    weaker.population.given[0].snr *= 0.67;
    let file = signal.values.len() / 3;
    signal.values[2 * file..].copy_from_slice(&Signal::new(&weaker).values[2 * file..]);
    let data = signal.save(lab);
    for (name, values) in ["a.bin", "b.bin", "c.bin"].into_iter().zip(signal.values.chunks(file)) {
        lab.put(name, bytemuck::cast_slice(values));
    }
    lab.configure("merge_share = 0.5");
    let sorted = lab.sort(&data.replace("data.bin", "a.bin b.bin c.bin"), "joined");
    sorted.assert_finds_all(&signal.truth);
    sorted.assert_warns(&["another neuron from there on: unit 0 in file 3. "]);

    let text = fs::read_to_string(lab.path("joined/metrics_by_file.txt")).unwrap();
    let header: Vec<&str> = text.lines().next().unwrap().split('\t').collect();
    let column = |name: &str| -> Vec<f64> {
        let at = header.iter().position(|own| *own == name).unwrap();
        text.lines().skip(1).map(|line| line.split('\t').nth(at).unwrap().parse().unwrap()).collect()
    };
    assert_eq!(column("cluster_id"), [0.0, 0.0, 0.0, 1.0, 1.0, 1.0]);
    assert_eq!(column("changed"), [0.0, 0.0, 1.0, 0.0, 0.0, 0.0]);
    let in_second = sorted.phy.sorting.trains()[&1].iter().filter(|&&time| time / (2 * RATE) == 1).count() as f64;
    assert_eq!(
        [column("file")[4], column("num_spikes")[4], column("firing_rate")[4]],
        [2.0, in_second, in_second / 2.0]
    );
    let peaks = column("peak_amplitude");
    assert!((peaks[2] / peaks[0] - 0.67).abs() < 0.05, "{peaks:?}");
}
