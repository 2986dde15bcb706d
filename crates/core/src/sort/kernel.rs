//! Least-significant-digit radix sort: for each digit, count, scan and move.

use cubecl::prelude::*;

use crate::{
    Buffer, Result, exclusive_scan,
    interop::{Queue, launch},
};

const DIGIT_BITS: u32 = 4;
const DIGITS: usize = 1 << DIGIT_BITS;
/// The keys of one unit.
const RUN: usize = 16;

/// One unit counts each digit in one run of keys. `counts` is `[digit, run]`.
#[cube(launch)]
fn sort_count(keys: &[u32], counts: &mut [u32], len: usize, shift: u32, mask: u32) {
    let runs = len.div_ceil(RUN);
    if ABSOLUTE_POS < runs {
        for digit in 0..DIGITS {
            counts[digit * runs + ABSOLUTE_POS] = 0;
        }
        for at in ABSOLUTE_POS * RUN..min(ABSOLUTE_POS * RUN + RUN, len) {
            counts[((keys[at] >> shift) & mask) as usize * runs + ABSOLUTE_POS] += 1;
        }
    }
}

/// One unit moves one run of keys, in order, to `places[digit, run]` and on. The first digit numbers them as well.
#[cube(launch)]
fn sort_move(
    keys: &[u32],
    order: &[u32],
    places: &mut [u32],
    moved_keys: &mut [u32],
    moved_order: &mut [u32],
    len: usize,
    shift: u32,
    mask: u32,
) {
    let runs = len.div_ceil(RUN);
    if ABSOLUTE_POS < runs {
        for at in ABSOLUTE_POS * RUN..min(ABSOLUTE_POS * RUN + RUN, len) {
            let key = keys[at];
            let slot = ((key >> shift) & mask) as usize * runs + ABSOLUTE_POS;
            let to = places[slot];
            places[slot] = to + 1;
            moved_keys[to as usize] = key;
            moved_order[to as usize] = if shift == 0 { at as u32 } else { order[at] };
        }
    }
}

pub(super) fn sort(queue: &Queue, keys: &Buffer<u32, 1>, bits: u32, order: &mut Buffer<u32, 1>) -> Result<()> {
    let (len, runs) = (keys.len(), keys.len().div_ceil(RUN));
    let (grid, empty) = (queue.elementwise(runs), |len| Buffer::<u32, 1>::empty(keys.device(), [len]));
    let mut sorted = None;
    for shift in (0..bits).step_by(DIGIT_BITS as usize) {
        let (keys, mask) = (sorted.as_ref().unwrap_or(keys), (1u32 << DIGIT_BITS.min(bits - shift)) - 1);
        let (mut counts, mut moved_keys, mut moved_order) = (empty(DIGITS * runs)?, empty(len)?, empty(len)?);
        launch!(queue, sort_count, grid, keys, &mut counts, len, shift, mask)?;
        let mut places = exclusive_scan(&counts)?;
        launch!(
            queue,
            sort_move,
            grid,
            keys,
            &*order,
            &mut places,
            &mut moved_keys,
            &mut moved_order,
            len,
            shift,
            mask
        )?;
        (sorted, *order) = (Some(moved_keys), moved_order);
    }
    Ok(())
}
