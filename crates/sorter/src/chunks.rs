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

/// A division of the frames to sort. Every chunk's buffer has the same size: the recording is mirrored at its ends.
#[derive(Debug, Clone)]
pub(crate) struct Chunks {
    range: Range<u64>,
    len: usize,
    pub margin: usize,
}

impl Chunks {
    pub fn new(run: &Run, seconds: f64, margin: usize) -> Self {
        let len = ((seconds * run.rate) as u64).clamp(1, run.range.end - run.range.start) as usize;
        Self { range: run.range.clone(), len: len.next_multiple_of(GRAIN), margin: margin.next_multiple_of(GRAIN) }
    }

    pub fn count(&self) -> u64 {
        (self.range.end - self.range.start).div_ceil(self.len as u64)
    }

    /// The samples in a chunk's buffer.
    pub fn samples(&self) -> usize {
        self.len + 2 * self.margin
    }

    /// The frames of the recording that belong to a chunk.
    pub fn frames(&self, chunk: u64) -> Range<u64> {
        let first = self.range.start + chunk * self.len as u64;
        first..(first + self.len as u64).min(self.range.end)
    }

    /// The chunk that a frame belongs to.
    pub fn of_frame(&self, frame: u64) -> u64 {
        (frame - self.range.start) / self.len as u64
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
        let end = (first + self.chunks.samples() as u64 - margin).min(self.run.source.info().samples);
        (first.saturating_sub(margin)..end, margin.saturating_sub(first) as usize)
    }

    fn stage<T: Element>(&self, chunk: u64) -> Result<Staging<T, 2>> {
        let (info, samples) = (self.run.source.info(), self.chunks.samples());
        let mut staging = Staging::new(self.run.device, [samples, info.stored_channels])?;
        let (bytes, frame): (&mut [u8], _) = (bytemuck::cast_slice_mut(staging.as_mut_slice()), info.frame_bytes());
        let (frames, first) = self.stored(chunk);
        let held = (frames.end - frames.start) as usize;
        self.run.source.read(frames.start, &mut bytes[first * frame..(first + held) * frame])?;
        // A mirror makes no step for the filter to ring on.
        let period = (2 * held - 2).max(1);
        for sample in (0..first).chain(first + held..samples) {
            let phase = sample.abs_diff(first) % period;
            let from = (first + phase.min(period - phase)) * frame;
            bytes.copy_within(from..from + frame, sample * frame);
        }
        Ok(staging)
    }

    /// A filter would spread one value that is not a number over the whole chunk. So one in the frames to sort is an
    /// error, and one in a margin beyond them gives way to its channel's value in the nearest of them.
    fn check_finite(&self, chunk: u64, values: &mut [f32]) -> Result<()> {
        let (info, (frames, first)) = (self.run.source.info(), self.stored(chunk));
        let (columns, range) = (info.stored_channels, &self.chunks.range);
        let inside = frames.start.max(range.start)..frames.end.min(range.end);
        let start = |frame: u64| (first + (frame - frames.start) as usize) * columns;
        for at in (0..values.len()).step_by(columns) {
            if values[at..at + columns].iter().fold(true, |finite, value| finite & value.is_finite()) {
                continue;
            }
            let nearest = at.clamp(start(inside.start), start(inside.end - 1));
            for &channel in &info.channels {
                if values[at + channel].is_finite() {
                    continue;
                }
                let (value, frame) = (values[nearest + channel], frames.start + (nearest / columns - first) as u64);
                if !value.is_finite() {
                    return Err(Error::invalid(format!(
                        "channel {channel} is {value} at sample {frame}: replace such values, or sort a stretch without them"
                    )));
                }
                values[at + channel] = value;
            }
        }
        Ok(())
    }
}
