//! A vector of words holds two vectors of values, in its low and high halves. The values are handled as bits, so that no
//! driver's rounding comes in.

use cubecl::prelude::*;

use crate::{
    Buffer, Result,
    interop::{Queue, Words, WordsMut, launch},
};

const HIGH_HALF: u32 = 0xFFFF_0000;
const MAGNITUDE: u32 = 0x7FFF_FFFF;
const INFINITY: u32 = 0x7F80_0000;
const QUIET_NAN: u32 = 0x0040_0000;

/// The bits of a float, rounded into their high half.
#[cube]
fn rounded<N: Size>(bits: Vector<u32, N>) -> Vector<u32, N> {
    let is_odd = (bits >> Vector::new(16u32)) & Vector::new(1u32);
    let is_nan = (bits & Vector::new(MAGNITUDE)).greater_than(&Vector::new(INFINITY));
    select_many(is_nan, bits | Vector::new(QUIET_NAN), bits + Vector::new(0x7FFFu32) + is_odd) & Vector::new(HIGH_HALF)
}

/// One unit packs two of the `vectors`.
#[cube(launch)]
fn pack_floats<N: Size>(values: &[Vector<u32, N>], words: &mut [Vector<u32, N>], vectors: usize) {
    if 2 * ABSOLUTE_POS < vectors {
        let low = rounded(values[2 * ABSOLUTE_POS]);
        let high = rounded(values[min(2 * ABSOLUTE_POS + 1, vectors - 1)]);
        words[ABSOLUTE_POS] = (low >> Vector::new(16u32)) | high;
    }
}

/// One unit unpacks one vector.
#[cube(launch)]
fn unpack_floats<N: Size>(words: &[Vector<u32, N>], values: &mut [Vector<u32, N>], vectors: usize) {
    if ABSOLUTE_POS < vectors {
        let shift = select(ABSOLUTE_POS.is_multiple_of(2), 16u32, 0u32);
        values[ABSOLUTE_POS] = (words[ABSOLUTE_POS / 2] << Vector::new(shift)) & Vector::new(HIGH_HALF);
    }
}

pub(super) fn pack<const R: usize>(queue: &Queue, values: &Buffer<f32, R>) -> Result<Buffer<u32, 1>> {
    let size = queue.vector_size::<u32>(values.len());
    let vectors = values.len() / size;
    let mut words = Buffer::empty(values.device(), [vectors.div_ceil(2) * size])?;
    launch!(queue, pack_floats, queue.elementwise(vectors.div_ceil(2)), size, Words(values), &mut words, vectors)?;
    Ok(words)
}

pub(super) fn unpack<const R: usize>(queue: &Queue, words: &Buffer<u32, 1>, values: &mut Buffer<f32, R>) -> Result<()> {
    let size = queue.vector_size::<u32>(values.len());
    let vectors = values.len() / size;
    launch!(queue, unpack_floats, queue.elementwise(vectors), size, words, WordsMut(values), vectors)
}
