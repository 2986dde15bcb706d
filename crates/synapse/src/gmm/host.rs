//! Gaussian mixtures on the host, a tile to a thread.

use std::f64::consts::TAU;

use multiversion::multiversion;
use rayon::prelude::*;
use spikecube_base::dot;
use spikecube_core::Result;

use super::{
    Covariance, FARTHEST, LEAST_COUNT, LEAST_VARIANCE, Layout, Mixture, NEGLIGIBLE, Options, Points, RIDGE, Scores,
    singular,
};
use crate::{
    batch::{
        FAR, TILE,
        host::{LANES, Lanes, add_rows, iterate, transpose},
    },
    kmeans,
};

/// The points whose moments one dot product takes: 32 KiB of offsets at most, so that they stay in the nearest cache.
const BLOCK: usize = 256;

/// Where a component has a share of fewer than one point in this many, it pays to gather those first.
const SPARSE: usize = 4;

/// The logarithm of each component's weighted density at up to [`BLOCK`] points, as `[component, point]`.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2+fma"))]
fn log_densities(rows: &[f32], packed: &[f32], layout: Layout) -> Vec<[f32; BLOCK]> {
    let mut densities = vec![[0.0; BLOCK]; packed.len() / layout.size()];
    let mut columns: Vec<Lanes> = vec![[0.0; LANES]; layout.dimensions];
    let mut offsets = columns.clone();
    for (group, rows) in rows.chunks(LANES * layout.dimensions).enumerate() {
        transpose(rows, &mut columns);
        for (component, densities) in packed.chunks_exact(layout.size()).zip(&mut densities) {
            let mut squared = [0.0f32; LANES];
            for row in 0..layout.dimensions {
                let mean = component[row];
                for lane in 0..LANES {
                    offsets[row][lane] = columns[row][lane] - mean;
                }
                let first = layout.first_column(row);
                let mut whitened = [0.0f32; LANES];
                for (offsets, &weight) in offsets[first..=row].iter().zip(&component[layout.whitening(row, first)..]) {
                    for lane in 0..LANES {
                        whitened[lane] = weight.mul_add(offsets[lane], whitened[lane]);
                    }
                }
                for lane in 0..LANES {
                    squared[lane] = whitened[lane].mul_add(whitened[lane], squared[lane]);
                }
            }
            for (density, squared) in densities[group * LANES..].iter_mut().zip(squared) {
                *density = component[layout.log_peak()] - 0.5 * squared.min(FARTHEST);
            }
        }
    }
    densities
}

/// Turns the log densities of `len` points into each component's share of each point, and scores the points.
#[multiversion(targets("x86_64+avx2+fma+bmi1"))]
fn normalise(densities: &mut [[f32; BLOCK]], len: usize) -> Scores {
    let mut labels = vec![0; len];
    let mut greatest = vec![-FAR; len];
    for (component, densities) in densities.iter().enumerate() {
        for ((label, greatest), &density) in labels.iter_mut().zip(&mut greatest).zip(densities) {
            *label = if density > *greatest { component as u32 } else { *label };
            *greatest = greatest.max(density);
        }
    }
    let mut sums = vec![0.0f32; len];
    for densities in densities.iter_mut() {
        for ((density, sum), greatest) in densities.iter_mut().zip(&mut sums).zip(&greatest) {
            *density = if *density - greatest < NEGLIGIBLE { 0.0 } else { (*density - greatest).exp() };
            *sum += *density;
        }
    }
    for shares in densities {
        shares.iter_mut().zip(&sums).for_each(|(share, sum)| *share /= sum);
    }
    Scores { labels, log_densities: greatest.iter().zip(sums).map(|(greatest, sum)| greatest + sum.ln()).collect() }
}

