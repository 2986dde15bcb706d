use super::*;

/// A 1.0 probe cut down to 4 channels, of which 1 and 3 are saved; channel 3 reads bank 1 at another gain.
pub const META: &str = "acqApLfSy=4,4,1\r\nfileSizeBytes=60\r\nimAiRangeMax=0.6\r\nimDatPrb_pn=NP1000\r\n\
    imSampRate=30000.25\r\nnSavedChans=3\r\nsnsApLfSy=2,0,1\r\nsnsSaveChanSubset=1,3,8\r\ntypeThis=imec\r\n\
    ~imroTbl=(0,4)(0 0 0 500 250 1)(1 0 0 500 250 1)(2 0 0 500 250 1)(3 1 0 1000 50 1)\r\n";

const NIDQ: &str = "niAiRangeMax=5\nniMAGain=1\nniMNGain=200\nniSampRate=25000\nnSavedChans=3\nsnsMnMaXaDw=0,0,2,1\n\
    fileSizeBytes=60\ntypeThis=nidq\n";

fn put(scratch: &Scratch, stem: &str, meta: &str) -> PathBuf {
    scratch.put(&format!("{stem}.meta"), meta);
    scratch.put(&format!("{stem}.bin"), [7; 60])
}

fn with(meta: &str) -> Result<Recording> {
    open(put(&Scratch::new(), "run.imec0.ap", meta))
}

fn lf_meta() -> String {
    META.replace("2,0,1", "0,2,1").replace("1,3,8", "5,7:8").replace("30000.25", "2500")
}

#[test]
fn tables_follow_the_original_channel_even_in_rewritten_files() {
    let whole_map = "~snsGeomMap=(NP1000,1,0,70)(0:27:0:1)(0:59:0:1)(0:11:20:1)(0:43:60:1)";
    for meta in [
        META.into(),
        format!("{META}{whole_map}"),
        format!("{META}~snsGeomMap=(NP1000,1,0,70)(0:59:0:1)(0:43:60:1)"),
        format!("\u{feff}{}", META.replace("\r\n", "\n\n").replace('~', "").replace("Chans=3", "Chans = 3.0")),
        META.replace("=1,3,8", "=0:2\nsnsSaveChanSubset_orig=1,3,8"),
    ] {
        let recording = with(&meta).unwrap();
        let info = recording.info();
        assert_eq!((info.sample_rate, info.samples, &info.channels[..]), (30_000.25, 10, &[0, 1][..]));
        assert_eq!(info.uv_per_bit, Some(vec![2.34375, 1.171875]));
        assert_eq!(info.probe.as_ref().unwrap().positions(), [[59.0, 0.0], [43.0, 60.0]]);
        assert_eq!(info.sample_shifts, Some(vec![0.0, 1.0 / 13.0]));
        assert!(recording.warnings().is_empty());
    }
}

#[test]
fn files_of_two_probes_are_not_joined_and_files_out_of_order_are_named() {
    let scratch = Scratch::new();
    let file =
        |stem, serial, day| put(&scratch, stem, &format!("{META}imDatPrb_sn={serial}\nfileCreateTime=2024-01-0{day}"));
    let (first, second, other) = (file("a", 11, 1), file("b", 11, 2), file("c", 12, 1));
    let join = |paths: [&PathBuf; 2]| Recording::open(&paths, &Options::default());
    assert!(join([&first, &second]).unwrap().warnings().is_empty());
    assert!(join([&second, &first]).unwrap().warnings()[0].contains("a.bin was recorded before"));
    refused(join([&first, &other]), &["probe 12, not of probe 11"]);
}

#[test]
fn a_raw_file_that_is_passed_over_is_named() {
    let scratch = Scratch::new();
    put(&scratch, "run/run.imec0.ap", META);
    scratch.put("other.raw", [0; 8]);
    assert!(open(scratch.path()).unwrap().warnings()[0].contains("other.raw has no metadata"));
}

