//! The artefact of a stimulus whose times are known.

use serde::{Deserialize, Serialize};

use super::require;
use crate::Result;

/// One kind of stimulus, and what is subtracted at each.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stimulus {
    /// The frame at which each begins, ascending.
    pub frames: Vec<u64>,
    /// The samples of the waveform ahead of that.
    pub before: usize,
    /// The samples from that to a second edge within the waveform; 0 for none.
    pub duration: usize,
    /// `[sorted channel, sample]`, band-passed and not referenced.
    pub waveform: Vec<f32>,
    /// The sorted channel on which it is largest.
    pub channel: usize,
}

impl Stimulus {
    /// From a waveform with rows of `samples`.
    pub fn new(frames: Vec<u64>, before: usize, duration: usize, samples: usize, waveform: Vec<f32>) -> Self {
        let peak = (0..waveform.len()).max_by(|&a, &b| waveform[a].abs().total_cmp(&waveform[b].abs()));
        Self { frames, before, duration, waveform, channel: peak.unwrap_or(0) / samples.max(1) }
    }

    pub(super) fn check(&self, channels: usize) -> Result<()> {
        require(self.frames.is_sorted(), "a stimulus's times decrease")?;
        let samples = self.waveform.len() / channels;
        let fits = self.channel < channels && self.before.saturating_add(self.duration) < samples;
        require(fits && self.waveform.len() == channels * samples, "a stimulus's waveform does not fill its window")
    }
}
