//! Gaussian mixtures, fitted by expectation and maximisation from the clusters of [k-means](crate::kmeans).
//!
//! The steps and defaults are those of scikit-learn's `GaussianMixture`. The same input and seed give the same bytes on
//! one device.
//!
//! ```
//! use spikecube_core::Device;
//! use spikecube_synapse::gmm::{Options, Points, fit};
//!
//! let device = Device::host();
//! let points = Points::new(&[0.0, 1.0, 2.0, 50.0, 51.0, 52.0], 1)?;
//! let held_out = Points::new(&[0.5, 51.5], 1)?;
//! let one = fit(&device, points, &Options::new(1))?.score(&device, held_out)?;
//! let two = fit(&device, points, &Options::new(2))?.score(&device, held_out)?;
//! assert!(two.log_likelihood() > one.log_likelihood());
//! assert_ne!(two.labels[0], two.labels[1]);
//! # Ok::<(), spikecube_core::Error>(())
//! ```

mod elementary;
mod host;
mod kernel;
mod mixture;

use mixture::Layout;
pub use mixture::{Mixture, ResidentScores, Scores};
use rayon::prelude::*;
use spikecube_core::{Buffer, Device, Error, Result, ensure};

pub use crate::{batch::ResidentSets, knn::Points};
use crate::{
    batch::{Place, Stop, check_sets},
    kmeans,
};

/// The most components.
pub const MAX_COMPONENTS: usize = 256;
/// The most coordinates of a point.
pub const MAX_DIMENSIONS: usize = 32;

/// Added to each component's count of points, as in scikit-learn, so that an empty one divides by no zero.
const LEAST_COUNT: f32 = 10.0 * f32::EPSILON;
/// Each variance grows by this share of its second moment. That is more than the rounding of the sums, which would
/// otherwise make a flat component's covariance indefinite at any scale far above the regularisation.
const RIDGE: f32 = 1e-5;
/// A covariance is singular if a pivot of its Cholesky factor has a square no larger than this.
const LEAST_VARIANCE: f32 = 1e-30;
/// A squared Mahalanobis distance counts as this at most, so that sums of log-likelihoods stay finite.
const FARTHEST: f32 = 1e28;
/// A share whose logarithm is below this is 0: a billion of them are lost beside one point.
const NEGLIGIBLE: f32 = -40.0;

/// What the components' covariances may be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Covariance {
    /// Each has a matrix of its own.
    #[default]
    Full,
    /// Each has variances of its own, and no correlations.
    Diagonal,
    /// All share one matrix.
    Tied,
}

/// The settings of a fit.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The number of components, from 1 to [`MAX_COMPONENTS`].
    pub components: usize,
    /// What their covariances may be.
    pub covariance: Covariance,
    /// Added to each variance, as scikit-learn's `reg_covar`; 1e-6 by default.
    pub regularisation: f32,
    /// The most iterations; 100 by default. With 0, the components are the clusters of k-means.
    pub max_iterations: usize,
    /// A fit ends when the mean log-likelihood changes by no more than this; 1e-3 by default. With 0, all iterations run.
    pub tolerance: f32,
    /// The most iterations of the k-means that a fit starts from; 300 by default.
    pub kmeans_iterations: usize,
    /// Decides the seeds of that k-means; 0 by default.
    pub seed: u64,
}

impl Options {
    /// The defaults, with this many components.
    pub fn new(components: usize) -> Self {
        Self {
            components,
            covariance: Covariance::default(),
            regularisation: 1e-6,
            max_iterations: 100,
            tolerance: 1e-3,
            kmeans_iterations: kmeans::Options::new(components).max_iterations,
            seed: 0,
        }
    }

    /// Fails, as a fit would, if an option is out of range.
    pub fn check(&self) -> Result<()> {
        let Self { components, regularisation, .. } = *self;
        ensure!(
            (1..=MAX_COMPONENTS).contains(&components),
            "components is {components}: use from 1 to {MAX_COMPONENTS}"
        );
        ensure!((0.0..=FARTHEST).contains(&regularisation), "regularisation is {regularisation}: use from 0 to 1e28");
        self.start().check()?;
        self.stop().check()
    }

    fn start(&self) -> kmeans::Options {
        let defaults = kmeans::Options::new(self.components);
        kmeans::Options { max_iterations: self.kmeans_iterations, seed: self.seed, ..defaults }
    }

