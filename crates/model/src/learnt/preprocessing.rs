//! From stored frames to whitened traces.

use serde::{Deserialize, Serialize};

use super::{Stimulus, require};
use crate::{Fault, MAX_CHANNELS, Probe, Result};

/// One channel that is sorted.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SortedChannel {
    /// Its index among the neural channels, and so in [`Preprocessing::probe`].
    pub index: usize,
    /// Its column in a stored frame.
    pub column: usize,
    /// What is subtracted from its stored values.
    pub offset: f64,
    /// What they are then multiplied by, to be in units of [`Preprocessing::unit_uv`].
    pub gain: f64,
    /// How long after the frame's start it is sampled, as a fraction of the sampling period.
    pub sample_shift: f64,
    /// Whether it votes for the median that is subtracted from its shank.
    pub referenced: bool,
    /// Its noise level once cleaned: filtered and referenced.
    pub noise: f64,
    /// Its row of the whitening matrix, as `(sorted channel, weight)`.
    pub whitening: Vec<(usize, f64)>,
    /// Its noise level once whitened, sample by sample. Along the first component of the basis it is 1.
    pub whitened_noise: f64,
    /// Its usual noise floor once filtered: the lower quartile of its power, a millisecond at a time. Each chunk's noise is
    /// measured against it; with 0, the noise is taken never to change.
    pub filtered_floor: f64,
    /// The same once whitened.
    pub whitened_floor: f64,
    /// The same along the first component of the basis, over three times as long.
    pub component_floor: f64,
}

/// The filter, gains, reference, noise and temporal basis of a recording.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Preprocessing {
    /// Frames per second.
    pub sample_rate: f64,
    /// The columns of a stored frame.
    pub stored_channels: usize,
    /// Every neural channel, sorted or not.
    pub probe: Probe,
    /// Whether its positions were given, and not made up for a bundle of wires.
    pub is_placed: bool,
    /// The channels that are sorted. Traces and templates count channels by their place in this list.
    pub channels: Vec<SortedChannel>,
    /// The others, by their index among the neural channels.
    pub bad_channels: Vec<(usize, Fault)>,
    /// The size of one unit of the cleaned traces, in µV, or in stored units where the gain is not known.
    pub unit_uv: f64,
    /// The edges of the band-pass filter.
    pub band_hz: [f64; 2],
    /// The frequencies of the tones that are subtracted.
    pub tones_hz: Vec<f64>,
    /// The artefacts that are subtracted at known times. They belong to the recording that was calibrated.
    pub stimuli: Vec<Stimulus>,
    /// An event that passes this many units on most of 24 channels or more is an artefact.
    pub artefact_threshold: f64,
    /// The filter that whitens every channel in time: an odd number of taps, symmetric about the middle one.
    #[serde(default = "no_whitening")]
    pub whitening_taps: Vec<f64>,
    /// A channel's neighbourhood reaches this far.
    pub radius_um: f64,
    /// And holds at most this many channels.
    pub max_channels: usize,
    /// The samples of a spike's window, ahead of its peak.
    pub before: usize,
    /// And from its peak on.
    pub after: usize,
    /// The temporal components of spikes, `[component, sample]`, orthonormal.
    pub basis: Vec<f64>,
}

fn no_whitening() -> Vec<f64> {
    vec![1.0]
}

impl Preprocessing {
    /// One with no sorted channels and no basis yet, to be filled in.
    pub fn new(sample_rate: f64, stored_channels: usize, probe: Probe) -> Self {
        Self {
            sample_rate,
            stored_channels,
            probe,
            is_placed: true,
            tones_hz: Vec::new(),
            stimuli: Vec::new(),
            channels: Vec::new(),
            bad_channels: Vec::new(),
            unit_uv: 1.0,
            band_hz: [300.0, 0.45 * sample_rate],
            artefact_threshold: 30.0,
            whitening_taps: no_whitening(),
            radius_um: 150.0,
            max_channels: 32,
            before: 1,
            after: 1,
            basis: Vec::new(),
        }
    }

    /// The samples in a spike's window.
    pub fn samples(&self) -> usize {
        self.before.saturating_add(self.after)
    }

    /// The nearest number of samples to a time.
    pub fn samples_in(&self, ms: f64) -> usize {
        (ms * self.sample_rate / 1e3).round() as usize
    }

    /// Whether it scales the stored values to µV. A gain of 1 cannot be told from none.
    pub fn has_gain(&self) -> bool {
        self.channels.iter().any(|channel| (channel.gain * self.unit_uv - 1.0).abs() > 1e-6)
    }

    /// The frames at which a stimulus starts or ends, ascending.
    pub fn stimulus_edges(&self) -> Vec<u64> {
        let mut edges = Vec::new();
        for stimulus in &self.stimuli {
            edges.extend(stimulus.frames.iter().flat_map(|&frame| [frame, frame + stimulus.duration as u64]));
        }
        edges.sort_unstable();
        edges
    }

    /// The probe of the sorted channels. Fails on none, or on one that the probe lacks.
    pub fn sorted_probe(&self) -> Result<Probe> {
        self.probe.select(&self.channels.iter().map(|channel| channel.index).collect::<Vec<_>>())
    }

    /// Checks that the fields agree with each other.
    pub fn check(&self) -> Result<()> {
        crate::source::check_rate(self.sample_rate)?;
        self.sorted_probe()?;
        let stored = |channel: &SortedChannel| channel.column < self.stored_channels;
        require(self.stored_channels <= MAX_CHANNELS, "it has too many columns")?;
        require(self.channels.iter().all(stored), "a channel's column is past the last")?;
        let known = |&(channel, _): &(usize, Fault)| channel < self.probe.channels();
        require(self.bad_channels.iter().all(known), "a bad channel is past the last")?;
        let mut sources = self.channels.iter().flat_map(|channel| &channel.whitening);
        require(
            sources.all(|&(source, _)| source < self.channels.len()),
            "the whitening names a channel past the last",
        )?;
        require(self.whitening_taps.len() % 2 == 1, "the whitening in time has no middle tap")?;
        self.stimuli.iter().try_for_each(|stimulus| stimulus.check(self.channels.len()))?;
        let samples = self.samples();
        let whole_rows = samples > 0 && self.basis.len().is_multiple_of(samples);
        require(whole_rows && self.basis.len() / samples >= 3, "the basis is not 3 or more rows as long as the window")
    }
}
