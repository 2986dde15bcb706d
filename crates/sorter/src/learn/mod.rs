//! Learning the templates from a sample of the recording.
//!
//! Each round matches the templates known so far, looks for new spikes in what is left, and then splits, merges and drops
//! clusters. The first round knows no templates; the last adds and splits none, so that every template that it leaves is
//! the mean of the spikes that it matched.

mod cluster;
pub(crate) mod layout;
mod merge;
mod observe;
mod split;

use rayon::prelude::*;
use spikecube_analysis::curate::residual_units;
use spikecube_core::Device;
use spikecube_model::{DisplacementBins, Matching, Preprocessing, ProbeMotion, Templates, UnitTemplate, Warning};
use spikecube_synapse::{
    Neighbourhoods,
    detect::MatchedFilter,
    features::Basis,
    split::{SplitOptions, SplitTest},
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
/// No electrode is nearest to more units than this. In a recording that repeats itself every spike is a cluster of its
/// own, and matching them all would not end.
const MOST_ON_A_CHANNEL: usize = 16;
/// The matched filter's footprints: a unit at the probe, near it, and far from it.
const FOOTPRINTS_UM: [f64; 3] = [12.0, 25.0, 50.0];
/// Displacement bins are about this wide, unless that takes more than the most.
const BIN_UM: f64 = 4.0;
const MOST_BINS: usize = 11;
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
    basis: Basis<f32>,
    components: Vec<f32>,
    filter: Option<MatchedFilter<f32>>,
    finder: Finder,
}

impl<'a> Learner<'a> {
    fn new(
        device: &Device,
        preprocessing: &'a Preprocessing,
        motion: &'a ProbeMotion,
        matching: &Matching,
        options: &'a LearnOptions,
    ) -> Result<Self> {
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

    fn merge_rule(&self) -> MergeRule {
        MergeRule {
            distance: self.options.merge_distance as f32,
            share: self.options.merge_share as f32,
            reach_um: self.preprocessing.radius_um / 2.0,
            most_lag: self.preprocessing.samples_in(MOST_LAG_MS) as isize,
        }
    }

    /// The next templates, by their main channel, from what the `known` ones left of this many `frames`.
    fn refine(&self, device: &Device, known: &[UnitTemplate], observed: &Observed, frames: u64) -> Result<Templates> {
        let layout = self.layout();
        let probe = self.preprocessor.probe();
        let centred = |clusters: Vec<Cluster>, fewest: f32| -> Vec<Cluster> {
            let enough = clusters.into_par_iter().filter(|cluster| cluster.count() >= fewest);
            enough.map(|cluster| cluster.centred(self.options.polarity, &layout)).collect()
        };
        let residual = residual_units(known, &observed.trains, frames, probe, self.preprocessing)?;
        let clusters = split::split(device, observed, known, &residual, &self.split_options(), &layout)?;
        let clusters = merge::merge(centred(clusters, FEWEST_SPIKES), &self.merge_rule(), probe, &layout)?;
        let fewest = (self.options.min_rate_hz * frames as f64 / self.preprocessing.sample_rate) as f32;
        let clusters = centred(clusters, fewest.max(FEWEST_SPIKES));
        let counted = clusters.par_iter().map(|cluster| (cluster.count(), cluster.template(&layout)));
        let least_energy = self.options.min_template_norm.powi(2);
        let mut list = busiest(counted.filter(|(_, template)| f64::from(template.energy()) >= least_energy).collect());
        list.iter_mut().zip(0..).for_each(|(template, unit)| template.unit = Some(unit));
        Ok(Templates::new(self.bins, list))
    }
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
    let learner = Learner::new(stream.device(), preprocessing, motion, matching, options)?;
    let sample = options.sample(stream);
    let frames = sample.iter().map(|&chunk| stream.chunks().frames(chunk)).map(|own| own.end - own.start).sum();
    let mut templates = Templates::new(learner.bins, Vec::new());
    for round in 0..=options.fit_rounds {
        stream.begin(if round == 0 { "detection" } else { "refining" })?;
        let observed = observe::observe(stream, &learner, &templates, &sample, round < options.fit_rounds)?;
        stream.begin("clustering")?;
        templates = learner.refine(stream.device(), &templates.list, &observed, frames)?;
        if templates.list.is_empty() {
            break;
        }
    }
    // The last round may take a full channel a little under the limit.
    let mut by_channel = templates.list.chunk_by(|a, b| a.main_channel() == b.main_channel());
    let crowded = by_channel.find(|own| own.len() >= MOST_ON_A_CHANNEL * 3 / 4).map(|own| Warning::TooManyKinds {
        channel: preprocessing.channels[own[0].main_channel()].column,
        kinds: own.len(),
        most: MOST_ON_A_CHANNEL,
    });
    Ok(Outcome { value: templates, warnings: Vec::from_iter(crowded) })
}

/// Of templates with their counts of spikes, the [`MOST_ON_A_CHANNEL`] with most on each channel, in the channels' order.
fn busiest(mut counted: Vec<(f32, UnitTemplate)>) -> Vec<UnitTemplate> {
    counted.sort_by_key(|(_, template)| template.main_channel());
    for own in counted.chunk_by_mut(|(_, a), (_, b)| a.main_channel() == b.main_channel()) {
        if own.len() > MOST_ON_A_CHANNEL {
            own.sort_by(|(a, _), (b, _)| b.total_cmp(a));
            own[MOST_ON_A_CHANNEL..].iter_mut().for_each(|(count, _)| *count = 0.0);
        }
    }
    counted.into_iter().filter_map(|(count, template)| (count > 0.0).then_some(template)).collect()
}
