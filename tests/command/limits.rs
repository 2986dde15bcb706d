//! Memory, repeatability and the limits of size.

use spikecube_simulate::probes;

use crate::{
    Case, cases,
    lab::{Lab, Running, Sorted},
    signal::{RATE, Signal, save_probe, tetrode, units_at},
};

pub const CASES: &[Case] = cases![
    neither_threads_nor_budget_change_a_byte,
    the_least_budget_is_named_and_kept_at_any_length,
    large_chunks_keep_to_the_budget
];

pub const HOST_CASES: &[Case] = cases![sizes_past_the_limits_are_refused_at_once, sizes_at_the_limits_are_taken];

/// The MiB that the refusal of a tiny budget asks for.
fn least_budget(lab: &Lab, arguments: &str) -> u64 {
    let refused = lab.try_sort(&format!("{arguments} --memory-budget 1MiB"), "refused");
    refused.expect(2, &["too small"]);
    assert!(!lab.path("refused").exists());
    refused.stderr.split_once("at least ").unwrap().1.split_once("MiB").unwrap().0.parse().unwrap()
}

fn neither_threads_nor_budget_change_a_byte(lab: &Lab) {
    let mut options =
        spikecube_simulate::Options::tissue(probes::neuropixels(lab.size(32, 4)).unwrap(), lab.size(10.0, 2.0));
    (options.sample_rate, options.population.rate_hz) = (RATE as f64, 10.0..=20.0);
    (options.population.drift_um, options.population.drift_period_s) = (10.0, 10.0);
    let arguments = Signal::new(&options).save(lab);
    let (first, least) = (lab.sort(&arguments, "out"), least_budget(lab, &arguments));
    assert!(first.times().len() > 30);
    for (threads, budget) in [(1, least), (2, 2 * least), (3, 4096), (8, 4096)] {
        let out = format!("out{threads}");
        let mut command = lab.sorting(&format!("{arguments} --memory-budget {budget}M"), &out);
        let ended = Running::start(command.env("RAYON_NUM_THREADS", threads.to_string())).wait();
        first.bytes().assert_same(&lab.result(ended, &out));
    }
}

fn the_least_budget_is_named_and_kept_at_any_length(lab: &Lab) {
    // The sample that units are learnt from has a fixed size, here that of the shortest recording.
    let usual = lab.size(4.0, 0.5);
    lab.configure(&format!("fit_s = {}", f64::max(usual, 1.0)));
    let mut least = None;
    let sorted = [1.0, 10.0, 100.0].map(|times| {
        let arguments = Signal::new(&tetrode(times * usual)).save(lab);
        let least = *least.get_or_insert_with(|| least_budget(lab, &arguments));
        lab.try_sort(&format!("{arguments} --memory-budget {}MiB", least - 1), "less").expect(2, &["too small"]);
        let out = format!("out{times}");
        let mut command = lab.sorting(&format!("{arguments} --memory-budget {least}MiB"), &out);
        // Huge pages, and freed ones that wait to be given back, add tens of MiB that vary from run to run.
        command.env("MIMALLOC_ALLOW_THP", "0").env("MIMALLOC_PURGE_DELAY", "0");
        let sorted = lab.result(Running::start(&mut command).wait(), &out);
        assert!(sorted.times().len() as f64 > 20.0 * times * usual);
        let used = sorted.summary["peak_memory"]["device_bytes"].as_u64();
        assert!(lab.size(used.is_none(), used.is_some_and(|used| (1..=least << 20).contains(&used))), "{used:?}");
        sorted
    });
    // A software backend's own memory is the host's, and is bounded above.
    if lab.device == "host" {
        let held = |sorted: &Sorted| sorted.summary["peak_memory"]["host_bytes"].as_u64().unwrap();
        let [short, _, long] = sorted.each_ref().map(held);
        // The longest file has 49 MiB. The slack is for the allocator and the buffers of files.
        assert!(short > 0 && long < short + 150 * sorted[2].times().len() as u64 + (16 << 20), "{short} to {long}");
    }
}

fn large_chunks_keep_to_the_budget(lab: &Lab) {
    let signal = Signal::new(&tetrode(8.0));
    let narrow = lab.sort(&signal.save(lab), "narrow");
    let arguments = signal.save_wide(lab);
    let least = least_budget(lab, &arguments);
    // With more, some chunks stay on the device.
    for budget in [least, least + 24, 2 * least] {
        let sorted = lab.sort(&format!("{arguments} --memory-budget {budget}MiB"), &format!("out{budget}"));
        assert_eq!(sorted.times(), narrow.times());
        let used = sorted.summary["peak_memory"]["device_bytes"].as_u64().unwrap_or(0);
        assert!(used <= budget << 20, "{used} bytes under a budget of {budget} MiB");
    }
}

/// The arguments for a file of zeros on a probe of that many channels.
fn hollow(lab: &Lab, channels: usize, samples: u64) -> String {
    save_probe(lab, &probes::neuropixels(channels).unwrap());
    lab.resize("data.bin", 2 * channels as u64 * samples);
    format!("data.bin --probe probe.csv --sample-rate {RATE}")
}

fn sizes_past_the_limits_are_refused_at_once(lab: &Lab) {
    lab.try_sort(&hollow(lab, 8193, 10), "out").expect(2, &["8193", "8192"]);
    lab.try_sort("data.bin --channels 65537 --sample-rate 30000", "out").expect(2, &["65537", "65536"]);
    lab.try_sort("data.bin --channels 1 --sample-rate 30", "out").expect(2, &["30 Hz", "5000 to 150000"]);
    // Only Unix leaves a hole where nothing is written.
    if cfg!(unix) {
        lab.try_sort(&hollow(lab, 1, 61 * 86_400 * RATE), "out").expect(2, &["61.0 days", "at most 60"]);
    }
    assert!(!lab.path("out").exists());
}

fn sizes_at_the_limits_are_taken(lab: &Lab) {
    let begins = |arguments: String, stage: &str| {
        let mut running = Running::start(&mut lab.sorting(&arguments, "out"));
        assert!(running.reaches(stage), "{}", running.wait().stderr);
    };
    begins(Signal::new(&units_at(probes::neuropixels(8192).unwrap(), 0.01, &[])).save(lab), "calibration");
    if cfg!(unix) {
        // The survey is the first stage that reads all of it.
        begins(hollow(lab, 1, 60 * 86_400 * RATE), "survey");
    }
}
