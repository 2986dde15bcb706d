//! A fitted mixture, and what it says of points.

use spikecube_core::{Buffer, Device, Error, Result, ensure};

use super::{Covariance, MAX_COMPONENTS, MAX_DIMENSIONS, Points, host, score_sets};
use crate::batch::Ending;

/// A component is a whole number of vectors of this many values, the widest that a kernel loads.
pub(super) const VECTOR: usize = 4;

/// Where a component's numbers lie: its mean, the inverse of its covariance's Cholesky factor (row by row, without
/// the entries that must be 0), the logarithm of its weighted density at the mean, its weight, and zeros.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    pub dimensions: usize,
    pub diagonal: bool,
}

impl Layout {
    pub(super) fn whitening(self, row: usize, column: usize) -> usize {
        self.dimensions + column + if self.diagonal { 0 } else { row * (row + 1) / 2 }
    }

    pub(super) fn log_peak(self) -> usize {
        self.whitening(self.dimensions - 1, self.dimensions - 1) + 1
    }

    pub(super) fn weight(self) -> usize {
        self.log_peak() + 1
    }

    pub(super) fn size(self) -> usize {
        (self.weight() + 1).next_multiple_of(VECTOR)
    }

    /// The first column of a row of the whitening that can be other than 0. The last is on the diagonal.
    pub(super) fn first_column(self, row: usize) -> usize {
        if self.diagonal { row } else { 0 }
    }
}

/// A mixture of normal distributions.
#[derive(Debug, Clone, PartialEq)]
pub struct Mixture {
    pub(super) layout: Layout,
    /// Each component, as the layout says.
    pub(super) packed: Vec<f32>,
    pub(super) covariances: Vec<f32>,
    pub(super) ending: Ending,
}

impl Mixture {
    /// A mixture again from what [`Mixture::weights`], [`Mixture::means`] and [`Mixture::covariances`] gave.
    ///
    /// It counts no iterations. Fails unless the sizes agree and are within the limits, all values are finite, the weights
    /// are above 0, and each covariance is symmetric, of the given kind and not singular.
    pub fn new(weights: &[f32], means: &[f32], covariances: &[f32], kind: Covariance) -> Result<Self> {
        let components = weights.len();
        let dimensions = means.len() / components.max(1);
        ensure!(
            (1..=MAX_COMPONENTS).contains(&components)
                && (1..=MAX_DIMENSIONS).contains(&dimensions)
                && means.len() == components * dimensions
                && covariances.len() == means.len() * dimensions,
            "{components} weights, {} values of means and {} of covariances are not 1 to {MAX_COMPONENTS} components \
             of 1 to {MAX_DIMENSIONS} dimensions",
            means.len(),
            covariances.len()
        );
        ensure!(
            weights.iter().chain(means).chain(covariances).all(|value| value.is_finite())
                && weights.iter().all(|&weight| weight > 0.0),
            "a mixture needs finite means and covariances, and finite weights above 0"
        );
        let layout = Layout { dimensions, diagonal: kind == Covariance::Diagonal };
        let mut packed = vec![0.0; components * layout.size()];
        for (at, component) in packed.chunks_mut(layout.size()).enumerate() {
            let matrix = &covariances[at * dimensions * dimensions..][..dimensions * dimensions];
            let is_allowed = |(row, column): (usize, usize)| {
                let value = matrix[row * dimensions + column];
                value == matrix[column * dimensions + row] && (value == 0.0 || !layout.diagonal)
            };
            let mut below_diagonal = (0..dimensions).flat_map(|row| (0..row).map(move |column| (row, column)));
            ensure!(below_diagonal.all(is_allowed), "covariance {at} is not symmetric, or not of the kind {kind:?}");
            component[..dimensions].copy_from_slice(&means[at * dimensions..][..dimensions]);
            let matrix: Vec<f64> = matrix.iter().copied().map(f64::from).collect();
            host::pack(component, &matrix, weights[at].into(), layout)
                .ok_or_else(|| Error::Invalid(format!("covariance {at} is singular: add to its variances")))?;
        }
        let ending = Ending { iterations: 0, converged: false };
        Ok(Self { layout, packed, covariances: covariances.to_vec(), ending })
    }

    /// The number of components.
    pub fn components(&self) -> usize {
        self.packed.len() / self.layout.size()
    }

    /// The coordinates of a point.
    pub fn dimensions(&self) -> usize {
        self.layout.dimensions
    }

    /// Each component's share of the points.
    pub fn weights(&self) -> Vec<f32> {
        self.packed.chunks(self.layout.size()).map(|component| component[self.layout.weight()]).collect()
    }

    /// `[component, dimension]`.
    pub fn means(&self) -> Vec<f32> {
        self.packed.chunks(self.layout.size()).flat_map(|component| &component[..self.dimensions()]).copied().collect()
    }

    /// `[component, dimension, dimension]`, whatever the kind: a diagonal one has its zeros, and a tied one repeats.
    pub fn covariances(&self) -> &[f32] {
        &self.covariances
    }

    /// The iterations that ran, after k-means.
    pub fn iterations(&self) -> usize {
        self.ending.iterations
    }

    /// Whether the tolerance ended the fit.
    pub fn converged(&self) -> bool {
        self.ending.converged
    }

    /// Labels and scores points, fitted or held out, on any device. There may be none.
    ///
    /// Fails on points of other dimensions or with a coordinate above 2⁴⁰, or if the device fails or cannot hold them.
    pub fn score(&self, device: &Device, points: Points<f32>) -> Result<Scores> {
        Ok(score_sets(device, std::slice::from_ref(self), &[points])?.remove(0))
    }
}

/// What a mixture says of each point of a set.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Scores {
    /// The likeliest component; the lower one in a tie.
    pub labels: Vec<u32>,
    /// The natural logarithm of the mixture's density.
    pub log_densities: Vec<f32>,
}

/// [`Scores`] of [`ResidentSets`](super::ResidentSets), end to end on their device.
#[derive(Debug)]
#[non_exhaustive]
pub struct ResidentScores {
    /// The likeliest component; the lower one in a tie.
    pub labels: Buffer<u32, 1>,
    /// The natural logarithm of the mixture's density.
    pub log_densities: Buffer<f32, 1>,
}

impl Scores {
    pub(super) fn joined(parts: Vec<Self>) -> Self {
        let mut scores = Self { labels: Vec::new(), log_densities: Vec::new() };
        for part in parts {
            scores.labels.extend(part.labels);
            scores.log_densities.extend(part.log_densities);
        }
        scores
    }

    /// The log-likelihood of all the points. scikit-learn's `score` is this over their number.
    pub fn log_likelihood(&self) -> f64 {
        self.log_densities.iter().copied().map(f64::from).sum()
    }
}
