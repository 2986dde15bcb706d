//! Extremes beyond a height.

mod host;
mod kernel;

use std::ops::Range;

use spikecube_core::{Buffer, Count, Real, Result, interop};

use super::{Peaks, Polarity};
use crate::stats::check_range;

/// The local extremes of each channel that lie in `range` and reach the channel's entry in `heights`.
///
/// Sample `t` is a maximum when `x[t-1] < x[t] >= x[t+1]` and `x[t] >= height`, and a minimum when
/// `x[t-1] > x[t] <= x[t+1]` and `x[t] <= -height`. A plateau thus counts at its first sample, even if the trace then
/// goes on in the same direction, unlike in SciPy's `find_peaks`. A NaN is no peak, nor is a sample next to one, and a
/// height of NaN turns its channel off.
///
/// The first and last sample are never peaks, so a chunk needs a margin of one sample on each side of its range.
///
/// The list has room for `capacity` peaks; if there are more, reading its count fails and says how many. The call
/// fails if `heights` is on another device or lacks one entry for each channel, or the range leaves the traces.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::peaks::{Polarity, candidates};
///
/// let device = Device::host();
/// let traces = Buffer::from_slice(&device, [1, 7], &[0.0f32, -6.0, -6.0, 0.0, -2.0, 9.0, 0.0])?;
/// let heights = Buffer::from_slice(&device, [1], &[5.0])?;
/// let peaks = candidates(&traces, &heights, Polarity::Both, 0..7, 100)?;
/// assert_eq!(peaks.count.take(&peaks.samples)?, [1, 5]);
/// assert_eq!(peaks.count.take(&peaks.values)?, [-6.0, 9.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn candidates<F: Real>(
    traces: &Buffer<F, 2>,
    heights: &Buffer<F::Sum, 1>,
    polarity: Polarity,
    range: Range<usize>,
    capacity: usize,
) -> Result<Peaks<F>> {
    let (device, [channels, samples]) = (traces.device(), traces.shape());
    heights.check("heights", device, [channels])?;
    check_range(&range, samples)?;
    let range = range.start.max(1)..range.end.min(samples.saturating_sub(1));
    let mut list = List {
        samples: Buffer::empty(device, [capacity])?,
        channels: Buffer::empty(device, [capacity])?,
        values: Buffer::empty(device, [capacity])?,
        offsets: Buffer::empty(device, [channels + 1])?,
        count: Buffer::empty(device, [1])?,
    };
    match interop::queue(device) {
        _ if range.is_empty() || channels == 0 => {
            (list.offsets, list.count) = (Buffer::zeros(device, [channels + 1])?, Buffer::zeros(device, [1])?);
        }
        None => host::find(traces.as_host()?, samples, heights.as_host()?, polarity, range, &mut list)?,
        Some(queue) => kernel::find(queue, traces, heights, polarity, range, &mut list)?,
    }
    let List { samples, channels, values, offsets, count } = list;
    Ok(Peaks { samples, channels, values, offsets, count: Count::new(count, capacity)? })
}

/// [`Peaks`] while it is written.
struct List<F: Real> {
    samples: Buffer<u32, 1>,
    channels: Buffer<u32, 1>,
    values: Buffer<F, 1>,
    offsets: Buffer<u32, 1>,
    count: Buffer<u32, 1>,
}