    fn stop(&self) -> Stop {
        Stop { max_iterations: self.max_iterations, tolerance: self.tolerance, relative: false }
    }

    fn layout(&self, dimensions: usize) -> Layout {
        Layout { dimensions, diagonal: self.covariance == Covariance::Diagonal }
    }
}

fn singular(set: usize) -> Error {
    Error::Invalid(format!(
        "a component of set {set} has a singular covariance, as its points are too few or do not vary: \
         raise the regularisation, or ask for fewer components"
    ))
}

/// Fits a mixture to one set of points, and downloads it.
///
/// Fails if an option is out of range; on fewer points than components, more than [`MAX_DIMENSIONS`], or a largest
/// coordinate that is neither 0 nor from 2⁻⁴⁰ to 2⁴⁰; on a covariance that is singular even with the regularisation;
/// or if the device fails or cannot hold a number for each point and component.
pub fn fit(device: &Device, points: Points<f32>, options: &Options) -> Result<Mixture> {
    Ok(fit_sets(device, &[points], options)?.remove(0))
}

/// Fits a mixture to each of many sets, with the same results as [`fit`] and in shared launches. It fails as that does.
///
/// The sets may differ in size, but not in dimensions.
pub fn fit_sets(device: &Device, sets: &[Points<f32>], options: &Options) -> Result<Vec<Mixture>> {
    options.check()?;
    check_sets(sets, options.components, MAX_DIMENSIONS)?;
    fit_resident(&ResidentSets::upload(device, sets)?, options)
}

/// [`fit_sets`] of points that are on a device, with the same results and failures.
pub fn fit_resident(sets: &ResidentSets, options: &Options) -> Result<Vec<Mixture>> {
    options.check()?;
    sets.check(options.components, MAX_DIMENSIONS)?;
    match sets.place()? {
        Place::Host(sets) => {
            let fits: Vec<_> = sets.par_iter().enumerate().map(|(at, &set)| host::fit(at, set, options)).collect();
            fits.into_iter().collect()
        }
        Place::Device(batch) => kernel::fit(&batch, options),
    }
}

/// Scores each set under its own mixture, as [`Mixture::score`] does, in shared launches.
///
/// It fails as that does, and unless there is a mixture for each set, all fitted with one `components` and `covariance`.
pub fn score_sets(device: &Device, mixtures: &[Mixture], sets: &[Points<f32>]) -> Result<Vec<Scores>> {
    let sets = ResidentSets::upload(device, sets)?;
    let scores = score_resident(mixtures, &sets)?;
    let labels = scores.labels.to_vec()?;
    let densities = scores.log_densities.to_vec()?;
    let rows = sets.rows().iter().cloned();
    Ok(rows
        .map(|set| Scores { labels: labels[set.clone()].to_vec(), log_densities: densities[set].to_vec() })
        .collect())
}

/// [`score_sets`] of points that are on a device, with the same results and failures. The scores stay there.
pub fn score_resident(mixtures: &[Mixture], sets: &ResidentSets) -> Result<ResidentScores> {
    let count = sets.rows().len();
    ensure!(mixtures.len() == count, "{} mixtures cannot score {count} sets: give one each", mixtures.len());
    for (at, mixture) in mixtures.iter().enumerate() {
        let (given, fitted) = (sets.dimensions(), mixture.dimensions());
        ensure!(given == fitted, "set {at} has {given} dimensions, but its mixture was fitted to {fitted}");
        ensure!(
            mixture.layout == mixtures[0].layout && mixture.components() == mixtures[0].components(),
            "mixture {at} differs from mixture 0 in its dimensions, components or covariance: make a call for each"
        );
    }
    sets.check(0, MAX_DIMENSIONS)?;
    let slices = match sets.place()? {
        Place::Device(batch) => return kernel::score(&batch, mixtures),
        Place::Host(slices) => slices,
    };
    let scores = Scores::joined(mixtures.par_iter().zip(slices).map(|(own, &set)| host::score(own, set)).collect());
    Ok(ResidentScores {
        labels: Buffer::from_slice(sets.device(), [scores.labels.len()], &scores.labels)?,
        log_densities: Buffer::from_slice(sets.device(), [scores.labels.len()], &scores.log_densities)?,
    })
}
