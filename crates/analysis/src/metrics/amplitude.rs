//! Metrics of a unit's size.

use spikecube_base::Result;

use super::{check_finite, extremes, median_or_nan};

const BINS: usize = 100;
const MIN_SPIKES: usize = 5 * BINS;

/// The histogram is smoothed by a Gaussian of this many bins, cut at four times as many.
const SIGMA: usize = 3;

/// The share of a unit's spikes that were too small to detect, at most 0.5 (Hill, Mehta and Kleinfeld, 2011).
///
/// The histogram of amplitudes is taken to be symmetric: as much is missing below its lowest bin as lies above the last
/// bin of that height. Amplitudes whose median is negative are negated first. NaN for fewer than 500 spikes.
///
/// Fails on an amplitude that is not finite.
pub fn amplitude_cutoff(amplitudes: &[f32]) -> Result<f64> {
    check_finite("amplitudes", amplitudes)?;
    if amplitudes.len() < MIN_SPIKES {
        return Ok(f64::NAN);
    }
    let sign = if median_or_nan(amplitudes.iter().map(|&value| value.into())) < 0.0 { -1.0 } else { 1.0 };
    let heights = smoothed(&histogram(amplitudes.iter().map(|&value| sign * f64::from(value))));
    let missed = heights.iter().rev().take_while(|&&height| height < heights[0]).sum::<u64>() as f64;
    Ok((missed / (amplitudes.len() as f64 + missed)).min(0.5))
}

/// As `numpy.histogram`: equal bins from the lowest value to the highest, or around a value that is alone.
fn histogram(values: impl Iterator<Item = f64> + Clone) -> [f64; BINS] {
    let [low, high] = extremes(values.clone());
    let [low, high] = if low == high { [low - 0.5, high + 0.5] } else { [low, high] };
    let inner_edges: Vec<_> = (1..BINS).map(|edge| edge as f64 * ((high - low) / BINS as f64) + low).collect();
    let mut counts = [0.0; BINS];
    values.for_each(|value| counts[inner_edges.partition_point(|&edge| edge <= value)] += 1.0);
    counts
}

/// The end bins repeat outwards. SpikeInterface smooths integer counts into integers, so each height is rounded down.
fn smoothed(counts: &[f64; BINS]) -> [u64; BINS] {
    let lags = || -4 * SIGMA as isize..=4 * SIGMA as isize;
    let weight = |lag: isize| (-0.5 * (lag as f64 / SIGMA as f64).powi(2)).exp();
    let (weights, total): (Vec<_>, f64) = (lags().map(weight).collect(), lags().map(weight).sum());
    std::array::from_fn(|bin| {
        let neighbours = lags().map(|lag| counts[bin.saturating_add_signed(lag).min(BINS - 1)]);
        (neighbours.zip(&weights).map(|(count, weight)| count * weight).sum::<f64>() / total) as u64
    })
}
