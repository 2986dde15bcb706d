//! Changes to the whitening that hold for one chunk, and that its templates follow.

use std::collections::BTreeMap;

use rayon::prelude::*;
use spikecube_base::{add_scaled, dot};
use spikecube_core::Buffer;
use spikecube_model::Probe;
use spikecube_ops::{
    linalg::{Covariance, dense},
    spatial::{ChannelMatrix, Row},
};

use super::noise::Levels;
use crate::Result;

/// Each channel is mixed with this many others, however far they are: a shared reference reaches all.
const SOURCES: usize = 32;
/// A shank with fewer channels borrows those of others. It would have little left, once a direction is taken out.
const SMALL_SHANK: usize = 16;
/// A direction is taken out until it is this many times smaller than the noise.
const MARGIN: f64 = 4.0;
/// One with less than this energy for each channel is no more than the error of its estimate.
const LEAST_ENERGY: f32 = 3.0;
/// Noise may rise by this factor in power before anything is done about it.
const TOLERATED: f64 = 1.15;
/// A direction is shared if it is spread over this part of 8 channels or more, with this multiple of the median variance.
/// It comes in bursts, and no neuron has it, so it is damped twice over.
const SHARED_SPREAD: f64 = 0.55;
const SHARED_CHANNELS: usize = 8;
const SHARED_EXCESS: f64 = 3.0;
/// Smaller weights are left out.
const LEAST_WEIGHT: f64 = 1e-4;

/// A matrix over channels that is the identity but for some rows.
#[derive(Debug, Clone)]
pub(crate) struct Mixing {
    rows: Vec<Row>,
    /// The transpose.
    columns: Vec<Row>,
}

impl Mixing {
    /// `None` if no row is given.
    fn new(changed: Vec<Option<Row>>) -> Option<Self> {
        changed.iter().flatten().next()?;
        let mut columns = vec![Row::new(); changed.len()];
        let or_identity = |(channel, row): (usize, Option<Row>)| row.unwrap_or_else(|| vec![(channel, 1.0)]);
        let mut rows: Vec<Row> = changed.into_iter().enumerate().map(or_identity).collect();
        for (channel, row) in rows.iter_mut().enumerate() {
            row.retain(|(_, weight)| weight.abs() > LEAST_WEIGHT);
            row.iter().for_each(|&(source, weight)| columns[source].push((channel, weight)));
        }
        Some(Self { rows, columns })
    }

    pub fn apply(&self, traces: &Buffer<f32, 2>) -> Result<Buffer<f32, 2>> {
        Ok(ChannelMatrix::new(traces.device(), self.rows.len(), self.rows.clone())?.apply(traces)?)
    }

    /// Whether it changes what is on any of `channels`.
    pub fn changes(&self, channels: &[u32]) -> bool {
        channels.iter().any(|&channel| self.columns[channel as usize] != [(channel as usize, 1.0)])
    }

    /// What it makes of a waveform, given as each channel's row.
    fn mix(&self, waveform: &BTreeMap<u32, Vec<f32>>) -> BTreeMap<u32, Vec<f32>> {
        let mut mixed = BTreeMap::new();
        for (&source, row) in waveform {
            for &(channel, weight) in &self.columns[source as usize] {
                add_scaled(mixed.entry(channel as u32).or_insert_with(|| vec![0.0; row.len()]), row, weight as f32);
            }
        }
        mixed
    }
}

/// What `mixings` make of a waveform, `[channel, sample]`: the row of each channel that it then reaches.
pub(crate) fn mixed_rows(channels: &[u32], waveform: &[f32], mixings: &[Mixing]) -> BTreeMap<u32, Vec<f32>> {
    let rows = waveform.chunks(waveform.len() / channels.len()).map(<[f32]>::to_vec);
    mixings.iter().fold(channels.iter().copied().zip(rows).collect(), |rows, mixing| mixing.mix(&rows))
}

/// For each channel, those that share most of its noise and artefacts, ascending and with itself.
fn companions(probe: &Probe) -> Vec<Vec<usize>> {
    let shanks = probe.channels_by_shank();
    let nearest = |channel: usize| {
        let own = &shanks[&probe.shanks()[channel]];
        let others = if own.len() < SMALL_SHANK { (0..probe.channels()).collect() } else { own.clone() };
        let mut others: Vec<(f64, usize)> =
            others.into_iter().map(|other| (probe.distance(channel, other), other)).collect();
        others.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.abs_diff(channel).cmp(&b.1.abs_diff(channel))));
        let mut sources: Vec<usize> = others.into_iter().take(SOURCES).map(|(_, other)| other).collect();
        sources.sort_unstable();
        sources
    };
    (0..probe.channels()).into_par_iter().map(nearest).collect()
}

/// Makes mixings for one probe.
pub(super) struct Mixer {
    /// For each channel, those that it is mixed with, ascending.
    sources: Vec<Vec<usize>>,
    /// The usual noise of each whitened channel.
    noise: Vec<f64>,
}

