//! A sparse template.

use spikecube_base::dot;
use spikecube_core::{Result, ensure};

use super::factors::{Factors, factors};

/// These bound the kernels' loops and shared memory.
const MOST_CHANNELS: usize = 512;
const MOST_SAMPLES: usize = 512;

/// A waveform on a few channels.
#[derive(Debug, Clone, PartialEq)]
pub struct Template {
    channels: Vec<u32>,
    waveform: Vec<f32>,
    energy: f32,
    cost: f32,
    pub(super) factors: Factors,
}

impl Template {
    /// From `[channel, sample]` on `channels`.
    ///
    /// Fails unless there are 1 to 512 distinct channels, with a finite row of 1 to 512 samples for each.
    pub fn new(channels: Vec<u32>, waveform: Vec<f32>) -> Result<Self> {
        let (rows, values) = (channels.len(), waveform.len());
        ensure!((1..=MOST_CHANNELS).contains(&rows), "a template on {rows} channels: use 1 to {MOST_CHANNELS}");
        ensure!(
            values.is_multiple_of(rows) && (1..=MOST_SAMPLES).contains(&(values / rows)),
            "a template of {values} values on {rows} channels: give each channel 1 to {MOST_SAMPLES} samples"
        );
        ensure!((1..rows).all(|at| !channels[..at].contains(&channels[at])), "a template lists a channel twice");
        let energy = dot(&waveform, &waveform);
        ensure!(energy.is_finite(), "a template's values must be finite, and so must their energy");
        Ok(Self { factors: factors(&waveform, rows), cost: 0.0, energy, channels, waveform })
    }

    /// The same template, whose spikes must each gain `cost` more: over the least gain, and over a rival's offer.
    ///
    /// A gain is twice a log-likelihood ratio. So with `2 ln k` for a unit that fires `k` times more rarely than the
    /// busiest, a spike goes to the likeliest unit. Fails unless the cost is finite and 0 or more.
    pub fn with_cost(self, cost: f32) -> Result<Self> {
        ensure!(cost >= 0.0 && cost.is_finite(), "a template's cost is {cost}: use 0 or more");
        Ok(Self { cost, ..self })
    }

    /// See [`Template::with_cost`]; 0 without one.
    pub fn cost(&self) -> f32 {
        self.cost
    }

    /// The channels.
    pub fn channels(&self) -> &[u32] {
        &self.channels
    }

    /// `[channel, sample]`.
    pub fn waveform(&self) -> &[f32] {
        &self.waveform
    }

    /// The sum of the waveform's squares.
    pub fn energy(&self) -> f32 {
        self.energy
    }
}
