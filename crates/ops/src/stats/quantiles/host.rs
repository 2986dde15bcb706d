//! Selection after Floyd and Rivest (1975): a sample brackets the rank, and one pass keeps what lies in the bracket.

use num_traits::Float;
use rayon::prelude::*;
use spikecube_core::{Real, Wide};

use super::Rank;
use crate::order::host::Key;

/// Shorter channels are not worth sampling.
const SHORTEST_SAMPLED: usize = 2048;

pub(super) fn select<F: Real>(
    traces: &[F],
    samples: usize,
    centres: Option<&[F::Sum]>,
    ranks: &[Rank],
    found: &mut [F::Sum],
) {
    match size_of::<F::Sum>() {
        4 => select_by::<F, u32>(traces, samples, centres, ranks, found),
        _ => select_by::<F, u64>(traces, samples, centres, ranks, found),
    }
}

fn select_by<F: Real, K: Key>(
    traces: &[F],
    samples: usize,
    centres: Option<&[F::Sum]>,
    ranks: &[Rank],
    found: &mut [F::Sum],
) {
    found.par_iter_mut().enumerate().for_each_init(Vec::<K>::new, |kept, (job, found)| {
        let (channel, rank) = (job / ranks.len(), ranks[job % ranks.len()]);
        let trace = &traces[channel * samples..][..samples];
        *found = match centres.map(|centres| centres[channel]) {
            None => quantile(trace, F::widen, rank, kept),
            Some(centre) => quantile(trace, |value| (value.widen() - centre).abs(), rank, kept),
        };
    });
}

fn quantile<F: Real, S: Wide, K: Key>(trace: &[F], value: impl Fn(F) -> S + Copy, rank: Rank, kept: &mut Vec<K>) -> S {
    let upper = rank.upper();
    let everything = [K::zero(), K::max_value()];
    let mut bracket = everything;
    if trace.len() >= SHORTEST_SAMPLED {
        let stride = (trace.len() as f64).cbrt() as usize | 1;
        kept.clear();
        kept.extend(trace.iter().step_by(stride).map(|&sample| K::encode(value(sample))));
        // Four standard deviations of the rank within the sample.
        let (place, slack) = (rank.lower / stride, 2 * kept.len().isqrt());
        if place >= slack {
            bracket[0] = *kept.select_nth_unstable(place - slack).1;
        }
        if place + slack < kept.len() {
            bracket[1] = *kept.select_nth_unstable(place + slack).1;
        }
    }
    let Some(mut below) = keep(trace, value, bracket, kept) else { return S::nan() };
    if below > rank.lower || below + kept.len() <= upper {
        keep(trace, value, everything, kept);
        below = 0;
    }
    let (_, &mut low, above) = kept.select_nth_unstable(rank.lower - below);
    let high = above.iter().copied().min().filter(|_| upper > rank.lower).unwrap_or(low);
    let between = || low.decode::<S>() * S::of(1.0 - rank.fraction) + high.decode::<S>() * S::of(rank.fraction);
    S::of(rank.scale) * if low == high { low.decode() } else { between() }
}

/// Fills `kept` with the keys in the bracket and counts those below it; `None` if there is a NaN.
#[multiversion::multiversion(targets("x86_64+avx2+fma+bmi1"))]
fn keep<F: Real, S: Wide, K: Key, Value: Fn(F) -> S>(
    trace: &[F],
    value: Value,
    bracket: [K; 2],
    kept: &mut Vec<K>,
) -> Option<usize> {
    let (mut below, mut nan, mut keys) = (0, false, [K::zero(); 32]);
    kept.clear();
    for block in trace.chunks(32) {
        let (mut inside, mut under) = (0u32, 0u32);
        for (lane, (key, &sample)) in (0u32..).zip(keys.iter_mut().zip(block)) {
            nan |= value(sample).is_nan();
            *key = K::encode(value(sample));
            under += u32::from(*key < bracket[0]);
            inside |= u32::from(key.wrapping_sub(&bracket[0]) <= bracket[1] - bracket[0]) << lane;
        }
        below += under as usize;
        while inside != 0 {
            kept.push(keys[inside.trailing_zeros() as usize]);
            inside &= inside - 1;
        }
    }
    (!nan).then_some(below)
}
