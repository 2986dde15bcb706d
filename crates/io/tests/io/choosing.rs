//! Choosing among channels, and the formats that are left to SpikeInterface.

use spikecube_io::{OtherFormat, ProbeFile};

use super::*;

fn raw(columns: usize, set: impl FnOnce(&mut Options)) -> Result<Recording> {
    let mut options = options(set);
    options.sample_rate = Some(30_000.0);
    options.channels = Some(columns);
    Recording::open(&[Scratch::new().put("data.bin", vec![0; 20 * columns])], &options)
}

#[test]
fn tetrodes_are_counted_before_any_channel_is_left_out() {
    let chosen = |columns: usize, bad: &[usize], shank: Option<u32>| {
        raw(columns, |options| {
            options.tetrodes = true;
            options.bad_channels = bad.into();
            options.shank = shank;
        })
    };
    let all = chosen(9, &[1, 8], None).unwrap();
    assert_eq!(all.info().channels, [0, 2, 3, 4, 5, 6, 7]);
    assert_eq!(all.info().probe.as_ref().unwrap().shanks(), [0, 0, 0, 1, 1, 1, 1]);
    assert_eq!(chosen(8, &[5], Some(1)).unwrap().described()["sorted_columns"], serde_json::json!([4, 6, 7]));
    refused(chosen(10, &[], None), &["10 neural channels", "add 8,9 to --bad-channels"]);
    refused(chosen(8, &[8], None), &["has 8", "0 to 7"]);
    refused(chosen(8, &[], Some(2)), &["--shank is 2", "[0, 1]"]);
    refused(chosen(8, &[4, 5, 6, 7], Some(1)), &["leaves no channel"]);
}

#[test]
fn a_table_of_channels_and_shanks_needs_no_positions() {
    let scratch = Scratch::new();
    for text in ["channel,shank\n2,0\n0,0\n1,1\n", "\u{feff}Tetrode; Channel\r\nTT1;2\r\nTT1;0\r\ntt2;1\r\n"] {
        let file = ProbeFile::read(scratch.put("probe.csv", text)).unwrap();
        assert_eq!((file.probe.shanks(), file.is_placed, file.warnings.len()), (&[0, 1, 0][..], false, 0));
        assert_eq!(file.probe.positions(), [[20.0, 0.0], [200.0, 0.0], [0.0, 0.0]]);
    }
    let long: String = (0..9).map(|channel| format!("{channel},0\n")).collect();
    let file = ProbeFile::read(scratch.put("probe.csv", format!("channel,shank\n{long}"))).unwrap();
    assert!(file.warnings[0].contains("order of their rows"));
    refused(ProbeFile::read(scratch.put("probe.csv", "channel,shank,depth\n0,0,20\n")), &["no columns named x and y"]);
}

#[test]
fn the_refusal_of_another_format_names_the_way_to_it() {
    let scratch = Scratch::new();
    scratch.put("scope/rat.xml", "<parameters><acquisitionSystem></acquisitionSystem></parameters>");
    for (file, named, format) in [
        ("a.nwb", "a.nwb", "NWB"),
        ("a.zarr/zarr.json", "a.zarr", "Zarr"),
        ("intan/info.rhd", "intan", "Intan"),
        ("intan/amplifier.dat", "intan", "Intan"),
        ("a.NS6", "a.NS6", "Blackrock"),
        ("lynx/CSC1.ncs", "lynx/CSC1.ncs", "Neuralynx"),
        ("lynx/CSC2.ncs", "lynx", "Neuralynx"),
        ("scope/rat.dat", "scope/rat.xml", "Neuroscope"),
        ("scope/rat.dat", "scope", "Neuroscope"),
        ("a.plx", "a.plx", "Plexon"),
        ("data.raw.h5", "data.raw.h5", "Maxwell"),
    ] {
        scratch.put(file, [0; 8]);
        refused(open(scratch.path().join(named)), &[format, "pip install 'spikecube[formats]'"]);
    }
    let channels = ["lynx/CSC1.ncs", "lynx/CSC2.ncs"].map(|name| scratch.path().join(name));
    assert_eq!(OtherFormat::of_all(&channels, &Options::default()).map(|formats| formats.len()), Some(1));
    // An export beside a run is not what a mistyped flag means.
    scratch.put("run/export.nwb", [0; 8]);
    scratch.put("run/run.imec0.ap.meta", spikeglx::META);
    assert_eq!(OtherFormat::of(&scratch.path().join("run")), None);
}
