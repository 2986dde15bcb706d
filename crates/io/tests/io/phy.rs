use spikecube_io::{
    npy,
    phy::{self, Export, Features, Label, Unit},
};
use spikecube_model::{Probe, SampleType, SourceInfo};

use super::*;

/// Columns 1 to 3 of 4 are neural; the last is on a second shank, at the first one's coordinates.
fn recording() -> SourceInfo {
    let mut info = SourceInfo::new(30_000.5, 1 << 40, 4, SampleType::I16).unwrap();
    info.channels = vec![1, 2, 3];
    info.probe = Probe::with_shanks(vec![[0.0, 0.0], [10.0, 0.0], [0.0, 0.0]], vec![0, 0, 1]).ok();
    info
}

fn units() -> [Unit; 2] {
    [Unit::new(vec![1, 0], vec![-5.0, 1.0, -2.0, 3.0], Label::Good), Unit::new(vec![2], vec![-7.0, 4.0], Label::Mua)]
}

#[test]
fn a_folder_reads_back_as_it_was_written() {
    let (scratch, recording, units) = (Scratch::new(), recording(), units());
    let spikes = 50_000;
    let times: Vec<_> = (0..spikes as u64).map(|spike| spike << 20).collect();
    let spike_units: Vec<_> = (0..spikes as u32).map(|spike| spike % 2).collect();
    let (amplitudes, positions) = (vec![2.5; spikes], vec![[1.0, 2.0]; spikes]);
    let mut export = Export::new(&recording, &times, &spike_units, &units);
    (export.amplitudes, export.spike_positions) = (Some(&amplitudes[..]), Some(&positions[..]));
    export.columns.push(("snr", &[1.5, f64::INFINITY]));
    let features = Features::new(3, 2, &[1, 0, 2, 0], |first, block| {
        block.iter_mut().zip(6 * first..).for_each(|(value, at)| *value = at as f32);
        Ok(())
    });
    assert!(phy::write(scratch.path(), &export, Some(features)).unwrap()[0].contains("side by side"));

    let back = phy::read(scratch.path()).unwrap();
    assert_eq!((back.sorting.times(), back.sorting.units()), (&times[..], &spike_units[..]));
    assert_eq!((back.sorting.sample_rate(), back.amplitudes), (30_000.5, Some(amplitudes)));
    assert_eq!(back.templates.unwrap().values, [-2.0, -5.0, 0.0, 3.0, 1.0, 0.0, 0.0, 0.0, -7.0, 0.0, 0.0, 4.0]);
    assert_eq!(back.channel_positions.unwrap(), [[0.0, 0.0], [10.0, 0.0], [210.0, 0.0]]);
    assert_eq!(back.spike_positions.unwrap()[..2], [[1.0, 2.0], [211.0, 2.0]]);
    assert_eq!((back.channel_map.unwrap(), back.channel_shanks.unwrap()), (vec![1, 2, 3], vec![0, 0, 1]));
    assert_eq!(back.labels, [(0, "good".into()), (1, "mua".into())].into());
    assert_eq!(back.columns["snr"], [(0, 1.5), (1, f64::INFINITY)].into());
    let features = npy::read::<u32>(scratch.path().join("pc_features.npy")).unwrap();
    assert!(features.shape == [spikes, 3, 2] && features.values.into_iter().eq(0..6 * spikes as u32));
}

#[test]
fn the_peak_is_put_a_third_of_the_way_in() {
    let (scratch, recording) = (Scratch::new(), recording());
    for peak in 0..12 {
        let units = [Unit::new(vec![0], (0..12).map(|at| f32::from(at == peak)).collect(), Label::Good)];
        let mut export = Export::new(&recording, &[1, 2], &[0, 0], &units);
        export.template_peak = Some(peak);
        assert!(phy::write(scratch.path(), &export, None).unwrap()[0].contains("one unit"));
        let templates = phy::read(scratch.path()).unwrap().templates.unwrap();
        assert_eq!((templates.shape[0], templates.values[templates.shape[1] / 3 * 3]), (2, 1.0));
        assert_eq!(templates.shape[1] % 3, 0);
        assert_eq!(templates.values.iter().sum::<f32>(), 2.0);
    }
}

#[test]
fn paths_are_relative_to_the_final_folder_and_stay_text() {
    let (scratch, staging, mut recording) = (Scratch::new(), Scratch::new(), recording());
    recording.boundaries = vec![9, 20];
    let files = [scratch.put("it's é/a.bin", []), scratch.put("#b=2.dat", []), scratch.put("c.cbin", [])];
    let mut export = Export::new(&recording, &[], &[], &[]);
    let sorted = scratch.put("sorted/x", []).with_file_name("");
    (export.data_files, export.final_folder) = (&files, Some(sorted.as_path()));
    let warnings = phy::write(staging.path(), &export, None).unwrap();
    assert!(warnings[0].contains("Phy cannot open") && warnings[1].contains("c.ch"));
    let params = fs::read_to_string(staging.path().join("params.py")).unwrap();
    assert!(
        params.starts_with(r"dat_path = ['../it\'s\x20\U000000e9/a.bin','../\x23b\x3d2.dat','../c.cbin']"),
        "{params}"
    );
    assert!(params.ends_with("file_boundaries = [9,20]\n"));
    assert!(phy::read(staging.path()).unwrap().sorting.times().is_empty());
}

#[test]
fn parts_that_disagree_are_refused_before_anything_is_written() {
    let (scratch, recording, units) = (Scratch::new(), recording(), units());
    let write =
        |times, spike_units| phy::write(scratch.path(), &Export::new(&recording, times, spike_units, &units), None);
    refused(write(&[2, 1], &[0, 0]), &["decrease"]);
    refused(write(&[1, 2], &[0, 2]), &["unit 2"]);
    refused(write(&[1, 2], &[0]), &["spike_units has 1 values, not 2"]);
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
    refused(phy::read(scratch.path()), &["no spike_times.npy"]);
}

#[test]
fn a_folder_is_read_as_other_programs_leave_it() {
    let scratch = Scratch::new();
    scratch.put("params.py", "dat_path = 'C:\\Users\\x.bin'\r\nsample_rate = 30000. # Hz\r\n");
    npy::write(scratch.path().join("spike_times.npy"), &[2, 1], &[9.0f64, 4.0]).unwrap();
    npy::write(scratch.path().join("spike_templates.npy"), &[2], &[5u16, 6]).unwrap();
    npy::write(scratch.path().join("amplitudes.npy"), &[1, 2], &[0.5f64, 1.5]).unwrap();
    let back = phy::read(scratch.path()).unwrap();
    assert_eq!((back.sorting.units(), back.amplitudes), (&[6, 5][..], Some(vec![1.5, 0.5])));

    for table in ["cluster_id;group\r\n5;noise\r\n;\r\n", "\u{feff}\nCluster_ID\tGroup\n5\tnoise"] {
        scratch.put("cluster_group.tsv", table);
        assert_eq!(phy::read(scratch.path()).unwrap().labels[&5], "noise");
    }
    scratch.put("cluster_group.tsv", "5\tnoise");
    refused(phy::read(scratch.path()), &["cluster_group.tsv", "no cluster_id"]);
}
