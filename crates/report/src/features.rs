//! Two units' spikes in the plane of the two features that tell them apart best.

use serde::Serialize;
use spikecube_io::phy::SpikeFeatures;

use crate::{
    cluster::Cluster,
    thin::{Packed, spread},
};

/// The most spikes of each unit that are plotted.
const PLOTTED: usize = 80;

#[derive(Serialize)]
pub(crate) struct Scatter {
    axes: [Feature; 2],
    /// How many of the points are the first unit's. They come first.
    firsts: usize,
    /// The values along each axis.
    values: [Packed; 2],
}

#[derive(Clone, Copy, Serialize)]
struct Feature {
    channel: usize,
    component: usize,
}

struct Scored {
    feature: Feature,
    /// How many of the plotted spikes have it.
    spikes: usize,
    separation: f32,
}

/// The spikes whose features a [`Scatter`] needs.
pub(crate) fn plotted(cluster: &Cluster) -> impl Iterator<Item = usize> {
    spread(cluster.spikes.iter().copied(), PLOTTED)
}

impl Scatter {
    /// `None` if they have no two features in common.
    pub fn new(features: &SpikeFeatures, clusters: [&Cluster; 2]) -> Option<Self> {
        let [of_a, of_b] =
            clusters.map(|cluster| features.channels(cluster.parts[0].template as usize).collect::<Vec<_>>());
        let on = |&channel: &usize| (0..features.components()).map(move |component| Feature { channel, component });
        let spikes =
            clusters.map(|cluster| plotted(cluster).filter_map(|spike| features.of(spike)).collect::<Vec<_>>());
        let value =
            |spike: &dyn Fn(usize, usize) -> Option<f32>, feature: Feature| spike(feature.channel, feature.component);
        let scored = |feature: Feature| {
            let values: [Vec<f32>; 2] =
                spikes.each_ref().map(|own| own.iter().filter_map(|spike| value(spike, feature)).collect());
            Some(Scored { feature, spikes: values[0].len() + values[1].len(), separation: separation(&values)? })
        };
        let mut shared: Vec<_> =
            of_a.iter().filter(|channel| of_b.contains(channel)).flat_map(on).filter_map(scored).collect();
        // A feature that one part of a merged unit lacks would hide that part.
        shared.sort_by(|a, b| b.spikes.cmp(&a.spikes).then(b.separation.total_cmp(&a.separation)));
        let axes = [shared.first()?.feature, shared.get(1)?.feature];

        let point = |spike| Some([value(spike, axes[0])?, value(spike, axes[1])?]);
        let points = spikes.each_ref().map(|own| own.iter().filter_map(|spike| point(spike)).collect::<Vec<_>>());
        let values = [0, 1].map(|axis| {
            let along: Vec<_> = points.iter().flatten().map(|point| point[axis]).collect();
            Packed::new(&along, along.len())
        });
        Some(Self { axes, firsts: points[0].len(), values })
    }
}

/// The squared distance between two samples' means, over the sum of their variances. `None` if either is empty, or
/// all zero, as a feature that only fills a row is.
fn separation(samples: &[Vec<f32>; 2]) -> Option<f32> {
    let mean = |values: &[f32]| values.iter().sum::<f32>() / values.len() as f32;
    let variance = |values: &[f32]| {
        let centre = mean(values);
        values.iter().map(|value| (value - centre).powi(2)).sum::<f32>() / values.len() as f32
    };
    let [a, b] = samples;
    let are_measured = samples.iter().all(|values| values.iter().any(|&value| value != 0.0));
    are_measured.then(|| (mean(a) - mean(b)).powi(2) / (variance(a) + variance(b)).max(f32::MIN_POSITIVE))
}
