//! The search: each template's best offer in each block.

use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, elem, launch},
};

use super::{BLOCK, LEAD, MIDWAY, MOST_FITS, RANK, arguments::*};

/// The scores of one lane. It is odd, so that lanes read different banks of shared memory.
const RUN: usize = 7;
pub(super) const LANES: usize = 16;
/// The scores of one search, from `LEAD` before its first block. At a step of 2 they span what a spike of 3 ms changes.
pub(super) const SCORED: usize = RUN * LANES;
/// The rows, and the taps, in one turn of a lane's loops.
const ROWS: usize = 2;
const TURN: usize = 8;
/// The most searches of a cube, and the most shared memory that they may take.
const MOST_SEARCHES: usize = 8;
const SHARED_BYTES: usize = 24 << 10;

/// The blocks of one search.
pub(super) fn searched_blocks(step: usize) -> usize {
    (SCORED - 2 * LEAD) * step / BLOCK
}

/// The values of each channel that one search reads.
pub(super) fn loaded(taps: usize) -> usize {
    (SCORED + taps).next_multiple_of(2 * LANES)
}

/// The mixed values of one search. Each starts in the bank of shared memory where the lanes of the one before end.
pub(super) fn mixed_stride(taps: usize) -> usize {
    RANK * loaded(taps) + LANES
}

pub(super) fn searches_in_a_cube(taps: usize) -> usize {
    1 << (SHARED_BYTES / size_of::<f32>() / (mixed_stride(taps) + SCORED)).clamp(1, MOST_SEARCHES).ilog2()
}

/// One unit writes one value of `[channel, pitch]`: every `step`-th sample, from `LEAD` steps before the first.
#[cube(launch)]
fn thin_traces<F: Float>(
    traces: &[F],
    thinned: &mut [f32],
    len: usize,
    pitch: usize,
    samples: usize,
    step: usize,
    #[define(F)] _type: ElemType,
) {
    if ABSOLUTE_POS < len {
        let place = ABSOLUTE_POS % pitch;
        let sample = (max(place, LEAD) - LEAD) * step;
        let value = f32::cast_from(traces[ABSOLUTE_POS / pitch * samples + min(sample, samples - 1)]);
        thinned[ABSOLUTE_POS] = select(place >= LEAD && sample < samples, value, 0.0);
    }
}

/// The search's own copy of the traces. It is small enough to stay in a device's cache.
pub(super) fn thin<F: Real>(queue: &Queue, traces: &Buffer<F, 2>, pitch: usize, step: usize) -> Result<Buffer<f32, 2>> {
    let [channels, samples] = traces.shape();
    let mut thinned = Buffer::empty(traces.device(), [channels, pitch])?;
    let len = thinned.len();
    launch!(queue, thin_traces, queue.elementwise(len), traces, &mut thinned, len, pitch, samples, step, elem::<F>())?;
    Ok(thinned)
}

/// One lane's share of mixing a member's channels into `[RANK, loaded]`, at `mixed[to]`.
#[cube]
fn mix(
    thinned: &[Vector<f32, Const<2>>],
    layout: &Layout,
    factors: &Factors,
    sizes: &Sizes,
    slot: usize,
    lane: usize,
    mixed: &mut [f32],
    to: usize,
) {
    let stride = comptime![loaded(factors.taps)];
    let loads = comptime![stride / 2 / LANES];
    let member = slot % sizes.members;
    let first = slot / sizes.members * comptime![BLOCK / sizes.step / 2] + lane;
    let mut sums = Array::<f32>::new(comptime![RANK * loads * 2]);
    #[unroll]
    for at in 0..comptime![RANK * loads * 2] {
        sums[at] = 0.0;
    }
    let last = layout.end_row(member) - 1;
    // The channels of the next rows are loaded while these are summed. A row past the last is that one, with no weight.
    let mut channels = Array::<usize>::new(ROWS);
    #[unroll]
    for next in 0..ROWS {
        channels[next] = factors.channel(min(layout.first_row(member) + next, last));
    }
    for row in range_stepped(layout.first_row(member), last + 1, ROWS) {
        #[unroll]
        for next in 0..ROWS {
            let trace = channels[next] * (sizes.pitch / 2) + first;
            let pairs = &thinned[trace..trace + comptime![(loads - 1) * LANES + 1]];
            let mut weights = factors.weights(min(row + next, last));
            if comptime![next > 0] {
                weights *= Vector::new(f32::cast_from(row + next <= last));
            }
            channels[next] = factors.channel(min(row + next + ROWS, last));
            #[unroll]
            for load in 0..loads {
                let pair = pairs[comptime![load * LANES]];
                #[unroll]
                for part in 0..comptime![RANK * 2] {
                    let at = comptime![load * RANK * 2 + part];
                    sums[at] = fma(weights.extract(comptime![part / 2]), pair.extract(comptime![part % 2]), sums[at]);
                }
            }
        }
    }
    #[unroll]
    for at in 0..comptime![RANK * loads * 2] {
        mixed[to + 2 * lane + comptime![at / 2 % RANK * stride + at / 2 / RANK * 2 * LANES + at % 2]] = sums[at];
    }
}

