//! The metrics and the label of a cluster, from what its folder can tell.

use rayon::prelude::*;
use spikecube_analysis::{
    curate::{DUPLICATE_MS, Evidence, keeps_a_clock, label, lies_at, missed_fraction},
    metrics::{Measures, Quality, Train},
};
use spikecube_io::{phy::SpikeFeatures, sort_model};
use spikecube_model::{Label, Result, SortModel, UnitTemplate};

use crate::{
    Review,
    cluster::{Cluster, spike_templates},
    isolation,
    mixture::unlike_share,
    sizes::{Size, sizes},
    tables::{REASON, SORTERS_VERDICT, VERDICT},
};

/// The metrics that follow SpikeInterface's.
const COMMON: [&str; 2] = ["peak_amplitude", "estimated_accuracy"];
/// Those that need spikecube's model, and those whose names are Kilosort's, which keeps its own.
const OF_OUR_SORTS: [&str; 4] = ["missed_fraction", "template_norm", "Amplitude", "ContamPct"];

/// One current cluster.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Measured {
    /// Its number in `spike_clusters.npy`.
    pub id: u32,
    /// Its number of spikes.
    pub spikes: usize,
    /// Whether it was merged or split since the sort.
    pub is_curated: bool,
    /// spikecube's verdict: `good`, `mua` or `noise`.
    pub label: Option<String>,
    /// Why.
    pub reason: Option<String>,
    /// Under the names of their Phy columns; NaN where the folder cannot tell.
    pub metrics: Vec<(&'static str, f64)>,
}

impl Measured {
    /// The value in a column.
    pub fn metric(&self, name: &str) -> Option<f64> {
        self.metrics.iter().find(|(own, _)| *own == name).map(|&(_, value)| value)
    }

    fn unknown(cluster: &Cluster) -> Self {
        let is_curated = !cluster.is_unchanged();
        Self {
            id: cluster.id,
            spikes: cluster.spikes.len(),
            is_curated,
            label: None,
            reason: None,
            metrics: Vec::new(),
        }
    }

    fn stored(review: &Review, cluster: &Cluster) -> Self {
        let verdict = if review.record.is_some() { SORTERS_VERDICT } else { VERDICT };
        Self {
            label: review.text(verdict, cluster).cloned(),
            reason: review.text(REASON, cluster).cloned(),
            metrics: names(review).into_iter().filter_map(|name| Some((name, review.number(name, cluster)?))).collect(),
            ..Self::unknown(cluster)
        }
    }

    /// Takes what it lacks from `fresh`. A label is kept only with its reason.
    fn complete(&mut self, fresh: Self) {
        let lacking: Vec<_> = fresh.metrics.into_iter().filter(|(name, _)| self.metric(name).is_none()).collect();
        self.metrics.extend(lacking);
        if self.label.is_none() || self.reason.is_none() {
            self.label = fresh.label;
            self.reason = fresh.reason;
        }
    }
}

/// The numeric columns that a folder gets.
pub(crate) fn names(review: &Review) -> Vec<&'static str> {
    let own = OF_OUR_SORTS.into_iter().filter(|_| review.record.is_some());
    Quality::NAMES.iter().copied().chain(COMMON).chain(own).collect()
}

/// A part that fails is done without, and named once in `warnings`.
pub(crate) fn unless_failed<T>(result: Result<T>, part: &str, warnings: &mut Vec<String>) -> Option<T> {
    let warning = |cause| format!("{part} could not be used: {cause}");
    result.map_err(warning).map_err(|warning| warnings.extend(Some(warning).filter(|new| !warnings.contains(new)))).ok()
}

