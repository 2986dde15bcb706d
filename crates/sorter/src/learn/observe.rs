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
use spikecube_analysis::{curate::commonest_lag, merge::has_spike_near};
use spikecube_base::add_scaled;
use spikecube_core::Buffer;
use spikecube_model::{Templates, UnitTemplate};
use spikecube_synapse::{Spikes, average::WaveformSums, matching::Match};

use super::{
    Learner,
    cluster::{Cluster, Mean},
    far::{self, Far},
    group::{Full, Gathering, Scattered, Spike},
    layout::Layout,
    split::{Divided, divide},
    twins::Whereabouts,
};
use crate::{
    Result, Splitter,
    matcher::Subtractor,
    preprocess::Mixing,
    stream::{Chunk, Stream},
};

/// A template that keeps one lag to this share of a larger one's spikes has matched a part of that neuron.
const LEAST_LOCKED: f32 = 0.3;
/// It is first tried on this many of them, and must lie near a third of that share: it fails to once in 50,000 times.
const TRIED_SPIKES: usize = 64;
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
    pub trains: Vec<Vec<u64>>,
    pub whereabouts: Vec<Whereabouts>,
    /// `[template, bin]`: the count of spikes, and the sums of their amplitudes and of their residuals.
    counts: Vec<u64>,
    amplitudes: Vec<f32>,
    residuals: Vec<f32>,
    /// The mean residual of each large template, on all the channels that its neuron could reach.
    far: Vec<Option<Far>>,
}

/// Whether enough of the spikes of `train` may lie within `window` of one in `other` for the two to be locked.
fn may_be_locked(train: &[u64], other: &[u64], window: u64) -> bool {
    let tried = train.iter().step_by((train.len() / TRIED_SPIKES).max(1));
    tried.clone().filter(|&&time| has_spike_near(other, time, window)).count() as f32
        >= LEAST_LOCKED / 3.0 * tried.len() as f32
}

impl Observed {
    /// The clusters of each template that is not `dropped`, and those of the new spikes.
    pub fn clusters(mut self, templates: &[UnitTemplate], dropped: &[bool], learner: &Learner) -> Vec<Cluster> {
        let energies: Vec<f32> = templates.par_iter().map(UnitTemplate::energy).collect();
        let kept = std::mem::take(&mut self.matched).into_par_iter().enumerate().with_max_len(4);
        let found = std::mem::take(&mut self.found).into_par_iter().flat_map_iter(|divided| divided.clusters);
        let known =
            kept.filter(|&(index, _)| !dropped[index]).flat_map_iter(|(index, Divided { mut clusters, .. })| {
                if clusters.is_empty() {
                    clusters.push(self.whole(index, &templates[index], &learner.layout()));
                }
                let far = self.far(index, templates, &energies, learner);
                clusters.iter_mut().for_each(|cluster| cluster.far = far.clone());
                clusters
            });
        known.chain(found).filter(Cluster::is_finite).collect()
    }

