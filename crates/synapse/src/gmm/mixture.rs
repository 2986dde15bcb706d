//! A fitted mixture, and what it says of points.

use spikecube_core::{Device, Result};

use super::{Points, score_sets};
use crate::batch::Ending;

/// Where a component's numbers lie: its mean, the inverse of its covariance's Cholesky factor as a square matrix, the
/// logarithm of its weighted density at the mean, and its weight.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    pub dimensions: usize,
    pub diagonal: bool,
}

impl Layout {
    pub(super) fn whitening(self, row: usize, column: usize) -> usize {
        self.dimensions * (row + 1) + column
    }

    pub(super) fn log_peak(self) -> usize {
        self.dimensions * (self.dimensions + 1)
    }

    pub(super) fn weight(self) -> usize {
        self.log_peak() + 1
    }

    pub(super) fn size(self) -> usize {
        self.log_peak() + 2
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

impl Scores {
    /// The log-likelihood of all the points. scikit-learn's `score` is this over their number.
    pub fn log_likelihood(&self) -> f64 {
        self.log_densities.iter().copied().map(f64::from).sum()
    }
}
