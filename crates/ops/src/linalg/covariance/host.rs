//! Tiles of the lower triangle as matrix products, each over a few stretches of time.

use std::ops::Range;

use faer::{Accum, Mat, MatRef, Par, linalg::matmul::matmul, traits::RealField};
use rayon::prelude::*;
use spikecube_core::{Real, Wide};

use super::Merge;

const TILE: usize = 128;
/// The samples of one matrix product. Its results are summed in `f64`.
const DEPTH: usize = 512;
/// About how many jobs there are. It is fixed, so that threads do not change the order of sums.
const JOBS: usize = 48;

pub(super) fn add<F: Real>(
    traces: &[F],
    samples: usize,
    range: Range<usize>,
    centres: &[F::Sum],
    merge: Merge,
    mean: &mut [F::Sum],
    scatter: &mut [F::Sum],
) {
    let channels = mean.len();
    let bands = || (0..channels).step_by(TILE).map(|first| first..channels.min(first + TILE));
    let tiles: Vec<_> =
        bands().enumerate().flat_map(|(at, a)| bands().take(at + 1).map(move |b| [a.clone(), b])).collect();
    let stretch = range.len().div_ceil(JOBS.div_ceil(tiles.len().max(1))).next_multiple_of(DEPTH);
    let tile_sums = |tile| {
        let of_stretch = |first: usize| match (size_of::<F::Sum>(), first..range.end.min(first + stretch)) {
            (4, times) => products::<F, f32>(traces, samples, centres, tile, times),
            (_, times) => products::<F, f64>(traces, samples, centres, tile, times),
        };
        range.clone().into_par_iter().step_by(stretch).map(of_stretch).collect::<Vec<_>>()
    };
    let sums: Vec<_> = tiles.par_iter().map(tile_sums).collect();
    let steps: Vec<_> = centres.iter().zip(&*mean).map(|(centre, mean)| centre.as_f64() - mean.as_f64()).collect();
    for ([rows, columns], sums) in tiles.iter().zip(sums) {
        for column in columns.clone() {
            for row in rows.start.max(column)..rows.end {
                let sum: f64 = sums.iter().map(|sums| sums[(row - rows.start, column - columns.start)]).sum();
                scatter[row * channels + column] += F::Sum::of(sum + merge.weight * steps[row] * steps[column]);
            }
        }
    }
    mean.iter_mut().zip(steps).for_each(|(mean, step)| *mean += F::Sum::of(merge.share * step));
}

/// The sums of products of two bands of centred channels. `S` is `F::Sum` by a name that faer knows.
fn products<F: Real, S: Wide + RealField>(
    traces: &[F],
    samples: usize,
    centres: &[F::Sum],
    bands: &[Range<usize>; 2],
    times: Range<usize>,
) -> Mat<f64> {
    let [rows, columns] = bands.clone().map(|band| band.len());
    let (mut total, mut part) = (Mat::<f64>::zeros(rows, columns), Mat::<S>::zeros(rows, columns));
    let mut panels = [Vec::<S>::new(), Vec::new()];
    let distinct = if bands[0] == bands[1] { 1 } else { 2 };
    for first in times.clone().step_by(DEPTH) {
        let depth = DEPTH.min(times.end - first);
        for (panel, band) in panels.iter_mut().zip(bands).take(distinct) {
            panel.clear();
            for channel in band.clone() {
                let (values, centre) = (&traces[channel * samples + first..][..depth], centres[channel]);
                panel.extend(values.iter().map(|value| bytemuck::cast::<F::Sum, S>(value.widen() - centre)));
            }
        }
        let left = MatRef::from_row_major_slice(&panels[0], rows, depth);
        let right = MatRef::from_column_major_slice(&panels[distinct - 1], depth, columns);
        matmul(&mut part, Accum::Replace, left, right, S::of(1.0), Par::Seq);
        for column in 0..columns {
            let sums = total.col_as_slice_mut(column).iter_mut().zip(part.col_as_slice(column));
            sums.for_each(|(total, part)| *total += part.as_f64());
        }
    }
    total
}
