//! The rules that turn templates and their spikes into units: which are dropped, which are merged, and each one's label.
//!
//! Each rule takes plain data, so another sorter can use any of them alone.

mod all_spikes;
mod artefacts;
mod collisions;
mod composites;
mod displacements;
mod label;
mod merges;
mod overlaps;
mod places;
mod residuals;
mod rivals;

use std::ops::Range;

pub use artefacts::{Footprint, can_tell_by_footprint, is_wide_and_instant, keeps_a_clock, lies_at, mirror_each_other};
pub use collisions::collided_units;
pub use composites::composite_units;
pub use displacements::Displacements;
pub use label::{Evidence, LabelOptions, label, missed_fraction};
pub use merges::{
    DUPLICATE_MS, Similarity, absent_share, break_a_refractory_period, share_a_refractory_period, similarities,
    take_turns_with_drift,
};
use merges::{LEAST_COSINE_ACROSS_DRIFT, LEAST_COSINE_IN_BURSTS};
pub use overlaps::{entangled_units, overlapped_units};
pub use places::Places;
use rayon::prelude::*;
use residuals::FAINT_NORM;
pub use residuals::{REACH_UM, Residual, commonest_lag, residual_units};
pub use rivals::{Rivalry, Rivals};
use spikecube_model::{SortModel, SpikeTable, UnitTemplate};

use crate::{Error, Result};

/// A template that loses this share of its spikes under the threshold stands for the background of neurons too faint to
/// sort. Matching it keeps those out of the units, but it is no unit itself.
const BACKGROUND_MISSED: f64 = 0.35;
/// A mean of few spikes fits their own noise, so they seem further from the threshold than they are. The loss is doubled at
/// this many spikes, and raised by less with more.
const FEW_SPIKES: f64 = 12.0;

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

    let (mut trains, amplitudes) = rayon::join(
        || spikes.by_template(&spikes.times, templates.len()),
        || spikes.by_template(&spikes.amplitudes, templates.len()),
    );
    let missed = |(own, template): (Vec<f32>, &UnitTemplate)| {
        let seen = missed_fraction(&own, template.energy().into(), &model.matching.for_rate(template.rate_hz));
        seen * (1.0 + (FEW_SPIKES / own.len() as f64).sqrt())
    };
    // NaN without spikes.
    let missed: Vec<f64> = amplitudes.into_par_iter().zip(templates).map(missed).collect();
    let residual = residual_units(templates, &trains, frames, &probe, preprocessing)?;
    let edges = preprocessing.stimulus_edges();
    // No subtraction is exact, and what one leaves of a stimulus is a residual too.
    let is_left_of_stimuli = |template: usize| {
        templates[template].energy().sqrt() < FAINT_NORM
            && lies_at(&trains[template], &edges, preprocessing.sample_rate)
    };
    let is_unit = |template: usize| {
        residual[template].is_none() && missed[template] < BACKGROUND_MISSED && !is_left_of_stimuli(template)
    };
    let mut owners: Vec<Option<usize>> =
        (0..templates.len()).map(|template| is_unit(template).then_some(template)).collect();

    let displacements = Displacements::new(model, &probe, &span);
    let mut pairs = similarities(templates, &probe, preprocessing)?;
    pairs.retain(|pair| pair.cosine >= LEAST_COSINE_ACROSS_DRIFT);
    pairs.sort_by(|a, b| b.cosine.total_cmp(&a.cosine));
    let are_one = |[a, b]: [usize; 2], cosine: f32, trains: &[Vec<u64>]| {
        let rate = preprocessing.sample_rate;
        let in_bursts =
            cosine >= LEAST_COSINE_IN_BURSTS && share_a_refractory_period(&trains[a], &trains[b], rate, refractory_ms)?;
        let across_drift = || {
            let channel = templates[a].main_channel();
            let of_time = displacements.time_shares(channel);
            let [of_a, of_b] = [a, b].map(|own| displacements.shares(channel, &trains[own]));
            let spikes = [trains[a].len(), trains[b].len()];
            Result::<bool>::Ok(
                take_turns_with_drift(cosine, spikes, [&of_a, &of_b], &of_time)
                    && !break_a_refractory_period(&trains[a], &trains[b], rate, refractory_ms)?,
            )
        };
        Result::<bool>::Ok(in_bursts || model.templates.bins.count > 1 && across_drift()?)
    };
    pairs.retain(|pair| pair.templates.iter().all(|&template| owners[template].is_some()));
    // A verdict holds until either template is joined to another.
    let first_verdicts: Vec<bool> =
        pairs.par_iter().map(|pair| are_one(pair.templates, pair.cosine, &trains)).collect::<Result<_>>()?;
    let mut has_grown = vec![false; templates.len()];
    // Twice, since the rate of a piece is known better once the pieces beside it are joined.
    for (pair, &first_verdict) in pairs.iter().zip(&first_verdicts).cycle().take(2 * pairs.len()) {
        let [Some(a), Some(b)] = pair.templates.map(|template| owners[template]) else { continue };
        if a == b {
            continue;
        }
        let verdict = if has_grown[a] || has_grown[b] { are_one([a, b], pair.cosine, &trains)? } else { first_verdict };
        if verdict {
            let (kept, gone) = if trains[a].len() >= trains[b].len() { (a, b) } else { (b, a) };
            let moved = std::mem::take(&mut trains[gone]);
            trains[kept].extend(moved);
            trains[kept].sort();
            has_grown[kept] = true;
            owners.iter_mut().filter(|owner| **owner == Some(gone)).for_each(|owner| *owner = Some(kept));
        }
    }
    // Only now has each neuron all its spikes, in the train of one template.
    let overlapped = overlapped_units(templates, &trains, &probe, preprocessing)?;
    let is_kept = |&template: &usize| owners[template] == Some(template) && !overlapped[template];
    let kept: Vec<usize> = (0..owners.len()).filter(is_kept).collect();
    Ok(owners.iter().map(|owner| kept.binary_search(&(*owner)?).ok().map(|unit| unit as u32)).collect())
}
