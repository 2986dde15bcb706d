//! A day's run in one command, the choice of channels, and `clean`.

#[path = "../../crates/io/tests/io/made_run.rs"]
mod made_run;

use std::{f64::consts::TAU, fs};

use made_run::{day, devices};
use serde_json::{Value, json};
use spikecube_io::npy;
use spikecube_simulate::probes;

use crate::{
    Case, cases,
    lab::{Lab, Sorted},
    signal::{RATE, Signal, tetrode, units_at},
};

pub const HOST_CASES: &[Case] = cases![
    a_run_of_two_probes_gives_the_true_seconds,
    a_failed_probe_loses_no_other_and_the_run_resumes,
    each_probe_follows_its_own_model,
    tetrodes_shanks_and_bad_channels_are_chosen,
    a_cleaned_recording_sorts_to_the_same_seconds,
    the_lfp_keeps_slow_waves_and_their_times,
    cleaning_undoes_drift,
];

fn seconds(sorted: &Sorted) -> Vec<f64> {
    npy::read(sorted.folder.join("spike_seconds.npy")).unwrap().values
}

/// Checks each spike's seconds against the true time of its frame.
#[track_caller]
fn assert_true_seconds(sorted: &Sorted, truth: &[f64]) {
    let seconds = seconds(sorted);
    assert!(seconds.len() == sorted.times().len() && !seconds.is_empty());
    for (found_s, &frame) in seconds.iter().zip(sorted.times()) {
        assert!((found_s - truth[frame as usize]).abs() < 1e-4, "{found_s} s, not {}", truth[frame as usize]);
    }
}

fn table(sorted: &Sorted, name: &str) -> Vec<Vec<String>> {
    let text = fs::read_to_string(sorted.folder.join(name)).unwrap();
    text.lines().skip(1).map(|line| line.split('\t').map(String::from).collect()).collect()
}

/// The description and the frames of a cleaned recording.
fn cleaned(lab: &Lab, folder: &str) -> (Value, Vec<i16>) {
    let read = |name: &str| fs::read(lab.path(folder).join(name)).unwrap();
    (serde_json::from_slice(&read("cleaned.json")).unwrap(), bytemuck::pod_collect_to_vec(&read("traces.bin")))
}

fn a_run_of_two_probes_gives_the_true_seconds(lab: &Lab) {
    let signal = Signal::new(&tetrode(6.0));
    let truths = devices(RATE as f64).map(|device| device.write(&lab.path("day"), &day(0.25), &signal.values));
    let info: Value = serde_json::from_str(&lab.run("info day --json").expect(0, &[]).stdout).unwrap();
    assert_eq!((&info["probes"][1]["name"], &info["probes"][1]["samples"]), (&json!("imec1"), &json!(6 * RATE)));
    lab.try_sort("day --events nidq:3", "out").expect(0, &["2 probes, on the clock of imec0", "in 24 files"]);
    for (name, truth, timed_by) in [("imec0", &truths[0], "sample count"), ("imec1", &truths[1], "sync edges")] {
        let sorted = Sorted::read(&lab.path("out").join(name), String::new());
        sorted.assert_finds_all(&signal.truth);
        assert_true_seconds(&sorted, truth);
        let files = table(&sorted, "recording_files.txt");
        assert!(files.len() == 24 && files[10][0].ends_with(&format!("run_g0_t10.{name}.ap.bin")));
        assert_eq!(files[12][5..], ["imec0", timed_by]);
        assert!((files[12][3].parse::<f64>().unwrap() - truth[3 * RATE as usize]).abs() < 1e-4);
        let first_edge = &table(&sorted, "digital_edges.txt")[0];
        assert!(first_edge[0] == "nidq:3" && (first_edge[1].parse::<f64>().unwrap() - 9.2).abs() < 1e-4);
        // Rates count the 6 s that were recorded, and not the 5 minutes that they span.
        let spikes = sorted.phy.sorting.trains()[&0].len() as f64;
        assert!((sorted.phy.columns["firing_rate"][&0] * 6.0 / spikes - 1.0).abs() < 0.05);
    }
    lab.try_sort("day", "out").expect(2, &["2 of the 2 probes", "--overwrite"]);
    lab.try_sort("day", "out/imec0").expect(2, &["holds one sort"]);
    lab.try_sort("day --stream imec1 --events nidq:2", "other").expect(2, &["with edges are nidq:3"]);
    lab.run("clean day --out other --device host").expect(2, &["--stream one of: imec0, imec1"]);
}

