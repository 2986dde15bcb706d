//! Expectation and maximisation on a device, in four launches: densities, moments by tile, their sums, and the new
//! components.

use spikecube_core::{
    Buffer, Result,
    interop::{cube_sum, cubecl, cubecl::prelude::*, launch, lend},
};

use super::{
    Covariance, FARTHEST, LEAST_COUNT, LEAST_VARIANCE, Layout, Mixture, NEGLIGIBLE, Options, RIDGE, ResidentScores,
    elementary::{logarithm_of, share_of},
    mixture::VECTOR,
    singular,
};
use crate::{
    batch::{
        FAR,
        kernel::{Batch, Progress, STAGED, Shape, Tiles, load_run, stage},
    },
    kmeans,
};

/// The units that share one tile's moments, where there are fewer components than this.
const LEAST_LANES: usize = 32;
/// The points whose densities under one component lie side by side: 32 bytes, the least that a GPU's cache moves. So
/// loads and stores are whole whether neighbouring units have neighbouring points or neighbouring components.
const GROUP: usize = 8;
/// The points that a unit looks through for those that its component has a share of: the bits of a word.
const SCAN: usize = 32;
const ALL_MARKS: u32 = u32::MAX;
/// Half the logarithm of 2π.
const HALF_LOG_TAU: f32 = 0.918_938_5;

/// The moments of a component: its count, the first moments, and the second ones row by row up to the diagonal.
fn moment_count(layout: Layout) -> usize {
    second_moment(layout, layout.dimensions - 1, layout.dimensions - 1) + 1
}

fn second_moment(layout: Layout, row: usize, column: usize) -> usize {
    1 + layout.whitening(row, column)
}

/// Where a density lies in `densities[group of points, component, point of the group]`.
#[cube]
fn density_at(point: usize, component: usize, components: usize) -> usize {
    (point / GROUP * components + component) * GROUP + point % GROUP
}

/// One unit gives one point wholly to its label.
#[cube(launch)]
fn gmm_start(labels: &[u32], densities: &mut [f32], len: usize, components: usize) {
    if ABSOLUTE_POS < len {
        for component in 0..components {
            let density = select(labels[ABSOLUTE_POS] as usize == component, 0.0f32, -FAR);
            densities[density_at(ABSOLUTE_POS, component, components)] = density;
        }
    }
}