/// Every cluster. One that `is_kept` has its stored values, and is measured only if it `lacks` something.
pub(crate) fn all(
    review: &Review,
    is_kept: impl Fn(&Cluster) -> bool,
    lacks: impl Fn(&Measured) -> bool,
    warnings: &mut Vec<String>,
) -> Vec<Measured> {
    let mut all = Vec::new();
    let mut wanted = Vec::new();
    for (index, cluster) in review.clusters.list.iter().enumerate() {
        let stored = is_kept(cluster).then(|| Measured::stored(review, cluster));
        wanted.extend(stored.as_ref().is_none_or(&lacks).then_some(index));
        all.push(stored.unwrap_or_else(|| Measured::unknown(cluster)));
    }
    if wanted.is_empty() {
        return all;
    }

    let clusters: Vec<_> = wanted.iter().map(|&index| &review.clusters.list[index]).collect();
    let rate = review.folder.sorting.sample_rate();
    let sizes = review.traces.as_ref().map(|traces| sizes(traces, &clusters, review.clock.span(), rate));
    let sizes = sizes.and_then(|sizes| unless_failed(sizes, "the recording", warnings));
    let has_model = review.record.is_some() && sort_model::is_in(&review.path);
    let mut artefacts: Vec<u64> =
        review.record.iter().flat_map(|record| &record.artefacts).flat_map(|class| &class.samples).copied().collect();
    artefacts.sort_unstable();
    let sampled: Vec<_> = review.clusters.list.iter().flat_map(isolation::sampled).collect();
    let features = SpikeFeatures::read(&review.path, &review.folder, &sampled);
    let judge = Judge {
        features: unless_failed(features, "the features", warnings).flatten(),
        review,
        model: has_model.then(|| unless_failed(sort_model::read(&review.path), "the model", warnings)).flatten(),
        artefacts,
    };
    let measure =
        |(at, cluster): (usize, &&Cluster)| judge.measure(cluster, sizes.as_ref().and_then(|sizes| sizes[at]));
    let fresh: Vec<_> = clusters.par_iter().enumerate().map(measure).collect();
    for (index, fresh) in wanted.into_iter().zip(fresh) {
        let fresh = fresh.map_err(|cause| spikecube_model::Error::invalid(cause.to_string()));
        if let Some(fresh) = unless_failed(fresh, "the spike times", warnings) {
            all[index].complete(fresh);
        }
    }
    all
}

struct Judge<'a> {
    review: &'a Review<'a>,
    model: Option<SortModel>,
    features: Option<SpikeFeatures>,
    /// The samples of the artefacts that the sort found, ascending.
    artefacts: Vec<u64>,
}

/// What the sorter's model says of a cluster: the means over its spikes of what it says of their templates.
struct Matched {
    missed: f64,
    template_norm: f64,
    size: f64,
}

impl Matched {
    const UNKNOWN: Self = Self { missed: f64::NAN, template_norm: f64::NAN, size: f64::NAN };
}

/// A cluster's label, and what it was judged by.
struct Judgement {
    label: Label,
    reason: String,
    accuracy: f64,
    /// NaN where there are too few spikes to tell.
    contamination: f64,
}

