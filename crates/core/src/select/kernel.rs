//! Count, scan, write.

use cubecl::prelude::*;

use crate::{
    Buffer, Result, exclusive_scan,
    interop::{Queue, launch},
};

/// The flags of one unit.
const RUN: usize = 8;

/// One unit counts the set flags of one run.
#[cube(launch)]
fn select_count(flags: &[u32], counts: &mut [u32], len: usize) {
    let first = ABSOLUTE_POS * RUN;
    if first < len {
        let mut count = 0u32;
        for at in first..min(first + RUN, len) {
            count += u32::cast_from(flags[at] != 0);
        }
        counts[ABSOLUTE_POS] = count;
    }
}

/// One unit writes the positions of one run from `starts[run]` on, and marks one entry past the count.
#[cube(launch)]
fn select_write(flags: &[u32], starts: &[u32], indices: &mut [u32], count: &mut [u32], len: usize, capacity: usize) {
    let runs = len.div_ceil(RUN);
    let total = starts[runs];
    if ABSOLUTE_POS == 0 {
        count[0] = total;
    }
    if ABSOLUTE_POS >= total as usize && ABSOLUTE_POS < capacity {
        indices[ABSOLUTE_POS] = 0xFFFF_FFFFu32;
    }
    if ABSOLUTE_POS < runs {
        let first = ABSOLUTE_POS * RUN;
        let mut to = starts[ABSOLUTE_POS] as usize;
        for at in first..min(first + RUN, len) {
            if flags[at] != 0 && to < capacity {
                indices[to] = at as u32;
                to += 1;
            }
        }
    }
}

pub(super) fn select(
    queue: &Queue,
    flags: &Buffer<u32, 1>,
    indices: &mut Buffer<u32, 1>,
    count: &mut Buffer<u32, 1>,
) -> Result<()> {
    let (len, runs, capacity) = (flags.len(), flags.len().div_ceil(RUN), indices.len());
    let mut counts = Buffer::<u32, 1>::empty(flags.device(), [runs])?;
    launch!(queue, select_count, queue.elementwise(runs), flags, &mut counts, len)?;
    let (starts, grid) = (exclusive_scan(&counts)?, queue.elementwise(runs.max(capacity).max(1)));
    launch!(queue, select_write, grid, flags, &starts, indices, count, len, capacity)
}
