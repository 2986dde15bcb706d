use cubecl::prelude::*;

use crate::{
    Buffer, Real, Result,
    interop::{Queue, elem, launch},
};

/// One unit converts one vector.
#[cube(launch)]
fn convert_floats<A: Float, B: Float, N: Size>(
    values: &[Vector<A, N>],
    converted: &mut [Vector<B, N>],
    vectors: usize,
    #[define(A, B)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < vectors {
        converted[ABSOLUTE_POS] = Vector::cast_from(values[ABSOLUTE_POS]);
    }
}

pub(super) fn convert<From: Real, To: Real, const R: usize>(
    queue: &Queue,
    values: &Buffer<From, R>,
    converted: &mut Buffer<To, R>,
) -> Result<()> {
    let size = queue.vector_size::<From>(values.len()).min(queue.vector_size::<To>(values.len()));
    let (vectors, types) = (values.len() / size, [elem::<From>(), elem::<To>()]);
    launch!(queue, convert_floats, queue.elementwise(vectors), size, values, converted, vectors, types)
}
