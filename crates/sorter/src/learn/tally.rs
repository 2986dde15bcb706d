//! What each template's matches add up to over a pass: its train, and the means of its spikes.

use rayon::prelude::*;
use spikecube_analysis::{curate::commonest_lag, merge::has_spike_near};
use spikecube_base::add_scaled;
use spikecube_model::UnitTemplate;
use spikecube_synapse::{average::WaveformSums, matching::Match};

use super::{
    Learner,
    cluster::{Cluster, Mean},
    far::{self, Far},
    layout::Layout,
    observe::Seen,
    twins::Whereabouts,
};
use crate::{Result, stream::Stream};

/// A template that keeps one lag to this share of a larger one's spikes has matched a part of that neuron.
const LEAST_LOCKED: f32 = 0.3;
/// It is first tried on this many of them, and must lie near a third of that share: it fails to once in 50,000 times.
const TRIED_SPIKES: usize = 64;

/// The sums of the residuals of the large templates, on their wide neighbourhoods.
struct WideSums {
    /// The indices of those templates, ascending.
    large: Vec<usize>,
    sums: WaveformSums<f32>,
}

impl WideSums {
    fn new(stream: &Stream, learner: &Learner, templates: &[UnitTemplate]) -> Result<Self> {
        let reaches_further = |channel: usize| learner.wide.of(channel).len() > learner.near.of(channel).len();
        let is_large = |template: &UnitTemplate| {
            template.energy() >= far::LEAST_ENERGY && reaches_further(template.main_channel())
        };
        let large: Vec<usize> = (0..templates.len()).filter(|&index| is_large(&templates[index])).collect();
        let channels: Vec<u32> = large.iter().map(|&index| templates[index].channels[0]).collect();
        Ok(Self { sums: WaveformSums::new(stream.device(), &learner.wide, learner.basis.window(), &channels)?, large })
    }

    fn add(&mut self, seen: &Seen) -> Result<()> {
        let window =
            |spike: &Match| Some((spike.sample, self.large.binary_search(&(spike.template as usize)).ok()? as u32));
        let windows: Vec<_> = seen.matches.iter().filter_map(window).collect();
        if !windows.is_empty() {
            self.sums.add(&seen.residual, &windows)?;
        }
        Ok(())
    }

    fn means(&self, learner: &Learner, templates: &[UnitTemplate]) -> Result<Vec<Option<Far>>> {
        let len = learner.preprocessing.samples();
        let sums = self.sums.sums().to_vec()?;
        let values = learner.wide.width() * len;
        let counts = self.sums.counts();
        let large = &self.large;
        let mean = |(index, template): (usize, &UnitTemplate)| {
            let at = large.binary_search(&index).ok()?;
            let channels = learner.wide.of(template.main_channel());
            let mut mean = Far::default();
            mean.add(channels, &sums[at * values..][..channels.len() * len], 0, 1.0 / counts[at].max(1) as f32);
            Some(mean)
        };
        Ok(templates.par_iter().enumerate().map(mean).collect())
    }
}

/// The matches of the chunks so far.
pub(super) struct Tally<'a> {
    templates: &'a [UnitTemplate],
    bins: usize,
    trains: Vec<Vec<u64>>,
    whereabouts: Vec<Whereabouts>,
    /// `[template, bin]`.
    amplitudes: Vec<f32>,
    sums: WaveformSums<f32>,
    wide: WideSums,
}

impl<'a> Tally<'a> {
    pub fn new(stream: &Stream, learner: &Learner, templates: &'a [UnitTemplate]) -> Result<Self> {
        let bins = learner.bins.count;
        let slots: Vec<u32> = templates.iter().flat_map(|template| vec![template.channels[0]; bins]).collect();
        Ok(Self {
            trains: vec![Vec::new(); templates.len()],
            whereabouts: vec![Whereabouts::default(); templates.len()],
            amplitudes: vec![0.0; slots.len()],
            sums: WaveformSums::new(stream.device(), &learner.near, learner.basis.window(), &slots)?,
            wide: WideSums::new(stream, learner, templates)?,
            templates,
            bins,
        })
    }

