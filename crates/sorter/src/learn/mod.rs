//! Learning the templates from a sample of the recording.
//!
//! Each round matches the templates known so far, looks for new spikes in what is left, and then splits, merges and drops
//! clusters. The first round knows no templates; the last adds and splits none, so that every template that it leaves is
//! the mean of the spikes that it matched. A recording that is longer than the sample is surveyed once, and the sample
//! grows by the chunks that hold its rare neurons.

mod cluster;
mod far;
mod group;
pub(crate) mod layout;
mod merge;
mod observe;
mod split;
mod survey;
mod tally;
mod twins;

use rayon::prelude::*;
use spikecube_analysis::curate::{
    REACH_UM, collided_units, composite_units, entangled_units, overlapped_units, residual_units,
};
use spikecube_model::{DisplacementBins, Matching, Preprocessing, ProbeMotion, Templates, UnitTemplate, Warning};
use spikecube_synapse::{
    Neighbourhoods,
    detect::MatchedFilter,
    features::Basis,
    split::{FEWEST_POINTS, MixtureOptions, SplitOptions, SplitTest},
};

use self::{cluster::Cluster, layout::Layout, merge::MergeRule, observe::Observed};
use crate::{
    Detector, Outcome, Polarity, Result, Splitter,
    detect::{Finder, basis, neighbourhoods},
    preprocess::Preprocessor,
    settings::stage_options,
    stream::Stream,
};

/// The fewest spikes of a unit, however short the recording.
const FEWEST_SPIKES: f32 = 5.0;
/// A template with no more spikes than this may lack most of its neuron's.
const STILL_GROWING: usize = 20;
/// A template reaches at most this many channels.
const MOST_REACHED: usize = 128;
/// The matched filter's footprints: a unit at the probe, near it, and far from it.
pub(crate) const FOOTPRINTS_UM: [f64; 3] = [12.0, 25.0, 50.0];
/// Displacement bins are about this wide, unless that takes more than the most.
const BIN_UM: f64 = 4.0;
const MOST_BINS: usize = 32;
/// A cluster with fewer spikes cannot be split, so it may be several rare neurons. The survey looks for those afresh.
const WELL_KNOWN: f32 = FEWEST_POINTS as f32;
/// Rare neurons may add this many chunks to the sample, or as many as it has.
const MOST_RARE_CHUNKS: usize = 400;
/// Clusters of one unit may be centred this far apart in time.
const MOST_LAG_MS: f64 = 0.3;

stage_options! {
    /// How [`learn`] works.
    LearnOptions {
        polarity: Polarity,
        detector: Detector,
        detection_threshold: f64,
        fit_s: f64,
        fit_rounds: usize,
        splitter: Splitter,
        split_threshold: f64,
        merge_distance: f64,
        merge_share: f64,
        min_rate_hz: f64,
        min_template_norm: f64,
    }
}

impl LearnOptions {
    /// The chunks that [`learn`] reads most often, and that are most worth a [`Stream::keep`].
    pub fn sample(&self, stream: &Stream) -> Vec<u64> {
        let chunks = stream.chunks();
        let chunk_s = (chunks.samples() - 2 * chunks.margin()) as f64 / stream.info().sample_rate;
        chunks.sample((self.fit_s / chunk_s).ceil() as u64)
    }
}

/// What every round works with.
struct Learner<'a> {
    options: &'a LearnOptions,
    preprocessing: &'a Preprocessing,
    matching: Matching,
    preprocessor: Preprocessor<'a>,
    bins: DisplacementBins,
    near: Neighbourhoods,
    /// The channels that a large neuron could reach.
    wide: Neighbourhoods,
    basis: Basis<f32>,
    components: Vec<f32>,
    filter: Option<MatchedFilter<f32>>,
    finder: Finder,
}

