//! Arithmetic on slices.

use std::iter::Sum;

use num_traits::{Float, NumAssign};

/// The dot product, summed in 16 lanes. The result is the same on every processor.
#[inline(always)]
pub fn dot<S: Float + NumAssign + Sum>(a: &[S], b: &[S]) -> S {
    let ((a_lanes, a_rest), (b_lanes, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [S::zero(); 16];
    for (a, b) in a_lanes.iter().zip(b_lanes) {
        for lane in 0..16 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    for half in [8, 4] {
        for lane in 0..half {
            sums[lane] += sums[lane + half];
        }
    }
    let (a_fours, a_rest) = a_rest.as_chunks::<4>();
    let (b_fours, b_rest) = b_rest.as_chunks::<4>();
    for (a, b) in a_fours.iter().zip(b_fours) {
        for lane in 0..4 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    (sums[0] + sums[2]) + (sums[1] + sums[3]) + a_rest.iter().zip(b_rest).map(|(&a, &b)| a * b).sum()
}

/// The [`dot`] product of each of `[row, len]` with each, `[row, row]`. `len` is not 0.
#[inline(always)]
pub fn row_products<S: Float + NumAssign + Sum>(values: &[S], len: usize) -> Vec<S> {
    let rows = values.len() / len;
    let mut products = vec![S::zero(); rows * rows];
    for (a, row) in values.chunks_exact(len).enumerate() {
        for (b, other) in values.chunks_exact(len).enumerate().take(a + 1) {
            products[a * rows + b] = dot(row, other);
            products[b * rows + a] = products[a * rows + b];
        }
    }
    products
}

/// Adds `scale` times each of `values` to its sum.
#[inline]
pub fn add_scaled(sums: &mut [f32], values: &[f32], scale: f32) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value);
}

/// The median; of an even number of values, the mean of the middle two. `None` of no values.
pub fn median<T: Into<f64>>(values: impl IntoIterator<Item = T>) -> Option<f64> {
    median_of(values.into_iter().map(T::into).collect())
}

fn median_of(mut values: Vec<f64>) -> Option<f64> {
    let len = values.len();
    if len == 0 {
        return None;
    }
    let (below, &mut upper, _) = values.select_nth_unstable_by(len / 2, f64::total_cmp);
    let lower = below.iter().copied().max_by(f64::total_cmp).filter(|_| len.is_multiple_of(2));
    Some(lower.map_or(upper, |lower| upper.midpoint(lower)))
}
