//! How far a unit's spikes lie from other units' in a space of features.

use multiversion::multiversion;
use spikecube_base::{Result, dot, ensure, row_products};

use super::gamma::ChiSquare;

/// A covariance is singular if the other dimensions leave less than this share of one's variance unexplained. The
/// rounding of `f32` points alone leaves about 10⁻¹⁴.
const SINGULAR: f64 = 1e-10;

/// Points are whitened this many at a time, so that their sums stay in vector registers.
const LANES: usize = 16;

/// The result of [`isolation`].
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Isolation {
    /// The squared Mahalanobis distance from the unit's centre within which lie as many other spikes as it has of its
    /// own (Harris et al., 2001). NaN if there are fewer others.
    pub isolation_distance: f64,
    /// The sum, over the other spikes, of the chance that a spike of the unit lies as far out, divided by the number of
    /// its own (Schmitzer-Torbert and Redish, 2004). Lower is better.
    pub l_ratio: f64,
    /// The distance between the two means along Fisher's discriminant, in standard deviations (Hill, Mehta and
    /// Kleinfeld, 2011). It is never negative; SpikeInterface's has an arbitrary sign.
    pub d_prime: f64,
}

impl Isolation {
    pub(super) const UNKNOWN: Self = Self { isolation_distance: f64::NAN, l_ratio: f64::NAN, d_prime: f64::NAN };
}

/// The isolation of a unit's `own` points from the `others`, both `[spike, dimension]`.
///
/// The isolation distance and the L-ratio are NaN for fewer than two other points, and if the covariance of the unit's
/// own is singular, as it is of no more points than dimensions. d′ is NaN if either set is empty or their pooled
/// covariance is singular. Time grows with the points times the square of the dimensions.
///
/// Fails on no dimensions, on values that do not make whole points, and on one that is not finite.
///
/// ```
/// let apart = spikecube_analysis::metrics::isolation(&[-1.0, 1.0], &[9.0, 11.0], 1)?;
/// assert!((apart.d_prime - 10.0).abs() < 1e-9);
/// # Ok::<(), spikecube_base::Error>(())
/// ```
pub fn isolation(own: &[f32], others: &[f32], dimensions: usize) -> Result<Isolation> {
    ensure!(dimensions > 0, "the points have no dimensions: give at least one");
    check_points("the unit's own", own, dimensions)?;
    check_points("the other units'", others, dimensions)?;
    let mut result = Isolation::UNKNOWN;
    if own.is_empty() || others.is_empty() || (own.len() + others.len()) / dimensions < dimensions + 2 {
        return Ok(result);
    }
    let own = Cloud::new(own, dimensions);
    let others = Cloud::new(others, dimensions);
    let gap: Vec<f64> = others.mean.iter().zip(&own.mean).map(|(other, own)| other - own).collect();
    result.d_prime = d_prime(&own, &others, &gap).unwrap_or(f64::NAN);

    if own.points <= dimensions || others.points < 2 {
        return Ok(result);
    }
    let covariance = own.scatter.iter().map(|sum| sum / (own.points - 1) as f64).collect();
    let Some(factor) = Cholesky::new(covariance, dimensions) else { return Ok(result) };
    let mut distances = squared_distances(&others, &gap, &factor);
    let law = ChiSquare::new(dimensions as u64);
    result.l_ratio = distances.iter().map(|&distance| law.tail(distance)).sum::<f64>() / own.points as f64;
    if own.points <= others.points {
        result.isolation_distance = *distances.select_nth_unstable_by(own.points - 1, f64::total_cmp).1;
    }
    Ok(result)
}

fn check_points(whose: &str, values: &[f32], dimensions: usize) -> Result<()> {
    ensure!(
        values.len().is_multiple_of(dimensions),
        "{whose} points have {} values: give {dimensions} for each spike",
        values.len()
    );
    let bad = values.iter().position(|value| !value.is_finite()).map(|at| at / dimensions);
    ensure!(bad.is_none(), "{whose} points must be finite, but that of spike {} is not", bad.unwrap_or_default());
    Ok(())
}

fn d_prime(own: &Cloud, others: &Cloud, gap: &[f64]) -> Option<f64> {
    let pooled = own.scatter.iter().zip(&others.scatter).map(|(own, other)| own + other).collect();
    let axis = Cholesky::new(pooled, gap.len())?.solve(gap);
    let variance = (own.variance_along(&axis) + others.variance_along(&axis)) / 2.0;
    // Equal means give no axis.
    Some(if variance > 0.0 { dot(&axis, gap) / variance.sqrt() } else { 0.0 })
}

