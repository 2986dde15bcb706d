//! The most that a spike of one member changes the scores of each rival by, lag by lag.

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

use super::{
    BLOCK, LEAD, RANK,
    arguments::*,
    score_kernel::{LANES, SCORED, every_score, loaded, mixed_stride, searched_blocks, slide},
};

/// The searches that cover every lag at which two members overlap.
pub(super) fn searches_of_a_pair(reach: usize, step: usize) -> usize {
    (2 * reach).div_ceil(searched_blocks(step))
}

/// One lane's share of mixing a spike of `member` with the weights of `rival`, into the zeros of `[RANK, loaded]` at
/// `mixed[to]`. The spike starts `reach` blocks into the traces, and the search `skipped` blocks.
#[cube]
fn mix_spike(
    layout: &Layout,
    factors: &Factors,
    waveforms: &Waveforms,
    member: usize,
    rival: usize,
    skipped: usize,
    lane: usize,
    mixed: &mut [f32],
    to: usize,
    #[comptime] reach: usize,
    #[comptime] step: usize,
) {
    let stride = comptime![loaded(factors.taps)];
    let share = comptime![factors.taps / LANES];
    let mut sums = Array::<f32>::new(comptime![share * RANK]);
    #[unroll]
    for at in 0..comptime![share * RANK] {
        sums[at] = 0.0;
    }
    let end = layout.end_row(member);
    let other_end = layout.end_row(rival);
    let mut own = layout.first_row(member);
    let mut other = layout.first_row(rival);
    while own < end && other < other_end {
        let own_channel = factors.channel(own);
        let other_channel = factors.channel(other);
        if own_channel == other_channel {
            let weights = factors.weights(other);
            #[unroll]
            for at in 0..share {
                // The sample past the last is 0.
                let value = waveforms.level(own, min((at * LANES + lane) * step, comptime![waveforms.len]) + 1);
                #[unroll]
                for rank in 0..RANK {
                    let sum = comptime![at * RANK + rank];
                    sums[sum] = fma(weights.extract(rank), value, sums[sum]);
                }
            }
        }
        own += usize::cast_from(own_channel <= other_channel);
        other += usize::cast_from(other_channel <= own_channel);
    }
    let first = skipped * comptime![BLOCK / step];
    #[unroll]
    for at in 0..share {
        let place = comptime![LEAD + reach * BLOCK / step + at * LANES] + lane;
        if place >= first && place < first + stride {
            #[unroll]
            for rank in 0..RANK {
                mixed[to + rank * stride + place - first] = sums[comptime![at * RANK + rank]];
            }
        }
    }
}

/// One cube searches a lone spike of one member for `together` of its rivals, or stretches of their lags.
///
/// A member has `cubes` cubes. `bounds` is `[2 * reach, pitch]`: for each block of lags from `-reach` on, and beside each
/// rival in the layout, its largest absolute score there, in standard deviations.
#[cube(launch_unchecked)]
pub(super) fn bound_overlaps(
    layout: &Layout,
    factors: &Factors,
    waveforms: &Waveforms,
    bounds: &mut [f32],
    members: usize,
    cubes: usize,
    pitch: usize,
    #[comptime] reach: usize,
    #[comptime] step: usize,
    #[comptime] together: usize,
    #[comptime] units: usize,
) {
    let blocks = comptime![searched_blocks(step)];
    let of_a_pair = comptime![searches_of_a_pair(reach, step)];
    let stride = comptime![mixed_stride(factors.taps)];
    let mut mixed = Shared::<[f32]>::new_slice(comptime![together * stride]);
    let mut scores = Shared::<[f32]>::new_slice(comptime![together * (SCORED + 1)]);
    let member = min(CUBE_POS / cubes, members - 1);
    let first = layout.first_rival(member) * of_a_pair + CUBE_POS % cubes * together;
    let end = layout.end_rival(member) * of_a_pair;
    if CUBE_POS < members * cubes && first < end {
        let own = min(together, end - first);
        for at in range_stepped(UNIT_POS as usize, own * stride, units) {
            mixed[at] = 0.0;
        }
        sync_cube();
        for unit in range_stepped(UNIT_POS as usize, own * LANES, units) {
            let search = first + unit / LANES;
            let rival = layout.rival(search / of_a_pair);
            let skipped = search % of_a_pair * blocks;
            let to = unit / LANES * stride;
            mix_spike(layout, factors, waveforms, member, rival, skipped, unit % LANES, &mut mixed, to, reach, step);
        }
        sync_cube();
        for unit in range_stepped(UNIT_POS as usize, own * LANES, units) {
            let template = layout.template(layout.rival((first + unit / LANES) / of_a_pair));
            slide(&mixed, unit, factors, template, &mut scores);
        }
        sync_cube();
        for unit in range_stepped(UNIT_POS as usize, comptime![together * blocks], units) {
            let search = unit % together;
            let block = unit / together;
            let pair = (first + search) / of_a_pair;
            let lags = (first + search) % of_a_pair * blocks + block;
            if search < own && lags < 2 * reach {
                let every = every_score(&scores, search, block, step);
                let mut largest = 0.0f32;
                #[unroll]
                for at in 0..comptime![BLOCK + 2] {
                    largest = max(largest, every[at].abs());
                }
                let energy = factors.energy(layout.template(layout.rival(pair)));
                bounds[lags * pitch + pair] = largest / max(energy, 1e-18).sqrt();
            }
        }
    }
}
