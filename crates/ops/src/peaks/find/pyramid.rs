//! The lowest and highest value of ever larger blocks of the traces, so that a unit walks any distance in few steps.
//!
//! Blocks ignore where channels end: a walk uses only those that lie wholly in its way. Level 0 is the traces times
//! `sign`; the others follow each other in one buffer of (lowest, highest), where a NaN makes the highest NaN.

#![allow(clippy::manual_is_multiple_of, reason = "a remainder is what every backend compiles")]

use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};

use crate::order::kernel::is_nan;

const FAN_BITS: usize = 4;
const FAN: usize = 1 << FAN_BITS;
/// Up and down through the 8 levels of 32-bit positions, with at most `FAN` blocks and one change of level on each.
const MOST_STEPS: usize = 2 * 8 * (FAN + 1);

/// What a walk passes over, given a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum While {
    Equal,
    AtMost,
    Above,
}

/// Block `block` of the level that starts at `offset`, or a sample if `ground`.
#[cube]
fn extremes<F: Float, S: Float>(
    traces: &[F],
    pyramid: &[S],
    sign: S,
    ground: bool,
    offset: usize,
    block: usize,
) -> (S, S) {
    let low = if ground { sign * S::cast_from(traces[block]) } else { pyramid[2 * (offset + block)] };
    let high = if ground { low } else { pyramid[2 * (offset + block) + 1] };
    (low, high)
}

/// One unit joins `FAN` blocks of the level at `from`, or samples if `to` is 0, into one of the level at `to`.
#[cube(launch)]
fn peaks_pyramid<F: Float, S: Float>(
    traces: &[F],
    pyramid: &mut [S],
    sign: f32,
    from: usize,
    to: usize,
    blocks: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < blocks {
        let sign = S::cast_from(sign);
        let (first_low, first_high) = extremes::<F, S>(traces, &*pyramid, sign, to == 0, from, ABSOLUTE_POS * FAN);
        let mut lowest = first_low;
        let mut highest = first_high;
        for part in 1..FAN {
            let (low, high) = extremes::<F, S>(traces, &*pyramid, sign, to == 0, from, ABSOLUTE_POS * FAN + part);
            lowest = select(low < lowest, low, lowest);
            highest = select(is_nan::<S>(high) || !is_nan::<S>(highest) && high > highest, high, highest);
        }
        pyramid[2 * (to + ABSOLUTE_POS)] = lowest;
        pyramid[2 * (to + ABSOLUTE_POS) + 1] = highest;
    }
}

/// Walks from sample `from` of the `len` in all, forwards or `back`, over at most `most` samples that stand to `value`
/// as `rule` says. Gives the samples passed, `from` included, and the lowest of them and `value`.
#[cube]
pub(super) fn walk<F: Float, S: Float>(
    traces: &[F],
    pyramid: &[S],
    sign: S,
    len: usize,
    from: usize,
    most: usize,
    back: bool,
    value: S,
    #[comptime] rule: While,
) -> (usize, S) {
    let mut passed = 0usize;
    let mut lowest = value;
    let mut shift = 0usize;
    let mut offset = 0usize;
    let mut climbing = true;
    for _ in 0..MOST_STEPS {
        let (edge, size) = (select(back, from + 1 - passed, from + passed), 1usize << shift);
        if climbing && (edge >> shift) % FAN == 0 && (most - passed) >> shift >= FAN {
            offset += select(shift == 0, 0usize, len >> shift);
            shift += FAN_BITS;
        } else {
            let mut passes = false;
            if size <= most - passed {
                let block = (edge >> shift) - usize::cast_from(back);
                let (low, high) = extremes::<F, S>(traces, pyramid, sign, shift == 0, offset, block);
                let holds = match rule {
                    While::Equal => low == value && high == value,
                    While::AtMost => high <= value,
                    While::Above => low > value,
                };
                passes = holds && !is_nan::<S>(high);
                lowest = select(passes && low < lowest, low, lowest);
            }
            if passes {
                passed += size;
            } else {
                if shift == 0 {
                    break;
                }
                shift -= FAN_BITS;
                offset -= select(shift == 0, 0usize, len >> shift);
                climbing = false;
            }
        }
    }
    (passed, lowest)
}

pub(super) fn build<F: Real>(queue: &Queue, traces: &Buffer<F, 2>, sign: f32) -> Result<Buffer<F::Sum, 2>> {
    let mut pyramid = Buffer::empty(traces.device(), [traces.len() / (FAN - 1), 2])?;
    let (mut from, mut to, mut blocks) = (0, 0, traces.len() / FAN);
    while blocks > 0 {
        launch!(
            queue,
            peaks_pyramid,
            queue.elementwise(blocks),
            traces,
            &mut pyramid,
            sign,
            from,
            to,
            blocks,
            floats::<F>()
        )?;
        (from, to, blocks) = (to, to + blocks, blocks / FAN);
    }
    Ok(pyramid)
}
