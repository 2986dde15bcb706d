//! What the user says about a recording, and how that is held against its metadata.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use spikecube_model::{Probe, SampleType, SourceInfo};

use crate::{
    Error, ProbeFile, Result, files,
    stream::{RATE_TOLERANCE, Stream, close},
};

/// Gains closer than this, relatively, are the same: people type 2.34 for 2.34375.
const GAIN_TOLERANCE: f64 = 0.01;

/// Positions closer than this, in µm, are the same.
const POSITION_TOLERANCE: f64 = 1.0;

/// The extensions of plain samples. Any other may stand for a format with headers or blocks, which would be misread.
const RAW: [&str; 4] = ["", "bin", "dat", "raw"];

/// What the metadata does not say. Each field is one flag of the command, and messages call it by the flag's name.
///
/// A value that contradicts the metadata is an error.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// A file that [`ProbeFile::read`] reads. Columns that it does not list are not neural channels.
    pub probe: Option<PathBuf>,
    /// Which of a folder's streams: its name, or whole words of it that no other has.
    pub stream: Option<String>,
    /// Frames per second.
    pub sample_rate: Option<f64>,
    /// Stored columns, sync included.
    pub channels: Option<usize>,
    /// The encoding of a raw file; `int16` if not given.
    pub dtype: Option<SampleType>,
    /// Microvolts per stored unit.
    pub uv_per_bit: Option<f64>,
    /// Bytes before the first frame of each raw file.
    pub offset: Option<u64>,
    /// Stored columns, counted from 0, that are left out.
    pub bad_channels: Vec<usize>,
    /// The one shank whose channels are kept.
    pub shank: Option<u32>,
    /// Whether each four neural channels in a row are a tetrode, and so a shank. It takes the place of a probe.
    pub tetrodes: bool,
}

impl Options {
    /// Holds these options against a recording that another program reads, and fills in and narrows its description.
    ///
    /// `name` stands for it in messages. Fails as [`Recording::open`](crate::Recording::open) does on its options.
    pub fn apply_to(&self, info: SourceInfo, name: &Path, warnings: &mut Vec<String>) -> Result<SourceInfo> {
        info.check()?;
        let probe = self.probe.as_ref().map(ProbeFile::read).transpose()?;
        let mut stream = Stream::new("other", info, name);
        self.apply(&mut stream, probe.as_ref())?;
        warnings.extend(probe.into_iter().flat_map(|probe| probe.warnings).chain(stream.warnings));
        self.group_tetrodes(&mut stream.info, warnings)?;
        self.choose(&mut stream.info)?;
        Ok(stream.info)
    }

    /// A file without metadata.
    pub(super) fn raw(&self, path: PathBuf, probe: Option<&ProbeFile>) -> Result<Stream> {
        let extension = files::extension(&path);
        if self.offset.is_none() && !RAW.contains(&extension.as_str()) {
            let fix = "convert it to raw binary; if it holds plain samples, give --offset, which is 0 with no header";
            return Err(files::bad(&path, format!("a .{extension} file is not read as a recording: {fix}")));
        }
        let rate = self.sample_rate.or(probe.and_then(|probe| probe.sample_rate));
        let channels = self.channels.or(probe.map(|probe| probe.stored_channels));
        let (Some(rate), Some(channels)) = (rate, channels) else {
            let needed = [("--sample-rate", rate.is_none()), ("--channels (or --probe)", channels.is_none())];
            let needed: Vec<_> = needed.iter().filter(|flag| flag.1).map(|flag| flag.0).collect();
            let message = format!("no .meta or structure.oebin describes this file: give {}", needed.join(" and "));
            return Err(files::bad(&path, message));
        };
        let info = SourceInfo::new(rate, 0, channels, self.dtype.unwrap_or(SampleType::I16))?;
        let guessed = self.sample_rate.is_none().then(|| {
            format!("the sample rate, {rate} Hz, is the probe file's: give --sample-rate if the recording's differs")
        });
        let (offset, warnings) = (self.offset.unwrap_or(0), guessed.into_iter().collect());
        Ok(Stream { offset, warnings, ..Stream::new("raw", info, &path) })
    }

