use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};
use spikecube_ops::interop::sinc_weight;

use super::Plan;
use crate::{
    Neighbourhoods, Spikes,
    staging::{NO_CHANNEL, Tile, stage_windows},
};

/// One unit says whether one spike is listed and has `lead` samples ahead of it and `span` in all inside the traces.
#[cube(launch)]
fn mark_windows_inside(
    spike_samples: &[u32],
    spike_channels: &[u32],
    count: &[u32],
    inside: &mut [u32],
    capacity: usize,
    channels: usize,
    samples: usize,
    lead: usize,
    span: usize,
) {
    if ABSOLUTE_POS < capacity {
        let sample = spike_samples[ABSOLUTE_POS] as usize;
        let listed = ABSOLUTE_POS < count[0] as usize && (spike_channels[ABSOLUTE_POS] as usize) < channels;
        inside[ABSOLUTE_POS] =
            u32::cast_from(listed && sample >= lead && sample < samples && sample - lead + span <= samples);
    }
}

/// One unit makes the taps of one kept spike; `taps` is `[kept spike, tap]`.
#[cube(launch)]
fn alignment_taps<F: Float, S: Float>(
    traces: &[F],
    spike_samples: &[u32],
    spike_channels: &[u32],
    kept: &[u32],
    taps: &mut [S],
    capacity: usize,
    samples: usize,
    radius: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < capacity {
        let spike = kept[ABSOLUTE_POS] as usize;
        if spike < capacity {
            let at = spike_channels[spike] as usize * samples + spike_samples[spike] as usize;
            let (before, after) = (S::cast_from(traces[at - 1]), S::cast_from(traces[at + 1]));
            let denominator = S::new(2.0f32) * (before - S::new(2.0f32) * S::cast_from(traces[at]) + after);
            let mut shift = S::new(0.0f32);
            if denominator.abs() > S::new(1e-12f32) {
                shift = clamp((before - after) / denominator, S::new(-0.5f32), S::new(0.5f32));
            }
            let first = ABSOLUTE_POS * (2 * radius + 1);
            let mut sum = S::new(0.0f32);
            for tap in 0..2 * radius + 1 {
                let weight = sinc_weight::<S>(tap, shift, radius);
                taps[first + tap] = weight;
                sum += weight;
            }
            for tap in 0..2 * radius + 1 {
                taps[first + tap] /= sum;
            }
        }
    }
}

/// One cube makes `tile.rows` rows of one kept spike's snippet, from windows that hold the taps' samples too.
///
/// `table` is `[channel, width]`. A window ends `trail` samples after the spike's.
#[cube(launch_unchecked)]
fn gather_snippets<F: Float, S: Float>(
    traces: &[F],
    spike_samples: &[u32],
    spike_channels: &[u32],
    kept: &[u32],
    table: &[u32],
    taps: &[S],
    values: &mut [F],
    capacity: usize,
    samples: usize,
    width: usize,
    trail: u32,
    #[comptime] tile: Tile,
    #[comptime] radius: usize,
    #[comptime] subtract_mean: bool,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let (len, stride) = (comptime![tile.span - 2 * radius], comptime![tile.span | 1]);
    let groups = width.div_ceil(tile.rows);
    let (slot, first_row) = (CUBE_POS / groups, CUBE_POS % groups * tile.rows);
    let spike = kept[min(slot, capacity - 1)] as usize;
    let mut channels = Shared::<[u32]>::new_slice(tile.rows);
    let mut ends = Shared::<[u32]>::new_slice(tile.rows);
    let mut means = Shared::<[S]>::new_slice(tile.rows);
    let mut windows = Shared::<[S]>::new_slice(comptime![tile.rows * stride]);
    if slot < capacity && spike < capacity {
        let mut weights = Array::<S>::new(comptime![2 * radius + 1]);
        #[unroll]
        for tap in 0..comptime![2 * radius + 1] {
            weights[tap] =
                if comptime![radius == 0] { S::new(1.0f32) } else { taps[slot * comptime![2 * radius + 1] + tap] };
        }
        let rows = min(tile.rows, width - first_row);
        for row in range_stepped(UNIT_POS as usize, tile.rows, tile.units) {
            let channel = table[spike_channels[spike] as usize * width + min(first_row + row, width - 1)];
            channels[row] = select(row < rows, channel, NO_CHANNEL);
            ends[row] = spike_samples[spike] + trail;
        }
        stage_windows::<F, S>(traces, samples, &channels, &ends, &mut windows, tile);
        if subtract_mean {
            for row in range_stepped(UNIT_POS as usize, rows, tile.units) {
                let mut sum = S::new(0.0f32);
                for at in row * stride..row * stride + len {
                    sum += interpolate::<S>(&windows, at, &weights, radius);
                }
                means[row] = sum / S::cast_from(len);
            }
            sync_cube();
        }
        for at in range_stepped(UNIT_POS as usize, rows * len, tile.units) {
            let mut value = interpolate::<S>(&windows, at / len * stride + at % len, &weights, radius);
            if subtract_mean {
                value -= means[at / len];
            }
            values[(slot * width + first_row) * len + at] = F::cast_from(value);
        }
    }
}

#[cube]
fn interpolate<S: Float>(windows: &[S], first: usize, weights: &Array<S>, #[comptime] radius: usize) -> S {
    let mut sum = weights[0] * windows[first];
    #[unroll]
    for tap in 1..comptime![2 * radius + 1] {
        sum = fma(weights[tap], windows[first + tap], sum);
    }
    sum
}

pub(super) fn mark_inside(queue: &Queue, spikes: &Spikes, plan: Plan, inside: &mut Buffer<u32, 1>) -> Result<()> {
    let (capacity, lead, span) =
        (inside.len(), plan.window.before() + plan.radius, plan.window.samples() + 2 * plan.radius);
    let (samples, channels, count) = (spikes.samples(), spikes.channels(), spikes.count().buffer());
    let grid = queue.elementwise(capacity);
    launch!(
        queue,
        mark_windows_inside,
        grid,
        samples,
        channels,
        count,
        inside,
        capacity,
        plan.channels,
        plan.samples,
        lead,
        span
    )
}

pub(super) fn extract<F: Real>(
    queue: &Queue,
    traces: &Buffer<F, 2>,
    spikes: &Spikes,
    kept: &Buffer<u32, 1>,
    near: &Neighbourhoods,
    Plan { samples, window, radius, .. }: Plan,
    subtract_mean: bool,
    values: &mut Buffer<F, 3>,
) -> Result<()> {
    let ([capacity, width, len], types) = (values.shape(), floats::<F>());
    let (at, on) = (spikes.samples(), spikes.channels());
    let mut taps =
        Buffer::<F::Sum, 2>::empty(traces.device(), [if radius > 0 { capacity } else { 0 }, 2 * radius + 1])?;
    let grid = queue.elementwise(taps.shape()[0]);
    launch!(queue, alignment_taps, grid, traces, at, on, kept, &mut taps, capacity, samples, radius, types)?;

    let tile = Tile::new::<F::Sum>(width.min(32), len + 2 * radius, queue.tiles(1, 128).units());
    let (grid, trail) =
        (queue.tiles(capacity * width.div_ceil(tile.rows), tile.units), (len - window.before() + radius) as u32);
    // SAFETY: `kept` lists only spikes whose channel is one of the table's, and whose window is inside the traces.
    unsafe {
        launch!(unchecked queue, gather_snippets, grid, traces, at, on, kept, near.table(), &taps, values, capacity,
            samples, width, trail, tile, radius, subtract_mean, types)
    }
}