impl Mixer {
    pub fn new(probe: &Probe, noise: Vec<f64>) -> Self {
        let noise = noise.into_iter().map(|noise| if noise > 0.0 { noise } else { 1.0 }).collect();
        Self { sources: companions(probe), noise }
    }

    /// The rows of `matrix(sources)` for the channels that are `wanted`. Channels with the same sources share one.
    fn rows(
        &self,
        wanted: impl Fn(usize) -> bool,
        matrix: impl Fn(&[usize]) -> Result<Option<Vec<f64>>> + Sync,
    ) -> Result<Option<Mixing>> {
        let mut groups = BTreeMap::<&[usize], Vec<usize>>::new();
        for channel in (0..self.sources.len()).filter(|&channel| wanted(channel)) {
            groups.entry(&self.sources[channel]).or_default().push(channel);
        }
        let groups: Vec<_> = groups.into_iter().collect();
        let matrices: Vec<_> = groups.par_iter().map(|(sources, _)| matrix(sources)).collect::<Result<_>>()?;
        let mut rows = vec![None; self.sources.len()];
        for ((sources, channels), matrix) in groups.into_iter().zip(matrices) {
            let Some(matrix) = matrix else { continue };
            for channel in channels {
                let own = &matrix[sources.partition_point(|&source| source < channel) * sources.len()..];
                rows[channel] = Some(sources.iter().copied().zip(own.iter().copied()).collect());
            }
        }
        Ok(Mixing::new(rows))
    }

    /// Takes out `directions`, each with a size on every channel in standard deviations of the noise.
    pub fn without(&self, directions: &[Vec<f32>]) -> Result<Option<Mixing>> {
        let matrix = |sources: &[usize]| {
            let size = sources.len();
            let local =
                directions.iter().map(|direction| sources.iter().map(|&at| direction[at]).collect::<Vec<f32>>());
            let local: Vec<Vec<f32>> = local.filter(|own| dot(own, own) > LEAST_ENERGY * size as f32).collect();
            if local.is_empty() {
                return Ok(None);
            }
            // The inverse of the covariance that they would add to white noise.
            let entry = |at: usize| {
                let products = local.iter().map(|own| f64::from(own[at / size]) * f64::from(own[at % size]));
                f64::from(at / size == at % size) + MARGIN * products.sum::<f64>()
            };
            Ok(Some(dense::inverse_positive(size, &(0..size * size).map(entry).collect::<Vec<_>>())?))
        };
        self.rows(|_| !directions.is_empty(), matrix)
    }

    /// Whitens again where `levels` show more noise than usual. Nothing is amplified.
    pub fn quietening(&self, traces: &Buffer<f32, 2>, levels: &Levels) -> Result<Option<Mixing>> {
        let [channels, samples] = traces.shape();
        let is_loud: Vec<bool> = (0..channels).map(|channel| levels.is_loud(channel)).collect();
        if !is_loud.contains(&true) {
            return Ok(None);
        }
        let mut covariance = Covariance::new(traces.device(), channels)?;
        covariance.add(traces, 0..samples)?;
        let covariance = covariance.matrix()?;
        // Spikes are in the covariance and not in the levels, which so cap each channel's variance.
        let scale = |channel: usize| {
            let variance = covariance[channel * (channels + 1)].max(f64::MIN_POSITIVE);
            (f64::from(levels.peak(channel)) / variance).sqrt().min(1.0 / self.noise[channel])
        };
        let scales: Vec<f64> = (0..channels).map(scale).collect();
        let matrix = |sources: &[usize]| {
            let size = sources.len();
            let pair = |at: usize| [sources[at / size], sources[at % size]];
            let entry = |[a, b]: [usize; 2]| covariance[a * channels + b] * scales[a] * scales[b];
            let eigen = dense::symmetric_eigen(size, &(0..size * size).map(pair).map(entry).collect::<Vec<_>>())?;
            let typical = eigen.values[size / 2].max(1.0);
            let mut matrix: Vec<f64> = (0..size * size).map(|at| f64::from(at / size == at % size)).collect();
            for (vector, &variance) in
                eigen.vectors.chunks(size).zip(&eigen.values).filter(|(_, variance)| **variance > TOLERATED)
            {
                let spread = 1.0 / vector.iter().map(|weight| weight.powi(4)).sum::<f64>() / size as f64;
                let is_shared = size >= SHARED_CHANNELS && spread > SHARED_SPREAD && variance > SHARED_EXCESS * typical;
                let gain = (TOLERATED / variance).sqrt() * if is_shared { (typical / variance).sqrt() } else { 1.0 };
                for (at, entry) in matrix.iter_mut().enumerate() {
                    let [row, column] = pair(at).map(|channel| self.noise[channel]);
                    *entry -= (1.0 - gain) * vector[at / size] * vector[at % size] * row / column;
                }
            }
            Ok(Some(matrix))
        };
        self.rows(|channel| self.sources[channel].iter().any(|&source| is_loud[source]), matrix)
    }
}
