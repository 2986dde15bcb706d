//! Mean and variance.

mod host;
mod kernel;

use std::ops::Range;

use spikecube_core::{Buffer, Real, Result, interop};

use super::check_samples;

/// Each channel's mean. Fails if there are no samples.
///
/// ```
/// use spikecube_core::{Buffer, Device};
///
/// let traces = Buffer::from_slice(&Device::host(), [2, 2], &[1.0f32, 3.0, -4.0, 4.0])?;
/// assert_eq!(spikecube_ops::stats::mean(&traces)?.to_vec()?, [2.0, 0.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn mean<F: Real>(traces: &Buffer<F, 2>) -> Result<Buffer<F::Sum, 1>> {
    check_samples(traces)?;
    means(traces, 0..traces.shape()[1])
}

/// Each channel's mean squared distance from its mean, as NumPy's `var`. Fails if there are no samples.
///
/// The mean is found first, so an offset far larger than the signal does not swamp it.
///
/// ```
/// use spikecube_core::{Buffer, Device};
///
/// let traces = Buffer::from_slice(&Device::host(), [1, 2], &[30_001.0f32, 30_003.0])?;
/// assert_eq!(spikecube_ops::stats::variance(&traces)?.to_vec()?, [1.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn variance<F: Real>(traces: &Buffer<F, 2>) -> Result<Buffer<F::Sum, 1>> {
    moment(traces, 0..traces.shape()[1], Some(&mean(traces)?))
}

/// The means over `range`, which lies in the traces and is not empty.
pub(crate) fn means<F: Real>(traces: &Buffer<F, 2>, range: Range<usize>) -> Result<Buffer<F::Sum, 1>> {
    moment(traces, range, None)
}

/// The mean of the values or, given centres, of their squared distances from those.
fn moment<F: Real>(
    traces: &Buffer<F, 2>,
    range: Range<usize>,
    centres: Option<&Buffer<F::Sum, 1>>,
) -> Result<Buffer<F::Sum, 1>> {
    let [channels, samples] = traces.shape();
    let mut moments = Buffer::empty(traces.device(), [channels])?;
    match interop::queue(traces.device()) {
        None => {
            let centres = centres.map(Buffer::as_host).transpose()?;
            host::moments(traces.as_host()?, samples, range, centres, moments.as_host_mut()?);
        }
        Some(queue) => kernel::moments(queue, traces, range, centres, &mut moments)?,
    }
    Ok(moments)
}
