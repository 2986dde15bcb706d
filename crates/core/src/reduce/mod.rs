//! One value from each row.

mod host;
mod kernel;

use crate::{Buffer, Real, Result, ensure, interop};

/// How [`reduce_rows`] combines a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum; NaN if any value is.
    Sum,
    /// The smallest value. Whether a NaN is passed over depends on the device.
    Min,
    /// The largest value. Whether a NaN is passed over depends on the device.
    Max,
}

/// Combines each row of `[row, column]` into one value. Fails if there are no columns.
///
/// ```
/// use spikecube_core::{Buffer, Device, Reduction, reduce_rows};
///
/// let rows = Buffer::from_slice(&Device::host(), [2, 2], &[1.0f32, 4.0, 3.0, -2.0])?;
/// assert_eq!(reduce_rows(&rows, Reduction::Max)?.to_vec()?, [4.0, 3.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn reduce_rows<F: Real>(values: &Buffer<F, 2>, how: Reduction) -> Result<Buffer<F::Sum, 1>> {
    let [rows, columns] = values.shape();
    ensure!(columns > 0, "rows with no columns cannot be reduced: give at least one");
    match interop::queue(values.device()) {
        None => Buffer::from_slice(values.device(), [rows], &host::reduce(values.as_host()?, columns, how)),
        Some(queue) => kernel::reduce(queue, values, how),
    }
}
