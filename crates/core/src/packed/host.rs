use half::bf16;
use rayon::prelude::*;

use crate::{Buffer, Result};

/// The values of one task.
const PIECE: usize = 1 << 16;

pub(super) fn pack<const R: usize>(values: &Buffer<f32, R>) -> Result<Buffer<u32, 1>> {
    let mut words = Buffer::empty(values.device(), [values.len().div_ceil(2)])?;
    let halves: &mut [bf16] = bytemuck::cast_slice_mut(words.as_host_mut()?);
    halves.par_chunks_mut(PIECE).zip(values.as_host()?.par_chunks(PIECE)).for_each(|(halves, values)| {
        halves.iter_mut().zip(values).for_each(|(half, &value)| *half = bf16::from_f32(value));
    });
    Ok(words)
}

pub(super) fn unpack(words: &[u32], values: &mut [f32]) {
    let halves: &[u16] = bytemuck::cast_slice(words);
    values.par_chunks_mut(PIECE).zip(halves.par_chunks(PIECE)).for_each(|(values, halves)| {
        values.iter_mut().zip(halves).for_each(|(value, &half)| *value = f32::from_bits(u32::from(half) << 16));
    });
}
