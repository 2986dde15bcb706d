//! From groups of spikes to clusters.

use rayon::prelude::*;
use spikecube_base::{add_scaled, dot, median};
use spikecube_core::Device;
use spikecube_model::UnitTemplate;
use spikecube_synapse::split::{SplitOptions, split_groups};

use super::{
    cluster::{Cluster, Mean},
    layout::Layout,
    observe::{Group, Observed},
};
use crate::Result;

/// A spike that leaves this multiple of its cluster's median energy is a transient, and would swamp the mean.
const OUTLIER: f64 = 16.0;

/// A group, with what was subtracted from its spikes.
struct Candidate<'a> {
    group: &'a Group,
    channel: u32,
    template: Option<(usize, &'a UnitTemplate)>,
}

impl Candidate<'_> {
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

    /// The cluster of some of the spikes: what was subtracted of each, and what the basis holds of its residual.
    fn cluster(&self, part: &[u32], layout: &Layout) -> Cluster {
        #[derive(Clone)]
        struct Sums {
            count: f32,
            amplitude: f32,
            features: Vec<f32>,
        }
        let dimensions = layout.dimensions();
        let residual = |spike: u32| &self.group.features[spike as usize * dimensions..][..dimensions];
        let energies: Vec<f64> = part.iter().map(|&spike| dot(residual(spike), residual(spike)).into()).collect();
        let most = OUTLIER * median(energies.iter().copied()).unwrap_or(0.0);
        let mut bins = vec![Sums { count: 0.0, amplitude: 0.0, features: vec![0.0; dimensions] }; layout.bins];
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
                add_scaled(
                    &mut sum,
                    &layout.on_neighbourhood(&template.channels, &template.displaced[bin]),
                    sums.amplitude,
                );
            }
            Mean::of_sum(sums.count, sum)
        };
        Cluster { channel: self.channel, bins: bins.into_iter().enumerate().map(mean).collect() }
    }
}

/// Splits the spikes of each template that is not `dropped`, and the new ones on each channel.
pub(super) fn split(
    device: &Device,
    observed: &Observed,
    templates: &[UnitTemplate],
    dropped: &[bool],
    options: &SplitOptions,
    layout: &Layout,
) -> Result<Vec<Cluster>> {
    let kept = templates.iter().enumerate().filter(|&(index, _)| !dropped[index]);
    let known = kept.map(|(index, template)| Candidate {
        group: &observed.matched[index],
        channel: template.channels[0],
        template: Some((index, template)),
    });
    let new = observed.found.iter().zip(0..).map(|(group, channel)| Candidate { group, channel, template: None });
    let candidates: Vec<Candidate> = known.chain(new).collect();
    let points: Vec<Vec<f32>> = candidates.par_iter().map(|candidate| candidate.points(layout)).collect();
    let parts = split_groups(device, &points, layout.dimensions(), options)?;
    let clusters = candidates.par_iter().zip(parts).flat_map_iter(|(candidate, parts)| match candidate.template {
        Some((index, template)) if parts.len() <= 1 => vec![observed.whole(index, template, layout)],
        _ => parts.iter().map(|part| candidate.cluster(part, layout)).collect(),
    });
    Ok(clusters.filter(Cluster::is_finite).collect())
}
