//! The rows, components and samples that clusters are laid out in.

use multiversion::multiversion;
use spikecube_base::{add_scaled, dot};
use spikecube_synapse::Neighbourhoods;

/// The band holds about this share of a window's samples as dimensions outside the basis, each with a variance of at
/// most 1.
const OUTSIDE_DIMENSIONS: f32 = 0.4;

/// A waveform is `[neighbour, sample]` and a spike's features are `[component, neighbour]`, both padded with zeros to the
/// widest neighbourhood.
#[derive(Clone, Copy)]
pub(crate) struct Layout<'a> {
    pub near: &'a Neighbourhoods,
    /// `[component, sample]`, orthonormal.
    pub basis: &'a [f32],
    pub len: usize,
    pub before: usize,
    /// The number of displacement bins.
    pub bins: usize,
}

impl Layout<'_> {
    pub fn components(&self) -> usize {
        self.basis.len() / self.len
    }

    /// The values of a waveform.
    pub fn values(&self) -> usize {
        self.near.width() * self.len
    }

    /// The values of a spike's features.
    pub fn dimensions(&self) -> usize {
        self.near.width() * self.components()
    }

    /// `[channel, sample]` on `channels`, as a waveform on the neighbourhood of the first.
    pub fn on_neighbourhood(&self, channels: &[u32], values: &[f32]) -> Vec<f32> {
        let mut waveform = vec![0.0; self.values()];
        for (row, channel) in waveform.chunks_mut(self.len).zip(self.near.of(channels[0] as usize)) {
            if let Some(at) = channels.iter().position(|own| own == channel) {
                row.copy_from_slice(&values[at * self.len..][..self.len]);
            }
        }
        waveform
    }

    pub fn features(&self, waveform: &[f32]) -> Vec<f32> {
        features(self, waveform)
    }

    pub fn waveform(&self, features: &[f32]) -> Vec<f32> {
        waveform(self, features)
    }

    /// The most energy that noise puts in one row of one spike.
    pub fn row_noise(&self) -> f32 {
        self.components() as f32 + OUTSIDE_DIMENSIONS * self.len as f32
    }

    /// Shrinks each row of a mean of `count` spikes by the share of it that is noise, within the basis and outside it.
    pub fn denoised(&self, waveform: &[f32], count: f32) -> Vec<f32> {
        denoised(self, waveform, count)
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn features(layout: &Layout, waveform: &[f32]) -> Vec<f32> {
    let mut features = Vec::with_capacity(layout.dimensions());
    for vector in layout.basis.chunks(layout.len) {
        for row in waveform.chunks(layout.len) {
            features.push(dot(row, vector));
        }
    }
    features
}

#[multiversion(targets("x86_64+avx2"))]
fn waveform(layout: &Layout, features: &[f32]) -> Vec<f32> {
    let mut waveform = vec![0.0; layout.values()];
    for (vector, weights) in layout.basis.chunks(layout.len).zip(features.chunks(layout.near.width())) {
        for (row, &weight) in waveform.chunks_mut(layout.len).zip(weights) {
            add_scaled(row, vector, weight);
        }
    }
    waveform
}

#[multiversion(targets("x86_64+avx2"))]
fn denoised(layout: &Layout, waveform: &[f32], count: f32) -> Vec<f32> {
    let signal_share = |energy: f32, dimensions: f32| {
        let noise = dimensions / count;
        if energy > noise { 1.0 - noise / energy } else { 0.0 }
    };
    let mut denoised = vec![0.0; waveform.len()];
    for (inside, row) in denoised.chunks_mut(layout.len).zip(waveform.chunks(layout.len)) {
        let mut within = 0.0;
        for vector in layout.basis.chunks(layout.len) {
            let along = dot(row, vector);
            add_scaled(inside, vector, along);
            within += along * along;
        }
        let kept = signal_share(within, layout.components() as f32);
        let rest = signal_share(dot(row, row) - within, OUTSIDE_DIMENSIONS * layout.len as f32);
        inside.iter_mut().zip(row).for_each(|(inside, value)| *inside = kept * *inside + rest * (value - *inside));
    }
    denoised
}
