use multiversion::multiversion;
use spikecube_core::{Real, Wide};

use crate::strips::for_each_strip;

/// The rows of a block. With `LANES` samples each, their sums fill 12 of AVX2's 16 registers.
pub(super) const HEIGHT: usize = 6;
const LANES: usize = 16;
/// The samples of a strip, which is packed to stay in the caches from one block to the next.
const SPAN: usize = 256;
/// The vectors of a channel in the packed strip. One more than needed spreads the channels over the cache's sets.
const PITCH: usize = SPAN / LANES + 1;

pub(super) struct Blocks<'a, S> {
    pub starts: &'a [u32],
    pub inputs: &'a [u32],
    pub centres: Option<&'a [S]>,
    pub weights: &'a [[S; HEIGHT]],
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Lanes<S>([S; LANES]);

pub(super) fn multiply<F: Real>(blocks: &Blocks<F::Sum>, traces: &[F], samples: usize, product: &mut [F]) {
    for_each_strip(product, samples, SPAN, |packed, first, rows| strip(blocks, traces, samples, first, packed, rows));
}

#[multiversion(targets("x86_64+avx512f+avx512vl+fma", "x86_64+avx2+fma"))]
fn strip<F: Real>(
    blocks: &Blocks<F::Sum>,
    traces: &[F],
    samples: usize,
    first: usize,
    packed: &mut Vec<[Lanes<F::Sum>; PITCH]>,
    rows: &mut [&mut [F]],
) {
    let len = rows[0].len();
    packed.resize(traces.len() / samples, [Lanes::default(); PITCH]);
    for (packed, trace) in packed.iter_mut().zip(traces.chunks_exact(samples)) {
        let (whole, rest) = trace[first..first + len].as_chunks::<LANES>();
        packed.iter_mut().zip(whole).for_each(|(to, from)| to.0 = from.map(F::widen));
        packed[whole.len()].0.iter_mut().zip(rest).for_each(|(to, from)| *to = from.widen());
    }
    for (packed, &centre) in packed.iter_mut().zip(blocks.centres.unwrap_or_default()) {
        packed.iter_mut().flat_map(|lanes| &mut lanes.0).for_each(|value| *value -= centre);
    }
    for (rows, bounds) in rows.chunks_mut(HEIGHT).zip(blocks.starts.windows(2)) {
        let entries = bounds[0] as usize..bounds[1] as usize;
        let (inputs, weights) = (&blocks.inputs[entries.clone()], &blocks.weights[entries]);
        for vector in 0..len.div_ceil(LANES).min(PITCH) {
            let mut sums = sum::<_, false>(packed, vector, inputs, weights);
            if !sums[0].iter().fold(true, |finite, &sum| finite & num_traits::Float::is_finite(sum)) {
                sums = sum::<_, true>(packed, vector, inputs, weights);
            }
            for (row, sums) in rows.iter_mut().zip(sums) {
                match row[vector * LANES..].first_chunk_mut() {
                    Some(whole) => *whole = sums.map(F::narrow),
                    None => row[vector * LANES..].iter_mut().zip(sums).for_each(|(to, sum)| *to = F::narrow(sum)),
                }
            }
        }
    }
}

/// One vector of each row of a block. Zero times NaN is NaN, so where there is one, zeros must be skipped.
#[inline(always)]
fn sum<S: Wide, const SKIP_ZEROS: bool>(
    packed: &[[Lanes<S>; PITCH]],
    vector: usize,
    inputs: &[u32],
    weights: &[[S; HEIGHT]],
) -> [[S; LANES]; HEIGHT] {
    let mut sums = [[S::zero(); LANES]; HEIGHT];
    for (&input, weights) in inputs.iter().zip(weights) {
        let values = packed[input as usize][vector].0;
        for row in 0..HEIGHT {
            if !SKIP_ZEROS || weights[row] != S::zero() {
                for lane in 0..LANES {
                    sums[row][lane] = values[lane].mul_add(weights[row], sums[row][lane]);
                }
            }
        }
    }
    sums
}
