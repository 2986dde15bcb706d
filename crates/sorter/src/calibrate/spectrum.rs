//! The filter that whitens noise in time.

use std::f64::consts::PI;

/// The spectrum is taken at this many frequencies for each lag.
const FREQUENCIES_PER_LAG: usize = 8;
/// This share of the largest power is added to every frequency, so that what the band-pass took out stays out.
const FLOOR: f64 = 0.1;

/// The symmetric taps, `reach` on each side, that flatten noise with an `autocorrelation` at lags from 0 on, and keep its
/// strongest frequency at about its size. Without an autocorrelation, they change nothing.
pub(super) fn whitening_taps(autocorrelation: &[f64], reach: usize) -> Vec<f64> {
    if autocorrelation.is_empty() {
        return vec![1.0];
    }
    let lags = autocorrelation.len();
    let count = FREQUENCIES_PER_LAG * lags;
    let angles = || (0..count).map(|at| PI * (at as f64 + 0.5) / count as f64);
    let power = |angle: f64| {
        // Hann's window smooths the spectrum.
        let term = |lag: usize| {
            autocorrelation[lag] * (1.0 + (PI * lag as f64 / lags as f64).cos()) * (angle * lag as f64).cos()
        };
        (autocorrelation[0] + (1..lags).map(term).sum::<f64>()).max(0.0)
    };
    let powers: Vec<f64> = angles().map(power).collect();
    let largest = powers.iter().copied().fold(0.0, f64::max);
    let tap = |lag: usize| {
        let terms =
            angles().zip(&powers).map(|(angle, power)| (angle * lag as f64).cos() / (power / largest + FLOOR).sqrt());
        terms.sum::<f64>() / count as f64
    };
    (0..=2 * reach).map(|at| tap(at.abs_diff(reach))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coloured_noise_comes_out_nearly_white() {
        let coloured = |lag: usize| 0.4f64.powi(lag as i32);
        let taps = whitening_taps(&(0..=30).map(coloured).collect::<Vec<_>>(), 15);
        let filtered = |lag: usize| {
            let pairs = (0..taps.len()).flat_map(|a| (0..taps.len()).map(move |b| (a, b)));
            pairs.map(|(a, b)| taps[a] * taps[b] * coloured((a + lag).abs_diff(b))).sum::<f64>()
        };
        assert!((1..10).all(|lag| (filtered(lag) / filtered(0)).abs() < 0.1));
    }

    #[test]
    fn white_noise_is_only_scaled() {
        let taps = whitening_taps(&[1.0, 0.0, 0.0, 0.0, 0.0], 2);
        assert!(taps.iter().enumerate().all(|(at, tap)| (tap.abs() > 1e-9) == (at == 2)));
    }
}
