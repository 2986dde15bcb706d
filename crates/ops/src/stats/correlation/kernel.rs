//! A few lags in registers, with time shared out among units; then the units' sums are added up.

use spikecube_core::{
    Buffer, Real, Reduction, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, elem, floats, launch},
    reduce_rows,
};

/// The lags of one job.
const LAGS: usize = 8;
/// The units that take neighbouring samples of one job.
const LANES: usize = 32;
/// The samples of one unit, `LANES` apart.
const RUN: usize = 128;
/// The most partial sums of one launch.
const MOST_PARTIALS: usize = 1 << 22;

/// One unit sums `LAGS` lags of one pair over `RUN` samples, into `[job, lag, part]`. A pair has `groups` jobs.
#[cube(launch_unchecked)]
fn correlation_products<F: Float, S: Float>(
    traces: &[F],
    pairs: &[u32],
    partial: &mut [S],
    samples: usize,
    max_lag: usize,
    groups: usize,
    first_job: usize,
    jobs: usize,
    parts: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let (job, stretch, lane) = (ABSOLUTE_POS / LANES % jobs, ABSOLUTE_POS / LANES / jobs, ABSOLUTE_POS % LANES);
    if stretch * LANES < parts {
        let (pair, place) = ((first_job + job) / groups, (first_job + job) % groups * LAGS);
        let (a, b) = (pairs[2 * pair] as usize * samples, pairs[2 * pair + 1] as usize * samples);
        let mut sums = Array::<S>::new(LAGS);
        #[unroll]
        for lag in 0..LAGS {
            sums[lag] = S::new(0.0f32);
        }
        let first = stretch * (LANES * RUN);
        for time in range_stepped(first + lane, min(first + LANES * RUN, samples), LANES) {
            let factor = S::cast_from(traces[b + time]);
            #[unroll]
            for lag in 0..LAGS {
                // Before the start, this wraps around to far past the end.
                let other = time + place + lag - max_lag;
                let value = S::cast_from(traces[a + min(other, samples - 1)]);
                sums[lag] = select(other < samples, fma(value, factor, sums[lag]), sums[lag]);
            }
        }
        #[unroll]
        for lag in 0..LAGS {
            partial[(job * LAGS + lag) * parts + stretch * LANES + lane] = sums[lag];
        }
    }
}

/// One unit puts one job's sum for one lag in its place, unless that is past the last lag.
#[cube(launch)]
fn correlation_place<S: Float>(
    totals: &[S],
    sums: &mut [S],
    lags: usize,
    first_job: usize,
    jobs: usize,
    #[define(S)] _type: ElemType,
) {
    let (job, groups) = (first_job + ABSOLUTE_POS / LAGS, lags.div_ceil(LAGS));
    let place = job % groups * LAGS + ABSOLUTE_POS % LAGS;
    if ABSOLUTE_POS < jobs * LAGS && place < lags {
        sums[job / groups * lags + place] = totals[ABSOLUTE_POS];
    }
}

pub(super) fn correlate<F: Real>(
    queue: &Queue,
    traces: &Buffer<F, 2>,
    pairs: &[(usize, usize)],
    max_lag: usize,
    sums: &mut Buffer<F::Sum, 2>,
) -> Result<()> {
    let (device, samples, lags) = (traces.device(), traces.shape()[1], 2 * max_lag + 1);
    let (groups, parts) = (lags.div_ceil(LAGS), samples.div_ceil(LANES * RUN) * LANES);
    let (all, batch) = (pairs.len() * groups, (MOST_PARTIALS / (LAGS * parts)).max(1));
    let channels: Vec<_> = pairs.iter().flat_map(|&(a, b)| [a as u32, b as u32]).collect();
    let pairs = Buffer::from_slice(device, [pairs.len(), 2], &channels)?;
    for first in (0..all).step_by(batch) {
        let jobs = batch.min(all - first);
        let mut partial = Buffer::<F::Sum, 2>::empty(device, [jobs * LAGS, parts])?;
        // SAFETY: the caller checked the pairs, times are clamped, and `partial` has a place for each unit.
        unsafe {
            launch!(
                unchecked queue, correlation_products, queue.elementwise(jobs * parts), traces, &pairs, &mut partial,
                samples, max_lag, groups, first, jobs, parts, floats::<F>()
            )?;
        }
        let (totals, grid) = (reduce_rows(&partial, Reduction::Sum)?, queue.elementwise(jobs * LAGS));
        launch!(queue, correlation_place, grid, &totals, &mut *sums, lags, first, jobs, elem::<F::Sum>())?;
    }
    Ok(())
}
