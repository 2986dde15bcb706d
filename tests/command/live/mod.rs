//! `spikecube live`: its sources, its outputs, and each trouble on the way.

mod server;
pub mod spikeglx;

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    net::UdpSocket,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use spikecube_model::Sorting;
use spikecube_synapse::metrics::compare;

use crate::{
    Case, cases,
    lab::{Ended, Lab, Running},
    signal::{RATE, Signal, save_probe, tetrode},
};

pub const CASES: &[Case] = cases![a_replay_and_a_pipe_give_the_same_spikes_and_a_folder];

pub const HOST_CASES: &[Case] = cases![
    a_replay_keeps_its_pace_and_sends_udp,
    a_growing_file_is_followed,
    falling_behind_drops_frames_and_keeps_sample_numbers,
    a_slow_reader_loses_lines_only_where_frames_cannot_wait,
    ctrl_c_and_sigterm_keep_what_was_found,
    a_kill_leaves_the_spikes_and_no_sort_deletes_them,
    what_cannot_work_is_refused,
];

/// A tetrode and a sync column.
const COLUMNS: usize = 5;
const FRAME_BYTES: usize = 2 * COLUMNS;
const SECONDS: u64 = 3;
const FRAMES: u64 = SECONDS * RATE;

/// `data.bin`, and its sort in `model`.
struct Rig {
    frames: Vec<i16>,
    truth: Sorting,
}

impl Rig {
    fn new(lab: &Lab) -> Self {
        let signal = Signal::new(&tetrode(SECONDS as f64));
        let frames = signal.values.chunks(4).flat_map(|frame| frame.iter().chain(&[64])).copied().collect();
        let rig = Self { frames, truth: signal.truth };
        lab.put("data.bin", rig.bytes());
        save_probe(lab, &signal.probe);
        let described = format!("--probe probe.csv --channels {COLUMNS} --sample-rate {RATE} --uv-per-bit 0.5");
        lab.run(&format!("sort data.bin {described} --device host --out model")).expect(0, &[]);
        rig
    }

    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.frames)
    }

    /// The share of `spikes` that lie on a true one, in a recording that repeats.
    fn true_share(&self, spikes: &[(u64, u32)]) -> f64 {
        let is_true = |spike: &&(u64, u32)| self.truth.times().iter().any(|time| time.abs_diff(spike.0 % FRAMES) <= 2);
        spikes.iter().filter(is_true).count() as f64 / spikes.len() as f64
    }

    /// Checks that the lines are the true spikes, among the frames that `were_given`.
    #[track_caller]
    fn assert_found(&self, lines: &str, were_given: impl Fn(u64) -> bool) {
        let sorting = |spikes: Vec<(u64, u32)>| {
            let (times, units) = spikes.into_iter().unzip();
            Sorting::new(RATE as f64, times, units).unwrap()
        };
        let truth = self.truth.times().iter().copied().zip(self.truth.units().iter().copied());
        let score =
            compare(&sorting(truth.filter(|spike| were_given(spike.0)).collect()), &sorting(spikes(lines))).unwrap();
        assert!(score.true_units.len() == 2 && score.true_units.iter().all(|unit| unit.accuracy > 0.9), "{score:?}");
    }
}

/// Each line's sample and unit, in order of time.
fn spikes(lines: &str) -> Vec<(u64, u32)> {
    let parse = |line: &str| {
        let [sample, unit, amplitude] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line:?}") };
        assert!((0.3..3.0).contains(&amplitude.parse::<f32>().unwrap()), "{line:?}");
        (sample.parse().unwrap(), unit.parse().unwrap())
    };
    let mut spikes: Vec<_> = lines.lines().map(parse).collect();
    spikes.sort_unstable();
    spikes
}

fn live(lab: &Lab, flags: &str) -> Command {
    lab.command(&format!("live --model model --device {} {flags}", lab.device))
}

fn run(lab: &Lab, flags: &str) -> Ended {
    Running::start(&mut live(lab, flags)).wait()
}

/// With a file on the standard input.
fn piped(lab: &Lab, file: &str, flags: &str) -> Running {
    Running::start(live(lab, &format!("--from - {flags}")).stdin(File::open(lab.path(file)).unwrap()))
}

/// The number just before the last of `words`.
#[track_caller]
fn number_before(messages: &str, words: &str) -> f64 {
    let (before, _) = messages.rsplit_once(words).unwrap_or_else(|| panic!("no {words:?} in:\n{messages}"));
    before.split_whitespace().next_back().unwrap().parse().unwrap()
}

