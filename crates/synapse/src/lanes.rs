//! Host loops in a form that the compiler vectorises.

use spikecube_core::Wide;

/// The dot product, summed in 16 lanes. The result is the same on every processor.
#[inline(always)]
pub(crate) fn dot<S: Wide>(a: &[S], b: &[S]) -> S {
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
    (sums[0] + sums[2]) + (sums[1] + sums[3]) + a_rest.iter().zip(b_rest).map(|(&a, &b)| a * b).sum()
}
