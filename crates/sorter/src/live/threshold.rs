//! Whether a match stands out from the noise of its own place and moment.
//!
//! A block's level comes too late for the start of a bout. So the noise is also measured in what the matches leave around
//! each one: a spike leaves little, and a template that was fitted to noise leaves most of it.

use spikecube_base::dot;
use spikecube_model::Preprocessing;
use spikecube_synapse::matching::{Match, Template};

use super::residual::Residual;
use crate::preprocess::LOUD_BLOCK;

/// The noise on a template's own channels is measured this far on each side of its peak.
const AROUND_MS: f64 = 0.5;

pub(super) struct Threshold {
    /// The samples of a template.
    samples: usize,
    around: usize,
    /// Each channel's usual variance, sample by sample.
    usual: Vec<f32>,
}

impl Threshold {
    pub fn new(preprocessing: &Preprocessing) -> Self {
        Self {
            samples: preprocessing.samples(),
            around: preprocessing.samples_in(AROUND_MS).min(preprocessing.before).min(preprocessing.after - 1),
            usual: preprocessing.channels.iter().map(|channel| channel.whitened_noise.powi(2) as f32).collect(),
        }
    }

    /// The variance that a match's least gain is a multiple of: 1 unless the noise is clearly more.
    ///
    /// `left` lacks every match, and `lasting` has each channel's variance by the latest blocks.
    pub fn variance(&self, spike: &Match, template: &Template, left: &Residual, lasting: &[f32]) -> f32 {
        let peak = spike.sample as usize;
        let at_peak = |channel: usize| {
            let values = &left.row(channel)[peak - self.around..=peak + self.around];
            dot(values, values) / values.len() as f32 / self.usual[channel].max(f32::MIN_POSITIVE)
        };
        let now = Some(self.mean_over(template, at_peak)).filter(|&variance| variance > LOUD_BLOCK);
        now.into_iter().fold(self.mean_over(template, |channel| lasting[channel]), f32::max)
    }

    /// The mean of a variance over a template's channels, each weighed by its energy.
    fn mean_over(&self, template: &Template, variance: impl Fn(usize) -> f32) -> f32 {
        let rows = template.channels().iter().zip(template.waveform().chunks(self.samples));
        let excess: f32 = rows.map(|(&channel, row)| dot(row, row) * (variance(channel as usize) - 1.0)).sum();
        1.0 + excess / template.energy()
    }
}