impl Judge<'_> {
    /// `recorded` is its size in the recording.
    fn measure(&self, cluster: &Cluster, recorded: Option<Size>) -> spikecube_analysis::Result<Measured> {
        let Review { folder, record, clusters, clock, .. } = self.review;
        let of_spikes = |value: &dyn Fn(usize) -> Option<f32>| -> Option<Vec<f32>> {
            cluster.spikes.iter().map(|&spike| value(spike).filter(|value| value.is_finite())).collect()
        };
        let peaks = of_spikes(&|spike| clusters.peak(folder, spike));
        let depths = of_spikes(&|spike| Some(folder.spike_positions.as_ref()?[spike][1]));
        let size = self.size(cluster, recorded);

        let train = Train::new(&cluster.times, clock.span(), folder.sorting.sample_rate())?;
        let mut measures = Measures::default();
        measures.amplitudes = peaks.as_deref();
        measures.depths_um = depths.as_deref();
        measures.snr = Some(size.snr);
        measures.censored_ms = self.censored_ms(cluster);
        measures.isolation = self.features.as_ref().and_then(|all| isolation::of(cluster, &clusters.list, all));
        let quality = Quality::of(&train, &measures)?;
        let matched = self.matched(cluster).unwrap_or(Matched::UNKNOWN);
        let missed = if matched.missed.is_nan() { quality.amplitude_cutoff } else { matched.missed };
        let judged = self.judge(cluster, &train, missed)?;

        let mut metrics = quality.columns();
        metrics.extend(COMMON.into_iter().zip([size.peak, judged.accuracy]));
        if record.is_some() {
            // Kilosort gives 100 where it cannot tell, and `min` makes that of NaN.
            let percent = (100.0 * judged.contamination).min(100.0);
            metrics.extend(OF_OUR_SORTS.into_iter().zip([
                matched.missed,
                matched.template_norm,
                matched.size,
                percent,
            ]));
        }
        let label = Some(judged.label.as_str().into());
        Ok(Measured { label, reason: Some(judged.reason), metrics, ..Measured::unknown(cluster) })
    }

    /// The sorter removes a unit's second spike within this time, but a merge puts such pairs back.
    fn censored_ms(&self, cluster: &Cluster) -> f64 {
        if self.review.record.is_some() && cluster.parts.len() == 1 { DUPLICATE_MS } else { 0.0 }
    }

    /// From the recording, or else from the templates; NaN where neither tells.
    fn size(&self, cluster: &Cluster, recorded: Option<Size>) -> Size {
        let Review { record, traces, .. } = self.review;
        // Only spikecube's templates are in a known unit, and from format 2 on they are stored in units of the noise.
        let known = record.as_ref().zip(cluster.waveform.as_ref());
        let whitened = known.filter(|(record, _)| record.format_version >= 2);
        let is_same_unit = record.as_ref().zip(traces.as_ref()).is_none_or(|(a, b)| a.amplitude_unit == b.unit);
        let peak = recorded.filter(|_| is_same_unit).map(|size| size.peak);
        let snr = recorded.map(|size| size.snr);
        Size {
            peak: peak.or(known.map(|(_, waveform)| waveform.peak.into())).unwrap_or(f64::NAN),
            snr: snr.or(whitened.map(|(_, waveform)| waveform.whitened_peak.into())).unwrap_or(f64::NAN),
        }
    }

    fn judge(&self, cluster: &Cluster, train: &Train, missed: f64) -> spikecube_analysis::Result<Judgement> {
        let rate = self.review.folder.sorting.sample_rate();
        let limits = self.review.limits();
        let censored_ms = self.censored_ms(cluster);
        let violations = train.refractory_violations(limits.refractory_ms, censored_ms)?;
        let contamination = train.if_telling(violations, limits.refractory_ms, censored_ms)?.ratio;
        let mut evidence = Evidence::default();
        evidence.spikes = cluster.spikes.len();
        evidence.firing_rate = train.firing_rate();
        evidence.violations = violations.count;
        evidence.contamination = violations.ratio;
        evidence.missed = missed;
        evidence.is_artefact = keeps_a_clock(&cluster.times, rate) || lies_at(&cluster.times, &self.artefacts, rate);

        let unlike = unlike_share(self.review, cluster);
        let mut judged = Judgement {
            label: label(&evidence, &limits),
            reason: evidence.reason(&limits),
            accuracy: evidence.estimated_accuracy().min(1.0 - unlike),
            contamination,
        };
        if judged.label != Label::Noise && unlike > limits.max_contamination.min(1.0 - limits.min_accuracy) {
            let percent = 100.0 * unlike;
            judged.label = Label::Mua;
            judged.reason = format!("it was merged from units of unlike waveforms: {percent:.0}% of its spikes differ");
        } else if judged.label == Label::Good && missed.is_nan() && contamination.is_nan() {
            judged.label = Label::Mua;
            judged.accuracy = f64::NAN;
            judged.reason = format!("its {} spikes are too few to judge", cluster.spikes.len());
        } else if judged.label == Label::Good && unlike > 0.0 {
            // The rules' own reason would name an accuracy that leaves these spikes out.
            judged.reason = format!("estimated accuracy {:.2}", judged.accuracy);
        }
        Ok(judged)
    }

    fn matched(&self, cluster: &Cluster) -> Option<Matched> {
        let model = self.model.as_ref()?;
        let folder = &self.review.folder;
        let all = folder.amplitudes.as_ref()?;
        let mut means = Matched { missed: 0.0, template_norm: 0.0, size: 0.0 };
        for part in &cluster.parts {
            let template = busiest(model, part.unit)?;
            let own = cluster.spikes.iter().filter(|&&spike| spike_templates(folder)[spike] == part.template);
            let amplitudes: Vec<f32> = own.map(|&spike| all[spike]).collect();
            let energy = f64::from(template.energy());
            let spikes = cluster.spikes.len() as f64;
            let share = part.spikes as f64 / spikes;
            means.missed += share * missed_fraction(&amplitudes, energy, &model.matching.for_rate(template.rate_hz));
            means.template_norm += share * energy.sqrt();
            means.size += amplitudes.iter().copied().map(f64::from).sum::<f64>() / spikes * energy.sqrt();
        }
        Some(means)
    }
}

/// The template of the sorter's unit that fired most, which its amplitudes are multiples of.
fn busiest(model: &SortModel, unit: u32) -> Option<&UnitTemplate> {
    let own = model.templates.list.iter().filter(|template| template.unit == Some(unit));
    own.max_by(|a, b| a.rate_hz.total_cmp(&b.rate_hz))
}
