//! From groups of spikes to clusters.

use rayon::prelude::*;
use spikecube_base::{add_scaled, dot, median};
use spikecube_core::Device;
use spikecube_model::UnitTemplate;
use spikecube_synapse::split::{MixtureOptions, SplitOptions, split_groups, split_mixture};

use super::{
    Learner,
    cluster::{Cluster, Mean},
    far::Far,
    layout::Layout,
    observe::{Group, Observed},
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
    template: Option<(usize, &'a UnitTemplate)>,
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
    fn points(&self, layout: &Layout) -> Vec<f32> {
        let mut points = self.group.features.clone();
        if let Some((_, template)) = self.template {
            let mean = layout.features(&layout.on_neighbourhood(&template.channels, &template.mean));
            for (point, spike) in points.chunks_mut(mean.len()).zip(&self.group.spikes) {
                add_scaled(point, &mean, spike.amplitude);
            }
        }
        points
    }

    /// Divides each of `parts` that is a mixture of two neurons.
    fn split_mixtures(&self, parts: &mut Vec<Vec<u32>>, options: &MixtureOptions, layout: &Layout) -> Result<()> {
        let points = self.points(layout);
        for part in std::mem::take(parts) {
            match split_mixture(&points, layout.dimensions(), &part, options)? {
                Some(both) => parts.extend(both),
                None => parts.push(part),
            }
        }
        Ok(())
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
            if let Some((_, template)) = self.template {
                let subtracted = layout.on_neighbourhood(&template.channels, &template.displaced[bin]);
                add_scaled(&mut sum, &subtracted, sums.amplitude);
            }
            Mean::of_sum(sums.count, sum)
        };
        Cluster { channel: self.channel, bins: bins.into_iter().enumerate().map(mean).collect(), far: Far::default() }
    }
}

/// The parts that each candidate's spikes fall into.
pub(super) fn parts(
    device: &Device,
    candidates: &[Candidate],
    options: &SplitOptions,
    layout: &Layout,
) -> Result<Vec<Vec<Vec<u32>>>> {
    let points: Vec<Vec<f32>> = candidates.par_iter().map(|candidate| candidate.points(layout)).collect();
    Ok(split_groups(device, &points, layout.dimensions(), options)?)
}

/// Splits the spikes of each template that is not `dropped`, and the new ones on each channel.
pub(super) fn split(
    device: &Device,
    observed: &Observed,
    templates: &[UnitTemplate],
    dropped: &[bool],
    learner: &Learner,
) -> Result<Vec<Cluster>> {
    let layout = &learner.layout();
    let kept = templates.iter().enumerate().filter(|&(index, _)| !dropped[index]);
    let known = kept.map(|(index, template)| Candidate {
        group: &observed.matched[index],
        channel: template.channels[0],
        template: Some((index, template)),
    });
    let new = observed.found.iter().zip(0..).map(|(group, channel)| Candidate::new(group, channel));
    let candidates: Vec<Candidate> = known.chain(new).collect();
    let mut parts = parts(device, &candidates, &learner.split_options(), layout)?;
    let options = learner.mixture_options();
    // Only matched spikes are free enough of collisions, and of jitter, for their spread to be the noise's.
    let matched =
        candidates.par_iter().zip(&mut parts).with_max_len(1).filter(|(candidate, _)| candidate.template.is_some());
    matched.try_for_each(|(candidate, parts)| candidate.split_mixtures(parts, &options, layout))?;
    let clusters = candidates.par_iter().zip(parts).flat_map_iter(|(candidate, parts)| {
        let mut clusters = match candidate.template {
            Some((index, template)) if parts.len() <= 1 => vec![observed.whole(index, template, layout)],
            _ => parts.iter().map(|part| candidate.cluster(part, layout)).collect(),
        };
        if let Some((index, _)) = candidate.template {
            let far = observed.far(index, templates, learner);
            clusters.iter_mut().for_each(|cluster| cluster.far = far.clone());
        }
        clusters
    });
    Ok(clusters.filter(Cluster::is_finite).collect())
}
