//! Getting a chunk's frames to the device.

use std::{ops::Range, sync::Arc};

use spikecube_core::{Buffer, Device, Element, Staging};
use spikecube_model::{SampleType, Source};
use spikecube_ops::ingest::Ingest;

use super::{chunks::Chunks, shelf::Shelf};
use crate::{Error, Result};

/// Frames as they are stored, `[sample, column]`, on a device.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "one for each sample type")]
pub enum Frames {
    I16(Buffer<i16, 2>),
    U16(Buffer<u16, 2>),
    I32(Buffer<i32, 2>),
    F32(Buffer<f32, 2>),
}

impl Frames {
    /// The number of frames.
    pub fn samples(&self) -> usize {
        match self {
            Self::I16(frames) => frames.shape()[0],
            Self::U16(frames) => frames.shape()[0],
            Self::I32(frames) => frames.shape()[0],
            Self::F32(frames) => frames.shape()[0],
        }
    }

    /// The `[channel, sample]` traces that `ingest` makes of them. Fails as [`Ingest::apply`] does.
    pub fn ingest(&self, ingest: &Ingest<f32>) -> Result<Buffer<f32, 2>> {
        Ok(match self {
            Self::I16(frames) => ingest.apply(frames),
            Self::U16(frames) => ingest.apply(frames),
            Self::I32(frames) => ingest.apply(frames),
            Self::F32(frames) => ingest.apply(frames),
        }?)
    }
}

/// Some frames of a recording, between two margins.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Chunk {
    /// The frames, margins included.
    pub frames: Arc<Frames>,
    /// The samples of those that are the chunk's own.
    pub own: Range<usize>,
    /// The frame of the recording at the first of its own.
    pub first_frame: u64,
}

impl Chunk {
    /// A chunk of frames from anywhere, such as a recording that is under way.
    pub fn new(frames: Frames, own: Range<usize>, first_frame: u64) -> Self {
        Self { frames: Arc::new(frames), own, first_frame }
    }

    /// The frame of the recording at a sample of the buffer; 0 for one before the recording's start.
    pub fn frame(&self, sample: usize) -> u64 {
        self.place().frame(sample)
    }

    /// The frames of the recording that are its own.
    pub fn span(&self) -> Range<u64> {
        self.place().span()
    }

    pub(crate) fn place(&self) -> Place {
        Place { own: self.own.clone(), first_frame: self.first_frame }
    }

    /// The time of its middle, from the start of the recording.
    pub fn middle_s(&self, sample_rate: f64) -> f64 {
        middle_s(&self.span(), sample_rate)
    }
}

/// Where a [`Chunk`] lies in its recording.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    pub own: Range<usize>,
    first_frame: u64,
}

impl Place {
    pub fn frame(&self, sample: usize) -> u64 {
        (self.first_frame + sample as u64).saturating_sub(self.own.start as u64)
    }

    pub fn span(&self) -> Range<u64> {
        self.first_frame..self.frame(self.own.end)
    }
}

/// The time of the middle of some frames.
pub(crate) fn middle_s(frames: &Range<u64>, sample_rate: f64) -> f64 {
    (frames.start + frames.end) as f64 / 2.0 / sample_rate
}

/// The sample of `held` that stands for `sample`, were those mirrored again and again at their ends.
fn mirrored(sample: usize, held: Range<usize>) -> usize {
    let period = (2 * held.len() - 2).max(1);
    let phase = sample.abs_diff(held.start) % period;
    held.start + phase.min(period - phase)
}

/// The frames of the recording that are in a chunk's buffer.
struct Held {
    frames: Range<u64>,
    /// The sample at which they start.
    first: usize,
}

