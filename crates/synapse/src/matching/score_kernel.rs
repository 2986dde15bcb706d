//! The search: each template's best offer in each block.

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

use super::{BLOCK, MOST_FITS, RANK, templates::MEMBER};

/// The positions of one lane. It is odd, so that lanes read different banks of shared memory.
const RUN: usize = 9;
pub(super) const LANES: usize = 64;
/// The positions of one cube.
pub(super) const TILE: usize = RUN * LANES;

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

/// One cube renews one member's offers in one tile, if `stale[member, tile]` is this round.
///
/// It mixes the member's channels into `RANK` traces in shared memory and correlates those with the time courses, each
/// lane sliding over `RUN` positions in registers. Neighbouring cubes have the same tile, and so share traces in cache.
/// A slot is `[member, block]`: `states` holds `fits * BLOCK + offset`, and `spikes` `[amplitude, shift, gain]`.
#[cube(launch_unchecked)]
pub(super) fn make_offers<F: Float>(
    traces: &[F],
    layout: &[u32],
    rows: &[u32],
    spatial: &[f32],
    temporal: &[f32],
    energies: &[f32],
    stale: &[u32],
    spikes: &[f32],
    states: &mut [u32],
    offers: &mut [f32],
    prior: &Prior,
    members: usize,
    samples: usize,
    positions: usize,
    round: u32,
    #[comptime] len: usize,
    #[comptime] units: usize,
    #[define(F)] _type: ElemType,
) {
    let taps = comptime![len.next_multiple_of(RUN)];
    let loads = comptime![(TILE + taps).div_ceil(LANES)];
    let stride = comptime![loads * LANES];
    let mut mixed = Shared::<[f32]>::new_slice(comptime![RANK * stride]);
    let mut courses = Shared::<[f32]>::new_slice(comptime![RANK * taps]);
    let mut scores = Shared::<[f32]>::new_slice(TILE);
    let (member, tile, tiles) = (CUBE_POS % members, CUBE_POS / members, positions.div_ceil(TILE));
    if tile < tiles && stale[member * tiles + min(tile, tiles - 1)] == round {
        let (template, first) = (layout[member * MEMBER] as usize, tile * TILE);
        for at in range_stepped(UNIT_POS as usize, comptime![RANK * taps], units) {
            let tap = temporal[(template * RANK + at / taps) * len + min(at % taps, comptime![len - 1])];
            courses[at] = select(at % taps < len, tap, 0.0);
        }
        for lane in range_stepped(UNIT_POS as usize, LANES, units) {
            let mut sums = Array::<f32>::new(comptime![RANK * loads]);
            #[unroll]
            for at in 0..comptime![RANK * loads] {
                sums[at] = 0.0;
            }
            for row in layout[member * MEMBER + 1] as usize..layout[member * MEMBER + 2] as usize {
                let trace = rows[row] as usize * samples;
                let mut weights = Array::<f32>::new(RANK);
                #[unroll]
                for rank in 0..RANK {
                    weights[rank] = spatial[row * RANK + rank];
                }
                #[unroll]
                for load in 0..loads {
                    let value = f32::cast_from(traces[trace + min(first + lane + load * LANES, samples - 1)]);
                    #[unroll]
                    for rank in 0..RANK {
                        sums[rank * loads + load] = fma(weights[rank], value, sums[rank * loads + load]);
                    }
                }
            }
            #[unroll]
            for at in 0..comptime![RANK * loads] {
                mixed[at * LANES + lane] = sums[at];
            }
        }
        sync_cube();
        for lane in range_stepped(UNIT_POS as usize, LANES, units) {
            let mut sums = Array::<f32>::new(RUN);
            let mut values = Array::<f32>::new(comptime![2 * RUN]);
            #[unroll]
            for at in 0..RUN {
                sums[at] = 0.0;
            }
            for rank in 0..RANK {
                let from = rank * stride + lane * RUN;
                #[unroll]
                for at in 0..RUN {
                    values[RUN + at] = mixed[from + at];
                }
                for tap in range_stepped(0usize, taps, RUN) {
                    #[unroll]
                    for at in 0..RUN {
                        values[at] = values[RUN + at];
                        values[RUN + at] = mixed[from + tap + RUN + at];
                    }
                    #[unroll]
                    for step in 0..RUN {
                        let weight = courses[rank * taps + tap + step];
                        #[unroll]
                        for at in 0..RUN {
                            sums[at] = fma(weight, values[step + at], sums[at]);
                        }
                    }
                }
            }
            #[unroll]
            for at in 0..RUN {
                scores[lane * RUN + at] = sums[at];
            }
        }
        sync_cube();
        let energy = energies[template * 4 + 3];
        for from in range_stepped(UNIT_POS as usize * BLOCK, min(TILE, positions - first), comptime![units * BLOCK]) {
            let slot = member * positions.div_ceil(BLOCK) + (first + from) / BLOCK;
            let state = states[slot] as usize;
            let mut gain = 0.0f32;
            if state < BLOCK {
                // The gain rises with the score.
                let mut best = f32::new(-3e38f32);
                let mut offset = 0usize;
                for at in 0..min(BLOCK, positions - first - from) {
                    if scores[from + at] > best && first + from + at > 0 {
                        best = scores[from + at];
                        offset = at;
                    }
                }
                states[slot] = offset as u32;
                if best > -3e38f32 {
                    gain = prior.gain(best, energy, prior.amplitude(best, energy));
                }
            } else if state < MOST_FITS as usize * BLOCK && spikes[slot * 3] != 0.0 {
                let pull = scores[from + state % BLOCK] - prior.weight * (spikes[slot * 3] - 1.0);
                gain = pull * pull / (energy + prior.weight);
            }
            offers[slot] = select(gain > prior.threshold, gain, 0.0);
        }
    }
}
