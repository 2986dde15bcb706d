//! Where joined files do not continue each other.

use std::ops::Range;

use spikecube_model::Source;

use super::source::stored_values;
use crate::Result;

/// The frames on either side of a file boundary that show how much a channel changes from one sample to the next.
const REACH: u64 = 128;
/// A change across the boundary of this multiple of the largest beside it is a step.
const STEP: f32 = 2.0;

/// The unbroken stretches of the recording that hold frames of `range`, in order. The filter would ring on a step, so each
/// is treated as a recording of its own. Files that were cut from one signal stay one stretch.
pub(super) fn unbroken_stretches(source: &dyn Source, range: &Range<u64>) -> Result<Vec<Range<u64>>> {
    let info = source.info();
    let inner = info.boundaries.iter().map(|&at| at.min(info.samples));
    let mut boundaries: Vec<u64> = inner.chain([0, info.samples]).collect();
    boundaries.sort_unstable();
    boundaries.dedup();
    // No margin is as long as a second.
    let second = info.sample_rate as u64;
    let near = range.start.saturating_sub(second)..range.end.saturating_add(second);
    let mut cuts = vec![0];
    for &[before, boundary, after] in boundaries.array_windows().filter(|[_, boundary, _]| near.contains(boundary)) {
        let frames = before.max(boundary.saturating_sub(REACH))..after.min(boundary + REACH);
        let last = (boundary - 1 - frames.start) as usize;
        let values = stored_values(source, frames)?;
        let steps = |&column: &usize| {
            let trace: Vec<f32> = values[column..].iter().step_by(info.stored_channels).copied().collect();
            let mut changes: Vec<f32> = trace.array_windows().map(|[now, next]| (next - now).abs()).collect();
            changes.swap_remove(last) > STEP * changes.into_iter().fold(0.0, f32::max)
        };
        cuts.extend(info.channels.iter().any(steps).then_some(boundary));
    }
    cuts.push(info.samples);
    let stretches = cuts.array_windows().map(|&[start, end]| start..end);
    Ok(stretches.filter(|stretch| stretch.start < range.end && range.start < stretch.end).collect())
}
