//! From groups of spikes to clusters.

use std::borrow::Cow;

use spikecube_base::{add_scaled, dot, median};
use spikecube_core::Device;
use spikecube_model::UnitTemplate;
use spikecube_synapse::split::{MixtureOptions, split_groups, split_mixture};

use super::{
    Learner,
    cluster::{Cluster, Mean},
    far::Far,
    group::{Group, Scattered},
    layout::Layout,
};
use crate::Result;

/// A spike that leaves this multiple of its cluster's median energy is a transient, and would swamp the mean.
const OUTLIER: f64 = 16.0;
/// One neuron's spikes lie within the noise and this share of their energy from their mean. Collisions do not.
const MOST_SCATTER: f64 = 0.1;

/// A group, with what was subtracted from its spikes.
pub(super) struct Candidate<'a> {
    pub group: &'a Group,
    channel: u32,
    template: Option<&'a UnitTemplate>,
}

impl<'a> Candidate<'a> {
    /// Spikes that nothing was subtracted from.
    pub fn new(group: &'a Group, channel: u32) -> Self {
        Self { group, channel, template: None }
    }

    fn residual(&self, spike: u32, layout: &Layout) -> &[f32] {
        &self.group.features[spike as usize * layout.dimensions()..][..layout.dimensions()]
    }

    /// A matched spike is its residual on top of the template's mean, not of its bin's: so drift does not split it.
    fn points(&self, layout: &Layout) -> Cow<'a, [f32]> {
        let mut points = Cow::Borrowed(&self.group.features[..]);
        if let Some(template) = self.template {
            let mean = layout.features(&layout.on_neighbourhood(&template.channels, &template.mean));
            for (point, spike) in points.to_mut().chunks_mut(mean.len()).zip(&self.group.spikes) {
                add_scaled(point, &mean, spike.amplitude);
            }
        }
        points
    }

    /// Whether some of the spikes are as alike as one neuron's.
    pub fn is_compact(&self, part: &[u32], layout: &Layout) -> bool {
        let mut mean = vec![0.0; layout.dimensions()];
        part.iter().for_each(|&spike| add_scaled(&mut mean, self.residual(spike, layout), 1.0 / part.len() as f32));
        let scatter = |&spike: &u32| {
            self.residual(spike, layout).iter().zip(&mean).map(|(own, mean)| (own - mean).powi(2)).sum::<f32>()
        };
        let noise = layout.near.of(self.channel as usize).len() * layout.components();
        median(part.iter().map(scatter))
            .is_some_and(|scatter| scatter < noise as f64 + MOST_SCATTER * f64::from(dot(&mean, &mean)))
    }

    /// The cluster of some of the spikes: what was subtracted of each, and what the basis holds of its residual.
    pub fn cluster(&self, part: &[u32], layout: &Layout) -> Cluster {
        #[derive(Clone)]
        struct Sums {
            count: f32,
            amplitude: f32,
            features: Vec<f32>,
        }
        let residual = |spike: u32| self.residual(spike, layout);
        let energies: Vec<f64> = part.iter().map(|&spike| dot(residual(spike), residual(spike)).into()).collect();
        let most = OUTLIER * median(energies.iter().copied()).unwrap_or(0.0);
        let mut bins = vec![Sums { count: 0.0, amplitude: 0.0, features: vec![0.0; layout.dimensions()] }; layout.bins];
        for (&member, _) in part.iter().zip(energies).filter(|&(_, energy)| energy <= most) {
            let spike = self.group.spikes[member as usize];
            let sums = &mut bins[spike.bin];
            sums.count += 1.0;
            sums.amplitude += spike.amplitude;
            add_scaled(&mut sums.features, residual(member), 1.0);
        }
        let mean = |(bin, sums): (usize, Sums)| {
            if sums.count == 0.0 {
                return Mean::default();
            }
            let mut sum = layout.waveform(&sums.features);
            if let Some(template) = self.template {
                let subtracted = layout.on_neighbourhood(&template.channels, &template.displaced[bin]);
                add_scaled(&mut sum, &subtracted, sums.amplitude);
            }
            Mean::of_sum(sums.count, sum)
        };
        Cluster { channel: self.channel, bins: bins.into_iter().enumerate().map(mean).collect(), far: Far::default() }
    }
}

/// Divides each of the `parts` of some points that is a mixture of two neurons.
fn split_mixtures(
    points: &[f32],
    parts: Vec<Vec<u32>>,
    options: &MixtureOptions,
    layout: &Layout,
) -> Result<Vec<Vec<u32>>> {
    let mut divided = Vec::new();
    for part in parts {
        match split_mixture(points, layout.dimensions(), &part, options)? {
            Some(both) => divided.extend(both),
            None => divided.push(part),
        }
    }
    Ok(divided)
}

/// What became of one group.
#[derive(Clone, Default)]
pub(super) struct Divided {
    /// None for a template's spikes that are one cluster.
    pub clusters: Vec<Cluster>,
    /// Its spikes, and the copies of them that were removed.
    pub spikes: usize,
    pub copies: usize,
}

/// Splits some groups, each with its index: first come those of the `templates`, and then the new spikes on each channel.
pub(super) fn divide(
    device: &Device,
    groups: Vec<(usize, Scattered)>,
    templates: &[UnitTemplate],
    learner: &Learner,
) -> Result<Vec<(usize, Divided)>> {
    let layout = &learner.layout();
    let (indices, groups): (Vec<usize>, Vec<Group>) =
        groups.into_iter().map(|(index, group)| (index, group.gathered(layout.dimensions()))).unzip();
    let candidate = |(index, group): (usize, _)| match templates.get(index) {
        Some(template) => Candidate { group, channel: template.channels[0], template: Some(template) },
        None => Candidate::new(group, (index - templates.len()) as u32),
    };
    let candidates: Vec<Candidate> = indices.iter().copied().zip(&groups).map(candidate).collect();
    let points: Vec<_> = candidates.iter().map(|candidate| candidate.points(layout)).collect();
    let parts = split_groups(device, &points, layout.dimensions(), &learner.split_options())?;
    let mut divided = Vec::new();
    for ((candidate, points), mut parts) in candidates.iter().zip(points).zip(parts) {
        // Only matched spikes are free enough of collisions, and of jitter, for their spread to be the noise's.
        if candidate.template.is_some() {
            parts = split_mixtures(&points, parts, &learner.mixture_options(), layout)?;
            if parts.len() == 1 {
                parts.clear();
            }
        }
        divided.push(Divided {
            clusters: parts.iter().map(|part| candidate.cluster(part, layout)).collect(),
            spikes: candidate.group.spikes.len(),
            copies: candidate.group.copies,
        });
    }
    Ok(indices.into_iter().zip(divided).collect())
}
