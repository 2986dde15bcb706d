//! The search: each template's best offer in each block.

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

use super::{BLOCK, MOST_FITS, RANK, arguments::*};

/// The positions of one lane. It is odd, so that lanes read different banks of shared memory.
const RUN: usize = 9;
pub(super) const LANES: usize = 64;
/// The positions that one cube scores, from the one before its tile.
const SCORED: usize = RUN * LANES;
/// The positions of its tile: whole blocks, with a score to spare on either side.
pub(super) const TILE: usize = SCORED - BLOCK;

/// One cube renews one member's offers in one tile, if `stale[member, tile]` is this round.
///
/// It mixes the member's channels into `RANK` traces in shared memory and correlates those with the time courses, each
/// lane sliding over `RUN` positions in registers. Neighbouring cubes have the same tile, and so share traces in cache.
#[cube(launch_unchecked)]
pub(super) fn make_offers<F: Float>(
    traces: &[F],
    layout: &Layout,
    factors: &Factors,
    stale: &[u32],
    slots: &mut Slots,
    offers: &mut [f32],
    prior: &Prior,
    sizes: &Sizes,
    round: u32,
    #[comptime] units: usize,
    #[define(F)] _type: ElemType,
) {
    let len = comptime![factors.len];
    let members = sizes.members;
    let samples = sizes.samples;
    let positions = sizes.positions;
    let taps = comptime![len.next_multiple_of(RUN)];
    let loads = comptime![(SCORED + taps).div_ceil(LANES)];
    let stride = comptime![loads * LANES];
    let mut mixed = Shared::<[f32]>::new_slice(comptime![RANK * stride]);
    let mut courses = Shared::<[f32]>::new_slice(comptime![RANK * taps]);
    let mut scores = Shared::<[f32]>::new_slice(SCORED);
    let member = CUBE_POS % members;
    let tile = CUBE_POS / members;
    let tiles = positions.div_ceil(TILE);
    if tile < tiles && stale[member * tiles + min(tile, tiles - 1)] == round {
        let template = layout.template(member);
        let first = tile * TILE;
        for at in range_stepped(UNIT_POS as usize, comptime![RANK * taps], units) {
            let tap = factors.tap(template, at / taps, min(at % taps, comptime![len - 1]));
            courses[at] = select(at % taps < len, tap, 0.0);
        }
        for lane in range_stepped(UNIT_POS as usize, LANES, units) {
            let mut sums = Array::<f32>::new(comptime![RANK * loads]);
            #[unroll]
            for at in 0..comptime![RANK * loads] {
                sums[at] = 0.0;
            }
            for row in layout.first_row(member)..layout.end_row(member) {
                let trace = factors.channel(row) * samples;
                let mut weights = Array::<f32>::new(RANK);
                #[unroll]
                for rank in 0..RANK {
                    weights[rank] = factors.weight(row, rank);
                }
                #[unroll]
                for load in 0..loads {
                    let value = f32::cast_from(traces[trace + clamp(first + lane + load * LANES, 1, samples) - 1]);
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
        let energy = factors.energy(template);
        for from in range_stepped(UNIT_POS as usize * BLOCK, min(TILE, positions - first), comptime![units * BLOCK]) {
            let slot = member * sizes.blocks + (first + from) / BLOCK;
            let state = slots.state(slot);
            let mut gain = 0.0f32;
            if state < BLOCK {
                // The gain rises with the score.
                let mut best = f32::new(-3e38f32);
                let mut offset = 0usize;
                for at in 0..min(BLOCK, positions - first - from) {
                    if scores[from + at + 1] > best && first + from + at > 0 {
                        best = scores[from + at + 1];
                        offset = at;
                    }
                }
                slots.set_offset(slot, offset);
                if best > -3e38f32 {
                    let rise = best - scores[from + offset];
                    let fall = best - scores[from + offset + 2];
                    if min(rise, fall) >= 0.0 && rise + fall > 0.0 {
                        best += (rise - fall) * (rise - fall) / (8.0 * (rise + fall));
                    }
                    gain = prior.gain(best, energy, prior.amplitude(best, energy)) - factors.cost(template);
                }
            } else if state < MOST_FITS as usize * BLOCK && slots.amplitude(slot) != 0.0 {
                let pull = scores[from + state % BLOCK + 1] - prior.weight * (slots.amplitude(slot) - 1.0);
                gain = pull * pull / (energy + prior.weight);
            }
            offers[slot] = select(gain > prior.threshold, gain, 0.0);
        }
    }
}
