use multiversion::multiversion;
use num_traits::Float;
use rayon::prelude::*;
use spikecube_core::Real;

/// The samples that stay in the first cache while a thread goes through its lags. Their sums are added in `f64`.
const PIECE: usize = 2048;
/// The lags of one thread.
const LAGS: usize = 32;
const LANES: usize = 32;

pub(super) fn correlate<F: Real>(
    traces: &[F],
    samples: usize,
    pairs: &[(usize, usize)],
    max_lag: usize,
    sums: &mut [F::Sum],
) {
    sums.par_chunks_mut(2 * max_lag + 1).zip(pairs).for_each(|(sums, &(a, b))| {
        let [a, b] = [a, b].map(|channel| &traces[channel * samples..][..samples]);
        sums.par_chunks_mut(LAGS).enumerate().for_each(|(group, sums)| {
            let mut totals = [0.0; LAGS];
            for first in (0..samples).step_by(PIECE) {
                for (place, total) in (group * LAGS..).zip(&mut totals[..sums.len()]) {
                    let (a, b) = (&a[place.saturating_sub(max_lag)..], &b[max_lag.saturating_sub(place)..]);
                    let end = (first + PIECE).min(a.len()).min(b.len());
                    *total += widened_products(&a[first.min(end)..end], &b[first.min(end)..end]);
                }
            }
            sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = F::Sum::of(total));
        });
    });
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn widened_products<F: Real>(a: &[F], b: &[F]) -> f64 {
    let ((whole_a, rest_a), (whole_b, rest_b)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [F::Sum::of(0.0); LANES];
    for (a, b) in whole_a.iter().zip(whole_b) {
        for lane in 0..LANES {
            sums[lane] = a[lane].widen().mul_add(b[lane].widen(), sums[lane]);
        }
    }
    let rest = rest_a.iter().zip(rest_b).map(|(a, b)| a.as_f64() * b.as_f64());
    sums.into_iter().map(Real::as_f64).chain(rest).sum()
}
