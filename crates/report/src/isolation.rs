//! How far a cluster's features lie from those of the other clusters on its channels.

use spikecube_analysis::metrics::{Isolation, isolation};
use spikecube_io::phy::SpikeFeatures;

use crate::{cluster::Cluster, thin::spread};

/// As many spikes of each cluster as SpikeInterface takes by default.
const SAMPLED: usize = 500;
/// The first channels of a template's features hold most of its spike, and more would need more spikes.
const CHANNELS: usize = 4;

/// The spikes whose features [`of`] needs.
pub(crate) fn sampled(cluster: &Cluster) -> impl Iterator<Item = usize> {
    spread(cluster.spikes.iter().copied(), SAMPLED)
}

/// From the spikes that have features on the first channels of its largest part; `None` if there are no such channels.
pub(crate) fn of(cluster: &Cluster, all: &[Cluster], features: &SpikeFeatures) -> Option<Isolation> {
    let channels: Vec<_> = features.channels(cluster.parts[0].template as usize).take(CHANNELS).collect();
    let point = |spike: usize| -> Option<Vec<f32>> {
        let on = |&channel: &usize| (0..features.components()).map(move |at| features.get(spike, channel, at));
        channels.iter().flat_map(on).collect()
    };
    let has_channels =
        |template: u32| channels.iter().all(|&own| features.channels(template as usize).any(|c| c == own));
    let others =
        all.iter().filter(|other| other.id != cluster.id && other.parts.iter().any(|part| has_channels(part.template)));
    let others: Vec<f32> = others.flat_map(sampled).filter_map(point).flatten().collect();
    let own: Vec<f32> = sampled(cluster).filter_map(point).flatten().collect();
    isolation(&own, &others, channels.len() * features.components()).ok()
}
