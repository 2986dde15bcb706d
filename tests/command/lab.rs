//! A scratch folder to run the command in, and what a run leaves.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::{Child, ChildStderr, Command, Stdio},
};

use serde_json::Value;
use spikecube_io::phy;
use spikecube_model::Sorting;
use spikecube_synapse::metrics::{Comparison, compare};
use tempfile::TempDir;

pub struct Lab {
    folder: TempDir,
    pub device: &'static str,
}

impl Lab {
    pub fn new(device: &'static str) -> Self {
        let lab = Self { folder: tempfile::tempdir().unwrap(), device };
        lab.configure("");
        lab
    }

    /// Sets the settings of the sorts that follow. A software backend takes fewer rounds, as each costs it dear.
    pub fn configure(&self, settings: &str) {
        self.put("lab.toml", format!("{}{settings}", self.size("", "fit_rounds = 1\nmatch_rounds = 4\n")));
    }

    /// A size for the host, and a smaller one for a software backend.
    pub fn size<T>(&self, host: T, software: T) -> T {
        if self.device == "host" { host } else { software }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Makes a file longer, with a hole, or shorter.
    pub fn resize(&self, name: &str, bytes: u64) {
        let file = fs::File::options().create(true).truncate(false).write(true).open(self.path(name));
        file.unwrap().set_len(bytes).unwrap();
    }

    /// A program that runs in this folder, and keeps compiled kernels out of the user's cache.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `spikecube` with the words of `line`.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_spikecube"));
        command.args(line.split_whitespace());
        command
    }

    pub fn run(&self, line: &str) -> Ended {
        Running::start(&mut self.command(line)).wait()
    }

    /// `spikecube sort` on this lab's device, with its settings.
    pub fn sorting(&self, arguments: &str, out: &str) -> Command {
        self.command(&format!("sort {arguments} --out {out} --config lab.toml --device {}", self.device))
    }

    pub fn try_sort(&self, arguments: &str, out: &str) -> Ended {
        Running::start(&mut self.sorting(arguments, out)).wait()
    }

    #[track_caller]
    pub fn sort(&self, arguments: &str, out: &str) -> Sorted {
        self.result(self.try_sort(arguments, out), out)
    }

    /// What a run that must have succeeded left in `out`.
    #[track_caller]
    pub fn result(&self, ended: Ended, out: &str) -> Sorted {
        ended.expect(0, &[]);
        Sorted::read(&self.path(out), ended.stderr)
    }
}

/// A process, which is killed if a test leaves it behind.
pub struct Running {
    pub child: Child,
    stderr: BufReader<ChildStderr>,
    heard: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { stderr: BufReader::new(child.stderr.take().unwrap()), child, heard: String::new() }
    }

    /// Waits for a stage to begin; false if the process ends first.
    pub fn reaches(&mut self, stage: &str) -> bool {
        while !stages(&self.heard).any(|(_, name)| name == stage) {
            if self.stderr.read_line(&mut self.heard).unwrap() == 0 {
                return false;
            }
        }
        true
    }

    /// Waits for a message that holds `words`.
    #[track_caller]
    pub fn says(&mut self, words: &str) {
        while !self.heard.contains(words) {
            assert!(self.stderr.read_line(&mut self.heard).unwrap() > 0, "no {words:?} in:\n{}", self.heard);
        }
    }

    pub fn wait(mut self) -> Ended {
        let mut stdout = String::new();
        if let Some(mut pipe) = self.child.stdout.take() {
            pipe.read_to_string(&mut stdout).unwrap();
        }
        self.stderr.read_to_string(&mut self.heard).unwrap();
        Ended { status: self.child.wait().unwrap().code(), stdout, stderr: std::mem::take(&mut self.heard) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The time at which each stage began, from the command's messages.
pub fn stages(stderr: &str) -> impl Iterator<Item = (f64, &str)> {
    stderr.lines().filter_map(|line| {
        let (time, stage) = line.trim().split_once(" s  ")?;
        Some((time.parse().ok()?, stage))
    })
}

#[derive(Debug)]
pub struct Ended {
    /// `None` after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    /// Checks the status, and that the messages hold each of `words` and no panic.
    #[track_caller]
    pub fn expect(&self, status: i32, words: &[&str]) -> &Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in:\n{}", self.stderr);
        }
        self
    }
}