    /// The cluster of all the spikes that a template matched.
    fn whole(&self, index: usize, template: &UnitTemplate, layout: &Layout) -> Cluster {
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
    fn far(&self, index: usize, templates: &[UnitTemplate], energies: &[f32], learner: &Learner) -> Far {
        let layout = learner.layout();
        let template = &templates[index];
        let count = self.trains[index].len() as f32;
        let Some(mut far) = self.far[index].clone().filter(|_| count > 0.0) else { return Far::default() };
        let amplitude = |index: usize| {
            self.amplitudes[index * layout.bins..][..layout.bins].iter().sum::<f32>() / self.trains[index].len() as f32
        };
        far.add(&template.channels, &template.mean, 0, amplitude(index));
        let reached = learner.wide.of(template.main_channel());
        for (at, part) in templates.iter().enumerate() {
            if self.trains[at].len() as f32 > LEAST_LOCKED * count
                && energies[at] < energies[index]
                && reached.contains(&part.channels[0])
                && may_be_locked(&self.trains[index], &self.trains[at], layout.len as u64)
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

    /// Whether most of the new spikes were copies of others.
    pub fn repeats_itself(&self) -> bool {
        let copies: usize = self.found.iter().map(|group| group.copies).sum();
        copies > 2 * self.found.iter().map(|group| group.spikes).sum::<usize>()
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
    /// The matches and the new spikes that are wanted for splitting, each with its group; and their features.
    spikes: Vec<(usize, Spike)>,
    features: Vec<f32>,
}

impl Learner<'_> {
    /// With the groups that are `full`, it also explores.
    fn look(&self, chunk: &Chunk, subtractor: &Subtractor, templates: &Templates, full: Option<&Full>) -> Result<Seen> {
        let mut whitened = self.kept.copy(&self.preprocessor, chunk)?;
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
        let values = learner.wide.width() * len;
        let counts = self.sums.counts();
        let large = &self.large;
        let mean = |(index, template): (usize, &UnitTemplate)| {
            let at = large.binary_search(&index).ok()?;
            let channels = learner.wide.of(template.main_channel());
            let mut mean = Far::default();
            mean.add(channels, &sums[at * values..][..channels.len() * len], 0, 1.0 / counts[at].max(1) as f32);
            Some(mean)
        };
        Ok(templates.par_iter().enumerate().map(mean).collect())
    }
}

/// What the matches of all chunks add up to.
struct Tally<'a> {
    templates: &'a [UnitTemplate],
    bins: usize,
    trains: Vec<Vec<u64>>,
    whereabouts: Vec<Whereabouts>,
    /// `[template, bin]`.
    amplitudes: Vec<f32>,
    sums: WaveformSums<f32>,
    wide: WideSums,
}

impl<'a> Tally<'a> {
    fn new(stream: &Stream, learner: &Learner, templates: &'a [UnitTemplate]) -> Result<Self> {
        let bins = learner.bins.count;
        let slots: Vec<u32> = templates.iter().flat_map(|template| vec![template.channels[0]; bins]).collect();
        Ok(Self {
            trains: vec![Vec::new(); templates.len()],
            whereabouts: vec![Whereabouts::default(); templates.len()],
            amplitudes: vec![0.0; slots.len()],
            sums: WaveformSums::new(stream.device(), &learner.near, learner.basis.window(), &slots)?,
            wide: WideSums::new(stream, learner, templates)?,
            templates,
            bins,
        })
    }

    fn add(&mut self, seen: &Seen) -> Result<()> {
        let mut windows = Vec::with_capacity(seen.matches.len());
        let mut counts = vec![0; self.templates.len()];
        for spike in &seen.matches {
            let template = spike.template as usize;
            let slot = template * self.bins + seen.bins[self.templates[template].main_channel()];
            counts[template] += 1;
            windows.push((spike.sample, slot as u32));
            self.amplitudes[slot] += spike.amplitude;
            self.trains[template].push(seen.chunk.frame(spike.sample as usize));
        }
        for ((whereabouts, count), template) in self.whereabouts.iter_mut().zip(counts).zip(self.templates) {
            whereabouts.add(template, count, &seen.mixings);
        }
        self.sums.add(&seen.residual, &windows)?;
        self.wide.add(seen)
    }

    /// With no parts yet.
    fn finish(mut self, learner: &Learner) -> Result<Observed> {
        let residuals = self.sums.sums().to_vec()?;
        let far = self.wide.means(learner, self.templates)?;
        self.trains.par_iter_mut().for_each(|train| train.sort_unstable());
        Ok(Observed {
            matched: vec![Divided::default(); self.templates.len()],
            found: vec![Divided::default(); learner.near.channels()],
            trains: self.trains,
            whereabouts: self.whereabouts,
            counts: self.sums.counts().to_vec(),
            amplitudes: self.amplitudes,
            residuals,
            far,
        })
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

    let mut observed = rayon::in_place_scope_fifo(|scope| {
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
        let look = |chunk: &Chunk| learner.look(chunk, &subtractor, templates, exploring.then_some(&full));
        stream.run(&spread_out(sample), look, |seen| {
            tally.add(&seen)?;
            split(gathering.add(seen.spikes, seen.features), together, spare_threads);
            Ok(())
        })?;
        stream.begin("clustering")?;
        let observed = tally.finish(learner);
        split(gathering.rest(), 1, usize::MAX);
        observed
    })?;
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
