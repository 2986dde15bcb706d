//! What the kernels take, with a name for each word in their buffers.
//!
//! An accessor is expanded where it is called, into the one load or store that it holds.

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

use super::{
    BLOCK, RANK,
    templates::{COST, END_RIVAL, END_ROW, ENERGIES, FACTOR_ENERGY, FIRST_RIVAL, FIRST_ROW, MEMBER, PAD, TEMPLATE},
};

/// The values of one slot in [`Slots::spikes`]: amplitude, shift and gain.
pub(super) const SPIKE: usize = 3;

/// The sizes of one call, as [`Plan`](super::Plan) has them.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Sizes {
    pub members: usize,
    pub samples: usize,
    pub positions: usize,
    pub blocks: usize,
    pub reach: usize,
}

/// The prior on a spike, as [`MatchOptions`](super::MatchOptions) gives it; `weight` is one over the spread squared.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Prior {
    pub threshold: f32,
    pub weight: f32,
    pub least: f32,
    pub most: f32,
}

#[cube]
impl Prior {
    /// The best amplitude for a template of `energy` whose dot product with the traces is `score`.
    pub(super) fn amplitude(&self, score: f32, energy: f32) -> f32 {
        clamp((score + self.weight) / (energy + self.weight), self.least, self.most)
    }

    pub(super) fn gain(&self, score: f32, energy: f32, amplitude: f32) -> f32 {
        amplitude * (2.0 * score - amplitude * energy) - self.weight * (amplitude - 1.0) * (amplitude - 1.0)
    }
}

/// The members of a set: where each is in the bank, and which share a channel with it.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Layout {
    pub words: Box<[u32]>,
}

#[cube]
impl Layout {
    pub(super) fn template(&self, member: usize) -> usize {
        self.words[member * MEMBER + TEMPLATE] as usize
    }

    pub(super) fn first_row(&self, member: usize) -> usize {
        self.words[member * MEMBER + FIRST_ROW] as usize
    }

    pub(super) fn end_row(&self, member: usize) -> usize {
        self.words[member * MEMBER + END_ROW] as usize
    }

    pub(super) fn first_rival(&self, member: usize) -> usize {
        self.words[member * MEMBER + FIRST_RIVAL] as usize
    }

    pub(super) fn end_rival(&self, member: usize) -> usize {
        self.words[member * MEMBER + END_RIVAL] as usize
    }

    /// The member at one place from `first_rival` up to `end_rival`.
    pub(super) fn rival(&self, at: usize) -> usize {
        self.words[at] as usize
    }
}

/// The low-rank factors of the bank's templates, which have `len` samples.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Factors {
    pub rows: Box<[u32]>,
    pub spatial: Box<[f32]>,
    pub temporal: Box<[f32]>,
    pub energies: Box<[f32]>,
    #[cube(comptime)]
    pub len: usize,
}

#[cube]
impl Factors {
    pub(super) fn channel(&self, row: usize) -> usize {
        self.rows[row] as usize
    }

    pub(super) fn weight(&self, row: usize, rank: usize) -> f32 {
        self.spatial[row * RANK + rank]
    }

    pub(super) fn tap(&self, template: usize, rank: usize, sample: usize) -> f32 {
        let len = comptime![self.len];
        self.temporal[(template * RANK + rank) * len + sample]
    }

    pub(super) fn energy(&self, template: usize) -> f32 {
        self.energies[template * ENERGIES + FACTOR_ENERGY]
    }

    pub(super) fn cost(&self, template: usize) -> f32 {
        self.energies[template * ENERGIES + COST]
    }
}

/// The bank's templates in full, which have `len` samples.
///
/// `early`, `level` and `late` give a row a sample early, in place and a sample late, at a sample of the window that is
/// widened by one on either side.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Waveforms {
    pub rows: Box<[u32]>,
    pub values: Box<[f32]>,
    pub energies: Box<[f32]>,
    #[cube(comptime)]
    pub len: usize,
}

#[cube]
impl Waveforms {
    pub(super) fn channel(&self, row: usize) -> usize {
        self.rows[row] as usize
    }

    pub(super) fn early(&self, row: usize, sample: usize) -> f32 {
        self.values[self.place(row, sample) + 2]
    }

    pub(super) fn level(&self, row: usize, sample: usize) -> f32 {
        self.values[self.place(row, sample) + 1]
    }

    pub(super) fn late(&self, row: usize, sample: usize) -> f32 {
        self.values[self.place(row, sample)]
    }

    /// At a `lag` of 0, 1 or 2 samples.
    pub(super) fn autocorrelation(&self, template: usize, lag: usize) -> f32 {
        self.energies[template * ENERGIES + lag]
    }

    pub(super) fn cost(&self, template: usize) -> f32 {
        self.energies[template * ENERGIES + COST]
    }

    pub(super) fn place(&self, row: usize, sample: usize) -> usize {
        let stride = comptime![self.len + 2 * PAD];
        row * stride + sample
    }
}

/// What is known of each slot, `[member, block]`.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Slots {
    /// `fits * BLOCK + offset`: how often the slot's spike was fitted, and its place, or its offer's, in the block.
    pub states: Box<[u32]>,
    /// `[slot, SPIKE]`, unwritten until the first fit. An amplitude of 0 is a spike that was taken back.
    pub spikes: Box<[f32]>,
}

#[cube]
impl Slots {
    pub(super) fn state(&self, slot: usize) -> usize {
        self.states[slot] as usize
    }

    pub(super) fn amplitude(&self, slot: usize) -> f32 {
        self.spikes[slot * SPIKE]
    }

    pub(super) fn shift(&self, slot: usize) -> f32 {
        self.spikes[slot * SPIKE + 1]
    }

    pub(super) fn gain(&self, slot: usize) -> f32 {
        self.spikes[slot * SPIKE + 2]
    }

    /// Moves the offer of a slot that was never fitted.
    pub(super) fn set_offset(&mut self, slot: usize, offset: usize) {
        self.states[slot] = offset as u32;
    }

    /// Notes one more fit of a slot that was in `state`.
    pub(super) fn set_fit(&mut self, slot: usize, state: usize, amplitude: f32, shift: f32, gain: f32) {
        self.states[slot] = (state + BLOCK) as u32;
        self.spikes[slot * SPIKE] = amplitude;
        self.spikes[slot * SPIKE + 1] = shift;
        self.spikes[slot * SPIKE + 2] = gain;
    }
}

/// The slots whose offers were taken in the latest round.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Taken {
    /// `[round]`.
    pub counts: Box<[u32]>,
    pub slots: Box<[u32]>,
}

#[cube]
impl Taken {
    pub(super) fn count(&self, round: u32) -> usize {
        self.counts[round as usize] as usize
    }

    pub(super) fn slot(&self, entry: usize) -> usize {
        self.slots[entry] as usize
    }
}
