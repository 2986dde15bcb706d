//! Integer atomics, in shared memory first where the bins fit.

use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};

use crate::order::kernel::is_nan;

const SHARED_BINS: usize = 4096;
/// The samples that one cube counts.
const SPAN: usize = 1 << 14;

/// One cube adds `SPAN` samples of one channel to its counts. `edges` has `bins + 1` edges, then the bins per unit of
/// value, from which a bin is guessed; the edges decide.
#[cube(launch)]
fn histogram_count<F: Float, S: Float>(
    traces: &[F],
    edges: &[S],
    counts: &mut [Atomic<u32>],
    channels: usize,
    samples: usize,
    bins: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let local = Shared::<[Atomic<u32>]>::new_slice(SHARED_BINS);
    let (unit, units, shared) = (UNIT_POS as usize, CUBE_DIM as usize, select(bins <= SHARED_BINS, bins, 0usize));
    for bin in range_stepped(unit, shared, units) {
        local[bin].store(0u32);
    }
    sync_cube();
    let (channel, first) = (CUBE_POS % channels, CUBE_POS / channels * SPAN);
    let (low, high, per_unit) = (edges[0], edges[bins], edges[bins + 1]);
    for time in range_stepped(first + unit, min(first + SPAN, samples), units) {
        let value = S::cast_from(traces[channel * samples + time]);
        if value >= low && value <= high && !is_nan::<S>(value) {
            let mut bin = min(usize::cast_from((value - low) * per_unit), bins - 1);
            #[unroll]
            for _ in 0..2 {
                bin = min(
                    bin + usize::cast_from(value >= edges[bin + 1]) - usize::cast_from(value < edges[bin]),
                    bins - 1,
                );
            }
            if bin < shared {
                local[bin].fetch_add(1u32);
            } else {
                counts[channel * bins + bin].fetch_add(1u32);
            }
        }
    }
    sync_cube();
    for bin in range_stepped(unit, shared, units) {
        let count = local[bin].load();
        if count > 0 {
            counts[channel * bins + bin].fetch_add(count);
        }
    }
}

pub(super) fn count<F: Real>(
    queue: &Queue,
    traces: &Buffer<F, 2>,
    mut edges: Vec<F::Sum>,
    per_unit: F::Sum,
    counts: &mut Buffer<u32, 2>,
) -> Result<()> {
    let ([channels, samples], bins) = (traces.shape(), counts.shape()[1]);
    edges.push(per_unit);
    let edges = Buffer::from_slice(traces.device(), [bins + 2], &edges)?;
    let grid = queue.tiles(channels * samples.div_ceil(SPAN), 256);
    launch!(queue, histogram_count, grid, traces, &edges, counts, channels, samples, bins, floats::<F>())
}
