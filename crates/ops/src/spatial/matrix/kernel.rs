//! Register blocking: each value that a unit loads feeds every row of a block.

use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};

use super::ChannelMatrix;
use crate::order::kernel::is_finite;

/// The units that take neighbouring samples of one block.
const LANES: usize = 32;
/// The samples of one unit, `LANES` apart.
const DEPTH: usize = 4;

/// The rows of a block.
pub(super) fn height(rows: usize) -> usize {
    if rows <= 8 { 4 } else { 16 }
}

/// A sample of channel `input`, less that channel's centre if there are centres.
#[cube]
fn about<F: Float, S: Float>(value: F, centres: &[S], input: u32, #[comptime] centred: bool) -> S {
    if centred { S::cast_from(value) - centres[input as usize] } else { S::cast_from(value) }
}

/// One unit sums `DEPTH` samples of each row of one block, inputs in ascending order. Runs of `LANES` units go down the
/// blocks first, so that a cube's blocks share their inputs in its cache.
#[cube(launch_unchecked)]
fn multiply_channels<F: Float, S: Float, N: Size>(
    traces: &[F],
    index: &[u32],
    weights: &[Vector<S, N>],
    centres: &[S],
    product: &mut [F],
    rows: usize,
    samples: usize,
    #[comptime] height: usize,
    #[comptime] centred: bool,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let (blocks, width) = (rows.div_ceil(height), N::value());
    let block = ABSOLUTE_POS / LANES % blocks;
    let first = ABSOLUTE_POS / LANES / blocks * (LANES * DEPTH) + ABSOLUTE_POS % LANES;
    if first < samples {
        let (start, end) = (index[block] as usize, index[block + 1] as usize);
        let mut sums = Array::<S>::new(comptime![height * DEPTH]);
        #[unroll]
        for at in 0..comptime![height * DEPTH] {
            sums[at] = S::new(0.0f32);
        }
        // The next entry's values, and the input after it, are loaded while this one is summed.
        let mut coming = Array::<F>::new(DEPTH);
        #[unroll]
        for step in 0..DEPTH {
            coming[step] =
                traces[index[blocks + 1 + start] as usize * samples + min(first + step * LANES, samples - 1)];
        }
        let mut input = index[blocks + 2 + start] as usize;
        for entry in start..end {
            let mut values = Array::<S>::new(DEPTH);
            #[unroll]
            for step in 0..DEPTH {
                values[step] = about::<F, S>(coming[step], centres, index[blocks + 1 + entry], centred);
                coming[step] = traces[input * samples + min(first + step * LANES, samples - 1)];
            }
            input = index[blocks + 3 + entry] as usize;
            #[unroll]
            for vector in 0..comptime![height / width] {
                let some = weights[entry * comptime![height / width] + vector];
                #[unroll]
                for part in 0..width {
                    #[unroll]
                    for step in 0..DEPTH {
                        let at = comptime![(vector * width + part) * DEPTH + step];
                        sums[at] = fma(values[step], some.extract(part), sums[at]);
                    }
                }
            }
        }
        let mut spoilt = false;
        #[unroll]
        for step in 0..DEPTH {
            spoilt = spoilt || !is_finite::<S>(sums[step]);
            if first + step * LANES < samples {
                // Rows past the last are written to its place, and before it: a branch for each is slow to compile.
                #[unroll]
                for back in 0..height {
                    let row = comptime![height - 1 - back];
                    let at = min(block * height + row, rows - 1) * samples + first + step * LANES;
                    product[at] = F::cast_from(sums[comptime![row * DEPTH + step]]);
                }
            }
        }
        // Zero times NaN is NaN, so a value that is not finite reached every row: sum again without the zeros.
        if spoilt {
            for time in range_stepped(first, min(first + DEPTH * LANES, samples), LANES) {
                for vector in 0..comptime![height / width] {
                    let mut sum = Vector::<S, N>::new(S::new(0.0f32));
                    for entry in start..end {
                        let input = index[blocks + 1 + entry];
                        let value = about::<F, S>(traces[input as usize * samples + time], centres, input, centred);
                        let some = weights[entry * comptime![height / width] + vector];
                        sum = select_many(
                            some.equal(&Vector::new(S::new(0.0f32))),
                            sum,
                            fma(Vector::new(value), some, sum),
                        );
                    }
                    #[unroll]
                    for part in 0..width {
                        let row = block * height + vector * width + part;
                        if row < rows {
                            product[row * samples + time] = F::cast_from(sum.extract(part));
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn multiply<F: Real>(
    queue: &Queue,
    matrix: &ChannelMatrix<F>,
    traces: &Buffer<F, 2>,
    product: &mut Buffer<F, 2>,
) -> Result<()> {
    let ([rows, samples], height) = (product.shape(), matrix.height);
    let grid = queue.elementwise(matrix.blocks() * samples.div_ceil(LANES * DEPTH) * LANES);
    let no_centres = Buffer::empty(traces.device(), [0])?;
    let (centred, centres) = (matrix.centres.is_some(), matrix.centres.as_ref().unwrap_or(&no_centres));
    // SAFETY: `ChannelMatrix::new` checked the inputs and left two spare ones to read ahead; samples are clamped.
    unsafe {
        launch!(
            unchecked queue, multiply_channels, grid, queue.vector_size::<F::Sum>(height), traces, &matrix.index,
            &matrix.weights, centres, product, rows, samples, height, centred, floats::<F>()
        )
    }
}
