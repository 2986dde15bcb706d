//! The low-rank factors that a template is searched by.
//!
//! A sort under drift factors some 50,000 waveforms, so they are found by subspace iteration: a whole eigendecomposition
//! of each takes several times as long.

use multiversion::multiversion;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use spikecube_base::{add_scaled, row_products};

use super::RANK;

/// A factor settles slowly only if the next would explain about as much, and then it matters little which is taken.
const ITERATIONS: usize = 12;
/// A factor that the earlier ones leave under this share of is 0.
const LEAST_LEFT: f64 = 1e-9;

/// A channel's weight in each factor, and then zeros that fill a vector.
type Weights = [f64; RANK.next_power_of_two()];

/// Their product is a waveform's nearest of rank `RANK`.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Factors {
    /// `[channel, RANK]`, orthonormal or zero columns.
    pub spatial: Vec<f32>,
    /// `[RANK, sample]`.
    pub temporal: Vec<f32>,
}

/// Gram and Schmidt's process, on the factors of all channels.
#[inline(always)]
fn orthonormalise(channels: &mut [Weights]) {
    let product = |channels: &[Weights], a: usize, b: usize| channels.iter().map(|own| own[a] * own[b]).sum::<f64>();
    for rank in 0..RANK {
        let whole = product(channels, rank, rank).sqrt();
        for earlier in 0..rank {
            let shared = product(channels, rank, earlier);
            channels.iter_mut().for_each(|own| own[rank] -= shared * own[earlier]);
        }
        let left = product(channels, rank, rank).sqrt();
        let scale = if left > LEAST_LEFT * whole { left.recip() } else { 0.0 };
        channels.iter_mut().for_each(|own| own[rank] *= scale);
    }
}

/// Of a finite `[channel, sample]` with this many `rows`.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn factors(waveform: &[f32], rows: usize) -> Factors {
    let samples = waveform.len() / rows;
    let gram: Vec<f64> = row_products(waveform, samples).into_iter().map(f64::from).collect();
    let mut rng = Pcg64Mcg::seed_from_u64(0);
    let mut channels = vec![Weights::default(); rows];
    channels.iter_mut().for_each(|own| own[..RANK].fill_with(|| rng.random::<f64>() - 0.5));
    let mut next = channels.clone();
    for _ in 0..ITERATIONS {
        for (next, products) in next.iter_mut().zip(gram.chunks(rows)) {
            let mut sums = Weights::default();
            for (product, weights) in products.iter().zip(&channels) {
                sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += product * weight);
            }
            *next = sums;
        }
        orthonormalise(&mut next);
        std::mem::swap(&mut channels, &mut next);
    }
    let spatial: Vec<f32> = channels.iter().flat_map(|own| &own[..RANK]).map(|&weight| weight as f32).collect();
    let mut temporal = vec![0.0; RANK * samples];
    for (weights, row) in spatial.chunks(RANK).zip(waveform.chunks(samples)) {
        for (course, &weight) in temporal.chunks_mut(samples).zip(weights) {
            add_scaled(course, row, weight);
        }
    }
    Factors { spatial, temporal }
}
