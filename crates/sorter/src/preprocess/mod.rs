//! The traces that units are found in: cleaned, whitened in time and across channels, and moved back against the drift.
//!
//! The whitening is that of the calibration, changed for each chunk by what disturbs it. An artefact's footprint and a
//! channel that has gone flat are taken out as directions over the channels, and noise that has risen is whitened again.
//! Templates undergo the same changes, so a spike is still matched by what is left of it.

mod artefacts;
mod clean;
mod footprints;
mod mixing;
mod mover;
mod noise;
mod packed;
mod stimuli;

use std::ops::Range;

pub(crate) use artefacts::{ArtefactFinder, Region};
pub use clean::{Cleaned, Cleaner, margin};
pub(crate) use clean::{
    DELAY_RADIUS, RINGING_PERIODS, band_design, band_pass, only_stuck, tone_filter, whitening_in_time, whitening_reach,
};
use mixing::Mixer;
pub(crate) use mixing::{Mixing, mixed_rows};
pub(crate) use mover::{Mover, spacing_um};
pub(crate) use noise::{BLOCK_CELLS, LOUD_BLOCK, LOUD_CHUNK, Levels, Meter};
pub(crate) use packed::PackedTraces;
use spikecube_core::{Buffer, Device};
use spikecube_model::{Preprocessing, Probe, ProbeMotion};
use spikecube_ops::{
    filter::Fir,
    spatial::{ChannelMatrix, Row},
};
pub(crate) use stimuli::MOST_LAG_MS as STIMULUS_LAG_MS;

use crate::{Result, stream::Chunk};

/// A channel that is flat or has failed is taken out as if it held this many times its noise: it steps by as much when it fails.
const MASKED_SIZE: f32 = 100.0;

/// An artefact that was subtracted or blanked.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Artefact {
    /// The frame of the recording at its peak.
    pub frame: u64,
    /// The sorted channel of its peak.
    pub channel: usize,
    /// The size of that, in units of [`Preprocessing::unit_uv`].
    pub peak: f32,
}

/// A chunk's whitened traces.
#[derive(Debug)]
#[non_exhaustive]
pub struct Whitened {
    /// `[sorted channel, sample]`.
    pub traces: Buffer<f32, 2>,
    /// The samples in which no spike can be found, ascending and apart.
    pub blanked: Vec<Range<usize>>,
    /// The artefacts among the chunk's own frames.
    pub artefacts: Vec<Artefact>,
    /// See [`Cleaned::noise`].
    pub noise: Vec<f32>,
    /// How far the tissue at each channel had moved.
    pub displacement_um: Vec<f64>,
    /// What was applied after the usual whitening, in order.
    pub(crate) mixings: Vec<Mixing>,
    /// The noise that those left, sample by sample and along the first component; none in a calm chunk.
    left: Vec<Levels>,
}

impl Whitened {
    /// The variance of the noise at a place and moment, which thresholds are multiples of: 1 unless it is clearly more,
    /// and infinite where the traces are blanked.
    pub fn variance(&self, channel: usize, sample: usize) -> f32 {
        if self.blanked.iter().any(|samples| samples.contains(&sample)) {
            return f32::INFINITY;
        }
        let around = self.left.iter().map(|levels| levels.around(channel, sample));
        around.filter(|&level| level > LOUD_BLOCK).fold(1.0, f32::max)
    }
}

/// Turns chunks into whitened traces, from any thread.
pub struct Preprocessor<'a> {
    pub(crate) preprocessing: &'a Preprocessing,
    pub(crate) motion: &'a ProbeMotion,
    probe: Probe,
    cleaner: Cleaner,
    mover: Mover<'a>,
    whitening: ChannelMatrix<f32>,
    in_time: Fir<f32>,
    mixer: Mixer,
    first_component: Fir<f32>,
    whitened_floors: Vec<f32>,
    component_floors: Vec<f32>,
}

