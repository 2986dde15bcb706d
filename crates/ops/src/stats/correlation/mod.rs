//! Cross-correlation between channels.

mod host;
mod kernel;

use spikecube_core::{Buffer, Real, Result, ensure, interop};

use super::check_samples;

/// For each pair of channels `(a, b)`, the sums of `a[t + lag] * b[t]`, `[pair, lag]`, from `-max_lag` to `max_lag`.
///
/// These are the middle values of SciPy's `correlate(a, b)`: samples past the ends are left out, and nothing is centred
/// or scaled. The largest sum is at a positive lag when `a` comes after `b`. A NaN spoils just the sums that it is a
/// term of. The sums are taken directly, so time grows with samples times lags.
///
/// Fails if a channel does not exist, or `max_lag` is not less than the number of samples.
///
/// ```
/// use spikecube_core::{Buffer, Device};
///
/// let traces = Buffer::from_slice(&Device::host(), [2, 3], &[0.0f32, 0.0, 2.0, 0.0, 3.0, 0.0])?;
/// assert_eq!(spikecube_ops::stats::cross_correlation(&traces, &[(0, 1)], 1)?.to_vec()?, [0.0, 0.0, 6.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn cross_correlation<F: Real>(
    traces: &Buffer<F, 2>,
    pairs: &[(usize, usize)],
    max_lag: usize,
) -> Result<Buffer<F::Sum, 2>> {
    check_samples(traces)?;
    let [channels, samples] = traces.shape();
    ensure!(max_lag < samples, "a lag of {max_lag} leaves the traces: use from 0 to {}", samples - 1);
    for &(a, b) in pairs {
        ensure!(a.max(b) < channels, "the pair ({a}, {b}) is not among the {channels} channels, counted from 0");
    }
    let mut sums = Buffer::empty(traces.device(), [pairs.len(), 2 * max_lag + 1])?;
    match interop::queue(traces.device()) {
        None => host::correlate(traces.as_host()?, samples, pairs, max_lag, sums.as_host_mut()?),
        Some(queue) => kernel::correlate(queue, traces, pairs, max_lag, &mut sums)?,
    }
    Ok(sums)
}
