//! The waveforms that units are matched with.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use spikecube_base::dot;

use super::require;
use crate::Result;

/// Equal parts of the range of displacements. A unit has a waveform for each, since a probe samples its field too
/// coarsely for interpolation to undo all of a displacement.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DisplacementBins {
    /// The lower edge of the first bin, and the upper edge of the last.
    pub extent_um: [f64; 2],
    /// The number of bins, at least 1.
    pub count: usize,
}

impl Default for DisplacementBins {
    /// One bin, for a probe that does not move.
    fn default() -> Self {
        Self::new([0.0, 0.0], 1)
    }
}

impl DisplacementBins {
    /// `count` bins over the extent.
    pub fn new(extent_um: [f64; 2], count: usize) -> Self {
        Self { extent_um, count }
    }

    /// The bin of a displacement; the nearest, for one outside them all.
    pub fn of(&self, displacement_um: f64) -> usize {
        let [least, most] = self.extent_um;
        let place = (displacement_um - least) / (most - least).max(1.0);
        ((place * self.count as f64) as usize).min(self.count.saturating_sub(1))
    }
}

/// The whitened waveforms of one cluster of spikes. Several templates may belong to one unit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UnitTemplate {
    /// The id of the unit that its spikes go to. With none they are subtracted, and not reported.
    pub unit: Option<u32>,
    /// Its sorted channels, the main one first.
    pub channels: Vec<u32>,
    /// How often it fired, which its threshold follows; 0 if that is not known.
    pub rate_hz: f64,
    /// The mean of its spikes, `[channel, sample]`.
    #[serde(skip)]
    pub mean: Vec<f32>,
    /// What is matched in each displacement bin, each `[channel, sample]`.
    #[serde(skip)]
    pub displaced: Vec<Vec<f32>>,
}

impl UnitTemplate {
    /// A template that is the same in each of `bins` displacement bins.
    pub fn new(unit: u32, channels: Vec<u32>, mean: Vec<f32>, bins: usize) -> Self {
        Self { unit: Some(unit), channels, rate_hz: 0.0, displaced: vec![mean.clone(); bins], mean }
    }

    /// The channel on which it is centred; 0 if it has none.
    pub fn main_channel(&self) -> usize {
        self.channels.first().map_or(0, |&channel| channel as usize)
    }

    /// The sum of the squares of its mean, in variances of the noise.
    pub fn energy(&self) -> f32 {
        dot(&self.mean, &self.mean)
    }
}

/// The templates of a sort.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Templates {
    /// The displacements that each has a waveform for.
    pub bins: DisplacementBins,
    /// The templates. A [`SpikeTable`](crate::SpikeTable) counts them by their place here.
    pub list: Vec<UnitTemplate>,
}

impl Templates {
    /// Templates that have a waveform for each of `bins`.
    pub fn new(bins: DisplacementBins, list: Vec<UnitTemplate>) -> Self {
        Self { bins, list }
    }

    pub(super) fn check(&self, channels: usize, samples: usize) -> Result<()> {
        require(self.bins.count > 0, "it has no displacement bin")?;
        self.list.par_iter().try_for_each(|template| {
            let known = template.channels.iter().all(|&channel| (channel as usize) < channels);
            require(known && !template.channels.is_empty(), "a template has no channel, or one past the last")?;
            require(template.displaced.len() == self.bins.count, "a template lacks a waveform for each bin")?;
            for waveform in template.displaced.iter().chain([&template.mean]) {
                require(waveform.len() == template.channels.len() * samples, "a waveform does not fill its window")?;
                require(dot(waveform, waveform).is_finite(), "a waveform is not finite")?;
            }
            Ok(())
        })
    }
}
