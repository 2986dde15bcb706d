//! Matching one step's window, and which of its matches are reported.

use std::{collections::BTreeMap, ops::Range};

use rayon::ThreadPool;
use spikecube_analysis::curate::DUPLICATE_MS;
use spikecube_core::{Device, Staging};
use spikecube_model::SortModel;
use spikecube_synapse::matching::{Match, MatchOptions, Template, TemplateSet, match_templates};

use super::{LiveSpike, blanking::Blanking, residual::Residual, threshold::Threshold};
use crate::{Result, matcher::Subtractor};

/// Calls that compile the kernels and fill the device's pools.
const WARM_UPS: usize = 3;
/// A match up to this far past the horizon has been seen well enough to be judged a transient.
const JUDGED_MS: f64 = 0.5;

/// Each template at one displacement.
pub(super) struct Chosen {
    /// Its index in `[template, bin]`.
    pub indices: Vec<u32>,
    pub set: TemplateSet,
}

/// For each template, the factor that takes its amplitudes to those of its unit's busiest one.
fn amplitude_scales(model: &SortModel) -> Vec<f32> {
    let templates = &model.templates.list;
    let mut busiest = BTreeMap::new();
    for template in templates {
        let best = busiest.entry(template.unit).or_insert(template);
        if template.rate_hz > best.rate_hz {
            *best = template;
        }
    }
    let scales = templates.iter().map(|template| (template.energy() / busiest[&template.unit].energy()).sqrt());
    scales.map(|scale| if scale.is_normal() { scale } else { 1.0 }).collect()
}

pub(super) struct Search<'a> {
    pub device: Device,
    model: &'a SortModel,
    subtractor: Subtractor<'a>,
    chosen: Chosen,
    threshold: Threshold,
    pub scales: Vec<f32>,
    /// What earlier steps subtracted within a template's length, by samples from that far before the window.
    recent: Vec<Match>,
    /// Each unit's latest spike.
    latest: BTreeMap<u32, u64>,
    pub transients: u64,
}

impl<'a> Search<'a> {
    /// One with no templates chosen yet, and the set of `[template, bin]` to choose from.
    pub fn new(device: &Device, model: &'a SortModel, rounds: Option<usize>) -> Result<(Self, TemplateSet)> {
        let mut subtractor =
            Subtractor::new(device, &model.preprocessing, &model.templates, &model.matching)?.timing_peaks();
        subtractor.options.rounds = rounds.unwrap_or(model.matching.rounds);
        let chosen = Chosen { indices: Vec::new(), set: subtractor.set.subset(&[])? };
        let every_template = std::mem::replace(&mut subtractor.set, chosen.set.subset(&[])?);
        let search = Self {
            device: device.clone(),
            threshold: Threshold::new(&model.preprocessing),
            scales: amplitude_scales(model),
            recent: Vec::new(),
            latest: BTreeMap::new(),
            transients: 0,
            model,
            subtractor,
            chosen,
        };
        Ok((search, every_template))
    }

    pub fn options(&self) -> &MatchOptions {
        &self.subtractor.options
    }

    /// `None` keeps the templates as they are.
    pub fn choose(&mut self, chosen: Option<Chosen>) {
        if let Some(chosen) = chosen {
            self.chosen = chosen;
        }
    }

    pub fn restart(&mut self) {
        self.recent.clear();
    }

    fn template(&self, spike: &Match) -> &Template {
        &self.subtractor.each[self.chosen.indices[spike.template as usize] as usize]
    }

    fn matches(&self, shape: [usize; 2], values: &[f32]) -> Result<Vec<Match>> {
        let mut staging = Staging::new(&self.device, shape)?;
        staging.as_mut_slice().copy_from_slice(values);
        Ok(match_templates(&mut staging.upload()?, &self.chosen.set, &self.subtractor.options)?.to_vec()?)
    }