/// One cube gives each point of one tile its label and its log density, `mixed`, whose sum goes to `scores[tile]`.
///
/// The components' own weighted log densities go to `densities`, which has room for `kept` points: all or none.
#[cube(launch_unchecked)]
fn gmm_densities<N: Size, V: Size>(
    tiles: &Tiles,
    points: &[Vector<f32, N>],
    packed: &[Vector<f32, V>],
    stops: &[u32],
    densities: &mut [f32],
    mixed: &mut [f32],
    labels: &mut [u32],
    scores: &mut [f32],
    components: usize,
    kept: usize,
    iteration: u32,
    #[comptime] shape: Shape,
    #[comptime] layout: Layout,
) {
    let width = V::value();
    let size = comptime![layout.size() / width];
    let at_once = comptime![STAGED / layout.size()];
    let mut staged = Shared::<[Vector<f32, V>]>::new_slice(comptime![at_once * size]);
    let mut scratch = Shared::<[f32]>::new_slice(shape.units);
    let set = tiles.set(min(CUBE_POS, tiles.count - 1));
    if CUBE_POS < tiles.count && iteration < stops[set] {
        let end = tiles.end_point(CUBE_POS);
        let mut score = 0.0f32;
        for from in range_stepped(tiles.first_point(CUBE_POS), end, comptime![shape.run * shape.units]) {
            let first = from + UNIT_POS as usize;
            let own = load_run::<N>(points, first, end, shape);
            let mut greatest = Array::<f32>::new(shape.run);
            let mut sums = Array::<f32>::new(shape.run);
            let mut likeliest = Array::<u32>::new(shape.run);
            #[unroll]
            for at in 0..shape.run {
                greatest[at] = -FAR;
                sums[at] = 0.0;
                likeliest[at] = 0u32;
            }
            for lowest in range_stepped(0usize, components, at_once) {
                let count = min(components - lowest, at_once);
                stage::<Vector<f32, V>>(packed, (set * components + lowest) * size, count * size, &mut staged);
                for component in 0..count {
                    let squared = mahalanobis::<V>(&own, &staged, component * size, shape, layout);
                    let log_peak = entry::<V>(&staged, component * size, comptime![layout.log_peak()]);
                    #[unroll]
                    for at in 0..shape.run {
                        let point = first + comptime![at * shape.units];
                        let density = log_peak - 0.5 * min(squared[at], FARTHEST);
                        if point < min(end, kept) {
                            densities[density_at(point, lowest + component, components)] = density;
                        }
                        // `sums` is the sum of the densities so far over the greatest of them.
                        let leads = density > greatest[at];
                        let ratio = share_of(min(density - greatest[at], greatest[at] - density));
                        sums[at] = select(leads, sums[at] * ratio + 1.0, sums[at] + ratio);
                        likeliest[at] = select(leads, (lowest + component) as u32, likeliest[at]);
                        greatest[at] = max(density, greatest[at]);
                    }
                }
            }
            #[unroll]
            for at in 0..shape.run {
                let point = first + comptime![at * shape.units];
                if point < end {
                    let density = greatest[at] + logarithm_of(sums[at]);
                    mixed[point] = density;
                    labels[point] = likeliest[at];
                    score += density;
                }
            }
        }
        let total = cube_sum::<f32>(score, &mut scratch, shape.units);
        if UNIT_POS == 0 {
            scores[CUBE_POS] = total;
        }
    }
}

/// One number of the component that starts at `staged[first]`. Neighbouring numbers share a load.
#[cube]
fn entry<V: Size>(staged: &[Vector<f32, V>], first: usize, #[comptime] at: usize) -> f32 {
    let width = V::value();
    let some = staged[first + comptime![at / width]];
    some.extract(comptime![at % width])
}

/// The squared Mahalanobis distance of each of a unit's points from the component that starts at `staged[first]`.
#[cube]
fn mahalanobis<V: Size>(
    own: &Array<f32>,
    staged: &[Vector<f32, V>],
    first: usize,
    #[comptime] shape: Shape,
    #[comptime] layout: Layout,
) -> Array<f32> {
    let mut offsets = Array::<f32>::new(comptime![shape.run * shape.dimensions]);
    let mut whitened = Array::<f32>::new(shape.run);
    let mut squared = Array::<f32>::new(shape.run);
    #[unroll]
    for at in 0..shape.run {
        squared[at] = 0.0;
    }
    #[unroll]
    for row in 0..shape.dimensions {
        let mean = entry::<V>(staged, first, comptime![row]);
        #[unroll]
        for at in 0..shape.run {
            offsets[comptime![at * shape.dimensions + row]] = own[comptime![at * shape.dimensions + row]] - mean;
            whitened[at] = 0.0;
        }
        #[unroll]
        for column in comptime![layout.first_column(row)]..comptime![row + 1] {
            let weight = entry::<V>(staged, first, comptime![layout.whitening(row, column)]);
            #[unroll]
            for at in 0..shape.run {
                whitened[at] = fma(weight, offsets[comptime![at * shape.dimensions + column]], whitened[at]);
            }
        }
        #[unroll]
        for at in 0..shape.run {
            squared[at] = fma(whitened[at], whitened[at], squared[at]);
        }
    }
    squared
}

