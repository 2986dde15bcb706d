//! Uploads of NumPy's arrays, in one pass over them.

use std::ops::RangeInclusive;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use rayon::prelude::*;
use spikecube_core::{Buffer, Device, Element, Error, Staging, interop};

use crate::call::Result;

/// The sizes that go through pinned memory. Less does not repay the wait for it, and more would pin too much.
const STAGED_BYTES: RangeInclusive<usize> = 1 << 18..=1 << 28;
/// The elements that one thread copies.
const PIECE: usize = 1 << 18;

/// As `Buffer::from_slice`, of values that fill the shape.
pub fn upload<T: Element>(device: &Device, shape: [usize; 2], values: &[T]) -> Result<Buffer<T, 2>> {
    if !STAGED_BYTES.contains(&size_of_val(values)) {
        return Ok(Buffer::from_slice(device, shape, values)?);
    }
    let mut staging = Staging::new(device, shape)?;
    let pieces = staging.as_mut_slice().par_chunks_mut(PIECE).zip(values.par_chunks(PIECE));
    pieces.for_each(|(to, from)| to.copy_from_slice(from));
    Ok(staging.upload()?)
}

/// Frees the pinned memory of earlier uploads. It waits only for the work that was queued before the last such call.
///
/// Left alone, CubeCL holds the memory of up to 128 uploads, and pins a new page for each of the first dozens of lists.
pub fn reuse_pinned(device: &Device) {
    if let Some(queue) = interop::queue(device) {
        // A failed device shows at its next read.
        drop(queue.client().flush());
    }
}

/// Indices in NumPy's usual type, or in a device's.
#[derive(FromPyObject)]
pub enum Indices<'py> {
    Wide(PyReadonlyArray1<'py, i64>),
    Narrow(PyReadonlyArray1<'py, u32>),
}

/// [`Indices`] that can be read without the GIL.
pub enum IndexSlice<'a> {
    Wide(&'a [i64]),
    Narrow(&'a [u32]),
}

impl Indices<'_> {
    pub fn as_slice(&self) -> PyResult<IndexSlice<'_>> {
        Ok(match self {
            Self::Wide(values) => IndexSlice::Wide(values.as_slice()?),
            Self::Narrow(values) => IndexSlice::Narrow(values.as_slice()?),
        })
    }
}

impl IndexSlice<'_> {
    /// Fails, calling them `name`, unless all are from 0 to below `end`.
    pub fn upload(&self, name: &str, device: &Device, end: u64) -> Result<Buffer<u32, 1>> {
        match self {
            Self::Wide(values) => narrowed(name, device, values, end),
            Self::Narrow(values) => narrowed(name, device, values, end),
        }
    }
}

fn narrowed<T: Copy + Into<i64>>(name: &str, device: &Device, values: &[T], end: u64) -> Result<Buffer<u32, 1>> {
    let last = end.min(1 << u32::BITS) as i64 - 1;
    let mut staging = Staging::<u32, 1>::new(device, [values.len()])?;
    // The sign is set by a value below 0 or above the last. Unlike a comparison, this is vectorised on any processor.
    let mut signs = 0;
    for (narrow, &value) in staging.as_mut_slice().iter_mut().zip(values) {
        let value: i64 = value.into();
        signs |= value | last.wrapping_sub(value);
        *narrow = value as u32;
    }
    if signs < 0 {
        let wide = values.iter().map(|&value| value.into());
        let (least, most): (i64, i64) = (wide.clone().min().unwrap_or(0), wide.max().unwrap_or(0));
        return Err(Error::Invalid(format!("{name} runs from {least} to {most}: give values from 0 to {last}")).into());
    }
    Ok(staging.upload()?)
}
