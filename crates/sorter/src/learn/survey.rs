//! Looking through the rest of the recording for large spikes that no template explains.

use rayon::prelude::*;
use spikecube_analysis::merge::compare_waveforms;
use spikecube_base::dot;
use spikecube_model::{Templates, UnitTemplate};
use spikecube_synapse::{Spikes, split::split_groups};

use super::{
    Learner,
    cluster::Cluster,
    group::{Group, Spike},
    split::Candidate,
};
use crate::{
    Result,
    detect::Finder,
    matcher::Subtractor,
    preprocess::Whitened,
    stream::{Afterwards, Place, Stream},
};

/// A rare neuron must stand well clear of the noise, whose peaks are as many as its spikes over hours.
const THRESHOLD: f64 = 6.0;
/// A spike is unexplained if matching leaves this much energy in its features beyond the noise's, and this share of its own.
const LEAST_LEFT: f32 = 60.0;
const LEAST_SHARE_LEFT: f32 = 0.02;
/// Large spikes are fitted first, so the later rounds of matching change little of what they leave.
const MOST_ROUNDS: usize = 6;
/// The chunks that are added to the sample for each new cluster.
const CHUNKS_FOR_ONE: usize = 40;

/// A cluster of unexplained spikes, with some chunks that hold them.
pub(super) struct Rare {
    pub cluster: Cluster,
    pub chunks: Vec<u64>,
}

/// Whether a cluster is the largest spikes of one of the `faint` templates, which would have left too little of them.
fn is_explained(cluster: &Cluster, faint: &[UnitTemplate], learner: &Learner) -> Result<bool> {
    let own = cluster.template(&learner.layout());
    let most_lag = learner.merge_rule().most_lag;
    for other in faint.iter().filter(|other| own.channels.contains(&other.channels[0])) {
        let likeness =
            compare_waveforms((&own.channels, &own.mean), (&other.channels, &other.mean), -most_lag..=most_lag)?;
        let removed = 2.0 * likeness.dot - other.energy();
        if removed > 0.0 && own.energy() - removed < LEAST_LEFT {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The clusters of at least `fewest` spikes in the `rest` of the chunks that the templates do not explain, the largest first.
pub(super) fn survey(
    stream: &Stream,
    learner: &Learner,
    mut templates: Templates,
    rest: &[u64],
    fewest: f32,
) -> Result<Vec<Rare>> {
    let device = stream.device();
    let layout = learner.layout();
    let dimensions = layout.dimensions();
    let preprocessing = learner.preprocessing;
    // Most templates are too faint for a spike of theirs to count as unexplained, and are not worth matching.
    let faint: Vec<UnitTemplate> = templates.list.extract_if(.., |template| template.energy() < LEAST_LEFT).collect();
    let mut subtractor = Subtractor::new(device, preprocessing, &templates, &learner.matching)?;
    subtractor.options.rounds = subtractor.options.rounds.min(MOST_ROUNDS);
    let heights = preprocessing.channels.iter().map(|channel| THRESHOLD * channel.whitened_noise);
    let finder = Finder::new(device, preprocessing, heights, learner.options.polarity)?;
    let work = |chunk: &Place, mut whitened: Whitened| {
        let mut peaks = finder.find(&whitened.traces, layout.near, chunk.own.clone())?;
        peaks.retain(|&(sample, channel)| whitened.variance(channel as usize, sample as usize) == 1.0);
        let spikes = Spikes::from_pairs(device, peaks.iter().copied())?;
        let whole = learner.basis.transform(&whitened.traces, &spikes, layout.near)?;
        subtractor.subtract(&mut whitened, &chunk.own)?;
        let left = learner.basis.transform(&whitened.traces, &spikes, layout.near)?.to_vec()?;
        let whole = whole.to_vec()?;
        let mut unexplained = Vec::new();
        for ((&(sample, channel), whole), left) in
            peaks.iter().zip(whole.chunks(dimensions)).zip(left.chunks(dimensions))
        {
            let noise = (layout.near.of(channel as usize).len() * layout.components()) as f32;
            if dot(left, left) - noise > LEAST_LEFT.max(LEAST_SHARE_LEFT * dot(whole, whole)) {
                let bin = templates.bins.of(whitened.displacement_um[channel as usize]);
                unexplained.push((
                    channel,
                    Spike { frame: chunk.frame(sample as usize), bin, amplitude: 0.0 },
                    whole.to_vec(),
                ));
            }
        }
        Ok(unexplained)
    };
    let mut groups = vec![Group::default(); layout.near.channels()];
    stream.run_whitened(&learner.preprocessor, rest, Afterwards::Keep, work, |unexplained| {
        unexplained.iter().for_each(|(channel, spike, features)| groups[*channel as usize].add(*spike, features));
        Ok(())
    })?;

    groups.par_iter_mut().for_each(|group| group.remove_copies(dimensions));
    let candidates: Vec<Candidate> =
        groups.iter().zip(0..).map(|(group, channel)| Candidate::new(group, channel)).collect();
    let points: Vec<&[f32]> = groups.iter().map(|group| &group.features[..]).collect();
    let parts = split_groups(device, &points, dimensions, &learner.split_options())?;
    let chunks = stream.chunks();
    let rare = candidates.par_iter().zip(&parts).flat_map_iter(|(candidate, parts)| {
        let compact = parts.iter().filter(|part| part.len() as f32 >= fewest && candidate.is_compact(part, &layout));
        compact.map(|part| {
            let frames = part.iter().take(CHUNKS_FOR_ONE).map(|&member| candidate.group.spikes[member as usize].frame);
            Rare {
                cluster: candidate.cluster(part, &layout),
                chunks: frames.map(|frame| chunks.of_frame(frame)).collect(),
            }
        })
    });
    let unless_explained = |rare: Rare| Ok((!is_explained(&rare.cluster, &faint, learner)?).then_some(rare));
    let mut rare: Vec<Rare> = rare.map(unless_explained).filter_map(Result::transpose).collect::<Result<_>>()?;
    rare.sort_by(|a, b| b.cluster.count().total_cmp(&a.cluster.count()));
    Ok(rare)
}
