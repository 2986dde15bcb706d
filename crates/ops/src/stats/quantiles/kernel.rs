//! Radix selection. Each pass counts one digit of the keys that match the digits found so far, and picks the next.
//!
//! Quantiles are found in turn. A job, one channel, follows two ranks: those below and above the quantile, which
//! share a histogram until their digits part.

#![allow(clippy::extra_unused_type_parameters, reason = "both kernels define the same three types")]

use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cube_exclusive_sum, cubecl, cubecl::prelude::*, launch},
};

use super::Rank;
use crate::order::kernel::{from_key, is_nan, keyed, to_key};

const DIGIT_BITS: usize = 11;
const BINS: usize = 1 << DIGIT_BITS;
/// A job's counts: a histogram for each rank, then its NaNs.
const COUNTS: usize = 2 * BINS + 1;
/// The state of one rank before a pass: its key so far, as low and high word, and its rank among the keys that match.
const STATE: usize = 3;
/// The samples that one cube counts.
const SPAN: usize = 1 << 14;
/// The loads that a unit has in flight.
const BURST: usize = 8;
/// The most jobs at a time, which bounds the scratch.
const BATCH: usize = 2048;

/// The key so far of the rank whose state is at `at`. Nothing is known before the first pass.
#[cube]
fn prefix<K: Int>(state: &[u32], at: usize, pass: usize) -> K {
    let mut key = K::cast_from(state[at]);
    if comptime![K::size_bits().comptime() > 32] {
        key |= K::cast_from(state[at + 1]) << K::from_int(32);
    }
    select(pass == 0, K::from_int(0), key)
}

/// One cube adds `SPAN` samples to one job's counts. The digit is at `shift` and below `width`.
#[cube(launch_unchecked)]
fn quantile_count<F: Float, S: Float, K: Int>(
    traces: &[F],
    centres: &[S],
    state: &[u32],
    counts: &mut [Atomic<u32>],
    samples: usize,
    first_channel: usize,
    jobs: usize,
    pass: usize,
    shift: u32,
    width: u32,
    centred: u32,
    #[define(F, S, K)] _types: [ElemType; 3],
) {
    let local = Shared::<[Atomic<u32>]>::new_slice(COUNTS);
    let (unit, units) = (UNIT_POS as usize, CUBE_DIM as usize);
    for bin in range_stepped(unit, COUNTS, units) {
        local[bin].store(0u32);
    }
    sync_cube();
    let (job, first) = (CUBE_POS % jobs, CUBE_POS / jobs * SPAN);
    let channel = first_channel + job;
    let (lower, upper) = (prefix::<K>(state, 2 * job * STATE, pass), prefix::<K>(state, (2 * job + 1) * STATE, pass));
    let (end, centre) = (min(first + SPAN, samples), centres[channel]);
    for time in range_stepped(first + unit, end, BURST * units) {
        let mut values = Array::<F>::new(BURST);
        #[unroll]
        for step in 0..BURST {
            values[step] = traces[channel * samples + min(time + step * units, end - 1)];
        }
        #[unroll]
        for step in 0..BURST {
            let value = select(centred == 1, (S::cast_from(values[step]) - centre).abs(), S::cast_from(values[step]));
            let key = to_key::<S, K>(value);
            let (low, high) = ((key - lower) >> K::cast_from(shift), (key - upper) >> K::cast_from(shift));
            let (is_low, is_high) = (low < K::cast_from(width), high < K::cast_from(width));
            let bin = select(is_low, usize::cast_from(low), BINS + usize::cast_from(high));
            if time + step * units < end && (is_low || is_high || is_nan::<S>(value)) {
                local[select(is_nan::<S>(value), 2 * BINS, bin)].fetch_add(1u32);
            }
        }
    }
    sync_cube();
    for bin in range_stepped(unit, COUNTS, units) {
        let count = local[bin].load();
        if count > 0 {
            counts[job * COUNTS + bin].fetch_add(count);
        }
    }
}

