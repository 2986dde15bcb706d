//! Finding the spikes of a model's templates, a chunk at a time.

mod history;
mod sample;
mod subtract;

use std::ops::Range;

pub use history::NoiseLevels;
use rayon::prelude::*;
pub use sample::FeatureSample;
use sample::SharedSample;
use spikecube_base::{add_scaled, dot};
use spikecube_core::Device;
use spikecube_model::{Fault, Preprocessing, SortModel, SpikeTable, UnitTemplate, Warning};
use spikecube_synapse::{Neighbourhoods, Spikes, features::Basis};
pub(crate) use subtract::{Subtractor, search_step};

use crate::{
    Result,
    detect::window,
    learn::layout::Layout,
    preprocess::{Artefact, Preprocessor, Whitened},
    stream::{Afterwards, Chunk, Place, Stream},
};

/// Each spike's features have this many components, on at most this many of its template's nearest channels.
pub const FEATURE_COMPONENTS: usize = 3;
const FEATURE_CHANNELS: usize = 12;
/// The main channel weighs at least this in a position, so that a spike with no likeness to its template has one.
const LEAST_WEIGHT: f64 = 1e-6;
/// A match may have been fitted to an artefact if its features leave this multiple of the noise's variance. That is then
/// the noise which it must stand out from.
const MOST_LEFT: f32 = 4.0;
/// More spikes a second than this, for each channel, are not from neurons.
const MOST_SPIKES_HZ: f64 = 300.0;
/// A channel is named if its noise rises by this factor for a chunk.
const NAMED_NOISE: f32 = 1.8;

/// What a stretch of a recording holds.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Matched {
    /// The frames.
    pub span: Range<u64>,
    /// The spikes of every template.
    #[serde(skip)]
    pub spikes: SpikeTable,
    /// The features of some of them.
    #[serde(skip)]
    pub features: FeatureSample,
    /// The frames that were blanked.
    pub blanked: Vec<Range<u64>>,
    /// The frame and the sorted channel of each event that is too large for any unit.
    pub transients: Vec<(u64, usize)>,
    /// The events too wide or too large for a neuron.
    pub artefacts: Vec<Artefact>,
    /// The noise, in at most 512 stretches.
    pub noise: Vec<NoiseLevels>,
}

impl Matched {
    /// Adds what the next stretch holds. Stretches must come in order, whatever order they were pushed in.
    pub fn append(&mut self, next: Self) {
        self.span = if self.span.is_empty() { next.span } else { self.span.start..next.span.end.max(self.span.end) };
        self.spikes.append(next.spikes);
        self.features.append(next.features);
        self.transients.extend(next.transients);
        self.artefacts.extend(next.artefacts);
        next.noise.into_iter().for_each(|levels| history::extend(&mut self.noise, levels));
        for frames in next.blanked {
            match self.blanked.last_mut() {
                Some(last) if last.end == frames.start => last.end = frames.end,
                _ => self.blanked.push(frames),
            }
        }
    }

    /// What is odd about it, for the `model` that it was matched with.
    pub fn warnings(&self, model: &SortModel) -> Vec<Warning> {
        let preprocessing = &model.preprocessing;
        let seconds = |frames: u64| frames as f64 / preprocessing.sample_rate;
        let mut warnings = Vec::new();
        if let Some(first) = self.blanked.first() {
            warnings.push(Warning::Blanked {
                stretches: self.blanked.len(),
                seconds: seconds(self.blanked.iter().map(|stretch| stretch.end - stretch.start).sum()),
                first_s: seconds(first.start),
            });
        }
        let first_fault = |(at, channel): (usize, &spikecube_model::SortedChannel)| {
            self.noise.iter().find_map(|NoiseLevels { span, levels }| {
                let level = *levels.get(at).filter(|&&level| level == 0.0 || level >= NAMED_NOISE)?;
                let fault = if level == 0.0 { Fault::Flat } else { Fault::Louder(level.into()) };
                Some((channel.column, fault, seconds(span.start)))
            })
        };
        let faults: Vec<_> = preprocessing.channels.iter().enumerate().filter_map(first_fault).collect();
        warnings.extend((!faults.is_empty()).then_some(Warning::IntermittentFaults { faults }));
        if let Some(first) = self.artefacts.first() {
            warnings.push(Warning::Artefacts { events: self.artefacts.len(), first_s: seconds(first.frame) });
        }
        if let Some(&(frame, channel)) = self.transients.first() {
            let channel = preprocessing.channels.get(channel).map_or(channel, |channel| channel.column);
            warnings.push(Warning::Transients { events: self.transients.len(), first_s: seconds(frame), channel });
        }
        let length_s = seconds(self.span.end - self.span.start);
        let rate_hz = self.spikes.len() as f64 / length_s / preprocessing.channels.len() as f64;
        warnings.extend((rate_hz > MOST_SPIKES_HZ).then_some(Warning::ImplausibleRate { rate_hz }));
        warnings
    }
}

