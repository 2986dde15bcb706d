//! Kills, Ctrl-C, full disks and other runs: the result appears whole or not at all, and nothing is lost.

use std::{ffi::c_int, fs, os::unix::fs::PermissionsExt, thread, time::Duration};

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use spikecube_io::phy;

use crate::{
    Case, cases,
    lab::{Ended, Lab, Running, Sorted, stages},
    signal::{RATE, Signal, tetrode},
};

pub const CASES: &[Case] = cases![ctrl_c_resumes_from_the_last_finished_stage, a_file_that_shrinks_is_named,];

/// Checkpoints, locks and folders are the same on every device.
pub const HOST_CASES: &[Case] = cases![
    a_kill_at_any_moment_resumes_to_the_same_bytes,
    a_changed_input_or_setting_starts_afresh,
    a_full_disk_is_named_and_loses_nothing,
    a_second_run_is_refused_and_the_recording_is_only_read,
    overwriting_keeps_curation_and_foreign_files
];

pub const SIGINT: c_int = 2;
const SIGKILL: c_int = 9;
pub const SIGTERM: c_int = 15;

pub fn send(running: &Running, signal: c_int) {
    unsafe extern "C" {
        safe fn kill(process: c_int, signal: c_int) -> c_int;
    }
    assert_eq!(kill(running.child.id() as c_int, signal), 0);
}

/// Leaves `out` as a run does that gets a signal once its units are learnt.
fn stop_at_matching(lab: &Lab, arguments: &str, out: &str, signal: c_int) -> Ended {
    // On a busy machine the run may be over before the signal comes.
    for _ in 0..50 {
        let mut running = Running::start(&mut lab.sorting(arguments, out));
        assert!(running.reaches("matching"), "{}", running.wait().stderr);
        send(&running, signal);
        let ended = running.wait();
        if !lab.path(out).join("spike_times.npy").exists() {
            return ended;
        }
        fs::remove_dir_all(lab.path(out)).unwrap();
    }
    panic!("the signal never stopped a run");
}

fn learnt_its_units(sorted: &Sorted) -> bool {
    stages(&sorted.stderr).any(|(_, stage)| stage == "detection")
}

/// A run that is under way, and has days of zeros ahead of it.
fn endless(lab: &Lab) -> (Running, String) {
    let arguments = Signal::new(&tetrode(1.0)).save(lab);
    lab.resize("data.bin", 8 * RATE * 86_400 * 10);
    let mut running = Running::start(&mut lab.sorting(&arguments, "out"));
    assert!(running.reaches("calibration"), "{}", running.wait().stderr);
    (running, arguments)
}

fn a_kill_at_any_moment_resumes_to_the_same_bytes(lab: &Lab) {
    let arguments = Signal::new(&tetrode(8.0)).save(lab);
    let unbroken = lab.sort(&arguments, "unbroken");
    assert_eq!(unbroken.phy.sorting.trains().len(), 2);
    let (bytes, timed) = (unbroken.bytes(), unbroken.summary["seconds"].as_array().unwrap());
    let stages: Vec<&str> = stages(&unbroken.stderr).map(|(_, stage)| stage).collect();
    let (mut random, mut kills) = (Pcg64::seed_from_u64(8), 0);
    while kills < 20 {
        // One folder is killed in stage after stage, and each run picks up from those before.
        let mut finished = None;
        for &stage in &stages {
            let seconds =
                timed.iter().find(|entry| entry["stage"] == stage).and_then(|entry| entry["seconds"].as_f64());
            let delay = Duration::from_secs_f64(seconds.unwrap_or(0.003) * random.random::<f64>());
            let mut running = Running::start(&mut lab.sorting(&arguments, "out"));
            if running.reaches(stage) {
                thread::sleep(delay);
                send(&running, SIGKILL);
            }
            let ended = running.wait();
            kills += usize::from(ended.status.is_none());
            if ended.status.is_some() {
                finished = Some(lab.result(ended, "out"));
            } else if lab.path("out/spike_times.npy").exists() {
                finished = Some(Sorted::read(&lab.path("out"), ended.stderr));
            }
            if finished.is_some() {
                break;
            }
        }
        bytes.assert_same(&finished.unwrap_or_else(|| lab.sort(&arguments, "out")));
        fs::remove_dir_all(lab.path("out")).unwrap();
    }
}

fn ctrl_c_resumes_from_the_last_finished_stage(lab: &Lab) {
    let arguments = Signal::new(&tetrode(lab.size(8.0, 2.0))).save(lab);
    stop_at_matching(lab, &arguments, "out", SIGINT).expect(1, &["interrupted", "the same command resumes"]);
    // Neither the threads nor the budget is part of what must be the same.
    let mut command = lab.sorting(&format!("{arguments} --memory-budget 1G"), "out");
    let resumed = lab.result(Running::start(command.env("RAYON_NUM_THREADS", "5")).wait(), "out");
    assert!(!learnt_its_units(&resumed), "{}", resumed.stderr);
    lab.sort(&arguments, "unbroken").bytes().assert_same(&resumed);
    assert!(!lab.path("out/.spikecube-work").exists());
}