/// Reads chunks, from any thread, and keeps some on the device between passes.
pub struct Reader<'a> {
    source: &'a dyn Source,
    device: &'a Device,
    chunks: Chunks,
    /// The chunks that stay on the device once they are read.
    pub(super) kept: Shelf<Frames>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(source: &'a dyn Source, device: &'a Device, chunks: Chunks) -> Self {
        Self { source, device, chunks, kept: Shelf::default() }
    }

    pub(super) fn source(&self) -> &'a dyn Source {
        self.source
    }

    pub(super) fn device(&self) -> &'a Device {
        self.device
    }

    pub(super) fn chunks(&self) -> &Chunks {
        &self.chunks
    }

    /// Fails on a chunk past the last, a read that fails, and a sample that is not finite.
    pub fn read(&self, chunk: u64) -> Result<Chunk> {
        if chunk >= self.chunks.count() {
            return Err(Error::invalid(format!("there are {} chunks, and so no chunk {chunk}", self.chunks.count())));
        }
        let frames = self.kept.get(chunk).map_or_else(|| self.upload(chunk).map(Arc::new), Ok)?;
        self.kept.put(chunk, &frames);
        let span = self.chunks.frames(chunk);
        let margin = self.chunks.margin();
        Ok(Chunk { frames, own: margin..margin + (span.end - span.start) as usize, first_frame: span.start })
    }

    fn upload(&self, chunk: u64) -> Result<Frames> {
        Ok(match self.source.info().sample_type {
            SampleType::I16 => Frames::I16(self.stage(chunk)?.upload()?),
            SampleType::U16 => Frames::U16(self.stage(chunk)?.upload()?),
            SampleType::I32 => Frames::I32(self.stage(chunk)?.upload()?),
            SampleType::F32 => {
                let mut staging = self.stage(chunk)?;
                self.check_finite(chunk, staging.as_mut_slice())?;
                Frames::F32(staging.upload()?)
            }
            other => return Err(Error::invalid(format!("samples of type {other} cannot be sorted"))),
        })
    }

    fn held(&self, chunk: u64) -> Held {
        let start = self.chunks.frames(chunk).start;
        let margin = self.chunks.margin() as u64;
        let stretch = self.chunks.stretch(chunk);
        let lead = margin.min(start - stretch.start);
        let end = start + self.chunks.samples() as u64 - margin;
        Held { frames: start - lead..end.min(stretch.end), first: (margin - lead) as usize }
    }

    fn stage<T: Element>(&self, chunk: u64) -> Result<Staging<T, 2>> {
        let info = self.source.info();
        let samples = self.chunks.samples();
        let frame = info.frame_bytes();
        let mut staging = Staging::new(self.device, [samples, info.stored_channels])?;
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(staging.as_mut_slice());
        let Held { frames, first } = self.held(chunk);
        let end = first + (frames.end - frames.start) as usize;
        self.source.read(frames.start, &mut bytes[first * frame..end * frame])?;
        // A mirror makes no step for the filter to ring on.
        for sample in (0..first).chain(end..samples) {
            let from = mirrored(sample, first..end) * frame;
            bytes.copy_within(from..from + frame, sample * frame);
        }
        Ok(staging)
    }

    /// A filter would spread one value that is not a number over the whole chunk. So one in the frames to sort is an
    /// error, and one in a margin beyond them gives way to its mirror image among them.
    fn check_finite(&self, chunk: u64, values: &mut [f32]) -> Result<()> {
        let info = self.source.info();
        let columns = info.stored_channels;
        let Held { frames, first } = self.held(chunk);
        let sample = |frame: u64| first + (frame.clamp(frames.start, frames.end) - frames.start) as usize;
        let inside = sample(self.chunks.range().start)..sample(self.chunks.range().end);
        for at in (0..values.len()).step_by(columns) {
            if values[at..at + columns].iter().fold(true, |finite, value| finite & value.is_finite()) {
                continue;
            }
            let image = mirrored(at / columns, inside.clone());
            for &channel in &info.channels {
                if values[at + channel].is_finite() {
                    continue;
                }
                let value = values[image * columns + channel];
                if !value.is_finite() {
                    let frame = frames.start + (image - first) as u64;
                    return Err(Error::invalid(format!(
                        "channel {channel} is {value} at sample {frame}: replace such values, sort a stretch without them, \
                         or leave the channel out of the probe file"
                    )));
                }
                values[at + channel] = value;
            }
        }
        Ok(())
    }
}
