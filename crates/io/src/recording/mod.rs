//! The one entry point for recordings of every format.

mod find;
mod open;
mod options;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use serde_json::json;
use spikecube_model::{Probe, Source, SourceInfo};

pub use self::options::Options;
use crate::{Error, ProbeFile, Result, files::bad, mtscomp, stream::Stream};

/// A SpikeGLX, Open Ephys, mtscomp or raw recording of one or more files, open read-only.
#[derive(Debug)]
pub struct Recording {
    info: SourceInfo,
    /// At least one.
    streams: Vec<Stream>,
    name: String,
    data_files: Vec<PathBuf>,
    warnings: Vec<String>,
    fingerprint: String,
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
            let (name, found) = find::find(path.as_ref(), options.stream.as_deref(), &mut warnings)?;
            streams.push(open::stream(found, options, probe.as_ref())?);
            names.push(name);
        }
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
        leave_out_unused(&mut info, &streams, &mut warnings)?;

        if let Some([early, late]) = streams.array_windows().find(|[a, b]| b.begun.is_some() && b.begun < a.begun) {
            let [early, late] = [early, late].map(|stream| stream.data.display());
            warnings.push(format!("{late} was recorded before {early}, but is joined after it: check their order"));
        }
        warnings.extend(probe.into_iter().flat_map(|probe| probe.warnings));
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
        let unused: Vec<_> =
            info.channels.iter().filter(|column| self.info.channels.binary_search(column).is_err()).collect();
        let described = json!({
            "format": first.format,
            "stream": self.name,
            "files": self.data_files.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
            "file_boundaries": self.info.boundaries,
            "offset": first.offset,
            "dtype": info.sample_type.to_string(),
            "sample_rate": info.sample_rate,
            "samples": self.streams.iter().all(Stream::has_length).then_some(self.info.samples),
            "stored_channels": info.stored_channels,
            "channels": info.channels.len(),
            "channel_columns": info.channels,
            "unused_columns": unused,
            "uv_per_bit": info.uv_per_bit,
            "positions": info.probe.as_ref().map(Probe::positions),
            "shanks": info.probe.as_ref().map(Probe::shanks),
            "sample_shifts": info.sample_shifts,
            "sample_shifts_corrected": first.aligned,
            "sortable": self.check_sortable().is_ok(),
            "warnings": self.warnings,
        });
        format!("{described:#}")
    }
}

impl Source for Recording {
    /// Fails, as bad input, on an LF or auxiliary stream, a survey run, a missing data file, and no samples.
    fn check_sortable(&self) -> Result<()> {
        for stream in &self.streams {
            if let Some(refusal) = &stream.refusal {
                return Err(bad(&stream.data, refusal));
            }
            stream.file.as_ref().ok_or_else(|| missing(stream))?;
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
            let file = stream.file.as_ref().ok_or_else(|| missing(stream))?;
            match &stream.index {
                Some(index) => index.read_frames(file, &self.cache, part, local, piece)?,
                None => file.read(stream.offset + local * frame as u64, piece)?,
            }
            (first, out) = (first + frames, rest);
        }
        Ok(())
    }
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
    info.probe = info.probe.as_ref().map(|probe| probe.select(&kept)).transpose()?;
    for list in [&mut info.uv_per_bit, &mut info.sample_shifts].into_iter().flatten() {
        *list = kept.iter().map(|&at| list[at]).collect();
    }
    info.channels.retain(|column| !unused.contains(column));
    Ok(())
}

fn missing(stream: &Stream) -> Error {
    bad(&stream.data, "the data file is missing, and only its metadata is here: copy it to this place")
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or(path.into())
}

/// One file's line of the fingerprint.
fn stamp(path: &Path) -> String {
    let metadata = path.metadata().ok();
    let changed = metadata.as_ref().and_then(|metadata| metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok());
    let size = metadata.map_or(0, |metadata| metadata.len());
    format!("{size} {} {:?}\n", changed.unwrap_or_default().as_nanos(), real(path))
}
