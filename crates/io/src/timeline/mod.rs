//! When each frame of a recording was taken.

pub(crate) mod acquisitions;
pub(crate) mod map;
mod stimuli;

use std::{fmt::Write, fs, ops::Range, path::Path};

use serde::{Deserialize, Serialize};
use spikecube_model::SourceInfo;

use self::map::{Basis, ClockMap};
pub use self::stimuli::Stimuli;
use crate::{Error, Result, files::failed, npy, stream::Stream};

/// The tables are not `.csv` or `.tsv`: readers of Phy folders take each of those for properties of the units.
pub(crate) const FILES_TABLE: &str = "recording_files.txt";
pub(crate) const EDGES_TABLE: &str = "digital_edges.txt";

/// A change of a digital input.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Edge {
    /// The time of the first sample at the new level.
    pub seconds: f64,
    /// Whether that level is high.
    pub is_rising: bool,
}

/// A digital input that changed during a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DigitalLine {
    /// Its stream and number, as `nidq:3`.
    pub name: String,
    /// In order of time, on the clock of the [`Timeline`].
    pub edges: Vec<Edge>,
}

/// Frames that were taken with no gap.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Stretch {
    file: String,
    /// Among the frames of the joined files.
    first_frame: u64,
    frames: u64,
    /// The time of the first, and the frames in a second, on the stream's own clock.
    own_s: f64,
    rate: f64,
    /// Its place in [`Timeline::maps`].
    map: usize,
}

/// Frames that another program has timed, for [`Timeline::of_segments`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Segment {
    /// The file that holds them, or any other name.
    pub file: String,
    /// How many there are.
    pub frames: u64,
    /// Frames per second.
    pub sample_rate: f64,
    /// The time of the first. Without it they follow the segment before.
    pub start_s: Option<f64>,
}

impl Segment {
    /// One with no start time.
    pub fn new(file: impl Into<String>, frames: u64, sample_rate: f64) -> Self {
        Self { file: file.into(), frames, sample_rate, start_s: None }
    }
}

/// The time of each frame of a recording, in seconds from the start of acquisition, with the gaps between its files kept.
///
/// ```
/// use spikecube_io::{Segment, Timeline};
///
/// let mut later = Segment::new("b.bin", 1000, 1000.0);
/// later.start_s = Some(10.0);
/// let timeline = Timeline::of_segments(&[Segment::new("a.bin", 1000, 1000.0), later])?;
/// assert_eq!([timeline.seconds(500), timeline.seconds(1500)], [0.5, 10.5]);
/// # Ok::<(), spikecube_io::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// At least one, and each begins at the frame after the one before.
    stretches: Vec<Stretch>,
    maps: Vec<ClockMap>,
    /// The stream whose clock this is; `None` for the recording's own.
    pub(crate) clock: Option<String>,
    pub(crate) lines: Vec<DigitalLine>,
    /// The time from which a file of events counts, with gaps kept; `None` if it counts through the joined frames.
    pub(crate) events_start_s: Option<f64>,
}

/// One file, with the time of its first frame on its own clock and the index of its map from there.
pub(crate) struct TimedFile<'a> {
    pub stream: &'a Stream,
    pub own_s: f64,
    pub map: usize,
}

impl Timeline {
    fn empty(maps: Vec<ClockMap>) -> Self {
        Self { stretches: Vec::new(), maps, clock: None, lines: Vec::new(), events_start_s: None }
    }

    fn frames(&self) -> u64 {
        self.stretches.last().map_or(0, |last| last.first_frame.saturating_add(last.frames))
    }

    pub(crate) fn of_files(files: &[TimedFile], maps: Vec<ClockMap>) -> Self {
        let mut timeline = Self::empty(maps);
        for &TimedFile { stream, own_s, map } in files {
            let rate = stream.info.sample_rate;
            for part in stream.unbroken_parts() {
                timeline.stretches.push(Stretch {
                    file: stream.data.to_string_lossy().into(),
                    first_frame: timeline.frames(),
                    frames: part.frames,
                    own_s: own_s + part.elapsed as f64 / rate,
                    rate,
                    map,
                });
            }
        }
        timeline
    }

    /// That of joined files, on their own clock.
    pub(crate) fn of_streams(streams: &[Stream], warnings: &mut Vec<String>) -> Self {
        let placed = acquisitions::place(&Vec::from_iter(streams), warnings);
        let timed = |at: usize| TimedFile { stream: &streams[at], own_s: placed[at].own_s, map: at };
        let files: Vec<_> = (0..streams.len()).map(timed).collect();
        Self::of_files(&files, placed.iter().map(|placement| placement.map()).collect())
    }

    /// That of segments that are joined in this order. Fails on none, and on a rate or a time that cannot be.
    pub fn of_segments(segments: &[Segment]) -> Result<Self> {
        let maps = [Basis::Joined, Basis::Counted].map(|basis| ClockMap::shifted(0.0, basis));
        let mut timeline = Self::empty(maps.into());
        for segment in segments {
            let end_s = timeline.stretches.last().map_or(0.0, |last| timeline.end_s(last));
            timeline.stretches.push(Stretch {
                file: segment.file.clone(),
                first_frame: timeline.frames(),
                frames: segment.frames,
                own_s: segment.start_s.unwrap_or(end_s),
                rate: segment.sample_rate,
                map: usize::from(segment.start_s.is_some()),
            });
        }
        timeline.check(timeline.frames())?;
        Ok(timeline)
    }

