//! The host's share of a fit: points as columns, and the loop of iterations.

use spikecube_core::Result;

use super::{Ending, Stop};

/// The points that are worked on side by side, in vector registers.
pub(crate) const LANES: usize = 32;
pub(crate) type Lanes = [f32; LANES];

/// Puts up to [`LANES`] rows into one column for each dimension. Spare lanes keep what they held.
#[inline(always)]
pub(crate) fn transpose(rows: &[f32], columns: &mut [Lanes]) {
    for (lane, row) in rows.chunks_exact(columns.len()).take(LANES).enumerate() {
        for (column, &value) in columns.iter_mut().zip(row) {
            column[lane] = value;
        }
    }
}

/// The sum of rows of one length, in their order.
pub(crate) fn add_rows(rows: &[Vec<f64>]) -> Vec<f64> {
    let mut totals = vec![0.0; rows.first().map_or(0, Vec::len)];
    for row in rows {
        totals.iter_mut().zip(row).for_each(|(total, value)| *total += value);
    }
    totals
}

/// Repeats `step`, which gives the score of a set of `points` before it, until `stop` says so.
pub(crate) fn iterate(stop: Stop, points: usize, step: &mut dyn FnMut() -> Result<f64>) -> Result<Ending> {
    let mut previous = f64::INFINITY;
    for iterations in 1..=stop.max_iterations {
        let score = step()?;
        let scale = if stop.relative { score } else { points as f64 };
        if stop.tolerance > 0.0 && (score - previous).abs() <= f64::from(stop.tolerance) * scale {
            return Ok(Ending { iterations, converged: true });
        }
        previous = score;
    }
    Ok(Ending { iterations: stop.max_iterations, converged: false })
}
