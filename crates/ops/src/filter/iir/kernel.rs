//! A recursion run in parallel over time.
//!
//! A cube takes a tile of one channel, and each unit keeps a run of it in registers. For each section, a unit finds the
//! state that its run leaves when it starts from rest; a scan over the units turns these into the state that each run
//! really starts from; and the unit runs again, with output. All of it works on the signal less a constant, whose own
//! response is known, so an offset takes no digits.

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

use super::plan::{LEVELS, MATRICES, ROW, STEADY};
use crate::filter::edge::kernel::{Channel, UNROLLED, channel, extended, stage, unstage};

/// The shape of a cube's work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    pub units: usize,
    pub run: usize,
}

/// A section's state.
#[derive(CubeType)]
struct State<S: Float> {
    near: S,
    far: S,
}

/// Loads this unit's run of the staged tile, less `offset`. The tile is free when the call returns.
#[cube]
fn take_run<S: Float>(tile: &[S], offset: S, #[comptime] run: usize) -> Array<S> {
    let unroll = comptime![run <= UNROLLED];
    let mut values = Array::<S>::new(run);
    #[unroll(unroll)]
    for k in 0..run {
        values[k] = tile[UNIT_POS as usize * run + k] - offset;
    }
    sync_cube();
    values
}

#[cube]
fn add<S: Float>(values: &mut Array<S>, term: S, #[comptime] run: usize) {
    let unroll = comptime![run <= UNROLLED];
    #[unroll(unroll)]
    for k in 0..run {
        values[k] += term;
    }
}

/// This unit's place in the order in which the filter meets the runs.
#[cube]
fn rank(#[comptime] units: usize, #[comptime] backward: bool) -> usize {
    if backward { comptime![units - 1] - UNIT_POS as usize } else { UNIT_POS as usize }
}

/// One section's coefficients, with `α₁` and `α₂` negated.
#[derive(CubeType)]
struct Section<S: Float> {
    rho: S,
    a1: S,
    a2: S,
    b0: S,
    b1: S,
    b2: S,
}

#[cube]
fn section<S: Float>(table: &[S], row: usize) -> Section<S> {
    let (b0, b1, b2) = (table[row + 3], table[row + 4], table[row + 5]);
    Section::<S> { rho: table[row], a1: -table[row + 1], a2: -table[row + 2], b0, b1, b2 }
}

/// Takes `state` through this unit's run and, if it `responds`, replaces the `values` by the output.
///
/// No branch should follow a response before the next section: LLVM would move the outputs past it, and hold every
/// state of the run in registers until then.
#[cube]
fn recur<S: Float>(
    values: &mut Array<S>,
    section: &Section<S>,
    state: &State<S>,
    #[comptime] run: usize,
    #[comptime] backward: bool,
    #[comptime] responds: bool,
) -> State<S> {
    let unroll = comptime![run <= UNROLLED];
    let mut near = state.near;
    let mut far = state.far;
    #[unroll(unroll)]
    for k in 0..run {
        let at = if backward { comptime![run - 1] - k } else { k };
        let drive = fma(section.a1, near, fma(section.a2, far, values[at]));
        if responds {
            values[at] = fma(section.b0, drive, fma(section.b1, near, section.b2 * far));
        }
        far = fma(section.rho, far, near);
        near = fma(section.rho, near, drive);
    }
    State::<S> { near, far }
}

/// The whole cube finds the state that each unit's run starts from, for the section at `table[row..]`.
///
/// `entry` is the state before the tile, for the unit of rank 0, and 0 for the others. It uses `4 * units` of `scratch`.
#[cube]
fn scan<S: Float>(
    values: &mut Array<S>,
    scratch: &mut [S],
    table: &[S],
    row: usize,
    entry: &State<S>,
    #[comptime] tiling: Tiling,
    #[comptime] backward: bool,
) -> State<S> {
    let units = comptime![tiling.units];
    let mut near = entry.near;
    let mut far = entry.far;
    if comptime![units > 1] {
        let levels = usize::cast_from(table[row + LEVELS]);
        let left = recur::<S>(values, &section::<S>(table, row), entry, comptime![tiling.run], backward, false);
        near = left.near;
        far = left.far;
        // Each level writes the other half of the scratch, so it takes one barrier.
        let rank = rank(units, backward);
        let mut own = rank;
        scratch[own] = near;
        scratch[own + units] = far;
        sync_cube();
        for level in 0..levels {
            let (step, matrix) = (1usize << level, row + MATRICES + 4 * level);
            let from = select(rank >= step, own - step, own);
            let (their_near, their_far) = (scratch[from], scratch[from + units]);
            let new_near = fma(table[matrix], their_near, fma(table[matrix + 1], their_far, near));
            let new_far = fma(table[matrix + 2], their_near, fma(table[matrix + 3], their_far, far));
            near = select(rank >= step, new_near, near);
            far = select(rank >= step, new_far, far);
            own ^= comptime![2 * units];
            scratch[own] = near;
            scratch[own + units] = far;
            sync_cube();
        }
        // Not a branch: LLVM would see that rank 0 repeats its first run, and hold all of that run's states in
        // registers (208 of them on Hopper, so one cube to a multiprocessor).
        let before = own - rank.min(1);
        near = select(rank > 0, scratch[before], entry.near);
        far = select(rank > 0, scratch[before + units], entry.far);
        sync_cube();
    }
    State::<S> { near, far }
}

