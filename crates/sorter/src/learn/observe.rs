//! One pass over the sample: what the known templates match, and what is left.

use spikecube_base::add_scaled;
use spikecube_core::Buffer;
use spikecube_model::{Templates, UnitTemplate};
use spikecube_synapse::{Spikes, average::WaveformSums, matching::Match};

use super::{
    Learner,
    cluster::{Cluster, Mean},
    layout::Layout,
};
use crate::{Result, matcher::Subtractor, stream::Chunk};

/// The spikes of one template or channel that are kept for splitting. More add time and little else.
const MOST_SPIKES: usize = 3000;

#[derive(Clone, Copy)]
pub(super) struct Spike {
    pub bin: usize,
    /// 0 for a spike that no template matched.
    pub amplitude: f32,
}

/// Spikes on one neighbourhood.
#[derive(Clone, Default)]
pub(super) struct Group {
    pub spikes: Vec<Spike>,
    /// `[spike, component, neighbour]`, of the residual.
    pub features: Vec<f32>,
}

impl Group {
    fn add(&mut self, spike: Spike, features: &[f32]) {
        if self.spikes.len() < MOST_SPIKES {
            self.spikes.push(spike);
            self.features.extend_from_slice(features);
        }
    }
}

pub(super) struct Observed {
    /// Each template's spikes, and the new ones on each channel; none in a round that does not explore.
    pub matched: Vec<Group>,
    pub found: Vec<Group>,
    pub trains: Vec<Vec<u64>>,
    /// `[template, bin]`: the count of spikes, and the sums of their amplitudes and of their residuals.
    counts: Vec<u64>,
    amplitudes: Vec<f32>,
    residuals: Vec<f32>,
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
        Cluster { channel: template.channels[0], bins: template.displaced.iter().enumerate().map(mean).collect() }
    }
}

/// What one chunk holds.
struct Seen {
    chunk: Chunk,
    residual: Buffer<f32, 2>,
    /// The displacement bin of each channel.
    bins: Vec<usize>,
    matches: Vec<Match>,
    /// The sample and channel of each new spike.
    new: Vec<(u32, u32)>,
    /// Those of the matches, and then of the new spikes.
    features: Vec<f32>,
}

impl Learner<'_> {
    fn look(&self, chunk: &Chunk, subtractor: &Subtractor, templates: &Templates, exploring: bool) -> Result<Seen> {
        let mut whitened = self.preprocessor.whiten(chunk)?;
        let bins = whitened.displacement_um.iter().map(|&um| templates.bins.of(um)).collect();
        let matches = subtractor.subtract(&mut whitened, &chunk.own)?.spikes;
        let residual = whitened.traces;
        let mut new = Vec::new();
        let mut features = Vec::new();
        if exploring {
            let response = self.filter.as_ref().map(|filter| filter.apply(&residual)).transpose()?;
            new = self.finder.find(response.as_ref().unwrap_or(&residual), &self.near, chunk.own.clone())?;
            let known = matches.iter().map(|spike| (spike.sample, templates.list[spike.template as usize].channels[0]));
            let spikes = Spikes::from_pairs(residual.device(), known.chain(new.iter().copied()))?;
            features = self.basis.transform(&residual, &spikes, &self.near)?.to_vec()?;
        }
        Ok(Seen { chunk: chunk.clone(), residual, bins, matches, new, features })
    }
}

pub(super) fn observe(
    stream: &crate::stream::Stream,
    learner: &Learner,
    templates: &Templates,
    sample: &[u64],
    exploring: bool,
) -> Result<Observed> {
    let layout = learner.layout();
    let subtractor = Subtractor::new(stream.device(), learner.preprocessing, templates, &learner.matching)?;
    let slots: Vec<u32> = templates.list.iter().flat_map(|template| vec![template.channels[0]; layout.bins]).collect();
    let mut sums = WaveformSums::<f32>::new(stream.device(), layout.near, learner.basis.window(), &slots)?;
    let mut matched = vec![Group::default(); templates.list.len()];
    let mut found = vec![Group::default(); layout.near.channels()];
    let mut trains = vec![Vec::new(); templates.list.len()];
    let mut amplitudes = vec![0.0; slots.len()];
    // By reversed bits, the first spikes of a group, which are those kept, are spread over the whole sample.
    let mut order: Vec<usize> = (0..sample.len()).collect();
    order.sort_by_key(|at| at.reverse_bits());
    let order: Vec<u64> = order.into_iter().map(|at| sample[at]).collect();

    let take = |seen: Seen| {
        let mut features = seen.features.chunks(layout.dimensions());
        let mut windows = Vec::with_capacity(seen.matches.len());
        for spike in &seen.matches {
            let template = spike.template as usize;
            let bin = seen.bins[templates.list[template].main_channel()];
            let slot = template * layout.bins + bin;
            windows.push((spike.sample, slot as u32));
            amplitudes[slot] += spike.amplitude;
            trains[template].push(seen.chunk.frame(spike.sample as usize));
            if let Some(features) = features.next() {
                matched[template].add(Spike { bin, amplitude: spike.amplitude }, features);
            }
        }
        for (&(_, channel), features) in seen.new.iter().zip(features) {
            found[channel as usize].add(Spike { bin: seen.bins[channel as usize], amplitude: 0.0 }, features);
        }
        Ok(sums.add(&seen.residual, &windows)?)
    };
    stream.run(&order, |chunk| learner.look(chunk, &subtractor, templates, exploring), take)?;
    trains.iter_mut().for_each(|train| train.sort_unstable());
    Ok(Observed {
        matched,
        found,
        trains,
        counts: sums.counts().to_vec(),
        amplitudes,
        residuals: sums.sums().to_vec()?,
    })
}
