//! Checked input.

use std::borrow::Cow;

use rayon::prelude::*;
use spikecube_core::{Element, Error, Real, Result, Wide, ensure};

/// The most coordinates of a point.
pub const MAX_DIMENSIONS: usize = 4096;
/// The most points in one set.
pub const MAX_POINTS: usize = 1 << 30;

/// Coordinates are checked in pieces of this many, one piece a thread.
const PIECE: usize = 1 << 16;

/// The rows that give a set's typical size.
const SAMPLE: usize = 255;

/// The bits of the largest absolute value, as an `f64`. As integers, absolute values keep their order, and infinity and
/// NaN lie above them all.
fn largest<F: Real>(values: &[F]) -> u64 {
    if F::NAME == f32::NAME {
        // Every processor has vectors that compare 32 bits.
        let bits = bytemuck::cast_slice(values).iter().fold(0, |most: i32, bits: &i32| most.max(bits & i32::MAX));
        return f64::from(f32::from_bits(bits.cast_unsigned())).abs().to_bits();
    }
    values.iter().map(|value| value.as_f64().abs().to_bits()).max().unwrap_or(0)
}

/// A set of finite points in host memory, as `[point, dimension]`.
#[derive(Debug, Clone, Copy)]
pub struct Points<'a, F> {
    values: &'a [F],
    dimensions: usize,
    /// The largest absolute coordinate.
    magnitude: f64,
    /// The same of a typical row that is not all zeros; infinite if none was seen.
    typical: f64,
}

impl<'a, F: Real> Points<'a, F> {
    /// The rows of `values`, each of `dimensions` coordinates. There may be none.
    ///
    /// Fails if `dimensions` is not from 1 to [`MAX_DIMENSIONS`], if `values` is not whole rows or more than
    /// [`MAX_POINTS`] of them, or if a row, which it names, holds NaN or infinity, or a value so
    /// much larger than most (10²⁸ times, or 10¹⁵⁴ in `f64`) that their distances would be lost beside it.
    pub fn new(values: &'a [F], dimensions: usize) -> Result<Self> {
        ensure!(dimensions > 0, "the points have no dimensions: give each at least one coordinate");
        if dimensions > MAX_DIMENSIONS {
            return Err(Error::TooLarge(format!(
                "the points have {dimensions} dimensions, and the limit is {MAX_DIMENSIONS}: \
                 check that each row is a point, or reduce the dimensions first"
            )));
        }
        let (len, rows) = (values.len(), values.len() / dimensions);
        ensure!(len.is_multiple_of(dimensions), "{len} values are not whole rows of {dimensions} coordinates");
        if rows > MAX_POINTS {
            return Err(Error::TooLarge(format!("there are {rows} points, and the limit is {MAX_POINTS}: take fewer")));
        }
        let magnitude = f64::from_bits(values.par_chunks(PIECE).map(largest).max().unwrap_or(0));
        if !magnitude.is_finite() {
            let at = values.iter().take_while(|value| value.as_f64().is_finite()).count();
            let (row, column, value) = (at / dimensions, at % dimensions, values[at].as_f64());
            return Err(Error::Invalid(format!(
                "row {row} has {value} in column {column} (both count from 0): remove the row or give it a finite value"
            )));
        }
        let sample = values.chunks(dimensions).step_by(rows.div_ceil(SAMPLE).max(1));
        let mut sizes: Vec<u64> = sample.map(largest).filter(|&size| size > 0).collect();
        sizes.sort_unstable();
        let typical = sizes.get(sizes.len().saturating_sub(1) / 2).map_or(f64::INFINITY, |&size| f64::from_bits(size));
        let points = Self { values, dimensions, magnitude, typical };
        points.check_size_beside(&points).map(|()| points)
    }

    /// Fails if, at this set's [`Points::scale`], the square of the last bit of a typical point of `other` underflows.
    pub(crate) fn check_size_beside(&self, other: &Self) -> Result<()> {
        let most = other.typical * 2f64.powi(if size_of::<F::Sum>() == 4 { 54 + 63 - 24 } else { 54 + 511 - 53 });
        let beyond = || self.values.iter().position(|value| value.as_f64().abs() > most);
        let Some(at) = (self.magnitude > most).then(beyond).flatten() else { return Ok(()) };
        Err(Error::Invalid(format!(
            "row {} has {:.1e} in column {} (both count from 0), beside which the distances between points of about \
             {:.1e} are lost: remove the row, which may stand for a missing or infinite value",
            at / self.dimensions,
            self.values[at].as_f64(),
            at % self.dimensions,
            other.typical
        )))
    }

    /// The number of points.
    pub fn len(&self) -> usize {
        self.values.len() / self.dimensions
    }

    /// Whether there are no points.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The coordinates of each point.
    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// The largest absolute coordinate.
    pub(crate) fn magnitude(&self) -> f64 {
        self.magnitude
    }

    /// The coordinates as `S`, which is no narrower than `F`, so that they are the same numbers.
    pub(crate) fn values_as<S: Wide>(&self) -> Cow<'a, [S]> {
        match size_of::<S>() == size_of::<F>() {
            true => Cow::Borrowed(bytemuck::cast_slice(self.values)),
            false => self.values.iter().map(|value| S::of(value.as_f64())).collect(),
        }
    }

    /// The same set, over what [`Points::values_as`] gave.
    pub(crate) fn over<'b, S>(&self, values: &'b [S]) -> Points<'b, S> {
        Points { values, dimensions: self.dimensions, magnitude: self.magnitude, typical: self.typical }
    }

    pub(crate) fn row(&self, row: usize) -> &'a [F] {
        &self.values[row * self.dimensions..][..self.dimensions]
    }

    /// The set in consecutive parts of at most `rows` points.
    pub(crate) fn parts(self, rows: usize) -> impl Iterator<Item = Self> {
        self.values.chunks(rows * self.dimensions).map(move |values| Self { values, ..self })
    }

    /// The power of two that brings every coordinate just under 2⁵⁵.
    ///
    /// Multiplying by it is exact, and then no squared distance overflows `f32` and as few as possible underflow.
    pub(crate) fn scale(&self) -> f64 {
        let exponent = (self.magnitude.to_bits() >> 52) as i64 - 1023;
        f64::from_bits((((54 - exponent).min(1000) + 1023) as u64) << 52)
    }
}