/// Adds to each component's moments about its mean. They lie where [`Layout`] has the mean, whitening and weight.
#[multiversion(targets("x86_64+avx2+fma+bmi1"))]
fn add_moments(moments: &mut [f64], rows: &[f32], shares: &[[f32; BLOCK]], packed: &[f32], layout: Layout) {
    let len = rows.len() / layout.dimensions;
    let mut columns = vec![[0.0; BLOCK]; layout.dimensions];
    for (point, row) in rows.chunks_exact(layout.dimensions).enumerate() {
        columns.iter_mut().zip(row).for_each(|(column, &value)| column[point] = value);
    }
    let mut offsets = columns.clone();
    let mut gathered = [0.0; BLOCK];
    let mut weighted = [0.0; BLOCK];
    let components = moments.chunks_exact_mut(layout.size()).zip(packed.chunks_exact(layout.size()));
    for ((moments, component), shares) in components.zip(shares) {
        let mut shares = &shares[..len];
        let count = shares.iter().filter(|&&share| share > 0.0).count();
        if count == 0 {
            continue;
        }
        if count * SPARSE < len {
            for (place, point) in (0..len).filter(|&point| shares[point] > 0.0).enumerate() {
                gathered[place] = shares[point];
                for row in 0..layout.dimensions {
                    offsets[row][place] = columns[row][point] - component[row];
                }
            }
            shares = &gathered[..count];
        } else {
            for ((offsets, column), mean) in offsets.iter_mut().zip(&columns).zip(component) {
                offsets.iter_mut().zip(column).for_each(|(offset, value)| *offset = value - mean);
            }
        }
        let len = shares.len();
        moments[layout.weight()] += f64::from(dot(shares, &[1.0; BLOCK][..len]));
        for row in 0..layout.dimensions {
            for point in 0..len {
                weighted[point] = offsets[row][point] * shares[point];
            }
            moments[row] += f64::from(dot(shares, &offsets[row][..len]));
            for column in layout.first_column(row)..=row {
                moments[layout.whitening(row, column)] += f64::from(dot(&weighted[..len], &offsets[column][..len]));
            }
        }
    }
}

/// The components' moments, and last the log-likelihood. With `labels`, each point belongs wholly to its label.
fn expect(values: &[f32], labels: Option<&[u32]>, packed: &[f32], layout: Layout) -> Vec<f64> {
    let tiles = values.par_chunks(TILE * layout.dimensions).enumerate().map(|(tile, rows)| {
        let mut moments = vec![0.0; packed.len() + 1];
        for (block, rows) in rows.chunks(BLOCK * layout.dimensions).enumerate() {
            let len = rows.len() / layout.dimensions;
            let mut shares;
            if let Some(labels) = labels {
                shares = vec![[0.0; BLOCK]; packed.len() / layout.size()];
                for (point, &label) in labels[tile * TILE + block * BLOCK..][..len].iter().enumerate() {
                    shares[label as usize][point] = 1.0;
                }
            } else {
                shares = log_densities(rows, packed, layout);
                moments[packed.len()] += normalise(&mut shares, len).log_likelihood();
            }
            add_moments(&mut moments, rows, &shares, packed, layout);
        }
        moments
    });
    add_rows(&tiles.collect::<Vec<_>>())
}

/// The inverse of a matrix's Cholesky factor, unless it is singular.
fn whitening(covariance: &[f64], size: usize) -> Option<Vec<f64>> {
    // Gram and Schmidt, with the covariance as the inner product.
    let mut rows = vec![0.0; size * size];
    for at in 0..size {
        let (earlier, row) = rows[..(at + 1) * size].split_at_mut(at * size);
        let mut variance = covariance[at * size + at];
        row[at] = 1.0;
        for other in earlier.chunks(size) {
            let overlap = dot(other, &covariance[at * size..][..size]);
            row.iter_mut().zip(other).for_each(|(value, other)| *value -= overlap * other);
            variance -= overlap * overlap;
        }
        let deviation = (variance > f64::from(LEAST_VARIANCE)).then(|| variance.sqrt())?;
        row.iter_mut().for_each(|value| *value /= deviation);
    }
    Some(rows)
}

