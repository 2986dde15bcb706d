//! A stable sort by integer keys.

mod host;
mod kernel;

use crate::{Buffer, Result, ensure, interop};

/// The order that sorts `keys` by their lowest `bits` bits, ascending; equal keys keep their order.
///
/// Time grows with `bits`. Apply the order with [`gather`](crate::gather). Fails unless `bits` is from 1 to 32.
///
/// ```
/// use spikecube_core::{Buffer, Device, sort_by_key};
///
/// let keys = Buffer::from_slice(&Device::host(), [4], &[7, 2, 7, 0])?;
/// assert_eq!(sort_by_key(&keys, 3)?.to_vec()?, [3, 1, 0, 2]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn sort_by_key(keys: &Buffer<u32, 1>, bits: u32) -> Result<Buffer<u32, 1>> {
    ensure!((1..=32).contains(&bits), "a sort by {bits} bits: use from 1 to 32");
    let mut order = Buffer::empty(keys.device(), keys.shape())?;
    match interop::queue(keys.device()) {
        None => host::sort(keys.as_host()?, bits, order.as_host_mut()?),
        Some(queue) => kernel::sort(queue, keys, bits, &mut order)?,
    }
    Ok(order)
}