/// The whole cube passes its `values` through every section, from rest.
#[cube]
fn cascade<S: Float>(
    values: &mut Array<S>,
    scratch: &mut [S],
    table: &[S],
    sections: usize,
    #[comptime] tiling: Tiling,
    #[comptime] backward: bool,
) {
    let rest = State::<S> { near: S::new(0.0f32), far: S::new(0.0f32) };
    for index in 0..sections {
        let own = section::<S>(table, index * ROW);
        let start = scan::<S>(values, scratch, table, index * ROW, &rest, tiling, backward);
        recur::<S>(values, &own, &start, comptime![tiling.run], backward, true);
    }
}

/// The state after the first `stop` values of this unit's run. One unit calls it, with the scratch past the scan's.
#[cube]
fn state_after<S: Float>(
    values: &Array<S>,
    scratch: &mut [S],
    section: &Section<S>,
    start: &State<S>,
    stop: usize,
    #[comptime] tiling: Tiling,
    #[comptime] backward: bool,
) -> State<S> {
    let run = comptime![tiling.run];
    let unroll = comptime![run <= UNROLLED];
    let spare = comptime![(tiling.units - 1) * run];
    #[unroll(unroll)]
    for k in 0..run {
        scratch[spare + k] = values[k];
    }
    let mut near = start.near;
    let mut far = start.far;
    for k in 0..stop {
        let at = if backward { comptime![run - 1] - k } else { k };
        let drive = fma(section.a1, near, fma(section.a2, far, scratch[spare + at]));
        far = fma(section.rho, far, near);
        near = fma(section.rho, near, drive);
    }
    State::<S> { near, far }
}

/// One cube filters a tile forward and back, and writes `span` samples from the middle, `halo` away from both ends.
///
/// Each direction starts as if its first value had always been there. At the ends of the padded channel that is SciPy's
/// rule, so the last tile is moved back to end there; elsewhere the error fades within the halo.
#[cube(launch_unchecked)]
pub(super) fn iir_both_ways<F: Float, S: Float>(
    traces: &[F],
    table: &[S],
    filtered: &mut [F],
    channels: usize,
    samples: usize,
    tiles: usize,
    sections: usize,
    span: usize,
    halo: i32,
    padding: i32,
    edge: u32,
    #[comptime] tiling: Tiling,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let units = comptime![tiling.units];
    let run = comptime![tiling.run];
    let mut tile = Shared::<[S]>::new_slice(comptime![units * run]);
    if CUBE_POS < channels * tiles {
        let source = Channel { start: CUBE_POS / tiles * samples, last: samples as i32 - 1, floor: -padding, edge };
        let from = CUBE_POS % tiles * span;
        let first = (from as i32 - halo).min(samples as i32 + padding - comptime![(units * run) as i32]);
        stage::<F, S>(traces, &source, first, &mut tile, run, units, 0usize);
        let (gain, offset) = (table[sections * ROW], tile[0]);

        let mut values = take_run::<S>(&tile, offset, run);
        cascade::<S>(&mut values, &mut tile, table, sections, tiling, false);
        // Past the scan's scratch.
        let mailbox = comptime![4 * units];
        if rank(units, true) == 0 {
            tile[mailbox] = values[comptime![run - 1]];
        }
        sync_cube();
        let turn = tile[mailbox];
        add::<S>(&mut values, -turn, run);
        cascade::<S>(&mut values, &mut tile, table, sections, tiling, true);
        add::<S>(&mut values, gain * fma(gain, offset, turn), run);
        let (skip, count) = ((from as i32 - first) as usize, span.min(samples - from));
        unstage::<F, S>(&values, &mut tile, filtered, source.start + from, skip, count, run, units);
    }
}

/// The first tile starts from the state in `carried`, and not as if its first value had always been there.
pub(super) const CARRIED: u32 = 1;
/// Every other tile starts from the state that `chain` has for the tile before, and not from that guess.
pub(super) const CHAINED: u32 = 2;
/// The output is written, and `exits` is `[channel, state]`, for the last tile. Otherwise it is like `chain`.
pub(super) const WRITES: u32 = 4;

