//! From stored frames to band-passed, referenced traces; and the peaks in traces.

use std::ops::Range;

use spikecube_core::Buffer;
use spikecube_model::Probe;
use spikecube_ops::{
    filter::{Band, Sos, ZeroPhase},
    ingest::{Column, Ingest},
    resample::FractionalDelay,
    spatial::CommonReference,
};
use spikecube_synapse::{
    Neighbourhoods,
    artefacts::{ArtefactOptions, Blanked, blank_artefacts},
    detect::{DetectOptions, detect_spikes},
};

use crate::{Reference, Result, chunks::Frames, run::Run};

const FILTER_ORDER: usize = 3;
const DELAY_RADIUS: usize = 8;
/// The filter rings for this many periods of its lower edge after an artefact.
const RINGING_PERIODS: f64 = 2.0;
/// The fewest channels on a shank that [`Reference::Auto`] takes a median of.
const FEWEST_FOR_MEDIAN: usize = 48;
/// Peaks this close on neighbouring channels are one spike.
const EXCLUSION_MS: f64 = 1.0;

fn design(run: &Run) -> Result<Sos> {
    let band = Band::BandPass(run.settings.highpass_hz, run.settings.lowpass_hz.min(0.45 * run.rate));
    Ok(Sos::butterworth(FILTER_ORDER, band, run.rate)?)
}

pub(crate) fn band_pass(run: &Run) -> Result<ZeroPhase<f32>> {
    Ok(ZeroPhase::new(run.device, &design(run)?)?)
}

/// The samples that a chunk needs on each side: for the filter to settle, and for the spikes that overlap its own.
pub(crate) fn margin(run: &Run) -> Result<usize> {
    Ok(design(run)?.settling(1e-5) + DELAY_RADIUS + 3 * run.window.samples())
}

pub(crate) fn ingest(ingest: &Ingest<f32>, frames: &Frames) -> Result<Buffer<f32, 2>> {
    Ok(match frames {
        Frames::I16(frames) => ingest.apply(frames),
        Frames::U16(frames) => ingest.apply(frames),
        Frames::I32(frames) => ingest.apply(frames),
        Frames::F32(frames) => ingest.apply(frames),
    }?)
}

pub(crate) struct Cleaner {
    ingest: Ingest<f32>,
    filter: ZeroPhase<f32>,
    artefacts: ArtefactOptions,
    delay: Option<FractionalDelay<f32>>,
    reference: Option<CommonReference<f32>>,
}

impl Cleaner {
    /// For the `good` ones of the recording's neural channels, with their `columns` and `probe`.
    pub fn new(run: &Run, columns: &[Column], good: &[usize], probe: &Probe) -> Result<Self> {
        let (device, info) = (run.device, run.source.info());
        let mut artefacts = ArtefactOptions::default();
        artefacts.level = run.settings.artefact_threshold as f32;
        artefacts.padding = (RINGING_PERIODS * run.rate / run.settings.highpass_hz) as usize;
        let shifts =
            info.sample_shifts.as_ref().map(|shifts| good.iter().map(|&channel| shifts[channel]).collect::<Vec<_>>());
        let shifts = shifts.filter(|shifts| shifts.iter().any(|&shift| shift != 0.0));

        let mut shanks = probe.shanks().to_vec();
        shanks.sort_unstable();
        let groups: Vec<usize> =
            probe.shanks().iter().map(|shank| shanks.partition_point(|other| other < shank)).collect();
        let fewest = match run.settings.reference {
            Reference::Auto => FEWEST_FOR_MEDIAN,
            Reference::Median => 2,
            Reference::None => usize::MAX,
        };
        let size = |channel: usize| shanks.partition_point(|&other| other <= probe.shanks()[channel]) - groups[channel];
        let masked: Vec<usize> = (0..good.len()).filter(|&channel| size(channel) < fewest).collect();
        Ok(Self {
            ingest: Ingest::new(device, info.stored_channels, columns)?,
            filter: band_pass(run)?,
            artefacts,
            delay: shifts.map(|shifts| FractionalDelay::new(device, &shifts, DELAY_RADIUS)).transpose()?,
            reference: (masked.len() < good.len())
                .then(|| CommonReference::median(device, &groups, &masked))
                .transpose()?,
        })
    }

    pub fn clean(&self, frames: &Frames) -> Result<(Buffer<f32, 2>, Blanked)> {
        let raw = ingest(&self.ingest, frames)?;
        let mut traces = self.filter.apply(&raw)?;
        let blanked = blank_artefacts(&raw, &mut traces, &self.artefacts)?;
        drop(raw);
        if let Some(delay) = &self.delay {
            traces = delay.apply(&traces)?;
        }
        if let Some(reference) = &self.reference {
            reference.apply(&mut traces)?;
        }
        Ok((traces, blanked))
    }
}

/// Detection at a multiple of each channel's noise.
pub(crate) struct Finder {
    heights: Buffer<f32, 1>,
    options: DetectOptions,
}

impl Finder {
    pub fn new(run: &Run, noise: &[f64], threshold: f64) -> Result<Self> {
        // A channel with no noise has no signal either.
        let heights: Vec<f32> =
            noise.iter().map(|&noise| if noise > 0.0 { (noise * threshold) as f32 } else { f32::MAX }).collect();
        let mut options = DetectOptions::default();
        options.exclusion = run.samples(EXCLUSION_MS).min(100);
        options.polarity = run.settings.polarity;
        Ok(Self { heights: Buffer::from_slice(run.device, [heights.len()], &heights)?, options })
    }

    /// Each spike's sample and channel. A list that overflows is made again with more room.
    pub fn find(&self, traces: &Buffer<f32, 2>, near: &Neighbourhoods, range: Range<usize>) -> Result<Vec<(u32, u32)>> {
        let attempt = |capacity: usize| {
            let mut options = self.options.clone();
            options.capacity = capacity;
            detect_spikes(traces, &self.heights, near, range.clone(), &options)?.spikes.to_vec()
        };
        Ok(match attempt(traces.len() / 128) {
            Err(spikecube_core::Error::Overflow { needed, .. }) => attempt(needed),
            result => result,
        }?)
    }
}
