//! Channels that should be left out of a sort.

use spikecube_core::{Result, ensure};
pub use spikecube_model::Fault;

/// Noise beyond these multiples of the median channel's is a fault.
const QUIETEST: f64 = 0.25;
const LOUDEST: f64 = 4.0;
/// Two channels are one if their difference has less than this share of their variance.
const DUPLICATE: f64 = 1e-4;

/// Each channel's fault, if it has one, from a sample of the recording.
///
/// `noise` is each band-passed channel's noise level, 0 for one that does not change; `at_limit` says whether its median
/// is a limit of the sample type; `covariance` is `[channel, channel]`, of the band-passed channels before any
/// reference. Fails if the lengths disagree.
pub fn find_bad_channels(noise: &[f64], at_limit: &[bool], covariance: &[f64]) -> Result<Vec<Option<Fault>>> {
    let channels = noise.len();
    ensure!(
        at_limit.len() == channels && covariance.len() == channels * channels,
        "{channels} noise levels, {} flags and {} covariances are not of one set of channels",
        at_limit.len(),
        covariance.len()
    );
    let mut live: Vec<f64> = noise.iter().copied().filter(|&noise| noise > 0.0).collect();
    live.sort_by(f64::total_cmp);
    let median = live.get(live.len().saturating_sub(1) / 2).copied().unwrap_or(1.0);
    let repeats = |a: usize, b: usize| {
        let both = covariance[a * channels + a] + covariance[b * channels + b];
        both - 2.0 * covariance[a * channels + b] < DUPLICATE * both
    };
    let fault = |channel: usize| match noise[channel] / median {
        _ if at_limit[channel] => Some(Fault::Saturated),
        ratio if ratio.is_nan() || ratio <= 0.0 => Some(Fault::Flat),
        ratio if ratio < QUIETEST => Some(Fault::Quiet(ratio)),
        ratio if ratio > LOUDEST => Some(Fault::Noisy(ratio)),
        _ => (0..channel).find(|&earlier| repeats(earlier, channel)).map(Fault::Duplicate),
    };
    Ok((0..channels).map(fault).collect())
}
