//! Frames from a file: a finished one at its own speed, or one that is being written.

use std::{
    fs,
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use spikecube_model::{SortModel, Source, SourceInfo};

use super::{Arrival, Feed, FeedOptions, layout, longest_block};
use crate::{
    Options, Recording, Result,
    files::{self, DataFile, bad, failed, within},
    recording::find::{self, Found},
};

/// A replay gives its frames this often.
const REPLAY_BLOCK_S: f64 = 1e-3;
/// A growing file's size is looked at this often.
const POLL: Duration = Duration::from_micros(500);

/// The data file at `path`, if it has plain samples and no metadata.
fn raw_file(path: &Path, options: &FeedOptions) -> Option<PathBuf> {
    match find::find(path, options.stream.as_deref(), &mut Vec::new()) {
        Ok((_, Found::Bare(data))) if files::extension(&data) != "cbin" => Some(data),
        _ => None,
    }
}

/// The recording at `path`. A raw one is taken to be laid out as the model's.
fn open(path: &Path, model: &SortModel, options: &FeedOptions) -> Result<Recording> {
    let mut known = Options { stream: options.stream.clone(), offset: options.offset, ..Options::default() };
    if raw_file(path, options).is_some() {
        known.sample_rate = Some(model.preprocessing.sample_rate);
        known.channels = Some(model.preprocessing.stored_channels);
        known.dtype = Some(options.dtype);
    }
    Recording::open(&[path], &known)
}

/// A finished recording, as if it were being made: a millisecond at a time, from the first call on.
pub struct Replay {
    recording: Recording,
    info: SourceInfo,
    is_paced: bool,
    first: u64,
    next: u64,
    begun: Option<Instant>,
}

impl Replay {
    /// Fails as [`Recording::open`] does, on a recording that the model is not for, and on a start past its end.
    pub fn open(path: &Path, model: &SortModel, options: &FeedOptions) -> Result<Self> {
        let recording = open(path, model, options)?;
        recording.check_sortable()?;
        let info = within(path, layout::within(model, recording.info()))?;
        let first = options.start(&info)?.unwrap_or(0);
        if first >= info.samples {
            return Err(bad(path, format!("it ends at {:.3} s: start before that", info.seconds())));
        }
        Ok(Self { recording, info, is_paced: true, first, next: first, begun: None })
    }

    /// The same frames, as fast as they are asked for.
    #[must_use]
    pub fn unpaced(self) -> Self {
        Self { is_paced: false, ..self }
    }

    /// What is replayed.
    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    /// Waits until the next block would have been recorded, and gives the frames that are then due.
    fn wait(&mut self) -> u64 {
        let rate = self.info.sample_rate;
        let block = (REPLAY_BLOCK_S * rate).round().max(1.0) as u64;
        let begun = *self.begun.get_or_insert_with(Instant::now);
        let given = self.next - self.first;
        sleep(Duration::from_secs_f64((given + block) as f64 / rate).saturating_sub(begun.elapsed()));
        let recorded = (begun.elapsed().as_secs_f64() * rate) as u64;
        (recorded.saturating_sub(given) / block).max(1) * block
    }
}

impl Feed for Replay {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next(&mut self) -> Result<Arrival> {
        let first = self.next;
        if first == self.info.samples {
            return Ok(Arrival::End(None));
        }
        let due = if self.is_paced { self.wait() } else { u64::MAX };
        let frames = due.min(longest_block(&self.info)).min(self.info.samples - first);
        let mut bytes = vec![0; frames as usize * self.info.frame_bytes()];
        self.recording.read(first, &mut bytes)?;
        self.next += frames;
        Ok(Arrival::Frames { first, bytes })
    }
}

/// A file that another program is writing. Frames are numbered from its start.
pub struct GrowingFile {
    file: DataFile,
    offset: u64,
    info: SourceInfo,
    timeout: Duration,
    /// `None` until the first call, if it is to start at what is then the end.
    next: Option<u64>,
    /// The frames that it was last seen to hold, and when it came to.
    held: u64,
    grown: Option<Instant>,
}

impl GrowingFile {
    /// Fails on a file that is missing or compressed, and on metadata that is damaged or that the model is not for.
    pub fn open(path: &Path, model: &SortModel, options: &FeedOptions) -> Result<Self> {
        let (data, offset, mut info) = match raw_file(path, options) {
            Some(data) => (data, options.offset.unwrap_or(0), layout::of_model(model, options.dtype)?),
            None => {
                let recording = open(path, model, options)?;
                // An empty file is refused too, and is no fault here.
                if recording.info().samples > 0 {
                    recording.check_sortable()?;
                }
                let info = within(path, layout::within(model, recording.info()))?;
                (recording.data_files()[0].clone(), recording.data_offset(), info)
            }
        };
        if files::extension(&data) == "cbin" {
            return Err(bad(&data, "a compressed file cannot be followed as it grows: replay it"));
        }
        info.samples = 0;
        let next = options.start(&info)?;
        Ok(Self { file: DataFile::open(&data)?, offset, info, timeout: options.timeout, next, held: 0, grown: None })
    }

    /// The file of frames.
    pub fn data_file(&self) -> &Path {
        &self.file.path
    }

    /// The bytes before its first frame.
    pub fn data_offset(&self) -> u64 {
        self.offset
    }
}

impl Feed for GrowingFile {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next(&mut self) -> Result<Arrival> {
        let path = &self.file.path;
        let frame = self.info.frame_bytes() as u64;
        let size = fs::metadata(path).map_err(|cause| failed("follow", path, cause))?.len();
        let held = size.saturating_sub(self.offset) / frame;
        if held < self.held {
            return Err(bad(path, "it has shrunk, so it is another recording now: start again"));
        }
        if held > std::mem::replace(&mut self.held, held) {
            self.grown = None;
        }
        let still = self.grown.get_or_insert_with(Instant::now).elapsed();
        let first = *self.next.get_or_insert(held);
        let frames = held.saturating_sub(first).min(longest_block(&self.info));
        if frames == 0 && still > self.timeout {
            return Ok(Arrival::End(Some(format!("{} has not grown for {:?}", path.display(), self.timeout))));
        }
        if frames == 0 {
            sleep(POLL);
            return Ok(Arrival::Nothing);
        }
        let mut bytes = vec![0; (frames * frame) as usize];
        self.file.read(self.offset + first * frame, &mut bytes)?;
        self.next = Some(first + frames);
        Ok(Arrival::Frames { first, bytes })
    }
}
