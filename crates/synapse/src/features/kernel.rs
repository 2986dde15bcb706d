use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};

use super::Basis;
use crate::{
    Spikes,
    staging::{NO_CHANNEL, Tile, stage_windows},
};

/// One cube projects `tile.rows` consecutive (spike, neighbour) pairs; one unit, one pair on two components.
///
/// `table` is `[channel, width]`, `basis` is `[component, tile.span]` and `features` is `[spike, component, width]`. A
/// window ends `trail` samples after the spike's.
#[cube(launch_unchecked)]
fn project_windows<F: Float, S: Float>(
    traces: &[F],
    spike_samples: &[u32],
    spike_channels: &[u32],
    count: &[u32],
    table: &[u32],
    basis: &[S],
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
    let stride = comptime![tile.span | 1];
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
        for job in range_stepped(UNIT_POS as usize, tile.rows * components.div_ceil(2), tile.units) {
            let (row, even) = (job % tile.rows, job / tile.rows * 2);
            let odd = min(even + 1, components - 1);
            let mut on_even = S::new(0.0f32);
            let mut on_odd = S::new(0.0f32);
            let (evens, odds) =
                (&basis[even * tile.span..(even + 1) * tile.span], &basis[odd * tile.span..(odd + 1) * tile.span]);
            #[unroll(tile.span <= 64)]
            for sample in 0..tile.span {
                let value = windows[row * stride + sample];
                on_even = fma(value, evens[sample], on_even);
                on_odd = fma(value, odds[sample], on_odd);
            }
            let pair = first + row;
            if pair < pairs {
                features[(pair / width * components + even) * width + pair % width] = F::cast_from(on_even);
                features[(pair / width * components + odd) * width + pair % width] = F::cast_from(on_odd);
            }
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
    let tile = Tile::new::<F::Sum>(32, len, queue.tiles(1, if len > 64 { 256 } else { 128 }).units());
    let (grid, trail) =
        (queue.tiles((capacity * width).div_ceil(tile.rows), tile.units), (len - basis.window.before()) as u32);
    // SAFETY: the kernel checks each spike's channel, the table holds only channels of the traces, and `stage_windows`
    // clamps samples.
    unsafe {
        launch!(unchecked queue, project_windows, grid, traces, spikes.samples(), spikes.channels(),
            spikes.count().buffer(), table, &basis.on_device, features, capacity, channels, samples, width, components,
            trail, tile, floats::<F>())
    }
}
