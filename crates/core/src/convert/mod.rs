//! From one float type to another.

mod host;
mod kernel;

use crate::{Buffer, Real, Result, interop};

/// Each value as a `To`. One that `To` cannot hold exactly goes to a neighbour: the nearest, except on some wgpu drivers.
///
/// Fails if the device lacks either type.
///
/// ```
/// use spikecube_core::{Buffer, Device, convert, f16};
///
/// let values = Buffer::from_slice(&Device::host(), [1], &[0.5f32])?;
/// assert_eq!(convert::<f32, f16, 1>(&values)?.to_vec()?, [f16::from_f32(0.5)]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn convert<From: Real, To: Real, const R: usize>(values: &Buffer<From, R>) -> Result<Buffer<To, R>> {
    let mut converted = Buffer::empty(values.device(), values.shape())?;
    match interop::queue(values.device()) {
        None => host::convert(values.as_host()?, converted.as_host_mut()?),
        Some(queue) => kernel::convert(queue, values, &mut converted)?,
    }
    Ok(converted)
}
