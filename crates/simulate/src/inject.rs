//! Known units in another recording.

use std::ops::Deref;

use spikecube_model::{ProbeMotion, Result, Source, SourceInfo};

use crate::{
    Donor, Population, Truth,
    store::{self, Held},
};

/// A recording with known units added to its neural columns. Integer sums saturate; other columns are left alone.
///
/// `S` is any pointer to a [`Source`]: a reference, a `Box` or an `Arc`.
#[derive(Debug)]
pub struct Injected<S> {
    source: S,
    truth: Truth,
}

impl<S: Deref<Target: Source>> Injected<S> {
    /// `noise_levels` has the level of each neural channel in stored units; a unit's peak is its SNR times the level of
    /// its main channel. Give 0 for a bad channel, which then gets no spikes.
    ///
    /// Fails on a recording without a probe or with a rate outside 1 kHz to 1 MHz, on levels that do not match its
    /// channels, and on an option outside its range.
    pub fn new(source: S, noise_levels: &[f64], population: &Population) -> Result<Self> {
        Self::in_tissue(source, noise_levels, population, &[], &ProbeMotion::default())
    }

    /// As [`Injected::new`], with units that have the shapes of the `donors` and move with the tissue.
    ///
    /// Unit `n` takes donor `n` modulo their number, and its sign. It goes at least 80 µm from the donor or to another
    /// shank, unless it is given a channel. On a probe without such room, the donor's channels are permuted. A unit has
    /// a generated shape if there are no donors, or if every permutation leaves it its donor's twin, as on one channel.
    ///
    /// The times of `motion` count from the source's first sample, and the population's own drift adds to it.
    ///
    /// Also fails on a donor that is ragged, flat or not finite, or whose channels or peak are out of range.
    pub fn in_tissue(
        source: S,
        noise_levels: &[f64],
        population: &Population,
        donors: &[Donor],
        motion: &ProbeMotion,
    ) -> Result<Self> {
        // Units added to a simulation of the same seed must not be twins of its own.
        let population = Population { seed: !population.seed, ..population.clone() };
        Ok(Self { truth: Truth::new(source.info(), noise_levels, &population, donors, motion)?, source })
    }

    /// The added units and their spikes.
    pub fn truth(&self) -> &Truth {
        &self.truth
    }
}

impl<S: Deref<Target: Source> + Send + Sync> Source for Injected<S> {
    fn info(&self) -> &SourceInfo {
        self.source.info()
    }

    fn check_sortable(&self) -> Result<()> {
        self.source.check_sortable()
    }

    fn read(&self, first: u64, out: &mut [u8]) -> Result<()> {
        self.info().check_read(first, out.len())?;
        self.source.read(first, out)?;
        store::render(self.info(), first, out, Held::AddedTo, |tile| self.truth.paint(tile))
    }
}
