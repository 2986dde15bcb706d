use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};

use super::Basis;
use crate::{
    Spikes,
    staging::{NO_CHANNEL, Tile, stage_windows},
};

/// The components that one unit sums.
pub(super) const GROUP: usize = 4;
/// The samples in one turn of its loop. More take registers that other cubes would hide the latency of loads with.
const BATCH: usize = 4;

/// One cube projects `tile.rows` consecutive (spike, neighbour) pairs; one unit, one pair on one group of components.
///
/// `table` is `[channel, width]`, `basis` is `[group, tile.span, GROUP]` and `features` is `[spike, component, width]`.
/// A window ends `trail` samples after the spike's.
#[cube(launch_unchecked)]
fn project_windows<F: Float, S: Float, N: Size>(
    traces: &[F],
    spike_samples: &[u32],
    spike_channels: &[u32],
    count: &[u32],
    table: &[u32],
    basis: &[Vector<S, N>],
    features: &mut [F],
    capacity: usize,
    trace_channels: usize,
    samples: usize,
    width: usize,
    components: usize,
    trail: u32,
    #[comptime] tile: Tile,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let (stride, size) = (comptime![tile.span | 1], N::value());
    let vectors = comptime![GROUP / size];
    let (first, pairs) = (CUBE_POS * tile.rows, min(count[0] as usize, capacity) * width);
    let mut channels = Shared::<[u32]>::new_slice(tile.rows);
    let mut ends = Shared::<[u32]>::new_slice(tile.rows);
    let mut windows = Shared::<[S]>::new_slice(comptime![tile.rows * stride]);
    if first < pairs {
        for row in range_stepped(UNIT_POS as usize, tile.rows, tile.units) {
            let pair = min(first + row, pairs - 1);
            let (sample, main) = (spike_samples[pair / width], spike_channels[pair / width] as usize);
            let channel = table[min(main, trace_channels - 1) * width + pair % width];
            channels[row] = select(main < trace_channels && (sample as usize) < samples, channel, NO_CHANNEL);
            ends[row] = sample + trail;
        }
        stage_windows::<F, S>(traces, samples, &channels, &ends, &mut windows, tile);
        for job in range_stepped(UNIT_POS as usize, tile.rows * components.div_ceil(GROUP), tile.units) {
            let (row, group) = (job % tile.rows, job / tile.rows);
            let mut sums = Array::<Vector<S, N>>::new(vectors);
            #[unroll]
            for vector in 0..vectors {
                sums[vector] = Vector::new(S::new(0.0f32));
            }
            let (window, weights) = (row * stride, group * tile.span);
            for from in range_stepped(0usize, comptime![tile.span / BATCH * BATCH], BATCH) {
                accumulate::<S, N>(&mut sums, &windows, window + from, basis, weights + from, BATCH);
            }
            let done = comptime![tile.span / BATCH * BATCH];
            accumulate::<S, N>(&mut sums, &windows, window + done, basis, weights + done, comptime![tile.span % BATCH]);
            let pair = first + row;
            #[unroll]
            for at in 0..GROUP {
                let (component, sum) = (group * GROUP + at, sums[comptime![at / size]].extract(comptime![at % size]));
                if pair < pairs && component < components {
                    features[(pair / width * components + component) * width + pair % width] = F::cast_from(sum);
                }
            }
        }
    }
}

/// Adds to a group's `sums` the products of `count` samples of a window, from `windows[at]`, and of the basis.
#[cube]
fn accumulate<S: Float, N: Size>(
    sums: &mut Array<Vector<S, N>>,
    windows: &[S],
    at: usize,
    basis: &[Vector<S, N>],
    from: usize,
    #[comptime] count: usize,
) {
    let size = N::value();
    let vectors = comptime![GROUP / size];
    let weights = &basis[from * vectors..(from + count) * vectors];
    #[unroll]
    for sample in 0..count {
        let value = Vector::new(windows[at + sample]);
        #[unroll]
        for vector in 0..vectors {
            sums[vector] = fma(value, weights[comptime![sample * vectors + vector]], sums[vector]);
        }
    }
}

pub(super) fn project<F: Real>(
    queue: &Queue,
    traces: &Buffer<F, 2>,
    spikes: &Spikes,
    table: &Buffer<u32, 2>,
    basis: &Basis<F>,
    features: &mut Buffer<F, 3>,
) -> Result<()> {
    let ([channels, samples], [capacity, components, width]) = (traces.shape(), features.shape());
    let len = basis.window.samples();
    let tile = Tile::new::<F::Sum>(32, len, queue.tiles(1, 256).units());
    let (grid, trail) =
        (queue.tiles((capacity * width).div_ceil(tile.rows), tile.units), (len - basis.window.before()) as u32);
    // SAFETY: the kernel checks each spike's channel, the table holds only channels of the traces, and `stage_windows`
    // clamps samples.
    unsafe {
        launch!(unchecked queue, project_windows, grid, queue.vector_size::<F::Sum>(GROUP), traces,
            spikes.samples(), spikes.channels(), spikes.count().buffer(), table, &basis.on_device, features, capacity,
            channels, samples, width, components, trail, tile, floats::<F>())
    }
}
