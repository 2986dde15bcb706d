//! k-means by Lloyd's iterations, from greedy k-means++ seeds (Arthur and Vassilvitskii 2007).
//!
//! A point goes to its nearest centre, and in a tie to the lower one. A centre with no points stays where it is. The
//! same input and seed give the same bytes on one device.
//!
//! ```
//! use spikecube_core::Device;
//! use spikecube_synapse::kmeans::{Options, Points, cluster};
//!
//! let points = Points::new(&[0.0, 1.0, 2.0, 50.0, 52.0], 1)?;
//! let clustering = cluster(&Device::host(), points, &Options::new(2))?;
//! let centre_of = |point: usize| clustering.centres()[clustering.labels()[point] as usize];
//! assert_eq!((centre_of(0), centre_of(4), clustering.inertia()), (1.0, 51.0, 4.0));
//! # Ok::<(), spikecube_core::Error>(())
//! ```

pub(crate) mod host;
pub(crate) mod kernel;
mod seed_kernel;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;
use spikecube_core::{Buffer, Device, Result, ensure};

use crate::batch::{Ending, Place, RANGE, Stop, check_sets};
pub use crate::{batch::ResidentSets, knn::Points};

/// The most clusters.
pub const MAX_CLUSTERS: usize = 1024;
/// The most coordinates of a point.
pub const MAX_DIMENSIONS: usize = 128;

/// The candidates for each seed, of which the one that leaves the least inertia is taken. scikit-learn draws
/// `2 + ln(clusters)`, which is as many at 64 clusters.
const TRIALS: usize = 6;

/// The settings of k-means.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The number of clusters, from 1 to [`MAX_CLUSTERS`].
    pub clusters: usize,
    /// The most iterations; 300 by default. With 0, the centres are the seeds.
    pub max_iterations: usize,
    /// A fit ends when its inertia changes by no more than this share; 1e-5 by default. With 0, all iterations run.
    pub tolerance: f32,
    /// Decides the seeds; 0 by default.
    pub seed: u64,
}

impl Options {
    /// The defaults, with this many clusters.
    pub fn new(clusters: usize) -> Self {
        Self { clusters, max_iterations: 300, tolerance: 1e-5, seed: 0 }
    }

    /// Fails, as a clustering would, if an option is out of range.
    pub fn check(&self) -> Result<()> {
        let clusters = self.clusters;
        ensure!((1..=MAX_CLUSTERS).contains(&clusters), "clusters is {clusters}: use from 1 to {MAX_CLUSTERS}");
        self.stop().check()
    }

    fn stop(&self) -> Stop {
        Stop { max_iterations: self.max_iterations, tolerance: self.tolerance, relative: true }
    }
}

/// The random numbers of a seeding. Every set has the same, so that its result does not depend on the others.
struct Draws {
    first: f64,
    /// `[seed, trial]`: the fractions that pick a candidate for the next seed: its tile, then its point in the tile.
    fractions: Vec<[f32; 2]>,
}

impl Draws {
    fn new(options: &Options) -> Self {
        let mut random = Pcg64Mcg::seed_from_u64(options.seed);
        let first = random.random();
        Self { first, fractions: (0..options.clusters * TRIALS).map(|_| [random.random(), random.random()]).collect() }
    }

    /// The first seed among `len` points.
    fn first_row(&self, len: usize) -> usize {
        ((self.first * len as f64) as usize).min(len - 1)
    }
}

/// The clusters of one set, without its labels.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// `[cluster, dimension]`.
    pub centres: Vec<f32>,
    /// The sum of the points' squared distances to their centres.
    pub inertia: f64,
    /// The iterations that ran.
    pub iterations: usize,
    /// Whether the tolerance ended the fit.
    pub converged: bool,
}

impl Summary {
    fn new(centres: Vec<f32>, inertia: f64, ending: Ending) -> Self {
        Self { centres, inertia, iterations: ending.iterations, converged: ending.converged }
    }
}

/// The clusters of [`ResidentSets`].
#[derive(Debug)]
#[non_exhaustive]
pub struct ResidentClusters {
    /// One for each set.
    pub sets: Vec<Summary>,
    /// Each point's nearest centre of its set, on the points' device.
    pub labels: Buffer<u32, 1>,
}

/// The clusters of one set.
#[derive(Debug, Clone, PartialEq)]
pub struct Clustering {
    summary: Summary,
    labels: Vec<u32>,
}

impl Clustering {
    /// `[cluster, dimension]`.
    pub fn centres(&self) -> &[f32] {
        &self.summary.centres
    }

