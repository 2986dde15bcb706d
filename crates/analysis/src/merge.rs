//! The evidence that two clusters are one unit: the likeness of their waveforms, and the timing of their spikes.

use std::ops::RangeInclusive;

use multiversion::multiversion;
use spikecube_base::{Result, dot, ensure};

/// Products are summed in this many lanes, for this many lags at once: they fill 10 of AVX2's 16 registers.
const LANES: usize = 16;
const LAGS: usize = 5;

/// Two waveforms on the channels that they share, at the lag that suits them best.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Likeness {
    /// How many samples later the second waveform is than the first.
    pub lag: isize,
    /// Their dot product at that lag, refined below one sample.
    pub dot: f32,
    /// The energy of each on the shared channels.
    pub energies: [f32; 2],
    /// How many channels they share.
    pub shared: usize,
}

impl Likeness {
    /// Of two waveforms whose dot product at a lag is `dot_at`, which is asked for `lags` and one more on either side. The
    /// earliest lag wins a tie. Fails if there is none.
    pub fn at_best_lag(
        lags: RangeInclusive<isize>,
        dot_at: impl Fn(isize) -> f32,
        energies: [f32; 2],
        shared: usize,
    ) -> Result<Self> {
        ensure!(!lags.is_empty(), "the lags {lags:?} hold none");
        let dots: Vec<f32> = (lags.start() - 1..=lags.end() + 1).map(dot_at).collect();
        let best = (1..dots.len() - 1).fold(1, |best, at| if dots[at] > dots[best] { at } else { best });
        let slope = (dots[best + 1] - dots[best - 1]) / 2.0;
        let bend = dots[best - 1] - 2.0 * dots[best] + dots[best + 1];
        let shift = if bend < 0.0 { (-slope / bend).clamp(-1.0, 1.0) } else { 0.0 };
        let dot = dots[best] + shift * (slope + shift * bend / 2.0);
        Ok(Self { lag: lags.start() - 1 + best as isize, dot, energies, shared })
    }

    /// The cosine of the angle between them; 0 if either is empty.
    pub fn cosine(&self) -> f32 {
        let norms = self.energies[0].sqrt() * self.energies[1].sqrt();
        if norms > 0.0 { (self.dot / norms).min(1.0) } else { 0.0 }
    }
}

/// Compares two waveforms, each `[channel, sample]` on its own channels, at each of `lags`; the earliest wins a tie.
///
/// Fails unless their rows have one length, and there is a lag.
///
/// ```
/// use spikecube_analysis::merge::compare_waveforms;
///
/// let likeness = compare_waveforms((&[3], &[0.0, 2.0, 0.0, 0.0]), (&[3], &[0.0, 0.0, 1.0, 0.0]), -2..=2)?;
/// assert_eq!((likeness.lag, likeness.cosine()), (1, 1.0));
/// # Ok::<(), spikecube_base::Error>(())
/// ```
pub fn compare_waveforms(a: (&[u32], &[f32]), b: (&[u32], &[f32]), lags: RangeInclusive<isize>) -> Result<Likeness> {
    let len = a.1.len().checked_div(a.0.len()).unwrap_or(0);
    ensure!(
        len > 0 && a.1.len() == a.0.len() * len && b.1.len() == b.0.len() * len,
        "waveforms of {} and {} values on {} and {} channels do not have rows of one length",
        a.1.len(),
        b.1.len(),
        a.0.len(),
        b.0.len()
    );
    let (first, last) = (*lags.start().max(&-(len as isize)), *lags.end().min(&(len as isize)));
    ensure!(first <= last, "the lags {lags:?} hold none within the waveforms' {len} samples");
    // The shared rows end to end, with enough zeros between them that one long product serves for each lag.
    let gap = first.abs().max(last.abs()) as usize + 1;
    let mut joined = [(); 2].map(|()| Vec::with_capacity(2 * gap + a.0.len() * (len + gap) + LANES + LAGS));
    joined.iter_mut().for_each(|rows| rows.resize(gap, 0.0));
    for (channel, row) in a.0.iter().zip(a.1.chunks(len)) {
        let Some(at) = b.0.iter().position(|other| other == channel) else { continue };
        for (rows, row) in joined.iter_mut().zip([row, &b.1[at * len..][..len]]) {
            rows.extend_from_slice(row);
            rows.resize(rows.len() + gap, 0.0);
        }
    }
    let shared = joined[0].len() / (len + gap);
    let inner = (shared * (len + gap)).saturating_sub(gap).next_multiple_of(LANES);
    let count = (last - first) as usize + 3;
    joined.iter_mut().for_each(|rows| rows.resize(inner + 2 * gap + LAGS, 0.0));
    let [a, b] = &joined;
    let dots = lagged_dots(&a[gap..], &b[gap.wrapping_add_signed(first - 1)..], count, inner);
    Likeness::at_best_lag(first..=last, |lag| dots[(lag - first + 1) as usize], [dot(a, a), dot(b, b)], shared)
}

