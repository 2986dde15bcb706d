//! Decentralised registration, after DREDge (Windolf et al., 2025): the shift between many pairs of times, by
//! correlating where their peaks lie, and then the one course that agrees best with them all.

use multiversion::multiversion;
use rayon::prelude::*;
use spikecube_base::{add_scaled, dot};
use spikecube_core::{Result, ensure};

use super::Motion;

/// The raster's depth bins, and the Gaussian that each is smoothed with, in bins.
const BIN_UM: f64 = 2.0;
const SMOOTHING: [f32; 5] = [0.14, 0.61, 1.0, 0.61, 0.14];
/// Correlations are summed over blocks of this many bins, which windows then weigh.
const BLOCK: usize = 32;
/// Each time is paired with those this many bins later; steps grow by half, so the work grows only with the length.
const STEPS: [usize; 17] = [1, 2, 3, 4, 6, 9, 13, 20, 30, 45, 67, 101, 151, 227, 341, 511, 767];
/// The weight that ties each time to the next, against a pair's weight of at most 1. It bridges silences.
const SMOOTHNESS: f64 = 0.5;
/// A pair that disagrees with the course by this much counts half.
const OUTLIER_UM: f64 = 3.0;
const MOST_CELLS: f64 = 2e9;

/// How [`MotionRaster::estimate`] works.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct MotionOptions {
    /// The distance between depths that move on their own, each estimated over a Gaussian window of this standard
    /// deviation; at least 50. Infinite for rigid motion. By default 400.
    pub window_um: f64,
    /// The largest shift looked for between two times, from 2 to 1,000. By default 80.
    pub max_shift_um: f64,
}

impl Default for MotionOptions {
    fn default() -> Self {
        Self { window_um: 400.0, max_shift_um: 80.0 }
    }
}

/// How many peaks fell at each depth of one shank, in each bin of time.
///
/// ```
/// use spikecube_synapse::motion::{MotionOptions, MotionRaster};
///
/// let mut raster = MotionRaster::new((0..20).map(f64::from).collect(), 0.0..=300.0)?;
/// for bin in 0..20 {
///     let moved = if bin < 10 { 0.0 } else { 12.0 };
///     [40.0, 95.0, 180.0, 215.0].into_iter().for_each(|depth| raster.add(bin, depth + moved));
/// }
/// let motion = raster.estimate(&MotionOptions::default())?;
/// assert!((motion.at(15.0, 100.0) - motion.at(5.0, 100.0) - 12.0).abs() < 0.5);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct MotionRaster {
    times_s: Vec<f64>,
    lowest_um: f64,
    bins: usize,
    /// `[time, depth]`.
    counts: Vec<f32>,
}

/// The shift from one time to a later one, in one window.
#[derive(Clone, Copy)]
struct Pair {
    times: [u32; 2],
    shift_um: f32,
    weight: f32,
}

impl MotionRaster {
    /// An empty raster with a bin centred on each of `times_s`, over the depths of a shank.
    ///
    /// Fails on no times or no depths, and past 2 billion cells of 2 µm: 12 days of 1 s bins on a 4 mm shank.
    pub fn new(times_s: Vec<f64>, depths_um: std::ops::RangeInclusive<f64>) -> Result<Self> {
        let (lowest_um, span) = (*depths_um.start(), depths_um.end() - depths_um.start());
        ensure!(!times_s.is_empty() && span > 0.0, "a raster needs at least one time, and depths that ascend");
        ensure!(
            times_s.len() as f64 * (span / BIN_UM + BLOCK as f64) <= MOST_CELLS,
            "a raster of {} times over {span} µm is too large: use longer bins of time",
            times_s.len()
        );
        let bins = ((span / BIN_UM) as usize + 2).next_multiple_of(BLOCK);
        Ok(Self { counts: vec![0.0; times_s.len() * bins], times_s, lowest_um, bins })
    }

