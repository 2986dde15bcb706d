//! Projection on a basis, and the basis of most variance.

use spikecube_core::{Device, Real, Result, ensure};

use super::{
    Covariance,
    check::{check_components, check_covariance},
    dense::{Eigen, symmetric_eigen},
};
use crate::spatial::ChannelMatrix;

/// Rounding leaves a direction with no variance a few steps of the largest variance, and fewer than this.
const ROUNDING_STEPS: f64 = 8.0;

/// The matrix that subtracts `mean`, one value for each channel, and projects on `basis`, `[component, channel]`.
///
/// The mean is subtracted first, so an offset far larger than the signal does not swamp it. Fails if `mean` is empty,
/// `basis` is not whole rows of that length, or a value is not finite.
///
/// ```
/// use spikecube_core::{Buffer, Device};
///
/// let device = Device::host();
/// let traces = Buffer::from_slice(&device, [2, 2], &[11.0f32, 9.0, 23.0, 20.0])?;
/// let difference = spikecube_ops::linalg::projection(&device, &[-1.0, 1.0], &[10.0, 20.0])?;
/// assert_eq!(difference.apply(&traces)?.to_vec()?, [2.0, 1.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn projection<F: Real>(device: &Device, basis: &[f64], mean: &[f64]) -> Result<ChannelMatrix<F>> {
    let (len, channels) = (basis.len(), mean.len());
    ensure!(
        channels > 0 && len % channels == 0,
        "a basis of {len} values is not whole rows of {channels} channels, the length of the mean"
    );
    let rows = basis.chunks(channels).map(|row| row.iter().copied().enumerate().collect()).collect();
    ChannelMatrix::new(device, channels, rows)?.about(mean)
}

/// The principal components of channels, as scikit-learn's `PCA` finds them with a sample for each row.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::linalg::{Covariance, Pca};
///
/// let device = Device::host();
/// let traces = Buffer::from_slice(&device, [2, 3], &[7.0f32, 10.0, 13.0, 4.0, 0.0, -4.0])?;
/// let mut covariance = Covariance::new(&device, 2)?;
/// covariance.add(&traces, 0..3)?;
/// let pca = Pca::fit(&covariance, 1)?;
/// assert!((pca.variances[0] - 25.0).abs() < 1e-4);
/// let scores = pca.projection(&device)?.apply(&traces)?.to_vec()?;
/// assert!((scores[0] - 5.0).abs() < 1e-4);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Pca {
    /// Each channel's mean.
    pub mean: Vec<f64>,
    /// `[component, channel]`: unit vectors by descending variance, each signed so that its largest entry is positive.
    pub components: Vec<f64>,
    /// The variance along each, with the divisor `samples - 1`.
    pub variances: Vec<f64>,
}

impl Pca {
    /// Downloads `covariance` and finds its first `components`.
    ///
    /// Fails unless they number from 1 to the channels, and there were two or more samples, all finite.
    pub fn fit<F: Real>(covariance: &Covariance<F>, components: usize) -> Result<Self> {
        let samples = covariance.samples();
        ensure!(samples >= 2, "principal components need 2 or more samples, and the covariance has {samples}");
        let (mean, matrix) = (covariance.mean()?, covariance.matrix()?);
        let channels = mean.len();
        check_components(components, channels)?;
        check_covariance(&matrix, channels)?;
        let Eigen { values, mut vectors } = symmetric_eigen(channels, &matrix)?;
        vectors.truncate(components * channels);
        for vector in vectors.chunks_mut(channels) {
            let sign = sign_of_largest(vector);
            vector.iter_mut().for_each(|entry| *entry *= sign);
        }
        let unbiased = |value: &f64| value.max(0.0) * samples as f64 / (samples - 1) as f64;
        Ok(Self { mean, components: vectors, variances: values[..components].iter().map(unbiased).collect() })
    }

    /// The [`projection`] from traces to scores, `[component, sample]`. It fails as that does.
    pub fn projection<F: Real>(&self, device: &Device) -> Result<ChannelMatrix<F>> {
        projection(device, &self.components, &self.mean)
    }

    /// The components, each times `scale` of its variance.
    pub(super) fn scaled_components(&self, scale: &dyn Fn(f64) -> f64) -> Vec<f64> {
        let mut scaled = self.components.clone();
        for (component, &variance) in scaled.chunks_mut(self.mean.len()).zip(&self.variances) {
            let scale = scale(variance);
            component.iter_mut().for_each(|entry| *entry *= scale);
        }
        scaled
    }
}

/// The sign of the entry that is farthest from 0; the first, in a tie.
pub(super) fn sign_of_largest(vector: &[f64]) -> f64 {
    vector.iter().fold(0.0f64, |best, &entry| if entry.abs() > best.abs() { entry } else { best }).signum()
}

/// How many of the descending `variances` of a covariance of `F` are more than its rounding.
pub(super) fn rank<F: Real>(variances: &[f64]) -> usize {
    variances.iter().take_while(|&&variance| variance > ROUNDING_STEPS * F::Sum::EPSILON * variances[0]).count()
}
