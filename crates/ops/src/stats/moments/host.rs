use std::ops::Range;

use multiversion::multiversion;
use rayon::prelude::*;
use spikecube_core::Real;

/// The samples that one thread sums at a time.
const PIECE: usize = 1 << 16;
const LANES: usize = 16;

pub(super) fn moments<F: Real>(
    traces: &[F],
    samples: usize,
    range: Range<usize>,
    centres: Option<&[F::Sum]>,
    moments: &mut [F::Sum],
) {
    moments.par_iter_mut().enumerate().for_each(|(channel, moment)| {
        let pieces = traces[channel * samples..][range.clone()].par_chunks(PIECE);
        let sums: Vec<_> = match centres.map(|centres| centres[channel].as_f64()) {
            None => pieces.map(|piece| sum(piece, |value| value)).collect(),
            Some(centre) => pieces.map(|piece| sum(piece, |value| (value - centre) * (value - centre))).collect(),
        };
        *moment = F::Sum::of(sums.iter().sum::<f64>() / range.len() as f64);
    });
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn sum<F: Real, Term: Fn(f64) -> f64>(values: &[F], term: Term) -> f64 {
    let (whole, rest) = values.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for values in whole {
        for lane in 0..LANES {
            sums[lane] += term(values[lane].as_f64());
        }
    }
    sums.into_iter().chain(rest.iter().map(|value| term(value.as_f64()))).sum()
}
