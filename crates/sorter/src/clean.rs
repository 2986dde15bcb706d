//! From stored frames to band-passed, referenced traces.

use spikecube_core::{Buffer, Device};
use spikecube_model::Preprocessing;
use spikecube_ops::{
    filter::{Band, Sos, ZeroPhase},
    ingest::{Column, Ingest},
    resample::FractionalDelay,
    spatial::CommonReference,
};
use spikecube_synapse::artefacts::{ArtefactOptions, Blanked, blank_artefacts};

use crate::{Error, Result, stream::Chunk};

const FILTER_ORDER: usize = 3;
/// The filter has settled once its response has fallen to this share.
const SETTLED: f64 = 1e-5;
const DELAY_RADIUS: usize = 8;
/// The filter rings for this many periods of its lower edge after an artefact.
const RINGING_PERIODS: f64 = 2.0;

fn design(band_hz: [f64; 2], sample_rate: f64) -> Result<Sos> {
    Ok(Sos::butterworth(FILTER_ORDER, Band::BandPass(band_hz[0], band_hz[1]), sample_rate)?)
}

pub(crate) fn band_pass(device: &Device, preprocessing: &Preprocessing) -> Result<ZeroPhase<f32>> {
    Ok(ZeroPhase::new(device, &design(preprocessing.band_hz, preprocessing.sample_rate)?)?)
}

/// The samples that a chunk needs on each side: for the filter to settle, and for the spikes that overlap its own.
///
/// Fails on a band that the rate does not allow.
pub fn margin(preprocessing: &Preprocessing) -> Result<usize> {
    let settling = design(preprocessing.band_hz, preprocessing.sample_rate)?.settling(SETTLED);
    Ok(settling + DELAY_RADIUS + 3 * preprocessing.samples())
}

/// A chunk's cleaned traces.
#[derive(Debug)]
#[non_exhaustive]
pub struct Cleaned {
    /// `[sorted channel, sample]`, in units of [`Preprocessing::unit_uv`].
    pub traces: Buffer<f32, 2>,
    /// The stretches that were set to 0.
    pub blanked: Blanked,
}

/// Filters, aligns and references chunks, from any thread.
pub struct Cleaner {
    margin: usize,
    ingest: Ingest<f32>,
    filter: ZeroPhase<f32>,
    artefacts: ArtefactOptions,
    delay: Option<FractionalDelay<f32>>,
    reference: Option<CommonReference<f32>>,
}

impl Cleaner {
    /// Fails on a preprocessing whose channels or band cannot work.
    pub fn new(device: &Device, preprocessing: &Preprocessing) -> Result<Self> {
        let channels = &preprocessing.channels;
        let columns: Vec<Column> =
            channels.iter().map(|channel| Column::new(channel.column, channel.offset, channel.gain)).collect();
        let mut artefacts = ArtefactOptions::default();
        artefacts.level = preprocessing.artefact_threshold as f32;
        artefacts.padding = (RINGING_PERIODS * preprocessing.sample_rate / preprocessing.band_hz[0]) as usize;
        let shifts: Vec<f64> = channels.iter().map(|channel| channel.sample_shift).collect();
        let is_shifted = shifts.iter().any(|&shift| shift != 0.0);
        let groups: Vec<usize> = preprocessing.sorted_probe()?.shanks().iter().map(|&shank| shank as usize).collect();
        let masked: Vec<usize> = (0..channels.len()).filter(|&channel| !channels[channel].referenced).collect();
        let is_referenced = masked.len() < channels.len();
        Ok(Self {
            margin: margin(preprocessing)?,
            ingest: Ingest::new(device, preprocessing.stored_channels, &columns)?,
            filter: band_pass(device, preprocessing)?,
            artefacts,
            delay: is_shifted.then(|| FractionalDelay::new(device, &shifts, DELAY_RADIUS)).transpose()?,
            reference: is_referenced.then(|| CommonReference::median(device, &groups, &masked)).transpose()?,
        })
    }

    /// Fails on a chunk of another device or other columns, or with less than the [`margin`].
    pub fn clean(&self, chunk: &Chunk) -> Result<Cleaned> {
        let least = chunk.own.start.min(chunk.frames.samples().saturating_sub(chunk.own.end));
        if least < self.margin {
            return Err(Error::invalid(format!("a chunk has a margin of {least} samples: give it {}", self.margin)));
        }
        let raw = chunk.frames.ingest(&self.ingest)?;
        let mut traces = self.filter.apply(&raw)?;
        let blanked = blank_artefacts(&raw, &mut traces, &self.artefacts)?;
        drop(raw);
        if let Some(delay) = &self.delay {
            traces = delay.apply(&traces)?;
        }
        if let Some(reference) = &self.reference {
            reference.apply(&mut traces)?;
        }
        Ok(Cleaned { traces, blanked })
    }
}
