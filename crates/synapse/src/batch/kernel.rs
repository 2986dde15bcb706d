//! Sets of points on a device, the sums over their tiles, and the loop of iterations.

use std::ops::Range;

use rayon::prelude::*;
use spikecube_core::{
    Buffer, Device, Result, Staging,
    interop::{Grid, Queue, cube_sum, cubecl, cubecl::prelude::*, launch, lend},
};

use super::{Ending, Stop, TILE};
use crate::knn::Points;

/// The units of a cube.
const UNITS: usize = 128;
/// The coordinates that a unit keeps in registers, and the most points that they may be of.
const REGISTERS: usize = 64;
const LONGEST_RUN: usize = 4;
/// The values of centres or components in shared memory at once: 16 KiB.
pub(crate) const STAGED: usize = 4096;
/// One cube adds this many columns, each in this many interleaved stripes of rows.
const COLUMNS: usize = 8;
const STRIPES: usize = 16;
/// The iterations between two looks at whether every set has ended. An ended set's cubes return at once.
const LOOK_EVERY: usize = 16;
/// The stop of a set that has not ended.
const RUNNING: u32 = u32::MAX;

/// Where each set and tile lies. The words are each set's first tile, the count of tiles, then `[set, first, end]`.
#[derive(CubeLaunch, CubeType)]
pub(crate) struct Tiles {
    pub words: Box<[u32]>,
    pub sets: usize,
    pub count: usize,
}

#[cube]
impl Tiles {
    pub(crate) fn first_tile(&self, set: usize) -> usize {
        self.words[set] as usize
    }

    pub(crate) fn end_tile(&self, set: usize) -> usize {
        self.words[set + 1] as usize
    }

    pub(crate) fn set(&self, tile: usize) -> usize {
        self.words[self.sets + 1 + 3 * tile] as usize
    }

    pub(crate) fn first_point(&self, tile: usize) -> usize {
        self.words[self.sets + 2 + 3 * tile] as usize
    }

    pub(crate) fn end_point(&self, tile: usize) -> usize {
        self.words[self.sets + 3 + 3 * tile] as usize
    }

    pub(crate) fn points_in(&self, set: usize) -> usize {
        self.end_point(self.end_tile(set) - 1) - self.first_point(self.first_tile(set))
    }
}

/// What a kernel over points is compiled for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub dimensions: usize,
    /// The points that a unit holds at once, so that each load from shared memory serves several.
    pub run: usize,
    pub units: usize,
}

/// `[run, dimension]`: every `units`-th point from `first`. Past `end`, the last point repeats.
#[cube]
pub(crate) fn load_run(points: &[f32], first: usize, end: usize, #[comptime] shape: Shape) -> Array<f32> {
    let mut own = Array::<f32>::new(comptime![shape.run * shape.dimensions]);
    #[unroll]
    for at in 0..shape.run {
        let row = min(first + comptime![at * shape.units], end - 1) * shape.dimensions;
        #[unroll]
        for dimension in 0..shape.dimensions {
            own[comptime![at * shape.dimensions + dimension]] = points[row + dimension];
        }
    }
    own
}

/// The whole cube copies `len` of `values`, from `first` on, to shared memory. It syncs before and after.
#[cube]
pub(crate) fn stage(values: &[f32], first: usize, len: usize, staged: &mut [f32]) {
    sync_cube();
    for at in range_stepped(UNIT_POS as usize, len, CUBE_DIM as usize) {
        staged[at] = values[first + at];
    }
    sync_cube();
}

/// The sum of `values[first..end]`, to every unit of the cube.
#[cube]
pub(crate) fn sum_range(
    values: &[f32],
    first: usize,
    end: usize,
    scratch: &mut [f32],
    #[comptime] units: usize,
) -> f32 {
    let mut sum = 0.0f32;
    for at in range_stepped(first + UNIT_POS as usize, end, units) {
        sum += values[at];
    }
    cube_sum::<f32>(sum, scratch, units)
}

