//! What to simulate.

use std::ops::{Range, RangeInclusive};

use spikecube_model::{Error, Probe, Result, SampleType};

/// The most units in one population.
const MAX_UNITS: usize = 100_000;

/// A unit that the caller places. What is left `None` is drawn as for any other unit.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct GivenUnit {
    /// Its peak over the noise level of its main channel.
    pub snr: f64,
    /// The neural channel that it lies in front of.
    pub channel: Option<usize>,
    /// The samples of all its spikes, each at full amplitude and with its peak exactly on that sample.
    pub times: Option<Vec<u64>>,
}

impl GivenUnit {
    /// A unit of this SNR, anywhere, that fires at random.
    pub fn new(snr: f64) -> Self {
        Self { snr, channel: None, times: None }
    }

    /// A unit in front of `channel` that fires at exactly these samples.
    pub fn at(channel: usize, snr: f64, times: Vec<u64>) -> Self {
        Self { snr, channel: Some(channel), times: Some(times) }
    }
}

/// The units of a recording, how they fire and how they move.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Population {
    /// Decides every random draw, the noise's too.
    pub seed: u64,
    /// Units placed by the caller. They are numbered from 0.
    pub given: Vec<GivenUnit>,
    /// The number of random units, which are numbered after the given ones. At most 100,000 in all.
    pub count: usize,
    /// The SNR of a random unit is log-uniform in this range. Default 5 to 25.
    pub snr: RangeInclusive<f64>,
    /// The rate of spikes or bursts is log-uniform in this range, within 0.001 to 200 Hz, before the refractory period
    /// takes its share. Default 2 to 15.
    pub rate_hz: RangeInclusive<f64>,
    /// The chance that a unit's peak is positive. Default 0.
    pub positive_share: f64,
    /// The chance that a unit fires in bursts of falling amplitude. Default 0.
    pub burst_share: f64,
    /// The standard deviation of a spike's amplitude, as a fraction, at most 0.2. Default 0.
    pub amplitude_jitter: f64,
    /// Whether a peak falls anywhere within half a sample of its time. Default false.
    pub sub_sample: bool,
    /// Stretches of samples in which no unit fires at random.
    pub silences: Vec<Range<u64>>,
    /// The tissue moves along the shank as a sine, this far each way at the probe's middle. Default 0.
    pub drift_um: f64,
    /// The period of the drift. Default 120.
    pub drift_period_s: f64,
    /// The drift is `1 + non_rigid` times as large at the top of the probe and `1 − non_rigid` times at the tip; at
    /// most 1. Default 0.
    pub non_rigid: f64,
}

impl Population {
    /// This many random units that stay still and fire single spikes of one size.
    pub fn new(count: usize) -> Self {
        Self {
            seed: 0,
            given: Vec::new(),
            count,
            snr: 5.0..=25.0,
            rate_hz: 2.0..=15.0,
            positive_share: 0.0,
            burst_share: 0.0,
            amplitude_jitter: 0.0,
            sub_sample: false,
            silences: Vec::new(),
            drift_um: 0.0,
            drift_period_s: 120.0,
            non_rigid: 0.0,
        }
    }

    /// One unit for each SNR, with sub-sample times and amplitudes that vary by 5%: the usual choice for injection.
    pub fn with_snrs(snrs: &[f64]) -> Self {
        let given = snrs.iter().map(|&snr| GivenUnit::new(snr)).collect();
        Self { given, amplitude_jitter: 0.05, sub_sample: true, ..Self::new(0) }
    }

    pub(crate) fn check(&self, channels: usize, samples: u64) -> Result<()> {
        within("the number of units", self.count.saturating_add(self.given.len()) as f64, 0.0..=MAX_UNITS as f64)?;
        within("the lowest SNR", *self.snr.start(), 1e-3..=1e6)?;
        within("the highest SNR", *self.snr.end(), *self.snr.start()..=1e6)?;
        within("the lowest rate_hz", *self.rate_hz.start(), 1e-3..=200.0)?;
        within("the highest rate_hz", *self.rate_hz.end(), *self.rate_hz.start()..=200.0)?;
        within("positive_share", self.positive_share, 0.0..=1.0)?;
        within("burst_share", self.burst_share, 0.0..=1.0)?;
        within("amplitude_jitter", self.amplitude_jitter, 0.0..=0.2)?;
        within("drift_um", self.drift_um, 0.0..=1e4)?;
        within("drift_period_s", self.drift_period_s, 1e-3..=1e9)?;
        within("non_rigid", self.non_rigid, 0.0..=1.0)?;
        for unit in &self.given {
            within("the SNR of a given unit", unit.snr, 0.0..=1e6)?;
            unit.channel.map_or(Ok(()), |channel| check_channel("the channel of a given unit", channel, channels))?;
            if let Some(time) = unit.times.iter().flatten().find(|&&time| time >= samples) {
                return Err(Error::invalid(format!("a spike is given at sample {time}: it must be below {samples}")));
            }
        }
        Ok(())
    }
}

