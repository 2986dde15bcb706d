use rayon::prelude::*;
use spikecube_core::Real;

pub(super) fn keep_stronger<F: Real>(best: &mut [F], other: &[F]) {
    let size = |value: F| if value < F::default() { -value.widen() } else { value.widen() };
    best.par_chunks_mut(1 << 15).zip(other.par_chunks(1 << 15)).for_each(|(best, other)| {
        best.iter_mut()
            .zip(other)
            .for_each(|(best, &other)| *best = if size(other) > size(*best) { other } else { *best });
    });
}