/// One unit sums in registers one component's moments about its mean, over one of a tile's `stripes` stretches, into
/// `partial[tile, stripe, moment, component]`. The vectors are `densities` and `mixed` too.
///
/// Most shares are 0, but seldom for all the units of a plane at one point. So each first marks its own points among the
/// next [`SCAN`], and then all work through their marks together.
#[cube(launch_unchecked)]
fn gmm_sum_moments<N: Size, V: Size>(
    tiles: &Tiles,
    points: &[Vector<f32, N>],
    means: &[f32],
    densities: &[f32],
    mixed: &[f32],
    density_vectors: &[Vector<f32, V>],
    mixed_vectors: &[Vector<f32, V>],
    stops: &[u32],
    partial: &mut [f32],
    components: usize,
    stripes: usize,
    iteration: u32,
    #[comptime] shape: Shape,
    #[comptime] layout: Layout,
) {
    let dimensions = comptime![layout.dimensions];
    let count = comptime![moment_count(layout)];
    let width = V::value();
    let component = ABSOLUTE_POS % components;
    let stripe = ABSOLUTE_POS / components;
    let tile = stripe / stripes;
    let set = tiles.set(min(tile, tiles.count - 1));
    if tile < tiles.count && iteration < stops[set] {
        let mut moments = Array::<f32>::new(count);
        let mut mean = Array::<f32>::new(dimensions);
        let mut offsets = Array::<f32>::new(dimensions);
        #[unroll]
        for moment in 0..count {
            moments[moment] = 0.0;
        }
        #[unroll]
        for row in 0..dimensions {
            mean[row] = means[(set * components + component) * dimensions + row];
        }
        let stretch = (tiles.end_point(tile) - tiles.first_point(tile)).div_ceil(stripes);
        let start = tiles.first_point(tile) + stripe % stripes * stretch;
        let end = min(start + stretch, tiles.end_point(tile));
        for first in range_stepped(start / GROUP * GROUP, select(start < end, end, 0usize), SCAN) {
            let mut marks = 0u32;
            #[unroll]
            for group in 0..comptime![SCAN / GROUP] {
                let place = min(first / GROUP + group, (end - 1) / GROUP);
                #[unroll]
                for vector in 0..comptime![GROUP / width] {
                    let own = density_vectors[(place * components + component) * comptime![GROUP / width] + vector];
                    let logarithms = own - mixed_vectors[place * comptime![GROUP / width] + vector];
                    #[unroll]
                    for part in 0..width {
                        let bit = comptime![1u32 << (group * GROUP + vector * width + part)];
                        marks |= select(logarithms.extract(part) >= NEGLIGIBLE, bit, 0u32);
                    }
                }
            }
            // Whole groups were read, with points before `start` and from `end` on.
            marks &= ALL_MARKS << (max(start, first) - first) as u32;
            marks &= ALL_MARKS >> (max(first + SCAN, end) - end) as u32;
            while marks != 0 {
                let point = first + marks.trailing_zeros() as usize;
                let own = load_run::<N>(points, point, end, shape);
                let share = share_of(densities[density_at(point, component, components)] - mixed[point]);
                moments[0] += share;
                #[unroll]
                for row in 0..dimensions {
                    offsets[row] = own[row] - mean[row];
                    let weighted = share * offsets[row];
                    moments[comptime![1 + row]] += weighted;
                    #[unroll]
                    for column in comptime![layout.first_column(row)]..comptime![row + 1] {
                        let moment = comptime![second_moment(layout, row, column)];
                        moments[moment] = fma(weighted, offsets[column], moments[moment]);
                    }
                }
                marks &= marks - 1;
            }
        }
        #[unroll]
        for moment in 0..count {
            partial[(stripe * count + moment) * components + component] = moments[moment];
        }
    }
}

/// The sizes of a fit, and its `totals[set, moment, component]`.
#[derive(CubeLaunch, CubeType)]
struct Moments {
    totals: Box<[f32]>,
    components: usize,
    dimensions: usize,
    each: usize,
}

