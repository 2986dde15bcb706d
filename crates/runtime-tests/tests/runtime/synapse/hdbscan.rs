//! HDBSCAN's tree against all pairs, and its clusters against scikit-learn.

use std::sync::LazyLock;

use proptest::prelude::*;
use serde_json::Value;
use spikecube_core::{Device, Real, Result};
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, for_devices, for_floats, for_host, integers, noise, numbers, property,
};
use spikecube_synapse::hdbscan::{Clustering, Edge, NOISE, Options, Points, Selection, cluster, cluster_sets};

use super::knn::{all_pairs, rounded, squared_distance};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, spans_grids_as_all_pairs_do);
    for_devices!(suite, spans_hard_shapes, ignores_origin_and_scale, handles_tiny_and_flat_sets, predicts);
    for_devices!(
        suite,
        finds_scikit_learns_tree_in_f64,
        takes_min_samples_in_the_thousands,
        spans_as_all_pairs_do_at_size
    );
    for_host!(suite, selects_as_scikit_learn_does, equal_points_share_a_label, ignores_the_thread_count);
    for_host!(suite, refuses_bad_options_and_trees);
}

fn options(min_cluster_size: usize, min_samples: usize) -> Options {
    let mut options = Options::new(min_cluster_size);
    options.min_samples = Some(min_samples);
    options
}

fn fit<F: Real>(device: &Device, points: &[f64], dimensions: usize, options: &Options) -> Result<Clustering> {
    cluster(device, Points::new(&rounded::<F>(points), dimensions)?, options)
}

/// Core distances from all pairs, and Prim's tree under the order (weight, lower row, higher row).
fn oracle(points: &[f64], dimensions: usize, samples: usize) -> (Vec<f64>, Vec<Edge>) {
    let rows: Vec<_> = points.chunks(dimensions).collect();
    if rows.len() < samples {
        return (vec![f64::INFINITY; rows.len()], Vec::new());
    }
    let core = |row: &&[f64]| {
        let mut distances: Vec<f64> = rows.iter().map(|other| squared_distance(row, other)).collect();
        *distances.select_nth_unstable_by(samples - 1, f64::total_cmp).1
    };
    let cores: Vec<f64> = rows.iter().map(core).collect();
    let mut outside: Vec<_> = (1..rows.len()).map(|row| ((f64::INFINITY, [0, 0]), row)).collect();
    let (mut newest, mut tree) = (0, Vec::new());
    while !outside.is_empty() {
        for (best, row) in &mut outside {
            let weight = squared_distance(rows[newest], rows[*row]).max(cores[newest]).max(cores[*row]);
            let edge = (weight, [newest.min(*row) as u32, newest.max(*row) as u32]);
            *best = if edge < *best { edge } else { *best };
        }
        let lightest = (0..outside.len()).fold(0, |best, at| if outside[at] < outside[best] { at } else { best });
        let (edge, row) = outside.swap_remove(lightest);
        tree.push(edge);
        newest = row;
    }
    tree.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let edges = tree.into_iter().map(|(weight, points)| Edge { points, distance: weight.sqrt() });
    (cores.into_iter().map(f64::sqrt).collect(), edges.collect())
}

/// Clusters `sets` of (values, dimensions) in one call. Their arithmetic is exact, so every edge must be the oracle's.
fn check_sets<F: Real>(device: &Device, sets: &[(Vec<f64>, usize)], samples: usize) -> Outcome {
    let values: Vec<_> = sets.iter().map(|set| rounded::<F>(&set.0)).collect();
    let points: Result<Vec<_>> = values.iter().zip(sets).map(|(values, set)| Points::new(values, set.1)).collect();
    let found = cluster_sets(device, &points?, &options(4, samples))?;
    assert_eq!(found.len(), sets.len());
    for (found, (points, dimensions)) in found.iter().zip(sets) {
        let (cores, tree) = oracle(points, *dimensions, samples);
        assert_eq!((found.core_distances(), found.spanning_tree()), (&cores[..], &tree[..]));
    }
    Ok(())
}

