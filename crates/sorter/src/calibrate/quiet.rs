//! The noise between the spikes.
//!
//! With their spikes in the covariance, neurons would be whitened away like any other shared noise, and in dense tissue every
//! threshold would be too high. Spikes too faint to detect stay in: they are the background that units must be told from.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use spikecube_core::{Buffer, gather};
use spikecube_model::Preprocessing;
use spikecube_ops::{
    linalg::Covariance,
    spatial::ChannelMatrix,
    stats::{cross_correlation, mean_squares, noise_level},
};
use spikecube_synapse::{Neighbourhoods, detect::MatchedFilter};

use super::{
    basis::wavelets,
    pieces::{CleanedPieces, Traces, typical},
};
use crate::{
    Polarity, Result,
    detect::Finder,
    stream::{Chunk, GRAIN},
};

/// A grain of samples holds a large spike if its power is this multiple of the noise's. Its whole window is left out.
const LOUD: f32 = 12.0;
/// A smaller one is a peak of this size under a wavelet and a footprint of these widths. Noise has about one a second.
const SMALL_THRESHOLD: f64 = 4.0;
const TROUGH_MS: f64 = 0.16;
const FOOTPRINT_UM: f64 = 25.0;
/// Most of its energy lies within these times of its peak, and on this many channels within this distance.
const BEFORE_MS: f64 = 0.4;
const AFTER_MS: f64 = 0.9;
const SMALL_CHANNELS: usize = 16;
const SMALL_RADIUS_UM: f64 = 65.0;
/// A pair of channels needs this share of its samples left, or else keeps the covariance of them all.
const LEAST_LEFT: f64 = 0.1;

/// The grains of each piece that hold no spike.
pub(super) struct Quiet<'a> {
    near: &'a Neighbourhoods,
    /// `[channel, grain]`, by the piece's first frame.
    grains: BTreeMap<u64, Vec<bool>>,
}

impl<'a> Quiet<'a> {
    /// `noise` is that of the cleaned traces, and `rough` whitens them with their spikes.
    pub fn find(
        pieces: &CleanedPieces,
        preprocessing: &Preprocessing,
        near: &'a Neighbourhoods,
        noise: &[f64],
        rough: &ChannelMatrix<f32>,
    ) -> Result<Self> {
        let device = pieces.device();
        let probe = preprocessing.sorted_probe()?;
        let close = Neighbourhoods::new(device, &probe, SMALL_RADIUS_UM, SMALL_CHANNELS)?;
        let wavelet = wavelets(preprocessing, 1, TROUGH_MS);
        let filter = MatchedFilter::new(device, &probe, &wavelet, preprocessing.before, &[FOOTPRINT_UM])?;
        let grains = pieces.map(|piece, cleaned| {
            let grains = cleaned.traces.shape()[1] / GRAIN;
            let own = piece.own.start / GRAIN..piece.own.end / GRAIN;
            let mut is_quiet: Vec<bool> = (0..noise.len() * grains).map(|at| own.contains(&(at % grains))).collect();
            let mut leave_out = |channels: &[u32], from: usize, to: usize| {
                let covered = from / GRAIN..to.div_ceil(GRAIN).min(grains);
                channels.iter().for_each(|&channel| is_quiet[channel as usize * grains..][covered.clone()].fill(false));
            };
            for (channel, powers) in mean_squares(&cleaned.traces, GRAIN)?.to_vec()?.chunks(grains).enumerate() {
                let loud = LOUD * noise[channel].powi(2) as f32;
                for sample in (0..grains).filter(|&grain| powers[grain] > loud).map(|grain| grain * GRAIN) {
                    leave_out(
                        near.of(channel),
                        sample.saturating_sub(preprocessing.before),
                        sample + preprocessing.after,
                    );
                }
            }
            let response = filter.apply(&rough.apply(&cleaned.traces)?)?;
            let heights = noise_level(&response)?.to_vec()?.into_iter().map(|level| SMALL_THRESHOLD * f64::from(level));
            let finder = Finder::new(device, preprocessing, heights, Polarity::Both)?;
            let [before, after] = [BEFORE_MS, AFTER_MS].map(|ms| preprocessing.samples_in(ms));
            for (sample, channel) in finder.find(&response, &close, piece.own.clone())? {
                leave_out(
                    close.of(channel as usize),
                    (sample as usize).saturating_sub(before),
                    sample as usize + after,
                );
            }
            Ok((piece.first_frame, is_quiet))
        })?;
        Ok(Self { near, grains: grains.into_iter().collect() })
    }

