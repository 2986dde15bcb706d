//! Templates that were learnt from a handful of collisions.

use spikecube_analysis::merge::has_spike_near;
use spikecube_model::{Preprocessing, Probe, UnitTemplate};

/// With more spikes than this, a template that always has company may be a neuron that another drives.
const MOST_SPIKES: usize = 20;
/// A neuron would be in company that often by no more than this chance.
const CHANCE: f64 = 1e-3;

/// Whether each of a few spikes lies within `gap` of one in the ascending `others`, which fire too seldom in `frames` for that
/// to be chance.
fn is_never_alone(own: &[u64], others: &[&[u64]], gap: u64, frames: u64) -> bool {
    let has_company = |&time: &u64| others.iter().any(|train| has_spike_near(train, time, gap));
    let expected = others.iter().map(|train| train.len() as f64).sum::<f64>() * 2.0 * gap as f64 / frames as f64;
    own.len() <= MOST_SPIKES && (1.0 - (-expected).exp()).powi(own.len() as i32) < CHANCE && own.iter().all(has_company)
}

/// Whether a template has few spikes, and each needed a busier template beside it to explain the traces.
pub(super) fn is_of_overlaps(
    index: usize,
    templates: &[UnitTemplate],
    trains: &[Vec<u64>],
    frames: u64,
    probe: &Probe,
    preprocessing: &Preprocessing,
) -> bool {
    let is_near = |other: usize| {
        probe.distance(templates[index].main_channel(), templates[other].main_channel()) <= preprocessing.radius_um
    };
    let busier = (0..templates.len()).filter(|&other| trains[other].len() > MOST_SPIKES && is_near(other));
    let others: Vec<&[u64]> = busier.map(|other| &trains[other][..]).collect();
    is_never_alone(&trains[index], &others, preprocessing.samples() as u64, frames)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_spikes_that_all_have_company_are_overlaps() {
        let busy: Vec<u64> = (1..200).map(|spike| spike * 1_000).collect();
        let beside = |spikes: usize| busy.iter().take(spikes).map(|time| time + 25).collect::<Vec<u64>>();
        assert!(is_never_alone(&beside(7), &[&busy], 50, 200_000));
        assert!(!is_never_alone(&[beside(7), vec![90_500]].concat(), &[&busy], 50, 200_000), "one is alone");
        assert!(!is_never_alone(&beside(2), &[&busy], 50, 200_000), "chance could do it");
        assert!(!is_never_alone(&beside(100), &[&busy], 50, 200_000), "a driven neuron");
    }
}
