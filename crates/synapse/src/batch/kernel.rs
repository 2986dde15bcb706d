//! Sets of points on a device, the sums over their tiles, and the loop of iterations.

use std::ops::{Range, RangeInclusive};

use spikecube_core::{
    Buffer, Device, Result,
    interop::{Grid, Queue, cube_sum, cubecl, cubecl::prelude::*, launch, lend},
};

use super::{Ending, Stop, TILE};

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
/// The bits of an `f32` but its sign. As integers, absolute values keep their order, and infinity and NaN lie above all.
const UNSIGNED: u32 = 0x7fff_ffff;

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
///
/// Neighbouring units read rows apart, so that a load costs as much whatever its width: it is as wide as it can be.
#[cube]
pub(crate) fn load_run<N: Size>(
    points: &[Vector<f32, N>],
    first: usize,
    end: usize,
    #[comptime] shape: Shape,
) -> Array<f32> {
    let width = N::value();
    let vectors = comptime![shape.dimensions / width];
    let mut own = Array::<f32>::new(comptime![shape.run * shape.dimensions]);
    #[unroll]
    for at in 0..shape.run {
        let row = min(first + comptime![at * shape.units], end - 1) * vectors;
        #[unroll]
        for vector in 0..vectors {
            let some = points[row + vector];
            #[unroll]
            for part in 0..width {
                own[comptime![at * shape.dimensions + vector * width + part]] = some.extract(part);
            }
        }
    }
    own
}

/// The whole cube copies `len` of `values`, from `first` on, to shared memory. It syncs before and after.
#[cube]
pub(crate) fn stage<T: CubePrimitive>(values: &[T], first: usize, len: usize, staged: &mut [T]) {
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

/// One cube finds the least and the greatest size of one tile's rows, as the bits of an `f32`, into `sizes[tile, 2]`.
///
/// A row's size is its largest absolute coordinate. Rows of zeros have no part in the least.
#[cube(launch)]
fn batch_row_sizes<N: Size>(tiles: &Tiles, points: &[Vector<f32, N>], sizes: &mut [u32], #[comptime] shape: Shape) {
    let mut each_least = Shared::<[u32]>::new_slice(shape.units);
    let mut each_most = Shared::<[u32]>::new_slice(shape.units);
    if CUBE_POS < tiles.count {
        let end = tiles.end_point(CUBE_POS);
        let mut least = UNSIGNED.runtime();
        let mut most = 0u32;
        for point in range_stepped(tiles.first_point(CUBE_POS) + UNIT_POS as usize, end, shape.units) {
            let own = load_run::<N>(points, point, end, shape);
            let mut size = 0u32;
            #[unroll]
            for dimension in 0..shape.dimensions {
                size = max(size, u32::reinterpret(own[dimension]) & UNSIGNED);
            }
            least = select(size == 0, least, min(least, size));
            most = max(most, size);
        }
        each_least[UNIT_POS as usize] = least;
        each_most[UNIT_POS as usize] = most;
        sync_cube();
        if UNIT_POS == 0 {
            for unit in 0..shape.units {
                least = min(least, each_least[unit]);
                most = max(most, each_most[unit]);
            }
            sizes[2 * CUBE_POS] = least;
            sizes[2 * CUBE_POS + 1] = most;
        }
    }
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
    /// Point after point, whatever its shape.
    pub points: &'a Buffer<f32, 2>,
    /// Each set's points.
    pub sets: &'a [Range<usize>],
    pub tile_count: usize,
    pub shape: Shape,
    words: Buffer<u32, 1>,
}

impl<'a> Batch<'a> {
    /// The `sets` follow each other from 0, lie within `points`, and are not all empty.
    pub(super) fn new(
        queue: &'a Queue,
        points: &'a Buffer<f32, 2>,
        dimensions: usize,
        sets: &'a [Range<usize>],
    ) -> Result<Self> {
        let mut words = vec![0];
        let mut tiles = Vec::new();
        for (at, set) in sets.iter().enumerate() {
            for first in set.clone().step_by(TILE) {
                tiles.push([at, first, set.end.min(first + TILE)].map(|word| word as u32));
            }
            words.push(tiles.len() as u32);
        }
        words.extend(tiles.as_flattened());
        let run = (REGISTERS / dimensions).clamp(1, LONGEST_RUN);
        Ok(Self {
            queue,
            points,
            sets,
            tile_count: tiles.len(),
            shape: Shape { dimensions, run, units: queue.tiles(1, UNITS).units() },
            words: Buffer::from_slice(points.device(), [words.len()], &words)?,
        })
    }

    /// What [`batch_row_sizes`] says of each set. It waits for the device.
    pub(super) fn row_sizes(&self) -> Result<Vec<RangeInclusive<f64>>> {
        let mut sizes = Buffer::<u32, 2>::empty(self.device(), [self.tile_count, 2])?;
        let grid = self.cubes(self.tile_count);
        let shape = Shape { run: 1, ..self.shape };
        launch!(self.queue, batch_row_sizes, grid, self.vector_size(), self.tiles()?, self.points, &mut sizes, shape)?;
        let sizes = sizes.to_vec()?;
        let mut tiles = sizes.chunks(2);
        let of_set = |set: &Range<usize>| {
            let own = tiles.by_ref().take(set.len().div_ceil(TILE));
            let (least, most) =
                own.fold((f32::MAX.to_bits(), 0), |(least, most), tile| (tile[0].min(least), tile[1].max(most)));
            f64::from(f32::from_bits(least))..=f64::from(f32::from_bits(most))
        };
        Ok(self.sets.iter().map(of_set).collect())
    }

    pub(crate) fn device(&self) -> &Device {
        self.points.device()
    }

    pub(crate) fn len(&self) -> usize {
        self.sets.last().map_or(0, |set| set.end)
    }

    /// The size of the vectors that [`load_run`] takes the points as.
    pub(crate) fn vector_size(&self) -> usize {
        self.queue.vector_size::<f32>(self.shape.dimensions)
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