/// A finished sort.
pub struct Sorted {
    pub folder: PathBuf,
    pub phy: phy::Folder,
    /// `spikecube.json`.
    pub summary: Value,
    pub stderr: String,
}

impl Sorted {
    pub fn read(folder: &Path, stderr: String) -> Self {
        let summary = serde_json::from_slice(&fs::read(folder.join("spikecube.json")).unwrap()).unwrap();
        Self { folder: folder.into(), phy: phy::read(folder).unwrap(), summary, stderr }
    }

    pub fn times(&self) -> &[u64] {
        self.phy.sorting.times()
    }

    pub fn score(&self, truth: &Sorting) -> Comparison {
        compare(truth, &self.phy.sorting).unwrap()
    }

    #[track_caller]
    pub fn assert_finds_all(&self, truth: &Sorting) {
        let accuracies: Vec<f64> = self.score(truth).true_units.iter().map(|unit| unit.accuracy).collect();
        assert!(!accuracies.is_empty() && accuracies.iter().all(|&of| of >= 0.8), "{accuracies:?}\n{}", self.stderr);
    }

    /// Checks that each unit labelled `good` is the one unit of a neuron.
    #[track_caller]
    pub fn assert_no_wrong_good(&self, truth: &Sorting) {
        let score = self.score(truth);
        let is_right = |unit: u32| score.true_units.iter().any(|neuron| neuron.paired == Some(unit));
        let good = self.phy.labels.iter().filter(|label| label.1 == "good").map(|label| *label.0);
        let wrong: Vec<u32> = good.filter(|&unit| !is_right(unit)).collect();
        assert!(wrong.is_empty(), "units {wrong:?} are wrongly good: {:?}\n{}", score.true_units, self.stderr);
    }

    /// Checks that every neuron is found, and that nothing else is labelled `good`.
    #[track_caller]
    pub fn assert_right(&self, truth: &Sorting) {
        self.assert_finds_all(truth);
        self.assert_no_wrong_good(truth);
    }

    /// Whether a warning holds all of `words`, in `spikecube.json` and on the screen.
    pub fn warns(&self, words: &[&str]) -> bool {
        let mut warnings = self.summary["warnings"].as_array().unwrap().iter().filter_map(Value::as_str);
        warnings.any(|warning| words.iter().all(|word| warning.contains(word)) && self.stderr.contains(warning))
    }

    #[track_caller]
    pub fn assert_warns(&self, words: &[&str]) {
        assert!(self.warns(words), "no warning with {words:?} in:\n{}", self.stderr);
    }

    /// Every file of the result, less what tells of the run itself: its time, memory and threads.
    pub fn bytes(&self) -> Bytes {
        let paths = fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path());
        let named = |path: PathBuf| (path.file_name().unwrap().to_str().unwrap().to_owned(), fs::read(&path).unwrap());
        let mut files: BTreeMap<_, _> = paths.filter(|path| path.is_file()).map(named).collect();
        let mut summary = self.summary.clone();
        ["seconds", "peak_memory", "device"].iter().for_each(|key| summary[key] = Value::Null);
        files.insert("spikecube.json".into(), summary.to_string().into());
        assert!(files.remove("report.html").is_some());
        Bytes(files)
    }
}

pub struct Bytes(BTreeMap<String, Vec<u8>>);

impl Bytes {
    #[track_caller]
    pub fn assert_same(&self, other: &Sorted) {
        let (ours, theirs) = (&self.0, other.bytes().0);
        let differing: Vec<_> = ours.keys().filter(|&name| ours.get(name) != theirs.get(name)).collect();
        assert!(differing.is_empty() && ours.len() == theirs.len(), "{differing:?} differ\n{}", other.stderr);
    }
}
