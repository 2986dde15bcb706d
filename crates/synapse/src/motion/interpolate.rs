//! Kriging: the traces that the probe would have recorded had it moved with the tissue.

use rayon::prelude::*;
use spikecube_base::dot;
use spikecube_core::{Device, Error, Result, ensure};
use spikecube_model::Probe;
use spikecube_ops::linalg::dense;

use crate::Neighbourhoods;

/// The channels that each one is interpolated from.
const SOURCES: usize = 16;
/// Added to the kernel's diagonal: the share of a channel's variance taken for noise of its own.
const NUGGET: f64 = 0.01;

/// Makes the rows of the channel matrix that undoes a displacement, for `spikecube_ops::spatial`.
#[derive(Debug)]
pub struct Interpolator {
    probe: Probe,
    sigma_um: f64,
    near: Neighbourhoods,
    /// For each channel, the inverse of the kernel among its neighbours.
    inverses: Vec<Vec<f64>>,
}

fn squared_distance(a: [f64; 2], b: [f64; 2]) -> f64 {
    (a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2)
}

impl Interpolator {
    /// With a Gaussian kernel of standard deviation `sigma_um`; about the distance between nearest channels is right.
    ///
    /// Fails unless that is positive and finite.
    pub fn new(probe: &Probe, sigma_um: f64) -> Result<Self> {
        ensure!(
            sigma_um > 0.0 && sigma_um.is_finite(),
            "an interpolation kernel of {sigma_um} µm: use a positive width"
        );
        let near = Neighbourhoods::new(&Device::host(), probe, 8.0 * sigma_um, SOURCES)?;
        let mut interpolator = Self { probe: probe.clone(), sigma_um, near, inverses: Vec::new() };
        let inverse = |channel: usize| {
            let sources = interpolator.near.of(channel);
            let size = sources.len();
            let entry = |a: usize, b: usize| {
                let nugget = if a == b { NUGGET } else { 0.0 };
                interpolator.kernel(probe.positions()[sources[a] as usize], sources[b]) + nugget
            };
            let kernel: Vec<f64> = (0..size * size).map(|at| entry(at / size, at % size)).collect();
            dense::inverse_positive(size, &kernel)
                .map_err(|_| Error::Invalid("the probe's positions are too large".into()))
        };
        interpolator.inverses = (0..probe.channels()).into_par_iter().map(inverse).collect::<Result<_>>()?;
        Ok(interpolator)
    }

    fn kernel(&self, position: [f64; 2], channel: u32) -> f64 {
        (-0.5 * squared_distance(position, self.probe.positions()[channel as usize]) / self.sigma_um.powi(2)).exp()
    }

    /// For each channel, the `(channel, weight)` pairs that give the signal `displacement_um(channel)` above it.
    ///
    /// A position past the end of the shank fades to 0. No row has a norm above 1, since extrapolating would otherwise
    /// raise the noise there above the thresholds. Shanks do not mix.
    pub fn rows(&self, displacement_um: impl Fn(usize) -> f64) -> Vec<Vec<(usize, f64)>> {
        let positions = self.probe.positions();
        let row = |channel: usize| {
            let wanted = [positions[channel][0], positions[channel][1] + displacement_um(channel)];
            let away = |channel: &u32| squared_distance(wanted, positions[*channel as usize]);
            let mut nearest = channel as u32;
            while let Some(&nearer) = self.near.of(nearest as usize).iter().find(|other| away(other) < away(&nearest)) {
                nearest = nearer;
            }
            let (sources, inverse) = (self.near.of(nearest as usize), &self.inverses[nearest as usize]);
            let kernel: Vec<f64> = sources.iter().map(|&source| self.kernel(wanted, source)).collect();
            let weights: Vec<f64> = inverse.chunks(sources.len()).map(|row| dot(row, &kernel)).collect();
            let gain = dot(&weights, &weights).sqrt().max(1.0);
            sources.iter().zip(weights).map(|(&source, weight)| (source as usize, weight / gain)).collect()
        };
        (0..positions.len()).map(row).collect()
    }
}
