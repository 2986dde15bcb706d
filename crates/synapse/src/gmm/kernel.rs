//! Expectation and maximisation on a device, in five launches: densities, moments by tile, their sums, covariances and
//! their factors.

use spikecube_core::{
    Buffer, Result,
    interop::{cube_sum, cubecl, cubecl::prelude::*, launch, lend},
};

use super::{
    Covariance, FARTHEST, LEAST_COUNT, LEAST_VARIANCE, Layout, Mixture, Options, RIDGE, Scores,
    elementary::{logarithm_of, share_of},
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
/// Half the logarithm of 2π.
const HALF_LOG_TAU: f32 = 0.918_938_5;

/// The moments of a component: its count, the first moments, and the second ones row by row up to the diagonal.
fn moment_count(layout: Layout) -> usize {
    second_moment(layout, layout.dimensions - 1, layout.dimensions - 1) + 1
}

fn second_moment(layout: Layout, row: usize, column: usize) -> usize {
    1 + layout.dimensions + column + if layout.diagonal { 0 } else { row * (row + 1) / 2 }
}

/// One unit gives one point wholly to its label, in `densities[component, point]`.
#[cube(launch)]
fn gmm_start(labels: &[u32], densities: &mut [f32], len: usize, components: usize) {
    if ABSOLUTE_POS < len {
        for component in 0..components {
            densities[component * len + ABSOLUTE_POS] = select(labels[ABSOLUTE_POS] as usize == component, 0.0, -FAR);
        }
    }
}

/// One cube gives each point of one tile its label and its log density, `mixed`, whose sum goes to `scores[tile]`.
///
/// Unless `kept` is 0, the components' own weighted log densities go to `densities[component, point]`, of `kept` points.
#[cube(launch_unchecked)]
fn gmm_densities(
    tiles: &Tiles,
    points: &[f32],
    packed: &[f32],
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
    let size = comptime![layout.size()];
    let at_once = comptime![STAGED / size];
    let mut staged = Shared::<[f32]>::new_slice(STAGED);
    let mut scratch = Shared::<[f32]>::new_slice(shape.units);
    let set = tiles.set(min(CUBE_POS, tiles.count - 1));
    if CUBE_POS < tiles.count && iteration < stops[set] {
        let end = tiles.end_point(CUBE_POS);
        let mut score = 0.0f32;
        for from in range_stepped(tiles.first_point(CUBE_POS), end, comptime![shape.run * shape.units]) {
            let first = from + UNIT_POS as usize;
            let own = load_run(points, first, end, shape);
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
                stage(packed, (set * components + lowest) * size, count * size, &mut staged);
                for component in 0..count {
                    let squared = mahalanobis(&own, &staged, component * size, shape, layout);
                    let log_peak = staged[component * size + comptime![layout.log_peak()]];
                    #[unroll]
                    for at in 0..shape.run {
                        let point = first + comptime![at * shape.units];
                        let density = log_peak - 0.5 * min(squared[at], FARTHEST);
                        if point < min(end, kept) {
                            densities[(lowest + component) * kept + point] = density;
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

/// The squared Mahalanobis distance of each of a unit's points from the component that starts at `staged[first]`.
#[cube]
fn mahalanobis(
    own: &Array<f32>,
    staged: &[f32],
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
        let mean = staged[first + row];
        #[unroll]
        for at in 0..shape.run {
            offsets[comptime![at * shape.dimensions + row]] = own[comptime![at * shape.dimensions + row]] - mean;
            whitened[at] = 0.0;
        }
        #[unroll]
        for column in comptime![layout.first_column(row)]..comptime![row + 1] {
            let weight = staged[first + comptime![layout.whitening(row, column)]];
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

/// One unit sums in registers one component's moments about its mean, over every `stripes`-th point of one tile, into
/// `partial[tile, stripe, moment, component]`.
#[cube(launch_unchecked)]
fn gmm_sum_moments(
    tiles: &Tiles,
    points: &[f32],
    means: &[f32],
    densities: &[f32],
    mixed: &[f32],
    stops: &[u32],
    partial: &mut [f32],
    len: usize,
    components: usize,
    stripes: usize,
    iteration: u32,
    #[comptime] layout: Layout,
) {
    let dimensions = comptime![layout.dimensions];
    let count = comptime![moment_count(layout)];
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
        for point in range_stepped(tiles.first_point(tile) + stripe % stripes, tiles.end_point(tile), stripes) {
            let share = share_of(densities[component * len + point] - mixed[point]);
            moments[0] += share;
            #[unroll]
            for row in 0..dimensions {
                offsets[row] = points[point * dimensions + row] - mean[row];
                let weighted = share * offsets[row];
                moments[comptime![1 + row]] += weighted;
                #[unroll]
                for column in comptime![layout.first_column(row)]..comptime![row + 1] {
                    let moment = comptime![second_moment(layout, row, column)];
                    moments[moment] = fma(weighted, offsets[column], moments[moment]);
                }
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

/// One unit gives one entry of `covariances[set, component, row, column]`. `diagonal` and `tied` are 0 or 1.
#[cube(launch)]
fn gmm_covariances(
    moments: &Moments,
    stops: &[u32],
    covariances: &mut [f32],
    len: usize,
    diagonal: u32,
    tied: u32,
    regularisation: f32,
    iteration: u32,
) {
    let dimensions = moments.dimensions;
    let matrix = min(ABSOLUTE_POS, len - 1) / (dimensions * dimensions);
    let set = matrix / moments.components;
    if ABSOLUTE_POS < len && iteration < stops[set] {
        let row = max(ABSOLUTE_POS / dimensions % dimensions, ABSOLUTE_POS % dimensions);
        let column = min(ABSOLUTE_POS / dimensions % dimensions, ABSOLUTE_POS % dimensions);
        let moment = 1 + dimensions + column + select(diagonal == 1, 0usize, row * (row + 1) / 2);
        let first = select(tied == 1, 0usize, matrix % moments.components);
        let mut scatter = 0.0f32;
        let mut count = 0.0f32;
        for component in first..select(tied == 1, moments.components, first + 1) {
            let second = moments.get(set, moment, component);
            let moved = moments.shift(set, component, row) * moments.get(set, 1 + column, component);
            scatter += second - moved + select(row == column, second * RIDGE, 0.0);
            count += moments.count(set, component);
        }
        let beside = select(diagonal == 1, 0.0, scatter / count);
        covariances[ABSOLUTE_POS] = select(row == column, scatter / count + regularisation, beside);
    }
}

/// One unit moves one component's mean, and packs the component. If its covariance is singular, it marks `failed[set]`.
#[cube(launch)]
fn gmm_factor(
    tiles: &Tiles,
    moments: &Moments,
    covariances: &[f32],
    stops: &[u32],
    means: &mut [f32],
    packed: &mut [f32],
    failed: &mut [u32],
    iteration: u32,
    #[comptime] layout: Layout,
) {
    let dimensions = moments.dimensions;
    let set = ABSOLUTE_POS / moments.components;
    if set < tiles.sets && iteration < stops[min(set, tiles.sets - 1)] {
        let component = ABSOLUTE_POS % moments.components;
        let first = ABSOLUTE_POS * comptime![layout.size()];
        let weight = moments.count(set, component) / f32::cast_from(tiles.points_in(set));
        let mut log_peak = logarithm_of(weight);
        let mut whitening = Array::<f32>::new(comptime![layout.dimensions * layout.dimensions]);
        let mut factor = Array::<f32>::new(layout.dimensions);
        for row in 0..dimensions {
            // One row of the Cholesky factor follows from the rows of its inverse above, and gives the next of those.
            let entries = (ABSOLUTE_POS * dimensions + row) * dimensions;
            let mut variance = covariances[entries + row];
            for column in 0..row {
                let mut sum = 0.0f32;
                for at in 0..column + 1 {
                    sum += whitening[column * dimensions + at] * covariances[entries + at];
                }
                factor[column] = sum;
                variance -= sum * sum;
            }
            if variance <= LEAST_VARIANCE {
                failed[set] = 1u32;
                variance = 1.0;
            }
            let scale = 1.0 / variance.sqrt();
            for column in 0..dimensions {
                let mut sum = select(column == row, 1.0f32, 0.0f32);
                for at in column..row {
                    sum -= factor[at] * whitening[at * dimensions + column];
                }
                whitening[row * dimensions + column] = sum * scale;
                packed[first + (row + 1) * dimensions + column] = sum * scale;
            }
            log_peak -= 0.5 * logarithm_of(variance) + HALF_LOG_TAU;
            let mean = means[ABSOLUTE_POS * dimensions + row] + moments.shift(set, component, row);
            means[ABSOLUTE_POS * dimensions + row] = mean;
            packed[first + row] = mean;
        }
        packed[first + comptime![layout.log_peak()]] = log_peak;
        packed[first + comptime![layout.weight()]] = weight;
    }
}

/// The mixtures of a batch, and what they say of its points.
struct Expectation {
    layout: Layout,
    /// `[set, component, ..]`, as the layout says.
    packed: Buffer<f32, 3>,
    /// `[component, point]`, with no points if only scores are wanted.
    densities: Buffer<f32, 2>,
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
        let [components, kept] = self.densities.shape();
        // SAFETY: the tiles lie within the points, and the components are staged in parts that fit.
        unsafe {
            launch!(
                unchecked batch.queue, gmm_densities, batch.cubes(batch.tile_count), batch.tiles()?, &batch.points,
                &self.packed, stops, &mut self.densities, &mut self.mixed, &mut self.labels, scores, components, kept,
                iteration, batch.shape, self.layout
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
        let mut densities = Buffer::<f32, 2>::empty(device, [components, len])?;
        let kmeans::kernel::Fit { centres, labels, .. } = kmeans::kernel::fit(batch, &options.start())?;
        launch!(batch.queue, gmm_start, batch.queue.elementwise(len), &labels, &mut densities, len, components)?;
        let packed = Buffer::empty(device, [sets, components, layout.size()])?;
        let stripes = (LEAST_LANES / components).max(1);
        Ok(Self {
            expectation: Expectation { layout, packed, densities, mixed: Buffer::zeros(device, [len])?, labels },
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
        // SAFETY: the tiles lie within the points, and each unit has its own moments in `partial`.
        unsafe {
            launch!(
                unchecked queue, gmm_sum_moments, grid, batch.tiles()?, &batch.points, &self.means, densities, mixed,
                &progress.stops, &mut progress.partial, batch.len(), components, stripes, iteration, layout
            )?;
        }
        progress.add_tiles(batch, iteration)?;
        let moments = || -> Result<MomentsLaunch> {
            Ok(MomentsLaunch {
                totals: lend(queue, &progress.totals)?,
                components,
                dimensions,
                each: moment_count(layout),
            })
        };
        let len = self.covariances.len();
        launch!(
            queue,
            gmm_covariances,
            queue.elementwise(len),
            moments()?,
            &progress.stops,
            &mut self.covariances,
            len,
            u32::from(layout.diagonal),
            u32::from(options.covariance == Covariance::Tied),
            options.regularisation,
            iteration
        )?;
        launch!(
            queue,
            gmm_factor,
            queue.elementwise(sets * components),
            batch.tiles()?,
            moments()?,
            &self.covariances,
            &progress.stops,
            &mut self.means,
            packed,
            &mut self.failed,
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

pub(super) fn score(batch: &Batch, mixtures: &[Mixture]) -> Result<Vec<Scores>> {
    let device = batch.device();
    let layout = mixtures[0].layout;
    let components = mixtures[0].components();
    let packed: Vec<f32> = mixtures.iter().flat_map(|mixture| &mixture.packed).copied().collect();
    let mut expectation = Expectation {
        layout,
        packed: Buffer::from_slice(device, [mixtures.len(), components, layout.size()], &packed)?,
        densities: Buffer::empty(device, [components, 0])?,
        mixed: Buffer::empty(device, [batch.len()])?,
        labels: Buffer::empty(device, [batch.len()])?,
    };
    expectation.renew(batch, &batch.running()?, &mut Buffer::empty(device, [batch.tile_count])?, 0)?;
    let labels = expectation.labels.to_vec()?;
    let mixed = expectation.mixed.to_vec()?;
    let sets = batch.sets.iter().cloned();
    Ok(sets.map(|set| Scores { labels: labels[set.clone()].to_vec(), log_densities: mixed[set].to_vec() }).collect())
}
