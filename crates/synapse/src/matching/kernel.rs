//! The pursuit on a device: three launches a round, and no wait on the host.

use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cube_sum, cubecl, cubecl::prelude::*, elem, launch},
};

use super::{
    BLOCK, MatchOptions, Matches, Plan, TemplateSet,
    score_kernel::{LANES, Prior, PriorLaunch, TILE, make_offers},
    templates::{MEMBER, PAD},
};

/// One unit lists its slot in `taken` if it has an offer and no rival within `reach` blocks has a better one.
///
/// The list's order varies from run to run, but its spikes share no sample, so the result does not.
#[cube(launch_unchecked)]
fn take_offers(
    offers: &[f32],
    layout: &[u32],
    counts: &mut [Atomic<u32>],
    taken: &mut [u32],
    members: usize,
    blocks: usize,
    reach: usize,
    round: u32,
) {
    if ABSOLUTE_POS < members * blocks {
        let own = offers[ABSOLUTE_POS];
        if own > 0.0 {
            let (member, block) = (ABSOLUTE_POS / blocks, ABSOLUTE_POS % blocks);
            let mut beaten = false;
            for at in layout[member * MEMBER + 3] as usize..layout[member * MEMBER + 4] as usize {
                let row = layout[at] as usize * blocks;
                for slot in row + max(block, reach) - reach..row + min(block + reach + 1, blocks) {
                    let offer = offers[slot];
                    beaten = beaten || offer > own || offer == own && slot < ABSOLUTE_POS;
                }
                if beaten {
                    break;
                }
            }
            if !beaten {
                taken[counts[round as usize].fetch_add(1) as usize] = ABSOLUTE_POS as u32;
            }
        }
    }
}

/// One cube at a time fits each taken slot's spike, subtracts the change, and marks its rivals' tiles stale.
///
/// A template `s` samples late is the parabola through itself a sample early, in place and a sample late. So three dot
/// products and the template's autocorrelation give the shift and the amplitude. The cubes of a launch step through
/// the list, whose length only the device knows.
#[cube(launch_unchecked)]
fn fit_and_subtract<F: Float>(
    traces: &mut [F],
    layout: &[u32],
    rows: &[u32],
    waveforms: &[f32],
    energies: &[f32],
    counts: &[u32],
    taken: &[u32],
    states: &mut [u32],
    spikes: &mut [f32],
    stale: &mut [u32],
    prior: &Prior,
    samples: usize,
    positions: usize,
    reach: usize,
    round: u32,
    #[comptime] len: usize,
    #[comptime] units: usize,
    #[define(F)] _type: ElemType,
) {
    let (span, stride) = (comptime![len + 2], comptime![len + 2 * PAD]);
    let (blocks, tiles) = (positions.div_ceil(BLOCK), positions.div_ceil(TILE));
    let mut scratch = Shared::<[f32]>::new_slice(units);
    for entry in range_stepped(CUBE_POS, counts[round as usize] as usize, CUBE_COUNT) {
        let slot = taken[entry] as usize;
        let (member, block, state) = (slot / blocks, slot % blocks, states[slot] as usize);
        let (first, first_row) = (block * BLOCK + state % BLOCK - 1, layout[member * MEMBER + 1] as usize);
        let values = (layout[member * MEMBER + 2] as usize - first_row) * span;
        let refit = state >= BLOCK;
        let (was, then) = (select(refit, spikes[slot * 3], 0.0), select(refit, spikes[slot * 3 + 1], 0.0));

        let mut early = 0.0f32;
        let mut level = 0.0f32;
        let mut late = 0.0f32;
        for at in range_stepped(UNIT_POS as usize, values, units) {
            let row = first_row + at / span;
            let value = f32::cast_from(traces[rows[row] as usize * samples + first + at % span]);
            early += value * waveforms[row * stride + at % span + 2];
            level += value * waveforms[row * stride + at % span + 1];
            late += value * waveforms[row * stride + at % span];
        }
        let lags = layout[member * MEMBER] as usize * 4;
        let (r0, r1, r2) = (energies[lags], energies[lags + 1], energies[lags + 2]);
        let (o0, o1, o2) =
            (was * then * (then - 1.0) / 2.0, was * (1.0 - then * then), was * then * (then + 1.0) / 2.0);
        let s0 = cube_sum::<f32>(early, &mut scratch, units) + o0 * r0 + o1 * r1 + o2 * r2;
        let s1 = cube_sum::<f32>(level, &mut scratch, units) + o0 * r1 + o1 * r0 + o2 * r1;
        let s2 = cube_sum::<f32>(late, &mut scratch, units) + o0 * r2 + o1 * r1 + o2 * r0;

        let bend = s0 - 2.0 * s1 + s2;
        let mut shift = 0.0f32;
        if bend < 0.0 {
            shift = clamp((s0 - s2) / (2.0 * bend), -0.5, 0.5);
        }
        let (w0, w1, w2) = (shift * (shift - 1.0) / 2.0, 1.0 - shift * shift, shift * (shift + 1.0) / 2.0);
        let score = w0 * s0 + w1 * s1 + w2 * s2;
        let energy = (w0 * w0 + w1 * w1 + w2 * w2) * r0 + 2.0 * (w1 * (w0 + w2) * r1 + w0 * w2 * r2);
        let best = prior.amplitude(score, energy);
        let gain = prior.gain(score, energy, best);
        let amplitude = select(refit && gain <= prior.threshold, 0.0, best);

        for at in range_stepped(UNIT_POS as usize, values, units) {
            let row = first_row + at / span;
            let (to, from) = (rows[row] as usize * samples + first + at % span, row * stride + at % span);
            let change = (amplitude * w0 - o0) * waveforms[from + 2]
                + (amplitude * w1 - o1) * waveforms[from + 1]
                + (amplitude * w2 - o2) * waveforms[from];
            traces[to] -= F::cast_from(change);
        }
        let first_tile = (max(block, reach) - reach) * BLOCK / TILE;
        let last_tile = min(block + reach, blocks - 1) * BLOCK / TILE;
        let first_rival = layout[member * MEMBER + 3] as usize + UNIT_POS as usize;
        for at in range_stepped(first_rival, layout[member * MEMBER + 4] as usize, units) {
            for tile in first_tile..last_tile + 1 {
                stale[layout[at] as usize * tiles + tile] = round + 1;
            }
        }
        // Every unit has read the slot before it changes. The CPU runtime, whose cubes have one, lacks this barrier.
        if comptime![units > 1] {
            sync_storage();
        }
        if UNIT_POS == 0 {
            states[slot] = (state + BLOCK) as u32;
            spikes[slot * 3] = amplitude;
            spikes[slot * 3 + 1] = shift;
            spikes[slot * 3 + 2] = gain;
        }
    }
}

