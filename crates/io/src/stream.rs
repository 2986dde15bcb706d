//! One file of samples, and what its metadata says of it.

use std::path::{Path, PathBuf};

use spikecube_model::{MAX_CHANNELS, SourceInfo};

use crate::{
    Error, Result, Timeline,
    files::{DataFile, bad},
    mtscomp,
    timing::{Numbered, Part, Timing},
};

/// Rates closer than this, relatively, are the same: a calibrated 30 kHz clock is off by less than 1 Hz.
pub(crate) const RATE_TOLERANCE: f64 = 1e-4;

pub(crate) fn close(a: f64, b: f64, tolerance: f64) -> bool {
    (a - b).abs() <= tolerance * b.abs()
}

/// What the metadata says of the data file's length.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Length {
    Unstated,
    /// The file was never closed, so it may end in the middle of a frame.
    Growing,
    Bytes(u64),
}

#[derive(Debug)]
pub(crate) struct Stream {
    pub format: &'static str,
    pub info: SourceInfo,
    pub data: PathBuf,
    pub offset: u64,
    pub length: Length,
    /// The files that describe it, the main one first.
    pub metadata: Vec<PathBuf>,
    /// Why it cannot be sorted.
    pub refusal: Option<String>,
    /// Whether another program has already corrected the sample shifts.
    pub aligned: bool,
    /// The columns of neural channels that the metadata says not to use.
    pub unused: Vec<usize>,
    /// The probe's serial number, and when the file was begun, as text that sorts by time.
    pub serial: Option<String>,
    pub begun: Option<String>,
    pub timing: Timing,
    /// Where the metadata has the times ready.
    pub timeline: Option<Timeline>,
    pub warnings: Vec<String>,
    pub index: Option<mtscomp::Index>,
    /// `None` where only the metadata is there.
    pub file: Option<DataFile>,
}

impl Stream {
    pub fn new(format: &'static str, info: SourceInfo, data: &Path) -> Self {
        Self {
            format,
            info,
            data: data.into(),
            offset: 0,
            length: Length::Unstated,
            metadata: Vec::new(),
            refusal: None,
            aligned: false,
            unused: Vec::new(),
            serial: None,
            begun: None,
            timing: Timing::default(),
            timeline: None,
            warnings: Vec::new(),
            index: None,
            file: None,
        }
    }

    /// Reads the `.ch` file at `path`.
    pub fn attach(&mut self, path: PathBuf) -> Result<()> {
        let index = mtscomp::Index::read(&path)?;
        let (packed, held) = (layout(&index.info), layout(&self.info));
        if packed != held {
            return Err(bad(&path, format!("it says {packed}, but the .meta says {held}: are they of one recording?")));
        }
        self.metadata.push(path);
        self.index = Some(index);
        Ok(())
    }

    /// Fills `out` with whole frames from frame `first` on. `id` tells this file from others in the `cache`.
    pub fn read(&self, cache: &mtscomp::Cache, id: usize, first: u64, out: &mut [u8]) -> Result<()> {
        let file = self.file.as_ref().ok_or_else(|| self.missing())?;
        match &self.index {
            Some(index) => index.read_frames(file, cache, id, first, out),
            None => file.read(self.offset + first * self.info.frame_bytes() as u64, out),
        }
    }

    pub fn missing(&self) -> Error {
        bad(&self.data, "the data file is missing, and only its metadata is here: copy it to this place")
    }

    /// The time from the start of acquisition to the first frame, on the stream's own clock.
    pub fn start_s(&self) -> Option<f64> {
        self.timing.numbers.first().map(|first| first.sample as f64 / self.info.sample_rate)
    }

    /// The time from the first frame to the end of the last.
    pub fn span_s(&self) -> f64 {
        self.unbroken_parts().last().map_or(0, |last| last.elapsed + last.frames) as f64 / self.info.sample_rate
    }

    /// At least one.
    pub fn unbroken_parts(&self) -> Vec<Part> {
        let numbers = match &self.timing.numbers[..] {
            [] => &[Numbered { frame: 0, sample: 0 }],
            numbers => numbers,
        };
        let ends = numbers[1..].iter().map(|next| next.frame).chain([self.info.samples]);
        let part = |(start, end): (&Numbered, u64)| Part {
            first_frame: start.frame,
            frames: end - start.frame,
            elapsed: start.sample - numbers[0].sample,
        };
        numbers.iter().zip(ends).map(part).collect()
    }

