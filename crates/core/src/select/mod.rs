//! The positions of the flags that are set.

mod host;
mod kernel;

use crate::{Buffer, Count, Result, interop};

/// What [`select`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Selection {
    /// The positions, ascending. Entries past the count are `u32::MAX`, which [`gather`](crate::gather) reads as 0.
    pub indices: Buffer<u32, 1>,
    /// How many there are.
    pub count: Count,
}

/// Lists the positions of the flags that are not 0, with room for `capacity` of them.
///
/// Fails if `capacity` is too large for the device; an overflow shows when the count is read.
pub fn select(flags: &Buffer<u32, 1>, capacity: usize) -> Result<Selection> {
    let device = flags.device();
    let (mut indices, mut count) = (Buffer::empty(device, [capacity])?, Buffer::empty(device, [1])?);
    match interop::queue(device) {
        None => count.as_host_mut()?[0] = host::select(flags.as_host()?, indices.as_host_mut()?),
        Some(queue) => kernel::select(queue, flags, &mut indices, &mut count)?,
    }
    Ok(Selection { indices, count: Count::new(count, capacity)? })
}
