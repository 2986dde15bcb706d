use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, elem, floats, launch},
};

use crate::order::kernel::is_nan;

/// One unit sums the squares of one cell of one channel. `row` and `cell` count vectors.
#[cube(launch)]
fn average_squares<F: Float, S: Float, N: Size>(
    traces: &[Vector<F, N>],
    powers: &mut [S],
    len: usize,
    row: usize,
    cell: usize,
    #[comptime] size: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < len {
        let cells = row / cell;
        let first = ABSOLUTE_POS / cells * row + ABSOLUTE_POS % cells * cell;
        let mut sum = S::new(0.0f32);
        for at in first..first + cell {
            let values = traces[at];
            #[unroll]
            for lane in 0..size {
                let value = S::cast_from(values.extract(lane));
                sum += value * value;
            }
        }
        powers[ABSOLUTE_POS] = sum / S::cast_from(cell * size);
    }
}

/// One unit ranks one value of one block, equals in their order, and writes it if a quarter of the block is below it.
#[cube(launch)]
fn pick_lower_quartiles<F: Float>(
    values: &[F],
    quartiles: &mut [F],
    len: usize,
    row: usize,
    block: usize,
    #[define(F)] _type: ElemType,
) {
    let quartile = ABSOLUTE_POS / block;
    if quartile < len {
        let blocks = row.div_ceil(block);
        let first = quartile / blocks * row + min(quartile % blocks * block, row - block);
        let at = first + ABSOLUTE_POS % block;
        let own = values[at];
        let mut below = 0usize;
        let mut has_nan = false;
        for other in first..first + block {
            let value = values[other];
            below += usize::cast_from(value < own || value == own && other < at);
            has_nan = has_nan || is_nan::<F>(value);
        }
        if select(has_nan, at == first, below == block / 4) {
            quartiles[quartile] = own;
        }
    }
}

pub(super) fn mean_squares<F: Real>(
    queue: &Queue,
    traces: &Buffer<F, 2>,
    cell: usize,
    powers: &mut Buffer<F::Sum, 2>,
) -> Result<()> {
    let samples = traces.shape()[1];
    let size = queue.vector_size::<F>(samples).min(queue.vector_size::<F>(cell));
    let len = powers.len();
    let grid = queue.elementwise(len);
    launch!(queue, average_squares, grid, size, traces, powers, len, samples / size, cell / size, size, floats::<F>())
}

pub(super) fn lower_quartiles<F: Real>(
    queue: &Queue,
    values: &Buffer<F, 2>,
    block: usize,
    quartiles: &mut Buffer<F, 2>,
) -> Result<()> {
    let len = quartiles.len();
    let row = values.shape()[1];
    launch!(
        queue,
        pick_lower_quartiles,
        queue.elementwise(len * block),
        values,
        quartiles,
        len,
        row,
        block,
        elem::<F>()
    )
}