fn a_failed_probe_loses_no_other_and_the_run_resumes(lab: &Lab) {
    let signal = Signal::new(&tetrode(1.2));
    let [first, mut second, _] = devices(RATE as f64);
    second.sync = |_| false;
    for device in [first, second] {
        device.write(&lab.path("day"), &day(0.6)[..2], &signal.values);
    }
    lab.try_sort("day", "out").expect(0, &["imec1 is not synchronised", "set to that of imec0"]);
    assert_eq!(
        table(&Sorted::read(&lab.path("out/imec1"), String::new()), "recording_files.txt")[0][6],
        "file start only"
    );

    // Even --overwrite does not sort again what its own unfinished run has sorted.
    let meta = "day/run_g0/run_g0_imec0/run_g0_t1.imec0.ap.meta";
    let whole = fs::read_to_string(lab.path(meta)).unwrap();
    lab.put(meta, whole.replace("imAiRangeMax=0.6", "imAiRangeMax=0.5"));
    lab.try_sort("day --overwrite", "out")
        .expect(2, &["1 of the 2 probes", "imec0: ", "gains differ", "found 2 units"]);
    lab.put(meta, &whole);
    let resumed = lab.try_sort("day --overwrite", "out");
    assert_eq!(resumed.expect(0, &["imec1: already sorted"]).stderr.matches("Phy folder").count(), 1);
    assert_eq!(fs::read_dir(lab.path("out")).unwrap().count(), 2);
}

fn each_probe_follows_its_own_model(lab: &Lab) {
    let [first, second, _] = devices(RATE as f64);
    for (device, channels) in [(first, [0, 3]), (second, [1, 2])] {
        let signal = Signal::new(&units_at(probes::tetrode(), 1.2, &channels));
        device.write(&lab.path("day"), &day(0.6)[..2], &signal.values);
    }
    lab.try_sort("day", "monday").expect(0, &[]);
    let again = lab.try_sort("day --model monday", "tuesday");
    assert_eq!(again.expect(0, &[]).stderr.matches("ids: 2 kept, 0 doubtful, 0 new").count(), 2, "{}", again.stderr);
}

fn tetrodes_shanks_and_bad_channels_are_chosen(lab: &Lab) {
    let signal = Signal::new(&tetrode(1.5));
    // The middle tetrode holds the signal, and the others hold it half a second later.
    let frames = || signal.values.chunks(4);
    let later = frames().cycle().skip(RATE as usize / 2);
    let three: Vec<i16> = frames().zip(later).flat_map(|(frame, later)| [later, frame, later].concat()).collect();
    lab.put("data.bin", bytemuck::cast_slice(&three));
    let raw = format!("data.bin --sample-rate {RATE} --channels 12");
    let columns = |sorted: &Sorted| npy::read::<i32>(sorted.folder.join("channel_map.npy")).unwrap().values;
    let all = lab.sort(&format!("{raw} --tetrodes --bad-channels 8-11"), "all");
    assert_eq!((all.phy.sorting.trains().len(), columns(&all)), (4, Vec::from_iter(0..8)));
    assert_eq!(seconds(&all)[5], all.times()[5] as f64 / RATE as f64);

    lab.put(
        "groups.csv",
        format!("channel,shank\n{}", String::from_iter((0..12).map(|at| format!("{at},{}\n", at / 4)))),
    );
    let one = lab.sort(&format!("{raw} --probe groups.csv --shank 1 --bad-channels 5 --bad-channels 0"), "one");
    assert_eq!(columns(&one), [4, 6, 7]);
    one.assert_finds_all(&signal.truth);
    lab.try_sort(&format!("{raw} --tetrodes --probe groups.csv"), "no").expect(2, &["--tetrodes", "--probe"]);
    lab.try_sort(&format!("{raw} --tetrodes --bad-channels 3.5"), "no").expect(2, &["3,7,120-127"]);
    lab.put("a.nwb", [0; 8]);
    lab.try_sort("a.nwb", "no").expect(2, &["NWB", "pip install 'spikecube[formats]'"]);
}

