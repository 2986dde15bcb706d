//! Traces, a probe and spikes for the checks of operations on neighbourhoods.

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Real};
use spikecube_model::Probe;
use spikecube_runtime_tests::{integers, upload};
use spikecube_synapse::{Neighbourhoods, Spikes};

pub type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

/// A column of channels 20 µm apart, whose last two are on another shank: so rows of every length, padded.
pub fn probe(channels: usize) -> Fallible<Probe> {
    let shanks = (0..channels).map(|channel| u32::from(channel + 2 >= channels)).collect();
    Ok(Probe::with_shanks((0..channels).map(|channel| [0.0, 20.0 * channel as f64]).collect(), shanks)?)
}

/// Small whole numbers, and spikes anywhere: at the edges, and a little past the last sample and channel.
#[derive(Debug, Clone)]
pub struct Scene {
    pub channels: usize,
    pub samples: usize,
    pub seed: u64,
    pub spikes: Vec<(u32, u32)>,
}

impl Scene {
    pub fn any() -> impl Strategy<Value = Self> {
        (prop_oneof![Just(1usize), Just(7)], prop_oneof![0..3usize, 20..90usize], any::<u64>()).prop_flat_map(
            |(channels, samples, seed)| {
                let spikes = prop::collection::vec((0..samples as u32 + 2, 0..channels as u32 + 1), 0..40);
                spikes.prop_map(move |spikes| Self { channels, samples, seed, spikes })
            },
        )
    }

    pub fn values(&self) -> Vec<f64> {
        integers(self.seed, self.channels * self.samples, -6..=6)
    }

    pub fn on<F: Real>(&self, device: &Device) -> Fallible<(Buffer<F, 2>, Spikes, Neighbourhoods)> {
        let (samples, channels): (Vec<u32>, Vec<u32>) = self.spikes.iter().copied().unzip();
        Ok((
            upload(device, [self.channels, self.samples], &self.values())?,
            Spikes::from_slices(device, &samples, &channels)?,
            Neighbourhoods::new(device, &probe(self.channels)?, 45.0, 5)?,
        ))
    }
}

pub fn widened<F: Real>(values: Vec<F>) -> Vec<f64> {
    values.into_iter().map(F::as_f64).collect()
}
