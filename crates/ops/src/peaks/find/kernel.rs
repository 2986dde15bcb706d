//! One unit for each candidate, which walks outwards from it.

use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};

use super::{
    Conditions, Peaks, Verdicts,
    pyramid::{self, While, walk},
    spacing,
};
use crate::order::kernel::is_nan;

// Places in the buffer of bounds; the greatest prominence and width follow the least.
const MOST_HEIGHT: usize = 0;
const PROMINENCE: usize = 1;
const WIDTH: usize = 3;
const DEPTH: usize = 5;

/// One unit moves one candidate to the middle of its plateau, and keeps it if the trace then falls and it is not too
/// high.
#[cube(launch)]
fn peaks_plateaus<F: Float, S: Float>(
    traces: &[F],
    pyramid: &[S],
    bounds: &[S],
    starts: &[u32],
    channels: &[u32],
    count: &[u32],
    times: &mut [u32],
    kept: &mut [u32],
    sign: f32,
    len: usize,
    samples: usize,
    capacity: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < min(count[0] as usize, capacity) {
        let (start, sign) = (starts[ABSOLUTE_POS] as usize, S::cast_from(sign));
        let at = channels[ABSOLUTE_POS] as usize * samples + start;
        let top = sign * S::cast_from(traces[at]);
        let (flat, _low) = walk::<F, S>(traces, pyramid, sign, len, at, samples - 1 - start, false, top, While::Equal);
        times[ABSOLUTE_POS] = (start + (flat - 1) / 2) as u32;
        kept[ABSOLUTE_POS] = u32::cast_from(sign * S::cast_from(traces[at + flat]) < top && top <= bounds[MOST_HEIGHT]);
    }
}

/// One unit measures one kept peak, and drops it if its prominence or width is out of bounds.
#[cube(launch)]
fn peaks_measure<F: Float, S: Float>(
    traces: &[F],
    pyramid: &[S],
    bounds: &[S],
    times: &[u32],
    channels: &[u32],
    kept: &mut [u32],
    prominences: &mut [S],
    widths: &mut [S],
    sign: f32,
    len: usize,
    samples: usize,
    reach: usize,
    capacity: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < capacity && kept[ABSOLUTE_POS] != 0 {
        let (time, sign) = (times[ABSOLUTE_POS] as usize, S::cast_from(sign));
        let at = channels[ABSOLUTE_POS] as usize * samples + time;
        let top = sign * S::cast_from(traces[at]);
        let mut bases = Array::<S>::new(2usize);
        for side in 0..2usize {
            let most = min(select(side == 0, time, samples - 1 - time), reach) + 1;
            let (_steps, base) = walk::<F, S>(traces, pyramid, sign, len, at, most, side == 0, top, While::AtMost);
            bases[side] = base;
        }
        let prominence = top - max(bases[0], bases[1]);
        let level = top - prominence * bounds[DEPTH];
        let mut width = S::new(0.0f32);
        for side in 0..2usize {
            // The walk ends at the base if not before.
            let (most, floor) = (select(side == 0, time, samples - 1 - time), max(level, bases[side]));
            let floor = select(is_nan::<S>(level), top, floor);
            let (steps, _low) = walk::<F, S>(traces, pyramid, sign, len, at, most, side == 0, floor, While::Above);
            let outer = select(side == 0, at - steps, at + steps);
            let below = sign * S::cast_from(traces[outer]);
            width += S::cast_from(steps);
            if below < level {
                width -=
                    (level - below) / (sign * S::cast_from(traces[select(side == 0, outer + 1, outer - 1)]) - below);
            }
        }
        prominences[ABSOLUTE_POS] = prominence;
        widths[ABSOLUTE_POS] = width;
        let prominent = bounds[PROMINENCE] <= prominence && prominence <= bounds[PROMINENCE + 1];
        kept[ABSOLUTE_POS] = u32::cast_from(prominent && bounds[WIDTH] <= width && width <= bounds[WIDTH + 1]);
    }
}

/// Each unit adds the kept peaks of 256 entries to the count, which starts at 0; or the first reports an overflow.
#[cube(launch)]
fn peaks_tally(kept: &[u32], candidates: &[u32], count: &mut [Atomic<u32>], capacity: usize, units: usize) {
    if ABSOLUTE_POS < units {
        let mut sum = 0u32;
        for entry in range_stepped(ABSOLUTE_POS, capacity, units) {
            sum += kept[entry];
        }
        let overflow = select(ABSOLUTE_POS == 0, candidates[0], 0u32);
        count[0].fetch_add(select(candidates[0] as usize > capacity, overflow, sum));
    }
}

pub(super) fn judge<F: Real>(
    queue: &Queue,
    traces: &Buffer<F, 2>,
    all: &Peaks<F>,
    conditions: &Conditions,
    verdicts: &mut Verdicts<F::Sum>,
) -> Result<()> {
    let (len, samples, capacity, types) = (traces.len(), traces.shape()[1], verdicts.kept.len(), floats::<F>());
    let Conditions { height, prominence, width, width_depth, .. } = conditions;
    let bounds = [height.end(), prominence.start(), prominence.end(), width.start(), width.end(), width_depth];
    let bounds = Buffer::from_slice(traces.device(), [bounds.len()], &bounds.map(|&bound| F::Sum::of(bound)))?;
    let (sign, grid) = (if conditions.minima { -1.0 } else { 1.0 }, queue.elementwise(capacity));
    let pyramid = pyramid::build(queue, traces, sign)?;
    launch!(
        queue,
        peaks_plateaus,
        grid,
        traces,
        &pyramid,
        &bounds,
        &all.samples,
        &all.channels,
        all.count.buffer(),
        &mut verdicts.samples,
        &mut verdicts.kept,
        sign,
        len,
        samples,
        capacity,
        types
    )?;
    if conditions.distance.min(samples) > 1 {
        spacing::thin(queue, all, samples, conditions.distance.min(samples), sign, verdicts)?;
    }
    let Verdicts { kept, samples: times, prominences, widths, count } = verdicts;
    launch!(
        queue,
        peaks_measure,
        grid,
        traces,
        &pyramid,
        &bounds,
        &*times,
        &all.channels,
        &mut *kept,
        prominences,
        widths,
        sign,
        len,
        samples,
        conditions.reach(samples),
        capacity,
        types
    )?;
    let units = capacity / 256 + 1;
    launch!(queue, peaks_tally, queue.elementwise(units), &*kept, all.count.buffer(), count, capacity, units)
}