impl<'a> Learner<'a> {
    fn new(
        stream: &Stream,
        preprocessing: &'a Preprocessing,
        motion: &'a ProbeMotion,
        matching: &Matching,
        options: &'a LearnOptions,
    ) -> Result<Self> {
        let device = stream.device();
        let preprocessor = Preprocessor::new(device, preprocessing, motion)?;
        let typical = &preprocessing.basis[..preprocessing.samples()];
        let filter = || MatchedFilter::new(device, preprocessor.probe(), typical, preprocessing.before, &FOOTPRINTS_UM);
        let filter = (options.detector == Detector::MatchedFilter).then(filter).transpose()?;
        // The matched filter's response has a noise of 1.
        let noise =
            preprocessing.channels.iter().map(|channel| if filter.is_some() { 1.0 } else { channel.whitened_noise });
        let heights = noise.map(|noise| noise * options.detection_threshold);
        let [least, most] = motion.extent_um();
        let count = (((most - least) / BIN_UM).ceil() as usize).clamp(1, MOST_BINS);
        Ok(Self {
            matching: matching.clone(),
            bins: DisplacementBins::new([least, most], count),
            near: neighbourhoods(device, preprocessing)?,
            wide: Neighbourhoods::new(device, preprocessor.probe(), REACH_UM, MOST_REACHED)?,
            basis: basis(device, preprocessing)?,
            components: preprocessing.basis.iter().map(|&value| value as f32).collect(),
            finder: Finder::new(device, preprocessing, heights, options.polarity)?,
            options,
            preprocessing,
            preprocessor,
            filter,
        })
    }

    fn layout(&self) -> Layout<'_> {
        Layout {
            near: &self.near,
            basis: &self.components,
            len: self.preprocessing.samples(),
            before: self.preprocessing.before,
            bins: self.bins.count,
        }
    }

    fn split_options(&self) -> SplitOptions {
        let mut options = SplitOptions::default();
        options.significance = self.options.split_threshold as f32;
        options.test = match self.options.splitter {
            Splitter::Hdbscan => SplitTest::Hdbscan,
            Splitter::Dip => SplitTest::Dip,
            Splitter::Both => SplitTest::Both,
        };
        options
    }

    /// Parts that would be merged again are not worth dividing.
    fn mixture_options(&self) -> MixtureOptions {
        let mut options = MixtureOptions::default();
        options.distance = self.options.merge_distance as f32;
        options.share = self.options.merge_share as f32;
        options.amplitude_spread = self.matching.amplitude_spread as f32;
        options
    }

    fn merge_rule(&self) -> MergeRule {
        MergeRule {
            distance: self.options.merge_distance as f32,
            share: self.options.merge_share as f32,
            reach_um: self.preprocessing.radius_um / 2.0,
            most_lag: self.preprocessing.samples_in(MOST_LAG_MS) as isize,
        }
    }

    fn centred(&self, clusters: Vec<Cluster>, fewest: f32) -> Vec<Cluster> {
        let enough = clusters.into_par_iter().filter(|cluster| cluster.count() >= fewest);
        enough.map(|cluster| cluster.centred(self.options.polarity, &self.layout())).collect()
    }

    /// The clusters in what the `known` templates matched and left, in this many `frames`.
    fn clusters(&self, known: &[UnitTemplate], observed: Observed, frames: u64, is_last: bool) -> Result<Vec<Cluster>> {
        let probe = self.preprocessor.probe();
        let totals = &observed.totals;
        let residuals = residual_units(known, &totals.trains, frames, probe, self.preprocessing)?;
        // A neuron that is taken for entangled can be found again, but not after the last round.
        let overlapped = match is_last {
            true => overlapped_units(known, &totals.trains, probe, self.preprocessing)?,
            false => entangled_units(known, &totals.trains, &residuals, probe, self.preprocessing)?,
        };
        let is_dropped = |index: usize| {
            // In an earlier round, a template with a few poor matches may still grow into a neuron's.
            let is_overlapped = overlapped[index] && (is_last || totals.trains[index].len() > STILL_GROWING);
            let is_twin = twins::is_twin(index, known, &totals.whereabouts, &self.merge_rule(), probe)?;
            Ok(residuals[index].is_some() || is_overlapped || is_twin)
        };
        let dropped: Vec<bool> = (0..known.len()).into_par_iter().map(is_dropped).collect::<Result<_>>()?;
        Ok(observed.clusters(known, &dropped, self))
    }

    fn merged(&self, clusters: Vec<Cluster>, fewest: f32) -> Result<Vec<Cluster>> {
        let clusters = self.centred(clusters, FEWEST_SPIKES);
        Ok(self.centred(merge::merge(clusters, &self.merge_rule(), self.preprocessor.probe(), &self.layout())?, fewest))
    }

    /// The templates of the clusters that are large enough and are one neuron's spike alone, by their main channel. They get
    /// their rates, and so their own thresholds, if the `seconds` of the sample are given.
    fn templates(&self, clusters: &[Cluster], seconds: Option<f64>) -> Result<Templates> {
        let probe = self.preprocessor.probe();
        let least_energy = self.options.min_template_norm.powi(2);
        let counted = clusters.par_iter().map(|cluster| (cluster.template(&self.layout()), cluster.count()));
        let (mut list, spikes): (Vec<_>, Vec<_>) =
            counted.filter(|(template, _)| f64::from(template.energy()) >= least_energy).unzip();
        for (template, &spikes) in list.iter_mut().zip(&spikes) {
            template.rate_hz = seconds.map_or(0.0, |seconds| f64::from(spikes) / seconds);
        }
        let preprocessing = self.preprocessing;
        let (collided, composite) = rayon::join(
            || collided_units(&list, &spikes, probe, preprocessing),
            || composite_units(&list, &spikes, probe, preprocessing),
        );
        let mut dropped = collided?.into_iter().zip(composite?).map(|(collided, composite)| collided || composite);
        list.retain(|_| dropped.next() == Some(false));
        list.sort_by_key(UnitTemplate::main_channel);
        list.iter_mut().zip(0..).for_each(|(template, unit)| template.unit = Some(unit));
        Ok(Templates::new(self.bins, list))
    }
}