#[cube]
impl Moments {
    fn get(&self, set: usize, moment: usize, component: usize) -> f32 {
        self.totals[(set * self.each + moment) * self.components + component]
    }

    fn count(&self, set: usize, component: usize) -> f32 {
        self.get(set, 0usize, component) + LEAST_COUNT
    }

    /// How far the mean moves.
    fn shift(&self, set: usize, component: usize, dimension: usize) -> f32 {
        self.get(set, 1 + dimension, component) / self.count(set, component)
    }
}

/// The entry at `row` and `column`, which is not above it, of a component's covariance. `tied` is 0 or 1.
#[cube]
fn covariance_of(
    moments: &Moments,
    matrix: usize,
    row: usize,
    column: usize,
    tied: u32,
    #[comptime] layout: Layout,
) -> f32 {
    let set = matrix / moments.components;
    let moment = 1 + whitening_at(row, column, layout);
    let first = select(tied == 1, 0usize, matrix % moments.components);
    let mut scatter = 0.0f32;
    let mut count = 0.0f32;
    for component in first..select(tied == 1, moments.components, first + 1) {
        let second = moments.get(set, moment, component);
        let moved = moments.shift(set, component, row) * moments.get(set, 1 + column, component);
        scatter += second - moved + select(row == column, second * RIDGE, 0.0);
        count += moments.count(set, component);
    }
    select(is_stored(row, column, layout), scatter / count, 0.0)
}

/// [`Layout::whitening`], at run time.
#[cube]
fn whitening_at(row: usize, column: usize, #[comptime] layout: Layout) -> usize {
    column + layout.dimensions + row * (row + 1) / 2 * comptime![usize::from(!layout.diagonal)]
}

/// Whether an entry can be other than 0.
#[cube]
fn is_stored(row: usize, column: usize, #[comptime] layout: Layout) -> bool {
    column <= row && column >= row * comptime![usize::from(layout.diagonal)]
}

/// One cube renews one component from its moments: its mean, `covariances[set, component, row, column]` and what is
/// `packed`. If the covariance is singular, it marks `failed[set]`.
#[cube(launch)]
fn gmm_renew_components(
    tiles: &Tiles,
    moments: &Moments,
    stops: &[u32],
    means: &mut [f32],
    covariances: &mut [f32],
    packed: &mut [f32],
    failed: &mut [u32],
    tied: u32,
    regularisation: f32,
    iteration: u32,
    #[comptime] layout: Layout,
) {
    let dimensions = moments.dimensions;
    let mut covariance = Shared::<[f32]>::new_slice(comptime![layout.dimensions.pow(2)]);
    let mut whitening = Shared::<[f32]>::new_slice(comptime![layout.dimensions.pow(2)]);
    let mut factor = Shared::<[f32]>::new_slice(layout.dimensions);
    let unit = UNIT_POS as usize;
    let units = CUBE_DIM as usize;
    let set = CUBE_POS / moments.components;
    if set < tiles.sets && iteration < stops[min(set, tiles.sets - 1)] {
        let component = CUBE_POS % moments.components;
        let first = CUBE_POS * comptime![layout.size()];
        for at in range_stepped(unit, dimensions * dimensions, units) {
            let row = max(at / dimensions, at % dimensions);
            let column = min(at / dimensions, at % dimensions);
            let added = select(row == column, regularisation, 0.0);
            let value = covariance_of(moments, CUBE_POS, row, column, tied, layout) + added;
            covariance[at] = value;
            covariances[CUBE_POS * dimensions * dimensions + at] = value;
        }
        for row in range_stepped(unit, dimensions, units) {
            let mean = means[CUBE_POS * dimensions + row] + moments.shift(set, component, row);
            means[CUBE_POS * dimensions + row] = mean;
            packed[first + row] = mean;
        }
        let weight = moments.count(set, component) / f32::cast_from(tiles.points_in(set));
        let mut log_peak = logarithm_of(weight);
        sync_cube();
        for row in 0..dimensions {
            // One row of the Cholesky factor follows from the rows of its inverse above, and gives the next of those.
            let above = row * comptime![usize::from(!layout.diagonal)];
            for column in range_stepped(unit, above, units) {
                let mut sum = 0.0f32;
                for at in 0..column + 1 {
                    sum += whitening[column * dimensions + at] * covariance[row * dimensions + at];
                }
                factor[column] = sum;
            }
            sync_cube();
            let mut variance = covariance[row * dimensions + row];
            for column in 0..above {
                variance -= factor[column] * factor[column];
            }
            if variance <= LEAST_VARIANCE {
                failed[set] = 1u32;
                variance = 1.0;
            }
            let scale = 1.0 / variance.sqrt();
            for column in range_stepped(unit, row + 1, units) {
                let mut sum = select(column == row, 1.0f32, 0.0f32);
                for at in column..above {
                    sum -= factor[at] * whitening[at * dimensions + column];
                }
                whitening[row * dimensions + column] = sum * scale;
                if is_stored(row, column, layout) {
                    packed[first + whitening_at(row, column, layout)] = sum * scale;
                }
            }
            log_peak -= 0.5 * logarithm_of(variance) + HALF_LOG_TAU;
            sync_cube();
        }
        if unit == 0 {
            packed[first + comptime![layout.log_peak()]] = log_peak;
            packed[first + comptime![layout.weight()]] = weight;
        }
    }
}

