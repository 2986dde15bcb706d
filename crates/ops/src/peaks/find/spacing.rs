//! The least distance between peaks, without taking them one by one from the highest.
//!
//! A peak is kept just when it would be kept with nothing after it, and also with nothing before it. So there are two
//! sweeps, the second on the mirrored list. A sweep finds, for each peak, the *last kept* one up to there:
//! - if it is the highest within `distance` before it, that is itself;
//! - else the highest one there, its *parent*, is not touched by what follows. Of the peaks at `distance` or more after
//!   the parent's last kept one, which are all near each other, the highest is kept, if there is any.
//!
//! Parents chain up along a slope. A unit takes `RUN` peaks in order and passes over those whose parent is not settled,
//! so each launch moves every chain at least one run on; once a run is done, its unit ends at once.

use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};

use super::{Peaks, Verdicts};

const RUN: usize = 256;
const NONE: u32 = u32::MAX;

/// The higher of two entries, or the later of equal ones. Either may be `NONE`.
#[cube]
fn higher<F: Float, S: Float>(values: &[F], sign: S, a: u32, b: u32) -> u32 {
    let mut winner = min(a, b);
    if a != NONE && b != NONE {
        let (first, second) = (sign * S::cast_from(values[a as usize]), sign * S::cast_from(values[b as usize]));
        winner = select(first > second || first == second && a > b, a, b);
    }
    winner
}

/// One unit fills one node of a tournament tree, from `first` to before `end`. Node `n` has the children `2n` and
/// `2n + 1`, and node `capacity + e` is entry `e`, or `NONE` if that is not kept.
#[cube(launch)]
fn peaks_tournament<F: Float, S: Float>(
    values: &[F],
    kept: &[u32],
    tree: &mut [u32],
    sign: f32,
    first: usize,
    end: usize,
    capacity: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let node = first + ABSOLUTE_POS;
    if node < end {
        if node >= capacity {
            tree[node] = select(kept[node - capacity] != 0, (node - capacity) as u32, NONE);
        } else {
            tree[node] = higher::<F, S>(values, S::cast_from(sign), tree[2 * node], tree[2 * node + 1]);
        }
    }
}

/// The highest entry among the leaves from `first` to before `end`.
#[cube]
fn highest<F: Float, S: Float>(values: &[F], tree: &[u32], sign: S, first: usize, end: usize) -> u32 {
    let mut left = first;
    let mut right = end;
    let mut best = NONE.runtime();
    for _ in 0..32 {
        if left >= right {
            break;
        }
        best = higher::<F, S>(values, sign, best, select(left % 2 == 1, tree[left], NONE));
        best = higher::<F, S>(values, sign, best, select(right % 2 == 1, tree[right - 1], NONE));
        left = left.div_ceil(2);
        right /= 2;
    }
    best
}

/// How many entries of the same channel lie on one side of `entry`, nearer than `distance`.
#[cube]
fn near(times: &[u32], channels: &[u32], len: usize, entry: usize, after: bool, distance: usize) -> usize {
    let most = min(select(after, len - 1 - entry, entry), distance);
    let mut found = 0usize;
    let mut step = 1usize << (31 - (distance as u32).leading_zeros()) as usize;
    for _ in 0..32 {
        if step == 0 {
            break;
        }
        if found + step <= most {
            let other = select(after, entry + found + step, entry - found - step);
            let gap = max(times[other], times[entry]) - min(times[other], times[entry]);
            found += select(channels[other] == channels[entry] && (gap as usize) < distance, step, 0usize);
        }
        step /= 2;
    }
    found
}

