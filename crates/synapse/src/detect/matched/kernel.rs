use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, elem, launch},
};

/// One unit keeps, in each lane of one vector, the value that is further from 0.
#[cube(launch)]
fn keep_stronger_responses<F: Float, N: Size>(
    best: &mut [Vector<F, N>],
    other: &[Vector<F, N>],
    vectors: usize,
    #[define(F)] _type: ElemType,
) {
    if ABSOLUTE_POS < vectors {
        let (own, rival) = (best[ABSOLUTE_POS], other[ABSOLUTE_POS]);
        best[ABSOLUTE_POS] = select_many(rival.abs().greater_than(&own.abs()), rival, own);
    }
}

pub(super) fn keep_stronger<F: Real>(queue: &Queue, best: &mut Buffer<F, 2>, other: &Buffer<F, 2>) -> Result<()> {
    let size = queue.vector_size::<F>(best.len());
    let vectors = best.len() / size;
    launch!(queue, keep_stronger_responses, queue.elementwise(vectors), size, best, other, vectors, elem::<F>())
}
