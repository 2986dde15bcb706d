use serde_json::json;

use super::*;

/// GUI 0.5: a 1.0 probe that gives only banks, then a 2.0 probe. Each is cut down to 4 channels.
const LEGACY: &str = r#"<SETTINGS><INFO><VERSION>0.5.5</VERSION></INFO><SIGNALCHAIN>
<PROCESSOR name="Sources/Neuropix-PXI" NodeId="100"><EDITOR>
<NP_PROBE probe_part_number="PRB_1_4_0480_1"><CHANNELS CH0="0" CH1="0" CH2="1" CH3="0"/></NP_PROBE>
<NP_PROBE probe_part_number="NP2000"><CHANNELS CH0="0" CH1="0" CH2="0" CH3="0"/>
<ELECTRODE_XPOS CH0="8" CH1="40" CH2="8" CH3="40"/><ELECTRODE_YPOS CH0="0" CH1="0" CH2="15" CH3="15"/></NP_PROBE>
</EDITOR></PROCESSOR></SIGNALCHAIN></SETTINGS>"#;

/// A probe that is off, then one of which channels 1 and 2 are recorded.
pub const SETTINGS: &str = r#"<SETTINGS><INFO><VERSION>0.6.7</VERSION></INFO><SIGNALCHAIN>
<PROCESSOR name="Neuropix-PXI" nodeId="100"><STREAM name="ProbeB" sample_rate="30000.0" channel_count="4"/><EDITOR>
<NP_PROBE probe_part_number="NP1000" isEnabled="0"><CHANNELS CH0="0"/></NP_PROBE>
<NP_PROBE probe_part_number="NP2014"><CHANNELS CH2="0:1" CH3="0:1" CH0="0:0" CH1="0:0"/>
<ELECTRODE_XPOS CH0="8" CH1="40" CH2="258" CH3="290"/><ELECTRODE_YPOS CH0="0" CH1="0" CH2="15" CH3="15"/></NP_PROBE>
</EDITOR></PROCESSOR><PROCESSOR name="Record Node"><STREAM name="ProbeB"/>
<CUSTOM_PARAMETERS><STREAM recording_state="0110"/></CUSTOM_PARAMETERS></PROCESSOR></SIGNALCHAIN></SETTINGS>"#;

/// A stream whose identity is its index before GUI 0.6, or its name.
fn put(scratch: &Scratch, experiment: u32, source: &str, identity: serde_json::Value, names: &[&str]) -> PathBuf {
    let channels: Vec<_> = names.iter().map(|name| json!({"channel_name": name, "bit_volts": 0.195})).collect();
    let mut stream = json!({"folder_name": "stream/", "sample_rate": 30000, "source_processor_name": source,
        "source_processor_id": 100, "recorded_processor_id": 102, "num_channels": names.len(), "channels": channels});
    let key = if identity.is_string() { "stream_name" } else { "source_processor_sub_idx" };
    stream[key] = identity;
    let recording = format!("experiment{experiment}/recording1");
    scratch.put(&format!("{recording}/continuous/stream/continuous.dat"), vec![0; 20 * names.len()]);
    scratch.put(&format!("{recording}/structure.oebin"), json!({"continuous": [stream]}).to_string())
}

fn positions(path: PathBuf) -> Vec<[f64; 2]> {
    open(path).unwrap().info().probe.as_ref().unwrap().positions().to_vec()
}

#[test]
fn old_streams_are_matched_to_probes_by_their_index() {
    let scratch = Scratch::new();
    scratch.put("settings.xml", LEGACY);
    let stream = |index: u32| put(&scratch, 1, "Neuropix-PXI", index.into(), &["AP3", "AP1"]);
    assert_eq!(positions(stream(0)), [[11.0, 3860.0], [27.0, 0.0]]);
    assert_eq!(positions(stream(2)), [[8.0, 15.0], [8.0, 0.0]]);
}

#[test]
fn a_subset_is_placed_whether_its_names_count_from_0_or_1() {
    let scratch = Scratch::new();
    scratch.put("settings.xml", LEGACY);
    scratch.put("settings_2.xml", SETTINGS);
    for names in [["CH1", "CH2"], ["CH2", "CH3"]] {
        assert_eq!(positions(put(&scratch, 2, "Neuropix-PXI", "ProbeB".into(), &names)), [[40.0, 0.0], [258.0, 15.0]]);
    }
    let unplaced = open(put(&scratch, 3, "Neuropix-PXI", "ProbeB".into(), &["CH1", "CH2"])).unwrap();
    assert!(unplaced.info().probe.is_none() && unplaced.warnings()[0].contains("settings_3.xml is missing"));
}

