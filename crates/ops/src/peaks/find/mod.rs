//! SciPy's `find_peaks`: the candidates, judged by height, distance, prominence and width.

mod host;
mod kernel;
mod pyramid;
mod spacing;

use std::ops::RangeInclusive;

use spikecube_core::{Buffer, Count, Real, Result, ensure, exclusive_scan, gather, interop, select};

use super::{Peaks, Polarity, candidates};

/// What [`find_peaks`] asks of a peak. By default every maximum passes.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Conditions {
    /// Whether to look for minima, as maxima of the negated traces. The other conditions then apply to those.
    pub minima: bool,
    /// The peak's value.
    pub height: RangeInclusive<f64>,
    /// The least number of samples between peaks. Of those that pass `height`, the highest is kept and those too near
    /// it are dropped, and so on downwards; of equal ones the later goes first.
    pub distance: usize,
    /// The height above its base. On each side the trace is followed until it rises above the peak, and the higher of
    /// the two lowest points is the base.
    pub prominence: RangeInclusive<f64>,
    /// The samples around the peak in which its base is sought: SciPy's `wlen`. An even number counts as the next odd.
    pub window: Option<usize>,
    /// The width in samples, between linearly interpolated crossings.
    pub width: RangeInclusive<f64>,
    /// How far below the peak the width is taken, as a share of the prominence: SciPy's `rel_height`, 0.5 by default.
    pub width_depth: f64,
}

impl Default for Conditions {
    fn default() -> Self {
        let any = || f64::NEG_INFINITY..=f64::INFINITY;
        Self {
            minima: false,
            height: any(),
            distance: 1,
            prominence: any(),
            window: None,
            width: any(),
            width_depth: 0.5,
        }
    }
}

impl Conditions {
    fn check(&self) -> Result<()> {
        for (name, range) in [("height", &self.height), ("prominence", &self.prominence), ("width", &self.width)] {
            ensure!(!range.is_empty(), "no {name} is in {range:?}: give the least, then the greatest");
        }
        let (window, depth) = (self.window.unwrap_or(2), self.width_depth);
        ensure!(self.distance >= 1, "the distance between peaks is 0: use 1 or more");
        ensure!(window >= 2, "the window for prominences is {window}: use 2 or more");
        ensure!((0.0..=1e30).contains(&depth), "widths are to be taken at a depth of {depth}: use from 0 to 1e30");
        Ok(())
    }

    /// How far from a peak its base may lie.
    fn reach(&self, samples: usize) -> usize {
        self.window.map_or(samples, |window| samples.min(window / 2))
    }
}

/// What [`find_peaks`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Found<F: Real> {
    /// The peaks, with the values that the traces have.
    pub peaks: Peaks<F>,
    /// The prominence of each.
    pub prominences: Buffer<F::Sum, 1>,
    /// The width of each, in samples.
    pub widths: Buffer<F::Sum, 1>,
}

/// What was made of each candidate. Only `kept` is set for one that is not kept.
struct Verdicts<S: Real> {
    kept: Buffer<u32, 1>,
    samples: Buffer<u32, 1>,
    prominences: Buffer<S, 1>,
    widths: Buffer<S, 1>,
    /// The number kept, or that of the candidates if they overflowed.
    count: Buffer<u32, 1>,
}

/// The peaks of each channel that meet `conditions`, as SciPy's `find_peaks` gives them.
///
/// Unlike in [`candidates`], a plateau counts at its middle, rounded down, and only if the trace falls after it. A NaN
/// is no peak, nor is a sample next to one, and it ends the search for a base as a higher sample would.
///
/// With a window and no distance, a chunk needs a margin of half the window plus the longest plateau. Otherwise no
/// margin is enough for every signal: a base can lie anywhere, and a dropped peak can free another.
///
/// `capacity` is the room for all candidates that reach the least height, before the other conditions thin them; half
/// the length of `traces` is always enough. If there are more, reading the count fails and says how many. The call
/// fails if a range is empty or another condition is out of bounds.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::peaks::{Conditions, find_peaks};
///
/// let traces = Buffer::from_slice(&Device::host(), [1, 7], &[0.0f32, 8.0, 6.0, 7.0, 0.0, 4.0, 0.0])?;
/// let mut conditions = Conditions::default();
/// conditions.prominence = 2.0..=f64::INFINITY;
/// let found = find_peaks(&traces, &conditions, 3)?;
/// assert_eq!(found.peaks.count.take(&found.peaks.samples)?, [1, 5]);
/// assert_eq!(found.peaks.count.take(&found.prominences)?, [8.0, 4.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn find_peaks<F: Real>(traces: &Buffer<F, 2>, conditions: &Conditions, capacity: usize) -> Result<Found<F>> {
    conditions.check()?;
    let (device, [channels, samples]) = (traces.device(), traces.shape());
    let heights = Buffer::from_slice(device, [channels], &vec![F::Sum::of(*conditions.height.start()); channels])?;
    let polarity = if conditions.minima { Polarity::Negative } else { Polarity::Positive };
    let all = candidates(traces, &heights, polarity, 0..samples, capacity)?;
    let mut verdicts = Verdicts {
        kept: Buffer::zeros(device, [capacity])?,
        samples: Buffer::empty(device, [capacity])?,
        prominences: Buffer::empty(device, [capacity])?,
        widths: Buffer::empty(device, [capacity])?,
        count: Buffer::zeros(device, [1])?,
    };
    match interop::queue(device) {
        None => host::judge(traces.as_host()?, samples, &all, conditions, &mut verdicts)?,
        Some(queue) => kernel::judge(queue, traces, &all, conditions, &mut verdicts)?,
    }
    let kept = select(&verdicts.kept, capacity)?.indices;
    let peaks = Peaks {
        samples: gather(&verdicts.samples, &kept)?,
        channels: gather(&all.channels, &kept)?,
        values: gather(&all.values, &kept)?,
        offsets: gather(&exclusive_scan(&verdicts.kept)?, &all.offsets)?,
        count: Count::new(verdicts.count, capacity)?,
    };
    Ok(Found { peaks, prominences: gather(&verdicts.prominences, &kept)?, widths: gather(&verdicts.widths, &kept)? })
}
