//! The frames around the artefacts that a sort would find, in which no spike is reported.

use std::ops::Range;

use rayon::ThreadPool;
use spikecube_base::dot;
use spikecube_core::{Buffer, Device};
use spikecube_model::Preprocessing;

use crate::{
    Result,
    preprocess::{ArtefactFinder, Meter},
};

/// Templates are fitted to an artefact's flanks this long before its loud frames, where the backward pass spreads it, and
/// this long after them.
const BEFORE_MS: f64 = 2.0;
const AFTER_MS: f64 = 0.5;

pub(super) struct Blanking {
    finder: ArtefactFinder,
    cell: usize,
    step: usize,
    before: i64,
    after: i64,
    /// `[channel, sample]`: the last step of the forward pass, and enough before it to see an event whole.
    recent: Buffer<f32, 2>,
    /// The frame after those.
    next: i64,
    /// Ascending and apart.
    stretches: Vec<Range<i64>>,
    /// Those in all stretches so far.
    pub frames: u64,
}

impl Blanking {
    pub fn new(preprocessing: &Preprocessing, step: usize) -> Result<Self> {
        let host = &Device::host();
        let finder = ArtefactFinder::new(host, preprocessing)?;
        let cell = Meter::new(preprocessing.sample_rate).cell;
        let samples = (step + finder.samples()).next_multiple_of(cell);
        Ok(Self {
            recent: Buffer::zeros(host, [preprocessing.channels.len(), samples])?,
            before: preprocessing.samples_in(BEFORE_MS) as i64,
            after: preprocessing.samples_in(AFTER_MS) as i64,
            next: 0,
            stretches: Vec::new(),
            frames: 0,
            finder,
            cell,
            step,
        })
    }

    /// The next sample is of `frame`.
    pub fn restart(&mut self, frame: i64) -> Result<()> {
        self.recent.as_host_mut()?.fill(0.0);
        self.next = frame;
        self.stretches.clear();
        Ok(())
    }

    /// Takes a step from the start of each channel's row. `noise` has each one's power, as a multiple of the model's.
    pub fn add(&mut self, traces: &[f32], noise: &[f32], pool: &ThreadPool) -> Result<()> {
        let [channels, samples] = self.recent.shape();
        for (recent, new) in self.recent.as_host_mut()?.chunks_mut(samples).zip(traces.chunks(traces.len() / channels))
        {
            recent.copy_within(self.step.., 0);
            recent[samples - self.step..].copy_from_slice(&new[..self.step]);
        }
        self.next += self.step as i64;
        let cells = self.recent.as_host()?.chunks(self.cell);
        let powers: Vec<f32> = cells.map(|cell| dot(cell, cell) / cell.len() as f32).collect();
        let candidates = self.finder.candidates(&powers, |channel, _| noise[channel].max(1.0));
        if candidates.is_empty() {
            return Ok(());
        }
        let first = self.next - samples as i64;
        for event in pool.install(|| self.finder.judge(&self.recent, &candidates))? {
            self.blank(first + event.loud.start as i64 - self.before..first + event.loud.end as i64 + self.after);
        }
        Ok(())
    }

    /// An event is seen in more than one step.
    fn blank(&mut self, mut frames: Range<i64>) {
        frames.start = self.stretches.last().map_or(frames.start, |last| frames.start.max(last.end));
        if !frames.is_empty() {
            self.frames += frames.end.abs_diff(frames.start);
            self.stretches.push(frames);
        }
    }

    pub fn forget_before(&mut self, frame: i64) {
        self.stretches.retain(|stretch| stretch.end > frame);
    }

    pub fn covers(&self, frame: i64) -> bool {
        self.stretches.iter().any(|stretch| stretch.contains(&frame))
    }
}
