//! What the templates around a unit do to its accuracy.

use std::{cell::LazyCell, ops::Range};

use spikecube_model::{Probe, SortModel};

use super::{
    Displacements,
    merges::{LEAST_COSINE_ACROSS_DRIFT, MOST_TOGETHER, similarities, together},
};
use crate::Result;

/// A template stands for a neuron and for faint ones much like it, so its spikes scatter by more than the noise.
const SCATTER: f64 = 1.2;

/// What other templates give to a unit and take from it, for each of its own spikes.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct Rivalry {
    /// Their spikes that noise would carry past the midpoint between them and it.
    pub confused: f64,
    /// The spikes of like templates that take turns with it as the tissue drifts, and may be the same neuron's.
    pub split: f64,
}

/// The templates of a model, each with its neighbours.
pub struct Rivals<'a> {
    model: &'a SortModel,
    displacements: Displacements<'a>,
    trains: &'a [Vec<u64>],
    energies: Vec<f64>,
    /// For each template, its neighbours and its cosine with each.
    neighbours: Vec<Vec<(usize, f32)>>,
}

impl<'a> Rivals<'a> {
    /// `trains` has each template's ascending spikes in the frames `span`, and `probe` is that of the sorted channels.
    ///
    /// Fails unless there is a train for each template, and on waveforms of different lengths.
    pub fn new(model: &'a SortModel, probe: &'a Probe, span: &'a Range<u64>, trains: &'a [Vec<u64>]) -> Result<Self> {
        let templates = &model.templates.list;
        spikecube_base::ensure!(
            trains.len() == templates.len(),
            "{} trains for {} templates",
            trains.len(),
            templates.len()
        );
        let mut neighbours = vec![Vec::new(); templates.len()];
        for pair in similarities(templates, probe, &model.preprocessing)? {
            let [a, b] = pair.templates;
            neighbours[a].push((b, pair.cosine));
            neighbours[b].push((a, pair.cosine));
        }
        let energies = templates.iter().map(|template| template.energy().into()).collect();
        Ok(Self { displacements: Displacements::new(model, probe, span), model, trains, energies, neighbours })
    }

    /// For the unit whose main template is `template`, and whose spikes are at `times`. Nothing, without either.
    pub fn of(&self, template: usize, times: &[u64]) -> Rivalry {
        let templates = &self.model.templates.list;
        let mut rivalry = Rivalry::default();
        let Some(own) = templates.get(template).filter(|_| !times.is_empty()) else { return rivalry };
        let shares = |times: &[u64]| self.displacements.shares(own.main_channel(), times);
        let own_shares = LazyCell::new(|| shares(times));
        for &(other, cosine) in
            self.neighbours[template].iter().filter(|&&(other, _)| templates[other].unit != own.unit)
        {
            let [a, b] = [template, other].map(|at| self.energies[at]);
            let distance = (a + b - 2.0 * f64::from(cosine) * (a * b).sqrt()).max(0.0).sqrt();
            let spikes = self.trains[other].len() as f64;
            let crossing = libm::erfc(distance / 2.0 / SCATTER / std::f64::consts::SQRT_2) / 2.0;
            rivalry.confused += crossing * spikes / times.len() as f64;
            if self.model.templates.bins.count > 1
                && cosine >= LEAST_COSINE_ACROSS_DRIFT
                && together([&own_shares, &shares(&self.trains[other])]) <= MOST_TOGETHER
            {
                rivalry.split += spikes / (spikes + times.len() as f64);
            }
        }
        rivalry
    }
}
