//! Measures of a unit's mean waveform, as SpikeInterface 0.106 defines its template metrics. They run on the host.
//!
//! ```
//! use spikecube_synapse::measures::{Options, measure};
//!
//! let template = [0.0, 0.0, 0.0, -2.0, -9.0, -5.0, -2.0, 1.0, 3.0, 2.0, 1.0, 0.0, 0.0, 0.0];
//! let mut options = Options::default();
//! options.upsampling = 1;
//! let measures = measure(&template, &[[0.0, 0.0]], 10_000.0, &options)?;
//! assert_eq!((measures.peak_to_trough_duration, measures.trough_half_width), (0.0004, 0.0002));
//! # Ok::<(), spikecube_core::Error>(())
//! ```

mod space;
mod time;

use spikecube_core::{Buffer, Device, Result, ensure};
use spikecube_ops::resample::Resampler;

/// The most upsampling: far more than a band-limited waveform gains from.
const MOST_UPSAMPLING: usize = 1000;

/// How the measures are taken. The defaults are SpikeInterface's.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The factor by which the waveform is first upsampled; 10 by default.
    pub upsampling: usize,
    /// The time after the peak over which the recovery slope is fitted; 0.7 by default.
    pub recovery_ms: f64,
    /// The share of the largest amplitude above which a channel counts in the spread; 0.2 by default.
    pub spread_threshold: f64,
    /// The standard deviation by which amplitudes are first smoothed along the probe; 20 by default, and 0 for none.
    pub spread_smoothing_um: f64,
}

impl Default for Options {
    fn default() -> Self {
        Self { upsampling: 10, recovery_ms: 0.7, spread_threshold: 0.2, spread_smoothing_um: 20.0 }
    }
}

impl Options {
    fn check(&self) -> Result<()> {
        let Self { upsampling, recovery_ms, spread_threshold, spread_smoothing_um: smoothing } = *self;
        ensure!(
            (1..=MOST_UPSAMPLING).contains(&upsampling),
            "upsampling is {upsampling}: use from 1 to {MOST_UPSAMPLING}"
        );
        ensure!(recovery_ms > 0.0, "recovery_ms is {recovery_ms}: use more than 0");
        ensure!(
            (0.0..1.0).contains(&spread_threshold),
            "spread_threshold is {spread_threshold}: use from 0 to below 1"
        );
        ensure!(smoothing >= 0.0, "spread_smoothing_um is {smoothing}: use 0 or more");
        Ok(())
    }
}

/// The measures of one waveform, under SpikeInterface's names. One that the waveform does not have is NaN.
///
/// Those in time are of the channel with the largest absolute value. Depth is the second coordinate of a position.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Measures {
    /// From the trough to the peak after it, in seconds.
    pub peak_to_trough_duration: f64,
    /// The width of the trough at half its depth, in seconds.
    pub trough_half_width: f64,
    /// The same of the higher of the peaks before and after the trough.
    pub peak_half_width: f64,
    /// The slope from the trough back to zero, in the waveform's units per second.
    pub repolarization_slope: f64,
    /// The slope from the peak after the trough onwards, in the same units.
    pub recovery_slope: f64,
    /// The range of depths over which the waveform is large, in µm.
    pub spread: f64,
    /// The speed at which the trough travels upwards from the channel where it is deepest, in µm/ms.
    pub velocity_above: f64,
    /// The same downwards.
    pub velocity_below: f64,
}

/// Measures a `[channel, sample]` template whose channels are at `positions`, in µm, sampled at `rate` Hz.
///
/// Fails unless the template has one or more samples for each position, all values and positions are finite, and the
/// rate and options are in range.
pub fn measure(template: &[f32], positions: &[[f64; 2]], rate: f64, options: &Options) -> Result<Measures> {
    options.check()?;
    let (len, channels) = (template.len(), positions.len());
    ensure!(
        len > 0 && len.is_multiple_of(channels),
        "{len} values are not one waveform for each of {channels} channels"
    );
    ensure!(rate > 0.0 && rate.is_finite(), "the sampling rate is {rate} Hz: give a finite one above 0");
    ensure!(
        template.iter().all(|value| value.is_finite()),
        "the template holds NaN or infinity: leave those channels out"
    );
    ensure!(positions.as_flattened().iter().all(|um| um.is_finite()), "a position is NaN or infinite: give each in µm");

    let samples = len / channels;
    let main_channel = first_greatest(template.iter().map(|value| value.abs())) / samples;
    let mut upsampled = Buffer::from_slice(&Device::host(), [channels, samples], template)?;
    if options.upsampling > 1 {
        upsampled = Resampler::new(&Device::host(), options.upsampling, 1)?.apply(&upsampled)?;
    }
    let traces: Vec<&[f32]> = upsampled.as_host()?.chunks(upsampled.shape()[1]).collect();
    let rate = rate * options.upsampling as f64;
    let waveform = time::Waveform::new(traces[main_channel], rate)?;
    let [velocity_above, velocity_below] = space::velocities(&traces, positions, rate);
    Ok(Measures {
        peak_to_trough_duration: waveform.peak_to_trough_duration().unwrap_or(f64::NAN),
        trough_half_width: waveform.trough_half_width().unwrap_or(f64::NAN),
        peak_half_width: waveform.peak_half_width().unwrap_or(f64::NAN),
        repolarization_slope: waveform.repolarization_slope().unwrap_or(f64::NAN),
        recovery_slope: waveform.recovery_slope(options.recovery_ms).unwrap_or(f64::NAN),
        spread: space::spread(&traces, positions, options).unwrap_or(f64::NAN),
        velocity_above: velocity_above.unwrap_or(f64::NAN),
        velocity_below: velocity_below.unwrap_or(f64::NAN),
    })
}

/// The place of the first of the greatest values; 0 of none.
fn first_greatest(values: impl Iterator<Item = f32>) -> usize {
    values.enumerate().reduce(|best, next| if next.1 > best.1 { next } else { best }).map_or(0, |(at, _)| at)
}
