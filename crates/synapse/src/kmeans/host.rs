//! k-means on the host, a tile to a thread.

use multiversion::multiversion;
use rayon::prelude::*;
use spikecube_core::Result;

use super::{Clustering, Draws, Options, Points, TRIALS};
use crate::batch::{
    FAR, TILE,
    host::{LANES, Lanes, add_rows, iterate, transpose},
};

#[inline(always)]
fn squared_distances(columns: &[Lanes], centre: &[f32]) -> Lanes {
    let mut sums = [0.0; LANES];
    for (column, &coordinate) in columns.iter().zip(centre) {
        for lane in 0..LANES {
            let difference = column[lane] - coordinate;
            sums[lane] += difference * difference;
        }
    }
    sums
}

/// Lowers each point's `nearest` to its squared distance from `seed`, and sums what each candidate would leave of them.
#[multiversion(targets("x86_64+avx2+fma+bmi1"))]
fn weigh(rows: &[f32], nearest: &mut [f32], seed: &[f32], candidates: &[&[f32]]) -> Vec<f64> {
    let mut columns = vec![[0.0; LANES]; seed.len()];
    let mut sums = vec![[0.0f32; LANES]; candidates.len()];
    for (rows, nearest) in rows.chunks(LANES * seed.len()).zip(nearest.chunks_mut(LANES)) {
        transpose(rows, &mut columns);
        for (nearest, squared) in nearest.iter_mut().zip(squared_distances(&columns, seed)) {
            *nearest = nearest.min(squared);
        }
        for (sums, candidate) in sums.iter_mut().zip(candidates) {
            let squared = squared_distances(&columns, candidate);
            for lane in 0..nearest.len() {
                sums[lane] += nearest[lane].min(squared[lane]);
            }
        }
    }
    sums.iter().map(|sums| sums.iter().copied().map(f64::from).sum()).collect()
}

/// The entry that lies `fraction` of the way through the weights; the first, if all are 0.
fn draw(weights: &[f64], fraction: f32) -> usize {
    let mut left = f64::from(fraction) * weights.iter().sum::<f64>();
    let mut drawn = 0;
    for (at, &weight) in weights.iter().enumerate() {
        if weight > 0.0 && left >= 0.0 {
            drawn = at;
        }
        left -= weight;
    }
    drawn
}

fn seeds(points: Points<f32>, options: &Options) -> Vec<f32> {
    let values = points.values_as::<f32>();
    let draws = Draws::new(options);
    let mut nearest = vec![FAR; points.len()];
    let mut seed = points.row(draws.first_row(points.len()));
    let mut candidates = vec![seed];
    let mut seeds = Vec::new();
    for fractions in draws.fractions.chunks(TRIALS) {
        let tiles = values.par_chunks(TILE * seed.len()).zip(nearest.par_chunks_mut(TILE));
        let left: Vec<_> = tiles.map(|(rows, nearest)| weigh(rows, nearest, seed, &candidates)).collect();
        let totals = add_rows(&left);
        let best = (0..totals.len()).min_by(|&a, &b| totals[a].total_cmp(&totals[b])).unwrap_or(0);
        seed = candidates[best];
        seeds.extend_from_slice(seed);

        let tile_weights: Vec<f64> = left.iter().map(|tile| tile[best]).collect();
        candidates.clear();
        for &[of_tiles, of_points] in fractions {
            let first = draw(&tile_weights, of_tiles) * TILE;
            let end = points.len().min(first + TILE);
            weigh(&values[first * seed.len()..end * seed.len()], &mut nearest[first..end], seed, &[]);
            let weights: Vec<f64> = nearest[first..end].iter().copied().map(f64::from).collect();
            candidates.push(points.row(first + draw(&weights, of_points)));
        }
    }
    seeds
}

/// Labels a tile. It gives each cluster's summed offsets from its centre and its count, and last the tile's inertia.
#[multiversion(targets("x86_64+avx2+fma+bmi1"))]
fn assign(rows: &[f32], labels: &mut [u32], centres: &[f32], dimensions: usize) -> Vec<f64> {
    let mut columns = vec![[0.0; LANES]; dimensions];
    let mut sums = vec![0.0f32; centres.len() / dimensions * (dimensions + 1)];
    let mut inertia = 0.0;
    for (rows, labels) in rows.chunks(LANES * dimensions).zip(labels.chunks_mut(LANES)) {
        transpose(rows, &mut columns);
        let mut least = [FAR; LANES];
        let mut nearest = [0u32; LANES];
        for (cluster, centre) in centres.chunks_exact(dimensions).enumerate() {
            let squared = squared_distances(&columns, centre);
            for lane in 0..LANES {
                let nearer = squared[lane] < least[lane];
                nearest[lane] = if nearer { cluster as u32 } else { nearest[lane] };
                least[lane] = if nearer { squared[lane] } else { least[lane] };
            }
        }
        for (lane, row) in rows.chunks_exact(dimensions).enumerate() {
            let cluster = nearest[lane] as usize;
            let sums = &mut sums[cluster * (dimensions + 1)..][..=dimensions];
            for ((sum, value), coordinate) in sums.iter_mut().zip(row).zip(&centres[cluster * dimensions..]) {
                *sum += value - coordinate;
            }
            sums[dimensions] += 1.0;
            labels[lane] = nearest[lane];
            inertia += f64::from(least[lane]);
        }
    }
    sums.into_iter().map(f64::from).chain([inertia]).collect()
}

pub(crate) fn fit(points: Points<f32>, options: &Options) -> Result<Clustering> {
    let values = points.values_as::<f32>();
    let dimensions = points.dimensions();
    let mut centres = seeds(points, options);
    let mut labels = vec![0; points.len()];
    let mut assign_all = |centres: &[f32]| {
        let tiles = values.par_chunks(TILE * dimensions).zip(labels.par_chunks_mut(TILE));
        add_rows(&tiles.map(|(rows, labels)| assign(rows, labels, centres, dimensions)).collect::<Vec<_>>())
    };
    let inertia_at = options.clusters * (dimensions + 1);
    let ending = iterate(options.stop(), points.len(), &mut || {
        let totals = assign_all(&centres);
        for (centre, sums) in centres.chunks_mut(dimensions).zip(totals.chunks(dimensions + 1)) {
            let count = sums[dimensions].max(1.0);
            centre.iter_mut().zip(sums).for_each(|(coordinate, sum)| *coordinate += (sum / count) as f32);
        }
        Ok(totals[inertia_at])
    })?;
    let inertia = assign_all(&centres)[inertia_at];
    Ok(Clustering { centres, labels, inertia, ending })
}
