//! What a sort learns from a recording, as plain data.

mod placed;
mod preprocessing;
mod probe_motion;
mod stimulus;
mod templates;

pub use placed::PlacedTemplate;
pub use preprocessing::{Preprocessing, SortedChannel};
pub use probe_motion::{DepthProfile, ProbeMotion};
use serde::{Deserialize, Serialize};
pub use stimulus::Stimulus;
pub use templates::{DisplacementBins, Templates, UnitTemplate};

use crate::{Error, Result, SourceInfo};

/// Rates within this share of each other are one rate: a probe's calibrated clock differs from day to day.
const RATE_TOLERANCE: f64 = 1e-3;
/// Channels within this distance of each other are at one place.
const POSITION_TOLERANCE_UM: f64 = 1.0;

/// The threshold is that of a unit at this rate or less. A busier one's is lower, up to this multiple of the rate.
const THRESHOLD_RATE_HZ: f64 = 0.5;
const MOST_ODDS: f64 = 60.0;

/// Fails with the cause unless a part of a model is as it must be.
fn require(holds: bool, cause: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(format!("the model is not whole: {cause}"))) }
}

/// How a chunk is matched with the templates.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Matching {
    /// The length of the chunks that a file is cut into.
    pub chunk_s: f64,
    /// The least size of the part of the traces that a match explains, in standard deviations of the noise. A unit
    /// that fires often has [a lower one](Matching::for_rate).
    pub threshold: f64,
    /// The standard deviation expected of a unit's amplitudes, as a share of their mean.
    pub amplitude_spread: f64,
    /// Rounds of fitting and subtracting.
    pub rounds: usize,
}

impl Default for Matching {
    fn default() -> Self {
        Self { chunk_s: 1.0, threshold: 4.4, amplitude_spread: 0.12, rounds: 12 }
    }
}

impl Matching {
    /// The same with the threshold of a template that fires at `rate_hz`.
    ///
    /// A match's gain is twice its log-likelihood ratio, so a unit that is `e` times as likely to fire needs 2 less.
    pub fn for_rate(&self, rate_hz: f64) -> Self {
        let odds = (rate_hz / THRESHOLD_RATE_HZ).clamp(1.0, MOST_ODDS);
        let gain = (self.threshold.powi(2) - 2.0 * odds.ln()).max(self.threshold.powi(2) / 2.0);
        Self { threshold: gain.sqrt(), ..self.clone() }
    }
}

/// Everything that is needed to find the spikes of known units in a recording.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SortModel {
    /// From stored frames to whitened traces.
    pub preprocessing: Preprocessing,
    /// How the tissue moved, and the reference that another recording is registered to.
    pub motion: ProbeMotion,
    /// The units.
    pub templates: Templates,
    /// How they are looked for.
    pub matching: Matching,
    /// The units of earlier days that were not found again. They are not matched. Their ids stay taken, and a later day
    /// may give one back to its neuron.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absent: Vec<PlacedTemplate>,
}

impl SortModel {
    /// Joins the results of the stages. Fails as [`SortModel::check`] does.
    pub fn new(
        preprocessing: Preprocessing,
        motion: ProbeMotion,
        templates: Templates,
        matching: Matching,
    ) -> Result<Self> {
        let model = Self { preprocessing, motion, templates, matching, absent: Vec::new() };
        model.check()?;
        Ok(model)
    }

    /// Checks that the parts agree with each other, after any was read or set by hand.
    pub fn check(&self) -> Result<()> {
        self.preprocessing.check()?;
        self.motion.check()?;
        self.absent.iter().try_for_each(|template| template.check(self.preprocessing.samples()))?;
        self.templates.check(self.preprocessing.channels.len(), self.preprocessing.samples())
    }

    /// Whether a recording at `sample_rate` has the model's rate, but for the calibration of its clock.
    pub fn has_rate(&self, sample_rate: f64) -> bool {
        (sample_rate / self.preprocessing.sample_rate - 1.0).abs() <= RATE_TOLERANCE
    }

    /// Fails, with the cause, unless a recording has the rate, columns, gain and probe that the model was fitted to.
    pub fn check_source(&self, info: &SourceInfo) -> Result<()> {
        let own = &self.preprocessing;
        let refuse = |cause: String| Err(Error::invalid(format!("the model {cause}: fit one to this recording")));
        if !self.has_rate(info.sample_rate) {
            return refuse(format!("is for {} Hz, and the recording has {} Hz", own.sample_rate, info.sample_rate));
        }
        if info.channels.len() != own.probe.channels() {
            let channels = own.probe.channels();
            return refuse(format!("is for a probe of {channels} channels, not {}", info.channels.len()));
        }
        let same_column = |channel: &SortedChannel| info.channels[channel.index] == channel.column;
        if info.stored_channels != own.stored_channels || !own.channels.iter().all(same_column) {
            return refuse("has its neural channels in other columns".into());
        }
        if let Some(probe) = &info.probe {
            let differs = |&channel: &usize| {
                let [x, y] = probe.positions()[channel];
                let [own_x, own_y] = own.probe.positions()[channel];
                (x - own_x).hypot(y - own_y) > POSITION_TOLERANCE_UM
                    || probe.shanks()[channel] != own.probe.shanks()[channel]
            };
            if let Some(channel) = (0..probe.channels()).find(differs) {
                return refuse(format!("is of another probe, with channel {} elsewhere", info.channels[channel]));
            }
        }
        let other_gain = |channel: &&SortedChannel| {
            let uv_per_bit = info.uv_per_bit.as_ref().map_or(1.0, |gains| gains[channel.index]);
            (channel.gain * own.unit_uv / uv_per_bit - 1.0).abs() > 1e-6
        };
        match own.channels.iter().find(other_gain) {
            Some(channel) => refuse(format!("has another gain on channel {}", channel.column)),
            None => Ok(()),
        }
    }
}
