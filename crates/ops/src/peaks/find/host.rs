use std::ops::{Range, RangeInclusive};

use num_traits::Float;
use rayon::prelude::*;
use spikecube_core::{Real, Result, Wide};

use super::{Conditions, Peaks, Verdicts};

/// The samples of a block, and the blocks of a larger one.
const FAN: usize = 32;

struct Peak<S> {
    /// Its place among its channel's candidates.
    entry: usize,
    time: usize,
    prominence: S,
    width: S,
}

pub(super) fn judge<F: Real>(
    traces: &[F],
    samples: usize,
    all: &Peaks<F>,
    conditions: &Conditions,
    verdicts: &mut Verdicts<F::Sum>,
) -> Result<()> {
    let (offsets, starts, count) = (all.offsets.as_host()?, all.samples.as_host()?, all.count.buffer().as_host()?[0]);
    if count as usize > starts.len() {
        verdicts.count.as_host_mut()?[0] = count;
        return Ok(());
    }
    let sign = F::Sum::of(if conditions.minima { -1.0 } else { 1.0 });
    let of_channel = |trace: &mut Vec<F::Sum>, (channel, bounds): (usize, &[u32])| {
        trace.clear();
        trace.extend(traces[channel * samples..][..samples].iter().map(|value| sign * value.widen()));
        peaks_of(trace, &starts[bounds[0] as usize..bounds[1] as usize], conditions)
    };
    let found: Vec<_> = offsets.par_windows(2).enumerate().map_init(Vec::new, of_channel).collect();
    verdicts.count.as_host_mut()?[0] = found.iter().map(Vec::len).sum::<usize>() as u32;
    let (kept, times) = (verdicts.kept.as_host_mut()?, verdicts.samples.as_host_mut()?);
    let (prominences, widths) = (verdicts.prominences.as_host_mut()?, verdicts.widths.as_host_mut()?);
    for (peaks, &offset) in found.iter().zip(offsets) {
        for peak in peaks {
            let at = offset as usize + peak.entry;
            (kept[at], times[at], prominences[at], widths[at]) = (1, peak.time as u32, peak.prominence, peak.width);
        }
    }
    Ok(())
}

fn within<S: Wide>(value: S, range: &RangeInclusive<f64>) -> bool {
    S::of(*range.start()) <= value && value <= S::of(*range.end())
}

fn peaks_of<S: Wide>(trace: &[S], starts: &[u32], conditions: &Conditions) -> Vec<Peak<S>> {
    let middle = |(entry, &start): (usize, &u32)| {
        let (start, top) = (start as usize, trace[start as usize]);
        let len = trace[start..].iter().position(|&value| value != top)?;
        (trace[start + len] < top && within(top, &conditions.height)).then_some((entry, start + (len - 1) / 2))
    };
    let mut peaks: Vec<_> = starts.iter().enumerate().filter_map(middle).collect();
    if conditions.distance > 1 {
        let mut order: Vec<_> = (0..peaks.len()).collect();
        order.sort_by(|&a, &b| trace[peaks[a].1].partial_cmp(&trace[peaks[b].1]).unwrap_or(std::cmp::Ordering::Equal));
        let mut alive = vec![true; peaks.len()];
        for at in order.into_iter().rev() {
            if alive[at] {
                let near = |other: &usize| peaks[*other].1.abs_diff(peaks[at].1) < conditions.distance;
                let dropped = (0..at).rev().take_while(near).chain((at + 1..peaks.len()).take_while(near));
                dropped.for_each(|other| alive[other] = false);
            }
        }
        peaks = peaks.into_iter().zip(alive).filter_map(|(peak, alive)| alive.then_some(peak)).collect();
    }
    let (terrain, reach) = (Terrain::new(trace), conditions.reach(trace.len()));
    let measure = |(entry, time): (usize, usize)| {
        let top = trace[time];
        let sides = [(time.saturating_sub(reach)..time + 1, true), (time..trace.len().min(time + reach + 1), false)];
        let lows = sides.clone().map(|(side, back)| terrain.walk(side, back, |_, high| high <= top).1);
        let prominence = top - lows[0].max(lows[1]);
        within(prominence, &conditions.prominence).then_some(())?;
        let level = top - prominence * S::of(conditions.width_depth);
        let half_width = |((side, back), base): ((Range<usize>, bool), S)| {
            let steps = terrain.walk(side, back, |low, high| low > level && low > base && high <= top).0;
            let at = |steps: usize| trace[if back { time - steps } else { time + steps }];
            let overshoot =
                if at(steps) < level { (level - at(steps)) / (at(steps - 1) - at(steps)) } else { S::zero() };
            S::of(steps as f64) - overshoot
        };
        let width: S = sides.into_iter().zip(lows).map(half_width).sum();
        within(width, &conditions.width).then_some(Peak { entry, time, prominence, width })
    };
    peaks.into_par_iter().filter_map(measure).collect()
}

/// A trace with the lowest and highest value of ever larger blocks, so that a walk can pass over whole blocks.
struct Terrain<'a, S> {
    trace: &'a [S],
    /// The highest value of a block with a NaN is NaN.
    levels: Vec<Vec<(S, S)>>,
}

impl<'a, S: Wide> Terrain<'a, S> {
    fn new(trace: &'a [S]) -> Self {
        fn join<S: Float>(parts: impl Iterator<Item = (S, S)>) -> (S, S) {
            let (mut low, mut high, mut nan) = (S::infinity(), S::neg_infinity(), false);
            for part in parts {
                low = if part.0 < low { part.0 } else { low };
                high = if part.1 > high { part.1 } else { high };
                nan |= part.1.is_nan();
            }
            (low, if nan { S::nan() } else { high })
        }
        let mut levels = vec![Vec::from_iter(trace.chunks_exact(FAN).map(|block| join(block.iter().map(|&x| (x, x)))))];
        while let Some(last) = levels.last().filter(|last| last.len() >= FAN) {
            levels.push(last.chunks_exact(FAN).map(|block| join(block.iter().copied())).collect());
        }
        Self { trace, levels }
    }

    /// Walks through `range`, from its end if `back`, while `passes(lowest, highest)`. Gives the samples passed and the
    /// lowest of them.
    fn walk(&self, mut range: Range<usize>, back: bool, passes: impl Fn(S, S) -> bool) -> (usize, S) {
        let (len, mut lowest) = (range.len(), S::infinity());
        while !range.is_empty() {
            let edge = if back { range.end } else { range.start };
            let aligned = (edge.trailing_zeros().min(range.len().ilog2()) / FAN.ilog2()) as usize;
            let block = |level: usize| {
                let size = FAN.pow(level as u32);
                let at = edge / size - usize::from(back);
                let (low, high) =
                    if level == 0 { (self.trace[at], self.trace[at]) } else { self.levels[level - 1][at] };
                passes(low, high).then_some((size, low))
            };
            let Some((size, low)) = (0..=aligned).rev().find_map(block) else { break };
            lowest = lowest.min(low);
            range = if back { range.start..edge - size } else { edge + size..range.end };
        }
        (len - range.len(), lowest)
    }
}
