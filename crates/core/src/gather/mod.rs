//! Rows by index.

mod host;
mod kernel;

use crate::{Buffer, Element, Result, ensure, interop};

/// The entries of the first axis of `values` that `indices` names, in that order. An index past the end gives zeros.
///
/// Fails if the buffers are on different devices, or the device cannot compute with `T`.
///
/// ```
/// use spikecube_core::{Buffer, Device, gather};
///
/// let device = Device::host();
/// let rows = Buffer::from_slice(&device, [2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
/// let indices = Buffer::from_slice(&device, [2], &[1, 9])?;
/// assert_eq!(gather(&rows, &indices)?.to_vec()?, [3.0, 4.0, 0.0, 0.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn gather<T: Element, const R: usize>(values: &Buffer<T, R>, indices: &Buffer<u32, 1>) -> Result<Buffer<T, R>> {
    let (device, mut shape) = (values.device(), values.shape());
    ensure!(R > 0, "a buffer with no axes has no rows to gather");
    indices.check("indices", device, indices.shape())?;
    let (rows, width) = (shape[0], shape[1..].iter().product());
    shape[0] = indices.len();
    let mut gathered = Buffer::empty(device, shape)?;
    match interop::queue(device) {
        _ if gathered.is_empty() => {}
        None => host::gather(values.as_host()?, indices.as_host()?, width, gathered.as_host_mut()?),
        Some(queue) => kernel::gather(queue, values, indices, rows, width, &mut gathered)?,
    }
    Ok(gathered)
}