    /// Counts a peak in a bin of time. One outside the raster is left out.
    pub fn add(&mut self, time_bin: usize, depth_um: f64) {
        let place = (depth_um - self.lowest_um) / BIN_UM;
        if time_bin < self.times_s.len() && place >= 0.0 && place < (self.bins - 1) as f64 {
            let at = time_bin * self.bins + place as usize;
            self.counts[at] += 1.0 - place.fract() as f32;
            self.counts[at + 1] += place.fract() as f32;
        }
    }

    /// The motion, with a median of 0 at each depth. Fails on an option out of range, or times that do not ascend.
    pub fn estimate(&self, options: &MotionOptions) -> Result<Motion> {
        let &MotionOptions { window_um, max_shift_um } = options;
        ensure!(window_um >= 50.0, "motion windows of {window_um} µm: use 50 or more");
        ensure!((2.0..=1000.0).contains(&max_shift_um), "a largest shift of {max_shift_um} µm: use 2 to 1000");
        let (times, span, lags) = (self.times_s.len(), self.bins as f64 * BIN_UM, (max_shift_um / BIN_UM) as usize);
        let windows = ((span / window_um).round() as usize).max(1);
        let centres: Vec<f64> = (0..windows).map(|window| (window as f64 + 0.5) * span / windows as f64).collect();
        let weights = |&centre: &f64| {
            let distances =
                (0..self.bins / BLOCK).map(|block| ((block as f64 + 0.5) * BLOCK as f64 * BIN_UM - centre) / window_um);
            distances
                .map(|distance| if windows == 1 { 1.0 } else { (-0.5 * distance * distance).exp() as f32 })
                .collect()
        };
        let weights: Vec<Vec<f32>> = centres.iter().map(weights).collect();
        let profiles: Vec<Vec<f32>> = self.counts.par_chunks(self.bins).map(|counts| profile(counts, lags)).collect();
        let later = |time: usize| STEPS.iter().map(move |step| [time, time + step]).filter(|pair| pair[1] < times);
        let pairs: Vec<Vec<Pair>> = (0..times)
            .into_par_iter()
            .flat_map_iter(later)
            .map(|pair| register(&profiles, pair, lags, &weights))
            .collect();
        let course = |window: usize| {
            agree(times, pairs.iter().map(|pair| pair[window]).filter(|pair| pair.weight > 0.0).collect())
        };
        let courses: Vec<Vec<f64>> = (0..windows).into_par_iter().map(course).collect();
        let displacement = (0..times).flat_map(|time| courses.iter().map(move |course| course[time])).collect();
        Motion::new(self.times_s.clone(), centres.iter().map(|centre| centre + self.lowest_um).collect(), displacement)
    }
}

/// One time's smoothed counts, by their root so that no busy unit rules, with `lags` zeros on either side.
fn profile(counts: &[f32], lags: usize) -> Vec<f32> {
    let smoothed = (0..counts.len()).map(|bin| {
        let near = SMOOTHING
            .iter()
            .enumerate()
            .filter_map(|(at, weight)| Some(weight * counts.get((bin + at).checked_sub(2)?)?));
        near.sum::<f32>().sqrt()
    });
    std::iter::repeat_n(0.0, lags).chain(smoothed).chain(std::iter::repeat_n(0.0, lags)).collect()
}