/// The mixtures of a batch, and what they say of its points.
struct Expectation {
    layout: Layout,
    /// `[set, component, ..]`, as the layout says.
    packed: Buffer<f32, 3>,
    /// As [`density_at`] says, with no points if only scores are wanted.
    densities: Buffer<f32, 3>,
    mixed: Buffer<f32, 1>,
    labels: Buffer<u32, 1>,
}

impl Expectation {
    fn renew(
        &mut self,
        batch: &Batch,
        stops: &Buffer<u32, 1>,
        scores: &mut Buffer<f32, 1>,
        iteration: u32,
    ) -> Result<()> {
        let [groups, components, _] = self.densities.shape();
        // SAFETY: the tiles lie within the points, and the components are staged in parts that fit.
        unsafe {
            launch!(
                unchecked batch.queue, gmm_densities, batch.cubes(batch.tile_count), batch.vector_size(),
                batch.queue.vector_size::<f32>(VECTOR), batch.tiles()?,
                batch.points, &self.packed, stops, &mut self.densities, &mut self.mixed, &mut self.labels, scores,
                components, groups * GROUP, iteration, batch.shape, self.layout
            )
        }
    }
}

/// A fit under way.
struct Fit {
    expectation: Expectation,
    progress: Progress,
    means: Buffer<f32, 3>,
    covariances: Buffer<f32, 3>,
    failed: Buffer<u32, 1>,
}

impl Fit {
    fn start(batch: &Batch, options: &Options) -> Result<Self> {
        let device = batch.device();
        let sets = batch.sets.len();
        let len = batch.len();
        let components = options.components;
        let layout = options.layout(batch.shape.dimensions);
        let mut densities = Buffer::<f32, 3>::empty(device, [len.div_ceil(GROUP), components, GROUP])?;
        let kmeans::kernel::Fit { centres, labels, .. } = kmeans::kernel::fit(batch, None, &options.start())?;
        launch!(batch.queue, gmm_start, batch.queue.elementwise(len), &labels, &mut densities, len, components)?;
        let packed = Buffer::zeros(device, [sets, components, layout.size()])?;
        let mixed = Buffer::zeros(device, [len.next_multiple_of(GROUP)])?;
        let stripes = (LEAST_LANES / components).max(1);
        Ok(Self {
            expectation: Expectation { layout, packed, densities, mixed, labels },
            progress: Progress::new(batch, stripes, moment_count(layout) * components, options.stop())?,
            means: centres,
            covariances: Buffer::empty(device, [sets, components, layout.dimensions.pow(2)])?,
            failed: Buffer::zeros(device, [sets])?,
        })
    }

