//! Cutting the recording into chunks with margins, and getting their frames to the device.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
};

use spikecube_core::{Buffer, Element, Staging};
use spikecube_model::SampleType;

use crate::{Error, Result, run::Run};

/// Lengths and margins are multiples of this, so that the operations' blocks fall on the same samples in every chunk.
const GRAIN: usize = 16;

/// A division of the frames to sort. Every chunk's buffer has the same size: an unbroken stretch is mirrored at its ends.
#[derive(Debug, Clone)]
pub(crate) struct Chunks {
    parts: Vec<Part>,
    len: usize,
    margin: usize,
}

/// One unbroken stretch of the recording.
#[derive(Debug, Clone)]
struct Part {
    stretch: Range<u64>,
    /// Those of its frames that are sorted, and the chunks that they make.
    frames: Range<u64>,
    chunks: Range<u64>,
}

impl Chunks {
    /// Each of `stretches` holds frames to sort.
    pub fn new(run: &Run, stretches: &[Range<u64>], seconds: f64, margin: usize) -> Self {
        let sorted = |stretch: &Range<u64>| stretch.start.max(run.range.start)..stretch.end.min(run.range.end);
        let longest = stretches.iter().map(sorted).map(|frames| frames.end - frames.start).fold(1, u64::max);
        let (len, mut count) = (((seconds * run.rate) as u64).clamp(1, longest).next_multiple_of(GRAIN as u64), 0);
        let part = |stretch: &Range<u64>| {
            let (frames, first) = (sorted(stretch), count);
            count += (frames.end - frames.start).div_ceil(len);
            Part { stretch: stretch.clone(), frames, chunks: first..count }
        };
        Self { parts: stretches.iter().map(part).collect(), len: len as usize, margin: margin.next_multiple_of(GRAIN) }
    }

    /// The same frames, in chunks of another length.
    pub fn recut(&self, run: &Run, seconds: f64) -> Self {
        Self::new(run, &self.parts.iter().map(|part| part.stretch.clone()).collect::<Vec<_>>(), seconds, self.margin)
    }

    pub fn count(&self) -> u64 {
        self.parts.last().map_or(0, |part| part.chunks.end)
    }

    /// The samples in a chunk's buffer.
    pub fn samples(&self) -> usize {
        self.len + 2 * self.margin
    }

    fn part(&self, chunk: u64) -> &Part {
        &self.parts[self.parts.partition_point(|part| part.chunks.end <= chunk)]
    }

    /// The frames of the recording that belong to a chunk.
    pub fn frames(&self, chunk: u64) -> Range<u64> {
        let Part { frames, chunks, .. } = self.part(chunk);
        let first = frames.start + (chunk - chunks.start) * self.len as u64;
        first..(first + self.len as u64).min(frames.end)
    }

    /// The chunk that a frame belongs to.
    pub fn of_frame(&self, frame: u64) -> u64 {
        let part = &self.parts[self.parts[1..].partition_point(|part| part.frames.start <= frame)];
        part.chunks.start + (frame - part.frames.start) / self.len as u64
    }

    /// Where a chunk's own frames are in its buffer.
    pub fn own(&self, chunk: u64) -> Range<usize> {
        let frames = self.frames(chunk);
        self.margin..self.margin + (frames.end - frames.start) as usize
    }

    /// The frame of the recording at one of a chunk's own samples.
    pub fn frame(&self, chunk: u64, sample: usize) -> u64 {
        self.frames(chunk).start + (sample - self.margin) as u64
    }

    /// The time of a chunk's middle, from the start of the recording.
    pub fn middle_s(&self, chunk: u64, rate: f64) -> f64 {
        let frames = self.frames(chunk);
        (frames.start + frames.end) as f64 / 2.0 / rate
    }

    /// At most `most` chunks, spread evenly, in order.
    pub fn spread(&self, most: u64) -> Vec<u64> {
        let (count, taken) = (u128::from(self.count()), u128::from(most.clamp(1, self.count())));
        (0..taken).map(|at| ((2 * at + 1) * count / (2 * taken)) as u64).collect()
    }
}

/// The sample of `held` that stands for `sample`, were those mirrored again and again at their ends.
fn mirrored(sample: usize, held: Range<usize>) -> usize {
    let period = (2 * held.len() - 2).max(1);
    let phase = sample.abs_diff(held.start) % period;
    held.start + phase.min(period - phase)
}

