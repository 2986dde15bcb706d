//! Real files, against what the public readers return. `SPIKECUBE_TEST_DATA` holds them, and `SPIKECUBE_TEST_NP2` the
//! unpacked Neuropixels excerpts.

use serde_json::Value;
use spikecube_io::ProbeFile;

use super::*;

fn folder(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable}")).into()
}

fn data(name: &str) -> PathBuf {
    folder("SPIKECUBE_TEST_DATA").join(name)
}

/// Each file under `folder` that has an `.expected.json`, with that file's content.
fn expectations(folder: &Path) -> Vec<(PathBuf, Value)> {
    let of_entry = |path: PathBuf| match path.to_str().unwrap().strip_suffix(".expected.json") {
        Some(file) => vec![(file.into(), serde_json::from_slice(&fs::read(&path).unwrap()).unwrap())],
        None if path.is_dir() => expectations(&path),
        None => Vec::new(),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| of_entry(entry.unwrap().path())).collect()
}

/// A list, or one value for every channel.
fn each(value: &Value, channels: usize) -> Vec<f64> {
    let values = value.as_array().cloned().unwrap_or(vec![value.clone(); channels]);
    values.iter().map(|value| value.as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_close(ours: &[f64], theirs: &[f64], what: &str) {
    assert_eq!(ours.len(), theirs.len(), "{what}");
    for (at, (a, b)) in ours.iter().zip(theirs).enumerate() {
        assert!((a - b).abs() <= 1e-6 * b.abs().max(1.0), "{what}, channel {at}: {a} for {b}");
    }
}

/// Positions up to one offset, and shanks.
fn assert_geometry(info: &Value, peer: &Value, name: &str) -> usize {
    let channels = peer["neural_channels"].as_u64().unwrap() as usize;
    assert_eq!(info["channels"], channels, "{name}");
    for (axis, key) in ["x_um", "y_um"].into_iter().enumerate() {
        let theirs = each(&peer[key], channels);
        let ours: Vec<_> = (0..channels).map(|at| info["positions"][at][axis].as_f64().unwrap()).collect();
        let moved: Vec<_> = ours.iter().map(|value| value - ours[0] + theirs[0]).collect();
        assert_close(&moved, &theirs, &format!("{name} {key}"));
    }
    assert_eq!(each(&info["shanks"], 0), each(&peer["shank"], channels), "{name}");
    channels
}

fn assert_probe(info: &Value, peer: &Value, name: &str) {
    let channels = assert_geometry(info, peer, name);
    let mut shifts = each(&peer["sample_shift"], channels);
    if name.contains("OneBox") {
        // The peers leave the shifts in hardware order after a channel map. A shift belongs to its channel's converter.
        let structure =
            data("openephys/OE_OneBox-NP2014-binary/Record_Node_101/experiment1/recording1/structure.oebin");
        let structure: Value = serde_json::from_slice(&fs::read(structure).unwrap()).unwrap();
        let name = |at: usize| structure["continuous"][0]["channels"][at]["channel_name"].as_str().unwrap();
        shifts = (0..channels).map(|at| shifts[name(at)[2..].parse::<usize>().unwrap()]).collect();
    }
    assert_close(&each(&info["sample_shifts"], 0), &shifts, &format!("{name} shifts"));
}

#[test]
#[ignore = "needs SPIKECUBE_TEST_DATA and SPIKECUBE_TEST_NP2"]
fn spikeglx_metadata_agrees_with_or_without_its_maps() {
    let mut cases = expectations(&data("spikeglx"));
    assert_eq!(cases.len(), 19);
    let excerpt =
        expectations(&data("recordings/neuropixels2")).into_iter().find(|case| case.1.get("header").is_some());
    cases.push((folder("SPIKECUBE_TEST_NP2").join("spikeglx/run-001_g0_t0.imec0.ap.meta"), excerpt.unwrap().1));
    for (path, expected) in cases {
        let text = fs::read_to_string(&path).unwrap();
        let newer = ["~snsGeomMap", "~muxTbl", "imChan0apGain", "imMaxInt"];
        let older: Vec<_> = text.lines().filter(|line| !newer.iter().any(|key| line.starts_with(key))).collect();
        let scratch = Scratch::new();
        for variant in [path.clone(), scratch.put("older.ap.meta", older.join("\n"))] {
            let (info, header) = (open(&variant).unwrap().described(), &expected["header"]);
            let name = format!("{path:?} as {variant:?}");
            assert_eq!(info["sample_rate"], header["sample_rate"], "{name}");
            assert_eq!(info["stored_channels"], header["saved_channels"], "{name}");
            let frame = 2 * header["saved_channels"].as_u64().unwrap();
            assert_eq!(info["samples"].as_u64(), header["file_size_bytes"].as_u64().map(|bytes| bytes / frame));
            assert_probe(&info, &expected["probeinterface"], &name);
            // neo fails on NP1110, whose gain of 500 is in the table's header.
            let gain = expected["neo"].get("uv_per_bit").cloned().unwrap_or((0.6e6 / 512.0 / 500.0).into());
            let ours = each(&info["uv_per_bit"], 0);
            assert_close(&ours, &each(&gain, header["neural_channels"].as_u64().unwrap() as usize), &name);
        }
    }
}

#[test]
#[ignore = "needs SPIKECUBE_TEST_DATA"]
fn open_ephys_metadata_agrees() {
    let cases = expectations(&data("openephys"));
    assert_eq!(cases.len(), 12);
    for (path, expected) in cases {
        let name = path.to_str().unwrap();
        for stream in expected["streams"].as_array().into_iter().flatten() {
            let info = open_stream(&path, stream["folder"].as_str().unwrap()).unwrap().described();
            let peer = &stream["spikeinterface"];
            assert_eq!(info["sample_rate"], peer["sample_rate"], "{name}");
            assert_eq!(info["stored_channels"], stream["header"]["saved_channels"], "{name}");
            let gains = each(&peer["uv_per_bit"], peer["neural_channels"].as_u64().unwrap() as usize);
            assert_close(&each(&info["uv_per_bit"], 0), &gains, name);
            match peer.get("x_um") {
                Some(_) => assert_probe(&info, peer, name),
                None => assert!(info["positions"].is_null()),
            }
        }
        // Alone, so that it is the settings that are described and not a recording beside them.
        let scratch = Scratch::new();
        let settings = scratch.put("settings.xml", fs::read(&path).unwrap());
        for probe in expected["probes"].as_array().into_iter().flatten() {
            let opened = open_stream(&settings, probe["serial"].as_str().unwrap());
            match probe["probeinterface"].get("error") {
                Some(_) => refused(opened, &["has no stream"]),
                None => assert_probe(&opened.unwrap().described(), &probe["probeinterface"], name),
            }
        }
    }
}

#[test]
#[ignore = "needs SPIKECUBE_TEST_DATA and SPIKECUBE_TEST_NP2"]
fn samples_agree() {
    let cases: Vec<_> =
        expectations(&data("recordings")).into_iter().filter(|case| case.1["sum_all"].is_i64()).collect();
    assert_eq!(cases.len(), 3);
    for (path, expected) in cases {
        let described = options(|options| {
            options.probe = Some(path.with_file_name("probe.json"));
            options.sample_rate = expected["sample_rate"].as_f64();
        });
        let excerpt = || open(folder("SPIKECUBE_TEST_NP2").join("spikeglx"));
        let recording = if path.exists() { Recording::open(&[&path], &described) } else { excerpt() }.unwrap();
        recording.check_sortable().unwrap();
        assert!(recording.warnings().is_empty(), "{:?}", recording.warnings());
        let info = recording.described();
        assert_eq!([&info["samples"], &info["channels"]], [&expected["samples"], &expected["neural_channels"]]);
        let values: Vec<i16> = bytemuck::pod_collect_to_vec(&frames(&recording, 0, recording.info().samples));
        assert_eq!(expected["sum_all"], values.iter().map(|&value| i64::from(value)).sum::<i64>(), "{path:?}");
        assert_eq!(expected["last_frame_head"][0], values[values.len() - recording.info().stored_channels]);
    }
    let plain = fs::read(data("recordings/yass_np_10ch/neuropixel.bin")).unwrap();
    assert!(frames(&open(data("mtscomp")).unwrap(), 0, 10_000) == plain);
}

#[test]
#[ignore = "needs SPIKECUBE_TEST_NP2"]
fn the_open_ephys_excerpt_lists_its_recordings() {
    let node = folder("SPIKECUBE_TEST_NP2").join("openephys");
    refused(open(&node), &["--stream", "recording1", "recording2"]);
    let recording = open_stream(&node, "recording2").unwrap();
    let info = recording.info();
    assert_eq!((info.samples, info.stored_channels, info.channels.len()), (1000, 385, 384));
    assert_eq!(info.probe.as_ref().unwrap().positions()[..3], [[11.0, 0.0], [59.0, 0.0], [11.0, 20.0]]);
    assert_eq!(open(&recording.data_files()[0]).unwrap().info(), info);
}

#[test]
#[ignore = "needs SPIKECUBE_TEST_DATA"]
fn probe_files_are_read() {
    for (name, connected, stored, shanks) in [
        ("1x32_buzsaki.prb", 32, 32, 1),
        ("dummy.prb", 32, 32, 1),
        ("probe_openephys_16ch.prb", 16, 16, 1),
        ("A1x32-Poly3-10mm-50-177.json", 32, 32, 1),
        ("A4x8-5mm-100-200-177.json", 32, 32, 4),
        ("ASSY-156-P-1.json", 64, 64, 4),
        ("probe_format_example.json", 8, 8, 2),
        ("neuropixPhase3A_kilosortChanMap.mat", 374, 384, 1),
        ("neuropixPhase3A_option4_kilosortChanMap.mat", 269, 276, 1),
        ("neuropixPhase3B1_kilosortChanMap.mat", 383, 384, 1),
        ("neuropixPhase3B2_kilosortChanMap.mat", 383, 384, 1),
    ] {
        let file = ProbeFile::read(data("probes").join(name)).unwrap();
        let found = file.probe.shanks().iter().collect::<std::collections::HashSet<_>>().len();
        assert_eq!((file.columns.len(), file.stored_channels, found), (connected, stored, shanks), "{name}");
    }
    // Kilosort's map is the mirror image of SpikeGLX's, and leaves the reference channel out.
    let map = options(|options| options.probe = Some(data("probes/neuropixPhase3B1_kilosortChanMap.mat")));
    let recording = Recording::open(&[data("spikeglx/Noise_g0_t0.imec0.ap.meta")], &map).unwrap();
    assert_eq!(recording.info().channels[190..192], [190, 192]);
    refused(Recording::open(&[data("spikeglx/NP2_4_shanks.imec0.ap.meta")], &map), &["leave --probe out"]);
}

#[test]
#[ignore = "needs SPIKECUBE_TEST_DATA"]
fn a_kilosort_folder_is_read() {
    let folder = spikecube_io::phy::read(data("phy/ks1_phy-data")).unwrap();
    assert_eq!((folder.sorting.times().len(), folder.sorting.sample_rate()), (314, 25_000.0));
    assert_eq!(folder.templates.unwrap().shape, [64, 82, 32]);
    assert_eq!(folder.labels, [(4, "good".into())].into());
    assert_eq!(folder.channel_positions.unwrap().len(), 32);
}