fn a_changed_input_or_setting_starts_afresh(lab: &Lab) {
    let mut options = tetrode(8.0);
    let arguments = Signal::new(&options).save(lab);
    let changes = [("highpass_hz = 400", ""), ("", "--start 0.25"), ("", "--uv-per-bit 2")];
    for (at, (settings, flags)) in changes.iter().enumerate() {
        let out = format!("out{at}");
        stop_at_matching(lab, &arguments, &out, SIGKILL);
        lab.configure(settings);
        assert!(learnt_its_units(&lab.sort(&format!("{arguments} {flags}"), &out)), "{settings}{flags}");
    }
    // Other samples, under the same name and size.
    stop_at_matching(lab, &arguments, "out", SIGKILL);
    options.population.seed += 1;
    Signal::new(&options).save(lab);
    lab.sort(&arguments, "fresh").bytes().assert_same(&lab.sort(&arguments, "out"));
}

fn a_full_disk_is_named_and_loses_nothing(lab: &Lab) {
    let arguments = Signal::new(&tetrode(2.0)).save(lab);
    let old = lab.sort(&format!("{arguments} --end 1"), "out").bytes();
    // No file may pass this many blocks of 512 bytes: that stops the checkpoints, then the features, then the report.
    for blocks in [0, 2, 6, 24] {
        let sorting = lab.sorting(&format!("{arguments} --overwrite"), "out");
        let mut limited = lab.program("sh");
        limited.args(["-c", &format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" \"$@\"")]);
        Running::start(limited.arg(sorting.get_program()).args(sorting.get_args()))
            .wait()
            .expect(1, &["cannot write out/", "File too large"]);
        old.assert_same(&Sorted::read(&lab.path("out"), String::new()));
    }
    lab.sort(&arguments, "unbroken").bytes().assert_same(&lab.sort(&format!("{arguments} --overwrite"), "out"));
}

fn a_file_that_shrinks_is_named(lab: &Lab) {
    let (running, _) = endless(lab);
    lab.resize("data.bin", 8000);
    running.wait().expect(1, &["data.bin", "shrunk"]);
    assert!(!lab.path("out/spike_times.npy").exists());
}

fn a_second_run_is_refused_and_the_recording_is_only_read(lab: &Lab) {
    let (running, arguments) = endless(lab);
    lab.try_sort(&format!("{arguments} --overwrite"), "out").expect(2, &["another run"]);
    if cfg!(target_os = "linux") {
        // The mode of a descriptor's link is the mode that it was opened with.
        let open = fs::read_dir(format!("/proc/{}/fd", running.child.id())).unwrap().map(|entry| entry.unwrap().path());
        let ours = open.filter(|link| fs::read_link(link).is_ok_and(|file| file.ends_with("data.bin")));
        let modes = ours.map(|link| link.symlink_metadata().unwrap().permissions().mode() & 0o600);
        assert_eq!(modes.collect::<Vec<_>>(), [0o400]);
    }
    send(&running, SIGINT);
    thread::sleep(Duration::from_millis(1));
    send(&running, SIGINT);
    running.wait().expect(1, &["interrupted", "the same command resumes"]);
}

fn overwriting_keeps_curation_and_foreign_files(lab: &Lab) {
    let arguments = Signal::new(&tetrode(1.0)).save(lab);
    let overwriting = format!("{arguments} --overwrite");
    fs::create_dir(lab.path("theirs")).unwrap();
    lab.put("theirs/spike_times.npy", "another sorter's");
    lab.try_sort(&overwriting, "theirs").expect(2, &["spikecube did not write"]);
    assert_eq!(fs::read_dir(lab.path("theirs")).unwrap().count(), 1);

    let first = lab.sort(&arguments, "out").bytes();
    lab.try_sort(&arguments, "out").expect(2, &["--overwrite"]);
    lab.put("out/cluster_group.tsv", "cluster_id\tgroup\n0\tmy favourite\n");
    lab.put("out/notes.txt", "mine");
    let again = lab.sort(&overwriting, "out");
    assert!(again.stderr.contains("curation-1"), "{}", again.stderr);
    assert_eq!(phy::read(lab.path("out/curation-1")).unwrap().labels[&0], "my favourite");
    assert_eq!(fs::read(lab.path("out/notes.txt")).unwrap(), b"mine");
    fs::remove_file(lab.path("out/notes.txt")).unwrap();
    first.assert_same(&again);
}