/// One cube adds [`COLUMNS`] columns of one set's `partial[tile, row, column]` into `totals[set, column]`.
///
/// One more cube for each set adds its `scores[tile]`. If they have changed by no more than `share` of their sum plus
/// `amount` for each point, it makes this iteration the set's last; with a negative `amount`, none is.
#[cube(launch)]
fn batch_add_tiles(
    tiles: &Tiles,
    partial: &[f32],
    scores: &[f32],
    totals: &mut [f32],
    previous: &mut [f32],
    stops: &mut [u32],
    rows: usize,
    width: usize,
    iteration: u32,
    share: f32,
    amount: f32,
    #[comptime] units: usize,
) {
    let mut sums = Shared::<[f32]>::new_slice(comptime![units.max(COLUMNS * STRIPES)]);
    let groups = width.div_ceil(COLUMNS);
    let set = CUBE_POS / (groups + 1);
    let group = CUBE_POS % (groups + 1);
    if set < tiles.sets {
        let first = tiles.first_tile(set);
        let end = tiles.end_tile(set);
        if group < groups {
            let end_row = select(iteration < stops[set], end, first) * rows;
            for lane in range_stepped(UNIT_POS as usize, comptime![COLUMNS * STRIPES], units) {
                let column = min(group * COLUMNS + lane % COLUMNS, width - 1);
                let mut sum = 0.0f32;
                for row in range_stepped(first * rows + lane / COLUMNS, end_row, STRIPES) {
                    sum += partial[row * width + column];
                }
                sums[lane] = sum;
            }
            sync_cube();
            for column in range_stepped(UNIT_POS as usize, min(COLUMNS, width - group * COLUMNS), units) {
                let mut sum = 0.0f32;
                for stripe in 0..STRIPES {
                    sum += sums[stripe * COLUMNS + column];
                }
                totals[set * width + group * COLUMNS + column] = sum;
            }
        } else if amount >= 0.0 {
            let score = sum_range(scores, first, end, &mut sums, units);
            if UNIT_POS == 0 && iteration < stops[set] {
                let allowed = share * score + amount * f32::cast_from(tiles.points_in(set));
                if iteration > 0 && max(score - previous[set], previous[set] - score) <= allowed {
                    stops[set] = iteration + 1;
                }
                previous[set] = score;
            }
        }
    }
}

/// Sets of one number of dimensions, end to end on a device.
pub(crate) struct Batch<'a> {
    pub queue: &'a Queue,
    pub points: Buffer<f32, 2>,
    /// Each set's rows of `points`.
    pub sets: Vec<Range<usize>>,
    pub tile_count: usize,
    pub shape: Shape,
    words: Buffer<u32, 1>,
}

impl<'a> Batch<'a> {
    /// Uploads one or more sets.
    pub(crate) fn new(device: &Device, queue: &'a Queue, sets: &[Points<f32>]) -> Result<Self> {
        let dimensions = sets[0].dimensions();
        let mut staging = Staging::<f32, 2>::new(device, [sets.iter().map(Points::len).sum(), dimensions])?;
        let mut free = staging.as_mut_slice();
        let mut copies = Vec::new();
        let mut ranges: Vec<Range<usize>> = Vec::new();
        let mut words = vec![0];
        let mut tiles = Vec::new();
        for (at, set) in sets.iter().enumerate() {
            let start = ranges.last().map_or(0, |range| range.end);
            let end = start + set.len();
            for first in (start..end).step_by(TILE) {
                tiles.push([at, first, end.min(first + TILE)].map(|word| word as u32));
            }
            for part in set.parts(TILE) {
                let (place, rest) = free.split_at_mut(part.len() * dimensions);
                copies.push((place, part));
                free = rest;
            }
            words.push(tiles.len() as u32);
            ranges.push(start..end);
        }
        copies.par_iter_mut().for_each(|(place, part)| place.copy_from_slice(&part.values_as::<f32>()));
        words.extend(tiles.as_flattened());
        let run = (REGISTERS / dimensions).clamp(1, LONGEST_RUN);
        Ok(Self {
            queue,
            points: staging.upload()?,
            sets: ranges,
            tile_count: tiles.len(),
            shape: Shape { dimensions, run, units: queue.tiles(1, UNITS).units() },
            words: Buffer::from_slice(device, [words.len()], &words)?,
        })
    }

