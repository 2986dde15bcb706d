//! A transposition in two steps: frames are interleaved eight at a time, which the compiler does with shuffles, and
//! then each channel's runs of eight are strung together.

use std::array::from_fn;

use multiversion::multiversion;
use spikecube_core::Real;

use super::Raw;
use crate::strips::{for_each_strip, keep_lanes};

const RUN: usize = 8;
/// The frames turned at once.
const SPAN: usize = 32 * RUN;

pub(super) fn ingest<T: Raw, F: Real>(
    frames: &[T],
    [samples, stored]: [usize; 2],
    columns: &[u32],
    scales: &[F::Sum],
    traces: &mut [F],
) {
    for_each_strip(traces, samples, SPAN, |runs, first, rows| {
        turn(&frames[first * stored..][..rows[0].len() * stored], stored, columns, scales, runs, rows);
    });
}

/// `runs` is scratch, `[group of frames, column]`.
#[multiversion(targets("x86_64+avx2+fma"))]
fn turn<T: Raw, F: Real>(
    frames: &[T],
    stored: usize,
    columns: &[u32],
    scales: &[F::Sum],
    runs: &mut Vec<[T; RUN]>,
    rows: &mut [&mut [F]],
) {
    runs.resize(frames.len() / (RUN * stored) * stored, [T::default(); RUN]);
    for (runs, group) in runs.chunks_exact_mut(stored).zip(frames.chunks_exact(RUN * stored)) {
        let group: [&[T]; RUN] = from_fn(|frame| &group[frame * stored..][..stored]);
        for column in 0..stored {
            for frame in 0..RUN {
                runs[column][frame] = group[frame][column];
            }
        }
    }
    for ((row, &column), scale) in rows.iter_mut().zip(columns).zip(scales.chunks_exact(2)) {
        let (column, offset, gain) = (column as usize, scale[0], scale[1]);
        let convert = |raw: T| F::narrow((raw.value::<F::Sum>() - offset) * gain);
        let (whole, rest) = row.as_chunks_mut::<RUN>();
        for (group, samples) in whole.iter_mut().enumerate() {
            let run = runs[group * stored + column];
            *samples = from_fn(|frame| convert(run[frame]));
            keep_lanes();
        }
        for (time, sample) in (whole.len() * RUN..).zip(rest) {
            *sample = convert(frames[time * stored + column]);
        }
    }
}
