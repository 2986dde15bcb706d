//! Lloyd's iterations on a device, in four launches: label, sum by tile, add the tiles, move the centres.

use spikecube_core::{
    Buffer, Result,
    interop::{cube_sum, cubecl, cubecl::prelude::*, launch},
};

use super::{Options, ResidentClusters, Summary, seed_kernel::seeds};
use crate::batch::{
    FAR, TILE,
    kernel::{Batch, Progress, STAGED, Shape, Tiles, load_run, stage},
};

/// The running sums of one cube, in shared memory: 24 KiB.
const SUMS: usize = 6144;
/// The loads that a unit has in flight while it sums.
const BURST: usize = 8;

/// One cube labels one tile's points, and sums their squared distances into `scores[tile]`.
#[cube(launch_unchecked)]
fn kmeans_label<N: Size>(
    tiles: &Tiles,
    points: &[Vector<f32, N>],
    centres: &[f32],
    stops: &[u32],
    labels: &mut [u32],
    scores: &mut [f32],
    clusters: usize,
    iteration: u32,
    #[comptime] shape: Shape,
) {
    let dimensions = comptime![shape.dimensions];
    let at_once = comptime![STAGED / dimensions];
    let mut staged = Shared::<[f32]>::new_slice(STAGED);
    let mut scratch = Shared::<[f32]>::new_slice(shape.units);
    let set = tiles.set(min(CUBE_POS, tiles.count - 1));
    if CUBE_POS < tiles.count && iteration < stops[set] {
        let end = tiles.end_point(CUBE_POS);
        let mut inertia = 0.0f32;
        for from in range_stepped(tiles.first_point(CUBE_POS), end, comptime![shape.run * shape.units]) {
            let first = from + UNIT_POS as usize;
            let own = load_run::<N>(points, first, end, shape);
            let mut least = Array::<f32>::new(shape.run);
            let mut nearest = Array::<u32>::new(shape.run);
            let mut sums = Array::<f32>::new(shape.run);
            #[unroll]
            for at in 0..shape.run {
                least[at] = f32::new(FAR);
                nearest[at] = 0u32;
            }
            for lowest in range_stepped(0usize, clusters, at_once) {
                let count = min(clusters - lowest, at_once);
                stage::<f32>(centres, (set * clusters + lowest) * dimensions, count * dimensions, &mut staged);
                for cluster in 0..count {
                    #[unroll]
                    for at in 0..shape.run {
                        sums[at] = 0.0;
                    }
                    #[unroll]
                    for dimension in 0..dimensions {
                        let coordinate = staged[cluster * dimensions + dimension];
                        #[unroll]
                        for at in 0..shape.run {
                            let difference = own[comptime![at * dimensions + dimension]] - coordinate;
                            sums[at] = fma(difference, difference, sums[at]);
                        }
                    }
                    #[unroll]
                    for at in 0..shape.run {
                        nearest[at] = select(sums[at] < least[at], (lowest + cluster) as u32, nearest[at]);
                        least[at] = min(sums[at], least[at]);
                    }
                }
            }
            #[unroll]
            for at in 0..shape.run {
                let point = first + comptime![at * shape.units];
                if point < end {
                    labels[point] = nearest[at];
                    inertia += least[at];
                }
            }
        }
        let total = cube_sum::<f32>(inertia, &mut scratch, shape.units);
        if UNIT_POS == 0 {
            scores[CUBE_POS] = total;
        }
    }
}

/// One cube sums one tile's offsets from `at_once` of the centres, into `partial[tile, cluster, column]`. The last
/// column counts the points.
///
/// A lane takes one column of every `stripes`-th point, and has sums of its own in shared memory.
#[cube(launch_unchecked)]
fn kmeans_sum_tiles(
    tiles: &Tiles,
    points: &[f32],
    centres: &[f32],
    labels: &[u32],
    stops: &[u32],
    partial: &mut [f32],
    clusters: usize,
    dimensions: usize,
    at_once: usize,
    stripes: usize,
    iteration: u32,
) {
    let mut sums = Shared::<[f32]>::new_slice(SUMS);
    let tile = CUBE_POS / clusters.div_ceil(at_once);
    let lowest = CUBE_POS % clusters.div_ceil(at_once) * at_once;
    let set = tiles.set(min(tile, tiles.count - 1));
    if tile < tiles.count && iteration < stops[set] {
        let end = tiles.end_point(tile);
        let columns = dimensions + 1;
        let count = min(at_once, clusters - lowest);
        let width = count * columns;
        for at in range_stepped(UNIT_POS as usize, stripes * width, CUBE_DIM as usize) {
            sums[at] = 0.0;
        }
        sync_cube();
        for lane in range_stepped(UNIT_POS as usize, stripes * columns, CUBE_DIM as usize) {
            let stripe = lane / columns;
            let column = lane % columns;
            let dimension = min(column, dimensions - 1);
            for first in range_stepped(tiles.first_point(tile) + stripe, end, stripes * BURST) {
                let mut owners = Array::<u32>::new(BURST);
                let mut offsets = Array::<f32>::new(BURST);
                #[unroll]
                for step in 0..BURST {
                    let point = min(first + step * stripes, end - 1);
                    let owner = labels[point];
                    let centre = centres[(set * clusters + owner as usize) * dimensions + dimension];
                    owners[step] = owner;
                    offsets[step] = select(column < dimensions, points[point * dimensions + dimension] - centre, 1.0);
                }
                #[unroll]
                for step in 0..BURST {
                    let owner = owners[step] as usize;
                    if first + step * stripes < end && owner >= lowest && owner < lowest + count {
                        sums[stripe * width + (owner - lowest) * columns + column] += offsets[step];
                    }
                }
            }
        }
        sync_cube();
        for at in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
            let mut sum = 0.0f32;
            for stripe in 0..stripes {
                sum += sums[stripe * width + at];
            }
            partial[(tile * clusters + lowest) * columns + at] = sum;
        }
    }
}

