use proptest::prelude::*;
use serde_json::json;
use spikecube_io::ProbeFile;

use super::*;

pub const PRB: &str = "import numpy as np\n\"\"\"Two 'shanks'.\"\"\"\ntotal_nb_channels = 2 * 4 # with sync\npitch = 2.5e+1\n\
    channel_groups = {0: dict(channels=list(range(2)) + [3], graph=[], geometry={0: (0, 0), 1: [-4, pitch], \
    2: (9, 9), np.int64(3): (np.float64(4.), 50L)}),\n 7: {u'channels': (5,), \"geometry\": {5: (1 + 3 * 33, 0)},},}\n";

fn read(name: &str, text: impl AsRef<[u8]>) -> Result<ProbeFile> {
    ProbeFile::read(Scratch::new().put(name, text))
}

#[test]
fn a_prb_file_is_parsed_and_never_run() {
    let file = read("a.prb", PRB).unwrap();
    assert_eq!((&file.columns[..], file.stored_channels), (&[0, 1, 3, 5][..], 8));
    assert_eq!(file.probe.positions(), [[0.0, 0.0], [-4.0, 25.0], [4.0, 50.0], [100.0, 0.0]]);
    assert_eq!(file.probe.shanks(), [0, 0, 0, 7]);
    refused(read("a.prb", "a = 1\nprint('hello')"), &["a.prb: line 2", "never run"]);
    refused(read("a.prb", "a = [i for i in range(3)]"), &["line 1", "write the values out"]);
    refused(read("a.prb", "a = range(65537)"), &["65536"]);
    refused(read("a.prb", format!("a = {}", "[".repeat(100_000))), &["32 levels"]);
    refused(read("a.prb", format!("a = [1]\n{}", "a = a + a\n".repeat(60))), &["4194304 values"]);
    refused(read("a.prb", PRB.replace("1: [-4, pitch],", "")), &["no (x, y) for channel 1"]);
    assert_eq!(read("a.prb", "channel_groups = {0: {'channels': range(4)}}").unwrap().columns, [0, 1, 2, 3]);
}

#[test]
fn probeinterface_groups_are_wired_and_scaled() {
    let mut group = json!({"probes": [
        {"si_units": "mm", "contact_positions": [[0, 0], [0, 0.5], [0.25, 0]], "device_channel_indices": [3, -1, 0],
            "shank_ids": ["a", "a", "b"]},
        {"si_units": "um", "contact_positions": [[5, 9, 7]], "device_channel_indices": [1]},
    ]});
    let file = read("a.json", group.to_string()).unwrap();
    assert_eq!((&file.columns[..], file.probe.shanks()), (&[0, 1, 3][..], &[1, 2, 0][..]));
    assert_eq!(file.probe.positions(), [[250.0, 0.0], [5.0, 9.0], [0.0, 0.0]]);
    group["probes"][1]["device_channel_indices"][0] = 3.into();
    refused(read("a.json", group.to_string()), &["two contacts are wired to channel 3"]);
}

#[test]
fn kilosort_json_says_how_many_columns_there_are() {
    let scratch = Scratch::new();
    let map = json!({"chanMap": [2, 0], "xc": [1, 2], "yc": [3, 4], "kcoords": [0.0, 1.0], "n_chan": 4});
    let probe = scratch.put("map.json", map.to_string());
    let options = options(|options| (options.probe, options.sample_rate) = (Some(probe), Some(1e3)));
    let info = Recording::open(&[scratch.put("a.bin", [0; 24])], &options).unwrap().described();
    assert_eq!((&info["samples"], &info["channel_columns"]), (&json!(3), &json!([0, 2])));
    assert_eq!((&info["positions"], &info["shanks"]), (&json!([[2.0, 4.0], [1.0, 3.0]]), &json!([1, 0])));
    refused(read("a.mat", "MATLAB 7.3 MAT-file"), &["-v7"]);
}