fn a_replay_and_a_pipe_give_the_same_spikes_and_a_folder(lab: &Lab) {
    let rig = Rig::new(lab);
    let (flags, end) = lab.size(("", FRAMES), ("--end 1 --step-ms 50 --rounds 4", RATE));
    let replayed = run(lab, &format!("--from data.bin --unpaced --out out {flags}"));
    let lines = replayed.stdout.clone();
    rig.assert_found(&lines, |frame| frame < end);
    let result = lab.result(replayed, "out");
    let mut stored: Vec<_> = result.times().iter().copied().zip(result.phy.sorting.units().to_vec()).collect();
    stored.sort_unstable();
    assert_eq!(stored, spikes(&lines));
    assert!(result.phy.columns["snr"].len() == 2 && lab.path("out/report.html").is_file());
    lab.run("report out").expect(0, &[]);

    lab.put("cut.bin", [&[7; 3], rig.bytes(), &[0; 4]].concat());
    let ended = piped(lab, "cut.bin", &format!("--offset 3 {flags}")).wait();
    ended.expect(0, lab.size(&["ended 4 bytes into a frame"], &[]));
    assert_eq!(ended.stdout, lines);
}

fn a_replay_keeps_its_pace_and_sends_udp(lab: &Lab) {
    let rig = Rig::new(lab);
    let listener = UdpSocket::bind("127.0.0.1:0").unwrap();
    let begun = Instant::now();
    let ended = run(lab, &format!("--from data.bin --start 1 --end 1.8 --udp {}", listener.local_addr().unwrap()));
    assert!(begun.elapsed() >= Duration::from_millis(800));
    ended.expect(0, &["ready: 2 units in 5 columns of int16", "spikes/s, delay "]);
    rig.assert_found(&ended.stdout, |frame| (RATE..RATE * 18 / 10).contains(&frame));

    listener.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    let mut heard = String::new();
    while heard.len() < ended.stdout.len() {
        let mut datagram = [0; 1_500];
        let len = listener.recv(&mut datagram).unwrap();
        heard += std::str::from_utf8(&datagram[..len]).unwrap();
        assert!(heard.ends_with('\n'));
    }
    assert_eq!(heard, ended.stdout);
}

fn a_growing_file_is_followed(lab: &Lab) {
    let rig = Rig::new(lab);
    let (first, rest) = rig.bytes().split_at(RATE as usize * FRAME_BYTES + 3);
    lab.put("growing.bin", first);
    let mut running = Running::start(&mut live(lab, "--from growing.bin --follow --start 0 --end 3 --timeout 60"));
    running.says("ready");
    let mut file = File::options().append(true).open(lab.path("growing.bin")).unwrap();
    for piece in rest.chunks(9_973) {
        file.write_all(piece).unwrap();
        std::thread::sleep(Duration::from_millis(2));
    }
    assert_eq!(running.wait().expect(0, &[]).stdout, run(lab, "--from data.bin --unpaced").stdout);

    // Without a start, only what is added counts.
    run(lab, "--from growing.bin --follow --timeout 0.05").expect(2, &["has not grown for 50ms", "no frames arrived"]);
}

fn falling_behind_drops_frames_and_keeps_sample_numbers(lab: &Lab) {
    let rig = Rig::new(lab);
    let mut running = Running::start(live(lab, "--from - --max-lag 1.5 --step-ms 2 --out out").stdin(Stdio::piped()));
    let mut frames = running.child.stdin.take().unwrap();
    // Two minutes at once, and then a stretch that leaves it time.
    frames.write_all(&rig.bytes().repeat(39)).unwrap();
    for piece in rig.bytes().chunks(800 * FRAME_BYTES) {
        std::thread::sleep(Duration::from_millis(10));
        frames.write_all(piece).unwrap();
    }
    drop(frames);
    let ended = running.wait();
    let dropped = number_before(&ended.stderr, " frames were dropped");
    let sorted_s = number_before(&ended.stderr, " s: ");
    assert!((dropped / RATE as f64 + sorted_s - 40.0 * SECONDS as f64).abs() < 0.06, "{}", ended.stderr);
    let found = spikes(&ended.stdout);
    assert!(rig.true_share(&found) > 0.9 && found[found.len() - 1].0 > 39 * FRAMES, "{found:?}");
    lab.result(ended, "out").assert_warns(&["fell behind", "dropped"]);
}