    /// A piece's traces, with zeros in place of its spikes.
    fn without_spikes(&self, piece: &Chunk, traces: Buffer<f32, 2>) -> Result<Buffer<f32, 2>> {
        let shape = traces.shape();
        // An index past the last row gathers zeros.
        let row = |(&is_quiet, row): (&bool, u32)| if is_quiet { row } else { u32::MAX };
        let rows: Vec<u32> = self.grains[&piece.first_frame].iter().zip(0..).map(row).collect();
        let rows = Buffer::from_slice(traces.device(), [rows.len()], &rows)?;
        Ok(gather(&traces.reshape([rows.len(), GRAIN])?, &rows)?.reshape(shape)?)
    }

    /// For each channel, a bit for each quiet grain of every piece.
    fn bits(&self) -> Vec<Vec<u64>> {
        let channels = self.near.channels();
        let word = |flags: &[bool]| flags.iter().fold(0, |word: u64, &flag| word << 1 | u64::from(flag));
        let of_channel = |channel: usize| {
            let rows = self.grains.values().filter_map(|flags| flags.chunks(flags.len() / channels).nth(channel));
            rows.flat_map(|row| row.chunks(64).map(word)).collect()
        };
        (0..channels).map(of_channel).collect()
    }

    /// The `whole` covariance of some traces, with the entries of channels that share a neighbourhood measured again.
    pub fn covariance(&self, pieces: &CleanedPieces, mut whole: Vec<f64>, traces: impl Traces) -> Result<Vec<f64>> {
        let channels = self.near.channels();
        let mut sums = Covariance::new(pieces.device(), channels)?;
        pieces.run(
            |piece, cleaned| Ok((self.without_spikes(piece, traces(&cleaned.traces)?)?, piece.own.clone())),
            |(quiet, own)| Ok(sums.add(&quiet, own)?),
        )?;
        if sums.samples() < 2 {
            return Ok(whole);
        }
        let quiet = sums.matrix()?;
        let samples = sums.samples() as f64;
        let bits = self.bits();
        let mut partners = vec![BTreeSet::new(); channels];
        for members in (0..channels).map(|channel| self.near.of(channel)) {
            members.iter().for_each(|&member| partners[member as usize].extend(members));
        }
        whole.par_chunks_mut(channels).zip(partners).enumerate().for_each(|(a, (row, partners))| {
            for b in partners.into_iter().map(|b: u32| b as usize) {
                let both: u32 = bits[a].iter().zip(&bits[b]).map(|(a, b)| (a & b).count_ones()).sum();
                let left = f64::from(both) * GRAIN as f64 / samples;
                if left >= LEAST_LEFT {
                    row[b] = quiet[a * channels + b] / left;
                }
            }
        });
        Ok(whole)
    }

    /// The correlation between samples from 0 to `most_lag` apart: the median over the channels, and then over the pieces.
    /// It is empty if all are silent.
    pub fn autocorrelation(&self, pieces: &CleanedPieces, most_lag: usize, traces: impl Traces) -> Result<Vec<f64>> {
        let pairs: Vec<(usize, usize)> = (0..self.near.channels()).map(|channel| (channel, channel)).collect();
        let mut each = pieces.map(|piece, cleaned| {
            let quiet = self.without_spikes(piece, traces(&cleaned.traces)?)?;
            let sums = cross_correlation(&quiet, &pairs, most_lag)?.to_vec()?;
            let live = sums.chunks(2 * most_lag + 1).map(|sums| &sums[most_lag..]).filter(|sums| sums[0].is_normal());
            let correlations: Vec<Vec<f32>> = live.map(|sums| sums.iter().map(|sum| sum / sums[0]).collect()).collect();
            Ok(typical(&correlations).into_iter().map(|value| value as f32).collect::<Vec<_>>())
        })?;
        each.retain(|correlation| !correlation.is_empty());
        Ok(typical(&each))
    }

    /// Each channel's noise level in a piece: its deviation between the spikes, or its robust level if that is less.
    pub fn noise_level(&self, piece: &Chunk, traces: &Buffer<f32, 2>) -> Result<Vec<f32>> {
        let grains = traces.shape()[1] / GRAIN;
        let mut levels = noise_level(traces)?.to_vec()?;
        let powers = mean_squares(traces, GRAIN)?.to_vec()?;
        let rows = powers.chunks(grains).zip(self.grains[&piece.first_frame].chunks(grains));
        for (level, (powers, is_quiet)) in levels.iter_mut().zip(rows) {
            let quiet = || powers.iter().zip(is_quiet).filter_map(|(power, &is_quiet)| is_quiet.then_some(power));
            if quiet().count() as f64 >= LEAST_LEFT * grains as f64 {
                *level = level.min((quiet().sum::<f32>() / quiet().count() as f32).sqrt());
            }
        }
        Ok(levels)
    }
}
