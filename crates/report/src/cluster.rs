//! The current clusters of a folder, and which of the sorter's templates their spikes came from.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use spikecube_base::{add_scaled, dot, median};
use spikecube_io::phy::{self, Folder};
use spikecube_model::record::Record;

use crate::{run, thin::spread, waveform::Waveform};

/// An amplitude that is a factor on its template is near 1. Kilosort's are sizes along the template, which its
/// threshold keeps well above this.
const LARGEST_USUAL_FACTOR: f64 = 3.0;
/// The spikes that tell which of the two a folder has.
const AMPLITUDES_SAMPLED: usize = 1_000;

pub(crate) struct Cluster {
    pub id: u32,
    /// Ascending indices into the folder's spikes; at least one.
    pub spikes: Vec<usize>,
    pub times: Vec<u64>,
    /// Those with most spikes first.
    pub parts: Vec<Part>,
    /// Its mean spike, as the templates tell it.
    pub waveform: Option<Waveform>,
}

/// The spikes of a cluster that have one template.
pub(crate) struct Part {
    pub template: u32,
    /// The id that the sorter gave those spikes.
    pub unit: u32,
    pub spikes: usize,
    /// Whether no other cluster has any of that template's.
    pub is_whole: bool,
    /// The sum of their stored amplitudes.
    amplitude_sum: f64,
}

/// One of the sorter's templates that has spikes.
pub(crate) struct Template {
    pub waveform: Waveform,
    /// What takes a spike's stored amplitude to a factor on the template.
    factor: f32,
}

pub(crate) struct Clusters {
    /// By ascending id.
    pub list: Vec<Cluster>,
    pub templates: BTreeMap<u32, Template>,
    /// The id of each template's unit, if they follow an earlier day's.
    pub ids: Vec<u32>,
}

impl Template {
    /// At the mean amplitude of a part's spikes.
    pub fn of_mean_spike(&self, part: &Part) -> Waveform {
        self.waveform.scaled((part.amplitude_sum / part.spikes as f64) as f32 * self.factor)
    }
}

impl Cluster {
    /// Whether it is exactly the sorter's unit of the same number.
    pub fn is_unchanged(&self) -> bool {
        matches!(&self.parts[..], [only] if only.is_whole && only.unit == self.id)
    }
}

/// Without `spike_templates.npy`, each cluster is taken to be a template.
pub(crate) fn spike_templates(folder: &Folder) -> &[u32] {
    folder.spike_templates.as_deref().unwrap_or(folder.sorting.units())
}

/// The ascending spikes of each cluster.
fn members(ids: &[u32]) -> BTreeMap<u32, Vec<usize>> {
    type Members = BTreeMap<u32, Vec<usize>>;
    let add = |mut members: Members, (spike, &id): (usize, &u32)| {
        members.entry(id).or_default().push(spike);
        members
    };
    let join = |mut earlier: Members, later: Members| {
        later.into_iter().for_each(|(id, spikes)| earlier.entry(id).or_default().extend(spikes));
        earlier
    };
    ids.par_iter().enumerate().with_min_len(1 << 16).fold(Members::new, add).reduce(Members::new, join)
}

impl Clusters {
    pub fn new(folder: &Folder, record: Option<&Record>) -> Self {
        let members = members(folder.sorting.units());
        let day = record.and_then(|record| record.day.as_ref()).filter(|_| folder.spike_templates.is_some());
        let ids: Vec<u32> = day.iter().flat_map(|day| &day.units).map(|unit| unit.id).collect();
        let mut list: Vec<_> = members.into_par_iter().map(|(id, spikes)| gathered(folder, &ids, id, spikes)).collect();
        let mut used = BTreeSet::new();
        let parts = list.iter().flat_map(|cluster| &cluster.parts);
        let shared: BTreeSet<u32> =
            parts.map(|part| part.template).filter(|&template| !used.insert(template)).collect();
        for part in list.iter_mut().flat_map(|cluster| &mut cluster.parts) {
            part.is_whole = !shared.contains(&part.template);
        }

        let gains = record.and_then(run::gains);
        let usual = folder.amplitudes.as_ref().and_then(|all| median(spread(all.iter().copied(), AMPLITUDES_SAMPLED)));
        let are_sizes = record.is_none() && usual.is_some_and(|usual| usual.abs() > LARGEST_USUAL_FACTOR);
        let template = |id: u32| {
            let dense = dense(folder, id)?;
            let factor = if are_sizes { dot(dense, dense).sqrt().recip() } else { 1.0 };
            Some((id, Template { waveform: Waveform::new(folder, dense, gains)?, factor }))
        };
        let templates = used.into_par_iter().filter_map(template).collect();
        list.par_iter_mut().for_each(|cluster| cluster.waveform = mean_waveform(folder, cluster, &templates, gains));
        Self { list, templates, ids }
    }

    /// The peak of a spike, from its amplitude and its own template; `None` without amplitudes.
    pub fn peak(&self, folder: &Folder, spike: usize) -> Option<f32> {
        let template = self.templates.get(&spike_templates(folder)[spike]);
        let scale = template.map_or(1.0, |template| template.waveform.peak * template.factor);
        Some(folder.amplitudes.as_ref()?[spike] * scale)
    }
}

fn gathered(folder: &Folder, ids: &[u32], id: u32, mut spikes: Vec<usize>) -> Cluster {
    spikes.shrink_to_fit();
    let mut parts = BTreeMap::new();
    for &spike in &spikes {
        let template = spike_templates(folder)[spike];
        let empty =
            || Part { template, unit: phy::unit_id(ids, template), spikes: 0, is_whole: true, amplitude_sum: 0.0 };
        let part = parts.entry(template).or_insert_with(empty);
        let amplitude = folder.amplitudes.as_ref().map(|all| all[spike]).filter(|amplitude| amplitude.is_finite());
        part.spikes += 1;
        part.amplitude_sum += f64::from(amplitude.unwrap_or(1.0).abs());
    }
    let mut parts: Vec<_> = parts.into_values().collect();
    parts.sort_by_key(|part| std::cmp::Reverse(part.spikes));
    let times = spikes.iter().map(|&spike| folder.sorting.times()[spike]).collect();
    Cluster { id, spikes, times, parts, waveform: None }
}

/// `[sample, channel]`, as stored.
fn dense(folder: &Folder, template: u32) -> Option<&[f32]> {
    let stored = folder.templates.as_ref()?;
    let len: usize = stored.shape[1..].iter().product();
    stored.values.get(template as usize * len..)?.get(..len)
}

fn mean_waveform(
    folder: &Folder,
    cluster: &Cluster,
    templates: &BTreeMap<u32, Template>,
    gains: Option<&[f64]>,
) -> Option<Waveform> {
    let weight = |part: &Part| {
        Some((part.amplitude_sum / cluster.spikes.len() as f64) as f32 * templates.get(&part.template)?.factor)
    };
    if let [only] = &cluster.parts[..] {
        return Some(templates.get(&only.template)?.of_mean_spike(only));
    }
    let mut mean = Vec::new();
    for (dense, weight) in cluster.parts.iter().filter_map(|part| dense(folder, part.template).zip(weight(part))) {
        mean.resize(dense.len(), 0.0);
        add_scaled(&mut mean, dense, weight);
    }
    Waveform::new(folder, &mean, gains)
}
