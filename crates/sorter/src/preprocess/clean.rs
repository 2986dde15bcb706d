//! From stored frames to band-passed, referenced traces, and what disturbs them.

use std::ops::Range;

use spikecube_core::{Buffer, Device};
use spikecube_model::Preprocessing;
use spikecube_ops::{
    filter::{Band, Fir, Sos, ToneFilter, ZeroPhase},
    ingest::{Column, Ingest},
    resample::FractionalDelay,
    spatial::CommonReference,
};
use spikecube_synapse::artefacts::{ArtefactOptions, blank_artefacts};

use super::{
    artefacts::{ArtefactFinder, Event},
    noise::{Levels, Meter},
    stimuli::StimulusFilter,
};
use crate::{Error, Result, stream::Chunk};

const FILTER_ORDER: usize = 3;
/// The filter has settled once its response has fallen to this share.
const SETTLED: f64 = 1e-5;
pub(crate) const DELAY_RADIUS: usize = 8;
/// The filter rings for this many periods of its lower edge after a channel sticks.
pub(crate) const RINGING_PERIODS: f64 = 2.0;
/// A tone's size is measured this often. That takes out about 25 Hz around it.
const TONE_STEP_MS: f64 = 40.0;
/// The whitening in time reaches this far on each side. Noise in the band has little memory beyond that.
const WHITENING_MS: f64 = 0.5;

pub(crate) fn band_design(preprocessing: &Preprocessing) -> Result<Sos> {
    let [low, high] = preprocessing.band_hz;
    Ok(Sos::butterworth(FILTER_ORDER, Band::BandPass(low, high), preprocessing.sample_rate)?)
}

pub(crate) fn band_pass(device: &Device, preprocessing: &Preprocessing) -> Result<ZeroPhase<f32>> {
    Ok(ZeroPhase::new(device, &band_design(preprocessing)?)?)
}

pub(crate) fn tone_filter(device: &Device, preprocessing: &Preprocessing) -> Result<ToneFilter<f32>> {
    let step = preprocessing.samples_in(TONE_STEP_MS);
    Ok(ToneFilter::new(device, &preprocessing.tones_hz, preprocessing.sample_rate, step)?)
}

/// The taps on each side of the middle one, in the whitening that calibration learns.
pub(crate) fn whitening_reach(preprocessing: &Preprocessing) -> usize {
    preprocessing.samples_in(WHITENING_MS)
}

pub(crate) fn whitening_in_time(device: &Device, preprocessing: &Preprocessing) -> Result<Fir<f32>> {
    let taps = &preprocessing.whitening_taps;
    Ok(Fir::correlation(device, taps, taps.len() / 2)?)
}

/// Blanks where most channels are stuck, and nowhere else.
pub(crate) fn only_stuck(padding: usize) -> ArtefactOptions {
    let mut options = ArtefactOptions::default();
    options.level = f32::INFINITY;
    options.padding = padding;
    options
}

/// The samples that a chunk needs on each side: for the filter to settle, and for the spikes that overlap its own.
///
/// Fails on a band that the rate does not allow.
pub fn margin(preprocessing: &Preprocessing) -> Result<usize> {
    let whitening = whitening_reach(preprocessing).max(preprocessing.whitening_taps.len() / 2);
    Ok(band_design(preprocessing)?.settling(SETTLED) + DELAY_RADIUS + whitening + 3 * preprocessing.samples())
}

/// A chunk's cleaned traces.
#[derive(Debug)]
#[non_exhaustive]
pub struct Cleaned {
    /// `[sorted channel, sample]`, in units of [`Preprocessing::unit_uv`].
    pub traces: Buffer<f32, 2>,
    /// The samples that hold nothing of use: most channels are stuck, or a stimulus could not be subtracted.
    pub blanked: Vec<Range<usize>>,
    /// Each channel's noise among the chunk's own frames and before the reference, as a multiple of its usual noise; 0 if it is flat for a while.
    pub noise: Vec<f32>,
    pub(crate) artefacts: Vec<Event>,
    pub(crate) levels: Levels,
}

impl Cleaned {
    /// Whether a sample is blanked, or within an artefact.
    pub fn is_spoilt(&self, sample: usize) -> bool {
        let loud = self.artefacts.iter().map(|event| &event.loud);
        self.blanked.iter().chain(loud).any(|samples| samples.contains(&sample))
    }
}

