//! FastICA: the fixed-point iteration of Hyvärinen (1999), for all components at once.
//!
//! The sums of an iteration are one covariance: that of the whitened traces with the contrast's derivative of each source.

mod host;
mod kernel;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use spikecube_base::dot;
use spikecube_core::{Buffer, Device, Real, Result, Wide, convert, ensure, interop};

use super::{
    Covariance, Pca,
    dense::{gram, product, transposed},
    pca::{rank, sign_of_largest},
    projection,
};
use crate::{
    spatial::{ChannelMatrix, Row, global_whitening},
    stats::mean,
};

/// The floor of the eigenvalues in an inverse square root: the least that a whitening takes.
const FLOOR: f64 = 1e-12;

/// The function of a source whose mean is to be as unlike a normal variable's as it can: scikit-learn's `fun`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Contrast {
    /// `ln cosh y`, which suits most sources.
    #[default]
    LogCosh,
    /// `-exp(-y² / 2)`, which outliers sway least.
    Exp,
    /// `y⁴ / 4`, the kurtosis.
    Cube,
}

/// The settings of [`Ica::fit`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct IcaOptions {
    /// The number of sources, from 1 to the channels. They lie in the span of as many principal components.
    pub components: usize,
    /// What tells a source from a mixture.
    pub contrast: Contrast,
    /// The most iterations; 200 by default.
    pub max_iterations: usize,
    /// A fit ends when each source's correlation with its last form is nearer ±1 than this; 1e-4 by default.
    pub tolerance: f64,
    /// Decides the mixtures that a fit starts from; 0 by default.
    pub seed: u64,
}

impl IcaOptions {
    /// The defaults, with this many components.
    pub fn new(components: usize) -> Self {
        Self { components, contrast: Contrast::default(), max_iterations: 200, tolerance: 1e-4, seed: 0 }
    }
}

/// The independent components of channels, as scikit-learn's `FastICA` finds them with a sample for each row.
///
/// Sources have a variance of 1. They come by descending power in the channels, each signed so that its largest weight
/// in `mixing` is positive.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::linalg::{Ica, IcaOptions};
///
/// // Two square waves, mixed by [[3, 1], [2, 2]].
/// let device = Device::host();
/// let traces = Buffer::from_slice(&device, [2, 4], &[4.0f32, 2.0, -2.0, -4.0, 4.0, 0.0, 0.0, -4.0])?;
/// let ica = Ica::fit(&traces, &IcaOptions::new(2))?;
/// let sources = ica.projection(&device)?.apply(&traces)?.to_vec()?;
/// let waves = [1.0, 1.0, -1.0, -1.0, 1.0, -1.0, 1.0, -1.0];
/// assert!(ica.converged && sources.iter().zip(waves).all(|(found, wave)| (found - wave).abs() < 0.01));
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Ica {
    /// Each channel's mean.
    pub mean: Vec<f64>,
    /// `[component, channel]`: the weights that make each source from the centred channels.
    pub unmixing: Vec<f64>,
    /// `[channel, component]`: what each source adds to each channel.
    pub mixing: Vec<f64>,
    /// The iterations that ran.
    pub iterations: usize,
    /// Whether the tolerance ended the fit. It may never do so if two or more sources are normal.
    pub converged: bool,
}

impl Ica {
    /// Finds the sources of all of `traces`. Each iteration downloads a small matrix; the traces stay on their device.
    ///
    /// Fails if an option is out of range, a sample is not finite, the samples vary in fewer directions than there are
    /// components, or the device fails or cannot hold two rows for each component.
    pub fn fit<F: Real>(traces: &Buffer<F, 2>, options: &IcaOptions) -> Result<Self> {
        let IcaOptions { components, tolerance, .. } = *options;
        ensure!((0.0..f64::INFINITY).contains(&tolerance), "tolerance is {tolerance}: use a finite number from 0 up");
        let pca = Pca::fit(&covariance_of(traces)?, components)?;
        let rank = rank::<F>(&pca.variances);
        ensure!(
            rank == components,
            "the samples vary in only {rank} directions, too few for {components} components: \
             ask for fewer, give more samples, or scale the channels alike"
        );
        let whitening = pca.scaled_components(&|variance| variance.sqrt().recip());
        let scores = projection::<F>(traces.device(), &whitening, &pca.mean)?.apply(traces)?;
        let scores = convert::<F, F::Sum, 2>(&scores)?;
        let spread = covariance_of(&scores)?.matrix()?;
        iterate(pca, &spread, options, &|weights| expectations(&scores, weights, options.contrast))
    }

    /// The [`projection`] from traces to sources, `[component, sample]`. It fails as that does.
    pub fn projection<F: Real>(&self, device: &Device) -> Result<ChannelMatrix<F>> {
        projection(device, &self.unmixing, &self.mean)
    }
}

