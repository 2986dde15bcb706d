//! Choosing the offers that no rival beats.

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

use super::arguments::*;

/// The slots of one cube.
pub(super) const GROUP: usize = 1024;
/// The offers that a unit loads at once, to hide their latency.
const BATCH: usize = 4;
/// Most offers lose to one of this many rivals, which lie beside them in the set.
const BESIDE: usize = 16;
/// The units that share out all the rivals of an offer.
const SHARERS: usize = 64;

/// Whether `rival` has a better offer than a slot's, within `reach` blocks of it.
#[cube]
fn beats(offers: &[f32], rival: usize, slot: usize, sizes: &Sizes, #[comptime] reach: usize) -> bool {
    let member = slot % sizes.members;
    let block = slot / sizes.members;
    let own = offers[slot];
    let mut best = 0.0f32;
    let mut best_earlier = 0.0f32;
    #[unroll]
    for at in 0..comptime![2 * reach + 1] {
        let offer = offers[min(max(block + at, reach) - reach, sizes.blocks - 1) * sizes.members + rival];
        best = max(best, offer);
        if comptime![at < reach] {
            best_earlier = max(best_earlier, select(block > 0, offer, 0.0));
        }
    }
    best > own || best == own && (rival < member || rival == member && best_earlier == own)
}

/// One cube lists in `taken` the offers among `GROUP` slots that no rival within reach beats.
///
/// The list's order varies from run to run, but its spikes share no sample, so the result does not.
#[cube(launch_unchecked)]
pub(super) fn take_offers(
    offers: &[f32],
    layout: &Layout,
    counts: &mut [Atomic<u32>],
    taken: &mut [u32],
    sizes: &Sizes,
    round: u32,
    #[comptime] units: usize,
) {
    // The slots that have an offer, and those of them that the rivals beside them do not beat.
    let lengths = Shared::<[Atomic<u32>]>::new_slice(2usize);
    let mut offering = Shared::<[u32]>::new_slice(GROUP);
    let mut leading = Shared::<[u32]>::new_slice(GROUP);
    let beaten = Shared::<[Atomic<u32>]>::new_slice(GROUP);
    let unit = UNIT_POS as usize;
    let first = CUBE_POS * GROUP;
    if unit == 0 {
        lengths[0].store(0u32);
        lengths[1].store(0u32);
    }
    sync_cube();
    let end = min(first + GROUP, sizes.blocks * sizes.members);
    for from in range_stepped(first + unit, end, comptime![units * BATCH]) {
        let mut gains = Array::<f32>::new(BATCH);
        #[unroll]
        for at in 0..BATCH {
            gains[at] = offers[min(from + at * units, end - 1)];
        }
        #[unroll]
        for at in 0..BATCH {
            if gains[at] > 0.0 && from + at * units < end {
                offering[lengths[0].fetch_add(1) as usize] = (from + at * units) as u32;
            }
        }
    }
    sync_cube();
    for entry in range_stepped(unit, lengths[0].load() as usize, units) {
        let slot = offering[entry] as usize;
        let member = slot % sizes.members;
        let from = max(layout.itself(member), layout.first_rival(member) + BESIDE / 2) - BESIDE / 2;
        let last = layout.end_rival(member) - 1;
        let mut losses = 0u32;
        #[unroll]
        for at in 0..BESIDE {
            losses += u32::cast_from(beats(offers, layout.rival(min(from + at, last)), slot, sizes, 0usize));
        }
        if losses == 0 {
            let place = lengths[1].fetch_add(1) as usize;
            leading[place] = slot as u32;
            beaten[place].store(0u32);
        }
    }
    sync_cube();
    let leaders = lengths[1].load() as usize;
    for share in range_stepped(unit, leaders * SHARERS, units) {
        let slot = leading[share / SHARERS] as usize;
        let member = slot % sizes.members;
        for at in range_stepped(layout.first_rival(member) + share % SHARERS, layout.end_rival(member), SHARERS) {
            if beats(offers, layout.rival(at), slot, sizes, comptime![sizes.reach]) {
                beaten[share / SHARERS].store(1u32);
            }
        }
    }
    sync_cube();
    for entry in range_stepped(unit, leaders, units) {
        if beaten[entry].load() == 0 {
            taken[counts[taken_count(round)].fetch_add(1) as usize] = leading[entry];
        }
    }
}
