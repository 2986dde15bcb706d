//! Many samples at once, one in each lane of a vector. Few votes are sorted. The median of more is built bit by bit, by
//! counting the votes below a guess; 16 bits of each vote are compared at a time, which fills vectors best.

use std::array::from_fn;

use multiversion::multiversion;
use num_traits::Float;
use spikecube_core::{Real, Wide};

use super::{Centre, Group};
use crate::{
    order::host::Key,
    strips::{for_each_strip, keep_lanes},
};

const LANES: usize = 32;
/// The samples of a channel that are read in one go.
const SPAN: usize = 8 * LANES;

/// Up to this many votes are sorted outright.
const FEW: usize = 64;

pub(super) fn subtract<F: Real>(traces: &mut [F], samples: usize, groups: &[Group], centre: Centre) {
    match size_of::<F::Sum>() {
        4 => for_each_strip(traces, samples, SPAN, |scratch, _, rows| strip::<F, u32>(scratch, rows, groups, centre)),
        _ => for_each_strip(traces, samples, SPAN, |scratch, _, rows| strip::<F, u64>(scratch, rows, groups, centre)),
    }
}

#[derive(Default)]
struct Scratch<K> {
    /// `[stretch of LANES samples, voter]`.
    keys: Vec<[K; LANES]>,
    digits: Vec<Digits>,
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Digits([i16; LANES]);

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+fma", "x86_64+avx2+fma"))]
fn strip<F: Real, K: Key>(scratch: &mut Scratch<K>, rows: &mut [&mut [F]], groups: &[Group], centre: Centre) {
    let len = rows[0].len();
    for Group { voters, masked } in groups {
        let (votes, mut reference) = (voters.len(), [F::Sum::of(0.0); SPAN]);
        if centre == Centre::Average {
            for &voter in voters {
                reference.iter_mut().zip(&*rows[voter as usize]).for_each(|(sum, value)| *sum += value.widen());
            }
            reference.iter_mut().for_each(|sum| *sum /= F::Sum::of(votes as f64));
        } else if votes <= FEW {
            scratch.keys.resize(scratch.keys.len().max(votes * SPAN / LANES), [K::zero(); LANES]);
            let keys: &mut [[K; SPAN]] = &mut scratch.keys.as_flattened_mut().as_chunks_mut().0[..votes];
            for (keys, &voter) in keys.iter_mut().zip(voters) {
                <[K]>::iter_mut(keys)
                    .zip(&*rows[voter as usize])
                    .for_each(|(key, value)| *key = K::encode(value.widen()));
            }
            medians_by_sorting(keys, &mut reference);
        } else {
            scratch.keys.resize(scratch.keys.len().max(votes * SPAN / LANES), [K::zero(); LANES]);
            scratch.digits.resize(scratch.digits.len().max(votes), Digits::default());
            for (at, &voter) in voters.iter().enumerate() {
                let (whole, rest) = rows[voter as usize].as_chunks::<LANES>();
                for (stretch, values) in whole.iter().enumerate() {
                    keep_lanes();
                    scratch.keys[stretch * votes + at] = from_fn(|lane| K::encode(values[lane].widen()));
                }
                for (lane, value) in rest.iter().enumerate() {
                    scratch.keys[whole.len() * votes + at][lane] = K::encode(value.widen());
                }
            }
            let stretches = reference.as_chunks_mut().0.iter_mut().take(len.div_ceil(LANES));
            for (reference, keys) in stretches.zip(scratch.keys.chunks(votes)) {
                *reference = medians(keys, &mut scratch.digits[..votes]);
            }
        }
        for &channel in voters.iter().chain(masked) {
            for (value, &reference) in rows[channel as usize].iter_mut().zip(&reference) {
                *value = F::narrow(value.widen() - reference);
            }
        }
    }
}

/// Sorts each sample's votes with Batcher's merge exchange (Knuth, algorithm 5.2.2M).
#[inline(always)]
fn medians_by_sorting<S: Wide, K: Key>(keys: &mut [[K; SPAN]], medians: &mut [S; SPAN]) {
    let votes = keys.len();
    let halvings = |from: usize| std::iter::successors(Some(from), |bit| Some(bit / 2)).take_while(|&bit| bit > 0);
    let top = votes.next_power_of_two() / 2;
    for bit in halvings(top) {
        let merges = halvings(top).take_while(|&span| span > bit).map(|span| (span - bit, bit));
        for (gap, side) in [(bit, 0)].into_iter().chain(merges) {
            for at in (0..votes - gap).filter(|at| at & bit == side) {
                let (before, after) = keys.split_at_mut(at + gap);
                for (low, high) in before[at].iter_mut().zip(&mut after[0]) {
                    (*low, *high) = ((*low).min(*high), (*low).max(*high));
                }
            }
        }
    }
    let [first, lower, upper, last] = [0, (votes - 1) / 2, votes / 2, votes - 1].map(|rank| &keys[rank]);
    for time in 0..SPAN {
        let nan = first[time].decode::<S>().is_nan() | last[time].decode::<S>().is_nan();
        medians[time] = if nan { Float::nan() } else { midpoint(lower[time], upper[time]) };
    }
}

#[inline(always)]
fn midpoint<S: Wide, K: Key>(lower: K, upper: K) -> S {
    if lower == upper { upper.decode() } else { lower.decode::<S>() * S::of(0.5) + upper.decode::<S>() * S::of(0.5) }
}

/// For each lane, the largest key with at most half of the votes below it, or any key with exactly half; and how many
/// votes are below it.
#[inline(always)]
fn split<K: Key>(keys: &[[K; LANES]], digits: &mut [Digits]) -> ([K; LANES], [i16; LANES]) {
    let half = (keys.len() / 2) as i16;
    let (mut pivots, mut below) = ([K::zero(); LANES], [0i16; LANES]);
    let largest = K::max_value() >> (K::BITS - 16);
    for shift in (0..K::BITS / 16).rev().map(|digit| 16 * digit) {
        // A key that differs from the pivot in a higher digit takes the smallest or the largest digit.
        for (digits, keys) in digits.iter_mut().zip(keys) {
            keep_lanes();
            for lane in 0..LANES {
                let digit: u16 = ((keys[lane].max(pivots[lane]) - pivots[lane]) >> shift).min(largest).as_();
                digits.0[lane] = digit as i16 ^ i16::MIN;
            }
        }
        let (mut found, mut done) = ([i16::MIN; LANES], false);
        for bit in (0..16).rev() {
            let guesses: [i16; LANES] = from_fn(|lane| found[lane] ^ (1 << bit));
            let mut counts = [0i16; LANES];
            for digits in &*digits {
                keep_lanes();
                for lane in 0..LANES {
                    counts[lane] += i16::from(digits.0[lane] < guesses[lane]);
                }
            }
            done = true;
            for lane in 0..LANES {
                found[lane] = if counts[lane] <= half { guesses[lane] } else { found[lane] };
                below[lane] = if counts[lane] <= half { counts[lane] } else { below[lane] };
                done &= below[lane] == half;
            }
            if done {
                break;
            }
        }
        for lane in 0..LANES {
            pivots[lane] = pivots[lane] | K::from((found[lane] ^ i16::MIN) as u16).unwrap_or_default() << shift;
        }
        if done {
            break;
        }
    }
    (pivots, below)
}

#[inline(always)]
fn medians<S: Wide, K: Key>(keys: &[[K; LANES]], digits: &mut [Digits]) -> [S; LANES] {
    let (pivots, below) = split(keys, digits);
    let (votes, mut medians) = (keys.len(), [S::zero(); LANES]);
    for first in (0..LANES).step_by(8) {
        // Counted upwards from the pivot, and around, the first key is the upper middle one and the last the lower.
        let (mut nearest, mut farthest, mut nan) = ([K::max_value(); 8], [K::zero(); 8], [K::zero(); 8]);
        let (lowest, highest) = (K::encode(S::neg_infinity()), K::encode(S::infinity()));
        for keys in keys {
            keep_lanes();
            for lane in 0..8 {
                let distance = keys[first + lane].wrapping_sub(&pivots[first + lane]);
                nearest[lane] = nearest[lane].min(distance);
                farthest[lane] = farthest[lane].max(distance);
                nan[lane] = nan[lane].max(keys[first + lane].wrapping_sub(&lowest));
            }
        }
        for lane in 0..8 {
            let [upper, lower] = [nearest, farthest].map(|key| key[lane].wrapping_add(&pivots[first + lane]));
            let between = below[first + lane] as usize * 2 == votes;
            let median = midpoint(if between { lower } else { upper }, upper);
            medians[first + lane] = if nan[lane] > highest - lowest { Float::nan() } else { median };
        }
    }
    medians
}
