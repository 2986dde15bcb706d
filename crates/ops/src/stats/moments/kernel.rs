//! Short sums, then sums of those, so that rounding grows with the logarithm of the length.

use std::ops::Range;

use spikecube_core::{
    Buffer, Real, Reduction, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
    reduce_rows,
};

use crate::order::kernel::is_finite;

/// The units that take neighbouring samples.
const LANES: usize = 32;
/// The samples of one unit, `LANES` apart.
const RUN: usize = 32;

/// What a mean is counted from, to keep a large offset out of the sums: the first sample, if it is finite.
#[cube]
fn origin<F: Float, S: Float>(traces: &[F], first: usize) -> S {
    let value = S::cast_from(traces[first]);
    select(is_finite::<S>(value), value, S::new(0.0f32))
}

/// One unit sums its distances from the channel's origin or, if `squared`, their squares from its centre.
#[cube(launch_unchecked)]
fn moment_sums<F: Float, S: Float>(
    traces: &[F],
    centres: &[S],
    partial: &mut [S],
    channels: usize,
    samples: usize,
    start: usize,
    len: usize,
    parts: usize,
    #[comptime] squared: bool,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < channels * parts {
        let (channel, part) = (ABSOLUTE_POS / parts, ABSOLUTE_POS % parts);
        let (row, first) = (channel * samples + start, part / LANES * (LANES * RUN) + part % LANES);
        let centre = if squared { centres[channel] } else { origin::<F, S>(traces, row) };
        let mut sum = S::new(0.0f32);
        #[unroll]
        for step in 0..RUN {
            let time = first + step * LANES;
            let distance = S::cast_from(traces[row + min(time, len - 1)]) - centre;
            let term = if squared { distance * distance } else { distance };
            sum += select(time < len, term, S::new(0.0f32));
        }
        partial[ABSOLUTE_POS] = sum;
    }
}

/// One unit turns one channel's sum into its moment.
#[cube(launch)]
fn moment_finish<F: Float, S: Float>(
    traces: &[F],
    sums: &[S],
    moments: &mut [S],
    channels: usize,
    samples: usize,
    start: usize,
    len: usize,
    #[comptime] squared: bool,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < channels {
        let mean = sums[ABSOLUTE_POS] / S::cast_from(len);
        moments[ABSOLUTE_POS] =
            if squared { mean } else { mean + origin::<F, S>(traces, ABSOLUTE_POS * samples + start) };
    }
}

pub(super) fn moments<F: Real>(
    queue: &Queue,
    traces: &Buffer<F, 2>,
    range: Range<usize>,
    centres: Option<&Buffer<F::Sum, 1>>,
    moments: &mut Buffer<F::Sum, 1>,
) -> Result<()> {
    let ([channels, samples], start, len) = (traces.shape(), range.start, range.len());
    let (parts, squared, types) = ((len.div_ceil(LANES * RUN) * LANES).min(len), centres.is_some(), floats::<F>());
    let mut partial = Buffer::<F::Sum, 2>::empty(traces.device(), [channels, parts])?;
    // SAFETY: the caller checked the range, and times are clamped to it. Without centres, their stand-in is not read.
    unsafe {
        launch!(
            unchecked queue, moment_sums, queue.elementwise(channels * parts), traces, centres.unwrap_or(moments),
            &mut partial, channels, samples, start, len, parts, squared, types
        )?;
    }
    let (sums, grid) = (reduce_rows(&partial, Reduction::Sum)?, queue.elementwise(channels));
    launch!(queue, moment_finish, grid, traces, &sums, moments, channels, samples, start, len, squared, types)
}
