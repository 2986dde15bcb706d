//! Greedy k-means++ on a device: two launches for each seed, and no wait.

use spikecube_core::{
    Buffer, Result,
    interop::{cube_sum, cubecl, cubecl::prelude::*, launch},
};

use super::{Draws, Options, TRIALS};
use crate::batch::{
    FAR, TILE,
    kernel::{Batch, Shape, Tiles, load_run, sum_range},
};

/// One cube lowers one tile's `nearest` to the squared distances from the seed before this one. It then sums what each
/// of `candidates[seed, set, trial]` would leave of them, into `left[trial, tile]`. `vectors` are the points too.
#[cube(launch_unchecked)]
fn kmeans_weigh_candidates<N: Size>(
    tiles: &Tiles,
    vectors: &[Vector<f32, N>],
    points: &[f32],
    centres: &[f32],
    candidates: &[u32],
    nearest: &mut [f32],
    left: &mut [f32],
    clusters: usize,
    seed: usize,
    #[comptime] shape: Shape,
) {
    let dimensions = comptime![shape.dimensions];
    let mut scratch = Shared::<[f32]>::new_slice(shape.units);
    let mut staged = Shared::<[f32]>::new_slice(comptime![(TRIALS + 1) * dimensions]);
    if CUBE_POS < tiles.count {
        let set = tiles.set(CUBE_POS);
        let end = tiles.end_point(CUBE_POS);
        for at in range_stepped(UNIT_POS as usize, comptime![(TRIALS + 1) * dimensions], shape.units) {
            if at < comptime![TRIALS * dimensions] || seed == 0 {
                let row = candidates[(seed * tiles.sets + set) * TRIALS + at / dimensions % TRIALS] as usize;
                staged[at] = points[row * dimensions + at % dimensions];
            } else {
                staged[at] = centres[(set * clusters + seed - 1) * dimensions + at % dimensions];
            }
        }
        sync_cube();
        let mut sums = Array::<f32>::new(TRIALS);
        #[unroll]
        for trial in 0..TRIALS {
            sums[trial] = 0.0;
        }
        for point in range_stepped(tiles.first_point(CUBE_POS) + UNIT_POS as usize, end, shape.units) {
            let own = load_run::<N>(vectors, point, end, shape);
            let before = select(seed == 0, f32::new(FAR), nearest[point]);
            let least = min(before, squared_distance(&own, &staged, comptime![TRIALS * dimensions], shape));
            nearest[point] = least;
            #[unroll]
            for trial in 0..TRIALS {
                sums[trial] += min(least, squared_distance(&own, &staged, comptime![trial * dimensions], shape));
            }
        }
        #[unroll]
        for trial in 0..TRIALS {
            let sum = cube_sum::<f32>(sums[trial], &mut scratch, shape.units);
            if UNIT_POS == 0 {
                left[trial * tiles.count + CUBE_POS] = sum;
            }
        }
    }
}

#[cube]
fn squared_distance(own: &Array<f32>, others: &[f32], first: usize, #[comptime] shape: Shape) -> f32 {
    let mut sum = 0.0f32;
    #[unroll]
    for dimension in 0..shape.dimensions {
        let difference = own[dimension] - others[first + dimension];
        sum = fma(difference, difference, sum);
    }
    sum
}

/// To every unit of the cube, the one of `len` weights from `first` on that lies `fraction` of the way through them;
/// the first, if all are 0. The result counts from `first`.
#[cube]
fn draw(weights: &[f32], first: usize, len: usize, fraction: f32, sums: &mut [f32], #[comptime] units: usize) -> usize {
    let each = len.div_ceil(units);
    let mut sum = 0.0f32;
    for at in UNIT_POS as usize * each..min((UNIT_POS as usize + 1) * each, len) {
        sum += weights[first + at];
    }
    sums[UNIT_POS as usize] = sum;
    sync_cube();
    let mut total = 0.0f32;
    for unit in 0..units {
        total += sums[unit];
    }
    let mut ahead = fraction * total;
    let mut within = 0.0f32;
    let mut from = 0usize;
    for unit in 0..units {
        if sums[unit] > 0.0 && ahead >= 0.0 {
            from = unit * each;
            within = ahead;
        }
        ahead -= sums[unit];
    }
    let mut drawn = 0usize;
    for at in from..min(from + each, len) {
        if weights[first + at] > 0.0 && within >= 0.0 {
            drawn = at;
        }
        within -= weights[first + at];
    }
    sync_cube();
    drawn
}

