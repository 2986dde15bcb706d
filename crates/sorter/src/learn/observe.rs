//! One pass over the sample: what the known templates match, and what is left.

use std::sync::Arc;

use rayon::prelude::*;
use spikecube_analysis::curate::commonest_lag;
use spikecube_base::add_scaled;
use spikecube_core::Buffer;
use spikecube_model::{Templates, UnitTemplate};
use spikecube_synapse::{Spikes, average::WaveformSums, matching::Match};

use super::{
    Learner,
    cluster::{Cluster, Mean},
    far::{self, Far},
    group::{Gathering, Group, Spike},
    layout::Layout,
    twins::Whereabouts,
};
use crate::{
    Result,
    matcher::Subtractor,
    preprocess::Mixing,
    stream::{Chunk, Stream},
};

/// A template that keeps one lag to this share of a larger one's spikes has matched a part of that neuron.
const LEAST_LOCKED: f32 = 0.3;

/// The chunks by their places' reversed bits. The first spikes of a group, which are those kept, are then spread over all.
pub(super) fn spread_out(chunks: &[u64]) -> Vec<u64> {
    let mut order: Vec<usize> = (0..chunks.len()).collect();
    order.sort_by_key(|at| at.reverse_bits());
    order.into_iter().map(|at| chunks[at]).collect()
}

pub(super) struct Observed {
    /// Each template's spikes, and the new ones on each channel; none in a round that does not explore.
    pub matched: Vec<Group>,
    pub found: Vec<Group>,
    pub trains: Vec<Vec<u64>>,
    pub whereabouts: Vec<Whereabouts>,
    /// `[template, bin]`: the count of spikes, and the sums of their amplitudes and of their residuals.
    counts: Vec<u64>,
    amplitudes: Vec<f32>,
    residuals: Vec<f32>,
    /// The mean residual of each large template, on all the channels that its neuron could reach.
    far: Vec<Option<Far>>,
}

impl Observed {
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
    pub fn far(&self, index: usize, templates: &[UnitTemplate], learner: &Learner) -> Far {
        let layout = learner.layout();
        let template = &templates[index];
        let count = self.trains[index].len() as f32;
        let Some(mut far) = self.far[index].clone().filter(|_| count > 0.0) else { return Far::default() };
        let amplitude = |index: usize| {
            self.amplitudes[index * layout.bins..][..layout.bins].iter().sum::<f32>() / self.trains[index].len() as f32
        };
        far.add(&template.channels, &template.mean, 0, amplitude(index));
        let reached = learner.wide.of(template.main_channel());
        let energy = template.energy();
        for (at, part) in templates.iter().enumerate() {
            if self.trains[at].len() as f32 > LEAST_LOCKED * count
                && reached.contains(&part.channels[0])
                && part.energy() < energy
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

    /// Gives back its memory, which takes a while, on all threads.
    pub fn discard(self) {
        self.matched.into_par_iter().chain(self.found).for_each(drop);
    }

    /// Whether most of the new spikes were copies of others.
    pub fn repeats_itself(&self) -> bool {
        let copies: usize = self.found.iter().map(|group| group.copies).sum();
        copies > 2 * self.found.iter().map(|group| group.spikes.len()).sum::<usize>()
    }
}

/// What one chunk holds.
struct Seen {
    chunk: Chunk,
    residual: Buffer<f32, 2>,
    /// The displacement bin of each channel.
    bins: Vec<usize>,
    mixings: Arc<[Mixing]>,
    matches: Vec<Match>,
    /// The sample and channel of each new spike.
    new: Vec<(u32, u32)>,
    /// Those of the matches, and then of the new spikes.
    features: Vec<f32>,
}

impl Learner<'_> {
    fn look(&self, chunk: &Chunk, subtractor: &Subtractor, templates: &Templates, exploring: bool) -> Result<Seen> {
        let mut whitened = self.kept.copy(&self.preprocessor, chunk)?;
        let bins = whitened.displacement_um.iter().map(|&um| templates.bins.of(um)).collect();
        let matches = subtractor.subtract(&mut whitened, &chunk.own)?.spikes;
        let residual = &whitened.traces;
        let mut new = Vec::new();
        let mut features = Vec::new();
        if exploring {
            let response = self.filter.as_ref().map(|filter| filter.apply(residual)).transpose()?;
            new = self.finder.find(response.as_ref().unwrap_or(residual), &self.near, chunk.own.clone())?;
            new.retain(|&(sample, channel)| whitened.variance(channel as usize, sample as usize) == 1.0);
            let known = matches.iter().map(|spike| (spike.sample, templates.list[spike.template as usize].channels[0]));
            let spikes = Spikes::from_pairs(residual.device(), known.chain(new.iter().copied()))?;
            features = self.basis.transform(residual, &spikes, &self.near)?.to_vec()?;
        }
        let mixings = whitened.mixings.into();
        Ok(Seen { chunk: chunk.clone(), residual: whitened.traces, bins, mixings, matches, new, features })
    }
}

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
        let mut means = vec![None; templates.len()];
        for ((&index, sum), &count) in
            self.large.iter().zip(sums.chunks(learner.wide.width() * len)).zip(self.sums.counts())
        {
            let channels = learner.wide.of(templates[index].main_channel());
            means[index].insert(Far::default()).add(
                channels,
                &sum[..channels.len() * len],
                0,
                1.0 / count.max(1) as f32,
            );
        }
        Ok(means)
    }
}

