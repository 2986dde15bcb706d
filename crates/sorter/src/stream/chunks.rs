//! Cutting a recording into chunks with margins.

use std::ops::Range;

use rand::{RngCore, SeedableRng};
use rand_pcg::Pcg64Mcg;

/// Lengths and margins are multiples of this, so that the operations' blocks fall on the same samples in every chunk.
pub(crate) const GRAIN: usize = 16;

/// A division of some frames. Every chunk's buffer has the same size: an unbroken stretch is mirrored at its ends.
#[derive(Debug, Clone)]
pub struct Chunks {
    range: Range<u64>,
    parts: Vec<Part>,
    len: usize,
    margin: usize,
}

/// One unbroken stretch of the recording.
#[derive(Debug, Clone)]
struct Part {
    stretch: Range<u64>,
    /// Those of its frames that are streamed, and the chunks that they make.
    frames: Range<u64>,
    chunks: Range<u64>,
}

impl Chunks {
    /// Each of `stretches` holds frames of `range`.
    pub(super) fn new(range: Range<u64>, stretches: &[Range<u64>], len: u64, margin: usize) -> Self {
        let streamed = |stretch: &Range<u64>| stretch.start.max(range.start)..stretch.end.min(range.end);
        let longest = stretches.iter().map(streamed).map(|frames| frames.end - frames.start).fold(1, u64::max);
        let len = len.clamp(1, longest).next_multiple_of(GRAIN as u64);
        let mut count = 0;
        let part = |stretch: &Range<u64>| {
            let frames = streamed(stretch);
            let first = count;
            count += (frames.end - frames.start).div_ceil(len);
            Part { stretch: stretch.clone(), frames, chunks: first..count }
        };
        let parts = stretches.iter().map(part).collect();
        Self { range, parts, len: len as usize, margin: margin.next_multiple_of(GRAIN) }
    }

    /// The same frames, in chunks of another length.
    pub(super) fn recut(&self, len: u64) -> Self {
        let stretches: Vec<_> = self.parts.iter().map(|part| part.stretch.clone()).collect();
        Self::new(self.range(), &stretches, len, self.margin)
    }

    /// The frames that are divided.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// The number of chunks, at least 1.
    pub fn count(&self) -> u64 {
        self.parts.last().map_or(0, |part| part.chunks.end)
    }

    /// The samples in a chunk's buffer.
    pub fn samples(&self) -> usize {
        self.len + 2 * self.margin
    }

    /// The samples on either side of a chunk's own.
    pub fn margin(&self) -> usize {
        self.margin
    }

    fn part(&self, chunk: u64) -> &Part {
        &self.parts[self.parts[1..].partition_point(|part| part.chunks.start <= chunk)]
    }

    /// The unbroken stretch of the recording that a chunk is in.
    pub(super) fn stretch(&self, chunk: u64) -> &Range<u64> {
        &self.part(chunk).stretch
    }

    /// The frames of the recording that belong to a chunk; none for one past the last.
    pub fn frames(&self, chunk: u64) -> Range<u64> {
        let Part { frames, chunks, .. } = self.part(chunk);
        let first = (frames.start + (chunk.min(chunks.end) - chunks.start) * self.len as u64).min(frames.end);
        first..(first + self.len as u64).min(frames.end)
    }

    /// The chunk that a frame belongs to; the nearest, for one outside them all.
    pub fn of_frame(&self, frame: u64) -> u64 {
        let part = &self.parts[self.parts[1..].partition_point(|part| part.frames.start <= frame)];
        (part.chunks.start + frame.saturating_sub(part.frames.start) / self.len as u64).min(part.chunks.end - 1)
    }

    /// Every chunk, in order.
    pub fn all(&self) -> Vec<u64> {
        (0..self.count()).collect()
    }

    /// At most `most` chunks, in order: one from each of as many equal parts, drawn from a fixed seed. An even spacing could
    /// keep step with an experiment's trials, and miss them all.
    pub fn sample(&self, most: u64) -> Vec<u64> {
        let taken = most.clamp(1, self.count());
        let edge = |part: u64| (u128::from(part) * u128::from(self.count()) / u128::from(taken)) as u64;
        let mut random = Pcg64Mcg::seed_from_u64(0);
        (0..taken).map(|part| edge(part) + random.next_u64() % (edge(part + 1) - edge(part))).collect()
    }
}
