//! Whatever is done to a file, reading it gives a consistent description or names the file as bad input.

use proptest::{prelude::*, sample::Index};
use spikecube_io::ProbeFile;

use super::*;

const PIECES: [&str; 20] =
    ["", "(", ")", "[", "{", ",", ":", "=", "\n", " ", "\"", "-", "0", "9", "65536", "1e300", "nan", "é", "#", ";"];

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn edits_never_panic(edits in prop::collection::vec((any::<Index>(), 0..4usize, prop::sample::select(&PIECES[..])), 1..4)) {
        let scratch = Scratch::new();
        let table = "channel;x;y;shank\n0;0;12,5;0\n1;8;20;1\n";
        for (name, text) in
            [("a.meta", spikeglx::META), ("settings.xml", openephys::SETTINGS), ("a.prb", probes::PRB), ("a.csv", table)]
        {
            let mut bytes = text.as_bytes().to_vec();
            for (at, cut, piece) in &edits {
                let at = at.index(bytes.len());
                bytes.splice(at..(at + cut).min(bytes.len()), piece.bytes());
            }
            let path = scratch.put(name, bytes);
            let consistent = match name {
                "a.prb" | "a.csv" => ProbeFile::read(path).map(|file| file.columns.len() == file.probe.channels()),
                _ => open(path).map(|recording| recording.info().check().is_ok()),
            };
            match consistent {
                Ok(consistent) => prop_assert!(consistent),
                error => refused(error, &[name]),
            }
        }
    }
}
