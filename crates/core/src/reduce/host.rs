use rayon::prelude::*;

use super::Reduction;
use crate::Real;

pub(super) fn reduce<F: Real>(values: &[F], columns: usize, how: Reduction) -> Vec<F::Sum> {
    let row = |row: &[F]| {
        let values = row.iter().map(|value| value.as_f64());
        F::Sum::of(match how {
            Reduction::Sum => values.sum(),
            Reduction::Min => values.fold(f64::INFINITY, f64::min),
            Reduction::Max => values.fold(f64::NEG_INFINITY, f64::max),
        })
    };
    values.par_chunks(columns).map(row).collect()
}
