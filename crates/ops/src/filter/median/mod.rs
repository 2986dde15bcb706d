//! The running median.

mod host;
mod kernel;

use spikecube_core::{Buffer, Real, Result, ensure, interop};

use super::Edge;

/// A tile and its window must fit in shared memory.
const MOST_WINDOW: usize = 3071;

/// The median of the `window` samples around each sample of each channel: `scipy.ndimage.median_filter`, whose default
/// edge is [`Edge::Symmetric`], or with [`Edge::Zero`] `scipy.signal.medfilt`.
///
/// A chunk needs a margin of `window / 2`. A window that holds a NaN gives NaN. The work grows with the window.
///
/// Fails unless `window` is odd and at most 3,071, or if the traces are too short for `edge` to pad them by the margin.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::filter::{Edge, running_median};
///
/// let traces = Buffer::from_slice(&Device::host(), [1, 6], &[1.0f32, 90.0, 2.0, 3.0, 7.0, 7.0])?;
/// assert_eq!(running_median(&traces, 3, Edge::Nearest)?.to_vec()?, [1.0, 2.0, 3.0, 3.0, 7.0, 7.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn running_median<F: Real>(traces: &Buffer<F, 2>, window: usize, edge: Edge) -> Result<Buffer<F, 2>> {
    ensure!(
        window % 2 == 1 && window <= MOST_WINDOW,
        "the median's window is {window} samples: it must be odd, from 1 to {MOST_WINDOW}"
    );
    edge.check(traces, traces.device(), window / 2)?;
    let mut medians = Buffer::empty(traces.device(), traces.shape())?;
    match interop::queue(traces.device()) {
        _ if traces.is_empty() => {}
        None => host::medians(traces.as_host()?, traces.shape()[1], window, edge, medians.as_host_mut()?),
        Some(queue) => kernel::medians(queue, traces, window, edge, &mut medians)?,
    }
    Ok(medians)
}
