//! When a window moves by one sample, its median moves by at most one distinct value, so one count over the window
//! finds it. A unit's first median is found by bisection, with the same count.

use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};

use crate::{
    filter::{
        Edge,
        edge::kernel::{channel, small, stage, unstage},
    },
    order::kernel::is_nan,
};

/// The consecutive outputs of one unit: odd, so that units read shared memory from different banks.
const RUN: usize = 15;
/// The values in one turn of the counting loop.
const STRIDE: usize = 16;

/// The value next to `pivot` on the side of the window's median, or `pivot` if it is the median. NaN counts as infinite.
#[cube]
fn towards_median<S: Float>(tile: &[S], first: usize, window: usize, pivot: S, infinity: S) -> S {
    let mut less = 0u32;
    let mut at_most = 0u32;
    let mut below = -infinity;
    let mut above = infinity;
    let mut at = first;
    // Whole strides, then the rest.
    #[unroll]
    for part in 0..2usize {
        let stride = comptime![[STRIDE, 1][part]];
        let turns = (first + window - at) / stride;
        for _ in 0..turns {
            #[unroll]
            for k in 0..stride {
                let value = tile[small(at) + k];
                less += u32::cast_from(value < pivot);
                at_most += u32::cast_from(value <= pivot);
                below = below.max(select(value < pivot, value, below));
                above = above.min(select(value > pivot, value, above));
            }
            at += stride;
        }
    }
    let half = (window / 2) as u32;
    select(less > half, below, select(at_most <= half, above, pivot))
}

/// One cube stages `each` samples for each unit, and one unit finds `RUN` medians.
///
/// `infinity` and `nan` are arguments since WGSL has no such constants; `run`, which is `RUN`, so that LLVM
/// does not unroll its loop, which takes a second.
#[cube(launch_unchecked)]
fn median_runs<F: Float, S: Float>(
    traces: &[F],
    medians: &mut [F],
    channels: usize,
    samples: usize,
    tiles: usize,
    window: usize,
    run: usize,
    edge: u32,
    infinity: f32,
    nan: f32,
    #[comptime] each: usize,
    #[comptime] units: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let mut tile = Shared::<[S]>::new_slice(comptime![each * units]);
    if CUBE_POS < channels * tiles {
        let source = channel(CUBE_POS / tiles, samples, edge);
        let from = CUBE_POS % tiles * comptime![RUN * units];
        stage::<F, S>(traces, &source, from as i32 - (window / 2) as i32, &mut tile, each, units, 0usize);

        let (first, infinity) = (UNIT_POS as usize * RUN, S::cast_from(infinity));
        let mut low = infinity;
        let mut high = -infinity;
        // The windows that start before this hold a NaN.
        let mut clean = 0usize;
        for at in first..first + window {
            let value = select(is_nan::<S>(tile[at]), infinity, tile[at]);
            clean = select(is_nan::<S>(tile[at]), at + 1, clean);
            low = select(value < low, value, low);
            high = select(value > high, value, high);
        }
        // Each turn halves the range and drops at least one of its values.
        let mut turns = 0usize;
        while low < high && turns < window {
            let middle = low * S::new(0.5f32) + high * S::new(0.5f32);
            let pivot = select(middle >= low && middle <= high, middle, low);
            let next = towards_median::<S>(&tile, first, window, pivot, infinity);
            low = select(next >= pivot, next, low);
            high = select(next <= pivot, next, high);
            turns += 1;
        }

        let mut values = Array::<S>::new(RUN);
        for k in 0..run {
            if k > 0 {
                let end = first + k + window;
                low = towards_median::<S>(&tile, first + k, window, low, infinity);
                clean = select(is_nan::<S>(tile[end - 1]), end, clean);
            }
            values[k] = select(first + k < clean, S::cast_from(nan), low);
        }
        let left = (samples - from).min(comptime![RUN * units]);
        unstage::<F, S>(&values, &mut tile, medians, source.start + from, 0, left, RUN, units);
    }
}

pub(super) fn medians<F: Real>(
    queue: &Queue,
    traces: &Buffer<F, 2>,
    window: usize,
    edge: Edge,
    medians: &mut Buffer<F, 2>,
) -> Result<()> {
    let ([channels, samples], units) = (traces.shape(), queue.limits().cube_units.min(512 / size_of::<F::Sum>()));
    // Few sizes, so few compilations.
    let room = [128, 512, super::MOST_WINDOW + 1].into_iter().find(|&room| room > window).unwrap_or(window);
    let (grid, tiles) = queue.channel_tiles(traces.shape(), RUN * units, units);
    // SAFETY: reads are clamped to the channel, writes stop at its end, and the tile has room for the window.
    unsafe {
        launch!(
            unchecked queue, median_runs, grid, traces, medians, channels, samples, tiles, window, RUN, edge as u32,
            f32::INFINITY, f32::NAN, RUN + room / units, units, floats::<F>()
        )
    }
}
