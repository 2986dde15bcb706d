//! Where the tissue was when spikes were matched.

use std::ops::Range;

use spikecube_model::{DisplacementBins, Probe, SortModel};

/// Trains are compared in this many parts of each displacement bin.
const PARTS_OF_A_BIN: usize = 2;
/// At most this many chunks are sampled, to tell how long the tissue stays at each displacement.
const SAMPLED_CHUNKS: u64 = 100_000;

/// The displacements that the chunks of a stretch were matched at.
pub struct Displacements<'a> {
    model: &'a SortModel,
    probe: &'a Probe,
    span: &'a Range<u64>,
}

impl<'a> Displacements<'a> {
    /// For the frames `span`; `probe` is that of the model's sorted channels.
    pub fn new(model: &'a SortModel, probe: &'a Probe, span: &'a Range<u64>) -> Self {
        Self { model, probe, span }
    }

    fn chunk_frames(&self) -> u64 {
        ((self.model.matching.chunk_s * self.model.preprocessing.sample_rate) as u64).max(1)
    }

    /// Whether an end of a channel's shank is within half the range that the tissue moves over.
    pub fn is_near_an_end(&self, channel: usize) -> bool {
        let [least, most] = self.model.templates.bins.extent_um;
        let places = || self.probe.shanks().iter().zip(self.probe.positions());
        let Some((shank, &[_, depth_um])) = places().nth(channel) else { return false };
        let reaches =
            |side: f64| places().any(|(own, [_, y])| own == shank && side * (y - depth_um) > (most - least) / 2.0);
        !(reaches(-1.0) && reaches(1.0))
    }

    /// The share of the time that the tissue at a channel spends in each part of a displacement bin.
    pub fn time_shares(&self, channel: usize) -> Vec<f64> {
        let chunks = self.span.end.saturating_sub(self.span.start).div_ceil(self.chunk_frames());
        let step = self.chunk_frames() * chunks.div_ceil(SAMPLED_CHUNKS).max(1);
        self.shares(channel, &self.span.clone().step_by(step as usize).collect::<Vec<_>>())
    }

    /// The same of some frames; nothing, for a channel that the probe lacks.
    pub fn shares(&self, channel: usize, frames: &[u64]) -> Vec<f64> {
        let whole = self.model.templates.bins;
        let parts = DisplacementBins::new(whole.extent_um, whole.count * PARTS_OF_A_BIN);
        let Some(&shank) = self.probe.shanks().get(channel) else { return Vec::new() };
        let depth_um = self.probe.positions()[channel][1];
        let len = self.chunk_frames();
        let mut shares = vec![0.0; parts.count];
        let middle = |frame: u64| frame - frame.saturating_sub(self.span.start) % len + len / 2;
        for together in frames.chunk_by(|&a, &b| middle(a) == middle(b)) {
            let time_s = middle(together[0]) as f64 / self.model.preprocessing.sample_rate;
            let part = parts.of(self.model.motion.displacement_um(shank, time_s, depth_um));
            shares[part] += together.len() as f64 / frames.len() as f64;
        }
        shares
    }
}