/// The squared Mahalanobis distance of each point from a centre that lies `gap` short of the cloud's mean.
#[multiversion(targets("x86_64+avx2"))]
fn squared_distances(cloud: &Cloud, gap: &[f64], factor: &Cholesky) -> Vec<f64> {
    let mut distances = Vec::with_capacity(cloud.stride);
    let mut block = vec![[0.0; LANES]; gap.len()];
    for first in (0..cloud.stride).step_by(LANES) {
        for ((lanes, row), gap) in block.iter_mut().zip(cloud.centred.chunks_exact(cloud.stride)).zip(gap) {
            lanes.iter_mut().zip(&row[first..first + LANES]).for_each(|(lane, value)| *lane = value + gap);
        }
        factor.whiten(&mut block);
        let mut squares = [0.0; LANES];
        for lanes in &block {
            squares.iter_mut().zip(lanes).for_each(|(sum, value)| *sum += value * value);
        }
        distances.extend(squares);
    }
    distances.truncate(cloud.points);
    distances
}

/// Some points, with their first two moments.
struct Cloud {
    points: usize,
    mean: Vec<f64>,
    /// `[dimension, point]`, less the mean. Zeros pad each row to `stride`, a multiple of [`LANES`].
    centred: Vec<f64>,
    stride: usize,
    /// `[dimension, dimension]` sums of products of the centred points.
    scatter: Vec<f64>,
}

/// `[dimension, dimension]`: the products of rows of `stride`.
#[multiversion(targets("x86_64+avx2"))]
fn scatter(centred: &[f64], stride: usize) -> Vec<f64> {
    row_products(centred, stride)
}

impl Cloud {
    fn new(values: &[f32], dimensions: usize) -> Self {
        let points = values.len() / dimensions;
        let mut mean = vec![0.0; dimensions];
        for point in values.chunks_exact(dimensions) {
            mean.iter_mut().zip(point).for_each(|(sum, &value)| *sum += f64::from(value));
        }
        mean.iter_mut().for_each(|sum| *sum /= points as f64);

        let stride = points.next_multiple_of(LANES);
        let mut centred = vec![0.0; dimensions * stride];
        for (dimension, row) in centred.chunks_exact_mut(stride).enumerate() {
            for (value, point) in row.iter_mut().zip(values.chunks_exact(dimensions)) {
                *value = f64::from(point[dimension]) - mean[dimension];
            }
        }
        let scatter = scatter(&centred, stride);
        Self { points, mean, centred, stride, scatter }
    }

    fn variance_along(&self, axis: &[f64]) -> f64 {
        let rows = self.scatter.chunks_exact(axis.len());
        rows.zip(axis).map(|(row, weight)| weight * dot(row, axis)).sum::<f64>() / self.points as f64
    }
}

/// The lower triangle `L` of a symmetric matrix `L·Lᵀ`, by rows.
struct Cholesky {
    lower: Vec<f64>,
    size: usize,
}

impl Cholesky {
    /// `None` of a singular matrix.
    fn new(mut lower: Vec<f64>, size: usize) -> Option<Self> {
        for row in 0..size {
            for column in 0..=row {
                let entry = lower[row * size + column];
                let rest = entry - dot(&lower[row * size..][..column], &lower[column * size..][..column]);
                if column == row && rest <= SINGULAR * entry {
                    return None;
                }
                lower[row * size + column] =
                    if column == row { rest.sqrt() } else { rest / lower[column * (size + 1)] };
            }
        }
        Some(Self { lower, size })
    }

    /// Multiplies `N` vectors, `[dimension, vector]`, by `L⁻¹`.
    #[inline(always)]
    fn whiten<const N: usize>(&self, vectors: &mut [[f64; N]]) {
        for (at, row) in self.lower.chunks_exact(self.size).enumerate() {
            let mut rest = vectors[at];
            for (weight, earlier) in row.iter().zip(&vectors[..at]) {
                for lane in 0..N {
                    rest[lane] -= weight * earlier[lane];
                }
            }
            let scale = row[at].recip();
            vectors[at] = rest.map(|value| value * scale);
        }
    }

    /// The `x` of `L·Lᵀ·x = rhs`.
    fn solve(&self, rhs: &[f64]) -> Vec<f64> {
        let mut x = rhs.to_vec();
        self.whiten(x.as_chunks_mut::<1>().0);
        for (at, row) in self.lower.chunks_exact(self.size).enumerate().rev() {
            x[at] /= row[at];
            for earlier in 0..at {
                x[earlier] -= row[earlier] * x[at];
            }
        }
        x
    }
}
