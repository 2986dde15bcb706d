//! The measures of one channel: its trough, the peaks beside it, and their widths and slopes.

use std::ops::Range;

use spikecube_core::{Buffer, Device, Result};
use spikecube_ops::peaks::{Conditions, find_peaks};

use super::first_greatest;

// These numbers are SpikeInterface's.
/// An extreme's least prominence, as a share of the largest absolute value. With none so prominent, the highest sample serves.
const LEAST_PROMINENCE: f64 = 0.15;
/// No extreme is sought within this many milliseconds of either end.
const EDGE_MS: f64 = 0.09;
/// A peak is this share of the trough's half width away from the trough, and this many samples at least.
const GAP_SHARE: f64 = 0.2;
const LEAST_GAP: usize = 3;
/// The fewest samples of a repolarisation.
const FEWEST_RISING: usize = 3;

/// A trace and the samples of its extremes.
pub(super) struct Waveform<'a> {
    trace: &'a [f32],
    rate: f64,
    trough: Option<usize>,
    trough_width: Option<usize>,
    before: Option<usize>,
    after: Option<usize>,
}

/// The most prominent peak in `range`, or else its highest sample.
fn main_peak(trace: &[f32], range: Range<usize>, conditions: &Conditions) -> Result<Option<usize>> {
    let Some(part) = trace.get(range.clone()).filter(|part| !part.is_empty()) else { return Ok(None) };
    let found = find_peaks(&Buffer::from_slice(&Device::host(), [1, part.len()], part)?, conditions, part.len())?;
    let samples = found.peaks.count.take(&found.peaks.samples)?;
    let peak = samples.get(first_greatest(found.peaks.count.take(&found.prominences)?.into_iter()));
    Ok(Some(range.start + peak.map_or_else(|| first_greatest(part.iter().copied()), |&sample| sample as usize)))
}

/// The samples between the crossings of half a peak's height on either side of it.
fn half_width(trace: &[f32], peak: usize) -> Option<usize> {
    let crosses = |&at: &usize| (trace[at] >= trace[peak] / 2.0) != (trace[at + 1] >= trace[peak] / 2.0);
    Some((peak..trace.len() - 1).find(crosses)? - (0..peak).rfind(crosses)?)
}

impl<'a> Waveform<'a> {
    pub(super) fn new(trace: &'a [f32], rate: f64) -> Result<Self> {
        let largest = trace.iter().map(|value| value.abs()).fold(0.0, f32::max);
        let mut conditions = Conditions::default();
        conditions.prominence = LEAST_PROMINENCE * f64::from(largest)..=f64::INFINITY;
        let first = (EDGE_MS / 1000.0 * rate) as usize;
        let end = trace.len().saturating_sub(first);
        let negated: Vec<f32> = trace.iter().map(|value| -value).collect();
        let trough = main_peak(&negated, first..end, &conditions)?.filter(|_| largest > 0.0);
        let mut waveform = Self { trace, rate, trough, trough_width: None, before: None, after: None };
        if let Some(trough) = trough {
            waveform.trough_width = half_width(&negated, trough);
            let gap = LEAST_GAP.max((GAP_SHARE * waveform.trough_width.unwrap_or(0) as f64) as usize);
            waveform.before = main_peak(trace, first..trough.saturating_sub(gap), &conditions)?;
            waveform.after = main_peak(trace, trough + gap..end, &conditions)?;
        }
        Ok(waveform)
    }

    pub(super) fn peak_to_trough_duration(&self) -> Option<f64> {
        Some((self.after? - self.trough?) as f64 / self.rate)
    }

    pub(super) fn trough_half_width(&self) -> Option<f64> {
        Some(self.trough_width? as f64 / self.rate)
    }

    pub(super) fn peak_half_width(&self) -> Option<f64> {
        let peak =
            self.before.into_iter().chain(self.after).max_by(|&a, &b| self.trace[a].total_cmp(&self.trace[b]))?;
        Some(half_width(self.trace, peak)? as f64 / self.rate)
    }

    pub(super) fn repolarization_slope(&self) -> Option<f64> {
        let onwards = &self.trace[self.trough?..];
        let rising = onwards.iter().position(|&value| value >= 0.0)?;
        (rising >= FEWEST_RISING).then(|| self.slope(&onwards[..rising]))
    }

    pub(super) fn recovery_slope(&self, window_ms: f64) -> Option<f64> {
        let peak = self.after?;
        let end = self.trace.len().min((peak as f64 + window_ms / 1000.0 * self.rate) as usize);
        (end > peak + 1).then(|| self.slope(&self.trace[peak..end]))
    }

    /// The slope of the least-squares line, per second.
    fn slope(&self, values: &[f32]) -> f64 {
        let middle = (values.len() - 1) as f64 / 2.0;
        let times = (0..values.len()).map(|at| at as f64 - middle);
        let products: f64 = times.clone().zip(values).map(|(time, &value)| time * f64::from(value)).sum();
        self.rate * products / times.map(|time| time * time).sum::<f64>()
    }
}
