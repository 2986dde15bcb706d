//! The trait for a source of samples, and what a source says about itself.

use std::{fmt, str::FromStr};

use crate::{Error, Probe, Result};

/// The most columns that a recording may store.
pub const MAX_CHANNELS: usize = 65_536;

/// How one stored value is encoded. All are little-endian.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SampleType {
    /// `int16`
    I16,
    /// `uint16`, whose zero is at 32,768.
    U16,
    /// `int32`
    I32,
    /// `float32`
    F32,
}

impl SampleType {
    /// The size of one value.
    pub fn bytes(self) -> usize {
        match self {
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::F32 => 4,
        }
    }
}

/// NumPy's name for the type.
impl fmt::Display for SampleType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::I16 => "int16",
            Self::U16 => "uint16",
            Self::I32 => "int32",
            Self::F32 => "float32",
        })
    }
}

impl FromStr for SampleType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        [Self::I16, Self::U16, Self::I32, Self::F32]
            .into_iter()
            .find(|known| known.to_string().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| Error::invalid(format!("unknown sample type {name:?}: use int16, uint16, int32 or float32")))
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for i16 {}
    impl Sealed for u16 {}
    impl Sealed for i32 {}
    impl Sealed for f32 {}
}

/// The Rust type of a [`SampleType`]. No other type can implement it.
pub trait Sample: sealed::Sealed + bytemuck::Pod + Send + Sync + Into<f64> {
    /// The encoding that this type stands for.
    const TYPE: SampleType;
}

impl Sample for i16 {
    const TYPE: SampleType = SampleType::I16;
}
impl Sample for u16 {
    const TYPE: SampleType = SampleType::U16;
}
impl Sample for i32 {
    const TYPE: SampleType = SampleType::I32;
}
impl Sample for f32 {
    const TYPE: SampleType = SampleType::F32;
}

/// What a recording holds. A frame is one value of every stored column.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct SourceInfo {
    /// Frames per second.
    pub sample_rate: f64,
    /// The number of frames.
    pub samples: u64,
    /// Columns in a frame, sync and auxiliary ones included.
    pub stored_channels: usize,
    /// The encoding of each value.
    pub sample_type: SampleType,
    /// The columns that are neural channels, ascending. The lists below have one entry for each.
    pub channels: Vec<usize>,
    /// Microvolts per stored unit.
    pub uv_per_bit: Option<Vec<f64>>,
    /// Positions and shanks.
    pub probe: Option<Probe>,
    /// How long after the frame's start each channel is sampled, as a fraction of the sampling period.
    pub sample_shifts: Option<Vec<f64>>,
    /// The first frame of every file after the first, where several are joined into one recording.
    pub boundaries: Vec<u64>,
}

impl SourceInfo {
    /// A recording in which every column is neural and nothing else is known.
    ///
    /// Fails on a rate that is not positive, and on no columns or more than [`MAX_CHANNELS`].
    pub fn new(sample_rate: f64, samples: u64, stored_channels: usize, sample_type: SampleType) -> Result<Self> {
        check_rate(sample_rate)?;
        check_columns(stored_channels)?;
        Ok(Self {
            sample_rate,
            samples,
            stored_channels,
            sample_type,
            channels: (0..stored_channels).collect(),
            uv_per_bit: None,
            probe: None,
            sample_shifts: None,
            boundaries: Vec::new(),
        })
    }

    /// The size of one frame.
    pub fn frame_bytes(&self) -> usize {
        self.stored_channels * self.sample_type.bytes()
    }

    /// The length in seconds.
    pub fn seconds(&self) -> f64 {
        self.samples as f64 / self.sample_rate
    }

    /// Checks that the fields agree with each other, after any of them was set by hand.
    pub fn check(&self) -> Result<()> {
        check_rate(self.sample_rate)?;
        check_columns(self.stored_channels)?;
        if !self.channels.is_sorted_by(|a, b| a < b) {
            return Err(Error::invalid("the neural channels must be listed once each, in stored order"));
        }
        if let Some(last) = self.channels.last().filter(|&&last| last >= self.stored_channels) {
            return Err(Error::invalid(format!(
                "channel {last} is listed as neural, but the recording stores only {} channels",
                self.stored_channels
            )));
        }
        let lists = [("gains", &self.uv_per_bit), ("sample shifts", &self.sample_shifts)];
        let lengths = lists.iter().filter_map(|(name, list)| Some((*name, list.as_ref()?.len())));
        for (name, length) in lengths.chain(self.probe.as_ref().map(|probe| ("probe positions", probe.channels()))) {
            if length != self.channels.len() {
                let channels = self.channels.len();
                return Err(Error::invalid(format!("{length} {name} for {channels} neural channels: give one each")));
            }
        }
        match lists.iter().find(|(_, list)| list.iter().flatten().any(|value| !value.is_finite())) {
            Some((name, _)) => Err(Error::invalid(format!("the {name} must be finite numbers"))),
            None => Ok(()),
        }
    }