/// What [`Matcher::push`] gives for one chunk.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Pushed {
    /// Its spikes, and what disturbed it.
    pub matched: Matched,
    /// `[spike, component, channel]`, with the other spikes subtracted, on [`Matcher::feature_channels`].
    pub features: Vec<f32>,
}

/// The channels that a spike's features are on, by its template's main one.
pub(crate) fn feature_neighbourhoods(device: &Device, preprocessing: &Preprocessing) -> Result<Neighbourhoods> {
    let most = preprocessing.max_channels.min(FEATURE_CHANNELS);
    Ok(Neighbourhoods::new(device, &preprocessing.sorted_probe()?, preprocessing.radius_um, most)?)
}

/// A model on a device. It keeps nothing between chunks, so they may be pushed from several threads and in any order.
pub struct Matcher<'a> {
    model: &'a SortModel,
    preprocessor: Preprocessor<'a>,
    subtractor: Subtractor<'a>,
    near: Neighbourhoods,
    basis: Basis<f32>,
    /// `[template][bin]`: the features of what is subtracted.
    subtracted: Vec<Vec<Vec<f32>>>,
}

impl<'a> Matcher<'a> {
    /// Fails on a model whose parts disagree.
    pub fn new(device: &Device, model: &'a SortModel) -> Result<Self> {
        model.check()?;
        let preprocessing = &model.preprocessing;
        let preprocessor = Preprocessor::new(device, preprocessing, &model.motion)?;
        let near = feature_neighbourhoods(device, preprocessing)?;
        let components = &preprocessing.basis[..FEATURE_COMPONENTS * preprocessing.samples()];
        let layout = Layout {
            near: &near,
            basis: &components.iter().map(|&value| value as f32).collect::<Vec<_>>(),
            len: preprocessing.samples(),
            before: preprocessing.before,
            bins: model.templates.bins.count,
        };
        let features = |template: &UnitTemplate| {
            let near = template.displaced.iter().map(|waveform| layout.on_neighbourhood(&template.channels, waveform));
            near.map(|waveform| layout.features(&waveform)).collect()
        };
        Ok(Self {
            subtracted: model.templates.list.par_iter().map(features).collect(),
            subtractor: Subtractor::new(device, preprocessing, &model.templates, &model.matching)?.timing_peaks(),
            basis: Basis::new(device, window(preprocessing)?, components)?,
            model,
            preprocessor,
            near,
        })
    }

    /// The channels of each spike's features. Past a template's [own](Matcher::feature_channels), they are 0.
    pub fn feature_width(&self) -> usize {
        self.near.width()
    }

    /// The sorted channels of the features of a template's spikes; none for a template that the model lacks.
    pub fn feature_channels(&self, template: usize) -> &[u32] {
        self.model.templates.list.get(template).map_or(&[], |template| self.near.of(template.main_channel()))
    }

    /// The spikes among a chunk's own frames.
    ///
    /// Fails on a chunk of another device or other columns, or with less than the [margin](crate::preprocess::margin).
    pub fn push(&self, chunk: &Chunk) -> Result<Pushed> {
        let packed = self.preprocessor.whiten_packed(chunk)?;
        self.push_whitened(&packed.place, packed.unpack()?)
    }

