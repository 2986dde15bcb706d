//! The part of the preprocessing that needs no later frames: the filter's forward pass, the reference, and what is done
//! across channels. It runs on the host, where a step of it takes less time than its launches would.

use rayon::ThreadPool;
use spikecube_base::add_scaled;
use spikecube_core::{Buffer, Device};
use spikecube_model::{Preprocessing, Probe};
use spikecube_ops::spatial::CommonReference;

use super::{
    blanking::Blanking,
    filter::Filter,
    lanes::{RUN, mix},
    noise::Blocks,
};
use crate::{Result, preprocess::RINGING_PERIODS};

/// Over fewer frames, a sound channel may hold one value by chance.
const FEWEST_STUCK_FRAMES: usize = 12;
/// The mean of this many of the nearest sound channels stands in for a faulty one.
const STAND_INS: usize = 4;

/// A channel that is flat or wild.
struct Faulty {
    channel: usize,
    stand_ins: Vec<usize>,
}

/// For each channel, the `(channel, weight)` that whiten it and undo the displacement.
pub(super) type Mixing = Vec<Vec<(u32, f32)>>;

pub(super) struct Forward {
    probe: Probe,
    stored_channels: usize,
    filter: Filter,
    /// The frames for which the filter rings, and those of them that are still to be blanked.
    ringing: usize,
    still_ringing: usize,
    stuck_frames: u64,
    pub blanking: Blanking,
    blocks: Blocks,
    /// Each channel's power in the last block, as a multiple of the model's.
    noise: Vec<f32>,
    faulty: Vec<Faulty>,
    reference: Option<CommonReference<f32>>,
    pub mixing: Mixing,
    /// `[channel, sample]`, with zeros after a step's samples: before the mixing, and after it.
    traces: Buffer<f32, 2>,
    mixed: Vec<f32>,
}

impl Forward {
    pub fn new(preprocessing: &Preprocessing, step: usize, mixing: Mixing) -> Result<Self> {
        let host = &Device::host();
        let channels = &preprocessing.channels;
        let probe = preprocessing.sorted_probe()?;
        let groups: Vec<usize> = probe.shanks().iter().map(|&shank| shank as usize).collect();
        let masked: Vec<usize> = (0..channels.len()).filter(|&channel| !channels[channel].referenced).collect();
        let is_referenced = masked.len() < channels.len();
        let traces = Buffer::zeros(host, [channels.len(), step.next_multiple_of(RUN)])?;
        Ok(Self {
            stored_channels: preprocessing.stored_channels,
            filter: Filter::new(preprocessing)?,
            ringing: (RINGING_PERIODS * preprocessing.sample_rate / preprocessing.band_hz[0]) as usize,
            still_ringing: 0,
            stuck_frames: 0,
            blanking: Blanking::new(preprocessing, step)?,
            noise: vec![1.0; channels.len()],
            blocks: Blocks::new(preprocessing, |channel| channel.filtered_floor)?,
            faulty: Vec::new(),
            reference: is_referenced.then(|| CommonReference::median(host, &groups, &masked)).transpose()?,
            mixed: vec![0.0; traces.len()],
            traces,
            mixing,
            probe,
        })
    }

    /// The samples by which its traces are late.
    pub fn lag(&self) -> usize {
        self.filter.lag()
    }

    pub fn faulty(&self) -> impl Iterator<Item = usize> {
        self.faulty.iter().map(|faulty| faulty.channel)
    }

    /// Those in which most channels were stuck, and those around artefacts.
    pub fn blanked_frames(&self) -> u64 {
        self.stuck_frames + self.blanking.frames
    }

    /// The next frame is `first`.
    pub fn restart(&mut self, first: i64) -> Result<()> {
        self.filter.restart();
        self.still_ringing = 0;
        self.blanking.restart(first - self.lag() as i64)
    }

    /// `[channel, sample]`, from up to a step of `[frame, stored column]`. Each row has zeros after those samples.
    pub fn apply(&mut self, frames: &[f32], pool: &ThreadPool) -> Result<&[f32]> {
        let samples = frames.len() / self.stored_channels;
        let pitch = self.traces.shape()[1];
        let traces = self.traces.as_host_mut()?;
        traces.chunks_mut(pitch).for_each(|row| row[samples..].fill(0.0));
        if samples > 0 {
            let stuck = self.filter.apply(frames, traces, pitch);
            if samples >= FEWEST_STUCK_FRAMES && stuck > self.probe.channels() / 2 {
                self.still_ringing = samples + self.ringing;
            }
        }
        if samples == 0 || self.still_ringing > 0 {
            self.still_ringing = self.still_ringing.saturating_sub(samples);
            self.stuck_frames += samples as u64;
            self.mixed.fill(0.0);
            self.blanking.add(&self.mixed, &self.noise, pool)?;
            return Ok(&self.mixed);
        }
        if let Some(levels) = self.blocks.add(self.traces.as_host()?, samples, pool)? {
            self.set_faulty([levels.flat(), levels.failed()].concat());
            self.noise = levels.typical();
        }
        stand_in(&self.faulty, self.traces.as_host_mut()?, pitch);
        self.blanking.add(self.traces.as_host()?, &self.noise, pool)?;
        if let Some(reference) = &self.reference {
            reference.apply(&mut self.traces)?;
        }
        mix(&self.mixing, self.traces.as_host()?.as_chunks().0, self.mixed.as_chunks_mut().0);
        Ok(&self.mixed)
    }

    fn set_faulty(&mut self, mut channels: Vec<usize>) {
        channels.sort_unstable();
        if self.faulty().eq(channels.iter().copied()) {
            return;
        }
        let with_stand_ins = |&channel: &usize| {
            let distance = |other: &usize| self.probe.distance(channel, *other);
            let is_sound = |other: &usize| channels.binary_search(other).is_err() && distance(other).is_finite();
            let mut stand_ins: Vec<usize> = (0..self.probe.channels()).filter(is_sound).collect();
            stand_ins.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
            stand_ins.truncate(STAND_INS);
            Faulty { channel, stand_ins }
        };
        self.faulty = channels.iter().map(with_stand_ins).collect();
    }
}

fn stand_in(faulty: &[Faulty], traces: &mut [f32], samples: usize) {
    for Faulty { channel, stand_ins } in faulty {
        let mut mean = vec![0.0; samples];
        for other in stand_ins {
            add_scaled(&mut mean, &traces[other * samples..][..samples], 1.0 / stand_ins.len() as f32);
        }
        traces[channel * samples..][..samples].copy_from_slice(&mean);
    }
}
