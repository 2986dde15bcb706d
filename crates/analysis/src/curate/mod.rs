//! The rules that turn templates and their spikes into units: which are dropped, which are merged, and each one's label.
//!
//! Each rule takes plain data, so another sorter can use any of them alone.

mod label;
mod merges;
mod residuals;

pub use label::{Evidence, LabelOptions, label, missed_fraction};
pub use merges::{DUPLICATE_MS, Similarity, share_a_refractory_period, similarities, take_turns_with_drift};
use merges::{LEAST_COSINE_ACROSS_DRIFT, LEAST_COSINE_IN_BURSTS};
pub use residuals::residual_units;
use spikecube_model::{DisplacementBins, Probe, SortModel, SpikeTable};

use crate::{Error, Result};

/// Trains are compared in this many parts of each displacement bin.
const PARTS_OF_A_BIN: usize = 2;
/// The times at which the displacement is sampled, to tell how long the tissue stays at each.
const SAMPLED_TIMES: u64 = 10_000;

/// The share of some frames at which the tissue at a channel is in each displacement bin.
fn shares(model: &SortModel, probe: &Probe, channel: usize, frames: impl ExactSizeIterator<Item = u64>) -> Vec<f64> {
    let bins = DisplacementBins::new(model.templates.bins.extent_um, model.templates.bins.count * PARTS_OF_A_BIN);
    let shank = probe.shanks()[channel];
    let depth_um = probe.positions()[channel][1];
    let each = 1.0 / frames.len() as f64;
    let mut shares = vec![0.0; bins.count];
    for frame in frames {
        let time_s = frame as f64 / model.preprocessing.sample_rate;
        shares[bins.of(model.motion.displacement_um(shank, time_s, depth_um))] += each;
    }
    shares
}

/// The unit of each of a model's templates, or `None` for one that is dropped. Units count from 0, in the order of their
/// templates with most spikes.
///
/// `spikes` were matched in the frames `span`, and no neuron fires twice within `refractory_ms`. Fails on a model or a
/// table whose parts disagree.
pub fn assign_units(
    model: &SortModel,
    spikes: &SpikeTable,
    span: std::ops::Range<u64>,
    refractory_ms: f64,
) -> Result<Vec<Option<u32>>> {
    let invalid = |error: spikecube_model::Error| Error::Invalid(error.to_string());
    let templates = &model.templates.list;
    let preprocessing = &model.preprocessing;
    model.check().and(spikes.check(templates.len())).map_err(invalid)?;
    let probe = preprocessing.sorted_probe().map_err(invalid)?;
    let frames = span.end.saturating_sub(span.start);

    let mut trains = vec![Vec::new(); templates.len()];
    for (&time, &template) in spikes.times.iter().zip(&spikes.templates) {
        trains[template as usize].push(time);
    }
    let counts: Vec<usize> = trains.iter().map(Vec::len).collect();
    let residual = residual_units(templates, &trains, frames, &probe, preprocessing)?;
    let mut owners: Vec<Option<usize>> = (0..templates.len())
        .map(|template| (!residual[template] && counts[template] > 0).then_some(template))
        .collect();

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
            let times = (0..SAMPLED_TIMES as u32).map(|at| span.start + u64::from(at) * frames / SAMPLED_TIMES);
            let of_time = shares(model, &probe, channel, times);
            let [of_a, of_b] = [a, b].map(|own| shares(model, &probe, channel, trains[own].iter().copied()));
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
