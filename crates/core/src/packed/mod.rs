//! Keeping `f32` values in half the memory.

mod host;
mod kernel;

use crate::{Buffer, Result, interop};

/// A buffer's values as bfloat16: the range of `f32`, and 8 significant bits. Every device holds them and rounds them alike,
/// to the nearest and on a tie to the even one.
///
/// ```
/// use spikecube_core::{Buffer, Device, Packed};
///
/// let values = Buffer::from_slice(&Device::host(), [3], &[0.5f32, 257.0, -259.0])?;
/// assert_eq!(Packed::new(&values)?.unpack()?.to_vec()?, [0.5, 256.0, -260.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Packed<const R: usize> {
    shape: [usize; R],
    /// Two values to a word, in an order that is the device's own.
    words: Buffer<u32, 1>,
}

impl<const R: usize> Packed<R> {
    /// Fails as [`Buffer::empty`] does.
    pub fn new(values: &Buffer<f32, R>) -> Result<Self> {
        let words = match interop::queue(values.device()) {
            None => host::pack(values)?,
            Some(queue) => kernel::pack(queue, values)?,
        };
        Ok(Self { shape: values.shape(), words })
    }

    /// The rounded values. Fails as [`Buffer::empty`] does.
    pub fn unpack(&self) -> Result<Buffer<f32, R>> {
        let mut values = Buffer::empty(self.words.device(), self.shape)?;
        match interop::queue(self.words.device()) {
            None => host::unpack(self.words.as_host()?, values.as_host_mut()?),
            Some(queue) => kernel::unpack(queue, &self.words, &mut values)?,
        }
        Ok(values)
    }
}
