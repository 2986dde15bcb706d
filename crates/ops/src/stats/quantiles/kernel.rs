//! Radix selection. Each pass counts one digit of the keys that match the digits found so far, and picks the next.
//!
//! A job is one quantile of one channel. It follows two ranks, the one below the quantile and the one above, which
//! share a histogram until their digits part.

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
    quantiles: usize,
    first_job: usize,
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
    let channel = (first_job + job) / quantiles;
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

/// One cube finds the bins that hold one job's ranks, writes its `next` state and clears its histograms. At the last
/// digit it writes the quantile. `ranks` is `[quantile, 2]`, and `factors` holds their weights and the scale.
#[cube(launch)]
fn quantile_pick<F: Float, S: Float, K: Int>(
    ranks: &[u32],
    factors: &[S],
    state: &[u32],
    next: &mut [u32],
    counts: &mut [u32],
    found: &mut [S],
    quantiles: usize,
    first_job: usize,
    jobs: usize,
    pass: usize,
    shift: u32,
    #[comptime] units: usize,
    #[define(F, S, K)] _types: [ElemType; 3],
) {
    let mut scratch = Shared::<[u32]>::new_slice(units);
    let mut keys = Shared::<[K]>::new_slice(2usize);
    let (job, real, run) = (min(CUBE_POS, jobs - 1), CUBE_POS < jobs, comptime![BINS / units]);
    let quantile = (first_job + job) % quantiles;
    let own = job * COUNTS + UNIT_POS as usize * run;
    for side in 0..2usize {
        let at = (2 * job + side) * STATE;
        let key = prefix::<K>(state, at, pass);
        let rank = select(pass == 0, ranks[2 * quantile + side], state[at + 2]);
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
            let between = low * factors[3 * quantile] + from_key::<S, K>(keys[1]) * factors[3 * quantile + 1];
            found[first_job + job] = select(keys[0] == keys[1], low, between) * factors[3 * quantile + 2];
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
    let (device, [channels, samples], quantiles) = (traces.device(), traces.shape(), ranks.len());
    let pair = |rank: &Rank| [rank.lower as u32, rank.lower as u32 + u32::from(rank.fraction > 0.0)];
    let factors = |rank: &Rank| [1.0 - rank.fraction, rank.fraction, rank.scale].map(F::Sum::of);
    let factors = Buffer::from_slice(device, [quantiles, 3], &ranks.iter().flat_map(factors).collect::<Vec<_>>())?;
    let ranks = Buffer::from_slice(device, [quantiles, 2], &ranks.iter().flat_map(pair).collect::<Vec<_>>())?;
    let unused = Buffer::empty(device, [channels])?;
    let (centred, centres) = (u32::from(centres.is_some()), centres.unwrap_or(&unused));
    for first_job in (0..found.len()).step_by(BATCH) {
        let jobs = BATCH.min(found.len() - first_job);
        let mut counts = Buffer::<u32, 2>::zeros(device, [jobs, COUNTS])?;
        let mut state = Buffer::<u32, 2>::empty(device, [2 * jobs, STATE])?;
        let mut next = Buffer::<u32, 2>::empty(device, state.shape())?;
        for (pass, unknown) in (1..=8 * size_of::<F::Sum>()).rev().step_by(DIGIT_BITS).enumerate() {
            let shift = unknown.saturating_sub(DIGIT_BITS) as u32;
            let (width, grid) = (1 << (unknown as u32 - shift), queue.tiles(jobs * samples.div_ceil(SPAN), 256));
            // SAFETY: jobs are within the channels, times are clamped, and a digit is counted only if below `BINS`.
            unsafe {
                launch!(
                    unchecked queue, quantile_count, grid, traces, centres, &state, &mut counts, samples, quantiles,
                    first_job, jobs, pass, shift, width, centred, keyed::<F>()
                )?;
            }
            let grid = queue.tiles(jobs, 256);
            launch!(
                queue,
                quantile_pick,
                grid,
                &ranks,
                &factors,
                &state,
                &mut next,
                &mut counts,
                &mut *found,
                quantiles,
                first_job,
                jobs,
                pass,
                shift,
                grid.units(),
                keyed::<F>()
            )?;
            std::mem::swap(&mut state, &mut next);
        }
    }
    Ok(())
}