fn covariance_of<F: Real>(traces: &Buffer<F, 2>) -> Result<Covariance<F>> {
    let [channels, samples] = traces.shape();
    let mut covariance = Covariance::new(traces.device(), channels)?;
    covariance.add(traces, 0..samples)?;
    Ok(covariance)
}

/// The means, over the samples, that an iteration needs.
struct Expectations {
    /// `[source, score]`: of a score times the contrast's first derivative at a source.
    products: Vec<f64>,
    /// Of its second derivative at each source.
    curvatures: Vec<f64>,
}

/// The expectations of the sources that `weights`, `[source, score]`, make of `scores`.
fn expectations<S: Wide>(scores: &Buffer<S, 2>, weights: &[f64], contrast: Contrast) -> Result<Expectations> {
    let device = scores.device();
    let size = scores.shape()[0];
    let mut rows: Vec<Row> = (0..size).map(|score| vec![(score, 1.0)]).collect();
    rows.extend(weights.chunks(size).map(|row| row.iter().copied().enumerate().collect()));
    // The scores, and below them the sources, which then give way to their derivatives.
    let mut stacked = ChannelMatrix::<S>::new(device, size, rows)?.apply(scores)?;
    let mut curvatures = Buffer::<S, 2>::empty(device, scores.shape())?;
    match interop::queue(device) {
        None => host::differentiate(&mut stacked.as_host_mut()?[scores.len()..], curvatures.as_host_mut()?, contrast),
        Some(queue) => kernel::differentiate(queue, &mut stacked, &mut curvatures, contrast)?,
    }
    let curvatures = mean(&curvatures)?;
    let matrix = covariance_of(&stacked)?.matrix()?;
    Ok(Expectations {
        products: matrix.chunks(2 * size).skip(size).flat_map(|row| &row[..size]).copied().collect(),
        curvatures: curvatures.to_vec()?.into_iter().map(S::as_f64).collect(),
    })
}

/// The inverse square root of a symmetric matrix.
fn inverse_root(size: usize, matrix: &[f64]) -> Result<Vec<f64>> {
    let mut root = vec![0.0; size * size];
    for (dense, sparse) in root.chunks_mut(size).zip(global_whitening(matrix, size, FLOOR)?) {
        sparse.into_iter().for_each(|(column, entry)| dense[column] = entry);
    }
    Ok(root)
}

/// The orthonormal rows that are nearest to those of a square matrix.
fn decorrelated(size: usize, rows: &[f64]) -> Result<Vec<f64>> {
    Ok(product(rows, &inverse_root(size, &gram(size, rows))?, size))
}

/// Turns the whitened scores of `pca` until they are independent. Rounding leaves their covariance, `spread`, a little off
/// the identity where the variances are far apart, so the rotation comes after a second whitening.
fn iterate(
    pca: Pca,
    spread: &[f64],
    options: &IcaOptions,
    expectations: &dyn Fn(&[f64]) -> Result<Expectations>,
) -> Result<Ica> {
    let size = options.components;
    let correction = inverse_root(size, spread)?;
    let mut random = Pcg64Mcg::seed_from_u64(options.seed);
    let start: Vec<f64> = (0..size * size).map(|_| random.random::<f64>() - 0.5).collect();
    let mut rotation = decorrelated(size, &start)?;
    let mut iterations = 0;
    let mut converged = false;
    while iterations < options.max_iterations && !converged {
        let Expectations { products, curvatures } = expectations(&product(&rotation, &correction, size))?;
        let mut step = product(&products, &correction, size);
        for (at, entry) in step.iter_mut().enumerate() {
            *entry -= curvatures[at / size] * rotation[at];
        }
        let next = decorrelated(size, &step)?;
        let settled = |(new, old): (&[f64], &[f64])| (dot(new, old).abs() - 1.0).abs() < options.tolerance;
        converged = next.chunks(size).zip(rotation.chunks(size)).all(settled);
        rotation = next;
        iterations += 1;
    }

    let channels = pca.mean.len();
    let weights = product(&rotation, &correction, size);
    let unmixing = product(&weights, &pca.scaled_components(&|variance| variance.sqrt().recip()), size);
    let patterns = product(&product(&weights, spread, size), &pca.scaled_components(&f64::sqrt), size);
    let mut sources: Vec<_> = patterns.chunks(channels).zip(unmixing.chunks(channels)).collect();
    sources.sort_by(|(a, _), (b, _)| dot(b, b).total_cmp(&dot(a, a)));
    let mut patterns = Vec::new();
    let mut unmixing = Vec::new();
    for (pattern, weights) in sources {
        let sign = sign_of_largest(pattern);
        patterns.extend(pattern.iter().map(|entry| sign * entry));
        unmixing.extend(weights.iter().map(|entry| sign * entry));
    }
    Ok(Ica { mean: pca.mean, unmixing, mixing: transposed(channels, &patterns), iterations, converged })
}