/// Correlates a search's `[RANK, loaded]` with a template's time courses at one lane's `RUN` places, in registers.
///
/// `unit` counts the lanes of a cube's searches. Each search has `SCORED + 1` of the `scores`.
#[cube]
pub(super) fn slide(mixed: &[f32], unit: usize, factors: &Factors, template: usize, scores: &mut [f32]) {
    let taps = comptime![factors.taps];
    let from = unit / LANES * comptime![mixed_stride(taps)] + unit % LANES * RUN;
    let to = unit / LANES + unit * RUN;
    let mut sums = Array::<f32>::new(RUN);
    let mut values = Array::<f32>::new(comptime![RUN - 1 + TURN]);
    #[unroll]
    for at in 0..RUN {
        sums[at] = 0.0;
    }
    for rank in 0..RANK {
        let row = from + rank * comptime![loaded(taps)];
        #[unroll]
        for at in 0..comptime![RUN - 1] {
            values[TURN + at] = mixed[row + at];
        }
        for turn in 0..comptime![taps / TURN] {
            #[unroll]
            for at in 0..comptime![RUN - 1] {
                values[at] = values[TURN + at];
            }
            #[unroll]
            for at in comptime![RUN - 1]..comptime![RUN - 1 + TURN] {
                values[at] = mixed[row + turn * TURN + at];
            }
            #[unroll]
            for quad in 0..comptime![TURN / 4] {
                let weights = factors.four_taps(template, rank, turn * comptime![TURN / 4] + quad);
                #[unroll]
                for tap in 0..4usize {
                    #[unroll]
                    for at in 0..RUN {
                        sums[at] = fma(weights.extract(tap), values[comptime![4 * quad + tap + at]], sums[at]);
                    }
                }
            }
        }
    }
    #[unroll]
    for at in 0..RUN {
        scores[to + at] = sums[at];
    }
}

/// The scores at the positions of a search's `block` and at one on either side, from those that [`slide`] made.
#[cube]
pub(super) fn every_score(scores: &[f32], search: usize, block: usize, #[comptime] step: usize) -> Array<f32> {
    let from = search * (SCORED + 1) + block * comptime![BLOCK / step];
    let mut every = Array::<f32>::new(comptime![BLOCK + 2]);
    #[unroll]
    for at in 0..comptime![BLOCK + 2] {
        let below = comptime![(at + LEAD * step - 1) / step];
        if comptime![step == 1 || at % 2 == 1] {
            every[at] = scores[from + below];
        } else {
            let mut sum = 0.0f32;
            #[unroll]
            for pair in 0..LEAD {
                let both = scores[from + comptime![below - pair]] + scores[from + comptime![below + 1 + pair]];
                sum = fma(f32::new(comptime![MIDWAY[pair]]), both, sum);
            }
            every[at] = sum;
        }
    }
    every
}

