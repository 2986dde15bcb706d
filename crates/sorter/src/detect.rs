//! Peaks at a multiple of each channel's noise.

use std::ops::Range;

use spikecube_core::{Buffer, Device};
use spikecube_model::Preprocessing;
use spikecube_synapse::{
    Neighbourhoods, Window,
    detect::{DetectOptions, detect_spikes},
    features::Basis,
};

use crate::{Polarity, Result};

/// Peaks this close on neighbouring channels are one spike.
const EXCLUSION_MS: f64 = 1.0;
const MOST_EXCLUSION: usize = 100;
/// The list of peaks first has room for one value in this many.
const VALUES_PER_PEAK: usize = 128;

pub(crate) fn neighbourhoods(device: &Device, preprocessing: &Preprocessing) -> Result<Neighbourhoods> {
    let probe = preprocessing.sorted_probe()?;
    Ok(Neighbourhoods::new(device, &probe, preprocessing.radius_um, preprocessing.max_channels)?)
}

pub(crate) fn window(preprocessing: &Preprocessing) -> Result<Window> {
    Ok(Window::new(preprocessing.before, preprocessing.after)?)
}

pub(crate) fn basis(device: &Device, preprocessing: &Preprocessing) -> Result<Basis<f32>> {
    Ok(Basis::new(device, window(preprocessing)?, &preprocessing.basis)?)
}

pub(crate) struct Finder {
    heights: Buffer<f32, 1>,
    options: DetectOptions,
}

impl Finder {
    /// `heights` has each channel's threshold; 0 for one with no noise, and so no signal.
    pub fn new(
        device: &Device,
        preprocessing: &Preprocessing,
        heights: impl Iterator<Item = f64>,
        polarity: Polarity,
    ) -> Result<Self> {
        let heights: Vec<f32> = heights.map(|height| if height > 0.0 { height as f32 } else { f32::MAX }).collect();
        let mut options = DetectOptions::default();
        options.exclusion = preprocessing.samples_in(EXCLUSION_MS).min(MOST_EXCLUSION);
        options.polarity = polarity;
        Ok(Self { heights: Buffer::from_slice(device, [heights.len()], &heights)?, options })
    }

    /// Each spike's sample and channel. A list that overflows is made again with more room.
    pub fn find(&self, traces: &Buffer<f32, 2>, near: &Neighbourhoods, range: Range<usize>) -> Result<Vec<(u32, u32)>> {
        let attempt = |capacity: usize| {
            let mut options = self.options.clone();
            options.capacity = capacity;
            detect_spikes(traces, &self.heights, near, range.clone(), &options)?.spikes.to_vec()
        };
        Ok(match attempt(traces.len() / VALUES_PER_PEAK) {
            Err(spikecube_core::Error::Overflow { needed, .. }) => attempt(needed),
            result => result,
        }?)
    }
}
