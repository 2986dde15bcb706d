//! Tiles of the lower triangle as matrix products, each over a few stretches of time.

use std::ops::Range;

use bytemuck::cast_slice;
use rayon::prelude::*;
use spikecube_core::Real;

use super::Merge;
use crate::linalg::dense::ProductSum;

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
        let of_stretch = |first: usize| products(traces, samples, centres, tile, first..range.end.min(first + stretch));
        range.clone().into_par_iter().step_by(stretch).map(of_stretch).collect::<Vec<_>>()
    };
    let sums: Vec<_> = tiles.par_iter().map(tile_sums).collect();
    let steps: Vec<_> = centres.iter().zip(&*mean).map(|(centre, mean)| centre.as_f64() - mean.as_f64()).collect();
    for ([rows, columns], sums) in tiles.iter().zip(sums) {
        for column in columns.clone() {
            for row in rows.start.max(column)..rows.end {
                let at = (column - columns.start) * rows.len() + row - rows.start;
                let sum: f64 = sums.iter().map(|sums| sums[at]).sum();
                scatter[row * channels + column] += F::Sum::of(sum + merge.weight * steps[row] * steps[column]);
            }
        }
    }
    mean.iter_mut().zip(steps).for_each(|(mean, step)| *mean += F::Sum::of(merge.share * step));
}

/// The sums of products of two bands of centred channels, `[column, row]`.
fn products<F: Real>(
    traces: &[F],
    samples: usize,
    centres: &[F::Sum],
    bands: &[Range<usize>; 2],
    times: Range<usize>,
) -> Vec<f64> {
    let [rows, columns] = bands.clone().map(|band| band.len());
    let mut total = ProductSum::new(rows, columns);
    let mut panels = [Vec::<F::Sum>::new(), Vec::new()];
    let distinct = if bands[0] == bands[1] { 1 } else { 2 };
    for first in times.clone().step_by(DEPTH) {
        let depth = DEPTH.min(times.end - first);
        for (panel, band) in panels.iter_mut().zip(bands).take(distinct) {
            panel.clear();
            for channel in band.clone() {
                let (values, centre) = (&traces[channel * samples + first..][..depth], centres[channel]);
                panel.extend(values.iter().map(|value| value.widen() - centre));
            }
        }
        let [left, right] = [&panels[0], &panels[distinct - 1]];
        match size_of::<F::Sum>() {
            4 => total.add_f32(cast_slice(left), cast_slice(right), depth),
            _ => total.add_f64(cast_slice(left), cast_slice(right), depth),
        }
    }
    total.into_columns()
}