/// Whole-numbered points within `reach` of one of `clumps` places.
fn grid(seed: u64, len: usize, dimensions: usize, reach: i32, clumps: usize) -> (Vec<f64>, usize) {
    let centres = integers(!seed, clumps * dimensions, -60..=60);
    let offsets = integers(seed, len * dimensions, -reach..=reach);
    (offsets.iter().zip(centres.iter().cycle()).map(|(offset, centre)| offset + centre).collect(), dimensions)
}

fn spans_grids_as_all_pairs_do<F: Real>(device: &Device) -> Outcome {
    let lens = prop_oneof![0..12usize, 31..35usize, 0..350usize];
    let set = (any::<u64>(), lens, 1..7usize, prop_oneof![0..3i32, 3..40i32], 1..9usize);
    property(12, (prop::collection::vec(set, 0..6), 1..12usize), |(sets, samples)| {
        let sets = sets.into_iter().map(|(seed, len, axes, reach, clumps)| grid(seed, len, axes, reach, clumps));
        check_sets::<F>(device, &sets.collect::<Vec<_>>(), samples)
    })
}

fn spans_hard_shapes(device: &Device) -> Outcome {
    // Widening gaps hook all points into one chain, and in many dimensions a search takes several launches.
    let chain = (0..300).map(|at| f64::from(at * (at + 1) / 2)).collect();
    check_sets::<f32>(device, &[grid(1, 200, 4096, 1, 1), (chain, 1), grid(2, 1500, 2, 12, 30)], 1)?;
    // Exactly `min_samples` points, and lists too long to keep.
    check_sets::<f32>(device, &[grid(3, 9, 2, 5, 1), grid(4, 10, 2, 5, 1)], 9)?;
    check_sets::<f32>(device, &[grid(5, 130, 3, 9, 2), grid(6, 400, 3, 9, 2)], 130)
}

fn takes_min_samples_in_the_thousands(device: &Device) -> Outcome {
    let (points, _) = grid(7, 1100, 1, 500, 1);
    let found = fit::<f32>(device, &points, 1, &Options::new(1024))?;
    let (cores, tree) = oracle(&points, 1, 1024);
    assert_eq!((found.core_distances(), found.spanning_tree()), (&cores[..], &tree[..]));
    Ok(())
}

fn spans_as_all_pairs_do_at_size(device: &Device) -> Outcome {
    static POINTS: LazyLock<Vec<f64>> = LazyLock::new(|| grid(10, 4000, 3, 9, 7).0);
    static EXPECTED: LazyLock<(Vec<f64>, Vec<Edge>)> = LazyLock::new(|| oracle(&POINTS, 3, 10));
    let found = fit::<f32>(device, &POINTS, 3, &options(50, 10))?;
    let (cores, tree) = &*EXPECTED;
    assert!(found.core_distances() == cores, "the core distances differ");
    assert!(found.spanning_tree() == tree, "the trees differ");
    if !device.is_host() {
        assert!(found == fit::<f32>(&Device::host(), &POINTS, 3, &options(50, 10))?, "the clusters differ");
    }
    // Only a real GPU is quick enough for more tiles than one launch takes, and more neighbours than memory holds at
    // once. All pairs are too many there, so the host stands in for them.
    if device.limits().plane_lanes.is_some() {
        for (len, dimensions, reach, samples) in [(300_000, 3, 40, 10), (40_000, 10, 9, 15), (70_000, 2, 600, 1000)] {
            let (points, _) = grid(10, len, dimensions, reach, 7);
            let on = |device: &Device| fit::<f32>(device, &points, dimensions, &options(50, samples));
            assert!(on(device)? == on(&Device::host())?, "{len} points");
        }
    }
    Ok(())
}

