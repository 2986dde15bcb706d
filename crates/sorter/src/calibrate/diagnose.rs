//! Signs that a recording was described wrongly, or holds something other than spikes.

use std::ops::Range;

use rayon::prelude::*;
use spikecube_base::median;
use spikecube_model::{SampleType, Source, Warning};

use crate::{Result, stream::stored_values};

/// No channel sees more sharp peaks a second than this.
const MOST_PEAKS_HZ: f64 = 400.0;
const FEWEST_FRAMES: usize = 256;
const MOST_FRAMES: u64 = 4096;
const PROBED_CHANNELS: usize = 15;
/// A change from one sample to the next of nearly all of a 16-bit range.
const WRAP: f32 = 60_000.0;

/// The likely mistakes that some frames show.
pub(super) fn look_at(source: &dyn Source, frames: Range<u64>) -> Result<Vec<Warning>> {
    let info = source.info();
    let columns = info.stored_channels;
    let values = stored_values(source, frames.start..frames.end.min(frames.start + MOST_FRAMES))?;
    let mut warnings = Vec::new();
    if values.len() < FEWEST_FRAMES * columns {
        return Ok(warnings);
    }
    // Around the other type's zero, values wrap from one end of the range to the other.
    let wraps = values.iter().zip(&values[columns..]).filter(|(now, next)| (*now - *next).abs() > WRAP).count();
    if info.sample_type.bytes() == 2 && wraps * 100 > values.len() {
        let likely = if info.sample_type == SampleType::I16 { SampleType::U16 } else { SampleType::I16 };
        warnings.push(Warning::likely_sample_type(info.sample_type, likely));
    } else if let Some(likely) = likelier_columns(&values, columns) {
        warnings.push(Warning::LikelyColumns { given: columns, likely });
    }
    let probed = info.channels.iter().step_by(info.channels.len().div_ceil(PROBED_CHANNELS));
    let rate = |&column: &usize| {
        peaks_per_sample(values[column..].iter().step_by(columns).copied().collect()) * info.sample_rate
    };
    let implausible = median(probed.map(rate)).filter(|&rate_hz| rate_hz > MOST_PEAKS_HZ);
    warnings.extend(implausible.map(|rate_hz| Warning::ImplausiblePeaks { rate_hz }));
    Ok(warnings)
}

/// A channel changes less from one sample to the next than it differs from its neighbour's next.
fn likelier_columns(values: &[f32], columns: usize) -> Option<usize> {
    let change = |step: usize| {
        let sum: f64 = values.iter().zip(&values[step..]).map(|(now, next)| f64::from((now - next).abs())).sum();
        sum / (values.len() - step) as f64
    };
    // On a few columns, a shorter step would compare the channels of one frame.
    let steps = if columns >= 16 { columns - 2..columns + 9 } else { columns + 1..columns + 2 };
    let (least, step) = steps.into_par_iter().map(|step| (change(step), step)).min_by(|a, b| a.0.total_cmp(&b.0))?;
    // By chance the means differ by about one part in the root of their number.
    (least < change(columns) * (1.0 - 6.0 / (values.len() as f64).sqrt())).then_some(step)
}

/// The share of samples that are extremes far outside the trace's usual range.
fn peaks_per_sample(trace: Vec<f32>) -> f64 {
    let median = |values: &[f32]| median(values.iter().copied()).unwrap_or(0.0) as f32;
    let centre = median(&trace);
    let sizes: Vec<f32> = trace.iter().map(|value| (value - centre).abs()).collect();
    let height = 8.0 * median(&sizes);
    let peaks = sizes.array_windows().filter(|[before, at, after]| *at > height.max(2.0) && at > before && at >= after);
    peaks.count() as f64 / trace.len() as f64
}
