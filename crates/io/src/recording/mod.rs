//! The one entry point for recordings of every format.

mod choice;
pub(crate) mod find;
pub(crate) mod open;
mod options;
mod other;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use serde_json::{Value, json};
use spikecube_model::{Probe, Source, SourceInfo};

pub use self::{options::Options, other::OtherFormat};
use crate::{
    Error, ProbeFile, Result, Timeline,
    files::{self, bad, real},
    mtscomp,
    stream::Stream,
};

/// A SpikeGLX, Open Ephys, mtscomp or raw recording of one or more files, open read-only.
#[derive(Debug)]
pub struct Recording {
    info: SourceInfo,
    /// At least one.
    streams: Vec<Stream>,
    name: String,
    /// The columns that the metadata says not to use.
    unused: Vec<usize>,
    data_files: Vec<PathBuf>,
    warnings: Vec<String>,
    fingerprint: String,
    timeline: Timeline,
    cache: mtscomp::Cache,
}

impl Recording {
    /// Opens `paths`, each a data file, a metadata file or a folder, and joins them in the order given.
    ///
    /// Metadata without its data file opens too, so that it can be described: see [`Source::check_sortable`].
    ///
    /// Fails on a folder with several streams to choose from, on damaged metadata, on an option that is missing or
    /// contradicts the metadata, on a size that is not whole frames, and on files that differ in rate or channels.
    pub fn open(paths: &[impl AsRef<Path>], options: &Options) -> Result<Self> {
        let probe = options.probe.as_ref().map(ProbeFile::read).transpose()?;
        let (mut names, mut streams, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        for path in paths {
            let path = path.as_ref();
            let opened = find::find(path, options.stream.as_deref(), &mut warnings)
                .and_then(|(name, found)| Ok((name, open::stream(found, options, probe.as_ref())?)));
            let (name, stream) = opened.map_err(|error| with_other_route(error, path, options))?;
            streams.push(stream);
            names.push(name);
        }
        warnings.extend(probe.into_iter().flat_map(|probe| probe.warnings));
        Self::join(&names, streams, options, None, warnings)
    }

    /// Joins open files. Without a `timeline`, they are on their own clock.
    pub(crate) fn join(
        names: &[String],
        streams: Vec<Stream>,
        options: &Options,
        timeline: Option<Timeline>,
        mut warnings: Vec<String>,
    ) -> Result<Self> {
        let Some(first) = streams.first() else { return Err(Error::invalid("no recording was given: name one")) };
        let mut info = first.info.clone();
        if first.aligned {
            info.sample_shifts = None;
        }
        let mut seen = HashSet::from([real(&first.data)]);
        for next in &streams[1..] {
            if !seen.insert(real(&next.data)) {
                return Err(bad(&next.data, "it is named twice: name each file once, by its data or its metadata"));
            }
            first.check_join(next)?;
            info.boundaries.push(info.samples);
            info.samples = info.samples.saturating_add(next.info.samples);
        }
        options.group_tetrodes(&mut info, &mut warnings)?;
        leave_out_unused(&mut info, &streams, &mut warnings)?;
        let used = info.channels.clone();
        options.choose(&mut info)?;

        if let Some([early, late]) =
            streams.array_windows().find(|[a, b]| is_earlier(b, a)).filter(|_| timeline.is_none())
        {
            let [early, late] = [early, late].map(|stream| stream.data.display());
            let fix = "check their order, or name the run's folder, whose files are joined in the order of their times";
            warnings.push(format!("{late} was recorded before {early}, but is joined after it: {fix}"));
        }
        let stored = first.timeline.clone().filter(|stored| stored.check(info.samples).is_ok());
        if stored.is_none() && streams.iter().any(|stream| stream.timeline.is_some()) {
            let fix = "clean the run as one to keep them";
            warnings.push(format!(
                "joined cleaned recordings lose their times, so seconds count from 0 with no gaps: {fix}"
            ));
        }
        let timeline = timeline.or(stored).unwrap_or_else(|| Timeline::of_streams(&streams, &mut warnings));
        for warning in streams.iter().flat_map(|stream| &stream.warnings) {
            if !warnings.contains(warning) {
                warnings.push(warning.clone());
            }
        }
        let files = streams.iter().flat_map(|stream| stream.metadata.iter().chain([&stream.data]));
        Ok(Self {
            info,
            name: names.join(" + "),
            data_files: streams.iter().map(|stream| stream.data.clone()).collect(),
            warnings,
            fingerprint: files.chain(&options.probe).map(|path| stamp(path)).collect(),
            unused: first.info.channels.iter().copied().filter(|column| used.binary_search(column).is_err()).collect(),
            timeline,
            streams,
            cache: mtscomp::Cache::default(),
        })
    }

    /// The files of samples, in order.
    pub fn data_files(&self) -> &[PathBuf] {
        &self.data_files
    }

    /// The bytes before the first frame of each data file.
    pub fn data_offset(&self) -> u64 {
        self.streams[0].offset
    }

    /// When each frame was taken.
    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// The file in which the probe recorded its LFP apart from these samples, as Neuropixels 1.0 does.
    pub fn lf_file(&self) -> Option<PathBuf> {
        let data = &self.data_files[0];
        let folder = data.parent()?;
        let spikeglx = data.with_file_name(files::name(data).replace(".ap.", ".lf."));
        let open_ephys = files::name(folder).strip_suffix("-AP").map(|probe| format!("{probe}-LFP"));
        let open_ephys = open_ephys.map(|name| folder.with_file_name(name).join("continuous.dat"));
        open_ephys.into_iter().chain([spikeglx]).find(|file| file != data && file.exists())
    }

    /// What the user should be told about how the recording was read.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The path, size and time of change of every data, metadata and probe file, as they were when it was opened.
    ///
    /// Compare it whole; its form may change. It does not cover the [`Options`].
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// The JSON that `spikecube info --json` prints; `docs/formats.md` lists the keys. What is unknown is `null`.
    pub fn describe(&self) -> String {
        let first = &self.streams[0];
        let info = &first.info;
        // Tetrodes are the user's word, and not the metadata's.
        let probe = info.probe.as_ref().or(self.info.probe.as_ref().filter(|_| info.channels == self.info.channels));
        let own = json!({
            "format": first.format,
            "stream": self.name,
            "files": self.data_files.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
            "offset": first.offset,
            "samples": self.streams.iter().all(Stream::has_length).then_some(self.info.samples),
            "unused_columns": self.unused,
            "start_s": self.timeline.seconds(0),
            "sample_shifts_corrected": first.aligned,
            "sortable": self.check_sortable().is_ok(),
            "warnings": self.warnings,
        });
        description(own, info, probe, &self.info)
    }
}

impl Source for Recording {
    /// Fails, as bad input, on an LF or auxiliary stream, a survey run, a missing data file, and no samples.
    fn check_sortable(&self) -> Result<()> {
        for stream in &self.streams {
            if let Some(refusal) = &stream.refusal {
                return Err(bad(&stream.data, refusal));
            }
            stream.file.as_ref().ok_or_else(|| stream.missing())?;
        }
        if self.info.samples == 0 {
            return Err(bad(&self.data_files[0], "it holds no samples: name the file that was recorded"));
        }
        Ok(())
    }

    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn read(&self, mut first: u64, mut out: &mut [u8]) -> Result<()> {
        self.info.check_read(first, out.len())?;
        let frame = self.info.frame_bytes();
        while !out.is_empty() {
            let part = self.info.boundaries.partition_point(|&boundary| boundary <= first);
            let stream = &self.streams[part];
            let local = first - part.checked_sub(1).map_or(0, |before| self.info.boundaries[before]);
            let frames = (stream.info.samples - local).min((out.len() / frame) as u64);
            let (piece, rest) = out.split_at_mut(frames as usize * frame);
            stream.read(&self.cache, part, local, piece)?;
            (first, out) = (first + frames, rest);
        }
        Ok(())
    }
}

/// The keys of `own`, with those that every format has: of all the `neural` channels, and of those that are `sorted`.
fn description(mut own: Value, neural: &SourceInfo, probe: Option<&Probe>, sorted: &SourceInfo) -> String {
    own["file_boundaries"] = json!(sorted.boundaries);
    own["dtype"] = json!(neural.sample_type.to_string());
    own["sample_rate"] = json!(neural.sample_rate);
    own["stored_channels"] = json!(neural.stored_channels);
    own["channels"] = json!(neural.channels.len());
    own["channel_columns"] = json!(neural.channels);
    own["sorted_columns"] = json!(sorted.channels);
    own["uv_per_bit"] = json!(neural.uv_per_bit);
    own["positions"] = json!(probe.map(Probe::positions));
    own["shanks"] = json!(probe.map(Probe::shanks));
    own["sample_shifts"] = json!(neural.sample_shifts);
    format!("{own:#}")
}

/// Takes out of `info` the channels that any of the files says not to use.
fn leave_out_unused(info: &mut SourceInfo, streams: &[Stream], warnings: &mut Vec<String>) -> Result<()> {
    let unused: HashSet<_> = streams.iter().flat_map(|stream| &stream.unused).collect();
    if unused.is_empty() {
        return Ok(());
    }
    let kept: Vec<_> = (0..info.channels.len()).filter(|&at| !unused.contains(&info.channels[at])).collect();
    if kept.is_empty() {
        warnings.push("the metadata marks every channel as unused, so the marks are ignored".into());
        return Ok(());
    }
    choice::keep(info, &kept)
}

/// Whether `a` was recorded before `b`. The computer's clock is stored in whole seconds, and triggers may be shorter.
fn is_earlier(a: &Stream, b: &Stream) -> bool {
    match a.start_s().zip(b.start_s()) {
        Some((a_s, b_s)) if a.timing.gate.is_some() && a.timing.gate == b.timing.gate => a_s < b_s,
        _ => a.begun.is_some() && a.begun < b.begun,
    }
}

/// Names the way to a format that only SpikeInterface reads. Where flags describe it as raw, their fault is named too.
fn with_other_route(error: Error, path: &Path, options: &Options) -> Error {
    match OtherFormat::of(path).filter(|_| error.is_bad_input()) {
        Some(format) if options.sample_rate.is_some() => Error::invalid(format!("{error}\n{}", format.refusal())),
        Some(format) => format.refusal(),
        None => error,
    }
}

/// One file's line of the fingerprint.
fn stamp(path: &Path) -> String {
    let metadata = path.metadata().ok();
    let changed = metadata.as_ref().and_then(|metadata| metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok());
    let size = metadata.map_or(0, |metadata| metadata.len());
    format!("{size} {} {:?}\n", changed.unwrap_or_default().as_nanos(), real(path))
}
