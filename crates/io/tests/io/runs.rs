//! Whole runs: their probes, the order of their files, and one clock for all.

use serde_json::json;
use spikecube_io::{Run, Stimuli, events::Event, npy};

use super::{
    made_run::{Device, day, devices, square_wave},
    *,
};

const RATE: f64 = 20_000.0;
/// What is promised of two clocks that are 100 ppm apart.
const TOLERANCE_S: f64 = 1e-4;

fn probes(paths: &[impl AsRef<Path>], options: &Options) -> Vec<Recording> {
    Run::open(paths, options).unwrap().probes.into_iter().map(|probe| probe.recording.unwrap()).collect()
}

fn all_probes(scratch: &Scratch) -> Vec<Recording> {
    probes(&[scratch.path()], &Options::default())
}

fn worst_error_s(recording: &Recording, truth: &[f64]) -> f64 {
    assert_eq!(recording.info().samples, truth.len() as u64);
    let error = |(true_s, frame): (&f64, u64)| (recording.timeline().seconds(frame) - true_s).abs();
    truth.iter().zip(0..).step_by(7).map(error).fold(0.0, f64::max)
}

#[track_caller]
fn assert_warns(recording: &Recording, words: &[&str]) {
    let warnings = recording.warnings();
    assert!(warnings.iter().any(|warning| words.iter().all(|word| warning.contains(word))), "{warnings:?}");
}

/// The second of two probes, one of which is changed, with the true times of its frames.
fn second_probe(length_s: f64, change: impl FnOnce(&mut [Device; 3])) -> (Recording, Vec<f64>) {
    let scratch = Scratch::new();
    let mut devices = devices(RATE);
    change(&mut devices);
    let [_, truth] = [0, 1].map(|at| devices[at].write(scratch.path(), &[(0, 0, 50.0..50.0 + length_s)], &[]));
    (all_probes(&scratch).remove(1), truth)
}

fn edit(path: &Path, old: &str, new: &str) {
    let text = fs::read_to_string(path).unwrap();
    assert!(text.contains(old), "{text}");
    fs::write(path, text.replace(old, new)).unwrap();
}

#[test]
fn every_probe_and_digital_input_of_a_day_is_on_one_clock() {
    let scratch = Scratch::new();
    let truths = devices(RATE).map(|device| device.write(scratch.path(), &day(0.3), &[]));
    let run = Run::open(&[scratch.path()], &Options::default()).unwrap();
    assert_eq!(Vec::from_iter(run.probes.iter().map(|probe| &probe.name)), ["imec0", "imec1"]);
    for (probe, truth) in run.probes.iter().zip(&truths) {
        let recording = probe.recording.as_ref().unwrap();
        assert!(worst_error_s(recording, truth) < TOLERANCE_S, "{}", worst_error_s(recording, truth));
        assert_eq!((recording.warnings(), recording.timeline().clock()), (&[][..], Some("imec0")));
        let [laser] = recording.timeline().lines() else { panic!("{:?}", recording.timeline().lines()) };
        assert!(laser.name == "nidq:3" && laser.edges.len() > 24);
        for edge in &laser.edges {
            let since_s = edge.seconds - if edge.is_rising { 0.0 } else { 0.005 };
            assert!((since_s - (since_s / 0.4).round() * 0.4).abs() < TOLERANCE_S, "{edge:?}");
        }
    }
    refused(run.into_only(), &["--stream", "imec0, imec1"]);

    // One probe, of gates that are named out of order, is still on the first probe's clock.
    let gates = ["run_g1", "run_g0"].map(|gate| scratch.path().join(gate));
    let chosen = probes(&gates, &options(|options| options.stream = Some("imec1".into())));
    assert!(chosen.len() == 1 && worst_error_s(&chosen[0], &truths[1]) < TOLERANCE_S);
    refused(Run::open(&gates, &options(|options| options.bad_channels = vec![1])), &["one probe", "--stream"]);
}

