//! Counts in equal bins.

mod host;
mod kernel;

use std::ops::RangeInclusive;

use spikecube_core::{Buffer, Element, Real, Result, ensure, interop};

/// Up to this many, a bin worked out in `f32` is within two of the true one.
const MOST_BINS: usize = 1 << 20;

/// Each channel's counts in `bins` equal bins over `range`, `[channel, bin]`, as NumPy's `histogram`.
///
/// A bin holds its lower edge, and the last its upper edge too. The edges are rounded to [`Real::Sum`]. NaN and values
/// outside the range are not counted. The counts of chunks add up, with no margin.
///
/// Fails unless there are from 1 to 1,048,576 bins and the range is finite and wide enough for their edges to differ.
///
/// ```
/// use spikecube_core::{Buffer, Device};
///
/// let traces = Buffer::from_slice(&Device::host(), [1, 5], &[0.0f32, 0.9, 1.0, 2.0, 7.0])?;
/// assert_eq!(spikecube_ops::stats::histogram(&traces, 0.0..=2.0, 2)?.to_vec()?, [2, 2]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn histogram<F: Real>(traces: &Buffer<F, 2>, range: RangeInclusive<f64>, bins: usize) -> Result<Buffer<u32, 2>> {
    ensure!((1..=MOST_BINS).contains(&bins), "a histogram of {bins} bins: use from 1 to {MOST_BINS}");
    let (device, [channels, samples]) = (traces.device(), traces.shape());
    let (span, low) = (range.end() - range.start(), *range.start());
    let mut edges: Vec<_> = (0..bins).map(|bin| F::Sum::of(low + bin as f64 * (span / bins as f64))).collect();
    edges.push(F::Sum::of(*range.end()));
    let per_unit = F::Sum::of(bins as f64 / span);
    ensure!(
        edges.is_sorted_by(|a, b| a < b) && [edges[bins] - edges[0], per_unit].iter().all(|x| x.as_f64().is_finite()),
        "{range:?} cannot be cut into {bins} bins in {}: give a finite, rising range, or fewer bins",
        F::Sum::NAME
    );
    let mut counts = Buffer::zeros(device, [channels, bins])?;
    match interop::queue(device) {
        _ if traces.is_empty() => {}
        None => host::count(traces.as_host()?, samples, &edges, per_unit, counts.as_host_mut()?),
        Some(queue) => kernel::count(queue, traces, edges, per_unit, &mut counts)?,
    }
    Ok(counts)
}
