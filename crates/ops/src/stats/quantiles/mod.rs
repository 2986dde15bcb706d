//! Exact order statistics.

mod host;
mod kernel;

use spikecube_core::{Buffer, Real, Result, ensure, interop};

use super::check_samples;

/// The median absolute deviation of a standard normal distribution.
const NORMAL_MAD: f64 = 0.674_489_750_196_081_7;

/// One quantile: `scale` times the value a `fraction` of the way from rank `lower`, counted from 0, to the next.
#[derive(Clone, Copy)]
struct Rank {
    lower: usize,
    fraction: f64,
    scale: f64,
}

impl Rank {
    fn upper(&self) -> usize {
        self.lower + usize::from(self.fraction > 0.0)
    }
}

/// Each channel's quantiles, `[channel, quantile]`, linear between ranks as NumPy's `quantile` is by default.
///
/// Fails if there are no samples, or a quantile is not from 0 to 1.
///
/// ```
/// use spikecube_core::{Buffer, Device};
///
/// let traces = Buffer::from_slice(&Device::host(), [1, 3], &[8.0f32, 0.0, 2.0])?;
/// assert_eq!(spikecube_ops::stats::quantiles(&traces, &[0.0, 0.75])?.to_vec()?, [0.0, 5.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn quantiles<F: Real>(traces: &Buffer<F, 2>, quantiles: &[f64]) -> Result<Buffer<F::Sum, 2>> {
    select(traces, None, quantiles, 1.0)
}

/// Each channel's median; of an even number of samples, the mean of the middle two. Fails if there are no samples.
///
/// ```
/// use spikecube_core::{Buffer, Device};
///
/// let traces = Buffer::from_slice(&Device::host(), [1, 4], &[9.0f32, 1.0, 2.0, 4.0])?;
/// assert_eq!(spikecube_ops::stats::median(&traces)?.to_vec()?, [3.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn median<F: Real>(traces: &Buffer<F, 2>) -> Result<Buffer<F::Sum, 1>> {
    quantiles(traces, &[0.5])?.reshape([traces.shape()[0]])
}

/// Each channel's median absolute deviation from its median, not scaled. Fails if there are no samples.
///
/// ```
/// use spikecube_core::{Buffer, Device};
///
/// let traces = Buffer::from_slice(&Device::host(), [1, 5], &[1.0f32, 3.0, 4.0, 6.0, 500.0])?;
/// assert_eq!(spikecube_ops::stats::mad(&traces)?.to_vec()?, [2.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn mad<F: Real>(traces: &Buffer<F, 2>) -> Result<Buffer<F::Sum, 1>> {
    scaled_mad(traces, 1.0)
}

/// Each channel's [`mad`] over 0.6745: the standard deviation of normal noise, little moved by spikes on top of it.
///
/// Fails if there are no samples.
///
/// ```
/// use spikecube_core::{Buffer, Device};
///
/// let traces = Buffer::from_slice(&Device::host(), [1, 5], &[-1.0f32, 0.0, 1.0, 0.5, -80.0])?;
/// assert!((spikecube_ops::stats::noise_level(&traces)?.to_vec()?[0] - 1.4826).abs() < 1e-4);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn noise_level<F: Real>(traces: &Buffer<F, 2>) -> Result<Buffer<F::Sum, 1>> {
    scaled_mad(traces, NORMAL_MAD.recip())
}

fn scaled_mad<F: Real>(traces: &Buffer<F, 2>, scale: f64) -> Result<Buffer<F::Sum, 1>> {
    select(traces, Some(&median(traces)?), &[0.5], scale)?.reshape([traces.shape()[0]])
}

/// Quantiles of the values or, given centres, of their distances from those.
fn select<F: Real>(
    traces: &Buffer<F, 2>,
    centres: Option<&Buffer<F::Sum, 1>>,
    quantiles: &[f64],
    scale: f64,
) -> Result<Buffer<F::Sum, 2>> {
    check_samples(traces)?;
    let [channels, samples] = traces.shape();
    let mut ranks = Vec::new();
    for &quantile in quantiles {
        ensure!((0.0..=1.0).contains(&quantile), "there is no quantile {quantile}: use from 0 to 1");
        let place = quantile * (samples - 1) as f64;
        ranks.push(Rank { lower: place as usize, fraction: place.fract(), scale });
    }
    let mut found = Buffer::empty(traces.device(), [channels, ranks.len()])?;
    match interop::queue(traces.device()) {
        _ if found.is_empty() => {}
        None => {
            let centres = centres.map(Buffer::as_host).transpose()?;
            host::select(traces.as_host()?, samples, centres, &ranks, found.as_host_mut()?);
        }
        Some(queue) => kernel::select_ranks(queue, traces, centres, &ranks, &mut found)?,
    }
    Ok(found)
}