/// Filters, aligns and references chunks, from any thread.
pub struct Cleaner {
    margin: usize,
    ingest: Ingest<f32>,
    filter: ZeroPhase<f32>,
    tones: ToneFilter<f32>,
    stuck: ArtefactOptions,
    delay: Option<FractionalDelay<f32>>,
    stimuli: StimulusFilter,
    meter: Meter,
    floors: Vec<f32>,
    pub(crate) finder: ArtefactFinder,
    reference: Option<CommonReference<f32>>,
}

impl Cleaner {
    /// Fails on a preprocessing whose channels or band cannot work.
    pub fn new(device: &Device, preprocessing: &Preprocessing) -> Result<Self> {
        let channels = &preprocessing.channels;
        let columns: Vec<Column> =
            channels.iter().map(|channel| Column::new(channel.column, channel.offset, channel.gain)).collect();
        let shifts: Vec<f64> = channels.iter().map(|channel| channel.sample_shift).collect();
        let is_shifted = shifts.iter().any(|&shift| shift != 0.0);
        let groups: Vec<usize> = preprocessing.sorted_probe()?.shanks().iter().map(|&shank| shank as usize).collect();
        let masked: Vec<usize> = (0..channels.len()).filter(|&channel| !channels[channel].referenced).collect();
        let is_referenced = masked.len() < channels.len();
        Ok(Self {
            margin: margin(preprocessing)?,
            ingest: Ingest::new(device, preprocessing.stored_channels, &columns)?,
            filter: band_pass(device, preprocessing)?,
            tones: tone_filter(device, preprocessing)?,
            stuck: only_stuck((RINGING_PERIODS * preprocessing.sample_rate / preprocessing.band_hz[0]) as usize),
            delay: is_shifted.then(|| FractionalDelay::new(device, &shifts, DELAY_RADIUS)).transpose()?,
            stimuli: StimulusFilter::new(device, preprocessing)?,
            meter: Meter::new(preprocessing.sample_rate),
            floors: channels.iter().map(|channel| channel.filtered_floor as f32).collect(),
            finder: ArtefactFinder::new(device, preprocessing)?,
            reference: is_referenced.then(|| CommonReference::median(device, &groups, &masked)).transpose()?,
        })
    }

    /// The band-passed and aligned traces, without tones, and the stretches in which most channels are stuck.
    pub(crate) fn filtered(&self, chunk: &Chunk) -> Result<(Buffer<f32, 2>, Vec<Range<usize>>)> {
        let least = chunk.own.start.min(chunk.frames.samples().saturating_sub(chunk.own.end));
        if least < self.margin {
            return Err(Error::invalid(format!("a chunk has a margin of {least} samples: give it {}", self.margin)));
        }
        let raw = chunk.frames.ingest(&self.ingest)?;
        let mut traces = self.filter.apply(&raw)?;
        self.tones.apply(&mut traces)?;
        let blanked = blank_artefacts(&raw, &mut traces, &self.stuck)?;
        drop(raw);
        if let Some(delay) = &self.delay {
            traces = delay.apply(&traces)?;
        }
        Ok((traces, blanked.to_vec()?))
    }

    /// Fails on a chunk of another device or other columns, or with less than the [`margin`].
    pub fn clean(&self, chunk: &Chunk) -> Result<Cleaned> {
        let (mut traces, mut blanked) = self.filtered(chunk)?;
        let edges = self.stimuli.subtract(&mut traces, chunk)?;
        let powers = self.meter.powers(&traces)?;
        let levels = self.meter.floors_of(&powers)?.relative(&self.floors, &blanked);
        let artefacts = self.finder.find(&traces, &powers, &levels)?;
        // Where the channels are many, what is left of a stimulus is an artefact like any other.
        let is_handled = |sample: usize| artefacts.iter().any(|event| event.loud.contains(&sample));
        let edges: Vec<_> = edges.into_iter().filter(|edge| !is_handled(edge.sample)).collect();
        blanked.extend(self.stimuli.unrecovered(&edges, &powers, self.meter, &self.floors)?);
        if let Some(reference) = &self.reference {
            reference.apply(&mut traces)?;
        }
        let own = levels.within(&chunk.own);
        let mut noise: Vec<f32> = (0..self.floors.len()).map(|channel| own.mean(channel).sqrt()).collect();
        own.flat().into_iter().for_each(|channel| noise[channel] = 0.0);
        Ok(Cleaned { traces, blanked, noise, artefacts, levels })
    }
}