/// The dot products of the first `len` values of `a` with those of `b` from each of its first `count` values on.
#[multiversion(targets("x86_64+avx512f+avx512vl+fma", "x86_64+avx2+fma"))]
fn lagged_dots(a: &[f32], b: &[f32], count: usize, len: usize) -> Vec<f32> {
    let a = a[..len].as_chunks::<LANES>().0;
    let mut dots = Vec::with_capacity(count + LAGS);
    for first in (0..count).step_by(LAGS) {
        let mut sums = [[0.0f32; LANES]; LAGS];
        for (a, b) in a.iter().zip(b[first..].windows(LANES + LAGS - 1).step_by(LANES)) {
            for lag in 0..LAGS {
                for lane in 0..LANES {
                    sums[lag][lane] = a[lane].mul_add(b[lag + lane], sums[lag][lane]);
                }
            }
        }
        dots.extend(sums.map(|sums| dot(&sums, &[1.0; LANES])));
    }
    dots
}

pub(crate) fn check_order(train: &[u64]) -> Result<()> {
    ensure!(train.is_sorted(), "the spike times decrease: put them in order");
    Ok(())
}

/// The number of `times` that are early, all of which come first. It is mostly small, and a branch for each time would be
/// mispredicted at every call.
#[inline]
pub(crate) fn leading(times: &[u64], is_early: impl Fn(u64) -> bool) -> usize {
    const AT_ONCE: usize = 4;
    let count = |times: &[u64]| times.iter().map(|&time| usize::from(is_early(time))).sum::<usize>();
    let (blocks, rest) = times.as_chunks::<AT_ONCE>();
    match blocks.iter().position(|block| !is_early(block[AT_ONCE - 1])) {
        Some(at) => at * AT_ONCE + count(&blocks[at]),
        None => blocks.len() * AT_ONCE + count(rest),
    }
}

/// How many pairs of a spike of `a` and a spike of `b` have `b − a` within `gaps`. Fails if either's times decrease.
pub fn count_pairs(a: &[u64], b: &[u64], gaps: RangeInclusive<i64>) -> Result<u64> {
    check_order(a).and(check_order(b))?;
    let (mut first, mut end) = (0, 0);
    let near = |&time: &u64| {
        let gap = |other: u64| other.wrapping_sub(time) as i64;
        first += leading(&b[first..], |other| gap(other) < *gaps.start());
        end += leading(&b[end..], |other| gap(other) <= *gaps.end());
        end.saturating_sub(first) as u64
    };
    Ok(a.iter().map(near).sum())
}

/// Whether an ascending train has a spike within `gap` samples of `time`.
pub fn has_spike_near(train: &[u64], time: u64, gap: u64) -> bool {
    let first = train.partition_point(|&other| other.saturating_add(gap) < time);
    train.get(first).is_some_and(|&other| other <= time.saturating_add(gap))
}

/// Which spikes to keep so that none is within `gap` samples of another: the earlier stays. Fails if times decrease.
pub fn without_duplicates(train: &[u64], gap: u64) -> Result<Vec<bool>> {
    check_order(train)?;
    let mut last = None;
    let keep = |&time: &u64| {
        let keep = last.is_none_or(|last| time.saturating_sub(last) > gap);
        last = if keep { Some(time) } else { last };
        keep
    };
    Ok(train.iter().map(keep).collect())
}
