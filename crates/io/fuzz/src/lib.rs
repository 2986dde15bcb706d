//! Any bytes must give a result or be refused as bad input.

use std::path::Path;

use spikecube_io::{Options, ProbeFile, Recording, Result};

/// Opens `bytes` as a metadata file called `name`.
pub fn recording(name: &str, bytes: &[u8]) {
    check(name, bytes, |path| Ok(Recording::open(&[path], &Options::default())?.describe()));
}

/// Reads `bytes` as a probe file called `name`.
pub fn probe(name: &str, bytes: &[u8]) {
    check(name, bytes, |path| ProbeFile::read(path));
}

fn check<T>(name: &str, bytes: &[u8], read: impl Fn(&Path) -> Result<T>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    if let Err(error) = read(&path) {
        assert!(error.is_bad_input(), "{error}");
    }
}