    /// Checks the arguments of [`Source::read`], and gives the number of frames asked for.
    pub fn check_read(&self, first: u64, bytes: usize) -> Result<usize> {
        let frame = self.frame_bytes();
        if frame == 0 || !bytes.is_multiple_of(frame) {
            return Err(Error::invalid(format!("a read of {bytes} bytes is no multiple of the frame, {frame} bytes")));
        }
        let frames = bytes / frame;
        if first.checked_add(frames as u64).is_none_or(|end| end > self.samples) {
            return Err(Error::invalid(format!(
                "a read of {frames} frames from frame {first} passes the end of the recording, {} frames",
                self.samples
            )));
        }
        Ok(frames)
    }
}

pub(crate) fn check_rate(rate: f64) -> Result<()> {
    if rate.is_finite() && rate > 0.0 {
        return Ok(());
    }
    Err(Error::invalid(format!("the sample rate is {rate}: give a positive number of Hz")))
}

fn check_columns(columns: usize) -> Result<()> {
    if (1..=MAX_CHANNELS).contains(&columns) {
        return Ok(());
    }
    Err(Error::invalid(format!("the channel count is {columns}: it must be from 1 to {MAX_CHANNELS}")))
}

/// A recording that can be read at any position, from many threads at once.
pub trait Source: Send + Sync {
    /// What the recording holds.
    fn info(&self) -> &SourceInfo;

    /// Fills `out` with whole frames from frame `first` on, as stored: interleaved, every column, little-endian.
    ///
    /// Fails where [`SourceInfo::check_read`] does, and never fills only a part. `out` may have any alignment.
    fn read(&self, first: u64, out: &mut [u8]) -> Result<()>;

    /// Fails if the source knows that it holds nothing to sort, as a stream of field potentials does. A sorter asks first.
    fn check_sortable(&self) -> Result<()> {
        Ok(())
    }
}

/// A recording held in memory.
#[derive(Debug, Clone)]
pub struct MemorySource {
    info: SourceInfo,
    bytes: Vec<u8>,
}

impl MemorySource {
    /// Copies interleaved `values`. Fails if they are not whole frames of `channels`.
    pub fn new<T: Sample>(sample_rate: f64, channels: usize, values: &[T]) -> Result<Self> {
        let info = SourceInfo::new(sample_rate, (values.len() / channels.max(1)) as u64, channels, T::TYPE)?;
        info.check_read(0, size_of_val(values))?;
        Ok(Self { info, bytes: bytemuck::cast_slice(values).to_vec() })
    }

    /// The description, to add a probe, gains or sample shifts.
    pub fn info_mut(&mut self) -> &mut SourceInfo {
        &mut self.info
    }
}

impl Source for MemorySource {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn read(&self, first: u64, out: &mut [u8]) -> Result<()> {
        self.info.check_read(first, out.len())?;
        let start = usize::try_from(first).ok().and_then(|first| first.checked_mul(self.info.frame_bytes()));
        let held = start.and_then(|start| self.bytes.get(start..)?.get(..out.len()));
        out.copy_from_slice(held.ok_or_else(|| Error::invalid("the description claims more values than are held"))?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_outside_the_recording_are_refused() {
        let source = MemorySource::new(1e3, 2, &[1i16, 2, 3, 4]).unwrap();
        assert!(source.read(2, &mut [0; 4]).unwrap_err().to_string().contains("passes the end"));
        assert!(source.read(u64::MAX, &mut [0; 4]).is_err());
        assert!(source.read(0, &mut [0; 3]).unwrap_err().to_string().contains("no multiple"));
        assert!(MemorySource::new(1e3, 3, &[1i16, 2, 3, 4]).is_err());
    }

    #[test]
    fn lists_must_match_the_channels() {
        let mut info = SourceInfo::new(1e3, 10, 3, SampleType::I16).unwrap();
        info.uv_per_bit = Some(vec![1.0; 2]);
        assert_eq!(info.check().unwrap_err().to_string(), "2 gains for 3 neural channels: give one each");
    }
}
