//! The noise of each channel, a few tens of milliseconds at a time.

use std::ops::Range;

use spikecube_base::median;
use spikecube_core::Buffer;
use spikecube_ops::stats::{lower_quartiles, mean_squares};

use crate::Result;

/// Power is measured in cells about as long as a spike, of a multiple of this many samples.
const CELL_MS: f64 = 1.0;
const CELL_GRAIN: usize = 8;
/// Along the first component of the basis, noise changes this many times more slowly.
const SLOWER: usize = 3;
/// The noise floor is the lower quartile of the power of this many cells, which the spikes among them hardly raise.
pub(crate) const BLOCK_CELLS: usize = 32;
/// A channel is disturbed if one block has this multiple of its usual power, or its blocks have this one on average.
/// By chance a block's varies by a tenth.
pub(crate) const LOUD_BLOCK: f32 = 2.0;
pub(crate) const LOUD_CHUNK: f32 = 1.4;
/// Under this share of its usual power, only rounding is left.
const FLAT: f32 = 1e-3;
/// Under this share, both outright and beside the other channels', it has lost its connection.
const QUIET: f32 = 1.0 / 16.0;
/// Over this multiple beside the others it has failed, if at most one channel in this many has.
const FAILED: f32 = 16.0;
const FEW_FAILED: usize = 10;

/// Measures power in cells of one length.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Meter {
    pub cell: usize,
}

impl Meter {
    pub fn new(sample_rate: f64) -> Self {
        let grains = (CELL_MS * sample_rate / 1e3 / CELL_GRAIN as f64).round().max(1.0);
        Self { cell: grains as usize * CELL_GRAIN }
    }

    /// For traces that were filtered by the first component.
    pub fn slower(self) -> Self {
        Self { cell: self.cell * SLOWER }
    }

    /// `[channel, cell]`.
    pub fn powers(self, traces: &Buffer<f32, 2>) -> Result<Buffer<f32, 2>> {
        Ok(mean_squares(traces, self.cell)?)
    }

    /// The noise floor of each block of `powers`.
    pub fn floors_of(self, powers: &Buffer<f32, 2>) -> Result<Levels> {
        let floors = lower_quartiles(powers, BLOCK_CELLS)?;
        let [channels, blocks] = floors.shape();
        Ok(Levels { channels, blocks, block: self.cell * BLOCK_CELLS, values: floors.to_vec()? })
    }

    pub fn floors(self, traces: &Buffer<f32, 2>) -> Result<Levels> {
        self.floors_of(&self.powers(traces)?)
    }
}

/// A power for each channel and block of a chunk.
#[derive(Debug, Clone)]
pub(crate) struct Levels {
    channels: usize,
    blocks: usize,
    /// The samples of a block.
    block: usize,
    values: Vec<f32>,
}

impl Levels {
    /// The same as multiples of each channel's `usual` floor; 1 where it has none, and in blocks that were blanked.
    pub fn relative(mut self, usual: &[f32], blanked: &[Range<usize>]) -> Self {
        for (row, &usual) in self.values.chunks_mut(self.blocks.max(1)).zip(usual) {
            row.iter_mut().for_each(|value| *value = if usual > 0.0 { *value / usual } else { 1.0 });
            for stretch in blanked {
                let end = stretch.end.div_ceil(self.block).min(self.blocks);
                // The last block reaches back into the one before.
                let end = if end + 1 == self.blocks { self.blocks } else { end };
                row[(stretch.start / self.block).min(end.saturating_sub(1))..end].fill(1.0);
            }
        }
        self
    }

    pub fn of(&self, channel: usize) -> &[f32] {
        &self.values[channel * self.blocks..][..self.blocks]
    }

    /// The same of the blocks whose middles are among some samples, or of the nearest.
    pub fn within(&self, samples: &Range<usize>) -> Self {
        let [first, end] = [samples.start, samples.end].map(|sample| (sample + self.block / 2) / self.block);
        let end = end.max(first + 1).min(self.blocks);
        let first = first.min(end.saturating_sub(1));
        let values = (0..self.channels).flat_map(|channel| &self.of(channel)[first..end]).copied().collect();
        Self { blocks: end - first, values, ..*self }
    }

    /// Each channel's median.
    pub fn typical(&self) -> Vec<f32> {
        (0..self.channels).map(|channel| median(self.of(channel).iter().copied()).unwrap_or(0.0) as f32).collect()
    }

    pub fn mean(&self, channel: usize) -> f32 {
        if self.blocks == 0 { 1.0 } else { self.of(channel).iter().sum::<f32>() / self.blocks as f32 }
    }

    pub fn peak(&self, channel: usize) -> f32 {
        self.of(channel).iter().copied().fold(1.0, f32::max)
    }

    /// The largest of the block that a sample is in and the two beside it, which a bout may have reached into.
    pub fn around(&self, channel: usize, sample: usize) -> f32 {
        let near = self.of(channel).iter().skip((sample / self.block).saturating_sub(1));
        near.take(3).copied().fold(1.0, f32::max)
    }

    pub fn is_loud(&self, channel: usize) -> bool {
        self.peak(channel) > LOUD_BLOCK || self.mean(channel) > LOUD_CHUNK
    }

    /// The few channels that have failed amid sound ones. What they hold of a spike cannot be trusted, as their gain may
    /// have changed too.
    pub fn failed(&self) -> Vec<usize> {
        let common = median((0..self.channels).map(|channel| self.mean(channel))).unwrap_or(1.0).max(1.0) as f32;
        let failed: Vec<usize> = (0..self.channels).filter(|&channel| self.mean(channel) > FAILED * common).collect();
        if failed.len() <= self.channels.div_ceil(FEW_FAILED) { failed } else { Vec::new() }
    }

    /// The channels that hold no signal in some block.
    pub fn flat(&self) -> Vec<usize> {
        let common = |block: usize| median((0..self.channels).map(|channel| self.of(channel)[block])).unwrap_or(1.0);
        let is_flat = |(block, &own): (usize, &f32)| own < FLAT || own < QUIET && own < QUIET * common(block) as f32;
        (0..self.channels).filter(|&channel| self.of(channel).iter().enumerate().any(is_flat)).collect()
    }
}
