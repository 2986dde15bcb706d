//! Raw and mtscomp files, alone and joined.

use std::io::Write;

use proptest::prelude::*;
use serde_json::json;

use super::*;

fn flags(channels: usize) -> Options {
    options(|options| (options.sample_rate, options.channels) = (Some(1000.0), Some(channels)))
}

/// Compresses frames as mtscomp does.
fn compress(scratch: &Scratch, values: &[i16], channels: usize, chunk: usize, switches: [bool; 3]) -> PathBuf {
    let [time, space, fortran] = switches;
    let (mut packed, mut bounds, mut offsets) = (Vec::new(), vec![0], vec![0]);
    for chunk in values.chunks(chunk * channels) {
        let samples = chunk.len() / channels;
        let value = |t: usize, c: usize| chunk[t * channels + c];
        let in_time = |t, c| value(t, c).wrapping_sub(if time && t > 0 { value(t - 1, c) } else { 0 });
        let in_both = |t, c| in_time(t, c).wrapping_sub(if space && c > 0 { in_time(t, c - 1) } else { 0 });
        let stored =
            |at| if fortran { in_both(at % samples, at / samples) } else { in_both(at / channels, at % channels) };
        let mut deflater = flate2::write::ZlibEncoder::new(&mut packed, Default::default());
        deflater.write_all(bytemuck::cast_slice(&(0..chunk.len()).map(stored).collect::<Vec<_>>())).unwrap();
        offsets.push(deflater.finish().unwrap().len());
        bounds.push(bounds[bounds.len() - 1] + samples);
    }
    let header = json!({"algorithm": "zlib", "dtype": "int16", "n_channels": channels, "sample_rate": 1000,
        "chunk_bounds": bounds, "chunk_offsets": offsets, "chunk_order": if fortran { "F" } else { "C" },
        "do_time_diff": time, "do_spatial_diff": space});
    scratch.put("packed.ch", header.to_string());
    scratch.put("packed.cbin", packed)
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn joined_files_read_as_one_from_many_threads(
        values in prop::collection::vec(any::<i16>(), 600),
        channels in 1..6usize,
        chunk in 1..90usize,
        switches: [bool; 3],
        reads in prop::collection::vec((0..=200u64, 0..=200u64), 6),
    ) {
        let scratch = Scratch::new();
        let bytes: &[u8] = bytemuck::cast_slice(&values);
        let packed = compress(&scratch, &values, channels, chunk, switches);
        let paths = [scratch.put("a.bin", bytes), scratch.put("empty.bin", []), packed];
        let recording = Recording::open(&paths, &flags(channels)).unwrap();
        let (all, samples) = (bytes.repeat(2), 600 / channels as u64);
        prop_assert_eq!(&recording.info().boundaries, &[samples, samples]);
        std::thread::scope(|scope| {
            for (a, b) in reads {
                let [first, end] = [a.min(b), a.max(b)].map(|at| at * samples / 100);
                let expected = &all[first as usize * channels * 2..end as usize * channels * 2];
                let recording = &recording;
                scope.spawn(move || assert_eq!(frames(recording, first, end - first), expected));
            }
        });
        prop_assert_eq!((0..2 * samples).flat_map(|at| frames(&recording, at, 1)).collect::<Vec<_>>(), all);
    }
}

#[test]
fn damage_to_a_compressed_file_is_found() {
    let scratch = Scratch::new();
    let path = compress(&scratch, &(0..400).map(|at| at * 77).collect::<Vec<_>>(), 2, 50, [true, false, true]);
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, &bytes).unwrap();
    let recording = open(&path).unwrap();
    (0..3).for_each(|chunk| assert_eq!(frames(&recording, 50 * chunk, 1)[..2], (7700 * chunk as i16).to_le_bytes()));
    refused(recording.read(150, &mut [0; 4]), &["chunk 3 is damaged"]);
    fs::write(&path, &bytes[1..]).unwrap();
    refused(open(&path), &["packed.cbin", ".ch file says"]);
}

#[test]
fn every_type_is_read_after_its_header() {
    let scratch = Scratch::new();
    let bytes: Vec<u8> = (0..27).collect();
    let path = scratch.put("a.dat", &bytes);
    for (dtype, samples) in [("int16", 6), ("uint16", 6), ("int32", 3), ("float32", 3)] {
        let mut options = flags(2);
        (options.dtype, options.offset, options.uv_per_bit) = (dtype.parse().ok(), Some(3), Some(0.5));
        let recording = Recording::open(&[&path], &options).unwrap();
        assert_eq!(frames(&recording, 0, samples), bytes[3..]);
        let info = recording.described();
        assert_eq!((&info["uv_per_bit"], &info["positions"]), (&json!([0.5, 0.5]), &json!(null)));
    }
}

#[test]
fn mistakes_are_named() {
    let scratch = Scratch::new();
    let path = scratch.put("a.bin", [0; 385 * 2 * 7]);
    refused(open(&path), &["--sample-rate and --channels"]);
    refused(Recording::open(&[&path], &flags(384)), &["remainder is 14 bytes", "fit are [385, "]);
    refused(Recording::open(&[&path], &flags(0)), &["channel count is 0"]);
    refused(Recording::open(&[&path, &path], &flags(385)), &["named twice"]);
    refused(Recording::open(&[scratch.put("a.nwb", [0; 8])], &flags(1)), &[".nwb", "convert"]);
    refused(Recording::open(&[scratch.put("a.ns4", [0; 8])], &flags(1)), &[".ns4", "--offset"]);
    refused(Recording::open(&[scratch.put("b.bin", [])], &flags(1)).unwrap().check_sortable(), &["no samples"]);
    refused(open(scratch.path().join("absent.bin")), &["absent.bin"]);
    refused(open(Scratch::new().path()), &["no recording is here"]);
    let other = [scratch.put("x.meta", spikeglx::META), scratch.put("y.meta", spikeglx::META.replace("(3 1", "(3 0"))];
    refused(Recording::open(&other, &Options::default()), &["cannot be joined", "other electrodes"]);
}

#[test]
fn a_file_that_shrinks_is_an_error_and_has_another_fingerprint() {
    let scratch = Scratch::new();
    let path = scratch.put("a.bin", [0; 100]);
    let [recording, again] = [(); 2].map(|()| Recording::open(&[&path], &flags(1)).unwrap());
    assert_eq!(recording.fingerprint(), again.fingerprint());
    fs::write(&path, [0; 50]).unwrap();
    assert!(recording.read(20, &mut [0; 20]).unwrap_err().to_string().contains("a.bin: it has shrunk from 100 bytes"));
    assert_ne!(recording.fingerprint(), Recording::open(&[&path], &flags(1)).unwrap().fingerprint());
}