/// One cube finds the candidate that leaves least of one set, the first in a tie, and draws one for the next seed.
/// The cube of trial 0 also stores the seed. `vectors` are the points too.
#[cube(launch)]
fn kmeans_draw_candidates<N: Size>(
    tiles: &Tiles,
    vectors: &[Vector<f32, N>],
    points: &[f32],
    nearest: &[f32],
    left: &[f32],
    fractions: &[f32],
    candidates: &mut [u32],
    centres: &mut [f32],
    clusters: usize,
    seed: usize,
    #[comptime] shape: Shape,
) {
    let dimensions = comptime![shape.dimensions];
    let units = comptime![shape.units];
    let mut scratch = Shared::<[f32]>::new_slice(units);
    let mut weights = Shared::<[f32]>::new_slice(TILE);
    let set = CUBE_POS / TRIALS;
    let trial = CUBE_POS % TRIALS;
    if set < tiles.sets {
        let first_tile = tiles.first_tile(set);
        let count = tiles.end_tile(set) - first_tile;
        let mut least = f32::new(FAR);
        let mut best = 0usize;
        for other in 0..TRIALS {
            let from = other * tiles.count + first_tile;
            let sum = sum_range(left, from, from + count, &mut scratch, units);
            if sum < least {
                least = sum;
                best = other;
            }
        }
        let chosen = candidates[(seed * tiles.sets + set) * TRIALS + best] as usize * dimensions;
        if trial == 0 {
            for dimension in range_stepped(UNIT_POS as usize, dimensions, units) {
                centres[(set * clusters + seed) * dimensions + dimension] = points[chosen + dimension];
            }
        }
        let random = (seed * TRIALS + trial) * 2;
        let from = best * tiles.count + first_tile;
        let tile = first_tile + draw(left, from, count, fractions[random], &mut scratch, units);
        let first = tiles.first_point(tile);
        let len = tiles.end_point(tile) - first;
        for at in range_stepped(UNIT_POS as usize, len, units) {
            let own = load_run::<N>(vectors, first + at, first + len, shape);
            weights[at] = min(squared_distance(&own, points, chosen, shape), nearest[first + at]);
        }
        sync_cube();
        let point = first + draw(&weights, 0usize, len, fractions[random + 1], &mut scratch, units);
        if UNIT_POS == 0 {
            candidates[((seed + 1) * tiles.sets + set) * TRIALS + trial] = point as u32;
        }
    }
}

/// Each set's seeds, as `[set, cluster, dimension]`.
pub(super) fn seeds(batch: &Batch, options: &Options) -> Result<Buffer<f32, 3>> {
    let device = batch.device();
    let sets = batch.sets.len();
    let clusters = options.clusters;
    let shape = Shape { run: 1, ..batch.shape };
    let draws = Draws::new(options);
    let mut rows = vec![0; (clusters + 1) * sets * TRIALS];
    for (trials, set) in rows.chunks_mut(TRIALS).zip(batch.sets) {
        trials.fill((set.start + draws.first_row(set.len())) as u32);
    }
    let mut candidates = Buffer::from_slice(device, [rows.len()], &rows)?;
    let fractions = Buffer::from_slice(device, [clusters, TRIALS, 2], draws.fractions.as_flattened())?;
    let mut centres = Buffer::<f32, 3>::empty(device, [sets, clusters, shape.dimensions])?;
    let mut nearest = Buffer::<f32, 1>::empty(device, [batch.len()])?;
    let mut left = Buffer::<f32, 2>::empty(device, [TRIALS, batch.tile_count])?;
    for seed in 0..clusters {
        // SAFETY: the tiles lie within the points, and each candidate is a point of its set.
        unsafe {
            launch!(
                unchecked batch.queue, kmeans_weigh_candidates, batch.cubes(batch.tile_count), batch.vector_size(),
                batch.tiles()?, batch.points, batch.points, &centres, &candidates, &mut nearest, &mut left, clusters,
                seed, shape
            )?;
        }
        launch!(
            batch.queue,
            kmeans_draw_candidates,
            batch.cubes(sets * TRIALS),
            batch.vector_size(),
            batch.tiles()?,
            batch.points,
            batch.points,
            &nearest,
            &left,
            &fractions,
            &mut candidates,
            &mut centres,
            clusters,
            seed,
            shape
        )?;
    }
    Ok(centres)
}
