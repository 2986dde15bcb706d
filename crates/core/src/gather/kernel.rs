use cubecl::prelude::*;

use crate::{
    Buffer, Element, Result,
    interop::{Queue, elem, launch},
};

/// One unit copies one element. `values` is `[rows, width]` and `gathered` is `[index, width]`.
#[cube(launch)]
fn gather_rows<T: Numeric>(
    values: &[T],
    indices: &[u32],
    gathered: &mut [T],
    rows: usize,
    width: usize,
    len: usize,
    #[define(T)] _type: ElemType,
) {
    if ABSOLUTE_POS < len {
        let row = indices[ABSOLUTE_POS / width] as usize;
        gathered[ABSOLUTE_POS] = if row < rows { values[row * width + ABSOLUTE_POS % width] } else { T::from_int(0) };
    }
}

pub(super) fn gather<T: Element, const R: usize>(
    queue: &Queue,
    values: &Buffer<T, R>,
    indices: &Buffer<u32, 1>,
    rows: usize,
    width: usize,
    gathered: &mut Buffer<T, R>,
) -> Result<()> {
    let len = gathered.len();
    launch!(queue, gather_rows, queue.elementwise(len), values, indices, gathered, rows, width, len, elem::<T>())
}
