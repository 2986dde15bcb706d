//! The covariance of what the large spikes leave.
//!
//! With its spikes in the covariance, a large or busy neuron would be whitened away like any other shared noise.

use std::collections::BTreeSet;

use rayon::prelude::*;
use spikecube_core::{Buffer, gather};
use spikecube_model::Preprocessing;
use spikecube_ops::{linalg::Covariance, stats::mean_squares};
use spikecube_synapse::Neighbourhoods;

use super::pieces::{Pieces, Spread};
use crate::{
    Result,
    stream::{Chunk, GRAIN},
};

/// A grain of samples holds a large spike if its power is this multiple of the noise's. Smaller spikes are the background
/// that units must be told from, and so are noise.
const LOUD: f32 = 12.0;
/// A pair of channels needs this share of its samples left, or else keeps the covariance of them all.
const LEAST_LEFT: f64 = 0.1;

/// For each channel, a bit for each grain that is left.
type Kept = Vec<Vec<u64>>;

/// The traces with zeros in place of each large spike's window, on the neighbourhood of every channel that it is loud on.
fn without_spikes(
    traces: Buffer<f32, 2>,
    piece: &Chunk,
    noise: &[f64],
    near: &Neighbourhoods,
    preprocessing: &Preprocessing,
) -> Result<(Buffer<f32, 2>, Kept)> {
    let [channels, samples] = traces.shape();
    let grains = samples / GRAIN;
    let own = piece.own.start / GRAIN..piece.own.end / GRAIN;
    let mut is_kept: Vec<bool> = (0..channels * grains).map(|at| own.contains(&(at % grains))).collect();
    for (channel, powers) in mean_squares(&traces, GRAIN)?.to_vec()?.chunks(grains).enumerate() {
        let loud = LOUD * noise[channel].powi(2) as f32;
        for grain in (0..grains).filter(|&grain| powers[grain] > loud) {
            let first = grain.saturating_sub(preprocessing.before.div_ceil(GRAIN));
            let end = (grain + preprocessing.after.div_ceil(GRAIN)).min(grains);
            near.of(channel).iter().for_each(|&other| is_kept[other as usize * grains..][first..end].fill(false));
        }
    }
    // An index past the last row gathers zeros.
    let rows: Vec<u32> = is_kept.iter().zip(0..).map(|(&is_kept, row)| if is_kept { row } else { u32::MAX }).collect();
    let rows = Buffer::from_slice(traces.device(), [rows.len()], &rows)?;
    let quiet = gather(&traces.reshape([channels * grains, GRAIN])?, &rows)?.reshape([channels, samples])?;
    let word = |bits: &[bool]| bits.iter().fold(0, |word: u64, &bit| word << 1 | u64::from(bit));
    Ok((quiet, is_kept.chunks(grains).map(|own| own.chunks(64).map(word).collect()).collect()))
}

/// The `whole` covariance, with the entries of channels that share a neighbourhood measured between the large spikes.
pub(super) fn covariance(
    pieces: &Pieces,
    preprocessing: &Preprocessing,
    near: &Neighbourhoods,
    whole: &Spread,
    cleaned: impl Fn(&Chunk) -> Result<Buffer<f32, 2>> + Sync,
) -> Result<Vec<f64>> {
    let channels = near.channels();
    let mut sums = Covariance::new(pieces.stream.device(), channels)?;
    let mut kept: Kept = vec![Vec::new(); channels];
    let work = |piece: &Chunk| {
        Ok((without_spikes(cleaned(piece)?, piece, &whole.noise, near, preprocessing)?, piece.own.clone()))
    };
    pieces.stream.run(&pieces.indices, work, |((quiet, bits), own)| {
        kept.iter_mut().zip(bits).for_each(|(all, bits)| all.extend(bits));
        Ok(sums.add(&quiet, own)?)
    })?;
    let mut covariance = whole.covariance.clone();
    if sums.samples() < 2 {
        return Ok(covariance);
    }
    let quiet = sums.matrix()?;
    let samples = sums.samples() as f64;
    let mut partners = vec![BTreeSet::new(); channels];
    for members in (0..channels).map(|channel| near.of(channel)) {
        members.iter().for_each(|&member| partners[member as usize].extend(members));
    }
    covariance.par_chunks_mut(channels).zip(partners).enumerate().for_each(|(a, (row, partners))| {
        for b in partners.into_iter().map(|b: u32| b as usize) {
            let both: u32 = kept[a].iter().zip(&kept[b]).map(|(a, b)| (a & b).count_ones()).sum();
            let left = f64::from(both) * GRAIN as f64 / samples;
            if left >= LEAST_LEFT {
                row[b] = quiet[a * channels + b] / left;
            }
        }
    });
    Ok(covariance)
}
