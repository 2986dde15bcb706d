//! The features of a bounded number of each template's spikes.

use std::collections::BTreeMap;

use rand::{RngCore, SeedableRng};
use rand_pcg::Pcg64Mcg;

/// As many as SpikeInterface takes of a unit.
const MOST_SPIKES: usize = 500;

/// The features of up to 500 spikes of each template, drawn from a fixed seed. Isolation is measured on them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FeatureSample {
    /// By template, and then by a number drawn from the spike's time. Those with the least are kept.
    spikes: BTreeMap<u32, BTreeMap<u64, Vec<f32>>>,
}

impl FeatureSample {
    /// Offers the spike of a template at a frame.
    pub fn add(&mut self, template: u32, frame: u64, features: &[f32]) {
        self.insert(template, Pcg64Mcg::seed_from_u64(frame).next_u64(), features.to_vec());
    }

    pub(crate) fn insert(&mut self, template: u32, draw: u64, features: Vec<f32>) {
        let own = self.spikes.entry(template).or_default();
        if own.len() < MOST_SPIKES || own.last_key_value().is_some_and(|(&last, _)| draw < last) {
            own.insert(draw, features);
        }
        if own.len() > MOST_SPIKES {
            own.pop_last();
        }
    }

    /// Offers the spikes of another sample. The result does not depend on the order.
    pub fn append(&mut self, other: Self) {
        for (template, spikes) in other.spikes {
            spikes.into_iter().for_each(|(draw, features)| self.insert(template, draw, features));
        }
    }

    /// The features of a template's spikes, each as in [`Pushed::features`](crate::Pushed::features).
    pub fn of(&self, template: usize) -> impl Iterator<Item = &[f32]> {
        self.spikes.get(&(template as u32)).into_iter().flat_map(BTreeMap::values).map(Vec::as_slice)
    }

    /// Each spike's template, draw and features.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (u32, u64, &[f32])> {
        let each = self.spikes.iter();
        each.flat_map(|(&template, own)| own.iter().map(move |(&draw, features)| (template, draw, &features[..])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_is_bounded_spread_out_and_the_same_in_any_order() {
        let of = |frames: &mut dyn Iterator<Item = u64>| {
            let mut sample = FeatureSample::default();
            frames.for_each(|frame| sample.add(3, frame, &[frame as f32]));
            sample
        };
        let whole = of(&mut (0..5_000));
        let mut joined = of(&mut (2_000..5_000).rev());
        joined.append(of(&mut (0..2_000)));
        assert_eq!(joined, whole);
        assert_eq!((whole.of(3).count(), whole.of(2).count()), (MOST_SPIKES, 0));
        assert!((200..300).contains(&whole.of(3).filter(|features| features[0] < 2_500.0).count()));
    }
}