pub(super) fn observe(
    stream: &Stream,
    learner: &Learner,
    templates: &Templates,
    sample: &[u64],
    exploring: bool,
) -> Result<Observed> {
    let layout = learner.layout();
    let subtractor = Subtractor::new(stream.device(), learner.preprocessing, templates, &learner.matching)?;
    let slots: Vec<u32> = templates.list.iter().flat_map(|template| vec![template.channels[0]; layout.bins]).collect();
    let mut sums = WaveformSums::<f32>::new(stream.device(), layout.near, learner.basis.window(), &slots)?;
    let mut wide = WideSums::new(stream, learner, &templates.list)?;
    let [known, channels] = [templates.list.len(), layout.near.channels()];
    // Each template's spikes, and then each channel's new ones.
    let mut gathering = Gathering::new(known + channels, layout.dimensions());
    let mut trains = vec![Vec::new(); templates.list.len()];
    let mut whereabouts = vec![Whereabouts::default(); known];
    let mut amplitudes = vec![0.0; slots.len()];

    let take = |seen: Seen| {
        let mut spikes = Vec::with_capacity(seen.matches.len() + seen.new.len());
        let mut windows = Vec::with_capacity(seen.matches.len());
        let mut counts = vec![0; known];
        for spike in &seen.matches {
            let template = spike.template as usize;
            counts[template] += 1;
            let frame = seen.chunk.frame(spike.sample as usize);
            let bin = seen.bins[templates.list[template].main_channel()];
            let slot = template * layout.bins + bin;
            windows.push((spike.sample, slot as u32));
            amplitudes[slot] += spike.amplitude;
            trains[template].push(frame);
            spikes.extend(exploring.then_some((template, Spike { frame, bin, amplitude: spike.amplitude })));
        }
        for ((whereabouts, count), template) in whereabouts.iter_mut().zip(counts).zip(&templates.list) {
            whereabouts.add(template, count, &seen.mixings);
        }
        for &(sample, channel) in &seen.new {
            let spike =
                Spike { frame: seen.chunk.frame(sample as usize), bin: seen.bins[channel as usize], amplitude: 0.0 };
            spikes.push((known + channel as usize, spike));
        }
        sums.add(&seen.residual, &windows)?;
        wide.add(&seen)?;
        gathering.add(spikes, seen.features);
        Ok(())
    };
    stream.run(&spread_out(sample), |chunk| learner.look(chunk, &subtractor, templates, exploring), take)?;
    let mut matched = gathering.finish();
    let mut found = matched.split_off(known);
    trains.par_iter_mut().for_each(|train| train.sort_unstable());
    matched.par_iter_mut().chain(&mut found).for_each(|group| group.remove_copies(layout.dimensions()));
    Ok(Observed {
        matched,
        found,
        trains,
        whereabouts,
        counts: sums.counts().to_vec(),
        amplitudes,
        residuals: sums.sums().to_vec()?,
        far: wide.means(learner, &templates.list)?,
    })
}