fn a_slow_reader_loses_lines_only_where_frames_cannot_wait(lab: &Lab) {
    let rig = Rig::new(lab);
    lab.put("long.bin", rig.bytes().repeat(40));
    let flags = "--step-ms 20 --first-sample 48000000000";
    let mut waiting = piped(lab, "long.bin", flags);
    let mut dropping = piped(lab, "long.bin", &format!("{flags} --max-lag 1000 --out out"));
    waiting.says("too slow, so sorting waits for it");
    let all = spikes(&waiting.wait().expect(0, &["sorting waited"]).stdout);
    assert!(rig.true_share(&all) > 0.95);

    dropping.child.wait().unwrap();
    let ended = dropping.wait();
    let unread = number_before(&ended.stderr, " spikes were not printed") as usize;
    assert_eq!(spikes(&ended.stdout).len() + unread, all.len());
    assert_eq!(lab.result(ended, "out").times().len(), all.len());

    let mut left = piped(lab, "long.bin", flags);
    drop(left.child.stdout.take());
    assert!(number_before(&left.wait().expect(0, &[]).stderr, " spikes in ") < all.len() as f64);

    let mut kept = Running::start(live(lab, "--from - --out kept").stdin(Stdio::piped()));
    drop(kept.child.stdout.take());
    kept.child.stdin.take().unwrap().write_all(rig.bytes()).unwrap();
    let ended = kept.wait();
    ended.expect(0, &["sorting goes on without it"]);
    lab.result(ended, "kept").assert_warns(&["the standard output closed"]);
}

fn ctrl_c_and_sigterm_keep_what_was_found(lab: &Lab) {
    let rig = Rig::new(lab);
    for out in ["interrupted", "terminated"] {
        let mut running = Running::start(live(lab, &format!("--from - --out {out}")).stdin(Stdio::piped()));
        let mut frames = running.child.stdin.take().unwrap();
        frames.write_all(rig.bytes()).unwrap();
        let mut lines = BufReader::new(running.child.stdout.take().unwrap()).lines();
        let before = lines.by_ref().take(50).count();
        #[cfg(unix)]
        {
            use crate::interruption::{SIGINT, SIGTERM, send};
            send(&running, if out == "interrupted" { SIGINT } else { SIGTERM });
        }
        #[cfg(not(unix))]
        drop(frames);
        let printed = before + lines.count();
        assert!(printed >= 50);
        assert_eq!(lab.result(running.wait(), out).times().len(), printed);
    }
}

fn a_kill_leaves_the_spikes_and_no_sort_deletes_them(lab: &Lab) {
    let rig = Rig::new(lab);
    let mut running = Running::start(live(lab, "--from - --out out").stdin(Stdio::piped()));
    let mut frames = running.child.stdin.take().unwrap();
    frames.write_all(rig.bytes()).unwrap();
    let mut lines = BufReader::new(running.child.stdout.take().unwrap()).lines();
    let printed: Vec<String> = lines.by_ref().take(50).map(Result::unwrap).collect();
    running.child.kill().unwrap();
    running.child.wait().unwrap();

    let path = lab.path("out/.spikecube-work/work/live_spikes.tsv");
    let left = fs::read_to_string(&path).unwrap();
    let samples = |text: &str| Vec::from_iter(text.lines().map(|line| line.split('\t').next().unwrap().to_owned()));
    // A step's lines are printed just before they are stored.
    assert!(samples(&left).starts_with(&samples(&printed[..40].join("\n"))) && left.ends_with('\n'), "{left}");
    run(lab, "--from data.bin --out out").expect(2, &["was cut off"]);
    let described = format!("data.bin --probe probe.csv --channels {COLUMNS} --sample-rate {RATE}");
    lab.try_sort(&described, "out").expect(2, &["was cut off"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), left);
}

fn what_cannot_work_is_refused(lab: &Lab) {
    let rig = Rig::new(lab);
    lab.put("odd.bin", &rig.bytes()[..1_004]);
    lab.put("nan.bin", bytemuck::cast_slice(&[f32::NAN; 100]));
    fs::create_dir(lab.path("empty")).unwrap();
    let refusals = [
        ("--from missing.bin", "missing.bin"),
        ("--from odd.bin", "not whole frames of 5 channels"),
        ("--from nan.bin --dtype float32", "channel 0 is NaN at sample 0"),
        ("--from data.bin --start 9", "it ends at 3.000 s"),
        ("--from data.bin --start 2 --end 1", "--end is after the start"),
        ("--from data.bin --step-ms 0", "the step is 0 ms"),
        ("--from data.bin --udp 127.0.0.1", "give HOST:PORT"),
        ("--from data.bin --out model --overwrite", "the model's own folder"),
        ("--from data.bin --first-sample 5", "--first-sample does not apply to a file"),
        ("--from - --follow", "--follow does not apply to the standard input"),
        ("--from -", "no frames arrived"),
    ];
    for (flags, words) in refusals {
        run(lab, flags).expect(2, &[words]);
    }
    lab.run("live --model empty --from data.bin --device host").expect(2, &["has no sort_model.json"]);
    lab.run("live --model modle --from data.bin --device host").expect(2, &["modle", "no folder"]);
    lab.run("live --model . --from data.bin --device host").expect(2, &["folders within it", "model"]);

    // Frames of another layout cannot be refused, and are named.
    lab.put("louder.bin", bytemuck::cast_slice(&rig.frames.iter().map(|value| value * 3).collect::<Vec<_>>()));
    piped(lab, "louder.bin", "").wait().expect(0, &["times the model's"]);
}
