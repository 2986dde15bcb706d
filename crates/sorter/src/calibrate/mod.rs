//! What a few seconds from all through the recording say about it: its channels, its noise and its typical waveforms.

mod basis;
mod diagnose;
mod levels;
mod pieces;
mod quiet;
mod spectrum;
mod stimuli;
mod tones;
mod whitening;

use pieces::Pieces;
use spikecube_model::{Preprocessing, Probe, SourceInfo, Warning};
pub use stimuli::learn_stimuli;

use crate::{Error, Outcome, Polarity, Reference, Result, preprocess, settings::stage_options, stream::Stream};

/// Without a probe, this many channels are taken for one bundle of wires, this far apart.
const MOST_UNPLACED: usize = 8;
const BUNDLE_PITCH_UM: f64 = 20.0;
/// The band's edges are under these shares of the sample rate.
const HIGHEST_EDGES: [f64; 2] = [0.4, 0.45];
const MOST_WINDOW_SAMPLES: usize = 512;
/// The fewest channels on a shank that [`Reference::Auto`] takes a median of.
const FEWEST_FOR_MEDIAN: usize = 48;

/// Channels this near see the same spikes, so a neighbourhood holds them, or at least this many of them.
const LEAST_RADIUS_UM: f64 = 60.0;
const FEWEST_NEIGHBOURS: usize = 12;

stage_options! {
    /// How [`calibrate`] works.
    CalibrateOptions {
        highpass_hz: f64,
        lowpass_hz: f64,
        reference: Reference,
        exclude_bad_channels: bool,
        artefact_threshold: f64,
        before_ms: f64,
        after_ms: f64,
        radius_um: f64,
        max_channels: usize,
        components: usize,
        polarity: Polarity,
    }
}

impl CalibrateOptions {
    /// The samples that a [`Stream`] of this recording needs on each side of a chunk.
    ///
    /// Fails as [`calibrate`] does on its options and probe, so that those show before any sample is read.
    pub fn margin(&self, info: &SourceInfo) -> Result<usize> {
        preprocess::margin(&self.outline(info)?)
    }

    /// What the options and the description decide, before any sample is read.
    pub(crate) fn outline(&self, info: &SourceInfo) -> Result<Preprocessing> {
        self.check()?;
        let rate = info.sample_rate;
        let highest = HIGHEST_EDGES[0] * rate;
        if self.highpass_hz >= highest {
            return Err(Error::invalid(format!(
                "highpass_hz is {}: at {rate} Hz use less than {highest}",
                self.highpass_hz
            )));
        }
        let mut preprocessing = Preprocessing::new(rate, info.stored_channels, probe_of(info)?);
        preprocessing.band_hz = [self.highpass_hz, self.lowpass_hz.min(HIGHEST_EDGES[1] * rate)];
        preprocessing.artefact_threshold = self.artefact_threshold;
        preprocessing.is_placed = info.probe.is_some();
        preprocessing.radius_um = self.radius_um;
        preprocessing.max_channels = self.max_channels;
        preprocessing.before = preprocessing.samples_in(self.before_ms).max(1);
        preprocessing.after = preprocessing.samples_in(self.after_ms).max(1);
        if !(self.components..=MOST_WINDOW_SAMPLES).contains(&preprocessing.samples()) {
            return Err(Error::invalid(format!(
                "before_ms and after_ms make a window of {} samples at {rate} Hz: it must have {} to {MOST_WINDOW_SAMPLES}",
                preprocessing.samples(),
                self.components
            )));
        }
        Ok(preprocessing)
    }
}

fn probe_of(info: &SourceInfo) -> Result<Probe> {
    let channels = info.channels.len();
    if let Some(probe) = &info.probe {
        return Ok(probe.clone());
    }
    if channels > MOST_UNPLACED {
        return Err(Error::invalid(format!(
            "the recording does not say where its {channels} channels are: give a probe file (up to {MOST_UNPLACED} sort without one)"
        )));
    }
    let position = |channel: usize| [channel % 2, channel / 2].map(|steps| steps as f64 * BUNDLE_PITCH_UM);
    Ok(Probe::new((0..channels).map(position).collect())?)
}

/// Widens neighbourhoods that would cut a spike into a unit for each of its channels.
fn widen(preprocessing: &mut Preprocessing) -> Option<Warning> {
    let Preprocessing { probe, radius_um, max_channels, .. } = preprocessing;
    if *radius_um >= LEAST_RADIUS_UM && *max_channels >= FEWEST_NEIGHBOURS {
        return None;
    }
    let within =
        |channel: usize, um: f64| (0..probe.channels()).filter(|&other| probe.distance(channel, other) <= um).count();
    let is_cut = |channel: usize| {
        within(channel, *radius_um).min(*max_channels) < within(channel, LEAST_RADIUS_UM).min(FEWEST_NEIGHBOURS)
    };
    (0..probe.channels()).find(|&channel| is_cut(channel))?;
    *radius_um = radius_um.max(LEAST_RADIUS_UM);
    *max_channels = FEWEST_NEIGHBOURS.max(*max_channels);
    Some(Warning::NeighbourhoodWidened { radius_um: *radius_um, max_channels: *max_channels })
}

/// Marks the channels of the shanks that get a median reference.
pub(crate) fn choose_reference(preprocessing: &mut Preprocessing, reference: Reference) -> Result<()> {
    let fewest = match reference {
        Reference::Auto => FEWEST_FOR_MEDIAN,
        Reference::Median => 2,
        Reference::None => usize::MAX,
    };
    for shank in preprocessing.sorted_probe()?.channels_by_shank().into_values() {
        for &channel in &shank {
            preprocessing.channels[channel].referenced = shank.len() >= fewest;
        }
    }
    Ok(())
}

/// Measures a recording's channels and noise, and learns its whitening and its temporal basis.
///
/// Fails on an option out of range, on more than 8 channels with no probe, on a stream with less than
/// [`CalibrateOptions::margin`], and as [`Stream::run`] does.
pub fn calibrate(stream: &Stream, options: &CalibrateOptions) -> Result<Outcome<Preprocessing>> {
    let info = stream.info();
    let mut preprocessing = options.outline(info)?;
    let mut warnings = Vec::new();
    if info.probe.is_none() && info.channels.len() > 1 {
        warnings.push(Warning::NoProbe { channels: info.channels.len() });
    }
    warnings.extend(widen(&mut preprocessing));
    stream.begin("calibration")?;
    let mut pieces = Pieces::new(stream);
    warnings.extend(levels::measure(&mut pieces, &mut preprocessing, options.exclude_bad_channels)?);
    warnings.extend(diagnose::look_at(stream.source(), pieces.frames(0))?);
    choose_reference(&mut preprocessing, options.reference)?;
    whitening::learn(&pieces, &mut preprocessing, options.components, options.polarity)?;
    Ok(Outcome { value: preprocessing, warnings })
}
