//! Each launch makes every row `RUN` times shorter.

use cubecl::prelude::*;

use super::Reduction;
use crate::{
    Buffer, Real, Result,
    interop::{Queue, floats, launch},
};

/// The most values that one unit combines.
const RUN: usize = 64;

/// One unit combines every `parts`-th value of a row, so that neighbouring units read neighbouring values.
#[cube(launch)]
fn reduce_strided<F: Float, S: Float>(
    values: &[F],
    partial: &mut [S],
    rows: usize,
    columns: usize,
    parts: usize,
    #[comptime] how: Reduction,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < rows * parts {
        let (row, part) = (ABSOLUTE_POS / parts * columns, ABSOLUTE_POS % parts);
        let mut result = S::cast_from(values[row + part]);
        for column in range_stepped(part + parts, columns, parts) {
            let value = S::cast_from(values[row + column]);
            result = match how {
                Reduction::Sum => result + value,
                Reduction::Min => min(result, value),
                Reduction::Max => max(result, value),
            };
        }
        partial[ABSOLUTE_POS] = result;
    }
}

pub(super) fn reduce<F: Real>(queue: &Queue, values: &Buffer<F, 2>, how: Reduction) -> Result<Buffer<F::Sum, 1>> {
    let [rows, columns] = values.shape();
    let parts = columns.div_ceil(RUN);
    let (mut partial, grid) =
        (Buffer::<F::Sum, 2>::empty(values.device(), [rows, parts])?, queue.elementwise(rows * parts));
    launch!(queue, reduce_strided, grid, values, &mut partial, rows, columns, parts, how, floats::<F>())?;
    if parts == 1 { partial.reshape([rows]) } else { reduce(queue, &partial, how) }
}
