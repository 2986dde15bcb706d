//! Principal components as a normal distribution.

use std::f64::consts::TAU;

use spikecube_base::dot;
use spikecube_core::{Device, Real, Result, ensure};

use super::{
    Covariance, Pca,
    check::{check_components, check_covariance},
    dense::{gram, product},
    pca::rank,
    projection,
};
use crate::spatial::ChannelMatrix;

/// Probabilistic PCA (Tipping and Bishop 1999): each sample is a mixture of a few standard normal latent variables, plus
/// noise of one variance on every channel. It is the model behind `score` and `get_covariance` of scikit-learn's `PCA`.
///
/// The likelihood of held-out samples says how many components are worth having:
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::linalg::{Covariance, ProbabilisticPca};
///
/// let device = Device::host();
/// let samples = [9.0f32, -9.0, 0.0, 0.0, 0.0, 5.0, -5.0, 0.0, 0.0, 1.0, -1.0, 0.0, 1.0, 0.0];
/// let traces = Buffer::from_slice(&device, [2, 7], &samples)?;
/// let (mut fitted, mut held_out) = (Covariance::new(&device, 2)?, Covariance::new(&device, 2)?);
/// fitted.add(&traces, 0..5)?;
/// held_out.add(&traces, 5..7)?;
/// let model = ProbabilisticPca::fit(&fitted, 1)?;
/// assert!((model.noise_variance() - 0.5).abs() < 1e-6);
/// assert!((model.score(&held_out)? + 4.15).abs() < 0.01);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct ProbabilisticPca {
    pca: Pca,
    noise_variance: f64,
}

impl ProbabilisticPca {
    /// Downloads `covariance` and fits a model with this many `components`.
    ///
    /// It fails as [`Pca::fit`] does, and if the model would be singular: the samples must vary in more directions than
    /// `components`, or in all.
    pub fn fit<F: Real>(covariance: &Covariance<F>, components: usize) -> Result<Self> {
        let channels = covariance.channels();
        check_components(components, channels)?;
        let mut pca = Pca::fit(covariance, channels)?;
        let rank = rank::<F>(&pca.variances);
        ensure!(
            rank > components || rank == channels,
            "the samples vary in only {rank} of {channels} directions, which leaves no noise beside {components} \
             components: ask for fewer than {rank}, give more samples, or scale the channels alike"
        );
        let rest = pca.variances.split_off(components);
        pca.components.truncate(components * channels);
        Ok(Self { pca, noise_variance: rest.iter().fold(0.0, |sum, variance| sum + variance / rest.len() as f64) })
    }

    /// The mean, the components, and the variance along each, of which the noise is a part.
    pub fn pca(&self) -> &Pca {
        &self.pca
    }

    /// The mean variance in the directions that the components leave; 0 if they leave none.
    pub fn noise_variance(&self) -> f64 {
        self.noise_variance
    }

    /// What each latent variable adds to each channel, `[component, channel]`.
    pub fn loadings(&self) -> Vec<f64> {
        self.pca.scaled_components(&|variance| self.deviation(variance))
    }

    /// The model's covariance, `[channel, channel]`.
    pub fn covariance(&self) -> Vec<f64> {
        let channels = self.pca.mean.len();
        let mut matrix = gram(channels, &self.loadings());
        matrix.iter_mut().step_by(channels + 1).for_each(|variance| *variance += self.noise_variance);
        matrix
    }

    /// The [`projection`] from traces to the expected latent variables, `[component, sample]`. It fails as that does.
    pub fn projection<F: Real>(&self, device: &Device) -> Result<ChannelMatrix<F>> {
        projection(device, &self.pca.scaled_components(&|variance| self.deviation(variance) / variance), &self.pca.mean)
    }

    /// Downloads the covariance of some samples, fitted or held out, and gives their mean log-likelihood.
    ///
    /// Fails unless there were one or more, all finite, with the model's number of channels.
    pub fn score<F: Real>(&self, samples: &Covariance<F>) -> Result<f64> {
        self.mean_log_likelihood(&samples.mean()?, samples.matrix()?)
    }

    fn mean_log_likelihood(&self, mean: &[f64], mut moments: Vec<f64>) -> Result<f64> {
        let Pca { mean: centre, components, variances } = &self.pca;
        let channels = centre.len();
        ensure!(mean.len() == channels, "the samples have {} channels, but the model has {channels}", mean.len());
        check_covariance(&moments, channels)?;
        let offset: Vec<f64> = mean.iter().zip(centre).map(|(mean, centre)| mean - centre).collect();
        moments.iter_mut().zip(gram(channels, &offset)).for_each(|(moment, shift)| *moment += shift);

        let mut rest: f64 = moments.iter().step_by(channels + 1).sum();
        let mut deviance = 0.0;
        let products = product(components, &moments, channels);
        for ((component, product), variance) in
            components.chunks(channels).zip(products.chunks(channels)).zip(variances)
        {
            let along = dot(component, product);
            deviance += (TAU * variance).ln() + along / variance;
            rest -= along;
        }
        if variances.len() < channels {
            let directions = (channels - variances.len()) as f64;
            deviance += directions * (TAU * self.noise_variance).ln() + rest / self.noise_variance;
        }
        Ok(-0.5 * deviance)
    }

    /// The standard deviation that a latent variable adds along a component of this variance.
    fn deviation(&self, variance: f64) -> f64 {
        (variance - self.noise_variance).max(0.0).sqrt()
    }
}