#[test]
fn stimuli_are_found_among_the_joined_files() {
    let scratch = Scratch::new();
    let truths = devices(RATE).map(|device| device.write(scratch.path(), &day(0.3)[..4], &[]));
    let recording = all_probes(&scratch).remove(1);
    let place = |stimuli: &Stimuli, warnings: &mut Vec<String>| recording.timeline().events(stimuli, RATE, warnings);
    let true_s = |event: &Event| truths[1][(event.onset_s * RATE).round() as usize];

    let pulses = place(&Stimuli::named(Path::new("NIDQ:3")).unwrap(), &mut Vec::new()).unwrap();
    assert_eq!(pulses.len(), 4);
    for (pulse, expected_s) in pulses.iter().zip([9.2, 11.2, 13.6, 15.6]) {
        assert!((true_s(pulse) - expected_s).abs() < TOLERANCE_S && (pulse.duration_s - 0.005).abs() < TOLERANCE_S);
    }
    refused(place(&Stimuli::Line("nidq:4".into()), &mut Vec::new()), &["nidq:4", "with edges are nidq:3"]);

    // A file's times count from the first sample, through the gaps.
    let listed =
        |onsets: &[f64]| Stimuli::Listed(onsets.iter().map(|&onset_s| Event { onset_s, duration_s: 0.0 }).collect());
    let mut warnings = Vec::new();
    let placed = place(&listed(&[1.0, 2.3]), &mut warnings).unwrap();
    assert!(placed.len() == 1 && (true_s(&placed[0]) - 11.3).abs() < TOLERANCE_S, "{placed:?}");
    assert!(warnings[0].contains("1 of the 2 events"));
    refused(place(&listed(&[1.0]), &mut warnings), &["none of the 1 events"]);
    refused(place(&listed(&[2300.0]), &mut warnings), &["milliseconds"]);
}

#[test]
fn choosing_a_probe_does_not_move_its_events() {
    for files in [1, 4] {
        let scratch = Scratch::new();
        for device in devices(RATE) {
            device.write(scratch.path(), &day(0.3)[..files], &[]);
        }
        let stimuli = Stimuli::Listed(vec![Event { onset_s: 0.1, duration_s: 0.0 }]);
        let place = |recording: &Recording| recording.timeline().events(&stimuli, RATE, &mut Vec::new()).unwrap();
        let chosen = probes(&[scratch.path()], &options(|options| options.stream = Some("imec1".into())));
        assert_eq!(place(&chosen[0]), place(&all_probes(&scratch)[1]), "{files} files");
    }
}

#[test]
fn missing_or_broken_sync_is_named_with_the_clock_that_was_used() {
    let fallback = "its own clock, set to that of imec0";
    let (recording, truth) = second_probe(3.0, |devices| devices[1].sync = |_| false);
    assert_warns(&recording, &["imec1", "it has no sync edges", fallback]);
    // Its file began 4 ms after that of imec0.
    assert!((worst_error_s(&recording, &truth) - 0.004).abs() < TOLERANCE_S);
    assert_warns(&second_probe(3.0, |devices| devices[0].sync = |_| true).0, &["imec0 has no sync edges", fallback]);
    let noise = |seconds: f64| (seconds * seconds * 1e5).sin() > 0.0;
    assert_warns(&second_probe(6.0, |devices| devices[1].sync = noise).0, &["sync edges match", fallback]);

    let pulled = |seconds: f64| square_wave(seconds) && !(53.0..67.0).contains(&seconds);
    let (recording, truth) = second_probe(20.0, |devices| devices[1].sync = pulled);
    assert_warns(&recording, &["sync of imec1 with imec0 is missing"]);
    assert!(worst_error_s(&recording, &truth) < TOLERANCE_S);

    let skipped = |seconds: f64| square_wave(seconds + if seconds > 53.0 { 0.02 } else { 0.0 });
    assert_warns(&second_probe(6.0, |devices| devices[1].sync = skipped).0, &["jumps", "by 20.0 ms"]);
}

#[test]
fn a_glitch_in_the_sync_wave_moves_nothing() {
    let glitchy = |seconds: f64| square_wave(seconds) != (50.45..50.58).contains(&seconds);
    let (recording, truth) = second_probe(5.0, |devices| devices[1].sync = glitchy);
    assert!(worst_error_s(&recording, &truth) < TOLERANCE_S && recording.warnings().is_empty());
}

#[test]
fn files_named_one_by_one_keep_their_order_and_their_true_times() {
    let scratch = Scratch::new();
    let truth = devices(RATE)[0].write(scratch.path(), &day(0.01), &[]);
    let file = |gate, trigger| {
        scratch.path().join(format!("run_g{gate}/run_g{gate}_imec0/run_g{gate}_t{trigger}.imec0.ap.bin"))
    };
    let recording = probes(&[file(1, 0), file(0, 10), file(0, 2)], &Options::default()).remove(0);
    let starts = [0, 200, 400].map(|frame| recording.timeline().seconds(frame));
    assert_eq!(starts, [12, 10, 2].map(|trigger| truth[200 * trigger]));
    assert_warns(&recording, &["was recorded before", "name the run's folder"]);
}

#[test]
fn a_restart_of_acquisition_and_an_overlap_are_named() {
    let scratch = Scratch::new();
    devices(RATE)[0].write(scratch.path(), &[(0, 0, 9.0..9.2), (0, 1, 9.1..9.3), (1, 0, 3.0..3.1)], &[]);
    edit(&scratch.path().join("run_g1/run_g1_imec0/run_g1_t0.imec0.ap.meta"), "T10:00:03", "T10:02:09");
    let recording = all_probes(&scratch).remove(0);
    assert_warns(&recording, &["t1.imec0.ap.bin repeats 0.100 s"]);
    assert_warns(&recording, &["started anew", "run_g1_t0", "computer's clock"]);
    assert!((recording.timeline().seconds(8000) - 129.0).abs() < 1.0);
}