/// One cube finds the bins that hold one job's ranks, writes its `next` state and clears its histograms; its
/// count of NaNs only matters as zero or not. At the last digit it writes the quantile.
/// Jobs' results lie `pitch` apart in `found`, from `first` on.
#[cube(launch_unchecked)]
fn quantile_pick<F: Float, S: Float, K: Int>(
    state: &[u32],
    next: &mut [u32],
    counts: &mut [u32],
    found: &mut [S],
    lower: u32,
    upper: u32,
    fraction: InputScalar,
    scale: InputScalar,
    first: usize,
    pitch: usize,
    jobs: usize,
    pass: usize,
    shift: u32,
    #[comptime] units: usize,
    #[define(F, S, K)] _types: [ElemType; 3],
) {
    let mut scratch = Shared::<[u32]>::new_slice(units);
    let mut keys = Shared::<[K]>::new_slice(2usize);
    let (job, real, run) = (min(CUBE_POS, jobs - 1), CUBE_POS < jobs, comptime![BINS / units]);
    let own = job * COUNTS + UNIT_POS as usize * run;
    for side in 0..2usize {
        let at = (2 * job + side) * STATE;
        let key = prefix::<K>(state, at, pass);
        let rank = select(pass == 0, select(side == 0, lower, upper), state[at + 2]);
        let bins = select(key == prefix::<K>(state, 2 * job * STATE, pass), own, own + BINS);
        let mut sum = 0u32;
        for bin in 0..run {
            sum += counts[bins + bin];
        }
        let mut before = cube_exclusive_sum(sum, &mut scratch, units);
        if real && before <= rank && rank < before + sum {
            for bin in 0..run {
                let count = counts[bins + bin];
                if before <= rank && rank < before + count {
                    let longer = key | K::cast_from(UNIT_POS as usize * run + bin) << K::cast_from(shift);
                    keys[side] = longer;
                    next[at] = u32::cast_from(longer);
                    next[at + 1] = u32::cast_from(longer >> K::from_int(16) >> K::from_int(16));
                    next[at + 2] = rank - before;
                }
                before += count;
            }
        }
    }
    sync_cube();
    if real {
        for bin in 0..run {
            counts[own + bin] = 0;
            counts[own + BINS + bin] = 0;
        }
        if shift == 0 && UNIT_POS == 0 {
            let low = from_key::<S, K>(select(counts[job * COUNTS + 2 * BINS] > 0, K::max_value(), keys[0]));
            let fraction = fraction.get::<S>();
            let between = low * (S::new(1.0f32) - fraction) + from_key::<S, K>(keys[1]) * fraction;
            found[first + job * pitch] = select(keys[0] == keys[1], low, between) * scale.get::<S>();
        }
    }
}

pub(super) fn select_ranks<F: Real>(
    queue: &Queue,
    traces: &Buffer<F, 2>,
    centres: Option<&Buffer<F::Sum, 1>>,
    ranks: &[Rank],
    found: &mut Buffer<F::Sum, 2>,
) -> Result<()> {
    let (device, [channels, samples], types) = (traces.device(), traces.shape(), keyed::<F>());
    let unused = Buffer::empty(device, [channels])?;
    let (centred, centres) = (u32::from(centres.is_some()), centres.unwrap_or(&unused));
    let scalar = |value: f64| InputScalar::new(value, types[1]);
    for top in (0..channels).step_by(BATCH) {
        let jobs = BATCH.min(channels - top);
        let mut counts = Buffer::<u32, 2>::zeros(device, [jobs, COUNTS])?;
        let mut state = Buffer::<u32, 2>::empty(device, [2 * jobs, STATE])?;
        let mut next = Buffer::<u32, 2>::empty(device, state.shape())?;
        let (counting, picking) = (queue.tiles(jobs * samples.div_ceil(SPAN), 256), queue.tiles(jobs, 256));
        for (column, rank) in ranks.iter().enumerate() {
            for (pass, unknown) in (1..=8 * size_of::<F::Sum>() as u32).rev().step_by(DIGIT_BITS).enumerate() {
                let shift = unknown.saturating_sub(DIGIT_BITS as u32);
                // SAFETY: jobs are within the channels, times are clamped, and a digit is counted only below `BINS`.
                unsafe {
                    launch!(
                        unchecked queue, quantile_count, counting, traces, centres, &state, &mut counts, samples, top,
                        jobs, pass, shift, 1 << (unknown - shift), centred, types
                    )?;
                }
                // SAFETY: each buffer has a place for each job, and `found` one for each channel and column.
                unsafe {
                    launch!(
                        unchecked queue, quantile_pick, picking, &state, &mut next, &mut counts, &mut *found,
                        rank.lower as u32, rank.upper() as u32, scalar(rank.fraction), scalar(rank.scale),
                        top * ranks.len() + column, ranks.len(), jobs, pass, shift, picking.units(), types
                    )?;
                }
                std::mem::swap(&mut state, &mut next);
            }
        }
    }
    Ok(())
}