/// One unit moves one coordinate of a centre by the mean offset of its points.
#[cube(launch)]
fn kmeans_move_centres(
    totals: &[f32],
    stops: &[u32],
    centres: &mut [f32],
    len: usize,
    clusters: usize,
    dimensions: usize,
    iteration: u32,
) {
    if ABSOLUTE_POS < len && iteration < stops[min(ABSOLUTE_POS, len - 1) / (clusters * dimensions)] {
        let row = ABSOLUTE_POS / dimensions * (dimensions + 1);
        centres[ABSOLUTE_POS] += totals[row + ABSOLUTE_POS % dimensions] / max(totals[row + dimensions], 1.0);
    }
}

/// The clusters of a batch, on its device.
pub(crate) struct Fit {
    /// `[set, cluster, dimension]`.
    pub centres: Buffer<f32, 3>,
    pub labels: Buffer<u32, 1>,
    progress: Progress,
}

impl Fit {
    fn label(&mut self, batch: &Batch, iteration: u32) -> Result<()> {
        let clusters = self.centres.shape()[1];
        // SAFETY: the tiles lie within the points, and the centres are staged in parts that fit.
        unsafe {
            launch!(
                unchecked batch.queue, kmeans_label, batch.cubes(batch.tile_count), batch.vector_size(), batch.tiles()?,
                batch.points, &self.centres, &self.progress.stops, &mut self.labels, &mut self.progress.scores,
                clusters, iteration, batch.shape
            )
        }
    }

    fn move_centres(&mut self, batch: &Batch, iteration: u32) -> Result<()> {
        let [_, clusters, dimensions] = self.centres.shape();
        let columns = dimensions + 1;
        let at_once = clusters.min(SUMS / columns);
        let stripes = (batch.shape.units / columns).clamp(1, SUMS / (at_once * columns));
        let progress = &mut self.progress;
        let grid = batch.cubes(batch.tile_count * clusters.div_ceil(at_once));
        // SAFETY: each label is a cluster, and `stripes` sums of `at_once` clusters fit in shared memory.
        unsafe {
            launch!(
                unchecked batch.queue, kmeans_sum_tiles, grid, batch.tiles()?, batch.points, &self.centres,
                &self.labels, &progress.stops, &mut progress.partial, clusters, dimensions, at_once, stripes, iteration
            )?;
        }
        progress.add_tiles(batch, iteration)?;
        let len = self.centres.len();
        launch!(
            batch.queue,
            kmeans_move_centres,
            batch.queue.elementwise(len),
            &progress.totals,
            &progress.stops,
            &mut self.centres,
            len,
            clusters,
            dimensions,
            iteration
        )
    }

    /// Downloads all but the labels.
    pub(super) fn finish(self, batch: &Batch) -> Result<ResidentClusters> {
        let centres = self.centres.to_vec()?;
        let mut scores = self.progress.scores.to_vec()?.into_iter().map(f64::from);
        let sets = batch.sets.iter().zip(centres.chunks(centres.len() / batch.sets.len()));
        let summaries = sets.zip(self.progress.endings()?).map(|((set, centres), ending)| {
            Summary::new(centres.to_vec(), scores.by_ref().take(set.len().div_ceil(TILE)).sum(), ending)
        });
        Ok(ResidentClusters { sets: summaries.collect(), labels: self.labels })
    }
}

/// It starts from the `centres` of each set, or else from seeds.
pub(crate) fn fit(batch: &Batch, centres: Option<&[f32]>, options: &Options) -> Result<Fit> {
    let shape = [batch.sets.len(), options.clusters, batch.shape.dimensions];
    let mut fit = Fit {
        centres: match centres {
            Some(centres) => Buffer::from_slice(batch.device(), shape, centres)?,
            None => seeds(batch, options)?,
        },
        labels: Buffer::empty(batch.device(), [batch.len()])?,
        progress: Progress::new(batch, 1, options.clusters * (batch.shape.dimensions + 1), options.stop())?,
    };
    let mut iteration = 0;
    while fit.progress.goes_on(iteration)? {
        fit.label(batch, iteration)?;
        fit.move_centres(batch, iteration)?;
        iteration += 1;
    }
    // Every set takes part in iteration 0.
    fit.label(batch, 0)?;
    Ok(fit)
}
