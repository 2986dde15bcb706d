//! Spikes at the edges of chunks, files and integer types.

use std::{
    fs::File,
    io::{Seek, SeekFrom, Write},
};

use spikecube_model::Probe;
use spikecube_simulate::{GivenUnit, probes};

use crate::{
    Case, cases,
    lab::Lab,
    signal::{RATE, Signal, firing_at, tetrode, units_at},
};

pub const CASES: &[Case] = cases![
    a_spike_at_any_offset_from_a_chunks_edge_is_found_once,
    the_ends_of_a_file_make_no_spikes,
    a_file_shorter_than_the_filters_margin_sorts,
    times_are_exact_far_into_a_file,
    spikes_at_one_instant_on_overlapping_shanks_are_both_kept,
    a_probe_with_one_column_sorts,
    a_tetrode_and_a_single_wire_need_no_probe,
];

/// Files are joined on the host.
pub const HOST_CASES: &[Case] = cases![several_files_sort_as_one];

fn a_spike_at_any_offset_from_a_chunks_edge_is_found_once(lab: &Lab) {
    // Multiples of 1,280 are edges at every size, and three spikes around each of 67 make the offsets −100 to 100.
    let times: Vec<u64> = (0..67).flat_map(|at| [0, 67, 134].map(|step| (at + 1) * 1280 - 100 + at + step)).collect();
    let arguments = Signal::new(&firing_at(68 * 1280, &times)).save(lab);
    for samples in [320, 640, 1280] {
        lab.configure(&format!("chunk_s = {}\nfit_s = 1", samples as f64 / RATE as f64));
        let sorted = lab.sort(&arguments, &format!("out{samples}"));
        assert_eq!(sorted.times(), times, "in chunks of {samples}");
    }
}

fn the_ends_of_a_file_make_no_spikes(lab: &Lab) {
    // A chunk is one second.
    for samples in [RATE - 1, RATE, RATE + 1] {
        let inner: Vec<u64> = (1..40).map(|spike| spike * 397).collect();
        let mut options = firing_at(samples, &[&[3][..], &inner, &[samples - 3]].concat());
        options.dc_offset = 2000.0;
        let sorted = lab.sort(&Signal::new(&options).save(lab), &format!("out{samples}"));
        // A spike that the file cuts may be missed, or placed a little off, but is never found twice or outside.
        let mut times = sorted.times();
        times = &times[usize::from(times.first().is_some_and(|&time| time <= 6))..];
        times = &times[..times.len() - usize::from(times.last().is_some_and(|at| (samples - 6..samples).contains(at)))];
        assert_eq!(times, inner, "of {samples} samples");
    }
}

fn a_file_shorter_than_the_filters_margin_sorts(lab: &Lab) {
    for samples in [1, 50] {
        let mut options = firing_at(samples, &[]);
        options.dc_offset = 2000.0;
        let sorted = lab.sort(&Signal::new(&options).save(lab), &format!("out{samples}"));
        assert!(sorted.times().is_empty());
        sorted.assert_warns(&["no units", "too short"]);
    }
}

fn times_are_exact_far_into_a_file(lab: &Lab) {
    // Two seconds, of which the middle one is sorted.
    let times: Vec<u64> = (0..40).map(|spike| RATE / 2 + 151 + spike * 397).collect();
    let signal = Signal::new(&firing_at(2 * RATE, &times));
    let arguments = signal.save(lab);
    // Only Unix leaves a hole where nothing is written.
    for &power in if cfg!(unix) { &[24, 31, 32][..] } else { &[24] } {
        let first = (1u64 << power) - RATE;
        let mut file = File::create(lab.path("data.bin")).unwrap();
        file.seek(SeekFrom::Start(first * 8)).unwrap();
        file.write_all(bytemuck::cast_slice(&signal.values)).unwrap();
        let start = first as f64 / RATE as f64 + 0.5;
        let sorted = lab.sort(&format!("{arguments} --start {start} --end {}", start + 1.0), &format!("out{power}"));
        assert_eq!(sorted.times(), times.iter().map(|time| first + time).collect::<Vec<_>>(), "around 2^{power}");
    }
}

fn spikes_at_one_instant_on_overlapping_shanks_are_both_kept(lab: &Lab) {
    let probe = Probe::with_shanks(probes::tetrode().positions().repeat(2), vec![0, 0, 0, 0, 1, 1, 1, 1]).unwrap();
    let times: Vec<u64> = (1..40).map(|spike| spike * 397).collect();
    let mut options = units_at(probe, 1.0, &[]);
    options.population.given = [0, 4].map(|channel| GivenUnit::at(channel, 25.0, times.clone())).into();
    let sorted = lab.sort(&Signal::new(&options).save(lab), "out");
    assert_eq!(Vec::from_iter(sorted.phy.sorting.trains().into_values()), [times.clone(), times]);
}

fn a_probe_with_one_column_sorts(lab: &Lab) {
    // On the host it is long enough for its motion to be followed.
    let channels = lab.size(24, 8);
    let signal =
        Signal::new(&units_at(probes::linear(channels, 20.0).unwrap(), lab.size(10.0, 2.0), &[1, channels - 2]));
    lab.sort(&signal.save(lab), "out").assert_finds_all(&signal.truth);
}

fn several_files_sort_as_one(lab: &Lab) {
    let signal = Signal::new(&tetrode(2.0));
    let arguments = signal.save(lab);
    let (first, second) = signal.values.split_at(4 * 12_345);
    lab.put("first.bin", bytemuck::cast_slice(first));
    lab.put("second.bin", bytemuck::cast_slice(second));
    let joined = lab.sort(&arguments.replace("data.bin", "first.bin second.bin"), "joined");
    joined.assert_finds_all(&signal.truth);
    let whole = lab.sort(&arguments, "whole").phy;
    assert!((whole.sorting, whole.amplitudes) == (joined.phy.sorting, joined.phy.amplitudes));
    assert_eq!(joined.summary["recording"]["boundaries"], serde_json::json!([12_345]));
}

fn a_tetrode_and_a_single_wire_need_no_probe(lab: &Lab) {
    for options in [tetrode(2.0), units_at(probes::linear(1, 20.0).unwrap(), 2.0, &[0])] {
        let (signal, channels) = (Signal::new(&options), options.probe.channels());
        let arguments = signal.save(lab).replace("--probe probe.csv", &format!("--channels {channels}"));
        lab.sort(&arguments, &format!("out{channels}")).assert_finds_all(&signal.truth);
    }
}
