use multiversion::multiversion;
use spikecube_core::Real;

use super::Raw;
use crate::strips::for_each_strip;

/// The frames turned at once: the cache lines that hold one column of them stay in the first cache.
const SPAN: usize = 256;

pub(super) fn ingest<T: Raw, F: Real>(
    frames: &[T],
    [samples, stored]: [usize; 2],
    columns: &[u32],
    scales: &[F::Sum],
    traces: &mut [F],
) {
    for_each_strip(traces, samples, SPAN, |(), first, rows| {
        turn(&frames[first * stored..][..rows[0].len() * stored], stored, columns, scales, rows);
    });
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn turn<T: Raw, F: Real>(frames: &[T], stored: usize, columns: &[u32], scales: &[F::Sum], rows: &mut [&mut [F]]) {
    let mut raw = [T::default(); SPAN];
    for ((row, &column), scale) in rows.iter_mut().zip(columns).zip(scales.chunks_exact(2)) {
        for (raw, frame) in raw.iter_mut().zip(frames.chunks_exact(stored)) {
            *raw = frame[column as usize];
        }
        for (sample, raw) in row.iter_mut().zip(&raw) {
            *sample = F::narrow((raw.value::<F::Sum>() - scale[0]) * scale[1]);
        }
    }
}