fn a_cleaned_recording_sorts_to_the_same_seconds(lab: &Lab) {
    let mut signal = Signal::new(&tetrode(2.0));
    signal.add(0..2 * RATE, |sample, _| 3000.0 + 2000.0 * (TAU * 7.0 * sample as f64 / RATE as f64).sin());
    let truth = devices(RATE as f64)[0].write(&lab.path("day"), &day(1.0)[..2], &signal.values);
    let clean = |line: &str| lab.run(&format!("clean {line} --device host"));
    clean("day --out cleaned --bad-channels 1").expect(0, &["wrote 3 channels, 2.0 s"]);
    let (description, frames) = cleaned(lab, "cleaned");
    assert_eq!((&description["original_columns"], frames.len()), (&json!([0, 2, 3]), 6 * RATE as usize));
    let mut sizes: Vec<u16> = frames.iter().map(|value| value.unsigned_abs()).collect();
    sizes.sort_unstable();
    // The median size of Gaussian noise is 0.67 of its deviation, which is 32 stored units.
    assert!((18..28).contains(&sizes[sizes.len() / 2]), "{}", sizes[sizes.len() / 2]);

    let [again, direct] = [("cleaned", "again"), ("day --bad-channels 1", "direct")].map(|(of, out)| lab.sort(of, out));
    again.assert_finds_all(&signal.truth);
    assert_true_seconds(&again, &truth);
    let [ours, theirs] = [again, direct].map(|sorted| sorted.phy.columns["peak_amplitude"][&0]);
    assert!((ours / theirs - 1.0).abs() < 0.15, "{ours} µV, not {theirs}");

    clean("day --out cleaned").expect(2, &["--overwrite"]);
    clean("cleaned --out cleaned --overwrite").expect(2, &["the recording that is read"]);
    clean("day --out day").expect(2, &["clean did not write"]);
    assert_eq!(cleaned(lab, "cleaned").1, frames);
    lab.put("day/run_g0/run_g0_imec0/run_g0_t0.imec0.lf.bin", []);
    clean("day --out lfp --band lfp").expect(2, &["records its LFP apart", "imec0.lf.bin"]);
}

fn the_lfp_keeps_slow_waves_and_their_times(lab: &Lab) {
    let wave = |hz: f64, seconds: f64| (TAU * hz * seconds).sin();
    let times = (0..3 * RATE).map(|sample| sample as f64 / RATE as f64);
    let volts: Vec<f32> = times.map(|at| (2e-4 * wave(8.0, at) + 1e-4 * wave(2600.0, at)) as f32).collect();
    lab.put("data.bin", bytemuck::cast_slice(&volts));
    let flags = format!("--sample-rate {RATE} --channels 1 --dtype float32 --uv-per-bit 1e6 --start 0.25 --end 2.75");
    lab.run(&format!("clean data.bin {flags} --band LFP --out lfp --device host")).expect(0, &["2667 Hz"]);
    let (description, frames) = cleaned(lab, "lfp");
    let [rate, gain] = ["sample_rate", "uv_per_bit"].map(|key| description[key].as_f64().unwrap());
    assert_eq!(frames.len(), (2.5 * rate).ceil() as usize);
    for (frame, &value) in frames.iter().enumerate() {
        assert!((f64::from(value) * gain - 200.0 * wave(8.0, 0.25 + frame as f64 / rate)).abs() < 0.2, "frame {frame}");
    }
    assert!(lab.run("info lfp --json").expect(0, &[]).stdout.contains("\"start_s\": 0.25"));
    lab.try_sort("lfp", "out").expect(2, &["this is the LFP"]);
}

fn cleaning_undoes_drift(lab: &Lab) {
    const CHANNELS: usize = 16;
    const SECONDS: u64 = 12;
    let mut signal = Signal::new(&units_at(probes::linear(CHANNELS, 20.0).unwrap(), SECONDS as f64, &[3, 7, 11]));
    // Half way through, the tissue moves up by one channel.
    signal.frames().skip((SECONDS * RATE / 2) as usize).for_each(|frame| frame.rotate_right(1));
    let arguments = signal.save(lab);
    // How far the depth of the large troughs differs between the first and the last seconds, in channels.
    let step = |settings: &str, out: &str| {
        lab.configure(settings);
        lab.run(&format!("clean {arguments} --config lab.toml --out {out} --device host")).expect(0, &[]);
        let frames = cleaned(lab, out).1;
        let depths = |seconds: std::ops::Range<u64>| {
            let mut sums = [[0.0; 2]; 3];
            for (&time, &unit) in signal.truth.times().iter().zip(signal.truth.units()) {
                let near = 4 * unit as usize + 1..4 * unit as usize + 7;
                for channel in near.filter(|_| seconds.contains(&(time / RATE))) {
                    let power = f64::from(frames[time as usize * CHANNELS + channel]).powi(2);
                    sums[unit as usize][0] += power * channel as f64;
                    sums[unit as usize][1] += power;
                }
            }
            sums.iter().map(|[weighted, total]| weighted / total).sum::<f64>() / 3.0
        };
        depths(SECONDS - 4..SECONDS) - depths(0..4)
    };
    let (left, undone) = (step("correct_motion = false", "left"), step("", "undone"));
    assert!(left > 0.7 && undone.abs() < 0.25, "{left} channels without correction, and {undone} with it");
}
