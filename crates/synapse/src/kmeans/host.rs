//! k-means on the host, a tile to a thread.

use multiversion::multiversion;
use rayon::prelude::*;
use spikecube_base::dot;
use spikecube_core::Result;

use super::{Clustering, Draws, Options, Points, Summary, TRIALS};
use crate::batch::{
    FAR, TILE,
    host::{LANES, Lanes, add_rows, iterate, transpose},
};

/// The groups of [`LANES`] points in a tile.
const GROUPS: usize = TILE / LANES;

#[inline(always)]
fn squared_distances(columns: &[Lanes], centre: &[f32]) -> Lanes {
    let mut sums = [0.0; LANES];
    for (column, &coordinate) in columns.iter().zip(centre) {
        for lane in 0..LANES {
            let difference = column[lane] - coordinate;
            sums[lane] = difference.mul_add(difference, sums[lane]);
        }
    }
    sums
}

/// `f32::min` of each lane, without its cost of minding NaN.
#[inline(always)]
fn lesser(mut own: Lanes, other: Lanes) -> Lanes {
    for lane in 0..LANES {
        own[lane] = if other[lane] < own[lane] { other[lane] } else { own[lane] };
    }
    own
}

#[inline(always)]
fn total(lanes: &Lanes) -> f64 {
    f64::from(dot(lanes, &[1.0; LANES]))
}

/// The points as `[group, dimension]`, with a lane for each point of a group.
fn columns_of(values: &[f32], dimensions: usize) -> Vec<Lanes> {
    let mut columns = vec![[0.0; LANES]; (values.len() / dimensions).div_ceil(LANES) * dimensions];
    let tiles = columns.par_chunks_mut(GROUPS * dimensions).zip(values.par_chunks(TILE * dimensions));
    tiles.for_each(|(columns, rows)| {
        for (columns, rows) in columns.chunks_mut(dimensions).zip(rows.chunks(LANES * dimensions)) {
            transpose(rows, columns);
        }
    });
    columns
}

/// Lowers each point's `nearest` to its squared distance from `seed`, and sums what each candidate would leave of them.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2+fma"))]
fn weigh(columns: &[Lanes], nearest: &mut [Lanes], seed: &[f32], candidates: &[&[f32]]) -> [f64; TRIALS] {
    let mut sums = [[0.0f32; LANES]; TRIALS];
    for (columns, nearest) in columns.chunks_exact(seed.len()).zip(nearest) {
        *nearest = lesser(*nearest, squared_distances(columns, seed));
        for (sums, candidate) in sums.iter_mut().zip(candidates) {
            let left = lesser(*nearest, squared_distances(columns, candidate));
            for lane in 0..LANES {
                sums[lane] += left[lane];
            }
        }
    }
    sums.map(|sums| total(&sums))
}

/// The entry in which the running sum of the weights passes `amount`, and what is left of that there; the first entry,
/// if all are 0.
fn draw(weights: &[f64], mut amount: f64) -> (usize, f64) {
    let mut drawn = (0, 0.0);
    for (at, &weight) in weights.iter().enumerate() {
        if weight > 0.0 && amount >= 0.0 {
            drawn = (at, amount);
        }
        amount -= weight;
    }
    drawn
}

/// The point that lies `fraction` of the way through the weights of a tile.
fn draw_point(weights: &[Lanes], fraction: f32) -> usize {
    let sums: Vec<f64> = weights.iter().map(total).collect();
    let (group, amount) = draw(&sums, f64::from(fraction) * sums.iter().sum::<f64>());
    group * LANES + draw(&weights[group].map(f64::from), amount).0
}

fn seeds(points: Points<f32>, columns: &[Lanes], options: &Options) -> Vec<f32> {
    let dimensions = points.dimensions();
    let draws = Draws::new(options);
    let mut nearest = vec![[FAR; LANES]; columns.len() / dimensions];
    // Spare lanes weigh nothing.
    nearest.as_flattened_mut()[points.len()..].fill(0.0);
    let mut seed = points.row(draws.first_row(points.len()));
    let mut candidates = vec![seed];
    let mut seeds = Vec::new();
    for fractions in draws.fractions.chunks(TRIALS) {
        let tiles = columns.par_chunks(GROUPS * dimensions).zip(nearest.par_chunks_mut(GROUPS));
        let left: Vec<_> = tiles.map(|(columns, nearest)| weigh(columns, nearest, seed, &candidates)).collect();
        let totals: Vec<f64> = (0..candidates.len()).map(|trial| left.iter().map(|tile| tile[trial]).sum()).collect();
        let best = (0..totals.len()).min_by(|&a, &b| totals[a].total_cmp(&totals[b])).unwrap_or(0);
        seed = candidates[best];
        seeds.extend_from_slice(seed);

        let tile_weights: Vec<f64> = left.iter().map(|tile| tile[best]).collect();
        candidates.clear();
        for &[of_tiles, of_points] in fractions {
            let first = draw(&tile_weights, f64::from(of_tiles) * totals[best]).0 * GROUPS;
            let end = nearest.len().min(first + GROUPS);
            weigh(&columns[first * dimensions..], &mut nearest[first..end], seed, &[]);
            candidates.push(points.row(first * LANES + draw_point(&nearest[first..end], of_points)));
        }
    }
    seeds
}

/// Labels a tile. It gives each cluster's summed offsets from its centre and its count, and last the tile's inertia.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2+fma"))]
fn assign(rows: &[f32], columns: &[Lanes], labels: &mut [u32], centres: &[f32], dimensions: usize) -> Vec<f64> {
    let mut sums = vec![0.0f32; centres.len() / dimensions * (dimensions + 1)];
    let mut inertia = 0.0;
    let groups = rows.chunks(LANES * dimensions).zip(columns.chunks(dimensions));
    for ((rows, columns), labels) in groups.zip(labels.chunks_mut(LANES)) {
        let mut least = [FAR; LANES];
        let mut nearest = [0u32; LANES];
        for (cluster, centre) in centres.chunks_exact(dimensions).enumerate() {
            let squared = squared_distances(columns, centre);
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

/// It starts from `centres`, or else from seeds.
pub(crate) fn fit(points: Points<f32>, centres: Option<&[f32]>, options: &Options) -> Result<Clustering> {
    let values = points.values_as::<f32>();
    let dimensions = points.dimensions();
    let columns = columns_of(&values, dimensions);
    let mut centres = centres.map_or_else(|| seeds(points, &columns, options), <[f32]>::to_vec);
    let mut labels = vec![0; points.len()];
    let mut assign_all = |centres: &[f32]| {
        let tiles = labels.par_chunks_mut(TILE).enumerate().map(|(tile, labels)| {
            let rows = &values[tile * TILE * dimensions..][..labels.len() * dimensions];
            assign(rows, &columns[tile * GROUPS * dimensions..], labels, centres, dimensions)
        });
        add_rows(&tiles.collect::<Vec<_>>())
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
    let inertia = assign_all(&centres).get(inertia_at).copied().unwrap_or(0.0);
    Ok(Clustering { summary: Summary::new(centres, inertia, ending), labels })
}
