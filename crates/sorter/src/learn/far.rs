//! The part of a large neuron's waveform that lies beyond the neighbourhood of its main channel.

use std::collections::BTreeMap;

use spikecube_base::{add_scaled, dot};

use super::layout::Layout;

/// Only a template this large, in variances of the noise, can leave anything that far away.
pub(super) const LEAST_ENERGY: f32 = 400.0;
/// A far channel is kept if it holds this much energy, beyond this multiple of what noise leaves in a mean.
const KEPT_ENERGY: f32 = 2.0;
const TIMES_NOISE: f32 = 2.0;

/// Each channel's row.
#[derive(Clone, Default)]
pub(super) struct Far(pub BTreeMap<u32, Vec<f32>>);

/// A row, `lag` samples earlier.
fn advanced(row: &[f32], lag: isize) -> Vec<f32> {
    let value = |at: usize| at.checked_add_signed(lag).and_then(|from| row.get(from)).copied().unwrap_or(0.0);
    (0..row.len()).map(value).collect()
}

impl Far {
    /// Adds a multiple of `[channel, sample]`, `lag` samples earlier.
    pub fn add(&mut self, channels: &[u32], waveform: &[f32], lag: isize, scale: f32) {
        for (&channel, row) in channels.iter().zip(waveform.chunks(waveform.len() / channels.len())) {
            add_scaled(self.0.entry(channel).or_insert_with(|| vec![0.0; row.len()]), &advanced(row, lag), scale);
        }
    }

    pub fn advanced(&self, lag: isize) -> Self {
        Self(self.0.iter().map(|(&channel, row)| (channel, advanced(row, lag))).collect())
    }

    /// Without the neighbourhood of `channel`.
    pub fn outside(mut self, channel: u32, layout: &Layout) -> Self {
        self.0.retain(|own, _| !layout.near.of(channel as usize).contains(own));
        self
    }

    /// The rows of a mean of `count` spikes that are more than its noise.
    pub fn significant(mut self, count: f32, layout: &Layout) -> Self {
        let least = KEPT_ENERGY + TIMES_NOISE * layout.row_noise() / count;
        self.0.retain(|_, row| dot(row, row) > least);
        self.0.values_mut().for_each(|row| *row = layout.denoised(row, count));
        self
    }
}
