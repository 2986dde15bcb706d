//! A merge of units that cannot be one neuron. Slow units break no refractory period, so only their waveforms show it.

use crate::{
    Review,
    cluster::{Cluster, Part, spike_templates},
};

/// A neuron that drift carries past a few rows of channels keeps at least this cosine with itself.
const LEAST_COSINE: f32 = 0.6;
/// A burst or drift changes its peak by less than this factor.
const MOST_PEAK_FACTOR: f32 = 3.0;
/// Two neurons' spikes alternate as chance has it. Parts that alternate less than this share of that take turns, as
/// those of one neuron do when it has drifted far.
const LEAST_ALTERNATION: f64 = 0.25;

/// The share of a cluster's spikes whose templates are unlike that of its largest part, and fire at the same times.
pub(crate) fn unlike_share(review: &Review, cluster: &Cluster) -> f64 {
    let rate = review.folder.sorting.sample_rate();
    let waveform = |part: &Part| Some(review.clusters.templates.get(&part.template)?.of_mean_spike(part));
    let Some(main) = waveform(&cluster.parts[0]) else { return 0.0 };
    let is_unlike = |part: &&Part| {
        waveform(part).is_some_and(|own| {
            own.cosine(&main, rate) < LEAST_COSINE
                || own.peak.max(main.peak) > MOST_PEAK_FACTOR * own.peak.min(main.peak)
        })
    };
    let unlike: Vec<u32> = cluster.parts[1..].iter().filter(is_unlike).map(|part| part.template).collect();
    let templates = spike_templates(&review.folder);
    let kinds: Vec<bool> = cluster.spikes.iter().map(|&spike| unlike.contains(&templates[spike])).collect();
    let share = kinds.iter().filter(|&&is_unlike| is_unlike).count() as f64 / kinds.len() as f64;
    let alternations = kinds.windows(2).filter(|pair| pair[0] != pair[1]).count() as f64;
    let by_chance = 2.0 * share * (1.0 - share) * kinds.len() as f64;
    if alternations >= LEAST_ALTERNATION * by_chance { share } else { 0.0 }
}
