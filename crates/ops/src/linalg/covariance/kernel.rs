//! Blocks of the lower triangle in registers, with time shared out among units; then the units' sums are added up.

use std::ops::Range;

use spikecube_core::{
    Buffer, Real, Reduction, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, elem, floats, launch},
    reduce_rows,
};

use super::{Covariance, Merge};

/// The channels on a side of a block.
const SIDE: usize = 8;
/// The units that take neighbouring samples of one block.
const LANES: usize = 32;
/// The samples of one unit.
const RUN: usize = 256;
/// The most memory for the partial sums of one launch.
const PARTIAL_BYTES: usize = 64 << 20;

/// The first row and column of block `block`. Band `b` of the triangle has `b + 1` blocks, so it is paired with band
/// `bands - 1 - b` to make rows of one length. With an odd number of bands the middle one comes last, and once.
#[cube]
fn corner(block: usize, channels: usize) -> (usize, usize) {
    let bands = channels.div_ceil(SIDE);
    let (pair, place) = (block / (bands + 1), block % (bands + 1));
    (select(place <= pair, pair, bands - 1 - pair) * SIDE, select(place <= pair, place, place - pair - 1) * SIDE)
}

/// One unit sums one block's products over `RUN` samples, `LANES` apart, into `[block, row, column, part]`. Channels
/// past the last repeat it.
#[cube(launch_unchecked)]
fn covariance_products<F: Float, S: Float>(
    traces: &[F],
    centres: &[S],
    partial: &mut [S],
    channels: usize,
    samples: usize,
    start: usize,
    end: usize,
    first_block: usize,
    blocks: usize,
    parts: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let (block, stretch, lane) = (ABSOLUTE_POS / LANES % blocks, ABSOLUTE_POS / LANES / blocks, ABSOLUTE_POS % LANES);
    if stretch * LANES < parts {
        let (top, left) = corner(first_block + block, channels);
        let mut offsets = Array::<usize>::new(2 * SIDE);
        let mut means = Array::<S>::new(2 * SIDE);
        #[unroll]
        for at in 0..2 * SIDE {
            let channel = min(select(at < SIDE, top, left) + at % SIDE, channels - 1);
            offsets[at] = channel * samples;
            means[at] = centres[channel];
        }
        let mut sums = Array::<S>::new(SIDE * SIDE);
        #[unroll]
        for at in 0..SIDE * SIDE {
            sums[at] = S::new(0.0f32);
        }
        let first = start + stretch * (LANES * RUN);
        for time in range_stepped(first + lane, min(first + LANES * RUN, end), LANES) {
            let mut values = Array::<S>::new(2 * SIDE);
            #[unroll]
            for at in 0..2 * SIDE {
                values[at] = S::cast_from(traces[offsets[at] + time]) - means[at];
            }
            #[unroll]
            for at in 0..SIDE * SIDE {
                sums[at] = fma(values[comptime![at / SIDE]], values[comptime![SIDE + at % SIDE]], sums[at]);
            }
        }
        #[unroll]
        for at in 0..SIDE * SIDE {
            partial[(block * (SIDE * SIDE) + at) * parts + stretch * LANES + lane] = sums[at];
        }
    }
}

/// One unit adds one sum of a block to the scatter.
#[cube(launch)]
fn covariance_merge<S: Float>(
    sums: &[S],
    centres: &[S],
    mean: &[S],
    scatter: &mut [S],
    weight: InputScalar,
    channels: usize,
    first_block: usize,
    blocks: usize,
    #[define(S)] _type: ElemType,
) {
    if ABSOLUTE_POS < blocks * (SIDE * SIDE) {
        let (top, left) = corner(first_block + ABSOLUTE_POS / (SIDE * SIDE), channels);
        let (row, column) = (top + ABSOLUTE_POS / SIDE % SIDE, left + ABSOLUTE_POS % SIDE);
        if row < channels && column <= row {
            let between = weight.get::<S>() * (centres[row] - mean[row]) * (centres[column] - mean[column]);
            scatter[row * channels + column] += sums[ABSOLUTE_POS] + between;
        }
    }
}

/// One unit moves one channel's mean.
#[cube(launch)]
fn covariance_move_mean<S: Float>(
    centres: &[S],
    mean: &mut [S],
    share: InputScalar,
    channels: usize,
    #[define(S)] _type: ElemType,
) {
    if ABSOLUTE_POS < channels {
        let step = centres[ABSOLUTE_POS] - mean[ABSOLUTE_POS];
        mean[ABSOLUTE_POS] += share.get::<S>() * step;
    }
}

pub(super) fn add<F: Real>(
    queue: &Queue,
    traces: &Buffer<F, 2>,
    range: Range<usize>,
    centres: &Buffer<F::Sum, 1>,
    merge: Merge,
    Covariance { mean, scatter, .. }: &mut Covariance<F>,
) -> Result<()> {
    let (device, [channels, samples], sum) = (traces.device(), traces.shape(), elem::<F::Sum>());
    let (share, weight) = (InputScalar::new(merge.share, sum), || InputScalar::new(merge.weight, sum));
    let (bands, parts) = (channels.div_ceil(SIDE), range.len().div_ceil(LANES * RUN) * LANES);
    let (all, batch) = (bands * (bands + 1) / 2, (PARTIAL_BYTES / (size_of::<F::Sum>() * SIDE * SIDE * parts)).max(1));
    for first in (0..all).step_by(batch) {
        let blocks = batch.min(all - first);
        let mut partial = Buffer::<F::Sum, 2>::empty(device, [blocks * SIDE * SIDE, parts])?;
        // SAFETY: channels are clamped, the caller checked the range, and `partial` has a place for each unit.
        unsafe {
            launch!(
                unchecked queue, covariance_products, queue.elementwise(blocks * parts), traces, centres, &mut partial,
                channels, samples, range.start, range.end, first, blocks, parts, floats::<F>()
            )?;
        }
        let sums = reduce_rows(&partial, Reduction::Sum)?;
        let grid = queue.elementwise(sums.len());
        launch!(
            queue,
            covariance_merge,
            grid,
            &sums,
            centres,
            &*mean,
            &mut *scatter,
            weight(),
            channels,
            first,
            blocks,
            sum
        )?;
    }
    launch!(queue, covariance_move_mean, queue.elementwise(channels), centres, mean, share, channels, sum)
}