/// What is wrong with a bad channel.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Fault {
    /// It is always zero.
    Flat,
    /// It is stuck at the largest value.
    Saturated,
    /// It has extra white noise, of this many times the noise level.
    Noisy(f64),
}

/// A recording to simulate. [`Options::new`] leaves every trouble off.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// Where the channels are.
    pub probe: Probe,
    /// The length, rounded to a whole sample; at most 10⁸.
    pub seconds: f64,
    /// From 1 kHz to 1 MHz. Default 30,000.
    pub sample_rate: f64,
    /// Default `int16`. The largest value of `float32` is taken to be that of `int16`.
    pub sample_type: SampleType,
    /// Microvolts per stored unit. Default 0.5.
    pub uv_per_bit: f64,
    /// The units, their drift and the seed. By default, one unit for every two channels.
    pub population: Population,
    /// The standard deviation of the noise, LFP and interference aside. Default 10.
    pub noise_uv: f64,
    /// The time in which the noise's autocorrelation falls to 1/e, at most 1; 0 is white noise.
    pub noise_colour_ms: f64,
    /// The share of the noise's variance that a channel has in common with those at its depth. It fades within 120 µm.
    pub shared_noise: f64,
    /// The root mean square of waves from 2 to 140 Hz that travel along the probe.
    pub lfp_uv: f64,
    /// The root mean square of tones in the band of the spikes that reach every channel at once.
    pub interference_uv: f64,
    /// A constant added to every channel, in stored units.
    pub dc_offset: f64,
    /// How long after the frame's start each channel is sampled, from −1 to 1 sampling periods.
    pub sample_shifts: Option<Vec<f64>>,
    /// Channels that do not work. They see no spikes.
    pub bad_channels: Vec<(usize, Fault)>,
    /// Stretches of samples in which every channel is at the largest value. Spikes in them stay in the truth.
    pub saturations: Vec<Range<u64>>,
}

impl Options {
    /// A clean recording: white noise, and units that stay still and fire single spikes.
    pub fn new(probe: Probe, seconds: f64) -> Self {
        Self {
            population: Population::new(probe.channels().div_ceil(2)),
            probe,
            seconds,
            sample_rate: 30_000.0,
            sample_type: SampleType::I16,
            uv_per_bit: 0.5,
            noise_uv: 10.0,
            noise_colour_ms: 0.0,
            shared_noise: 0.0,
            lfp_uv: 0.0,
            interference_uv: 0.0,
            dc_offset: 0.0,
            sample_shifts: None,
            bad_channels: Vec::new(),
            saturations: Vec::new(),
        }
    }

    /// A recording with what all tissue has: bursts, varying amplitudes, sub-sample times, LFP, and coloured noise
    /// that neighbours share. Drift and faults stay off.
    pub fn tissue(probe: Probe, seconds: f64) -> Self {
        let clean = Self::new(probe, seconds);
        let population = Population { burst_share: 0.3, amplitude_jitter: 0.05, sub_sample: true, ..clean.population };
        Self { population, noise_colour_ms: 0.05, shared_noise: 0.3, lfp_uv: 100.0, ..clean }
    }

    pub(crate) fn check(&self) -> Result<()> {
        within("seconds", self.seconds, 0.0..=1e8)?;
        within("uv_per_bit", self.uv_per_bit, 1e-9..=1e9)?;
        within("noise_uv", self.noise_uv, 1e-6..=1e6)?;
        within("noise_colour_ms", self.noise_colour_ms, 0.0..=1.0)?;
        within("shared_noise", self.shared_noise, 0.0..=1.0)?;
        within("lfp_uv", self.lfp_uv, 0.0..=1e6)?;
        within("interference_uv", self.interference_uv, 0.0..=1e6)?;
        within("dc_offset", self.dc_offset, -1e10..=1e10)?;
        for &(channel, fault) in &self.bad_channels {
            check_channel("a bad channel", channel, self.probe.channels())?;
            if let Fault::Noisy(factor) = fault {
                within("the factor of a noisy channel", factor, 0.0..=1e6)?;
            }
        }
        Ok(())
    }
}

pub(crate) fn within(name: &str, value: f64, range: RangeInclusive<f64>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::invalid(format!("{name} is {value}: it must be from {} to {}", range.start(), range.end())))
}

fn check_channel(name: &str, channel: usize, channels: usize) -> Result<()> {
    within(name, channel as f64, 0.0..=(channels - 1) as f64)
}