impl<'a> Preprocessor<'a> {
    /// Fails on a preprocessing whose fields disagree.
    pub fn new(device: &Device, preprocessing: &'a Preprocessing, motion: &'a ProbeMotion) -> Result<Self> {
        preprocessing.check()?;
        let probe = preprocessing.sorted_probe()?;
        let channels = || preprocessing.channels.iter();
        let rows = channels().map(|channel| channel.whitening.clone()).collect();
        let first = &preprocessing.basis[..preprocessing.samples()];
        Ok(Self {
            cleaner: Cleaner::new(device, preprocessing)?,
            mover: Mover::new(&probe, motion)?,
            whitening: ChannelMatrix::new(device, probe.channels(), rows)?,
            in_time: whitening_in_time(device, preprocessing)?,
            mixer: Mixer::new(&probe, channels().map(|channel| channel.whitened_noise).collect()),
            first_component: Fir::correlation(device, first, preprocessing.before)?,
            whitened_floors: channels().map(|channel| channel.whitened_floor as f32).collect(),
            component_floors: channels().map(|channel| channel.component_floor as f32).collect(),
            preprocessing,
            motion,
            probe,
        })
    }

    /// The probe of the sorted channels.
    pub fn probe(&self) -> &Probe {
        &self.probe
    }

    /// What one cleaned channel alone becomes in the whitened traces.
    fn direction_of(&self, channel: usize, moved: Option<&ChannelMatrix<f32>>) -> Vec<f32> {
        let mut sizes = vec![0.0; self.probe.channels()];
        sizes[channel] = MASKED_SIZE;
        for matrix in [&self.whitening].into_iter().chain(moved) {
            let product = |row: &Row| row.iter().map(|&(source, weight)| weight as f32 * sizes[source]).sum();
            sizes = matrix.rows().iter().map(product).collect();
        }
        sizes
    }

    /// Fails as [`Cleaner::clean`] does.
    pub fn whiten(&self, chunk: &Chunk) -> Result<Whitened> {
        let Cleaned { mut traces, mut blanked, noise, artefacts: events, levels: filtered } =
            self.cleaner.clean(chunk)?;
        let displacement_um = self.mover.displacement_um(chunk.middle_s(self.preprocessing.sample_rate));
        let moved = self.mover.matrix(traces.device(), &displacement_um)?;
        traces = self.in_time.apply(&traces)?;
        for matrix in [&self.whitening].into_iter().chain(&moved) {
            traces = matrix.apply(&traces)?;
        }

        let masked = filtered.flat().into_iter().chain(filtered.failed());
        let mut directions: Vec<Vec<f32>> = masked.map(|channel| self.direction_of(channel, moved.as_ref())).collect();
        let stuck = blanked.clone();
        if !events.is_empty() {
            let windows = self.cleaner.finder.windows(&traces, events.iter().map(|event| event.first))?;
            let remedy = footprints::remedy(&self.cleaner.finder, &events, windows);
            let unrecovered = events.iter().zip(remedy.unrecovered).filter(|(_, unrecovered)| *unrecovered);
            blanked.extend(unrecovered.map(|(event, _)| event.loud.clone()));
            directions.extend(remedy.directions);
        }
        let mut mixings = Vec::from_iter(self.mixer.without(&directions)?);
        if let Some(mixing) = mixings.last() {
            traces = mixing.apply(&traces)?;
        }

        let meter = Meter::new(self.preprocessing.sample_rate);
        let levels = |traces: &Buffer<f32, 2>| {
            Result::<Levels>::Ok(meter.floors(traces)?.relative(&self.whitened_floors, &stuck))
        };
        let mut left = Vec::new();
        if let Some(mixing) = self.mixer.quietening(&traces, &levels(&traces)?)? {
            traces = mixing.apply(&traces)?;
            mixings.push(mixing);
            let along = meter.slower().floors(&self.first_component.apply(&traces)?)?;
            left = vec![levels(&traces)?, along.relative(&self.component_floors, &stuck)];
        }
        let own = events.iter().filter(|event| chunk.own.contains(&event.sample));
        let artefacts =
            own.map(|event| Artefact { frame: chunk.frame(event.sample), channel: event.channel, peak: event.peak });
        Ok(Whitened {
            traces,
            blanked: united(blanked),
            artefacts: artefacts.collect(),
            noise,
            displacement_um,
            mixings,
            left,
        })
    }
}

/// The same samples, as stretches that ascend and do not touch.
fn united(mut stretches: Vec<Range<usize>>) -> Vec<Range<usize>> {
    stretches.sort_by_key(|stretch| stretch.start);
    stretches.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    stretches
}
