use rayon::prelude::*;

use crate::Real;

pub(super) fn convert<From: Real, To: Real>(values: &[From], converted: &mut [To]) {
    converted.par_iter_mut().zip(values).with_min_len(1 << 14).for_each(|(to, from)| *to = To::of(from.as_f64()));
}