#[test]
fn a_table_is_read_however_it_was_saved() {
    let clean = read("a.csv", "x,y,shank\n0,12.5,0\n-8,0,0\n200,1200,1\n").unwrap();
    assert_eq!(clean.probe.positions(), [[0.0, 12.5], [-8.0, 0.0], [200.0, 1200.0]]);
    assert_eq!(clean.probe.shanks(), [0, 0, 1]);
    for text in [
        "\u{feff}My probe;;\r\n;;\r\nShank;X (µm);Y (µm)\r\nA;0;12,5\r\n;;\r\na;\u{2212}8;0\r\nB;200;1200\r\n",
        "# x y shank\n0 1.25e+01 0.0\n  -8   0 0\n200 1200 1",
        "# x, y, shank\nx,y,shank_idx\n0,12.5,0\n# the tip\n-8,0,0\n200,1200,1\n",
        "channel_idx,x,y,Shank num\n1,-8,0,0\n#7,1,1,0\n0,0,12.5,0\n2,200,1200,1\n",
        "My probe\r0\t12.5\t0\r-8\t0\t0\r200\t1200\t1\r",
        "\"x_mm\",\"y_mm\",Channel,shank_id,note\n0.2,1.2,2,1,\"a, b\"\n0,0.0125,0,0\n-0.008,0,1,0\n",
    ] {
        assert_eq!(read("a.txt", text).unwrap(), clean, "{text}");
    }
    assert_eq!(read("a.csv", "ch,x,y\n2,0,0\n1,0,5").unwrap().probe.positions(), [[0.0, 5.0], [0.0, 0.0]]);
    refused(read("a.csv", "x,y\n0,0\n\n0,n/a\n"), &["a.csv: line 4", "y is \"n/a\""]);
    refused(read("a.csv", "x;y\n0;0\n0;1.200\n"), &["line 3", "thousands"]);
    refused(read("a.tsv", "0\t12,5\n0\t1.250\n"), &["line 2", "thousands"]);
    refused(read("a.csv", "x,y\n0,0\n#REF!,5\n"), &["line 3", "#REF!"]);
    refused(read("a.csv", "depth,lateral\n0,0\n"), &["no columns named x and y"]);
    refused(read("a.csv", "x,y\n0,12,5\n"), &["line 2", "more numbers"]);
    refused(read("a.csv", "0,0,0\n1,0,20\n2,0,40\n"), &["add a header"]);
}

#[test]
fn a_table_that_could_be_miswired_says_so() {
    refused(read("a.csv", "Intan channel,x,y\n1,0,0\n0,0,20\n"), &["\"Intan channel\"", "rename it channel"]);
    refused(read("a.csv", "x,y,ShankNumber\n0,0,1\n0,20,2\n"), &["rename it shank"]);
    refused(read("a.csv", "x,y\n0,0\n#0,20\n0,40\n"), &["line 3", "commented out"]);
    refused(read("a.txt", "0 0\n# 0 20\n0 40\n"), &["line 2", "commented out"]);
    refused(read("a.csv", "x (mm),y\n0,0\n0,0.02\n"), &["only one of x and y"]);
    for (text, words) in
        [("electrode,x,y\n1,0,0\n0,0,20", "not used: \"electrode\""), ("x,y\n0,0\n0,0.02", "are in µm")]
    {
        assert!(read("a.csv", text).unwrap().warnings[0].contains(words), "{text}");
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn every_format_gives_back_what_was_written(
        sites in prop::collection::vec((-1e4..1e4f64, -1e4..1e4f64), 1..20),
        order in Just((0..20usize).collect::<Vec<_>>()).prop_shuffle(),
        separator in prop::sample::select(vec![",", ";", "\t", " "]),
    ) {
        let order: Vec<_> = order.into_iter().filter(|&channel| channel < sites.len()).collect();
        let (xs, ys): (Vec<_>, Vec<_>) = order.iter().map(|&channel| sites[channel]).unzip();
        let lines = |line: &dyn Fn(usize) -> String| order.iter().map(|&channel| line(channel)).collect::<String>();
        let table = format!("channel x y\n{}", lines(&|c| format!("{c} {} {}\n", sites[c].0, sites[c].1)));
        let geometry = lines(&|c| format!("{c}: {:?},", sites[c]));
        let contacts: Vec<_> = xs.iter().zip(&ys).collect();
        for (name, text) in [
            ("a.csv", table.replace(' ', separator)),
            ("a.prb", format!("channel_groups = {{0: {{'channels': {order:?}, 'geometry': {{{geometry}}}}}}}")),
            ("a.json", json!({"chanMap": order, "xc": xs, "yc": ys}).to_string()),
            ("a.json", json!({"probes": [{"contact_positions": contacts, "device_channel_indices": order}]}).to_string()),
        ] {
            let expected: Vec<_> = sites.iter().map(|&site| <[f64; 2]>::from(site)).collect();
            prop_assert_eq!(read(name, text).unwrap().probe.positions().to_vec(), expected);
        }
    }
}