/// A chunk as stored, `[sample, column]`, on the device.
pub(crate) enum Frames {
    I16(Buffer<i16, 2>),
    U16(Buffer<u16, 2>),
    I32(Buffer<i32, 2>),
    F32(Buffer<f32, 2>),
}

/// Reads chunks, and keeps some on the device between passes.
pub(crate) struct Reader<'a> {
    run: &'a Run<'a>,
    pub chunks: Chunks,
    kept: Mutex<HashMap<u64, Option<Arc<Frames>>>>,
}

impl<'a> Reader<'a> {
    /// The chunks in `keep` stay on the device once they are read.
    pub fn new(run: &'a Run<'a>, chunks: Chunks, keep: impl IntoIterator<Item = u64>) -> Self {
        Self { run, chunks, kept: Mutex::new(keep.into_iter().map(|chunk| (chunk, None)).collect()) }
    }

    pub fn read(&self, chunk: u64) -> Result<Arc<Frames>> {
        let kept = || self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Some(frames)) = kept().get(&chunk) {
            return Ok(frames.clone());
        }
        let frames = Arc::new(match self.run.source.info().sample_type {
            SampleType::I16 => Frames::I16(self.stage(chunk)?.upload()?),
            SampleType::U16 => Frames::U16(self.stage(chunk)?.upload()?),
            SampleType::I32 => Frames::I32(self.stage(chunk)?.upload()?),
            SampleType::F32 => {
                let mut staging = self.stage(chunk)?;
                self.check_finite(chunk, staging.as_mut_slice())?;
                Frames::F32(staging.upload()?)
            }
            other => return Err(Error::invalid(format!("samples of type {other} cannot be sorted"))),
        });
        kept().entry(chunk).and_modify(|place| *place = Some(frames.clone()));
        Ok(frames)
    }

    /// The frames of the recording in a chunk's buffer, and the sample at which they start.
    fn stored(&self, chunk: u64) -> (Range<u64>, usize) {
        let (first, margin) = (self.chunks.frames(chunk).start, self.chunks.margin as u64);
        let stretch = &self.chunks.part(chunk).stretch;
        let (lead, end) = (margin.min(first - stretch.start), first + self.chunks.samples() as u64 - margin);
        (first - lead..end.min(stretch.end), (margin - lead) as usize)
    }

    fn stage<T: Element>(&self, chunk: u64) -> Result<Staging<T, 2>> {
        let (info, samples) = (self.run.source.info(), self.chunks.samples());
        let mut staging = Staging::new(self.run.device, [samples, info.stored_channels])?;
        let (bytes, frame): (&mut [u8], _) = (bytemuck::cast_slice_mut(staging.as_mut_slice()), info.frame_bytes());
        let (frames, first) = self.stored(chunk);
        let held = (frames.end - frames.start) as usize;
        self.run.source.read(frames.start, &mut bytes[first * frame..(first + held) * frame])?;
        // A mirror makes no step for the filter to ring on.
        for sample in (0..first).chain(first + held..samples) {
            let from = mirrored(sample, first..first + held) * frame;
            bytes.copy_within(from..from + frame, sample * frame);
        }
        Ok(staging)
    }

    /// A filter would spread one value that is not a number over the whole chunk. So one in the frames to sort is an
    /// error, and one in a margin beyond them gives way to its mirror image among them.
    fn check_finite(&self, chunk: u64, values: &mut [f32]) -> Result<()> {
        let (info, (frames, first)) = (self.run.source.info(), self.stored(chunk));
        let (columns, range) = (info.stored_channels, &self.run.range);
        let sample = |frame: u64| first + (frame.clamp(frames.start, frames.end) - frames.start) as usize;
        let inside = sample(range.start)..sample(range.end);
        for at in (0..values.len()).step_by(columns) {
            if values[at..at + columns].iter().fold(true, |finite, value| finite & value.is_finite()) {
                continue;
            }
            let image = mirrored(at / columns, inside.clone());
            for &channel in &info.channels {
                if values[at + channel].is_finite() {
                    continue;
                }
                let (value, frame) = (values[image * columns + channel], frames.start + (image - first) as u64);
                if !value.is_finite() {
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
