//! The crate as its users call it.

mod arrays;
mod choosing;
mod damage;
mod events;
mod made_run;
mod openephys;
mod phy;
mod phy_sources;
mod probes;
mod public_data;
mod raw;
mod runs;
mod sort_model;
mod spikeglx;

use std::{
    fmt::Debug,
    fs,
    path::{Path, PathBuf},
};

use proptest::test_runner::{Config, RngSeed};
use spikecube_io::{Options, Recording, Result};
use spikecube_model::Source;

trait Described {
    fn described(&self) -> serde_json::Value;
}

impl Described for Recording {
    fn described(&self) -> serde_json::Value {
        serde_json::from_str(&self.describe()).unwrap()
    }
}

/// A temporary folder.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }
}

fn options(set: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    set(&mut options);
    options
}

fn open(path: impl AsRef<Path>) -> Result<Recording> {
    Recording::open(&[path], &Options::default())
}

fn open_stream(path: impl AsRef<Path>, stream: &str) -> Result<Recording> {
    Recording::open(&[path], &options(|options| options.stream = Some(stream.into())))
}

fn frames(recording: &Recording, first: u64, count: u64) -> Vec<u8> {
    let mut bytes = vec![0; count as usize * recording.info().frame_bytes()];
    recording.read(first, &mut bytes).unwrap();
    bytes
}

/// Asserts bad input whose message has each of `parts`.
#[track_caller]
fn refused<T: Debug>(result: Result<T>, parts: &[&str]) {
    let error = result.unwrap_err();
    assert!(error.is_bad_input() && parts.iter().all(|part| error.to_string().contains(part)), "{error}");
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() }
}