#[test]
fn a_subset_is_that_of_its_own_record_node_in_every_version() {
    let scratch = Scratch::new();
    let (source, _) = SETTINGS.split_once(r#"<PROCESSOR name="Record Node">"#).unwrap();
    let other = r#"<PROCESSOR name="Record Node" nodeId="101"><STREAM name="ProbeB"/></PROCESSOR>"#;
    for node in [
        r#"<STREAM name="ProbeB"><PARAMETERS channels="1,4" sync_line="0"/></STREAM><CUSTOM_PARAMETERS/>"#,
        r#"<STREAM name="ProbeB"/><EDITOR><SETTINGS><STREAM recording_state="0110"/></SETTINGS></EDITOR>"#,
    ] {
        let own = format!(r#"<PROCESSOR name="Record Node" nodeId="102">{node}</PROCESSOR>"#);
        scratch.put("settings.xml", format!("{source}{other}{own}</SIGNALCHAIN></SETTINGS>"));
        for names in [["CH1", "CH2"], ["CH2", "CH3"]] {
            let recording = open(put(&scratch, 1, "Neuropix-PXI", "ProbeB".into(), &names)).unwrap();
            assert_eq!(recording.info().probe.as_ref().unwrap().positions(), [[40.0, 0.0], [258.0, 15.0]]);
            assert_eq!(recording.info().sample_shifts, Some(vec![0.0, 1.0 / 16.0]));
        }
    }
}

#[test]
fn a_probe_has_sample_shifts_or_a_warning() {
    let scratch = Scratch::new();
    let path = put(&scratch, 1, "Neuropix-PXI", "ProbeB".into(), &["CH1", "CH2"]);
    let given = options(|options| options.probe = Some(scratch.put("probe.csv", "0,0\n0,20")));
    assert!(Recording::open(&[&path], &given).unwrap().warnings()[0].contains("not aligned in time"));
    scratch.put("settings.xml", SETTINGS.replace("NP2014", "NP9000"));
    assert!(open(&path).unwrap().warnings()[0].contains("not aligned in time"));
    scratch.put("settings.xml", SETTINGS.replace("NP2014", "PRB2_1_4_0480_1"));
    assert_eq!(open(&path).unwrap().info().sample_shifts, Some(vec![0.0, 1.0 / 16.0]));
}

#[test]
fn damage_stops_only_what_needs_the_damaged_file() {
    let scratch = Scratch::new();
    scratch.put("settings.xml", &LEGACY[..LEGACY.len() / 2]);
    put(&scratch, 1, "Neuropix-PXI", 0.into(), &["AP3", "AP1"]);
    scratch.put("experiment1/recording2/structure.oebin", "");
    refused(open(scratch.path()), &["--stream", "recording2/structure.oebin  (damaged)"]);
    refused(open_stream(scratch.path(), "recording2"), &["structure.oebin"]);
    refused(open_stream(scratch.path(), "recording1"), &["settings.xml", "--probe"]);
    let given = (Some("recording1".into()), Some(scratch.put("probe.csv", "0,0\n0,20")));
    let healthy = Recording::open(&[scratch.path()], &options(|options| (options.stream, options.probe) = given));
    assert_eq!(healthy.unwrap().info().probe.as_ref().unwrap().positions(), [[0.0, 0.0], [0.0, 20.0]]);
}

#[test]
fn auxiliary_channels_are_left_out() {
    let scratch = Scratch::new();
    put(&scratch, 1, "Acquisition Board", "Rhythm".into(), &["CH1", "A1_AUX1", "CH2", "ADC1", "CH_SYNC"]);
    let recording = open(scratch.path()).unwrap();
    assert_eq!((&recording.info().channels[..], recording.info().samples), (&[0, 2][..], 10));
    assert_eq!(recording.info().uv_per_bit, Some(vec![0.195; 2]));
    refused(open(put(&scratch, 1, "NI-DAQmx", "PXIe".into(), &["AI0"])).unwrap().check_sortable(), &["auxiliary"]);
}

#[test]
fn metadata_that_is_cut_short_or_lacks_a_key_is_named() {
    let scratch = Scratch::new();
    let path = put(&scratch, 1, "Neuropix-PXI", "ProbeB".into(), &["CH0"]);
    scratch.put("settings.xml", &SETTINGS[..300]);
    refused(open(&path), &["settings.xml", "cut short"]);
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, &text[..50]).unwrap();
    refused(open(&path), &["structure.oebin", "cut short"]);
    fs::write(&path, text.replace("sample_rate", "other")).unwrap();
    refused(open(&path), &["structure.oebin", "sample_rate"]);
}
