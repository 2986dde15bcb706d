//! A whole recording.

use std::ops::Range;

use spikecube_model::{ProbeMotion, Result, SampleType, Source, SourceInfo};

use crate::{
    Fault, Options, Truth,
    background::Background,
    random::{Key, Use},
    store::{self, Held, Tile, add_scaled},
};

/// A recording that is computed as it is read. Its memory depends on the channels and units, and not on its length.
#[derive(Debug)]
pub struct Simulation {
    info: SourceInfo,
    truth: Truth,
    background: Background,
    seed: u64,
    noise_level: f64,
    bad_channels: Vec<(usize, Fault)>,
    saturations: Vec<Range<u64>>,
}

impl Simulation {
    /// Draws the units. Fails on an option outside its range, and names it.
    pub fn new(options: &Options) -> Result<Self> {
        options.check()?;
        let (channels, samples) = (options.probe.channels(), (options.seconds * options.sample_rate).round() as u64);
        let mut info = SourceInfo::new(options.sample_rate, samples, channels, options.sample_type)?;
        info.uv_per_bit = Some(vec![options.uv_per_bit; channels]);
        info.probe = Some(options.probe.clone());
        info.sample_shifts = options.sample_shifts.clone();

        let noise_level = options.noise_uv / options.uv_per_bit;
        let mut levels = vec![noise_level; channels];
        options.bad_channels.iter().for_each(|&(channel, _)| levels[channel] = 0.0);
        Ok(Self {
            truth: Truth::new(&info, &levels, &options.population, &[], &ProbeMotion::default())?,
            background: Background::new(options),
            info,
            seed: options.population.seed,
            noise_level,
            bad_channels: options.bad_channels.clone(),
            saturations: options.saturations.clone(),
        })
    }

    /// The units, their spikes and their drift.
    pub fn truth(&self) -> &Truth {
        &self.truth
    }

    fn spoil(&self, tile: &mut Tile) {
        let (first, frames) = (tile.first, tile.frames);
        let largest = if self.info.sample_type == SampleType::I32 { i32::MAX as f32 } else { i16::MAX.into() };
        for &(channel, fault) in &self.bad_channels {
            match fault {
                Fault::Flat => tile.row(channel).fill(0.0),
                Fault::Saturated => tile.row(channel).fill(largest),
                Fault::Noisy(factor) => {
                    let (key, mut scratch) = (Key::new(self.seed, Use::FaultNoise, channel as u64), Vec::new());
                    let noise = key.white(first, frames, &mut scratch);
                    add_scaled(tile.row(channel), noise, (factor * self.noise_level) as f32);
                }
            }
        }
        for stretch in &self.saturations {
            let [from, to] =
                [stretch.start, stretch.end].map(|at| at.saturating_sub(first).min(frames as u64) as usize);
            if from < to {
                tile.rows().for_each(|row| row[from..to].fill(largest));
            }
        }
    }
}

impl Source for Simulation {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn read(&self, first: u64, out: &mut [u8]) -> Result<()> {
        self.info.check_read(first, out.len())?;
        store::render(&self.info, first, out, Held::Replaced, |tile| {
            self.background.fill(tile);
            self.truth.paint(tile);
            self.spoil(tile);
        })
    }
}
