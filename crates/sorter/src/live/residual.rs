//! The last few milliseconds of whitened traces, less the spikes that were reported.
//!
//! A sort filters forwards and backwards, and whitens in time with a symmetric filter. Here each sample of the forward
//! pass adds its share of the other two to the samples around it, as it arrives. The window then holds what a sort would
//! see if the forward pass fell silent after the newest frame. A spike's score depends on little beyond its own window, so
//! the model's templates suit these traces as they are.

use spikecube_core::{Buffer, Device};
use spikecube_model::Preprocessing;
use spikecube_ops::filter::{Causal, Start};
use spikecube_synapse::matching::{Match, Template};

use super::lanes::{SPREAD_CHANNELS, SPREAD_SAMPLES, spread};
use crate::{Result, preprocess::band_design};

/// Spikes this far past the horizon are fitted too, though not yet reported, lest other templates explain their flanks.
const PROVISIONAL_MS: f64 = 1.5;
/// The search reaches this far back into the step before, for a spike that it then placed just past the horizon.
const OVERLAP_MS: f64 = 0.3;

#[derive(Clone)]
pub(super) struct Residual {
    /// `[channel, sample]`.
    values: Vec<f32>,
    width: usize,
    step: usize,
    /// The sample before which spikes are reported, and the one after the newest.
    horizon: usize,
    end: usize,
    /// The samples that a step's frames reach.
    reached: usize,
    /// The samples of a template ahead of its peak.
    before: usize,
    /// What the sample `new` of a step adds to the sample `at` of the window is `response[at + step − 1 − new]`.
    response: Vec<f32>,
    /// The frame at the first sample.
    first_frame: i64,
}

impl Residual {
    pub fn new(preprocessing: &Preprocessing, step: usize, look_ahead: usize) -> Result<Self> {
        let taps = &preprocessing.whitening_taps;
        let reach = taps.len() / 2;
        let horizon = 1 + preprocessing.before + preprocessing.samples_in(OVERLAP_MS) + step;
        let end = horizon + look_ahead;
        let provisional = preprocessing.samples_in(PROVISIONAL_MS);
        let width = (horizon + provisional + preprocessing.after + 1).max(end + reach);

        let host = Device::host();
        let mut impulse = Buffer::zeros(&host, [1, end + reach])?;
        impulse.as_host_mut()?[0] = 1.0;
        let backward =
            Causal::<f64>::new(&host, &band_design(preprocessing)?, Start::Rest)?.apply(&impulse)?.to_vec()?;
        let share = |at: usize| {
            let term = |(tap, weight): (usize, &f64)| Some(weight * backward[(end - 1 + reach).checked_sub(at + tap)?]);
            taps.iter().enumerate().filter_map(term).sum::<f64>() as f32
        };
        Ok(Self {
            values: vec![0.0; preprocessing.channels.len() * width],
            response: (0..width + step + SPREAD_SAMPLES).map(share).collect(),
            reached: end + reach,
            before: preprocessing.before,
            first_frame: 0,
            width,
            step,
            horizon,
            end,
        })
    }

    /// Empties the window. The next sample is of `frame`.
    pub fn restart(&mut self, frame: i64) {
        self.values.fill(0.0);
        self.first_frame = frame - self.end as i64;
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.values.len() / self.width, self.width]
    }

    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub fn row(&self, channel: usize) -> &[f32] {
        &self.values[channel * self.width..][..self.width]
    }

    pub fn step(&self) -> usize {
        self.step
    }

    /// The sample before which spikes are reported.
    pub fn horizon(&self) -> usize {
        self.horizon
    }

    /// The frame at a sample.
    pub fn frame(&self, sample: usize) -> i64 {
        self.first_frame + sample as i64
    }

    /// Moves on by a step, whose forward pass is at the start of each row of `[channel, sample]`.
    pub fn advance(&mut self, forward: &[f32]) {
        let Self { width, step, .. } = *self;
        let pitch = forward.len() / self.shape()[0];
        self.first_frame += step as i64;
        for (rows, new) in self.values.chunks_mut(SPREAD_CHANNELS * width).zip(forward.chunks(SPREAD_CHANNELS * pitch))
        {
            rows.copy_within(step.., 0);
            rows.chunks_mut(width).for_each(|row| row[width - step..].fill(0.0));
            spread(new, step, &self.response, self.reached, rows, width);
        }
    }

    /// Subtracts a spike as the matching did.
    pub fn subtract(&mut self, spike: &Match, template: &Template) {
        let samples = template.waveform().len() / template.channels().len();
        for (&channel, waveform) in template.channels().iter().zip(template.waveform().chunks(samples)) {
            let first = channel as usize * self.width + spike.sample as usize - self.before - 1;
            for (late, weight) in spike.weights().into_iter().enumerate() {
                spikecube_base::add_scaled(&mut self.values[first + late..], waveform, -weight);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use spikecube_model::{Probe, SortedChannel};
    use spikecube_ops::filter::Fir;

    use super::*;
    use crate::preprocess::band_pass;

    #[test]
    fn the_window_tends_to_the_traces_of_a_sort() -> Result<()> {
        let mut preprocessing = Preprocessing::new(30_000.0, 1, Probe::new(vec![[0.0; 2]])?);
        preprocessing.channels = vec![SortedChannel::default()];
        preprocessing.whitening_taps = vec![0.1, -0.4, 2.0, -0.4, 0.1];
        let host = Device::host();
        let (step, steps) = (45, 40);
        let values: Vec<f32> = (0..step * steps).map(|at| (at * at % 101) as f32 / 50.0 - 1.0).collect();
        let raw = Buffer::from_slice(&host, [1, values.len()], &values)?;
        let in_time = Fir::correlation(&host, &preprocessing.whitening_taps, 2)?;
        let sorted = in_time.apply(&band_pass(&host, &preprocessing)?.apply(&raw)?)?.to_vec()?;

        let forward = Causal::new(&host, &band_design(&preprocessing)?, Start::Steady)?.apply(&raw)?.to_vec()?;
        let mut residual = Residual::new(&preprocessing, step, 450)?;
        residual.restart(0);
        forward.chunks(step).take(steps - 10).for_each(|new| residual.advance(new));
        let expected = &sorted[residual.frame(0) as usize..][..residual.horizon()];
        assert!(expected.iter().any(|value| value.abs() > 1.0));
        assert!(expected.iter().zip(residual.values()).all(|(sorted, live)| (sorted - live).abs() < 1e-4));
        Ok(())
    }
}