#[test]
fn shifts_that_catgt_corrected_are_not_corrected_again() {
    let aligned = with(&format!("{META}catGTCmdline0=<CatGT -ap -gblcar>")).unwrap();
    assert_eq!(aligned.info().sample_shifts, None);
    assert_eq!(aligned.described()["sample_shifts"][1], 1.0 / 13.0);
    assert!(with(&format!("{META}catGTCmdline0=<CatGT -ap -no_tshift>")).unwrap().info().sample_shifts.is_some());
}

#[test]
fn catgt_aligned_by_default_only_from_version_2_2_and_supercat_hides_whether_it_did() {
    let supercat = "catGTCmdline=<CatGT -t=cat -ap -prb=0 -supercat={/d,a_g0}{/d,b_g0} -dest=/d>";
    for (year, commands, aligned, warning) in [
        (2024, supercat, true, Some("supercat")),
        (2024, &format!("{supercat}\ncatGTCmdline0=<CatGT -no_tshift>"), false, None),
        (2024, "catGTCmdline0=<CatGT -dir=/d/test-no_tshift -ap -gbldmx>", true, None),
        (2024, "catGTCmdline0=<CatGT -t=0 -ap -no_tshift>\ncatGTCmdline1=<CatGT -t=cat -ap>", false, None),
        (2024, "catGTCmdline0=<CatGT -ap -aphipass=300>", false, None),
        (2021, "catGTCmdline0=<CatGT -ap -aphipass=300 -tshift>", true, None),
        (2022, "catGTCmdline0=<CatGT -ap -apfilter=butter,12,300,9000>", true, None),
        (2022, "catGTCmdline0=<CatGT -ap -gbldmx>", false, None),
        (2022, "catGTCmdline0=<CatGT -ap -gblcar>", true, Some("-tshift")),
        (2020, "catGTCmdline0=<CatGT -ap>", false, None),
    ] {
        let recording = with(&format!("{META}fileCreateTime={year}-03-01T10:00:00\n{commands}")).unwrap();
        assert_eq!(recording.info().sample_shifts.is_none(), aligned, "{year} {commands}");
        assert_eq!(recording.warnings().len(), usize::from(warning.is_some()), "{year} {commands}");
        assert!(warning.is_none_or(|warning| recording.warnings()[0].contains(warning)));
    }
}

#[test]
fn catgt_files_are_in_the_order_of_their_recording_and_not_of_their_making() {
    let scratch = Scratch::new();
    let file = |stem, key, recorded, made| {
        let times = format!("fileCreateTime_original=2024-01-0{recorded}\nfileCreateTime=2024-02-0{made}");
        put(&scratch, stem, &format!("{META}{key}=<CatGT -no_tshift>\n{times}"))
    };
    let first = file("a", "catGTCmdline0", 2, 9);
    let second = file("b", "catGTCmdline0", 3, 8);
    let twice = file("c", "catGTCmdline1", 7, 9);
    let join = |paths: [&PathBuf; 2]| Recording::open(&paths, &Options::default()).unwrap();
    assert!(join([&first, &second]).warnings().is_empty());
    assert!(join([&second, &first]).warnings()[0].contains("a.bin was recorded before"));
    assert!(join([&twice, &first]).warnings().is_empty());
}