#[test]
fn a_damaged_probe_fails_alone_and_two_runs_are_not_mixed() {
    let scratch = Scratch::new();
    let truths = devices(RATE).map(|device| device.write(scratch.path(), &day(0.6)[..3], &[]));
    edit(&scratch.path().join("run_g0/run_g0_imec0/run_g0_t1.imec0.ap.meta"), "imSampRate", "lost");
    let mut run = Run::open(&[scratch.path()], &Options::default()).unwrap();
    assert!(worst_error_s(&run.probes.remove(1).recording.unwrap(), &truths[1]) < TOLERANCE_S);
    refused(run.probes.remove(0).recording, &["t1.imec0.ap.meta", "imSampRate"]);

    let meta = fs::read(scratch.path().join("run_g0/run_g0_imec1/run_g0_t0.imec1.ap.meta")).unwrap();
    scratch.put("catgt/run_g0_tcat.imec1.ap.meta", meta);
    refused(Run::open(&[scratch.path()], &Options::default()), &["--stream", "run_g0_tcat.imec1.ap"]);
}

/// Writes a recording of two probes of Open Ephys, from `start_s` on. Gives the true time of each frame of the second.
fn open_ephys(scratch: &Scratch, recording: u32, start_s: f64, is_old: bool, stamp: fn(f64) -> f64) -> Vec<f64> {
    let folder = format!("Record Node 101/experiment1/recording{recording}");
    let [numbers, stamps, states] = match is_old {
        true => ["timestamps.npy", "synchronized_timestamps.npy", "channel_states.npy"],
        false => ["sample_numbers.npy", "timestamps.npy", "states.npy"],
    };
    let stream = |name: &str| {
        let channels = [json!({"channel_name": "CH1", "bit_volts": 0.195})];
        json!({"folder_name": format!("Board-100.{name}/"), "stream_name": name, "sample_rate": RATE, "num_channels": 1, "channels": channels})
    };
    let structure = json!({"continuous": [stream("A"), stream("B")], "events": [{"folder_name": "Board-100.B/TTL/"}]});
    scratch.put(&format!("{folder}/structure.oebin"), structure.to_string());
    let mut truth = Vec::new();
    for (name, rate, zero_s) in [("A", RATE, 0.0), ("B", RATE * 1.0001, -0.4)] {
        let first = ((start_s - zero_s) * rate) as i64;
        // Each loses 300 samples on the way.
        let counted: Vec<i64> = (first..first + 50_300).filter(|at| !(1234..1534).contains(&(at - first))).collect();
        truth = counted.iter().map(|&sample| zero_s + sample as f64 / rate).collect();
        let data = scratch.put(&format!("{folder}/continuous/Board-100.{name}/continuous.dat"), vec![0; 100_000]);
        npy::write(data.with_file_name(numbers), &[50_000], &counted).unwrap();
        // The GUI's clock starts at the first sync pulse.
        let stamped: Vec<f64> = truth.iter().map(|&at| if name == "A" { at - 0.77 } else { stamp(at) }).collect();
        npy::write(data.with_file_name(stamps), &[50_000], &stamped).unwrap();
        let events = scratch.put(&format!("{folder}/events/Board-100.{name}/TTL/{states}"), "");
        npy::write(&events, &[2], &[2i16, -2]).unwrap();
        npy::write(events.with_file_name(numbers), &[2], &[counted[9000], counted[9100]]).unwrap();
    }
    truth
}

#[test]
fn an_open_ephys_session_is_on_one_clock_by_its_timestamps() {
    for is_old in [false, true] {
        let scratch = Scratch::new();
        let write = |(recording, start_s)| open_ephys(&scratch, recording, start_s, is_old, |at| at - 0.77);
        let truth = [(2, 20.0), (10, 400.0)].map(write).concat();
        let run = Run::open(&[scratch.path()], &Options::default()).unwrap();
        assert_eq!(run.probes[1].name, "B");
        let recording = run.probes[1].recording.as_ref().unwrap();
        assert!(worst_error_s(recording, &truth) < 1e-6);
        assert!(recording.warnings().iter().all(|warning| warning.contains("lacks samples in 1 place")));
        let line = &recording.timeline().lines()[0];
        assert!(line.name == "B:2" && line.edges.len() == 4 && !line.edges[3].is_rising);
        assert!((line.edges[2].seconds - truth[59_000]).abs() < 1e-6);
    }
    let scratch = Scratch::new();
    open_ephys(&scratch, 1, 20.0, false, |_| -1.0);
    assert_warns(&all_probes(&scratch)[1], &["B is not synchronised", "no synchronised timestamps", "that of A"]);
}