    fn push_whitened(&self, chunk: &Place, mut whitened: Whitened) -> Result<Pushed> {
        let templates = &self.model.templates.list;
        let found = self.subtractor.subtract(&mut whitened, &chunk.own)?;
        let peaks = found.spikes.iter().map(|spike| (spike.sample, templates[spike.template as usize].channels[0]));
        let peaks = Spikes::from_pairs(whitened.traces.device(), peaks)?;
        let left = self.basis.transform(&whitened.traces, &peaks, &self.near)?.to_vec()?;

        let mut matched = Matched { span: chunk.span(), ..Matched::default() };
        let mut all_features = Vec::with_capacity(left.len());
        for (spike, left) in found.spikes.iter().zip(left.chunks(FEATURE_COMPONENTS * self.near.width())) {
            let template = spike.template as usize;
            let channel = templates[template].main_channel();
            let variance = dot(left, left) / (FEATURE_COMPONENTS * self.near.of(channel).len()) as f32;
            if variance > MOST_LEFT && !self.subtractor.passes(spike, variance) {
                continue;
            }
            let first = all_features.len();
            all_features.extend_from_slice(left);
            let features = &mut all_features[first..];
            let subtracted = &self.subtracted[template][self.subtractor.bin(template, &whitened)];
            add_scaled(features, subtracted, spike.amplitude);
            let [x, y] = self.position(features, subtracted, channel);
            let frame = chunk.frame(spike.sample as usize);
            matched.features.add(spike.template, frame, features);
            matched.spikes.times.push(frame);
            matched.spikes.templates.push(spike.template);
            matched.spikes.amplitudes.push(spike.amplitude);
            matched.spikes.positions.push([x as f32, (y + whitened.displacement_um[channel]) as f32]);
        }
        for event in &found.transients {
            let channel = templates[event.template as usize].main_channel();
            matched.transients.push((chunk.frame(event.sample as usize), channel));
        }
        matched.artefacts = whitened.artefacts;
        matched.noise.push(NoiseLevels { span: chunk.span(), levels: whitened.noise });
        for stretch in whitened.blanked {
            let own = stretch.start.max(chunk.own.start)..stretch.end.min(chunk.own.end);
            matched.blanked.extend((!own.is_empty()).then(|| chunk.frame(own.start)..chunk.frame(own.end)));
        }
        Ok(Pushed { matched, features: all_features })
    }

    /// The centre of mass of what a spike's features share with its template's, in which noise averages out.
    fn position(&self, features: &[f32], template: &[f32], channel: usize) -> [f64; 2] {
        let width = self.near.width();
        let mut moments = [0.0; 2];
        let mut mass = 0.0;
        for (at, &other) in self.near.of(channel).iter().enumerate() {
            let places = (0..FEATURE_COMPONENTS).map(|component| component * width + at);
            let shared: f32 = places.map(|place| features[place] * template[place]).sum();
            let weight = f64::from(shared).max(if at == 0 { LEAST_WEIGHT } else { 0.0 });
            let position = self.preprocessor.probe().positions()[other as usize];
            moments = [0, 1].map(|axis| moments[axis] + weight * position[axis]);
            mass += weight;
        }
        moments.map(|moment| moment / mass)
    }

    /// Pushes every chunk of a stream, and hands each one's features to `features`, in order.
    ///
    /// Fails on a recording that the model is not for, and as [`Matcher::push`] and [`Stream::run`] do.
    pub fn push_all(&self, stream: &Stream, mut features: impl FnMut(&[f32]) -> Result<()>) -> Result<Matched> {
        self.model.check_source(stream.info())?;
        stream.begin("matching")?;
        let mut all = Matched::default();
        let take = |pushed: Pushed| {
            all.append(pushed.matched);
            features(&pushed.features)
        };
        let sample = SharedSample::new(self.model.templates.list.len());
        let work = |chunk: &Place, whitened| {
            let mut pushed = self.push_whitened(chunk, whitened)?;
            sample.append(std::mem::take(&mut pushed.matched.features));
            Ok(pushed)
        };
        stream.run_whitened(&self.preprocessor, &stream.chunks().all(), Afterwards::Release, work, take)?;
        all.features = sample.into_sample();
        Ok(all)
    }
}
