//! What k-means and the mixtures share: checked sets of points, cut into tiles, and the rule that ends a fit.

pub(crate) mod host;
pub(crate) mod kernel;
mod resident;

pub(crate) use resident::Place;
pub use resident::ResidentSets;
use spikecube_core::{Result, ensure};

use crate::knn::Points;

/// The points of one tile. Sums are taken by tile, and then over the tiles in a fixed order.
pub(crate) const TILE: usize = 1024;
/// Farther than any squared distance.
pub(crate) const FAR: f32 = 3e38;
/// A set's largest coordinate is within this factor of 1, so that sums of squares neither overflow nor underflow.
pub(crate) const RANGE: f64 = (1u64 << 40) as f64;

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
    check_sets_agree(sets)?;
    check_dimensions(sets.first().map_or(0, Points::dimensions), most_dimensions)?;
    sets.iter().enumerate().try_for_each(|(at, set)| check_set(at, set.len(), set.magnitude(), clusters))
}

fn check_sets_agree(sets: &[Points<f32>]) -> Result<()> {
    for (at, set) in sets.iter().enumerate() {
        let (dimensions, first) = (set.dimensions(), sets[0].dimensions());
        ensure!(
            dimensions == first,
            "set {at} has {dimensions} dimensions and set 0 has {first}: make a call for each"
        );
    }
    Ok(())
}

fn check_dimensions(dimensions: usize, most: usize) -> Result<()> {
    ensure!(
        dimensions <= most,
        "the points have {dimensions} dimensions, and the limit is {most}: reduce the dimensions first"
    );
    Ok(())
}

fn check_set(at: usize, len: usize, magnitude: f64, clusters: usize) -> Result<()> {
    ensure!(len >= clusters, "set {at} has {len} points, too few for {clusters} clusters: ask for fewer");
    ensure!(
        magnitude <= RANGE,
        "set {at} has a coordinate of {magnitude:.1e}, too large for sums of squares in f32: scale the points down"
    );
    ensure!(
        clusters == 0 || magnitude == 0.0 || magnitude >= RANGE.recip(),
        "no coordinate of set {at} is above {magnitude:.1e}, too small for squares in f32: scale the points up"
    );
    Ok(())
}
