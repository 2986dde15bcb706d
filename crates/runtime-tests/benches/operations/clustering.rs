//! HDBSCAN, k-means, Gaussian mixtures and graph clustering from a host array to their results, and nearest neighbours.

use rayon::prelude::*;
use spikecube_core::{Device, Result};
use spikecube_runtime_tests::{Bench, integers, noise};
use spikecube_synapse::{
    gmm::{self, Covariance},
    graph,
    hdbscan::{Options, Points, cluster_sets},
    kmeans,
    knn::nearest,
};

/// Gaussian blobs of unit variance with centres uniform in [-10, 10], or with no blobs uniform noise in that cube.
fn points(seed: u64, len: usize, dimensions: usize, blobs: usize) -> Vec<f32> {
    let uniform = |len| integers(seed, len, -1_000_000..=1_000_000).into_iter().map(|value| value as f32 / 1e5);
    if blobs == 0 {
        return uniform(len * dimensions).collect();
    }
    let centres: Vec<f32> = uniform(blobs * dimensions).collect();
    let picks = integers(!seed, len, 0..=blobs as i32 - 1);
    let centres = picks.iter().flat_map(|&blob| &centres[blob as usize * dimensions..][..dimensions]);
    centres.zip(noise(seed + (1 << 32), len * dimensions)).map(|(centre, offset)| centre + offset as f32).collect()
}

type Fit<'a> = &'a dyn Fn(&Device, &[Points<f32>]) -> Result<()>;

/// Seeding and a fixed number of iterations. A mixture starts from the seeds, with no iteration of k-means. Graph
/// clustering has its default seeds, and may end sooner.
fn register_fits(bench: &mut Bench, sets: u64, len: usize, dimensions: usize, clusters: usize) {
    const ITERATIONS: usize = 20;
    let mut measure = |name: &str, fit: Fit| {
        let name = format!("{name}_{sets}x{len}x{dimensions}_k{clusters}_i{ITERATIONS}");
        bench.measure(&name, 4 * sets as usize * len * dimensions * ITERATIONS, |device| {
            let values: Vec<_> = (0..sets).map(|seed| points(seed, len, dimensions, clusters)).collect();
            let device = device.clone();
            Ok(move || {
                let sets: Result<Vec<_>> = values.par_iter().map(|values| Points::new(values, dimensions)).collect();
                fit(&device, &sets?)
            })
        });
    };
    let mut options = kmeans::Options::new(clusters);
    options.max_iterations = ITERATIONS;
    options.tolerance = 0.0;
    measure("kmeans", &|device, sets| kmeans::cluster_sets(device, sets, &options).map(drop));

    let mut options = gmm::Options::new(clusters);
    options.kmeans_iterations = 0;
    options.max_iterations = ITERATIONS;
    options.tolerance = 0.0;
    let kinds =
        [("gmm_full", Covariance::Full), ("gmm_diagonal", Covariance::Diagonal), ("gmm_tied", Covariance::Tied)];
    for (name, covariance) in kinds {
        options.covariance = covariance;
        measure(name, &|device, sets| gmm::fit_sets(device, sets, &options).map(drop));
    }

    let mut options = graph::Options::default();
    options.max_iterations = ITERATIONS;
    measure("graph", &|device, sets| graph::cluster_sets(device, sets, &options).map(drop));
}

pub fn register(bench: &mut Bench) {
    register_fits(bench, 1, 1_000_000, 16, 64);
    register_fits(bench, 400, 5000, 8, 4);
    // Sets, points, dimensions, blobs, min_cluster_size and min_samples.
    for (sets, len, dimensions, blobs, size, samples) in [
        (1, 100_000, 10, 20, 50, 15),
        (1, 100_000, 2, 20, 50, 15),
        (1, 100_000, 64, 20, 50, 15),
        (1, 100_000, 2, 0, 50, 15),
        (1, 100_000, 10, 0, 50, 15),
        (1, 100_000, 64, 0, 50, 15),
        (1, 1_000_000, 10, 20, 50, 15),
        (1, 1_000_000, 2, 20, 50, 15),
        (400, 5000, 5, 4, 20, 10),
    ] {
        let name = format!("hdbscan_{}_{sets}x{len}x{dimensions}", if blobs == 0 { "uniform" } else { "blobs" });
        let mut options = Options::new(size);
        options.min_samples = Some(samples);
        bench.measure(&name, 4 * sets * len * (dimensions + 1), |device| {
            device.release_memory()?;
            let values: Vec<_> = (0..sets as u64).map(|seed| points(seed, len, dimensions, blobs)).collect();
            let (device, name, mut first) = (device.clone(), &name, true);
            Ok(move || {
                let sets: Result<Vec<_>> = values.iter().map(|values| Points::new(values, dimensions)).collect();
                let found = cluster_sets(&device, &sets?, &options)?;
                if std::mem::take(&mut first) {
                    let (clusters, mebibytes) = (found[0].clusters(), device.reserved_bytes().unwrap_or(0) >> 20);
                    println!("\n{name}: {clusters} clusters in the first set, {mebibytes} MiB of device memory");
                }
                Ok(())
            })
        });
    }
    bench.measure("knn_blobs_100000x10_k15", 100_000 * (4 * 10 + 12 * 15), |device| {
        let (device, values) = (device.clone(), points(0, 100_000, 10, 20));
        Ok(move || Points::new(&values, 10).and_then(|points| nearest(&device, points, points, 15)).map(drop))
    });
}
