//! Small dense matrices on the host, as plain row-major slices.
//!
//! ```
//! use spikecube_ops::linalg::dense;
//!
//! let matrix = [4.0, 0.0, 0.0, 16.0];
//! assert_eq!(dense::symmetric_eigen(2, &matrix)?.values, [16.0, 4.0]);
//! assert_eq!(dense::solve_positive(2, &matrix, &[8.0, 8.0])?, [2.0, 0.5]);
//! # Ok::<(), spikecube_core::Error>(())
//! ```

// faer is generic throughout, and is compiled again in each crate that names it. So it is named here alone, and whatever
// other crates can reach is neither generic nor inlined.

use faer::{
    Accum, Mat, MatRef, Par, Side,
    linalg::{
        matmul::matmul,
        solvers::{DenseSolveCore, Llt, Solve},
    },
    traits::RealField,
};
use spikecube_core::{Error, Result, Wide, ensure};

/// Subspace iteration takes all the points in this many last steps, and before those at most this many.
const EXACT_ITERATIONS: usize = 3;
const ROUGH_POINTS: usize = 600;

/// What [`symmetric_eigen`] finds.
#[derive(Debug, Clone, PartialEq)]
pub struct Eigen {
    /// The eigenvalues, descending.
    pub values: Vec<f64>,
    /// `[eigenvalue, entry]`: unit vectors, of either sign.
    pub vectors: Vec<f64>,
}

/// The eigenvalues and vectors of a symmetric `[size, size]` matrix, from its entries on and below the diagonal.
///
/// Fails unless the matrix has that shape and is finite, or if the iteration does not converge.
#[inline(never)]
pub fn symmetric_eigen(size: usize, matrix: &[f64]) -> Result<Eigen> {
    let matrix = square(size, matrix)?;
    if size == 0 {
        return Ok(Eigen { values: Vec::new(), vectors: Vec::new() });
    }
    let stalled = |_| Error::Invalid("the eigenvalues of a matrix did not converge: check its entries".into());
    let found = matrix.self_adjoint_eigen(Side::Lower).map_err(stalled)?;
    let values = (0..size).rev().map(|at| found.S()[at]).collect();
    Ok(Eigen { values, vectors: by_columns(found.U().reverse_cols()) })
}

/// The inverse of a `[size, size]` matrix, by LU with partial pivoting.
///
/// Fails unless the matrix has that shape, and both it and its inverse are finite.
#[inline(never)]
pub fn inverse(size: usize, row_major: &[f64]) -> Result<Vec<f64>> {
    let inverse = square(size, row_major)?.partial_piv_lu().inverse();
    let entries = by_columns(inverse.transpose());
    ensure!(entries.iter().all(|entry| entry.is_finite()), "a matrix of {size} by {size} is singular");
    Ok(entries)
}

/// The inverse of a symmetric, positive definite matrix, by Cholesky's method. It fails as [`solve_positive`] does.
#[inline(never)]
pub fn inverse_positive(size: usize, matrix: &[f64]) -> Result<Vec<f64>> {
    // It is symmetric, so its columns are its rows.
    Ok(by_columns(cholesky(size, matrix)?.inverse().as_ref()))
}

/// The `x` of `matrix · x = rhs`, by Cholesky's method, from the entries on and below the diagonal.
///
/// Fails unless the matrix is `[size, size]`, finite and positive definite, and `rhs` has `size` entries.
#[inline(never)]
pub fn solve_positive(size: usize, matrix: &[f64], rhs: &[f64]) -> Result<Vec<f64>> {
    solve(size, matrix, rhs)
}

/// [`solve_positive`] in `f32`.
#[inline(never)]
pub fn solve_positive_f32(size: usize, matrix: &[f32], rhs: &[f32]) -> Result<Vec<f32>> {
    solve(size, matrix, rhs)
}

/// Orthonormal vectors, of either sign, whose first `k` span the first `k` of `vectors`: the thin Q of a QR.
///
/// Both are `[vector, len]`, and at most `len` are returned. Entries past the last whole vector are left out.
#[inline(never)]
pub fn orthonormal(len: usize, vectors: &[f64]) -> Vec<f64> {
    let count = whole_rows(len, vectors.len());
    if count == 0 {
        return Vec::new();
    }
    let columns = Mat::from_fn(len, count, |entry, vector| vectors[vector * len + entry]);
    by_columns(columns.qr().compute_thin_Q().as_ref())
}

/// The sum of the outer product of each of `[row, len]` with itself, `[len, len]`.
///
/// Entries past the last whole row are left out.
#[inline(never)]
pub fn gram(len: usize, rows: &[f64]) -> Vec<f64> {
    let rows = Mat::from_fn(whole_rows(len, rows.len()), len, |row, entry| rows[row * len + entry]);
    by_columns((rows.transpose() * &rows).transpose())
}

/// The product of `[row, depth]` and `[depth, column]`. `depth` is not 0.
#[inline(never)]
pub(super) fn product(left: &[f64], right: &[f64], depth: usize) -> Vec<f64> {
    let left = MatRef::from_row_major_slice(left, left.len() / depth, depth);
    let right = MatRef::from_row_major_slice(right, depth, right.len() / depth);
    by_columns((left * right).transpose())
}