    /// Each point's nearest centre.
    pub fn labels(&self) -> &[u32] {
        &self.labels
    }

    /// The sum of the points' squared distances to their centres.
    pub fn inertia(&self) -> f64 {
        self.summary.inertia
    }

    /// The iterations that ran.
    pub fn iterations(&self) -> usize {
        self.summary.iterations
    }

    /// Whether the tolerance ended the fit.
    pub fn converged(&self) -> bool {
        self.summary.converged
    }
}

/// Clusters one set of points, and downloads the result.
///
/// Fails if an option is out of range; on fewer points than clusters, more than [`MAX_DIMENSIONS`], or a largest
/// coordinate that is neither 0 nor from 2⁻⁴⁰ to 2⁴⁰; or if the device fails or cannot hold the points.
pub fn cluster(device: &Device, points: Points<f32>, options: &Options) -> Result<Clustering> {
    Ok(cluster_sets(device, &[points], options)?.remove(0))
}

/// Clusters each of many sets, with the same results as [`cluster`] and in shared launches. It fails as that does.
///
/// The sets may differ in size, but not in dimensions.
pub fn cluster_sets(device: &Device, sets: &[Points<f32>], options: &Options) -> Result<Vec<Clustering>> {
    options.check()?;
    check_sets(sets, options.clusters, MAX_DIMENSIONS)?;
    cluster_checked(device, sets, options)
}

/// [`cluster_sets`] after its checks. Here a set needs just one point: its spare clusters are empty.
pub(crate) fn cluster_checked(device: &Device, sets: &[Points<f32>], options: &Options) -> Result<Vec<Clustering>> {
    let sets = ResidentSets::upload(device, sets)?;
    let found = fit(&sets, None, options)?;
    let labels = found.labels.to_vec()?;
    let each = found.sets.into_iter().zip(sets.rows());
    Ok(each.map(|(summary, rows)| Clustering { summary, labels: labels[rows.clone()].to_vec() }).collect())
}

/// [`cluster_sets`] of points that are on a device, with the same results and failures. The labels stay there.
pub fn cluster_resident(sets: &ResidentSets, options: &Options) -> Result<ResidentClusters> {
    options.check()?;
    sets.check(options.clusters, MAX_DIMENSIONS)?;
    fit(sets, None, options)
}

/// Labels each set's points by its own `centres`, which are `[set, cluster, dimension]` and do not move.
///
/// Fails unless each of one or more sets has from 1 to [`MAX_CLUSTERS`] finite centres, on a coordinate above 2⁴⁰, or if
/// the device fails.
pub fn predict_resident(sets: &ResidentSets, centres: &[f32]) -> Result<ResidentClusters> {
    sets.check(0, MAX_DIMENSIONS)?;
    let (count, dimensions) = (sets.rows().len(), sets.dimensions());
    let clusters = centres.len().checked_div(count * dimensions).unwrap_or(0);
    ensure!(
        (1..=MAX_CLUSTERS).contains(&clusters) && clusters * count * dimensions == centres.len(),
        "{} values are not 1 to {MAX_CLUSTERS} centres of {dimensions} dimensions for each of {count} sets",
        centres.len()
    );
    ensure!(
        centres.iter().all(|&value| f64::from(value).abs() <= RANGE),
        "a centre has a coordinate that is NaN or above {RANGE:.1e}: give the centres of a fit"
    );
    fit(sets, Some(centres), &Options { max_iterations: 0, ..Options::new(clusters) })
}

/// It starts from the `centres` of each set, or else from seeds.
fn fit(sets: &ResidentSets, centres: Option<&[f32]>, options: &Options) -> Result<ResidentClusters> {
    let slices = match sets.place()? {
        Place::Device(batch) => return kernel::fit(&batch, centres, options)?.finish(&batch),
        Place::Host(slices) => slices,
    };
    let each = options.clusters * sets.dimensions();
    let fit_set = |(at, &set)| host::fit(set, centres.map(|centres| &centres[at * each..][..each]), options);
    let found: Vec<Clustering> = slices.par_iter().enumerate().map(fit_set).collect::<Result<_>>()?;
    let (summaries, labels): (Vec<_>, Vec<_>) = found.into_iter().map(|found| (found.summary, found.labels)).unzip();
    let labels = labels.concat();
    Ok(ResidentClusters { sets: summaries, labels: Buffer::from_slice(sets.device(), [labels.len()], &labels)? })
}
