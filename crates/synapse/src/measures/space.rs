//! The measures across channels: spread and velocity.

use spikecube_base::median;

use super::{Options, first_greatest};

// These numbers are SpikeInterface's and SciPy's.
/// A velocity needs this many channels, and a line that explains more than this share of the variance of their times.
const FEWEST_CHANNELS: usize = 3;
const LEAST_EXPLAINED: f64 = 0.2;
/// Distances closer than this are one.
const SAME_UM: f64 = 1e-12;
/// A Gaussian ends at this many standard deviations.
const TRUNCATE: f64 = 4.0;
/// Smoothing over more than this many times the channels is as good as flat, and is cut to it.
const WIDEST: f64 = 4.0;

/// SciPy's `gaussian_filter1d`, up to a factor. Unlike `Fir::gaussian`, it takes fewer values than the Gaussian is wide.
fn smoothed(values: &[f64], sigma: f64) -> Vec<f64> {
    let len = values.len() as i64;
    let sigma = sigma.min(WIDEST * len as f64);
    let radius = (TRUNCATE * sigma).round() as i64;
    let mirrored = |at: i64| values[at.rem_euclid(2 * len).min((-1 - at).rem_euclid(2 * len)) as usize];
    let weight = |offset: i64| (-0.5 * (offset as f64 / sigma).powi(2)).exp();
    (0..len).map(|at| (-radius..=radius).map(|offset| weight(offset) * mirrored(at + offset)).sum()).collect()
}

pub(super) fn spread(traces: &[&[f32]], positions: &[[f64; 2]], options: &Options) -> Option<f64> {
    let mut order: Vec<usize> = (0..traces.len()).collect();
    order.sort_by(|&a, &b| positions[a][1].total_cmp(&positions[b][1]));
    let depths: Vec<f64> = order.iter().map(|&channel| positions[channel][1]).collect();
    let amplitude =
        |trace: &[f32]| trace.iter().copied().fold(f32::MIN, f32::max) - trace.iter().copied().fold(f32::MAX, f32::min);
    let mut amplitudes: Vec<f64> = order.iter().map(|&channel| f64::from(amplitude(traces[channel]))).collect();
    let pitch = median(depths.windows(2).map(|pair| pair[1] - pair[0]).filter(|&step| step > 0.0));
    if let Some(sigma) = pitch.map(|pitch| options.spread_smoothing_um / pitch).filter(|&sigma| sigma > 0.0) {
        amplitudes = smoothed(&amplitudes, sigma);
    }
    let least = options.spread_threshold * amplitudes.iter().copied().fold(0.0, f64::max);
    let is_large = |&amplitude: &f64| amplitude > least;
    Some(depths[amplitudes.iter().rposition(is_large)?] - depths[amplitudes.iter().position(is_large)?])
}

/// Where and when the trough is on one channel.
struct Arrival {
    um: f64,
    ms: f64,
}

/// One over the slope of Theil and Sen's line through the arrivals, if it fits them.
fn velocity(arrivals: &[Arrival]) -> Option<f64> {
    let pairs = arrivals.iter().enumerate().flat_map(|(at, a)| arrivals[..at].iter().map(move |b| (a, b)));
    let slope =
        median(pairs.filter(|(a, b)| (a.um - b.um).abs() > SAME_UM).map(|(a, b)| (a.ms - b.ms) / (a.um - b.um)))?;
    let offsets = || arrivals.iter().map(|arrival| arrival.ms - slope * arrival.um);
    let intercept = median(offsets())?;
    let mean = arrivals.iter().map(|arrival| arrival.ms).sum::<f64>() / arrivals.len() as f64;
    let unexplained: f64 = offsets().map(|offset| (offset - intercept).powi(2)).sum();
    let total: f64 = arrivals.iter().map(|arrival| (arrival.ms - mean).powi(2)).sum();
    let fits = arrivals.len() >= FEWEST_CHANNELS && slope != 0.0 && 1.0 - unexplained / total > LEAST_EXPLAINED;
    fits.then(|| slope.recip())
}

/// Above and below the channel of the deepest trough. Channels at its depth count on both sides.
pub(super) fn velocities(traces: &[&[f32]], positions: &[[f64; 2]], rate: f64) -> [Option<f64>; 2] {
    let troughs: Vec<usize> = traces.iter().map(|trace| first_greatest(trace.iter().map(|value| -value))).collect();
    let [x, depth] = positions[first_greatest(traces.iter().zip(&troughs).map(|(trace, &trough)| -trace[trough]))];
    [1.0, -1.0].map(|side: f64| {
        let channels = positions.iter().zip(&troughs).filter(|(position, _)| side * (position[1] - depth) >= 0.0);
        let arrivals = channels.map(|(position, &trough)| Arrival {
            um: (position[0] - x).hypot(position[1] - depth),
            ms: trough as f64 / rate * 1000.0,
        });
        velocity(&arrivals.collect::<Vec<_>>())
    })
}