/// Renews a slot's offer from [`every_score`], and its slack: by how much its scores must change before it has one.
#[cube]
fn renew(
    scores: &Array<f32>,
    slot: usize,
    state: usize,
    template: usize,
    factors: &Factors,
    slots: &mut Slots,
    offers: &mut [f32],
    slack: &mut [i32],
    prior: &Prior,
    sizes: &Sizes,
) {
    let first = slot / sizes.members * BLOCK;
    let energy = factors.energy(template);
    let is_fitted = state >= BLOCK;
    // The gain rises with the score. A fitted spike stays where it is.
    let mut best = f32::new(-3e38f32);
    let mut early = 0.0f32;
    let mut late = 0.0f32;
    let mut offset = 0usize;
    #[unroll]
    for at in 0..BLOCK {
        let is_better = scores[at + 1] > best && first + at > 0 && first + at < sizes.positions;
        let is_chosen = select(is_fitted, state % BLOCK == at, is_better);
        best = select(is_chosen, scores[at + 1], best);
        early = select(is_chosen, scores[at], early);
        late = select(is_chosen, scores[at + 2], late);
        offset = select(is_chosen, at, offset);
    }
    let mut gain = 0.0f32;
    let mut room = f32::new(1e18f32);
    if !is_fitted {
        slots.set_state(slot, offset);
        if best > -3e38f32 {
            let rise = best - early;
            let fall = best - late;
            if min(rise, fall) >= 0.0 && rise + fall > 0.0 {
                best += (rise - fall) * (rise - fall) / (8.0 * (rise + fall));
            }
            gain = prior.gain(best, energy, prior.amplitude(best, energy)) - factors.cost(template);
            room = prior.least_score(energy, factors.cost(template)) - best;
        }
    } else if state < MOST_FITS as usize * BLOCK {
        let amplitude = slots.amplitude(slot);
        if amplitude != 0.0 {
            let pull = best - prior.weight * (amplitude - 1.0);
            gain = pull * pull / (energy + prior.weight);
            room = (prior.threshold * (energy + prior.weight)).sqrt() - pull.abs();
        }
    }
    offers[slot] = select(gain > prior.threshold && is_finite(gain), gain, 0.0);
    slack[slot] = slack_parts(room / max(energy, 1e-18).sqrt());
}

/// The first slot of a search. In the first round the searches cover all slots, and later they are listed.
#[cube]
fn first_slot(listed: &[u32], search: usize, sizes: &Sizes, round: u32) -> usize {
    let blocks = comptime![searched_blocks(sizes.step)];
    let mut slot = search / sizes.members * blocks * sizes.members + search % sizes.members;
    if round > 0 {
        slot = listed[search] as usize;
    }
    slot
}

/// One cube at a time makes `together` searches, each of one member's offers in some blocks, on `LANES` lanes.
///
/// A search mixes the member's channels into `RANK` traces in shared memory, and correlates those with the time courses.
/// Searches that follow each other are at the same time, and so share traces in the cache. Only the slots that have no
/// slack left are renewed. Two searches can cover one slot, but a score does not depend on where its search starts.
#[cube(launch_unchecked)]
pub(super) fn make_offers(
    thinned: &[Vector<f32, Const<2>>],
    layout: &Layout,
    factors: &Factors,
    counts: &[u32],
    listed: &[u32],
    slots: &mut Slots,
    offers: &mut [f32],
    slack: &mut [i32],
    prior: &Prior,
    sizes: &Sizes,
    round: u32,
    #[comptime] together: usize,
    #[comptime] units: usize,
) {
    let step = comptime![sizes.step];
    let blocks = comptime![searched_blocks(step)];
    let stride = comptime![mixed_stride(factors.taps)];
    let mut mixed = Shared::<[f32]>::new_slice(comptime![together * stride]);
    let mut scores = Shared::<[f32]>::new_slice(comptime![together * (SCORED + 1)]);
    let mut searches = sizes.members * sizes.blocks.div_ceil(blocks);
    if round > 0 {
        searches = counts[search_count(round - 1)] as usize;
    }
    for first in range_stepped(CUBE_POS * together, searches, CUBE_COUNT * together) {
        let own = min(together, searches - first);
        for unit in range_stepped(UNIT_POS as usize, own * LANES, units) {
            let slot = first_slot(listed, first + unit / LANES, sizes, round);
            mix(thinned, layout, factors, sizes, slot, unit % LANES, &mut mixed, unit / LANES * stride);
        }
        sync_cube();
        for unit in range_stepped(UNIT_POS as usize, own * LANES, units) {
            let template = layout.template(first_slot(listed, first + unit / LANES, sizes, round) % sizes.members);
            slide(&mixed, unit, factors, template, &mut scores);
        }
        sync_cube();
        for unit in range_stepped(UNIT_POS as usize, comptime![together * blocks], units) {
            let search = unit % together;
            let block = unit / together;
            let slot = first_slot(listed, first + min(search, own - 1), sizes, round) + block * sizes.members;
            if search < own && slot < sizes.blocks * sizes.members {
                let mut state = 0usize;
                let mut is_due = true.runtime();
                if round > 0 {
                    state = slots.state(slot);
                    is_due = slack[slot] <= 0;
                }
                if is_due {
                    let every = every_score(&scores, search, block, step);
                    let template = layout.template(slot % sizes.members);
                    renew(&every, slot, state, template, factors, slots, offers, slack, prior, sizes);
                }
            }
        }
    }
}
