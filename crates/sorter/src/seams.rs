//! Where joined files do not continue each other.

use std::ops::Range;

use crate::{Result, run::Run};

/// The frames on either side of a seam that show how much a channel changes from one sample to the next.
const REACH: u64 = 128;
/// A change across the seam of this multiple of the largest beside it is a step.
const STEP: f32 = 2.0;

/// The unbroken stretches of the recording that hold frames to sort, in order. The filter would ring on a step, so each is
/// treated as a recording of its own. Files that were cut from one signal stay one stretch.
pub(crate) fn stretches(run: &Run) -> Result<Vec<Range<u64>>> {
    let info = run.source.info();
    let mut seams: Vec<u64> = info.boundaries.iter().map(|&at| at.min(info.samples)).chain([0, info.samples]).collect();
    seams.sort_unstable();
    seams.dedup();
    // No margin is as long as a second.
    let near = run.range.start.saturating_sub(run.rate as u64)..run.range.end.saturating_add(run.rate as u64);
    let mut cuts = vec![0];
    for &[before, seam, after] in seams.array_windows().filter(|seams| near.contains(&seams[1])) {
        let frames = before.max(seam.saturating_sub(REACH))..after.min(seam + REACH);
        let (last, values) = ((seam - 1 - frames.start) as usize, run.values(frames)?);
        let steps = |&column: &usize| {
            let trace: Vec<f32> = values[column..].iter().step_by(info.stored_channels).copied().collect();
            let mut changes: Vec<f32> = trace.array_windows().map(|[now, next]| (next - now).abs()).collect();
            changes.swap_remove(last) > STEP * changes.into_iter().fold(0.0, f32::max)
        };
        cuts.extend(info.channels.iter().any(steps).then_some(seam));
    }
    cuts.push(info.samples);
    let stretches = cuts.array_windows().map(|&[start, end]| start..end);
    Ok(stretches.filter(|stretch| stretch.start < run.range.end && run.range.start < stretch.end).collect())
}