    pub fn add(&mut self, seen: &Seen) -> Result<()> {
        let mut windows = Vec::with_capacity(seen.matches.len());
        let mut counts = vec![0; self.templates.len()];
        for spike in &seen.matches {
            let template = spike.template as usize;
            let slot = template * self.bins + seen.bins[self.templates[template].main_channel()];
            counts[template] += 1;
            windows.push((spike.sample, slot as u32));
            self.amplitudes[slot] += spike.amplitude;
            self.trains[template].push(seen.chunk.frame(spike.sample as usize));
        }
        for ((whereabouts, count), template) in self.whereabouts.iter_mut().zip(counts).zip(self.templates) {
            whereabouts.add(template, count, &seen.mixings);
        }
        self.sums.add(&seen.residual, &windows)?;
        self.wide.add(seen)
    }

    pub fn finish(mut self, learner: &Learner) -> Result<Totals> {
        let residuals = self.sums.sums().to_vec()?;
        let far = self.wide.means(learner, self.templates)?;
        self.trains.par_iter_mut().for_each(|train| train.sort_unstable());
        Ok(Totals {
            trains: self.trains,
            whereabouts: self.whereabouts,
            counts: self.sums.counts().to_vec(),
            amplitudes: self.amplitudes,
            residuals,
            far,
        })
    }
}

/// A finished [`Tally`].
pub(super) struct Totals {
    pub trains: Vec<Vec<u64>>,
    pub whereabouts: Vec<Whereabouts>,
    /// `[template, bin]`: the count of spikes, and the sums of their amplitudes and of their residuals.
    counts: Vec<u64>,
    amplitudes: Vec<f32>,
    residuals: Vec<f32>,
    /// The mean residual of each large template, on all the channels that its neuron could reach.
    far: Vec<Option<Far>>,
}

/// Whether enough of the spikes of `train` may lie within `window` of one in `other` for the two to be locked.
fn may_be_locked(train: &[u64], other: &[u64], window: u64) -> bool {
    let tried = train.iter().step_by((train.len() / TRIED_SPIKES).max(1));
    tried.clone().filter(|&&time| has_spike_near(other, time, window)).count() as f32
        >= LEAST_LOCKED / 3.0 * tried.len() as f32
}

impl Totals {
    /// The cluster of all the spikes that a template matched.
    pub fn whole(&self, index: usize, template: &UnitTemplate, layout: &Layout) -> Cluster {
        let mean = |(bin, subtracted): (usize, &Vec<f32>)| {
            let slot = index * layout.bins + bin;
            let mut sum = self.residuals[slot * layout.values()..][..layout.values()].to_vec();
            add_scaled(&mut sum, &layout.on_neighbourhood(&template.channels, subtracted), self.amplitudes[slot]);
            Mean::of_sum(self.counts[slot] as f32, sum)
        };
        let bins = template.displaced.iter().enumerate().map(mean).collect();
        Cluster { channel: template.channels[0], bins, far: Far::default() }
    }

    /// The mean of a template's spikes beyond its neighbourhood, with what smaller templates took of that.
    pub fn far(&self, index: usize, templates: &[UnitTemplate], energies: &[f32], learner: &Learner) -> Far {
        let layout = learner.layout();
        let template = &templates[index];
        let count = self.trains[index].len() as f32;
        let Some(mut far) = self.far[index].clone().filter(|_| count > 0.0) else { return Far::default() };
        let amplitude = |index: usize| {
            self.amplitudes[index * layout.bins..][..layout.bins].iter().sum::<f32>() / self.trains[index].len() as f32
        };
        far.add(&template.channels, &template.mean, 0, amplitude(index));
        let reached = learner.wide.of(template.main_channel());
        for (at, part) in templates.iter().enumerate() {
            if self.trains[at].len() as f32 > LEAST_LOCKED * count
                && energies[at] < energies[index]
                && reached.contains(&part.channels[0])
                && may_be_locked(&self.trains[index], &self.trains[at], layout.len as u64)
            {
                let (lag, locked) = commonest_lag(&self.trains[at], &self.trains[index], learner.preprocessing);
                let share = locked as f32 / count;
                if share > LEAST_LOCKED {
                    far.add(&part.channels, &part.mean, -lag as isize, share * amplitude(at));
                }
            }
        }
        far.outside(template.channels[0], &layout).significant(count, &layout)
    }
}