    /// Whether anything tells the number of frames.
    pub fn has_length(&self) -> bool {
        self.file.is_some() || self.index.is_some() || matches!(self.length, Length::Bytes(_))
    }

    /// Sets the number of frames.
    pub fn measure(&mut self) -> Result<()> {
        let (name, frame) = (self.data.display(), self.info.frame_bytes() as u64);
        let bytes = match (&self.index, &self.file, self.length) {
            (Some(index), file, _) => {
                file.as_ref().map(|file| index.check(file)).transpose()?;
                index.info.samples.saturating_mul(frame)
            }
            (None, Some(file), _) => {
                let past = || bad(&file.path, format!("--offset is {}, past its {} bytes", self.offset, file.size));
                let bytes = file.size.checked_sub(self.offset).ok_or_else(past)?;
                if !bytes.is_multiple_of(frame) && self.length != Length::Growing {
                    return Err(bad(&file.path, self.remainder(bytes)));
                }
                bytes
            }
            (None, None, Length::Bytes(bytes)) => bytes,
            (None, None, _) => 0,
        };
        self.info.samples = bytes / frame;
        self.warnings.extend(match self.length {
            _ if self.file.is_none() => Some(format!("{name} is missing: this is what its metadata says")),
            Length::Growing => Some(format!(
                "{name} is still being written, or its run was cut off: the {} frames so far are used",
                self.info.samples
            )),
            Length::Bytes(stated) if stated != bytes => Some(format!(
                "{name} has {bytes} bytes of samples, but fileSizeBytes is {stated}: unless it was cut or joined on \
                 purpose, copy it again"
            )),
            _ => None,
        });
        Ok(())
    }

    /// The message for `bytes` that are no whole number of frames.
    fn remainder(&self, bytes: u64) -> String {
        let (stored, width) = (self.info.stored_channels, self.info.sample_type.bytes());
        let over = bytes % self.info.frame_bytes() as u64;
        let mut fits: Vec<_> =
            (1..=MAX_CHANNELS).filter(|&count| bytes.is_multiple_of((count * width) as u64)).collect();
        fits.sort_by_key(|count| count.abs_diff(stored));
        fits.truncate(8);
        let fits = if fits.is_empty() {
            "no channel count fits".into()
        } else {
            format!("the nearest channel counts that fit are {fits:?}")
        };
        let fix = match self.metadata.first() {
            None => "check --channels, --dtype and --offset".into(),
            Some(path) => {
                format!("if {} is right, copy the file again or cut it to {} bytes", path.display(), bytes - over)
            }
        };
        format!(
            "{bytes} bytes are not whole frames of {}: the remainder is {over} bytes; {fits}; {fix}",
            layout(&self.info)
        )
    }

    /// Checks that `next` can follow this stream in one recording.
    pub fn check_join(&self, next: &Self) -> Result<()> {
        let (a, b) = (&self.info, &next.info);
        let difference = if layout(a) != layout(b) {
            format!("it has {}, not {}", layout(b), layout(a))
        } else if let Some((ours, theirs)) = self.serial.as_ref().zip(next.serial.as_ref()).filter(|(a, b)| a != b) {
            format!("it is of probe {theirs}, not of probe {ours}")
        } else if !close(b.sample_rate, a.sample_rate, RATE_TOLERANCE) {
            format!("its rate is {} Hz, not {} Hz", b.sample_rate, a.sample_rate)
        } else if a.channels != b.channels || a.probe != b.probe {
            "its channels are on other electrodes".into()
        } else if a.uv_per_bit != b.uv_per_bit {
            "its gains differ".into()
        } else if a.sample_shifts != b.sample_shifts || self.aligned != next.aligned {
            "its sample shifts differ".into()
        } else {
            return Ok(());
        };
        Err(bad(&next.data, format!("it cannot be joined to {}: {difference}; sort them apart", self.data.display())))
    }
}

fn layout(info: &SourceInfo) -> String {
    format!("{} channels of {}", info.stored_channels, info.sample_type)
}
