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
use spikecube_core::{Device, Result, ensure, interop};

use crate::batch::{Ending, Stop, check_sets, kernel::Batch};
pub use crate::knn::Points;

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

/// The clusters of one set.
#[derive(Debug, Clone, PartialEq)]
pub struct Clustering {
    centres: Vec<f32>,
    labels: Vec<u32>,
    inertia: f64,
    ending: Ending,
}

impl Clustering {
    /// `[cluster, dimension]`.
    pub fn centres(&self) -> &[f32] {
        &self.centres
    }

    /// Each point's nearest centre.
    pub fn labels(&self) -> &[u32] {
        &self.labels
    }

    /// The sum of the points' squared distances to their centres.
    pub fn inertia(&self) -> f64 {
        self.inertia
    }

    /// The iterations that ran.
    pub fn iterations(&self) -> usize {
        self.ending.iterations
    }

    /// Whether the tolerance ended the fit.
    pub fn converged(&self) -> bool {
        self.ending.converged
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
    match interop::queue(device).filter(|_| !sets.is_empty()) {
        None => sets.par_iter().map(|&set| host::fit(set, options)).collect(),
        Some(queue) => {
            let batch = Batch::new(device, queue, sets)?;
            kernel::fit(&batch, options)?.download(&batch)
        }
    }
}