    /// Checks each flag against the stream, and fills in what the stream lacks.
    pub(super) fn apply(&self, stream: &mut Stream, probe: Option<&ProbeFile>) -> Result<()> {
        let source = stream.metadata.first().unwrap_or(&stream.data).display().to_string();
        let clash = |flag: &str, given: &dyn Display, held: &dyn Display| {
            Err(Error::invalid(format!("--{flag} is {given}, but {source} says {held}: leave the flag out")))
        };
        let info = &mut stream.info;
        if let Some(rate) = self.sample_rate.filter(|&rate| !close(rate, info.sample_rate, RATE_TOLERANCE)) {
            return clash("sample-rate", &rate, &info.sample_rate);
        }
        if let Some(channels) = self.channels.filter(|&channels| channels != info.stored_channels) {
            return clash("channels", &channels, &format!("{} (every stored column counts)", info.stored_channels));
        }
        if let Some(dtype) = self.dtype.filter(|&dtype| dtype != info.sample_type) {
            return clash("dtype", &dtype, &info.sample_type);
        }
        if let Some(offset) = self.offset.filter(|&offset| offset != stream.offset) {
            return clash("offset", &offset, &stream.offset);
        }
        if let Some(gain) = self.uv_per_bit {
            if !(gain.is_finite() && gain > 0.0) {
                return Err(Error::invalid(format!("--uv-per-bit is {gain}: give a positive number")));
            }
            let gains = info.uv_per_bit.get_or_insert_with(|| vec![gain; info.channels.len()]);
            if let Some(held) = gains.iter().find(|&&held| !close(gain, held, GAIN_TOLERANCE)) {
                return clash("uv-per-bit", &gain, held);
            }
        }
        match (probe, &self.probe) {
            (Some(probe), Some(path)) => files::within(path, wire(stream, probe, &source)),
            _ => Ok(()),
        }
    }
}

/// Keeps the channels that the probe lists.
fn wire(stream: &mut Stream, file: &ProbeFile, source: &str) -> Result<()> {
    let info = &mut stream.info;
    let index = |column: &usize| {
        info.channels.binary_search(column).map_err(|_| {
            let (stored, neural) = (info.stored_channels, info.channels.len());
            Error::invalid(format!(
                "it lists channel {column}, counting from 0, but {source} has {neural} neural channels in {stored} \
                 columns, and that is not one: check the probe and --channels"
            ))
        })
    };
    let kept: Vec<_> = file.columns.iter().map(index).collect::<Result<_>>()?;
    info.probe = Some(match &info.probe {
        None => {
            // The advice to give --probe has been followed.
            stream.warnings.retain(|warning| !warning.contains("--probe"));
            file.probe.clone()
        }
        Some(held) => {
            let held = held.select(&kept)?;
            if let Some(at) = first_misplaced(&file.probe, &held).filter(|_| file.is_placed) {
                let (column, given, held) = (file.columns[at], file.probe.positions()[at], held.positions()[at]);
                return Err(Error::invalid(format!(
                    "it has channel {column} at {given:?}, but the recording's metadata has it at {held:?}, and no shift \
                     makes the layouts agree: leave --probe out, or open a renamed link to the data file as raw"
                )));
            }
            held
        }
    });
    // One spare column at the end of a raw file is the usual sync channel.
    let sync = usize::from(stream.format == "raw" && file.columns.last() != info.channels.last());
    if info.channels.len() > kept.len() + sync {
        let (listed, all) = (kept.len(), info.channels.len());
        stream.warnings.push(format!("the probe file has {listed} of the {all} channels: the others are left out"));
    }
    for list in [&mut info.uv_per_bit, &mut info.sample_shifts].into_iter().flatten() {
        *list = kept.iter().map(|&at| list[at]).collect();
    }
    info.channels.clone_from(&file.columns);
    // The choice of the user stands above that of the metadata.
    stream.unused.clear();
    Ok(())
}

/// The first channel that is elsewhere in `given`, whose shanks may each have their own origin and be seen from behind.
fn first_misplaced(given: &Probe, held: &Probe) -> Option<usize> {
    let [facing, mirrored] = [1.0, -1.0].map(|side| {
        let mut origins = std::collections::HashMap::new();
        given.positions().iter().zip(held.positions()).zip(held.shanks()).position(|((a, b), shank)| {
            let shift = [side * a[0] - b[0], a[1] - b[1]];
            let origin = origins.entry(shank).or_insert(shift);
            (shift[0] - origin[0]).hypot(shift[1] - origin[1]) > POSITION_TOLERANCE
        })
    });
    Some(facing?.max(mirrored?))
}
