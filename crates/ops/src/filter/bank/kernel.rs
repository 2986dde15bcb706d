use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};

use super::plan::{BLOCK, Form, Plan, Tiling};
use crate::filter::{
    Edge,
    edge::kernel::{channel, extended, small, stage, unstage},
};

/// Adds to a unit's `sums` the products of `depth` frames of weights, from vector `from` on, with one sample of each
/// frame, from `tile[at]` on. Each sample and each weight is loaded once.
#[cube]
fn accumulate<S: Float, N: Size>(
    sums: &mut Array<S>,
    tile: &[S],
    at: usize,
    weights: &[Vector<S, N>],
    from: usize,
    #[comptime] depth: usize,
    #[comptime] tiling: Tiling,
) {
    let up = comptime![tiling.up];
    let run = comptime![tiling.run];
    let size = N::value();
    let corner = small(at);
    let mut window = Array::<S>::new(comptime![run + depth - 1]);
    #[unroll]
    for k in 0..comptime![run + depth - 1] {
        window[k] = tile[corner + comptime![k * tiling.pitch()]];
    }
    #[unroll]
    for vector in 0..comptime![(depth * up).div_ceil(size)] {
        let loaded = weights[from + vector];
        #[unroll]
        for lane in 0..comptime![size.min(depth * up - vector * size)] {
            let weight = loaded.extract(lane);
            let index = comptime![vector * size + lane];
            #[unroll]
            for frame in 0..run {
                let sum = comptime![frame * up + index % up];
                sums[sum] = fma(weight, window[comptime![frame + index / up]], sums[sum]);
            }
        }
    }
}

/// One cube stages a tile of one channel, and each unit sums `run` consecutive frames of output in registers.
///
/// A row of `weights` has `pitch` vectors. `own` is 1 if each channel has its own row, else 0.
#[cube(launch_unchecked)]
fn taps_tiled<F: Float, S: Float, N: Size>(
    traces: &[F],
    weights: &[Vector<S, N>],
    firsts: &[i32],
    output: &mut [F],
    channels: usize,
    samples: usize,
    outputs: usize,
    tiles: usize,
    blocks: usize,
    pitch: usize,
    own: usize,
    edge: u32,
    #[comptime] tiling: Tiling,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let units = comptime![tiling.units];
    let down = comptime![tiling.down];
    let count = comptime![tiling.run * tiling.up];
    let size = N::value();
    let mut tile = Shared::<[S]>::new_slice(comptime![tiling.shared()]);
    if CUBE_POS < channels * tiles {
        let (index, place) = (CUBE_POS / tiles, CUBE_POS % tiles);
        let first = (place * comptime![units * tiling.run * down]) as i32 + firsts[2 * index * own];
        let gap = comptime![if tiling.pitch() == down { 0 } else { down }];
        stage::<F, S>(traces, &channel(index, samples, edge), first, &mut tile, comptime![tiling.each], units, gap);

        let mut sums = Array::<S>::new(count);
        #[unroll]
        for k in 0..count {
            sums[k] = S::new(0.0f32);
        }
        for sample in 0..down {
            let mut at = UNIT_POS as usize * comptime![tiling.run * tiling.pitch()] + sample;
            let mut from = (index * own + sample) * pitch;
            if comptime![tiling.loops] {
                for _ in 0..blocks {
                    accumulate::<S, N>(&mut sums, &tile, at, weights, from, BLOCK, tiling);
                    at += comptime![BLOCK * tiling.pitch()];
                    from += comptime![BLOCK * tiling.up / size];
                }
            }
            if comptime![tiling.rest > 0] {
                accumulate::<S, N>(&mut sums, &tile, at, weights, from, comptime![tiling.rest], tiling);
            }
        }
        let done = place * comptime![units * count];
        let left = (outputs - done).min(comptime![units * count]);
        unstage::<F, S>(&sums, &mut tile, output, index * outputs + done, 0, left, count, units);
    }
}

/// One unit sums one output: for weights or frames too long for a tile.
#[cube(launch)]
fn taps_direct<F: Float, S: Float>(
    traces: &[F],
    weights: &[S],
    firsts: &[i32],
    output: &mut [F],
    len: usize,
    samples: usize,
    outputs: usize,
    up: usize,
    down: usize,
    pitch: usize,
    own: usize,
    edge: u32,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < len {
        let (index, at) = (ABSOLUTE_POS / outputs, ABSOLUTE_POS % outputs);
        let (source, row) = (channel(index, samples, edge), index * own + at % up);
        let (first, count) = ((at / up * down) as i32 + firsts[2 * row], firsts[2 * row + 1]);
        let mut sum = S::new(0.0f32);
        if first >= 0 && first + count <= samples as i32 {
            for k in 0..count as usize {
                sum = fma(weights[row * pitch + k], S::cast_from(traces[source.start + first as usize + k]), sum);
            }
        } else {
            for k in 0..count as usize {
                sum = fma(weights[row * pitch + k], extended::<F, S>(traces, &source, first + k as i32), sum);
            }
        }
        output[ABSOLUTE_POS] = F::cast_from(sum);
    }
}

pub(super) fn apply<F: Real>(
    queue: &Queue,
    Plan { form, weights, firsts }: &Plan<F::Sum>,
    traces: &Buffer<F, 2>,
    edge: Edge,
    output: &mut Buffer<F, 2>,
) -> Result<()> {
    let (samples, [channels, outputs], pitch) = (traces.shape()[1], output.shape(), weights.shape()[1]);
    let (edge, types) = (edge as u32, floats::<F>());
    match *form {
        Form::Tiled { tiling, blocks, by_channel } => {
            let (size, own) = (queue.vector_size::<F::Sum>(pitch), usize::from(by_channel));
            let (grid, tiles) =
                queue.channel_tiles(output.shape(), tiling.units * tiling.run * tiling.up, tiling.units);
            // SAFETY: reads are clamped to the channel, writes stop at its end, and the tiling was made for the weights.
            unsafe {
                launch!(
                    unchecked queue, taps_tiled, grid, size, traces, weights, firsts, output, channels, samples,
                    outputs, tiles, blocks, pitch / size, own, edge, tiling, types
                )
            }
        }
        Form::Direct { up, down, by_channel } => {
            let (len, own) = (output.len(), usize::from(by_channel));
            let grid = queue.elementwise(len);
            launch!(
                queue,
                taps_direct,
                grid,
                traces,
                weights,
                firsts,
                output,
                len,
                samples,
                outputs,
                up,
                down,
                pitch,
                own,
                edge,
                types
            )
        }
    }
}