fn ignores_origin_and_scale(device: &Device) -> Outcome {
    let ((points, _), options) = (grid(8, 200, 3, 4, 4), options(10, 5));
    let near = fit::<f32>(device, &points, 3, &options)?;
    assert_eq!(near.clusters(), 4);
    let moved = |scale: f64, offset: f64| points.iter().map(|value| value * scale + offset).collect::<Vec<_>>();
    assert_eq!(fit::<f32>(device, &moved(1.0, 16e6), 3, &options)?, near);
    for exponent in [-120, 120] {
        assert_eq!(fit::<f32>(device, &moved(2f64.powi(exponent), 0.0), 3, &options)?.labels(), near.labels());
    }
    if device.supports::<f64>() {
        assert_eq!(fit::<f64>(device, &moved(1.0, -4e15), 3, &options)?, near);
        for exponent in [-900, 900] {
            assert_eq!(fit::<f64>(device, &moved(2f64.powi(exponent), 0.0), 3, &options)?.labels(), near.labels());
        }
    }
    Ok(())
}

fn handles_tiny_and_flat_sets(device: &Device) -> Outcome {
    for (len, samples, single) in [(0, 1, true), (1, 1, true), (4, 2, true), (4, 5, false), (500, 5, false)] {
        let mut options = options(5, samples);
        options.allow_single_cluster = single;
        let found = fit::<f32>(device, &vec![7.0; 2 * len], 2, &options)?;
        assert_eq!((found.labels(), found.probabilities()), (&vec![NOISE; len][..], &vec![0.0; len][..]));
        assert_eq!(Clustering::from_tree(found.spanning_tree(), found.core_distances(), &options)?, found);
    }
    let mut single = Options::default();
    single.allow_single_cluster = true;
    let found = fit::<f32>(device, &[0.0; 500], 1, &single)?;
    assert_eq!((found.labels(), found.probabilities()), (&[0; 500][..], &[1.0; 500][..]));
    assert_eq!(found.persistence(), [1.0]);
    Ok(())
}

fn equal_points_share_a_label(device: &Device) -> Outcome {
    property(
        300,
        (any::<u64>(), 20..90usize, 2..7usize, 1..7usize, any::<bool>()),
        |(seed, len, size, samples, leaf)| {
            let ((points, _), mut options) = (grid(seed, len, 2, 3, 1), options(size, samples));
            options.selection = if leaf { Selection::Leaf } else { Selection::ExcessOfMass };
            let found = fit::<f32>(device, &points, 2, &options)?;
            for (row, point) in points.chunks(2).enumerate() {
                let first = all_pairs(&points, point, 1)[0].1 as usize;
                assert_eq!(found.labels()[row], found.labels()[first]);
                assert_eq!(found.probabilities()[row], found.probabilities()[first]);
                assert!((0.0..=1.0).contains(&found.probabilities()[row]));
            }
            Ok(())
        },
    )
}

fn ignores_the_thread_count(device: &Device) -> Outcome {
    let points = noise(9, 3 * 20_000);
    let on = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build();
    let run = || fit::<f32>(device, &points, 3, &options(20, 10));
    assert!(on(1)?.install(run)? == on(5)?.install(run)?);
    Ok(())
}

fn predicts(device: &Device) -> Outcome {
    let fitted = [0.0f32, 1.0, 2.0, 3.0, 5.0, 21.0, 22.0, 23.0, 24.0, 90.0];
    let fitted = Points::new(&fitted, 1)?;
    let found = cluster(device, fitted, &options(3, 2))?;
    assert_eq!(found.labels(), [0, 0, 0, 0, 0, 1, 1, 1, 1, NOISE]);
    // Both clusters are densest at the distance 1, and part at 16.
    let new = found.predict(device, fitted, Points::new(&[1.5, -4.0, 32.0, 41.0, 89.0], 1)?)?;
    assert_eq!((new.labels, new.probabilities), (vec![0, 0, 1, NOISE, NOISE], vec![1.0, 0.25, 0.125, 0.0, 0.0]));
    let again = found.predict(device, fitted, fitted)?;
    assert_eq!((&again.labels[..], &again.probabilities[..]), (found.labels(), found.probabilities()));
    assert!(found.predict(device, fitted, Points::new(&[], 1)?)?.labels.is_empty());
    assert!(found.predict(device, fitted, Points::new(&[0.0; 2], 2)?).is_err());
    assert!(found.predict(device, Points::new(&[0.0], 1)?, fitted).is_err());
    Ok(())
}