fn frames_in(stream: &Stream, chunks: &[u64]) -> u64 {
    chunks.iter().map(|&chunk| stream.chunks().frames(chunk)).map(|own| own.end - own.start).sum()
}

/// Learns the templates of a recording's units. Each is a unit of its own until [`curate`](crate::curate) joins some.
///
/// Fails on an option out of range, on a preprocessing that does not suit the stream, and as [`Stream::run`] does.
pub fn learn(
    stream: &Stream,
    preprocessing: &Preprocessing,
    motion: &ProbeMotion,
    matching: &Matching,
    options: &LearnOptions,
) -> Result<Outcome<Templates>> {
    options.check()?;
    let learner = Learner::new(stream, preprocessing, motion, matching, options)?;
    let sample = options.sample(stream);
    let rest: Vec<u64> = (0..stream.chunks().count()).filter(|chunk| sample.binary_search(chunk).is_err()).collect();
    let rest = observe::spread_out(&rest);
    // From the end that the survey reaches last.
    let backwards: Vec<u64> = rest.iter().rev().copied().collect();
    stream.whitening_ahead(&learner.preprocessor, &backwards, || in_rounds(stream, &learner, sample, &rest))
}

/// Learns from the ascending chunks of the `sample`, and surveys the `rest` in their order.
fn in_rounds(stream: &Stream, learner: &Learner, mut sample: Vec<u64>, rest: &[u64]) -> Result<Outcome<Templates>> {
    let Learner { options, preprocessing, .. } = learner;
    let seconds = |frames: u64| frames as f64 / preprocessing.sample_rate;
    let fewest = ((options.min_rate_hz * seconds(frames_in(stream, &sample))) as f32).max(FEWEST_SPIKES);
    let mut templates = Templates::new(learner.bins, Vec::new());
    let mut warnings = Vec::new();
    for round in 0..=options.fit_rounds {
        stream.begin(if round == 0 { "detection" } else { "refining" })?;
        let frames = frames_in(stream, &sample);
        let is_last = round == options.fit_rounds;
        let observed = observe::observe(stream, learner, &templates, &sample, !is_last)?;
        warnings.extend((round == 0 && observed.repeats_itself()).then_some(Warning::Repeats));
        let clusters = learner.clusters(&templates.list, observed, frames, is_last)?;
        let mut clusters = learner.merged(clusters, fewest)?;
        // Until the last round all keep one threshold: a faint template would lower its own by the noise that it matched.
        templates = learner.templates(&clusters, is_last.then_some(seconds(frames)))?;

        // As late as leaves one round to explore what it finds.
        if round == options.fit_rounds.saturating_sub(2) && !rest.is_empty() {
            stream.begin("survey")?;
            let most = sample.len() + MOST_RARE_CHUNKS.max(sample.len());
            let known: Vec<Cluster> =
                clusters.iter().filter(|cluster| cluster.count() >= WELL_KNOWN).cloned().collect();
            for rare in survey::survey(stream, learner, learner.templates(&known, None)?, rest, fewest)? {
                if sample.len() < most {
                    sample.extend(rare.chunks);
                    clusters.push(rare.cluster);
                }
            }
            sample.sort_unstable();
            sample.dedup();
            templates = learner.templates(&learner.merged(clusters, fewest)?, None)?;
        }
        if templates.list.is_empty() && round >= options.fit_rounds.saturating_sub(2) {
            break;
        }
    }
    Ok(Outcome { value: templates, warnings })
}