    fn maximise(&mut self, batch: &Batch, options: &Options, iteration: u32) -> Result<()> {
        let queue = batch.queue;
        let Expectation { layout, ref mut packed, ref densities, ref mixed, .. } = self.expectation;
        let [sets, components, dimensions] = self.means.shape();
        let progress = &mut self.progress;
        let stripes = progress.partial.shape()[1];
        let grid = queue.elementwise(batch.tile_count * stripes * components);
        // SAFETY: the tiles lie within the points, `densities` and `mixed` hold whole groups, and each unit has its own
        // moments in `partial`.
        unsafe {
            launch!(
                unchecked queue, gmm_sum_moments, grid, batch.vector_size(), queue.vector_size::<f32>(GROUP),
                batch.tiles()?, batch.points, &self.means, densities, mixed, densities, mixed, &progress.stops,
                &mut progress.partial, components, stripes, iteration, Shape { run: 1, ..batch.shape }, layout
            )?;
        }
        progress.add_tiles(batch, iteration)?;
        let totals = lend(queue, &progress.totals)?;
        launch!(
            queue,
            gmm_renew_components,
            batch.cubes(sets * components),
            batch.tiles()?,
            MomentsLaunch { totals, components, dimensions, each: moment_count(layout) },
            &progress.stops,
            &mut self.means,
            &mut self.covariances,
            packed,
            &mut self.failed,
            u32::from(options.covariance == Covariance::Tied),
            options.regularisation,
            iteration,
            layout
        )
    }

    fn download(&self) -> Result<Vec<Mixture>> {
        if let Some(set) = self.failed.to_vec()?.iter().position(|&failed| failed != 0) {
            return Err(singular(set));
        }
        let layout = self.expectation.layout;
        let packed = self.expectation.packed.to_vec()?;
        let covariances = self.covariances.to_vec()?;
        let count = self.failed.len();
        let sets = packed.chunks(packed.len() / count).zip(covariances.chunks(covariances.len() / count));
        let mixtures = sets.zip(self.progress.endings()?).map(|((packed, covariances), ending)| Mixture {
            layout,
            packed: packed.to_vec(),
            covariances: covariances.to_vec(),
            ending,
        });
        Ok(mixtures.collect())
    }
}

pub(super) fn fit(batch: &Batch, options: &Options) -> Result<Vec<Mixture>> {
    let mut fit = Fit::start(batch, options)?;
    fit.maximise(batch, options, 0)?;
    let mut iteration = 0;
    while fit.progress.goes_on(iteration)? {
        fit.expectation.renew(batch, &fit.progress.stops, &mut fit.progress.scores, iteration)?;
        fit.maximise(batch, options, iteration)?;
        iteration += 1;
    }
    fit.download()
}

pub(super) fn score(batch: &Batch, mixtures: &[Mixture]) -> Result<ResidentScores> {
    let device = batch.device();
    let layout = mixtures[0].layout;
    let components = mixtures[0].components();
    let packed: Vec<f32> = mixtures.iter().flat_map(|mixture| &mixture.packed).copied().collect();
    let mut expectation = Expectation {
        layout,
        packed: Buffer::from_slice(device, [mixtures.len(), components, layout.size()], &packed)?,
        densities: Buffer::empty(device, [0, components, GROUP])?,
        mixed: Buffer::empty(device, [batch.len()])?,
        labels: Buffer::empty(device, [batch.len()])?,
    };
    expectation.renew(batch, &batch.running()?, &mut Buffer::empty(device, [batch.tile_count])?, 0)?;
    Ok(ResidentScores { labels: expectation.labels, log_densities: expectation.mixed })
}
