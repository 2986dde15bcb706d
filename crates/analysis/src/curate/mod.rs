//! The rules that turn templates and their spikes into units: which are dropped, which are merged, and each one's label.
//!
//! Each rule takes plain data, so another sorter can use any of them alone.

mod artefacts;
mod collisions;
mod composites;
mod label;
mod merges;
mod residuals;

use std::ops::Range;

pub use artefacts::{Footprint, can_tell_by_footprint, is_wide_and_instant, keeps_a_clock, lies_at};
pub use collisions::collided_units;
pub use composites::composite_units;
pub use label::{Evidence, LabelOptions, label, missed_fraction};
pub use merges::{
    DUPLICATE_MS, Similarity, absent_share, share_a_refractory_period, similarities, take_turns_with_drift,
};
use merges::{LEAST_COSINE_ACROSS_DRIFT, LEAST_COSINE_IN_BURSTS};
use rayon::prelude::*;
pub use residuals::{REACH_UM, Residual, commonest_lag, residual_units};
use spikecube_model::{DisplacementBins, Probe, SortModel, SpikeTable, UnitTemplate};

use crate::{Error, Result};

/// Trains are compared in this many parts of each displacement bin.
const PARTS_OF_A_BIN: usize = 2;
/// A template that loses this share of its spikes under the threshold stands for the background of neurons too faint to
/// sort. Matching it keeps those out of the units, but it is no unit itself.
const BACKGROUND_MISSED: f64 = 0.35;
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
        for &frame in frames {
            let middle = frame - frame.saturating_sub(self.span.start) % len + len / 2;
            let time_s = middle as f64 / self.model.preprocessing.sample_rate;
            shares[parts.of(self.model.motion.displacement_um(shank, time_s, depth_um))] += 1.0 / frames.len() as f64;
        }
        shares
    }
}

/// The unit of each of a model's templates, or `None` for one that is dropped. Units count from 0, in the order of their
/// templates with most spikes.
///
/// `spikes` were matched in the frames `span`, and no neuron fires twice within `refractory_ms`. Fails on a model or a
/// table whose parts disagree.
pub fn assign_units(
    model: &SortModel,
    spikes: &SpikeTable,
    span: Range<u64>,
    refractory_ms: f64,
) -> Result<Vec<Option<u32>>> {
    let invalid = |error: spikecube_model::Error| Error::Invalid(error.to_string());
    let templates = &model.templates.list;
    let preprocessing = &model.preprocessing;
    model.check().and(spikes.check(templates.len())).map_err(invalid)?;
    let probe = preprocessing.sorted_probe().map_err(invalid)?;
    let frames = span.end.saturating_sub(span.start);

    let mut trains = vec![Vec::new(); templates.len()];
    let mut amplitudes = vec![Vec::new(); templates.len()];
    for ((&time, &template), &amplitude) in spikes.times.iter().zip(&spikes.templates).zip(&spikes.amplitudes) {
        trains[template as usize].push(time);
        amplitudes[template as usize].push(amplitude);
    }
    let missed = |(own, template): (Vec<f32>, &UnitTemplate)| {
        missed_fraction(&own, template.energy().into(), &model.matching.for_rate(template.rate_hz))
    };
    // NaN without spikes.
    let missed: Vec<f64> = amplitudes.into_par_iter().zip(templates).map(missed).collect();
    let residual = residual_units(templates, &trains, frames, &probe, preprocessing)?;
    let mut owners: Vec<Option<usize>> = (0..templates.len())
        .map(|template| (residual[template].is_none() && missed[template] < BACKGROUND_MISSED).then_some(template))
        .collect();

    let displacements = Displacements::new(model, &probe, &span);
    let mut pairs = similarities(templates, &probe, preprocessing)?;
    pairs.retain(|pair| pair.cosine >= LEAST_COSINE_ACROSS_DRIFT);
    pairs.sort_by(|a, b| b.cosine.total_cmp(&a.cosine));
    for pair in pairs {
        let [Some(a), Some(b)] = pair.templates.map(|template| owners[template]) else { continue };
        if a == b {
            continue;
        }
        let in_bursts = pair.cosine >= LEAST_COSINE_IN_BURSTS
            && share_a_refractory_period(&trains[a], &trains[b], preprocessing.sample_rate, refractory_ms)?;
        let across_drift = || {
            let channel = templates[a].main_channel();
            let of_time = displacements.time_shares(channel);
            let [of_a, of_b] = [a, b].map(|own| displacements.shares(channel, &trains[own]));
            take_turns_with_drift([trains[a].len(), trains[b].len()], [&of_a, &of_b], &of_time)
        };
        if in_bursts || model.templates.bins.count > 1 && across_drift() {
            let (kept, gone) = if trains[a].len() >= trains[b].len() { (a, b) } else { (b, a) };
            let moved = std::mem::take(&mut trains[gone]);
            trains[kept].extend(moved);
            trains[kept].sort();
            owners.iter_mut().filter(|owner| **owner == Some(gone)).for_each(|owner| *owner = Some(kept));
        }
    }
    let kept: Vec<usize> = (0..owners.len()).filter(|&template| owners[template] == Some(template)).collect();
    Ok(owners.iter().map(|owner| kept.binary_search(&(*owner)?).ok().map(|unit| unit as u32)).collect())
}
