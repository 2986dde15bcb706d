//! A steady tone within the band, such as a harmonic of the mains. Spikes ride on its phase, so it splits units.

use std::{
    f64::consts::{FRAC_PI_2, TAU},
    ops::Range,
};

use spikecube_core::Buffer;
use spikecube_model::{Preprocessing, Warning};

use crate::Result;

/// By these lags, band-passed noise has lost its correlation and a tone has not.
const LAGS_MS: Range<f64> = 10.0..20.0;
/// The samples of a channel that are looked at. With fewer, chance alone comes near [`MOST_SHARE`].
const SAMPLES: Range<usize> = 2_000..8_192;
const PROBED_CHANNELS: usize = 7;
/// A tone with this share of the variance is named.
const MOST_SHARE: f64 = 0.3;
const STEP_HZ: f64 = 10.0;

/// Warns if the `own` samples of cleaned traces hold a tone, on about a quarter of the channels or more.
pub(super) fn listen(
    preprocessing: &Preprocessing,
    traces: &Buffer<f32, 2>,
    own: Range<usize>,
) -> Result<Option<Warning>> {
    let ([channels, samples], lags) =
        (traces.shape(), preprocessing.samples_in(LAGS_MS.start)..preprocessing.samples_in(LAGS_MS.end));
    let len = own.len().saturating_sub(lags.end).min(SAMPLES.end);
    if len < SAMPLES.start {
        return Ok(None);
    }
    // Signs alone are compared, so that large spikes weigh nothing. The arcsine law gives back the correlation.
    let correlate = |trace: &[f32]| {
        let signs: Vec<i16> =
            trace[own.clone()].iter().map(|&value| i16::from(value > 0.0) - i16::from(value < 0.0)).collect();
        let agreement = |lag: usize| signs[..len].iter().zip(&signs[lag..]).map(|(a, b)| a * b).sum::<i16>();
        lags.clone().map(|lag| (FRAC_PI_2 * f64::from(agreement(lag)) / len as f64).sin()).collect::<Vec<f64>>()
    };
    // A trace that never crosses zero agrees with itself at every lag, and is no tone.
    let share = |correlation: &[f64]| {
        let (least, most) = correlation.iter().fold((1f64, -1f64), |(least, most), &at| (least.min(at), most.max(at)));
        (most - least) / 2.0
    };
    let values = traces.to_vec()?;
    let mut probed: Vec<_> =
        values.chunks(samples).step_by(channels.div_ceil(PROBED_CHANNELS)).map(correlate).collect();
    probed.sort_by(|a, b| share(a).total_cmp(&share(b)));
    let heard = &probed[probed.len() * 3 / 4];
    if share(heard) > MOST_SHARE {
        let power = |hz: f64| {
            let waves = heard
                .iter()
                .zip(0..)
                .map(|(at, lag)| (at, (TAU * hz * f64::from(lag) / preprocessing.sample_rate).sin_cos()));
            let (sines, cosines) =
                waves.fold((0.0, 0.0), |sums, (at, (sin, cos))| (sums.0 + at * sin, sums.1 + at * cos));
            f64::hypot(sines, cosines)
        };
        let tones = (1..(preprocessing.sample_rate / 2.0 / STEP_HZ) as u32).map(|step| f64::from(step) * STEP_HZ);
        let (_, hz) =
            tones.map(|hz| (power(hz), hz)).fold((0.0, 0.0), |best, tone| if tone > best { tone } else { best });
        return Ok(Some(Warning::Tone { frequency_hz: hz, share: share(heard) }));
    }
    Ok(None)
}