/// The columns of `[row, len]` as rows. `len` is not 0.
#[inline(never)]
pub(super) fn transposed(len: usize, rows: &[f64]) -> Vec<f64> {
    by_columns(MatRef::from_row_major_slice(rows, rows.len() / len, len))
}

/// Centred `[point, dimension]` on axes that near their leading principal components, `[point, component]`.
///
/// Points from all through the list start `iterations` steps of subspace iteration, so there are no random numbers.
/// Fails unless there are one or more whole points, and from 1 to `dimensions` components.
#[inline(never)]
pub fn principal_scores_f32(
    dimensions: usize,
    centred: &[f32],
    components: usize,
    iterations: usize,
) -> Result<Vec<f32>> {
    let len = centred.len();
    ensure!((1..=dimensions).contains(&components), "{components} components: use from 1 to {dimensions}");
    ensure!(len > 0 && len.is_multiple_of(dimensions), "{len} values are not whole points of {dimensions} dimensions");
    let points = len / dimensions;
    let columns = MatRef::from_column_major_slice(centred, dimensions, points);
    let start = |dimension: usize, axis: usize| columns[(dimension, axis * points / components)];
    let mut axes = Mat::from_fn(dimensions, components, start);
    let every = points.div_ceil(ROUGH_POINTS);
    let some =
        MatRef::from_column_major_slice_with_stride(centred, dimensions, points.div_ceil(every), every * dimensions);
    for left in (0..iterations).rev() {
        let columns = if left < EXACT_ITERATIONS { columns } else { some };
        axes = (columns * (columns.transpose() * &axes)).qr().compute_thin_Q();
    }
    Ok(by_columns((axes.transpose() * columns).as_ref()))
}

/// A sum, in `f64`, of the products `left · rightᵀ` of `[row, depth]` and `[column, depth]`.
pub(super) struct ProductSum {
    total: Mat<f64>,
    /// Room for one product, in the type that is in use.
    single: Mat<f32>,
    double: Mat<f64>,
}

impl ProductSum {
    #[inline(never)]
    pub fn new(rows: usize, columns: usize) -> Self {
        Self { total: Mat::zeros(rows, columns), single: Mat::new(), double: Mat::new() }
    }

    #[inline(never)]
    pub fn add_f32(&mut self, left: &[f32], right: &[f32], depth: usize) {
        add_product(&mut self.total, &mut self.single, left, right, depth);
    }

    #[inline(never)]
    pub fn add_f64(&mut self, left: &[f64], right: &[f64], depth: usize) {
        add_product(&mut self.total, &mut self.double, left, right, depth);
    }

    /// `[column, row]`.
    #[inline(never)]
    pub fn into_columns(self) -> Vec<f64> {
        by_columns(self.total.as_ref())
    }
}

fn add_product<S: Wide + RealField>(total: &mut Mat<f64>, part: &mut Mat<S>, left: &[S], right: &[S], depth: usize) {
    let (rows, columns) = total.shape();
    if part.shape() != (rows, columns) {
        *part = Mat::zeros(rows, columns);
    }
    let left = MatRef::from_row_major_slice(left, rows, depth);
    let right = MatRef::from_column_major_slice(right, depth, columns);
    matmul(part.as_mut(), Accum::Replace, left, right, S::of(1.0), Par::Seq);
    clear_vector_registers();
    for column in 0..columns {
        let sums = total.col_as_slice_mut(column).iter_mut().zip(part.col_as_slice(column));
        sums.for_each(|(total, part)| *total += part.as_f64());
    }
}

fn solve<S: Wide + RealField>(size: usize, matrix: &[S], rhs: &[S]) -> Result<Vec<S>> {
    ensure!(rhs.len() == size, "a system of {size} equations has {} right-hand sides", rhs.len());
    let rhs = Mat::from_fn(size, 1, |row, _| rhs[row]);
    Ok(by_columns(cholesky(size, matrix)?.solve(&rhs).as_ref()))
}

fn cholesky<S: Wide + RealField>(size: usize, matrix: &[S]) -> Result<Llt<S>> {
    let indefinite = |_| Error::Invalid(format!("a matrix of {size} by {size} is not positive definite"));
    square(size, matrix)?.llt(Side::Lower).map_err(indefinite)
}

fn square<S: Wide>(size: usize, row_major: &[S]) -> Result<Mat<S>> {
    let len = row_major.len();
    ensure!(size.checked_mul(size) == Some(len), "{len} entries are not a matrix of {size} by {size}");
    ensure!(row_major.iter().all(|entry| entry.is_finite()), "a matrix holds NaN or an infinity");
    Ok(Mat::from_fn(size, size, |row, column| row_major[row * size + column]))
}

/// faer's matrix product returns with the upper halves of the vector registers in use. On Intel's processors that slows
/// the thread's SSE code, and with it each `exp`, several times over.
fn clear_vector_registers() {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        // SAFETY: the processor has the instruction.
        unsafe { std::arch::x86_64::_mm256_zeroupper() }
    }
}

fn by_columns<S: Copy>(matrix: MatRef<'_, S>) -> Vec<S> {
    clear_vector_registers();
    let mut entries = Vec::with_capacity(matrix.nrows() * matrix.ncols());
    for column in matrix.col_iter() {
        entries.extend(column.iter().copied());
    }
    entries
}

fn whole_rows(len: usize, entries: usize) -> usize {
    entries.checked_div(len).unwrap_or(0)
}
