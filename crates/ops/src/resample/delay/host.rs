use std::f64::consts::PI;

use super::WINDOW;
use crate::filter::fir::summing_to_one;

pub(super) fn taps(shift: f64, radius: usize) -> Vec<f64> {
    let sine = (PI * shift).sin();
    let tap = |k: isize| {
        let distance = shift - k as f64;
        // The sine of a whole multiple of π would not come out as 0.
        let sinc = if distance == 0.0 { 1.0 } else { (if k % 2 == 0 { sine } else { -sine }) / (PI * distance) };
        let cosine = (PI * distance / (radius + 1) as f64).cos();
        let [a0, a1, a2, a3] = WINDOW;
        sinc * (a0 + a1 * cosine + a2 * (2.0 * cosine * cosine - 1.0) + a3 * cosine * (4.0 * cosine * cosine - 3.0))
    };
    summing_to_one((-(radius as isize)..=radius as isize).map(tap).collect())
}