/// One cube filters a tile one way, over a channel with `padding` more samples at each end.
///
/// Tiles overlap by `halo`. The output loses `trim` samples at each end. `carried` is `[channel, state]` and `chain` is
/// `[channel, tile, state]`, where a state is two values for each section, then the constant that they are relative to.
#[cube(launch_unchecked)]
pub(super) fn iir_one_way<F: Float, O: Float, S: Float>(
    traces: &[F],
    table: &[S],
    carried: &[S],
    chain: &[S],
    filtered: &mut [O],
    exits: &mut [S],
    channels: usize,
    samples: usize,
    tiles: usize,
    sections: usize,
    halo: usize,
    padding: usize,
    trim: usize,
    edge: u32,
    flags: u32,
    #[comptime] tiling: Tiling,
    #[comptime] backward: bool,
    #[define(F, O, S)] _types: [ElemType; 3],
) {
    let units = comptime![tiling.units];
    let run = comptime![tiling.run];
    let len = comptime![units * run];
    let mut tile = Shared::<[S]>::new_slice(len);
    if CUBE_POS < channels * tiles {
        let (index, place) = (CUBE_POS / tiles, CUBE_POS % tiles);
        let source = channel(index, samples, edge);
        // `begin`, `from` and `to` count along the padded channel in the filter's direction.
        let total = samples + 2 * padding;
        let begin = place * (len - halo);
        let onward = begin as i32 - padding as i32;
        let first = if backward { samples as i32 - onward - comptime![len as i32] } else { onward };
        let origin = if backward { source.last + padding as i32 } else { -(padding as i32) };
        let offset = extended::<F, S>(traces, &source, origin);
        stage::<F, S>(traces, &source, first, &mut tile, run, units, 0usize);
        let mut values = take_run::<S>(&tile, offset, run);

        let (rank, width, writes) = (rank(units, backward), 2 * sections + 1, flags & WRITES != 0);
        let last = (total - begin).min(len) - 1;
        let reports = rank == last / run && (!writes || place + 1 == tiles);
        let exit = select(writes, index, CUBE_POS) * width;
        for part in 0..sections {
            let mut near = S::new(0.0f32);
            let mut far = S::new(0.0f32);
            if rank == 0 && place == 0 && flags & CARRIED != 0 {
                let (state, steady) = (index * width, part * ROW + STEADY);
                let change = carried[state + 2 * sections] - offset;
                near = fma(change, table[steady], carried[state + 2 * part]);
                far = fma(change, table[steady + 1], carried[state + 2 * part + 1]);
            }
            if rank == 0 && place > 0 && flags & CHAINED != 0 {
                near = chain[(CUBE_POS - 1) * width + 2 * part];
                far = chain[(CUBE_POS - 1) * width + 2 * part + 1];
            }
            let (entry, own) = (State::<S> { near, far }, section::<S>(table, part * ROW));
            let start = scan::<S>(&mut values, &mut tile, table, part * ROW, &entry, tiling, backward);
            if reports {
                let left = state_after::<S>(&values, &mut tile, &own, &start, last % run + 1, tiling, backward);
                exits[exit + 2 * part] = left.near;
                exits[exit + 2 * part + 1] = left.far;
            }
            recur::<S>(&mut values, &own, &start, run, backward, true);
        }
        if reports {
            exits[exit + 2 * sections] = offset;
        }

        let from = select(place == 0, begin, begin + halo).max(trim);
        let to = (begin + len).min(total - trim);
        if writes && from < to {
            add::<S>(&mut values, table[sections * ROW] * offset, run);
            let skip = if backward { begin + len - to } else { from - begin };
            let at = if backward { total - to } else { from };
            let target = index * (total - 2 * trim) + at - trim;
            unstage::<O, S>(&values, &mut tile, filtered, target, skip, to - from, run, units);
        }
    }
}

/// One level of a scan over the tiles' exit states: one unit adds, to one value of one tile's state, what is left of
/// the state of the tile `2^level` before.
#[cube(launch)]
pub(super) fn iir_leap<S: Float>(
    before: &[S],
    leaps: &[S],
    after: &mut [S],
    len: usize,
    tiles: usize,
    states: usize,
    level: usize,
    #[define(S)] _type: ElemType,
) {
    if ABSOLUTE_POS < len {
        let (tile, state, step) = (ABSOLUTE_POS / (states + 1), ABSOLUTE_POS % (states + 1), 1usize << level);
        let mut sum = before[ABSOLUTE_POS];
        if tile % tiles >= step && state < states {
            let (row, earlier) = ((level * states + state) * states, (tile - step) * (states + 1));
            // A section knows nothing of those after it.
            for k in 0..(state | 1) + 1 {
                sum = fma(leaps[row + k], before[earlier + k], sum);
            }
        }
        after[ABSOLUTE_POS] = sum;
    }
}