#[test]
fn channels_marked_unused_are_left_out_unless_a_probe_file_lists_them() {
    let scratch = Scratch::new();
    let plain = put(&scratch, "plain.ap", META);
    for map in [
        "~snsGeomMap=(NP1000,1,0,70)(0:59:0:0)(0:43:60:1)",
        "~snsGeomMap=(NP1000,1,0,70)(0:27:0:1)(0:59:0:0)(0:11:20:0)(0:43:60:1)",
        "~snsShankMap=(1,2,480)(0:1:0:0)(0:1:3:1)",
    ] {
        let marked = put(&scratch, "marked.ap", &format!("{META}{map}"));
        for paths in [&[&marked][..], &[&plain, &marked]] {
            let recording = Recording::open(paths, &Options::default()).unwrap();
            let info = recording.info();
            assert_eq!(info.channels, [1]);
            assert_eq!(info.uv_per_bit, Some(vec![1.171875]));
            assert_eq!(info.sample_shifts, Some(vec![1.0 / 13.0]));
            assert_eq!(info.probe.as_ref().unwrap().positions(), [[43.0, 60.0]]);
            assert_eq!(recording.described()["unused_columns"], serde_json::json!([0]));
        }
        let both = options(|options| options.probe = Some(scratch.put("probe.csv", "x,y\n59,0\n43,60")));
        assert_eq!(Recording::open(&[marked], &both).unwrap().info().channels, [0, 1]);
    }
    let none = with(&format!("{META}~snsShankMap=(1,2,480)(0:1:0:0)(0:1:3:0)")).unwrap();
    assert!(none.info().channels == [0, 1] && none.warnings()[0].contains("every channel"));
}

#[test]
fn every_part_has_sample_shifts_or_a_warning() {
    let of_part = |part: &str| with(&META.replace("NP1000", part)).unwrap();
    for part in ["PRB2_1_4_0480_1", "PRB2_4_4_0480_1"] {
        assert_eq!(of_part(part).info().sample_shifts, Some(vec![0.0, 1.0 / 16.0]));
    }
    assert_eq!(of_part("NP1200").info().sample_shifts, Some(vec![4.0 / 13.0, 8.0 / 13.0]));
    let unknown = of_part("NP9000\nimDatPrb_type=9000");
    assert!(unknown.warnings().iter().any(|warning| warning.contains("not aligned in time")));
}

#[test]
fn files_with_a_uuid_each_find_each_other() {
    let scratch = Scratch::new();
    let name = |id: u32, extension| format!("ibl/run.imec0.ap.{id:08x}-0b1c-4d2e-8f3a-5b6c7d8e9fa0.{extension}");
    let mut packed = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packed, &[7; 60]).unwrap();
    let packed = packed.finish().unwrap();
    let index = serde_json::json!({"algorithm": "zlib", "dtype": "int16", "n_channels": 3, "sample_rate": 30000.25,
        "chunk_bounds": [0, 10], "chunk_offsets": [0, packed.len()], "chunk_order": "C", "do_time_diff": false,
        "do_spatial_diff": false});
    let data = scratch.put(&name(1, "cbin"), packed);
    let index = scratch.put(&name(2, "ch"), index.to_string());
    let meta = scratch.put(&name(3, "meta"), META);
    scratch.put(&name(4, "meta").replace(".ap.", ".lf."), lf_meta());
    for path in [&data, &index, &meta, scratch.path()] {
        let recording = open(path).unwrap();
        assert_eq!(recording.data_files(), std::slice::from_ref(&data));
        assert_eq!(recording.info().channels, [0, 1]);
        assert_eq!(frames(&recording, 0, 10), [7; 60]);
    }
    scratch.put(&name(5, "ch"), "");
    refused(open(&data), &["00000002", "00000005", "could belong"]);
}

#[test]
fn lf_and_ni_streams_are_described_but_not_sorted() {
    let scratch = Scratch::new();
    let lf = open(put(&scratch, "run.imec0.lf", &lf_meta())).unwrap();
    assert_eq!(lf.info().uv_per_bit, Some(vec![4.6875, 23.4375]));
    refused(lf.check_sortable(), &["LF", "run.imec0.ap.bin"]);
    let ni = open(put(&scratch, "run.nidq", NIDQ)).unwrap();
    assert_eq!(ni.info().uv_per_bit, Some(vec![5e6 / 32_768.0; 2]));
    refused(ni.check_sortable(), &["NI", "ap.bin"]);
}

