//! Waveforms that outlast the whitening and the channels of one recording.

use serde::{Deserialize, Serialize};
use spikecube_base::dot;

use super::require;
use crate::Result;

/// A template as it is in the cleaned traces, at places on a shank. Days are compared in this form.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlacedTemplate {
    /// The id of its unit.
    pub unit: u32,
    /// The number of its shank.
    pub shank: u32,
    /// The number of sorts since the last that found its unit.
    pub days_absent: u32,
    /// The `[x, y]` of each row, in µm. They move with the tissue from day to day, so they need not be channels'.
    pub sites: Vec<[f64; 2]>,
    /// `[site, sample]`, over the window of its model, in µV or, where the gain is not known, in stored units.
    #[serde(skip)]
    pub waveform: Vec<f32>,
}

impl PlacedTemplate {
    /// The sum of the squares of its waveform.
    pub fn energy(&self) -> f32 {
        dot(&self.waveform, &self.waveform)
    }

    pub(super) fn check(&self, samples: usize) -> Result<()> {
        let is_filled = !self.sites.is_empty() && self.waveform.len() == self.sites.len() * samples;
        require(is_filled, "an absent unit's waveform does not fill its window")?;
        let are_finite = self.sites.as_flattened().iter().all(|um| um.is_finite());
        require(are_finite && self.energy().is_finite(), "an absent unit's waveform is not finite")
    }
}