/// The best shift between two times in each window, weighed by how far its correlation stands above other shifts'.
#[multiversion(targets("x86_64+avx2"))]
fn register(profiles: &[Vec<f32>], times: [usize; 2], lags: usize, weights: &[Vec<f32>]) -> Vec<Pair> {
    const LANES: usize = 32;
    let [early, late] = times.map(|time| &profiles[time]);
    let count = 2 * lags + 1;
    // For each block: its product at each lag, and the two energies.
    let mut products = Vec::with_capacity((count + 2) * weights[0].len());
    let mut other = vec![0.0; BLOCK + count.next_multiple_of(LANES)];
    for block in 0..weights[0].len() {
        let own = &early[lags + block * BLOCK..][..BLOCK];
        other[..BLOCK + 2 * lags].copy_from_slice(&late[block * BLOCK..][..BLOCK + 2 * lags]);
        for first in (0..count).step_by(LANES) {
            let mut sums = [0.0; LANES];
            for (&weight, shifted) in own.iter().zip(other[first..].array_windows::<LANES>()) {
                add_scaled(&mut sums, shifted, weight);
            }
            products.extend(sums.into_iter().take(count - first));
        }
        let level = &other[lags..][..BLOCK];
        products.extend([dot(own, own), dot(level, level)]);
    }
    let in_window = |weights: &Vec<f32>| {
        let mut sums = vec![0.0; count + 2];
        for (products, &weight) in products.chunks(count + 2).zip(weights) {
            add_scaled(&mut sums, products, weight);
        }
        let (scores, energies) = sums.split_at(count);
        let best = (1..2 * lags).fold(lags, |best, lag| if scores[lag] > scores[best] { lag } else { best });
        let (bend, chance) = (
            scores[best - 1] - 2.0 * scores[best] + scores[best + 1],
            scores.iter().sum::<f32>() / scores.len() as f32,
        );
        let fraction =
            if bend < 0.0 { ((scores[best - 1] - scores[best + 1]) / (2.0 * bend)).clamp(-0.5, 0.5) } else { 0.0 };
        let room = (energies[0] * energies[1]).sqrt() - chance;
        let weight = if room > 0.0 { ((scores[best] - chance) / room).clamp(0.0, 1.0).powi(2) } else { 0.0 };
        Pair {
            times: times.map(|time| time as u32),
            shift_um: (best as f32 - lags as f32 + fraction) * BIN_UM as f32,
            weight,
        }
    };
    weights.iter().map(in_window).collect()
}

/// The course whose differences are nearest the pairs' shifts, by least squares reweighted against outliers.
fn agree(times: usize, pairs: Vec<Pair>) -> Vec<f64> {
    let mut course = vec![0.0; times];
    for round in 0..5 {
        let measured = pairs.iter().map(|pair| {
            let ([early, late], shift) = (pair.times.map(|time| time as usize), f64::from(pair.shift_um));
            let miss = if round == 0 { 0.0 } else { (course[late] - course[early] - shift) / OUTLIER_UM };
            (early, late, shift, f64::from(pair.weight) / (1.0 + miss * miss))
        });
        let links: Vec<_> = measured.chain((1..times).map(|time| (time - 1, time, 0.0, SMOOTHNESS))).collect();
        solve(&links, &mut course);
    }
    let mut sorted = course.clone();
    let median = *sorted.select_nth_unstable_by(times / 2, f64::total_cmp).1;
    course.iter().map(|value| value - median).collect()
}

/// Conjugate gradients on the normal equations of `(early, late, shift, weight)` links, from the course given.
fn solve(links: &[(usize, usize, f64, f64)], course: &mut [f64]) {
    let pull = |course: &[f64], wanted: f64| {
        let mut pull = vec![0.0; course.len()];
        for &(early, late, shift, weight) in links {
            let force = weight * (course[late] - course[early] - wanted * shift);
            pull[late] += force;
            pull[early] -= force;
        }
        pull
    };
    let mut residual: Vec<f64> = pull(course, 1.0).iter().map(|force| -force).collect();
    let (mut direction, mut size) = (residual.clone(), dot(&residual, &residual));
    for _ in 0..300 {
        if size < 1e-8 * course.len() as f64 {
            break;
        }
        let pulled = pull(&direction, 0.0);
        let step = size / dot(&direction, &pulled);
        for time in 0..course.len() {
            course[time] += step * direction[time];
            residual[time] -= step * pulled[time];
        }
        let before = std::mem::replace(&mut size, dot(&residual, &residual));
        direction
            .iter_mut()
            .zip(&residual)
            .for_each(|(direction, residual)| *direction = residual + size / before * *direction);
    }
}