#[test]
fn a_folder_needs_a_stream_only_where_there_is_a_choice() {
    let scratch = Scratch::new();
    let first = put(&scratch, "imec1/run.imec1.ap", META);
    put(&scratch, "imec1/run.imec1.lf", &lf_meta());
    put(&scratch, "run.nidq", NIDQ);
    scratch.put("imec1/._run.imec1.ap.meta", [0; 9]);
    assert_eq!(open(scratch.path()).unwrap().data_files(), std::slice::from_ref(&first));
    put(&scratch, "imec10/run.imec10.ap", META);
    refused(open(scratch.path()), &["--stream", "imec1/run.imec1.ap", "imec10/run.imec10.ap", "run.nidq"]);
    assert_eq!(open_stream(scratch.path(), "IMEC1").unwrap().data_files(), [first]);
    assert_eq!(open_stream(scratch.path(), "imec1.lf").unwrap().info().sample_rate, 2500.0);
    refused(open_stream(scratch.path(), "imec2"), &["no stream \"imec2\"", "run.imec1.ap"]);
}

#[test]
fn sizes_are_held_against_the_metadata() {
    let scratch = Scratch::new();
    let meta = scratch.put("run.ap.meta", META);
    let absent = open(&meta).unwrap();
    assert_eq!(absent.described()["samples"], 10);
    refused(absent.check_sortable(), &["run.ap.bin", "missing"]);
    scratch.put("run.ap.bin", [0; 54]);
    assert!(open(&meta).unwrap().warnings()[0].contains("fileSizeBytes is 60"));
    scratch.put("run.ap.bin", [0; 56]);
    refused(open(&meta), &["remainder is 2 bytes", "[2, 4, 1, 7"]);
    scratch.put("run.ap.meta", META.replace("fileSizeBytes=60", ""));
    let growing = open(&meta).unwrap();
    assert_eq!(growing.info().samples, 9);
    assert!(growing.warnings()[0].contains("still being written"));
}

#[test]
fn metadata_cut_anywhere_names_the_file() {
    for end in 0..META.trim_end().len() {
        refused(with(&META[..end]), &["run.imec0.ap.meta", "cut short"]);
    }
    for key in ["imAiRangeMax", "imSampRate", "nSavedChans", "snsApLfSy", "snsSaveChanSubset", "imroTbl"] {
        refused(with(&META.replace(key, "other")), &[key, "is missing"]);
    }
    let scratch = Scratch::new();
    let path = scratch.put("huge.meta", META);
    fs::File::options().write(true).open(&path).unwrap().set_len((64 << 20) + 1).unwrap();
    refused(open(path), &["64 MiB"]);
}

#[test]
fn a_flag_may_repeat_the_metadata_but_not_contradict_it() {
    let scratch = Scratch::new();
    let path = put(&scratch, "run.ap", META);
    let flagged = |set: &dyn Fn(&mut Options)| Recording::open(&[&path], &options(set));
    assert_eq!(flagged(&|o| o.sample_rate = Some(30_000.0)).unwrap().info().sample_rate, 30_000.25);
    refused(flagged(&|o| o.sample_rate = Some(25_000.0)), &["--sample-rate is 25000", "says 30000.25"]);
    refused(flagged(&|o| o.channels = Some(2)), &["--channels is 2", "says 3"]);
    refused(flagged(&|o| o.dtype = "uint16".parse().ok()), &["--dtype is uint16", "says int16"]);
    refused(flagged(&|o| o.uv_per_bit = Some(0.195)), &["--uv-per-bit is 0.195", "says 2.34375"]);
    refused(flagged(&|o| o.offset = Some(8)), &["--offset is 8", "says 0"]);
    let probe = |table| flagged(&|o| o.probe = Some(scratch.put("probe.csv", table)));
    assert_eq!(probe("channel,x,y\n0,0,0").unwrap().info().uv_per_bit, Some(vec![2.34375]));
    refused(probe("x,y\n0,0\n0,20"), &["channel 1 at [0.0, 20.0]", "[43.0, 60.0]"]);
    refused(probe("x,y\n0,0\n16,60\n0,80"), &["lists channel 2", "2 neural channels"]);
}