/// One unit says whether one slot holds a spike.
#[cube(launch)]
fn mark_matches(states: &[u32], spikes: &[f32], flags: &mut [u32], slots: usize) {
    if ABSOLUTE_POS < slots {
        flags[ABSOLUTE_POS] = 0;
        if states[ABSOLUTE_POS] as usize >= BLOCK {
            flags[ABSOLUTE_POS] = u32::cast_from(spikes[ABSOLUTE_POS * 3] != 0.0);
        }
    }
}

/// One unit writes the five words of one match.
#[cube(launch)]
fn list_matches(
    chosen: &[u32],
    count: &[u32],
    states: &[u32],
    spikes: &[f32],
    words: &mut [u32],
    blocks: usize,
    before: usize,
) {
    if ABSOLUTE_POS < count[0] as usize {
        let slot = chosen[ABSOLUTE_POS] as usize;
        words[ABSOLUTE_POS * 5] = (slot % blocks * BLOCK + states[slot] as usize % BLOCK + before) as u32;
        words[ABSOLUTE_POS * 5 + 1] = (slot / blocks) as u32;
        #[unroll]
        for at in 0..3usize {
            words[ABSOLUTE_POS * 5 + 2 + at] = u32::reinterpret(spikes[slot * 3 + at]);
        }
    }
}

pub(super) fn pursue<F: Real>(
    queue: &Queue,
    traces: &mut Buffer<F, 2>,
    set: &TemplateSet,
    options: &MatchOptions,
    Plan { samples, positions, blocks, reach }: Plan,
) -> Result<Matches> {
    let (device, bank, layout) = (&traces.device().clone(), &set.bank, &set.layout);
    let (members, len, tiles) = (set.len(), set.window().samples(), positions.div_ceil(TILE));
    // One member's offers that are taken together lie more than `reach` blocks apart.
    let (slots, most_taken) = (members * blocks, members * blocks.div_ceil(reach + 1));
    let mut states = Buffer::<u32, 1>::zeros(device, [slots])?;
    let mut stale = Buffer::<u32, 2>::zeros(device, [members, tiles])?;
    let mut counts = Buffer::<u32, 1>::zeros(device, [options.rounds])?;
    let mut offers = Buffer::<f32, 1>::empty(device, [slots])?;
    let mut spikes = Buffer::<f32, 2>::empty(device, [slots, 3])?;
    // Mesa's software driver also loads by the entry past the last, and under SPIR-V nothing bounds that load.
    let mut taken = Buffer::<u32, 1>::zeros(device, [most_taken + 1])?;
    let (weight, least, most) = (options.amplitude_spread.powi(-2), options.min_amplitude, options.max_amplitude);
    let prior = || PriorLaunch::new(options.min_gain, weight, least, most);
    let (searching, each_slot) = (queue.tiles(members * tiles, LANES), queue.elementwise(slots));
    // A cube fits at most 64 spikes, which bounds its loops.
    let fitting = queue.tiles(most_taken.div_ceil(64), 256);
    for round in 0..options.rounds as u32 {
        // SAFETY: the set checked its channels against the traces', the search clamps its samples and offers only
        // positions whose widened window is inside, and `taken` has room for every offer that can be taken.
        unsafe {
            launch!(unchecked queue, make_offers, searching, &*traces, layout, &bank.rows, &bank.spatial, &bank.temporal,
                &bank.energies, &stale, &spikes, &mut states, &mut offers, prior(), members, samples, positions, round,
                len, searching.units(), elem::<F>())?;
            launch!(unchecked queue, take_offers, each_slot, &offers, layout, &mut counts, &mut taken, members, blocks,
                reach, round)?;
            launch!(unchecked queue, fit_and_subtract, fitting, &mut *traces, layout, &bank.rows, &bank.waveforms,
                &bank.energies, &counts, &taken, &mut states, &mut spikes, &mut stale, prior(), samples, positions, reach,
                round, len, fitting.units(), elem::<F>())?;
        }
    }
    let mut flags = Buffer::<u32, 1>::empty(device, [slots])?;
    launch!(queue, mark_matches, each_slot, &states, &spikes, &mut flags, slots)?;
    let chosen = spikecube_core::select(&flags, slots)?;
    let mut words = Buffer::empty(device, [slots, 5])?;
    launch!(
        queue,
        list_matches,
        each_slot,
        &chosen.indices,
        chosen.count.buffer(),
        &states,
        &spikes,
        &mut words,
        blocks,
        set.window().before()
    )?;
    Ok(Matches { words, count: chosen.count })
}
