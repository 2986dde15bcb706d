//! Subtracting the artefacts of stimuli whose times are known.

use std::ops::Range;

use spikecube_core::{Buffer, Device};
use spikecube_model::{Preprocessing, Stimulus};
use spikecube_ops::template::TemplateFilter;

use super::{artefacts::LOUD_CELL, noise::Meter};
use crate::{Result, stream::Chunk};

/// An artefact is looked for within this time of its event.
pub(crate) const MOST_LAG_MS: f64 = 0.5;
/// What is left of one is blanked for at most this many cells on either side of its edge.
const MOST_BLANKED_CELLS: usize = 4;

/// Where a stimulus starts or ends in a chunk, with the channel on which its artefact is largest.
pub(super) struct Edge {
    pub sample: usize,
    channel: usize,
}

pub(super) struct StimulusFilter(Vec<(Stimulus, TemplateFilter<f32>)>);

impl StimulusFilter {
    pub fn new(device: &Device, preprocessing: &Preprocessing) -> Result<Self> {
        let channels = preprocessing.channels.len();
        let filter = |stimulus: &Stimulus| {
            let waveform: Vec<f64> = stimulus.waveform.iter().map(|&value| value.into()).collect();
            let filter =
                TemplateFilter::new(device, [channels, waveform.len() / channels], &waveform, stimulus.before)?;
            Ok((stimulus.clone(), filter.with_max_lag(preprocessing.samples_in(MOST_LAG_MS))?))
        };
        preprocessing.stimuli.iter().map(filter).collect::<Result<_>>().map(Self)
    }

    /// Subtracts the stimuli that lie in a chunk's traces, and gives their edges.
    pub fn subtract(&self, traces: &mut Buffer<f32, 2>, chunk: &Chunk) -> Result<Vec<Edge>> {
        let held = chunk.frame(0)..chunk.frame(traces.shape()[1]);
        let mut edges = Vec::new();
        for (stimulus, filter) in &self.0 {
            let [first, end] = [held.start, held.end].map(|frame| stimulus.frames.partition_point(|&own| own < frame));
            let sample = |&frame: &u64| (frame + chunk.own.start as u64 - chunk.first_frame) as usize;
            let samples: Vec<usize> = stimulus.frames[first..end].iter().map(sample).collect();
            if samples.is_empty() {
                continue;
            }
            let lags = filter.apply(traces, &samples)?.lags()?;
            for (sample, lag) in samples.into_iter().zip(lags) {
                let onset = sample.saturating_add_signed(lag.unwrap_or(0));
                let both = [onset].into_iter().chain((stimulus.duration > 0).then_some(onset + stimulus.duration));
                edges.extend(both.map(|sample| Edge { sample, channel: stimulus.channel }));
            }
        }
        Ok(edges)
    }

    /// The samples around `edges` that are still loud. `powers` is `[channel, cell]`, after the subtraction.
    pub fn unrecovered(
        &self,
        edges: &[Edge],
        powers: &Buffer<f32, 2>,
        meter: Meter,
        floors: &[f32],
    ) -> Result<Vec<Range<usize>>> {
        if edges.is_empty() {
            return Ok(Vec::new());
        }
        let cells = powers.shape()[1];
        let powers = powers.to_vec()?;
        let around = |edge: &Edge| {
            let is_loud =
                |cell: &usize| *cell < cells && powers[edge.channel * cells + cell] > LOUD_CELL * floors[edge.channel];
            let nearest = [edge.sample, edge.sample + meter.cell / 2].map(|sample| sample / meter.cell);
            let centre = nearest.into_iter().find(is_loud)?;
            let earlier = (0..centre).rev().take(MOST_BLANKED_CELLS).take_while(is_loud).count();
            let later = (centre + 1..).take(MOST_BLANKED_CELLS).take_while(is_loud).count();
            Some((centre - earlier) * meter.cell..(centre + later + 1) * meter.cell)
        };
        Ok(edges.iter().filter_map(around).collect())
    }
}