fn fixtures() -> Vec<Value> {
    serde_json::from_str(include_str!("../../../fixtures/hdbscan.json")).expect("the fixture is JSON")
}

fn whole(value: &Value) -> usize {
    numbers(value)[0] as usize
}

fn reference_tree(case: &Value) -> Vec<Edge> {
    let edge = |row: &[f64]| Edge { points: [row[0] as u32, row[1] as u32], distance: row[2] };
    numbers(&case["tree"]).chunks(3).map(edge).collect()
}

/// Every minimum spanning tree has the same weights. They are under 50, so they differ by a few steps of 7e-15.
fn finds_scikit_learns_tree_in_f64(device: &Device) -> Outcome {
    let weights = |tree: &[Edge]| tree.iter().map(|edge| edge.distance).collect::<Vec<_>>();
    for case in fixtures().iter().filter(|_| device.supports::<f64>()) {
        let (dimensions, samples) = (numbers(&case["points"][0]).len(), whole(&case["min_samples"]));
        let found = fit::<f64>(device, &numbers(&case["points"]), dimensions, &options(5, samples))?;
        assert_close(found.core_distances(), &numbers(&case["cores"]), 3e-14);
        assert_close(&weights(found.spanning_tree()), &weights(&reference_tree(case)), 3e-14);
    }
    Ok(())
}

fn selects_as_scikit_learn_does(_: &Device) -> Outcome {
    for case in fixtures() {
        for (at, run) in case["runs"].as_array().into_iter().flatten().enumerate() {
            let given = &run["options"];
            let mut options = options(whole(&given[0]), whole(&case["min_samples"]));
            options.selection = if given[1] == "leaf" { Selection::Leaf } else { Selection::ExcessOfMass };
            options.allow_single_cluster = given[2] == true;
            options.cluster_selection_epsilon = numbers(&given[3])[0];
            options.max_cluster_size = given[4].as_u64().map(|most| most as usize);
            let found = Clustering::from_tree(&reference_tree(&case), &numbers(&case["cores"]), &options)?;
            let labels: Vec<_> = found.labels().iter().map(|&label| f64::from(label)).collect();
            assert_eq!(labels, numbers(&run["labels"]), "{given}");
            assert_eq!(found.probabilities(), numbers(&run["probabilities"]), "{given}");
            if at == 0 {
                let rows = found.condensed_tree().into_iter().flat_map(|row| {
                    let lambda = if row.lambda.is_finite() { row.lambda } else { f64::NAN };
                    [row.parent as f64, row.child as f64, lambda, row.size as f64]
                });
                assert_close(&rows.collect::<Vec<_>>(), &numbers(&case["condensed"]), 0.0);
                // NumPy sums the fixture's hundred terms in another order.
                assert_close(&found.persistence(), &numbers(&case["persistence"]), 100.0 * f64::EPSILON);
            }
        }
    }
    Ok(())
}

fn refuses_bad_options_and_trees(device: &Device) -> Outcome {
    let (mut epsilon, mut most) = (Options::default(), Options::default());
    (epsilon.cluster_selection_epsilon, most.max_cluster_size) = (f64::NAN, Some(0));
    let named = [(options(1, 1), "min_cluster_size"), (options(2, 0), "min_samples"), (epsilon, "cluster_selection")];
    for (options, name) in named.into_iter().chain([(most, "max_cluster_size")]) {
        assert!(fit::<f32>(device, &[], 1, &options).unwrap_err().to_string().starts_with(name));
    }
    let edge = |points, distance| Edge { points, distance };
    for (second, cause) in [
        (vec![], "do not span"),
        (vec![edge([1, 0], 1.0)], "cycle"),
        (vec![edge([1, 3], 1.0)], "of only 3 points"),
        (vec![edge([1, 2], f64::NAN)], "the distance NaN"),
    ] {
        let edges = [vec![edge([0, 1], 1.0)], second].concat();
        assert!(Clustering::from_tree(&edges, &[0.0; 3], &options(2, 1)).unwrap_err().to_string().contains(cause));
    }
    Ok(())
}
