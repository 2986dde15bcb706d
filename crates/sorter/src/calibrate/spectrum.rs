//! The filter that whitens noise in time, within the band.

use std::f64::consts::PI;

/// The spectra are taken at this many frequencies for each lag.
const FREQUENCIES_PER_LAG: usize = 8;
/// This share of the band's power is added to both spectra, so that the filter does nothing outside the band.
const FLOOR: f64 = 0.1;

/// The power at each of `angles`, smoothed by Hann's window, from an autocorrelation at lags from 0 on.
fn spectrum(autocorrelation: &[f64], angles: &[f64]) -> Vec<f64> {
    let lags = autocorrelation.len();
    let power = |angle: &f64| {
        let term = |lag: usize| {
            autocorrelation[lag] * (1.0 + (PI * lag as f64 / lags as f64).cos()) * (angle * lag as f64).cos()
        };
        (1.0 + (1..lags).map(term).sum::<f64>() / autocorrelation[0]).max(0.0)
    };
    angles.iter().map(power).collect()
}

/// The symmetric taps, `reach` on each side, that give noise with an `autocorrelation` the spectrum of white noise that was
/// band-passed. `band_power` is the band-pass filter's at a share of the sample rate.
///
/// The band's edges are not undone: spikes have little there, and would only be harder to place between samples. Without an
/// autocorrelation, the taps change nothing.
pub(super) fn whitening_taps(autocorrelation: &[f64], band_power: impl Fn(f64) -> f64, reach: usize) -> Vec<f64> {
    if autocorrelation.is_empty() {
        return vec![1.0];
    }
    let count = FREQUENCIES_PER_LAG * autocorrelation.len();
    let angles: Vec<f64> = (0..count).map(|at| PI * (at as f64 + 0.5) / count as f64).collect();
    let at_lag = |values: &[f64], lag: usize| {
        values.iter().zip(&angles).map(|(value, angle)| value * (angle * lag as f64).cos()).sum::<f64>() / count as f64
    };
    let band: Vec<f64> = angles.iter().map(|angle| band_power(angle / (2.0 * PI))).collect();
    // Smoothed as the noise's is.
    let wanted = spectrum(&(0..autocorrelation.len()).map(|lag| at_lag(&band, lag)).collect::<Vec<_>>(), &angles);
    let floor = FLOOR * wanted.iter().copied().fold(0.0, f64::max);
    let both = wanted.iter().zip(spectrum(autocorrelation, &angles));
    let gains: Vec<f64> = both.map(|(wanted, seen)| ((wanted + floor) / (seen + floor)).sqrt()).collect();
    (0..=2 * reach).map(|at| at_lag(&gains, at.abs_diff(reach))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coloured_noise_comes_out_nearly_white() {
        let coloured = |lag: usize| 0.4f64.powi(lag as i32);
        let taps = whitening_taps(&(0..=30).map(coloured).collect::<Vec<_>>(), |_| 1.0, 15);
        let filtered = |lag: usize| {
            let pairs = (0..taps.len()).flat_map(|a| (0..taps.len()).map(move |b| (a, b)));
            pairs.map(|(a, b)| taps[a] * taps[b] * coloured((a + lag).abs_diff(b))).sum::<f64>()
        };
        assert!((1..10).all(|lag| (filtered(lag) / filtered(0)).abs() < 0.1));
    }

    #[test]
    fn white_noise_within_the_band_is_left_alone() {
        // The mean of two neighbouring samples.
        let band_power = |frequency: f64| (PI * frequency).cos().powi(2);
        let taps = whitening_taps(&[1.0, 0.5, 0.0, 0.0, 0.0], band_power, 2);
        assert!(taps.iter().zip([0.0, 0.0, 1.0, 0.0, 0.0]).all(|(tap, expected)| (tap - expected).abs() < 1e-9));
    }
}
