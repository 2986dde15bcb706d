//! Templates that are another's as it looks in mixed chunks.
//!
//! A mixing takes a part out of every spike. A template that was learnt without that part fits those chunks as well as the
//! whole one does, so the two would share one neuron's spikes for good.

use std::sync::Arc;

use spikecube_analysis::merge::compare_waveforms;
use spikecube_base::dot;
use spikecube_model::{Probe, UnitTemplate};

use super::merge::MergeRule;
use crate::{
    Result,
    preprocess::{Mixing, mixed_rows},
};

/// In calm chunks a twin gets only some collisions: the whole template's share of spikes there is this many times its own.
const CALMER: f32 = 3.0;

/// The chunks that a template's spikes were in.
#[derive(Clone, Default)]
pub(super) struct Whereabouts {
    spikes: usize,
    calm: usize,
    /// The most spikes in one mixed chunk, and that chunk's mixings.
    most_mixed: usize,
    mixings: Arc<[Mixing]>,
}

impl Whereabouts {
    /// Adds the `spikes` that the template has in a chunk with these `mixings`.
    pub fn add(&mut self, template: &UnitTemplate, spikes: usize, mixings: &Arc<[Mixing]>) {
        self.spikes += spikes;
        if !mixings.iter().any(|mixing| mixing.changes(&template.channels)) {
            self.calm += spikes;
        } else if spikes > self.most_mixed {
            self.most_mixed = spikes;
            self.mixings = Arc::clone(mixings);
        }
    }

    fn calm_share(&self) -> f32 {
        self.calm as f32 / self.spikes.max(1) as f32
    }

    /// A template's channels and mean, as they were in that chunk.
    fn mixed(&self, template: &UnitTemplate) -> (Vec<u32>, Vec<f32>) {
        let rows = mixed_rows(&template.channels, &template.mean, &self.mixings);
        (rows.keys().copied().collect(), rows.into_values().flatten().collect())
    }
}

/// Whether a template is rare in calm chunks, and in the others would be merged with one that is not.
pub(super) fn is_twin(
    index: usize,
    templates: &[UnitTemplate],
    whereabouts: &[Whereabouts],
    rule: &MergeRule,
    probe: &Probe,
) -> Result<bool> {
    let own = &whereabouts[index];
    let could_be_whole = |&other: &usize| {
        own.most_mixed > 0
            && whereabouts[other].calm_share() > CALMER * own.calm_share()
            && probe.distance(templates[index].main_channel(), templates[other].main_channel()) <= rule.reach_um
    };
    for other in (0..templates.len()).filter(could_be_whole) {
        let [a, b] = [index, other].map(|at| own.mixed(&templates[at]));
        let likeness = compare_waveforms((&a.0, &a.1), (&b.0, &b.1), -rule.most_lag..=rule.most_lag)?;
        let energies = [dot(&a.1, &a.1), dot(&b.1, &b.1)];
        let squared_distance = energies[0] + energies[1] - 2.0 * likeness.dot;
        if squared_distance < rule.distance.powi(2) + rule.share.powi(2) * energies[0].min(energies[1]) {
            return Ok(true);
        }
    }
    Ok(false)
}