/// One unit settles what it can of one run of one sweep. `lasts` is `[sweep, entry]`: the last kept entry plus 1, or 0
/// while unknown. Whether a unit sees another's result in the same launch changes only when it finishes.
#[cube(launch)]
fn peaks_sweep<F: Float, S: Float>(
    values: &[F],
    times: &[u32],
    channels: &[u32],
    count: &[u32],
    tree: &[u32],
    lasts: &mut [Atomic<u32>],
    done: &mut [u32],
    sign: f32,
    distance: usize,
    capacity: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let (len, sign) = (min(count[0] as usize, capacity), S::cast_from(sign));
    let (mirrored, first, sweep) = (ABSOLUTE_POS % 2 == 1, ABSOLUTE_POS / 2 * RUN, ABSOLUTE_POS % 2 * capacity);
    if first < len && done[ABSOLUTE_POS] == 0 {
        let mut finished = true;
        for place in first..min(first + RUN, len) {
            let entry = select(mirrored, len - 1 - place, place);
            let leaf = capacity + entry;
            if tree[leaf] != NONE && lasts[sweep + entry].load() == 0 {
                let reach = near(times, channels, len, entry, mirrored, distance);
                let from = select(mirrored, leaf, leaf - reach);
                let parent = highest::<F, S>(values, tree, sign, from, from + reach + 1) as usize;
                let mut last = select(parent == entry, entry as u32 + 1, lasts[sweep + parent].load());
                if parent != entry && last != 0 {
                    let anchor = last as usize - 1;
                    let shadow = near(times, channels, len, anchor, !mirrored, distance);
                    let from = select(mirrored, leaf, capacity + anchor + shadow + 1);
                    let to = select(mirrored, capacity + anchor - shadow, leaf + 1);
                    let free = highest::<F, S>(values, tree, sign, from, to);
                    last = select(free == NONE, last, free + 1);
                }
                lasts[sweep + entry].store(last);
                finished = finished && last != 0;
            }
        }
        done[ABSOLUTE_POS] = u32::cast_from(finished);
    }
}

/// One unit keeps one entry if it is its own last kept one in both sweeps.
#[cube(launch)]
fn peaks_keep_spaced(lasts: &[u32], kept: &mut [u32], capacity: usize) {
    if ABSOLUTE_POS < capacity {
        let own = ABSOLUTE_POS as u32 + 1;
        kept[ABSOLUTE_POS] = u32::cast_from(lasts[ABSOLUTE_POS] == own && lasts[capacity + ABSOLUTE_POS] == own);
    }
}

/// Drops the kept peaks that are too near a higher one. `distance` is from 1 to `samples`.
pub(super) fn thin<F: Real>(
    queue: &Queue,
    all: &Peaks<F>,
    samples: usize,
    distance: usize,
    sign: f32,
    Verdicts { kept, samples: times, .. }: &mut Verdicts<F::Sum>,
) -> Result<()> {
    let (device, capacity, types) = (kept.device().clone(), kept.len(), floats::<F>());
    let mut tree = Buffer::<u32, 2>::empty(&device, [2, capacity])?;
    let (mut first, mut end) = (capacity, 2 * capacity);
    while end > first {
        let grid = queue.elementwise(end - first);
        launch!(queue, peaks_tournament, grid, &all.values, &*kept, &mut tree, sign, first, end, capacity, types)?;
        (first, end) = (first.div_ceil(2), first);
    }
    let mut lasts = Buffer::<u32, 2>::zeros(&device, [2, capacity])?;
    let mut done = Buffer::<u32, 1>::zeros(&device, [2 * capacity.div_ceil(RUN)])?;
    // A chain lies in one channel, and a parent's parent is at least `distance` away.
    for _ in 0..(capacity.min(samples / 2) / RUN).min(2 * (samples / distance)) + 2 {
        launch!(
            queue,
            peaks_sweep,
            queue.elementwise(done.len()),
            &all.values,
            &*times,
            &all.channels,
            all.count.buffer(),
            &tree,
            &mut lasts,
            &mut done,
            sign,
            distance,
            capacity,
            types
        )?;
    }
    launch!(queue, peaks_keep_spaced, queue.elementwise(capacity), &lasts, kept, capacity)
}
