//! Spike detection: peaks past a height, with only the largest kept of those near each other in space and time.

mod host;
mod kernel;
mod matched;

use std::ops::Range;

pub use matched::MatchedFilter;
use spikecube_core::{Buffer, Real, Result, ensure, interop};
pub use spikecube_ops::peaks::Polarity;
use spikecube_ops::peaks::candidates;

use crate::{Neighbourhoods, Spikes};

/// The most peaks that one is compared with, which bounds the kernel's loops.
const MOST_RIVALS: usize = 60_000;

/// How [`detect_spikes`] works.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct DetectOptions {
    /// The sign of the spikes; by default negative.
    pub polarity: Polarity,
    /// Peaks at most this many samples apart, on neighbouring channels, are one spike. By default 15.
    pub exclusion: usize,
    /// The room for peaks, duplicates included; by default 65,536. A read of the result says if more was needed.
    pub capacity: usize,
}

impl Default for DetectOptions {
    fn default() -> Self {
        Self { polarity: Polarity::Negative, exclusion: 15, capacity: 1 << 16 }
    }
}

/// What [`detect_spikes`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Detections<F: Real> {
    /// By sample, and then by channel.
    pub spikes: Spikes,
    /// The trace's value at each.
    pub values: Buffer<F, 1>,
}

/// Finds the spikes at the samples `range` of `[channel, sample]` traces.
///
/// A [peak candidate](candidates) is kept unless one of larger absolute value is within the exclusion on a channel of
/// its neighbourhood; ties go to the earlier sample, then the lower channel. Peaks outside the range compete too, so
/// chunks with a margin of the exclusion plus one give the result of one long run.
///
/// Fails if the arguments are not of one device and probe, if the range leaves the traces, or if the neighbourhoods'
/// width times `2 * exclusion + 33` passes 60,000.
pub fn detect_spikes<F: Real>(
    traces: &Buffer<F, 2>,
    heights: &Buffer<F::Sum, 1>,
    near: &Neighbourhoods,
    range: Range<usize>,
    options: &DetectOptions,
) -> Result<Detections<F>> {
    let (device, [channels, samples]) = (traces.device(), traces.shape());
    let &DetectOptions { polarity, exclusion, capacity } = options;
    near.check(device, channels)?;
    let (width, most) = (near.width(), (MOST_RIVALS / near.width() - 33) / 2);
    ensure!(exclusion <= most, "an exclusion of {exclusion} samples: with {width} neighbours use at most {most}");
    ensure!(
        range.start <= range.end && range.end <= samples,
        "the range {range:?} is not within the {samples} samples"
    );
    let searched = range.start.saturating_sub(exclusion)..(range.end + exclusion).min(samples);
    let peaks = candidates(traces, heights, polarity, searched, capacity)?;
    match interop::queue(device) {
        None => host::keep_largest(&peaks, near, range, exclusion),
        Some(queue) => kernel::keep_largest(queue, &peaks, near, range, exclusion),
    }
}
