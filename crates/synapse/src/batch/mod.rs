//! What k-means and the mixtures share: checked sets of points, cut into tiles, and the rule that ends a fit.

pub(crate) mod host;
pub(crate) mod kernel;

use spikecube_core::{Result, ensure};

use crate::knn::Points;

/// The points of one tile. Sums are taken by tile, and then over the tiles in a fixed order.
pub(crate) const TILE: usize = 1024;
/// Farther than any squared distance.
pub(crate) const FAR: f32 = 3e38;
/// A set's largest coordinate is within this factor of 1, so that sums of squares neither overflow nor underflow.
const RANGE: f64 = (1u64 << 40) as f64;

/// When a fit ends.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stop {
    pub max_iterations: usize,
    /// The change of the score that ends a fit; with 0, none does.
    pub tolerance: f32,
    /// Whether the tolerance is a share of the score, and not an amount for each point.
    pub relative: bool,
}

impl Stop {
    pub(crate) fn check(&self) -> Result<()> {
        let Self { max_iterations, tolerance, .. } = *self;
        ensure!((0.0..f32::INFINITY).contains(&tolerance), "tolerance is {tolerance}: use a finite number from 0 up");
        ensure!(max_iterations < u32::MAX as usize, "max_iterations is {max_iterations}: use fewer than {}", u32::MAX);
        Ok(())
    }
}

/// How a fit ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Ending {
    pub iterations: usize,
    pub converged: bool,
}

/// Fails unless each set has `clusters` points or more, of one number of dimensions up to `most_dimensions`.
pub(crate) fn check_sets(sets: &[Points<f32>], clusters: usize, most_dimensions: usize) -> Result<()> {
    for (at, set) in sets.iter().enumerate() {
        let (len, dimensions, first) = (set.len(), set.dimensions(), sets[0].dimensions());
        ensure!(
            dimensions <= most_dimensions,
            "the points have {dimensions} dimensions, and the limit is {most_dimensions}: reduce the dimensions first"
        );
        ensure!(
            dimensions == first,
            "set {at} has {dimensions} dimensions and set 0 has {first}: make a call for each"
        );
        ensure!(len >= clusters, "set {at} has {len} points, too few for {clusters} clusters: ask for fewer");
        ensure!(
            set.magnitude() <= RANGE,
            "set {at} has a coordinate of {:.1e}, too large for sums of squares in f32: scale the points down",
            set.magnitude()
        );
        ensure!(
            clusters == 0 || set.magnitude() == 0.0 || set.magnitude() >= RANGE.recip(),
            "no coordinate of set {at} is above {:.1e}, too small for squares in f32: scale the points up",
            set.magnitude()
        );
    }
    Ok(())
}
