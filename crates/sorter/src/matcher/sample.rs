//! The features of a bounded number of each template's spikes.

use std::{
    collections::{BTreeMap, BinaryHeap},
    sync::{Mutex, PoisonError},
};

use rand::{RngCore, SeedableRng};
use rand_pcg::Pcg64Mcg;

/// As many as SpikeInterface takes of a unit.
const MOST_SPIKES: usize = 500;

/// Those of one template's spikes that have the least draws.
#[derive(Debug, Clone, Default)]
struct Kept {
    /// Each one's draw, which is a number drawn from its time, and its row.
    draws: BinaryHeap<(u64, usize)>,
    /// `[row, feature]`.
    features: Vec<f32>,
}

impl Kept {
    fn insert(&mut self, draw: u64, features: &[f32]) {
        if self.draws.len() < MOST_SPIKES {
            self.draws.push((draw, self.draws.len()));
            self.features.extend_from_slice(features);
        } else if let Some(mut last) = self.draws.peek_mut().filter(|last| draw < last.0) {
            last.0 = draw;
            self.features.iter_mut().skip(last.1 * features.len()).zip(features).for_each(|(to, from)| *to = *from);
        }
    }

    fn append(&mut self, other: &Self) {
        other.draws.iter().for_each(|&(draw, row)| self.insert(draw, other.row(row)));
    }

    fn row(&self, row: usize) -> &[f32] {
        let len = self.features.len() / self.draws.len();
        &self.features[row * len..][..len]
    }

    /// In the order of their draws.
    fn rows(&self) -> impl Iterator<Item = (u64, &[f32])> {
        let mut draws = self.draws.clone().into_vec();
        draws.sort_unstable_by_key(|&(draw, _)| draw);
        draws.into_iter().map(|(draw, row)| (draw, self.row(row)))
    }
}

impl PartialEq for Kept {
    fn eq(&self, other: &Self) -> bool {
        self.rows().eq(other.rows())
    }
}

/// The features of up to 500 spikes of each template, drawn from a fixed seed. Isolation is measured on them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FeatureSample {
    templates: BTreeMap<u32, Kept>,
}

fn draw(frame: u64) -> u64 {
    Pcg64Mcg::seed_from_u64(frame).next_u64()
}

impl FeatureSample {
    /// Offers the spike of a template at a frame. All spikes must have as many features.
    pub fn add(&mut self, template: u32, frame: u64, features: &[f32]) {
        self.insert(template, draw(frame), features);
    }

    /// The features of a template's spike at a frame, if it was drawn.
    pub(crate) fn at(&self, template: u32, frame: u64) -> Option<&[f32]> {
        let own = self.templates.get(&template)?;
        let wanted = draw(frame);
        // Most spikes of a long recording lie past the last that was drawn.
        own.draws.peek().filter(|last| wanted <= last.0)?;
        own.draws.iter().find(|(draw, _)| *draw == wanted).map(|&(_, row)| own.row(row))
    }

    pub(crate) fn insert(&mut self, template: u32, draw: u64, features: &[f32]) {
        self.templates.entry(template).or_default().insert(draw, features);
    }

    /// Offers the spikes of another sample. The result does not depend on the order.
    pub fn append(&mut self, other: Self) {
        for (template, other) in other.templates {
            self.templates.entry(template).or_default().append(&other);
        }
    }

    /// The features of a template's spikes, each as in [`Pushed::features`](crate::Pushed::features).
    pub fn of(&self, template: usize) -> impl Iterator<Item = &[f32]> {
        self.templates.get(&(template as u32)).into_iter().flat_map(Kept::rows).map(|(_, features)| features)
    }

    /// Each spike's template, draw and features.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (u32, u64, &[f32])> {
        let each = self.templates.iter();
        each.flat_map(|(&template, own)| own.rows().map(move |(draw, features)| (template, draw, features)))
    }
}

/// A sample that many threads add to.
pub(super) struct SharedSample(Vec<Mutex<Kept>>);

impl SharedSample {
    pub fn new(templates: usize) -> Self {
        Self((0..templates).map(|_| Mutex::default()).collect())
    }

    /// As [`FeatureSample::append`].
    pub fn append(&self, other: FeatureSample) {
        for (template, other) in other.templates {
            self.0[template as usize].lock().unwrap_or_else(PoisonError::into_inner).append(&other);
        }
    }

    pub fn into_sample(self) -> FeatureSample {
        let each = self.0.into_iter().map(|kept| kept.into_inner().unwrap_or_else(PoisonError::into_inner));
        FeatureSample { templates: (0..).zip(each).filter(|(_, kept)| !kept.draws.is_empty()).collect() }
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
