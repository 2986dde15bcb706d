//! What a Phy folder leads to besides its spikes: its recording, and its features.

use spikecube_io::{
    npy,
    phy::{self, Export, Features, Label, SpikeFeatures, Unit},
};
use spikecube_model::{SampleType, SourceInfo};

use super::*;

/// Three spikes of two units, from `data`. Its features count up from 0.
fn write_folder(folder: &Path, data: &[PathBuf]) {
    let recording = SourceInfo::new(30_000.0, 10, 3, SampleType::U16).unwrap();
    let units = [0, 2].map(|channel| Unit::new(vec![channel], vec![-5.0, 1.0], Label::Good));
    let mut export = Export::new(&recording, &[1, 2, 3], &[0, 1, 0], &units);
    export.data_files = data;
    export.data_offset = 4;
    let features = Features::new(3, 2, &[0, 1, 2, 1], |_, block| {
        block.iter_mut().zip(0u8..).for_each(|(value, at)| *value = at.into());
        Ok(())
    });
    fs::create_dir_all(folder).unwrap();
    phy::write(folder, &export, Some(features)).unwrap();
}

#[test]
fn the_recording_is_found_as_it_was_written_and_after_a_move() {
    let scratch = Scratch::new();
    let data = ["it's #1 µ.bin", "b=2.dat"].map(|name| scratch.put(name, [7; 4 + 5 * 6]));
    let folder = scratch.path().join("sorted");
    write_folder(&folder, &data);
    let info = phy::open_recording(&folder).unwrap().unwrap().info().clone();
    assert_eq!((info.samples, info.stored_channels, info.sample_type), (10, 3, SampleType::U16));

    let name = |path: &str, channels: &str| {
        let rest = "dtype = \"int16\" # as ever\r\noffset = 4\r\nsample_rate = 30000.\r\n";
        scratch.put("sorted/params.py", format!("\u{feff}dat_path = {path}\r\nn_channels_dat = {channels}\r\n{rest}"));
        phy::open_recording(&folder)
    };
    assert_eq!(name(r"'D:\new\b=2.dat'", "3").unwrap().unwrap().info().samples, 5);
    assert!(name("[]", "3").unwrap().is_none() && name("r'None'", "3").unwrap().is_none());
    refused(name("'gone.bin'", "3"), &["params.py", "gone.bin, is not there"]);
    refused(name("root + 'a.bin'", "3"), &["dat_path is \"root + 'a.bin'\"", "in quotes"]);
    refused(name("'../b=2.dat'", "2 + 1"), &["n_channels_dat is \"2 + 1\""]);
    refused(name("'../b=2.dat'", "4"), &["params.py", "does not describe its dat_path"]);
}

#[test]
fn features_follow_their_spikes_in_any_order_and_type() {
    let scratch = Scratch::new();
    write_folder(scratch.path(), &[]);
    npy::write(scratch.path().join("spike_times.npy"), &[3], &[9i64, 2, 3]).unwrap();
    let read = || SpikeFeatures::read(scratch.path(), &phy::read(scratch.path()).unwrap(), &[2, 0, 0, 99]);
    let check = || {
        let features = read().unwrap().unwrap();
        assert_eq!(features.channels(1).collect::<Vec<_>>(), [2, 1]);
        // The first spike in time is stored second, and the last first.
        let found = [[0, 2, 0], [0, 1, 2], [2, 1, 1]]
            .map(|[spike, channel, component]| features.get(spike, channel, component));
        assert_eq!(found, [Some(6.0), Some(11.0), Some(3.0)]);
        assert_eq!([features.get(1, 0, 0), features.get(0, 0, 0), features.get(0, 2, 3)], [None; 3]);
    };
    check();

    let path = scratch.path().join("pc_features.npy");
    npy::write(&path, &[3, 3, 2], &(0..18).map(f64::from).collect::<Vec<_>>()).unwrap();
    check();

    // As MATLAB stores them.
    let by_columns: Vec<f32> = (0..18u8).map(|at| f32::from(at % 3 * 6 + at / 3 % 3 * 2 + at / 9)).collect();
    npy::write(&path, &[3, 3, 2], &by_columns).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let flag = bytes.windows(5).position(|word| word == b"False").unwrap();
    bytes[flag..flag + 5].copy_from_slice(b"True ");
    fs::write(&path, &bytes).unwrap();
    check();

    fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
    refused(read(), &["pc_features.npy", "cut short"]);
    npy::write(&path, &[2, 3, 2], &by_columns[..12]).unwrap();
    refused(read(), &["pc_features.npy", "does not fit the spikes"]);
    npy::write(scratch.path().join("pc_feature_spike_ids.npy"), &[2], &[1i64, 2]).unwrap();
    let some = read().unwrap().unwrap();
    assert_eq!([some.get(0, 2, 0), some.get(2, 0, 0)], [Some(0.0), None]);
    fs::remove_file(&path).unwrap();
    assert_eq!(read().unwrap(), None);
}
