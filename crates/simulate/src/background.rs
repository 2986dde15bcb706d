//! Everything but the spikes: noise, LFP and interference, in stored units.

use std::{collections::BTreeMap, f64::consts::TAU};

use crate::{
    Options,
    random::{Key, Use},
    store::{Tile, add_mixed, add_scaled},
};

/// The distance along a shank between independent sources of shared noise, in µm.
const SHARED_PITCH: f64 = 60.0;

/// Frequencies in Hz with no common period, so that the sums never repeat.
const LFP_HZ: [f64; 5] = [2.13, 7.71, 19.37, 43.09, 139.63];
const INTERFERENCE_HZ: [f64; 3] = [731.3, 1_877.9, 3_203.7];

/// The speed at which the LFP travels along the probe, in µm per second.
const LFP_SPEED: f64 = 200_000.0;

#[derive(Debug)]
struct Tone {
    cycles_per_sample: f64,
    /// Each channel's weights of the sine and the cosine.
    weights: Vec<[f32; 2]>,
}

#[derive(Debug)]
pub(crate) struct Background {
    seed: u64,
    own_level: f32,
    /// The sources of shared noise, each with the channels that hear it and how well.
    shared: Vec<Vec<(usize, f32)>>,
    /// Stage `k` adds this multiple of the value `2^k` samples on. Together they are an exponential filter of finite
    /// length, so noise can start anywhere.
    colour: Vec<f32>,
    tones: Vec<Tone>,
    offset: f32,
}

impl Background {
    pub fn new(options: &Options) -> Self {
        let pole = (-1e3 / (options.noise_colour_ms.abs() * options.sample_rate)).exp();
        let colour: Vec<_> = std::iter::successors(Some(pole), |a| Some(a * a)).take_while(|&a| a > 0.02).collect();
        let gain = colour.iter().map(|a| 1.0 + a * a).product::<f64>().sqrt();
        let level = options.noise_uv / options.uv_per_bit / gain;

        let mut shared = BTreeMap::<_, Vec<_>>::new();
        let sites = options.probe.positions().iter().zip(options.probe.shanks()).enumerate();
        for (channel, (position, &shank)) in sites.filter(|_| options.shared_noise > 0.0) {
            let place = position[1] / SHARED_PITCH;
            let (above, below) = ((place - place.floor()) * TAU / 4.0).sin_cos();
            for (node, weight) in [(place.floor(), below), (place.floor() + 1.0, above)] {
                let weight = weight * level * options.shared_noise.sqrt();
                shared.entry((shank, node as i64)).or_default().push((channel, weight as f32));
            }
        }

        let mut tones = tones(options, &LFP_HZ, options.lfp_uv, LFP_SPEED);
        tones.extend(self::tones(options, &INTERFERENCE_HZ, options.interference_uv, f64::INFINITY));
        Self {
            seed: options.population.seed,
            own_level: (level * (1.0 - options.shared_noise).sqrt()) as f32,
            shared: shared.into_values().collect(),
            colour: colour.iter().map(|&a| a as f32).collect(),
            tones,
            offset: options.dc_offset as f32,
        }
    }

    /// Replaces the tile's values.
    pub fn fill(&self, tile: &mut Tile) {
        let (first, frames) = (tile.first, tile.frames);
        let mut scratch = [Vec::new(), Vec::new()];
        for (channel, row) in tile.rows().enumerate() {
            let noise = self.noise(Key::new(self.seed, Use::OwnNoise, channel as u64), first, frames, &mut scratch);
            row.iter_mut().zip(noise).for_each(|(value, noise)| *value = self.offset + self.own_level * noise);
        }
        for (source, channels) in self.shared.iter().enumerate() {
            let noise = self.noise(Key::new(self.seed, Use::SharedNoise, source as u64), first, frames, &mut scratch);
            for &(channel, weight) in channels {
                add_scaled(tile.row(channel), noise, weight);
            }
        }
        let wave = |tone: &Tone| -> (Vec<f32>, Vec<f32>) {
            let turns = (first..first + frames as u64).map(|sample| (sample as f64 * tone.cycles_per_sample).fract());
            turns.map(|turn| ((TAU * turn) as f32).sin_cos()).unzip()
        };
        let waves: Vec<_> = self.tones.iter().map(wave).collect();
        for (channel, row) in tile.rows().enumerate() {
            for (tone, (sine, cosine)) in self.tones.iter().zip(&waves) {
                add_mixed(row, [sine, cosine], tone.weights[channel]);
            }
        }
    }

    fn noise<'a>(&self, key: Key, first: u64, frames: usize, [from, to]: &'a mut [Vec<f32>; 2]) -> &'a [f32] {
        // Starting on a multiple of four puts the first value at the start of the scratch.
        let skipped = (first % 4) as usize;
        key.white(first - skipped as u64, skipped + frames + (1 << self.colour.len()) - 1, from);
        for (stage, &weight) in self.colour.iter().enumerate() {
            to.clear();
            to.extend(from.iter().zip(&from[1 << stage..]).map(|(now, later)| now + weight * later));
            std::mem::swap(from, to);
        }
        &from[skipped..skipped + frames]
    }
}

/// Tones whose power falls as 1/f and sums to `rms_uv` squared.
fn tones(options: &Options, frequencies: &[f64], rms_uv: f64, speed: f64) -> Vec<Tone> {
    let heard = || frequencies.iter().filter(|&&hz| rms_uv > 0.0 && hz < options.sample_rate / 2.0);
    let total: f64 = heard().map(|hz| 1.0 / hz).sum();
    let tone = |&hz: &f64| {
        let amplitude = rms_uv / options.uv_per_bit * (2.0 / hz / total).sqrt();
        let weights = options.probe.positions().iter().enumerate().map(|(channel, position)| {
            let shift = options.sample_shifts.as_ref().map_or(0.0, |shifts| shifts[channel]);
            let (sine, cosine) = (TAU * hz * (shift / options.sample_rate - position[1] / speed) + hz).sin_cos();
            [(amplitude * cosine) as f32, (amplitude * sine) as f32]
        });
        Tone { cycles_per_sample: hz / options.sample_rate, weights: weights.collect() }
    };
    heard().map(tone).collect()
}