    /// Matches a window that holds a spike, so that every kernel has run.
    pub fn warm_up(&self, residual: &Residual) -> Result<()> {
        let shape @ [channels, samples] = residual.shape();
        let mut values = vec![0.0; channels * samples];
        let template = &self.subtractor.each[self.chosen.indices[0] as usize];
        let rows = template.waveform().chunks(self.model.preprocessing.samples());
        for (&channel, row) in template.channels().iter().zip(rows) {
            values[channel as usize * samples + 1..][..row.len()].copy_from_slice(row);
        }
        (0..WARM_UPS).try_for_each(|_| self.matches(shape, &values).map(drop))
    }

    /// Subtracts the spikes before the horizon, and gives those that are reported among the frames of `span`.
    pub fn step(
        &mut self,
        residual: &mut Residual,
        variances: &[f32],
        blanking: &Blanking,
        span: Range<u64>,
        pool: &ThreadPool,
    ) -> Result<Vec<LiveSpike>> {
        let preprocessing = &self.model.preprocessing;
        let horizon = residual.horizon() as u32;
        let search = || self.matches(residual.shape(), residual.values());
        // Waking a thread would take a good part of a device's step.
        let mut matches = if self.device.is_host() { pool.install(search) } else { search() }?;
        for spike in matches.iter().filter(|spike| spike.sample < horizon) {
            residual.subtract(spike, self.template(spike));
        }
        let mut left = residual.clone();
        for spike in matches.iter().filter(|spike| spike.sample >= horizon) {
            left.subtract(spike, self.template(spike));
        }
        let judged = horizon + preprocessing.samples_in(JUDGED_MS) as u32;
        matches.retain(|spike| {
            spike.sample < judged
                && !blanking.covers(residual.frame(spike.sample as usize))
                && self.subtractor.passes(spike, self.threshold.variance(spike, self.template(spike), &left, variances))
        });

        let mut spikes = Vec::new();
        for spike in self.without_transients(matches, residual) {
            let template = spike.template as usize;
            let late = spike.shift + self.subtractor.peak_offsets.as_ref().map_or(0.0, |offsets| offsets[template]);
            let frame = residual.frame(spike.sample as usize) + late.round_ties_even() as i64;
            let sample = u64::try_from(frame).ok().filter(|sample| span.contains(sample));
            if let Some((sample, unit)) = sample.zip(self.model.templates.list[template].unit) {
                let amplitude = spike.amplitude * self.scales[template];
                spikes.push(LiveSpike { sample, unit, amplitude, template: spike.template });
            }
        }
        spikes.sort_by_key(|spike| spike.sample);
        let apart = preprocessing.samples_in(DUPLICATE_MS) as u64;
        spikes.retain(|spike| {
            let is_second = self.latest.get(&spike.unit).is_some_and(|latest| latest.abs_diff(spike.sample) <= apart);
            if !is_second {
                self.latest.insert(spike.unit, spike.sample);
            }
            !is_second
        });
        Ok(spikes)
    }

    /// The matches before the horizon that are no part of a transient, which may have begun in an earlier step.
    fn without_transients(&mut self, mut matches: Vec<Match>, residual: &Residual) -> Vec<Match> {
        let lead = self.model.preprocessing.samples() as u32;
        matches.iter_mut().for_each(|spike| spike.sample += lead);
        let mut all = [&self.recent[..], &matches].concat();
        all.sort_by_key(|spike| spike.sample);
        matches.retain(|spike| spike.sample < lead + residual.horizon() as u32);

        let templates: Vec<&Template> =
            self.chosen.indices.iter().map(|&at| &self.subtractor.each[at as usize]).collect();
        let judged = self.subtractor.without_transients(all, &templates);
        self.transients += judged.transients.iter().filter(|event| matches.contains(event)).count() as u64;
        self.recent.extend(&matches);
        self.recent.retain(|spike| spike.sample >= residual.step() as u32);
        self.recent.iter_mut().for_each(|spike| spike.sample -= residual.step() as u32);

        matches.retain(|spike| judged.spikes.contains(spike));
        matches.iter_mut().for_each(|spike| spike.sample -= lead);
        matches
    }
}
