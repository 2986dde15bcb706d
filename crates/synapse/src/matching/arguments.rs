//! What the kernels take, with a name for each word in their buffers.
//!
//! An accessor is expanded where it is called, into the one load or store that it holds.

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

use super::{
    RANK, WORDS,
    rivals::{END_RIVAL, END_ROW, FIRST_RIVAL, FIRST_ROW, ITSELF, MEMBER, TEMPLATE},
    set::{COST, ENERGIES, FACTOR_ENERGY, PAD, SPATIAL},
};

/// A slot's slack counts this many parts of a standard deviation of its score, up to the most.
const SLACK_PARTS: f32 = 256.0;
const MOST_SLACK: f32 = 65_536.0;

/// A slack or a loss of it, from standard deviations. It is at least 1, so that any loss uses up no slack at all.
#[cube]
pub(super) fn slack_parts(deviations: f32) -> i32 {
    i32::cast_from(clamp(deviations * SLACK_PARTS, 1.0, MOST_SLACK))
}

/// Whether a gain is a number, and not infinite. It asks the bits, since a driver may assume that floats are finite.
#[cube]
pub(super) fn is_finite(gain: f32) -> bool {
    u32::reinterpret(gain) & 0x7F80_0000 != 0x7F80_0000
}

/// The sizes of one call, as [`Plan`](super::Plan) has them. A slot is `block * members + member`.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Sizes {
    pub members: usize,
    pub samples: usize,
    pub positions: usize,
    pub blocks: usize,
    /// The values of a channel in the search's traces.
    pub pitch: usize,
    /// The words of the layout, and so the bounds at each lag.
    pub pairs: usize,
    #[cube(comptime)]
    pub reach: usize,
    #[cube(comptime)]
    pub step: usize,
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

    /// The score at which a template of `energy` gains the threshold and its `cost`.
    pub(super) fn least_score(&self, energy: f32, cost: f32) -> f32 {
        let gain = self.threshold + cost;
        let amplitude = clamp(((gain + self.weight) / (energy + self.weight)).sqrt(), self.least, self.most);
        (gain - self.gain(0.0, energy, amplitude)) / (2.0 * amplitude)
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

    pub(super) fn itself(&self, member: usize) -> usize {
        self.words[member * MEMBER + ITSELF] as usize
    }

    /// The member at one place from `first_rival` up to `end_rival`.
    pub(super) fn rival(&self, at: usize) -> usize {
        self.words[at] as usize
    }
}

/// The low-rank factors of the bank's templates, whose time courses have `taps` values.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Factors {
    pub rows: Box<[u32]>,
    pub spatial: Box<[Vector<f32, Const<SPATIAL>>]>,
    pub courses: Box<[Vector<f32, Const<4>>]>,
    pub energies: Box<[f32]>,
    #[cube(comptime)]
    pub taps: usize,
}

#[cube]
impl Factors {
    pub(super) fn channel(&self, row: usize) -> usize {
        self.rows[row] as usize
    }

    /// Its weight in each factor.
    pub(super) fn weights(&self, row: usize) -> Vector<f32, Const<SPATIAL>> {
        self.spatial[row]
    }

    /// The taps from `4 * quad` on.
    pub(super) fn four_taps(&self, template: usize, rank: usize, quad: usize) -> Vector<f32, Const<4>> {
        let quads = comptime![self.taps / 4];
        self.courses[(template * RANK + rank) * quads + quad]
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
    #[cube(comptime)]
    pub before: usize,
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

/// What is known of each slot.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Slots {
    /// `fits * BLOCK + offset`: how often the slot's spike was fitted, and its place, or its offer's, in the block.
    pub states: Box<[u32]>,
    /// Its row of `spikes`, unwritten until the first fit.
    pub entries: Box<[u32]>,
    /// `[entry, WORDS]`. An amplitude of 0 is a spike that was taken back.
    pub spikes: Box<[u32]>,
}

#[cube]
impl Slots {
    pub(super) fn state(&self, slot: usize) -> usize {
        self.states[slot] as usize
    }

    pub(super) fn set_state(&mut self, slot: usize, state: usize) {
        self.states[slot] = state as u32;
    }

    pub(super) fn amplitude(&self, slot: usize) -> f32 {
        f32::reinterpret(self.spikes[self.entries[slot] as usize * WORDS + 2])
    }

    pub(super) fn shift(&self, slot: usize) -> f32 {
        f32::reinterpret(self.spikes[self.entries[slot] as usize * WORDS + 3])
    }

    /// Gives a slot its row of the spikes.
    pub(super) fn enter(&mut self, slot: usize, entry: u32, sample: usize, member: usize) {
        self.entries[slot] = entry;
        self.spikes[entry as usize * WORDS] = sample as u32;
        self.spikes[entry as usize * WORDS + 1] = member as u32;
    }

    pub(super) fn set_fit(&mut self, slot: usize, amplitude: f32, shift: f32, gain: f32) {
        let first = self.entries[slot] as usize * WORDS;
        self.spikes[first + 2] = u32::reinterpret(amplitude);
        self.spikes[first + 3] = u32::reinterpret(shift);
        self.spikes[first + 4] = u32::reinterpret(gain);
    }
}

/// Where the length of a round's list of taken slots is among the counts of a call.
#[cube]
pub(super) fn taken_count(round: u32) -> usize {
    2 * round as usize
}

/// And that of the searches that its subtractions call for.
#[cube]
pub(super) fn search_count(round: u32) -> usize {
    2 * round as usize + 1
}
