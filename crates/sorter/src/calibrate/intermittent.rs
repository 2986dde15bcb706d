//! Trouble that only some pieces of the calibration have.

use spikecube_base::median;
use spikecube_model::Fault;

use super::pieces::typical;

/// A channel has failed where its noise has changed by this factor, both outright and beside the other channels'.
const CHANGE: f64 = 4.0;
/// Under this share of its usual noise, only rounding is left.
const FLAT: f64 = 0.01;
/// A failure counts if it is in two pieces running, and in one of this many in all.
const RAREST: usize = 20;
/// A piece holds a transient if a channel has this multiple of its usual variance. One just under it, among the fewest
/// pieces of a long recording, about doubles the channel's variance.
const TRANSIENT: f64 = 30.0;

/// A channel that fails for a part of the recording.
pub(super) struct Intermittent {
    pub channel: usize,
    /// The index of the first piece that shows it, and the fault there.
    pub piece: usize,
    pub fault: Fault,
}

/// The intermittent faults of the `judged` channels. `noise` is `[piece, channel]`.
pub(super) fn intermittent_faults(noise: &[Vec<f32>], judged: &[usize]) -> Vec<Intermittent> {
    let usual = typical(noise);
    let ratio = |piece: usize, channel: usize| f64::from(noise[piece][channel]) / usual[channel];
    let common = |piece: usize| median(judged.iter().map(|&channel| ratio(piece, channel))).unwrap_or(1.0);
    let common: Vec<f64> = (0..noise.len()).map(common).collect();
    let first_fault = |&channel: &usize| {
        let fault = |piece: usize| match (ratio(piece, channel), ratio(piece, channel) / common[piece]) {
            (own, beside) if own < FLAT && beside < FLAT => Some(Fault::Flat),
            (own, beside) if own < 1.0 / CHANGE && beside < 1.0 / CHANGE => Some(Fault::Quiet(beside)),
            (own, beside) if own > CHANGE && beside > CHANGE => Some(Fault::Noisy(beside)),
            _ => None,
        };
        let faults: Vec<_> = (0..noise.len()).map(fault).collect();
        let piece = faults.array_windows().position(|[now, next]| now.is_some() && next.is_some())?;
        let fault = faults[piece].filter(|_| faults.iter().flatten().count() * RAREST >= faults.len())?;
        Some(Intermittent { channel, piece, fault })
    };
    judged.iter().filter_map(first_fault).collect()
}

/// Whether each piece is free of transients on the `judged` channels. One would outweigh all the noise in the covariance,
/// and all the spikes in the basis. The calmer half always passes. `variance` is `[piece, channel]`.
pub(super) fn calm(variance: &[Vec<f32>], judged: &[usize]) -> Vec<bool> {
    let usual = typical(variance);
    let worst = |piece: &Vec<f32>| {
        let live = judged.iter().filter(|&&channel| usual[channel] > 0.0);
        live.map(|&channel| f64::from(piece[channel]) / usual[channel]).fold(0.0, f64::max)
    };
    let worst: Vec<f64> = variance.iter().map(worst).collect();
    let limit = median(worst.iter().copied()).unwrap_or(0.0).max(TRANSIENT);
    worst.into_iter().map(|worst| worst <= limit).collect()
}
