//! Signs that a recording was described wrongly, or holds something other than spikes.

use std::ops::Range;

use spikecube_model::SampleType;

use super::middle;
use crate::{Result, run::Run};

/// No channel sees more sharp peaks a second than this.
const MOST_PEAKS_HZ: f64 = 400.0;
const MOST_FRAMES: u64 = 4096;

/// Warns of the likely mistakes that some frames show.
pub(super) fn look_at(run: &Run, frames: Range<u64>) -> Result<()> {
    let (info, columns) = (run.source.info(), run.source.info().stored_channels);
    let values = run.values(frames.start..frames.end.min(frames.start + MOST_FRAMES))?;
    if values.len() < 256 * columns {
        return Ok(());
    }
    // Around the other type's zero, values wrap from one end of the range to the other.
    let wraps = values.iter().zip(&values[columns..]).filter(|(now, next)| (*now - *next).abs() > 60_000.0).count();
    if info.sample_type.bytes() == 2 && wraps * 100 > values.len() {
        let (said, likely) =
            if info.sample_type == SampleType::I16 { ("int16", "uint16") } else { ("uint16", "int16") };
        run.warn(format!(
            "read as {said}, the values jump between the ends of its range: the sample type is likely {likely}"
        ));
    } else if let Some(likely) = likelier_columns(&values, columns) {
        run.warn(format!(
            "the values repeat better every {likely} columns than every {columns}: the channel count, sync included, is likely {likely}"
        ));
    }
    let probed = info.channels.iter().step_by(info.channels.len().div_ceil(15));
    let rates =
        probed.map(|&column| peaks_per_sample(values[column..].iter().step_by(columns).copied().collect()) * run.rate);
    if let Some(rate) = middle(rates).filter(|&rate| rate > MOST_PEAKS_HZ) {
        run.warn(format!(
            "a typical channel has {rate:.0} sharp peaks a second, which is implausible for spikes: look for interference"
        ));
    }
    Ok(())
}

/// A channel changes less from one sample to the next than it differs from its neighbour's next.
fn likelier_columns(values: &[f32], columns: usize) -> Option<usize> {
    let change = |step: usize| {
        let sum: f64 = values.iter().zip(&values[step..]).map(|(now, next)| f64::from((now - next).abs())).sum();
        sum / (values.len() - step) as f64
    };
    // On a few columns, a shorter step would compare the channels of one frame.
    let steps = if columns >= 16 { columns - 2..columns + 9 } else { columns + 1..columns + 2 };
    let (least, step) = steps.map(|step| (change(step), step)).min_by(|a, b| a.0.total_cmp(&b.0))?;
    // By chance the means differ by about one part in the root of their number.
    (least < change(columns) * (1.0 - 6.0 / (values.len() as f64).sqrt())).then_some(step)
}

/// The share of samples that are extremes far outside the trace's usual range.
fn peaks_per_sample(trace: Vec<f32>) -> f64 {
    let middle = |values: &[f32]| middle(values.iter().copied()).unwrap_or(0.0) as f32;
    let centre = middle(&trace);
    let sizes: Vec<f32> = trace.iter().map(|value| (value - centre).abs()).collect();
    let height = 8.0 * middle(&sizes);
    let peaks = sizes.array_windows().filter(|[before, at, after]| *at > height.max(2.0) && at > before && at >= after);
    peaks.count() as f64 / trace.len() as f64
}
