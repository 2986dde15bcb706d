//! Prefix sums.

mod host;
mod kernel;

use crate::{Buffer, Result, interop};

/// The sum of the values before each one, and then the sum of all: one element more than `values`. Sums wrap at 2³².
///
/// Fails only if the device does.
///
/// ```
/// use spikecube_core::{Buffer, Device, exclusive_scan};
///
/// let counts = Buffer::from_slice(&Device::host(), [3], &[2, 0, 5])?;
/// assert_eq!(exclusive_scan(&counts)?.to_vec()?, [0, 2, 2, 7]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn exclusive_scan(values: &Buffer<u32, 1>) -> Result<Buffer<u32, 1>> {
    let mut sums = Buffer::empty(values.device(), [values.len() + 1])?;
    match interop::queue(values.device()) {
        None => host::scan(values.as_host()?, sums.as_host_mut()?),
        Some(queue) => kernel::scan(queue, values, &mut sums)?,
    }
    Ok(sums)
}
