//! One pass over the sample: what the known templates match, and what is left.
//!
//! A group is split as soon as it is full, so that the host splits the busiest while the device is still matching.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
};

use rayon::prelude::*;
use spikecube_core::Buffer;
use spikecube_model::{Templates, UnitTemplate};
use spikecube_synapse::{Spikes, matching::Match};

use super::{
    Learner,
    cluster::Cluster,
    group::{Full, Gathering, Scattered, Spike},
    split::{Divided, divide},
    tally::{Tally, Totals},
};
use crate::{
    Result, Splitter,
    matcher::Subtractor,
    preprocess::{Mixing, Whitened},
    stream::{Afterwards, Place, Stream},
};

/// HDBSCAN takes this many groups at once, to fill a device.
const DENSE_GROUPS: usize = 64;

/// The chunks by their places' reversed bits. The first spikes of a group, which are those kept, are then spread over all.
pub(super) fn spread_out(chunks: &[u64]) -> Vec<u64> {
    let mut order: Vec<usize> = (0..chunks.len()).collect();
    order.sort_by_key(|at| at.reverse_bits());
    order.into_iter().map(|at| chunks[at]).collect()
}

pub(super) struct Observed {
    /// The parts of each template's spikes, and of the new ones on each channel; none in a round that does not explore.
    matched: Vec<Divided>,
    found: Vec<Divided>,
    pub totals: Totals,
}

impl Observed {
    /// The clusters of each template that is not `dropped`, and those of the new spikes.
    pub fn clusters(self, templates: &[UnitTemplate], dropped: &[bool], learner: &Learner) -> Vec<Cluster> {
        let energies: Vec<f32> = templates.par_iter().map(UnitTemplate::energy).collect();
        let kept = self.matched.into_par_iter().enumerate().with_max_len(4);
        let found = self.found.into_par_iter().flat_map_iter(|divided| divided.clusters);
        let known =
            kept.filter(|&(index, _)| !dropped[index]).flat_map_iter(|(index, Divided { mut clusters, .. })| {
                if clusters.is_empty() {
                    clusters.push(self.totals.whole(index, &templates[index], &learner.layout()));
                }
                let far = self.totals.far(index, templates, &energies, learner);
                clusters.iter_mut().for_each(|cluster| cluster.far = far.clone());
                clusters
            });
        known.chain(found).filter(Cluster::is_finite).collect()
    }

    /// Whether most of the new spikes were copies of others.
    pub fn repeats_itself(&self) -> bool {
        let copies: usize = self.found.iter().map(|group| group.copies).sum();
        copies > 2 * self.found.iter().map(|group| group.spikes).sum::<usize>()
    }
}

/// What one chunk holds.
pub(super) struct Seen {
    pub chunk: Place,
    pub residual: Buffer<f32, 2>,
    /// The displacement bin of each channel.
    pub bins: Vec<usize>,
    pub mixings: Arc<[Mixing]>,
    pub matches: Vec<Match>,
    /// The matches and the new spikes that are wanted for splitting, each with its group; and their features.
    spikes: Vec<(usize, Spike)>,
    features: Vec<f32>,
}

impl Learner<'_> {
    /// With the groups that are `full`, it also explores.
    fn look(
        &self,
        chunk: &Place,
        mut whitened: Whitened,
        subtractor: &Subtractor,
        templates: &Templates,
        full: Option<&Full>,
    ) -> Result<Seen> {
        let bins: Vec<usize> = whitened.displacement_um.iter().map(|&um| templates.bins.of(um)).collect();
        let matches = subtractor.subtract(&mut whitened, &chunk.own)?.spikes;
        let residual = &whitened.traces;
        let mut spikes = Vec::new();
        let mut features = Vec::new();
        if let Some(full) = full {
            let response = self.filter.as_ref().map(|filter| filter.apply(residual)).transpose()?;
            let mut new = self.finder.find(response.as_ref().unwrap_or(residual), &self.near, chunk.own.clone())?;
            new.retain(|&(sample, channel)| whitened.variance(channel as usize, sample as usize) == 1.0);
            let mut peaks = Vec::new();
            let mut add = |group: usize, sample: u32, channel: u32, amplitude: f32| {
                if !full.has(group) {
                    let frame = chunk.frame(sample as usize);
                    spikes.push((group, Spike { frame, bin: bins[channel as usize], amplitude }));
                    peaks.push((sample, channel));
                }
            };
            for spike in &matches {
                let template = spike.template as usize;
                add(template, spike.sample, templates.list[template].channels[0], spike.amplitude);
            }
            for (sample, channel) in new {
                add(templates.list.len() + channel as usize, sample, channel, 0.0);
            }
            let peaks = Spikes::from_pairs(residual.device(), peaks)?;
            features = self.basis.transform(residual, &peaks, &self.near)?.to_vec()?;
        }
        let mixings = whitened.mixings.into();
        Ok(Seen { chunk: chunk.clone(), residual: whitened.traces, bins, mixings, matches, spikes, features })
    }
}

/// Ends in the stage of clustering.
pub(super) fn observe(
    stream: &Stream,
    learner: &Learner,
    templates: &Templates,
    sample: &[u64],
    exploring: bool,
) -> Result<Observed> {
    let device = stream.device();
    let known = templates.list.len();
    let subtractor = Subtractor::new(device, learner.preprocessing, templates, &learner.matching)?;
    let mut tally = Tally::new(stream, learner, &templates.list)?;
    // Each template's spikes, and then each channel's new ones.
    let full = Full::new(known + learner.near.channels());
    let mut gathering = Gathering::new(&full, known);
    let together = if learner.options.splitter == Splitter::Dip { 1 } else { DENSE_GROUPS };
    // The other threads feed the device.
    let spare_threads = (rayon::current_num_threads() / 3).max(1);
    let busy = AtomicUsize::new(0);
    let (sender, receiver) = mpsc::channel();

    let totals = rayon::in_place_scope_fifo(|scope| {
        let mut waiting = VecDeque::new();
        let mut split = |groups: Vec<(usize, Scattered)>, fewest: usize, most_busy: usize| {
            waiting.extend(groups);
            while waiting.len() >= fewest && busy.load(Ordering::Relaxed) < most_busy {
                let batch = waiting.drain(..together.min(waiting.len())).collect();
                let (sender, busy) = (&sender, &busy);
                busy.fetch_add(1, Ordering::Relaxed);
                scope.spawn_fifo(move |_| {
                    let _ = sender.send(divide(device, batch, &templates.list, learner));
                    busy.fetch_sub(1, Ordering::Relaxed);
                });
            }
        };
        let look =
            |chunk: &Place, whitened| learner.look(chunk, whitened, &subtractor, templates, exploring.then_some(&full));
        stream.run_whitened(&learner.preprocessor, &spread_out(sample), Afterwards::Keep, look, |seen| {
            tally.add(&seen)?;
            split(gathering.add(seen.spikes, seen.features), together, spare_threads);
            Ok(())
        })?;
        stream.begin("clustering")?;
        split(gathering.rest(), 1, usize::MAX);
        tally.finish(learner)
    })?;
    let mut observed = Observed {
        matched: vec![Divided::default(); known],
        found: vec![Divided::default(); learner.near.channels()],
        totals,
    };
    for batch in receiver.try_iter() {
        for (index, divided) in batch? {
            match index.checked_sub(known) {
                None => observed.matched[index] = divided,
                Some(channel) => observed.found[channel] = divided,
            }
        }
    }
    Ok(observed)
}