    pub(crate) fn device(&self) -> &Device {
        self.points.device()
    }

    pub(crate) fn len(&self) -> usize {
        self.points.shape()[0]
    }

    pub(crate) fn tiles(&self) -> Result<TilesLaunch> {
        Ok(TilesLaunch { words: lend(self.queue, &self.words)?, sets: self.sets.len(), count: self.tile_count })
    }

    /// `count` cubes of [`Shape::units`].
    pub(crate) fn cubes(&self, count: usize) -> Grid {
        self.queue.tiles(count, UNITS)
    }

    /// Stops with which no set has ended.
    pub(crate) fn running(&self) -> Result<Buffer<u32, 1>> {
        Buffer::from_slice(self.device(), [self.sets.len()], &vec![RUNNING; self.sets.len()])
    }
}

/// The sums of a fit, and how far each set has come.
pub(crate) struct Progress {
    /// `[tile, row, column]`, and their sums as `[set, column]`.
    pub partial: Buffer<f32, 3>,
    pub totals: Buffer<f32, 2>,
    /// Each tile's part of its set's score.
    pub scores: Buffer<f32, 1>,
    /// A set takes part in the iterations, counted from 0, that are below its stop.
    pub stops: Buffer<u32, 1>,
    previous: Buffer<f32, 1>,
    stop: Stop,
}

impl Progress {
    pub(crate) fn new(batch: &Batch, rows: usize, width: usize, stop: Stop) -> Result<Self> {
        let device = batch.device();
        Ok(Self {
            partial: Buffer::empty(device, [batch.tile_count, rows, width])?,
            totals: Buffer::empty(device, [batch.sets.len(), width])?,
            scores: Buffer::zeros(device, [batch.tile_count])?,
            stops: batch.running()?,
            previous: Buffer::zeros(device, [batch.sets.len()])?,
            stop,
        })
    }

    /// Fills `totals`, and marks the sets for which this iteration is the last.
    pub(crate) fn add_tiles(&mut self, batch: &Batch, iteration: u32) -> Result<()> {
        let [_, rows, width] = self.partial.shape();
        let (share, amount): (f32, f32) = match self.stop {
            Stop { tolerance: 0.0, .. } => (0.0, -1.0),
            Stop { tolerance, relative: true, .. } => (tolerance, 0.0),
            Stop { tolerance, .. } => (0.0, tolerance),
        };
        launch!(
            batch.queue,
            batch_add_tiles,
            batch.cubes(batch.sets.len() * (width.div_ceil(COLUMNS) + 1)),
            batch.tiles()?,
            &self.partial,
            &self.scores,
            &mut self.totals,
            &mut self.previous,
            &mut self.stops,
            rows,
            width,
            iteration,
            share,
            amount,
            batch.shape.units
        )
    }

    /// Whether to queue this iteration. It waits for the device once in [`LOOK_EVERY`], and never with no tolerance.
    pub(crate) fn goes_on(&self, iteration: u32) -> Result<bool> {
        let done = iteration as usize;
        let looks = self.stop.tolerance > 0.0 && done > 0 && done.is_multiple_of(LOOK_EVERY);
        Ok(done < self.stop.max_iterations && (!looks || self.stops.to_vec()?.contains(&RUNNING)))
    }

    /// How each set's fit ended. It waits for the device.
    pub(crate) fn endings(&self) -> Result<Vec<Ending>> {
        let most = self.stop.max_iterations;
        let ending = |stop: u32| Ending { iterations: most.min(stop as usize), converged: stop != RUNNING };
        Ok(self.stops.to_vec()?.into_iter().map(ending).collect())
    }
}
