//! Cooley and Tukey's transform in place, in `f64`, on several pairs of segments side by side.

use std::{array, ops::Range};

use multiversion::multiversion;
use rayon::prelude::*;
use spikecube_base::dot;

use super::Plan;
use crate::strips::keep_lanes;

const LANES: usize = 4;
/// The segments of one transform.
const GROUP: usize = 2 * LANES;
/// About how many jobs there are. It is fixed, so that threads do not change the order of sums.
const JOBS: usize = 64;

/// Fills a segment with the traces' values from a place on.
type Read<'a> = &'a (dyn Fn(usize, &mut [f64]) + Sync);

/// A complex number in each lane: the real parts, then the imaginary ones.
#[derive(Clone, Copy, Default)]
struct Lanes([[f64; LANES]; 2]);

impl Lanes {
    #[inline(always)]
    fn times(self, [cosine, sine]: [f64; 2]) -> Self {
        let [real, imaginary] = self.0;
        Self([
            array::from_fn(|lane| real[lane] * cosine - imaginary[lane] * sine),
            array::from_fn(|lane| real[lane] * sine + imaginary[lane] * cosine),
        ])
    }

    #[inline(always)]
    fn plus(mut self, sign: f64, other: Self) -> Self {
        for part in 0..2 {
            for lane in 0..LANES {
                self.0[part][lane] += sign * other.0[part][lane];
            }
        }
        self
    }
}

/// Transforms values that lie in the order of [`places`].
#[multiversion(targets("x86_64+avx2+fma"))]
fn transform(values: &mut [Lanes], plan: &Plan) {
    let length = values.len();
    let mut span = 1;
    for &radix in &plan.radices {
        let stride = length / (span * radix);
        let mut terms = vec![Lanes::default(); radix];
        for block in values.chunks_exact_mut(span * radix) {
            for at in 0..span {
                keep_lanes();
                let term = |part: usize| block[at + part * span].times(plan.twiddles[part * at * stride]);
                if radix == 4 {
                    let [a, b, c, d] = [block[at], term(1), term(2), term(3)];
                    let turned = b.plus(-1.0, d).times([0.0, -1.0]);
                    block[at] = a.plus(1.0, c).plus(1.0, b.plus(1.0, d));
                    block[at + span] = a.plus(-1.0, c).plus(1.0, turned);
                    block[at + 2 * span] = a.plus(1.0, c).plus(-1.0, b.plus(1.0, d));
                    block[at + 3 * span] = a.plus(-1.0, c).plus(-1.0, turned);
                    continue;
                }
                for part in 0..radix {
                    terms[part] = term(part);
                }
                for output in 0..radix {
                    let mut sum = terms[0];
                    let mut power = 0;
                    for term in &terms[1..] {
                        power += output * span * stride;
                        power -= if power >= length { length } else { 0 };
                        sum = sum.plus(1.0, term.times(plan.twiddles[power]));
                    }
                    block[at + output * span] = sum;
                }
            }
        }
        span *= radix;
    }
}

/// Where each sample of a segment goes before the transform: its digits, in the radices, are reversed.
fn places(plan: &Plan) -> Vec<usize> {
    let place = |mut sample: usize| {
        let mut place = 0;
        for radix in plan.radices.iter().rev() {
            place = place * radix + sample % radix;
            sample /= radix;
        }
        place
    };
    (0..plan.segment()).map(place).collect()
}

/// The summed powers, at every frequency, of some `segments` of the channel that starts at `first`.
#[multiversion(targets("x86_64+avx2+fma"))]
fn sum_powers(plan: &Plan, places: &[usize], read: Read, first: usize, segments: Range<usize>) -> Vec<f64> {
    let middle = (plan.segment() - 1) as f64 / 2.0;
    let times: Vec<f64> = (0..plan.segment()).map(|at| at as f64 - middle).collect();
    let ones = vec![1.0; plan.segment()];
    let mut samples = vec![0.0; plan.segment()];
    let mut values = vec![Lanes::default(); plan.length()];
    let mut sums = vec![[0.0; LANES]; plan.length()];
    for group in segments.clone().step_by(GROUP) {
        values.fill(Lanes::default());
        for (lane, segment) in (group..segments.end).take(GROUP).enumerate() {
            read(first + segment * plan.step, &mut samples);
            if plan.level_weight > 0.0 {
                // Counting from the first sample keeps a large offset out of the sums.
                let origin = samples[0];
                samples.iter_mut().for_each(|sample| *sample -= origin);
            }
            let level = plan.level_weight * dot(&samples, &ones);
            let slope = plan.slope_weight * dot(&samples, &times);
            for ((sample, time), weight) in samples.iter_mut().zip(&times).zip(&plan.taper) {
                *sample = (*sample - level - slope * time) * weight;
            }
            for (&place, &sample) in places.iter().zip(&samples) {
                values[place].0.as_flattened_mut()[lane] = sample;
            }
        }
        transform(&mut values, plan);
        for (sums, Lanes([real, imaginary])) in sums.iter_mut().zip(&values) {
            keep_lanes();
            for lane in 0..LANES {
                sums[lane] += real[lane] * real[lane] + imaginary[lane] * imaginary[lane];
            }
        }
    }
    sums.iter().map(|lanes| lanes.iter().sum()).collect()
}

/// `[channel, frequency]`, of one or more channels.
pub(super) fn spectra(plan: &Plan, [channels, samples]: [usize; 2], read: Read) -> Vec<f64> {
    let places = places(plan);
    let segments = plan.segments(samples);
    let run = segments.div_ceil(JOBS.div_ceil(channels)).next_multiple_of(GROUP);
    let runs = segments.div_ceil(run);
    let job = |job: usize| {
        let first = job % runs * run;
        let powers = sum_powers(plan, &places, read, job / runs * samples, first..segments.min(first + run));
        let mut folded = vec![0.0; plan.bins()];
        for (bin, power) in powers.into_iter().enumerate() {
            folded[bin.min(plan.length() - bin)] += power;
        }
        folded
    };
    let sums: Vec<_> = (0..channels * runs).into_par_iter().map(job).collect();
    let mut spectra = Vec::with_capacity(channels * plan.bins());
    for runs in sums.chunks(runs) {
        spectra.extend((0..plan.bins()).map(|bin| runs.iter().map(|run| run[bin]).sum::<f64>() / segments as f64));
    }
    spectra
}