/// Sets all of a component but its mean, unless the covariance is singular.
pub(super) fn pack(component: &mut [f32], covariance: &[f64], weight: f64, layout: Layout) -> Option<()> {
    let size = layout.dimensions;
    let whitening = whitening(covariance, size)?;
    let log_scale: f64 = whitening.iter().step_by(size + 1).map(|value| (value / TAU.sqrt()).ln()).sum();
    for row in 0..size {
        for column in layout.first_column(row)..=row {
            component[layout.whitening(row, column)] = whitening[row * size + column] as f32;
        }
    }
    component[layout.log_peak()] = (weight.ln() + log_scale) as f32;
    component[layout.weight()] = weight as f32;
    Some(())
}

/// Renews the components from their moments, and gives their covariances unless one is singular.
fn maximise(packed: &mut [f32], moments: &[f64], len: usize, layout: Layout, options: &Options) -> Option<Vec<f32>> {
    let size = layout.dimensions;
    let count_of = |moments: &[f64]| moments[layout.weight()] + f64::from(LEAST_COUNT);
    let scatter_of = |moments: &[f64]| {
        let mut scatter = vec![0.0; size * size];
        for row in 0..size {
            for column in layout.first_column(row)..=row {
                let ridge = if row == column { f64::from(RIDGE) } else { 0.0 };
                let second = moments[layout.whitening(row, column)] * (1.0 + ridge);
                scatter[row * size + column] = second - moments[row] * moments[column] / count_of(moments);
                scatter[column * size + row] = scatter[row * size + column];
            }
        }
        scatter
    };
    let scatters: Vec<_> = moments.chunks_exact(layout.size()).map(scatter_of).collect();
    let pooled = add_rows(&scatters);
    let mut covariances = Vec::new();
    for ((component, moments), own) in
        packed.chunks_mut(layout.size()).zip(moments.chunks(layout.size())).zip(&scatters)
    {
        let count = count_of(moments);
        let (scatter, divisor) =
            if options.covariance == Covariance::Tied { (&pooled, len as f64) } else { (own, count) };
        let mut covariance: Vec<f64> = scatter.iter().map(|sum| sum / divisor).collect();
        covariance.iter_mut().step_by(size + 1).for_each(|variance| *variance += f64::from(options.regularisation));
        pack(component, &covariance, count / len as f64, layout)?;
        component[..size].iter_mut().zip(moments).for_each(|(mean, sum)| *mean += (sum / count) as f32);
        covariances.extend(covariance.iter().map(|&value| value as f32));
    }
    Some(covariances)
}

pub(super) fn fit(set: usize, points: Points<f32>, options: &Options) -> Result<Mixture> {
    let values = points.values_as::<f32>();
    let layout = options.layout(points.dimensions());
    let start = kmeans::host::fit(points, None, &options.start())?;
    let mut packed = vec![0.0; options.components * layout.size()];
    for (component, centre) in packed.chunks_mut(layout.size()).zip(start.centres().chunks(layout.dimensions)) {
        component[..layout.dimensions].copy_from_slice(centre);
    }
    let mut covariances = Vec::new();
    let mut step = |labels: Option<&[u32]>| -> Result<f64> {
        let moments = expect(&values, labels, &packed, layout);
        covariances = maximise(&mut packed, &moments, points.len(), layout, options).ok_or_else(|| singular(set))?;
        Ok(moments[packed.len()])
    };
    step(Some(start.labels()))?;
    let ending = iterate(options.stop(), points.len(), &mut || step(None))?;
    Ok(Mixture { layout, packed, covariances, ending })
}

pub(super) fn score(mixture: &Mixture, points: Points<f32>) -> Scores {
    let values = points.values_as::<f32>();
    let Mixture { layout, ref packed, .. } = *mixture;
    let score = |rows: &[f32]| normalise(&mut log_densities(rows, packed, layout), rows.len() / layout.dimensions);
    Scores::joined(values.par_chunks(BLOCK * layout.dimensions).map(score).collect())
}