    /// That of a source that says nothing of time: its `files`, if it has any, follow each other from 0 on.
    ///
    /// Fails on a rate that is not positive.
    pub fn unbroken(info: &SourceInfo, files: &[impl AsRef<Path>]) -> Result<Self> {
        let inner = info.boundaries.iter().map(|&boundary| boundary.min(info.samples));
        let mut edges: Vec<u64> = inner.chain([0, info.samples]).collect();
        edges.sort_unstable();
        let segment = |(at, [start, end]): (usize, &[u64; 2])| {
            let file = files.get(at).map(|file| file.as_ref().to_string_lossy());
            Segment::new(file.unwrap_or_default(), end - start, info.sample_rate)
        };
        Self::of_segments(&edges.array_windows().enumerate().map(segment).collect::<Vec<_>>())
    }

    /// Checks that it is whole, and times this many frames.
    pub fn check(&self, frames: u64) -> Result<()> {
        let is_timed = |stretch: &Stretch| {
            let has_map = self.maps.get(stretch.map).is_some_and(|map| !map.pairs.is_empty());
            has_map && stretch.own_s.is_finite() && stretch.rate.is_finite() && stretch.rate > 0.0
        };
        let follows = |[a, b]: &[Stretch; 2]| a.first_frame.checked_add(a.frames) == Some(b.first_frame);
        let starts = self.stretches.first().is_some_and(|first| first.first_frame == 0);
        if !(starts && self.stretches.array_windows().all(follows) && self.stretches.iter().all(is_timed)) {
            return Err(Error::invalid("the recording's times are damaged: each part needs a finite start and rate"));
        }
        if self.frames() != frames {
            return Err(Error::invalid(format!("{} frames are timed, but there are {frames}", self.frames())));
        }
        Ok(())
    }

    fn within(&self, stretch: &Stretch, frames: u64) -> f64 {
        self.maps[stretch.map].common_s(stretch.own_s + frames as f64 / stretch.rate)
    }

    fn end_s(&self, stretch: &Stretch) -> f64 {
        self.within(stretch, stretch.frames)
    }

    /// The time of a frame of the joined files.
    pub fn seconds(&self, frame: u64) -> f64 {
        let stretch = &self.stretches[self.stretches[1..].partition_point(|next| next.first_frame <= frame)];
        self.within(stretch, frame - stretch.first_frame)
    }

    /// The stream of the run whose clock the seconds are on; `None` for a recording that was opened alone.
    pub fn clock(&self) -> Option<&str> {
        self.clock.as_deref()
    }

    /// The run's digital inputs that have edges.
    pub fn lines(&self) -> &[DigitalLine] {
        &self.lines
    }

    /// The timeline of every `step`th of `frames`, from the first on.
    pub fn thinned(&self, frames: Range<u64>, step: u64) -> Self {
        let step = step.max(1);
        let kept_before = |frame: u64| (frame.min(frames.end).saturating_sub(frames.start)).div_ceil(step);
        let thinned = |stretch: &Stretch| {
            let first_frame = kept_before(stretch.first_frame);
            let skipped = (frames.start + first_frame * step).saturating_sub(stretch.first_frame);
            Stretch {
                first_frame,
                frames: kept_before(stretch.first_frame + stretch.frames) - first_frame,
                own_s: stretch.own_s + skipped as f64 / stretch.rate,
                rate: stretch.rate / step as f64,
                ..stretch.clone()
            }
        };
        let mut stretches: Vec<_> = self.stretches.iter().map(thinned).collect();
        if stretches.iter().any(|stretch| stretch.frames > 0) {
            stretches.retain(|stretch| stretch.frames > 0);
        }
        Self { stretches, events_start_s: None, ..self.clone() }
    }

    /// Writes `spike_seconds.npy` for spikes at these frames, the table of files, and that of any digital edges.
    ///
    /// Fails if a file cannot be written.
    pub fn write(&self, folder: &Path, spike_frames: &[u64]) -> Result<()> {
        const BLOCK: usize = 1 << 16;
        let mut writer = npy::Writer::create(&folder.join("spike_seconds.npy"), &[spike_frames.len()])?;
        for block in spike_frames.chunks(BLOCK) {
            writer.push(&block.iter().map(|&frame| self.seconds(frame)).collect::<Vec<_>>())?;
        }
        writer.finish_with(&[])?;
        self.write_tables(folder)
    }

    pub(crate) fn write_tables(&self, folder: &Path) -> Result<()> {
        let path = folder.join(FILES_TABLE);
        self.write_files_table(&path).map_err(|cause| failed("write", &path, cause))?;
        if self.lines.is_empty() {
            return Ok(());
        }
        let mut text = String::from("line\tseconds\tlevel\n");
        for DigitalLine { name, edges } in &self.lines {
            for edge in edges {
                writeln!(text, "{name}\t{:.7}\t{}", edge.seconds, u8::from(edge.is_rising)).expect("text can grow");
            }
        }
        let path = folder.join(EDGES_TABLE);
        fs::write(&path, text).map_err(|cause| failed("write", &path, cause))
    }

    fn write_files_table(&self, path: &Path) -> std::io::Result<()> {
        let mut table = csv::WriterBuilder::new().delimiter(b'\t').from_writer(fs::File::create(path)?);
        table.write_record(["file", "first_sample", "samples", "start_s", "end_s", "clock", "timed_by"])?;
        for stretch in &self.stretches {
            table.write_record([
                &stretch.file,
                &stretch.first_frame.to_string(),
                &stretch.frames.to_string(),
                &format!("{:.7}", self.within(stretch, 0)),
                &format!("{:.7}", self.end_s(stretch)),
                self.clock().unwrap_or("own"),
                self.maps[stretch.map].basis.words(),
            ])?;
        }
        table.flush()
    }
}
