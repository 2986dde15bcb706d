//! Templates as they are in the cleaned traces.

use spikecube_base::{add_scaled, dot};
use spikecube_model::{Preprocessing, UnitTemplate};
use spikecube_ops::linalg::dense;

use crate::Result;

/// The inverse of the whitening.
pub(crate) struct Unwhitener {
    channels: usize,
    samples: usize,
    /// `[cleaned channel, whitened channel]`.
    inverse: Vec<f64>,
    /// `[cleaned sample, whitened sample]`.
    in_time: Vec<f32>,
}

impl Unwhitener {
    pub fn new(preprocessing: &Preprocessing) -> Result<Self> {
        let channels = preprocessing.channels.len();
        let mut whitening = vec![0.0; channels * channels];
        for (at, (row, channel)) in whitening.chunks_mut(channels).zip(&preprocessing.channels).enumerate() {
            // A silent channel passes through.
            row[at] = f64::from(channel.whitening.is_empty());
            channel.whitening.iter().for_each(|&(source, weight)| row[source] = weight);
        }
        let samples = preprocessing.samples();
        let taps = &preprocessing.whitening_taps;
        let tap = |at: usize| taps.get(taps.len() / 2 + (at / samples).abs_diff(at % samples)).copied().unwrap_or(0.0);
        let in_time = dense::inverse(samples, &(0..samples * samples).map(tap).collect::<Vec<_>>())?;
        Ok(Self {
            channels,
            samples,
            inverse: dense::inverse(channels, &whitening)?,
            in_time: in_time.into_iter().map(|weight| weight as f32).collect(),
        })
    }

    /// A template's mean on its own channels, `[channel, sample]`, in the units of the cleaned traces.
    pub fn mean(&self, template: &UnitTemplate) -> Vec<f32> {
        let mut cleaned = vec![0.0; template.mean.len()];
        for (trace, &channel) in cleaned.chunks_mut(self.samples).zip(&template.channels) {
            let weights = &self.inverse[channel as usize * self.channels..];
            for (row, &source) in template.mean.chunks(self.samples).zip(&template.channels) {
                add_scaled(trace, row, weights[source as usize] as f32);
            }
        }
        let in_time = |trace| self.in_time.chunks(self.samples).map(move |weights| dot(weights, trace));
        cleaned.chunks(self.samples).flat_map(in_time).collect()
    }
}
