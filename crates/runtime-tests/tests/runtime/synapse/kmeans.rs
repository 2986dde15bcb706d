//! k-means against a plain loop and scikit-learn. Most checks have three dimensions, since each number compiles kernels.

use serde_json::Value;
use spikecube_core::{Buffer, Device};
use spikecube_runtime_tests::{Outcome, Suite, assert_close, for_devices, for_host, integers, noise, numbers};
use spikecube_synapse::kmeans::{
    MAX_DIMENSIONS, Options, Points, ResidentSets, cluster, cluster_resident, cluster_sets, predict_resident,
};

use super::knn::{all_pairs, rounded};

pub fn register(suite: &mut Suite) {
    for_devices!(suite, matches_a_plain_loop, matches_scikit_learn, seeds_as_the_host_does, ends_each_set_by_itself);
    for_devices!(suite, leaves_spare_clusters_empty, takes_more_centres_than_fit_in_shared_memory);
    for_devices!(suite, takes_resident_sets, checks_resident_sets);
    for_host!(suite, seeds_every_blob, refuses_bad_input);
}

pub fn fixture() -> Value {
    serde_json::from_str(include_str!("../../../fixtures/mixtures.json")).expect("the fixture is JSON")
}

pub fn widened(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

/// Points of unit variance, in turn about each of `count` centres that are `apart` on the diagonal.
pub fn blobs(seed: u64, len: usize, dimensions: usize, count: usize, apart: f64) -> Vec<f32> {
    let offsets = noise(seed, len * dimensions).into_iter().enumerate();
    offsets.map(|(at, offset)| (offset + apart * (at / dimensions % count) as f64) as f32).collect()
}

/// The rows of `values`, one for each centre of three dimensions, in the order of the centres' first coordinates.
pub fn along_x(values: &[f32], centres: &[f32]) -> Vec<f64> {
    let mut rows: Vec<_> = centres.chunks(3).zip(values.chunks(values.len() * 3 / centres.len())).collect();
    rows.sort_by(|a, b| a.0[0].total_cmp(&b.0[0]));
    rows.into_iter().flat_map(|(_, row)| widened(row)).collect()
}

fn fixed(clusters: usize, iterations: usize) -> Options {
    let mut options = Options::new(clusters);
    options.max_iterations = iterations;
    options.tolerance = 0.0;
    options
}

fn check_iterations(device: &Device, values: &[f32], dimensions: usize, clusters: usize, iterations: usize) -> Outcome {
    let points = Points::new(values, dimensions)?;
    let values = widened(values);
    let nearest = |centres: &[f64]| -> Vec<(f64, u32)> {
        values.chunks(dimensions).map(|point| all_pairs(centres, point, 1)[0]).collect()
    };
    let mut centres = widened(cluster(device, points, &fixed(clusters, 0))?.centres());
    for _ in 0..iterations {
        let owners = nearest(&centres);
        for (label, centre) in (0..).zip(centres.chunks_mut(dimensions)) {
            let members: Vec<_> =
                values.chunks(dimensions).zip(&owners).filter(|(_, owner)| owner.1 == label).collect();
            for at in 0..dimensions {
                centre[at] = members.iter().map(|(point, _)| point[at]).sum::<f64>() / members.len() as f64;
            }
        }
    }
    let found = cluster(device, points, &fixed(clusters, iterations))?;
    let (squared, labels): (Vec<f64>, Vec<u32>) = nearest(&centres).into_iter().unzip();
    assert_close(&widened(found.centres()), &centres, 1e-5);
    assert_eq!((found.labels(), found.iterations(), found.converged()), (&labels[..], iterations, false));
    assert_close(&[found.inertia()], &[squared.iter().sum()], 1e-5 * found.inertia());
    Ok(())
}

fn matches_a_plain_loop(device: &Device) -> Outcome {
    for (len, clusters) in [(1, 1), (7, 7), (1024, 1), (2100, 5)] {
        check_iterations(device, &blobs(len as u64, len, 3, 4, 1.5), 3, clusters, 3)?;
    }
    Ok(())
}

fn takes_more_centres_than_fit_in_shared_memory(device: &Device) -> Outcome {
    check_iterations(device, &blobs(1, 150, 65, 4, 1.0), 65, 95, 1)
}

fn matches_scikit_learn(device: &Device) -> Outcome {
    let fixture = fixture();
    let values = rounded::<f32>(&numbers(&fixture["points"]));
    let found = cluster(device, Points::new(&values, 3)?, &Options::new(3))?;
    assert!(found.converged());
    assert_close(&along_x(found.centres(), found.centres()), &numbers(&fixture["centres"]), 1e-5);
    assert_close(&[found.inertia()], &numbers(&fixture["inertia"]), 1e-3);
    let order = along_x(&[0.0, 1.0, 2.0], found.centres());
    let labels: Vec<_> = numbers(&fixture["labels"]).iter().map(|&label| order[label as usize] as u32).collect();
    assert_eq!(found.labels(), labels);
    Ok(())
}

/// The sums of small whole numbers are exact, so the draws fall on the same points.
fn seeds_as_the_host_does(device: &Device) -> Outcome {
    let values = rounded::<f32>(&integers(3, 3 * 3100, -9..=9));
    let points = Points::new(&values, 3)?;
    let mut options = fixed(6, 0);
    let first = cluster(device, points, &options)?;
    assert_eq!(first, cluster(&Device::host(), points, &options)?);
    assert!(first.centres().chunks(3).all(|seed| values.chunks(3).any(|point| point == seed)));
    options.seed = 1;
    assert_ne!(first.centres(), cluster(device, points, &options)?.centres());
    // These are loaded as vectors.
    let wide = Points::new(&values[..8 * 1100], 8)?;
    assert_eq!(cluster(device, wide, &options)?, cluster(&Device::host(), wide, &options)?);
    Ok(())
}

fn seeds_every_blob(device: &Device) -> Outcome {
    let values = blobs(0, 2000, 3, 20, 100.0);
    let mut options = fixed(20, 0);
    for seed in 0..10 {
        options.seed = seed;
        let found = cluster(device, Points::new(&values, 3)?, &options)?;
        let seeded: Vec<_> =
            along_x(found.centres(), found.centres()).chunks(3).map(|at| (at[0] / 100.0).round()).collect();
        assert_eq!(seeded, (0..20).map(f64::from).collect::<Vec<_>>());
    }
    Ok(())
}

fn ends_each_set_by_itself(device: &Device) -> Outcome {
    let values = [blobs(1, 1100, 3, 1, 0.0), blobs(2, 4, 3, 4, 1.0), blobs(3, 300, 3, 4, 1e4)];
    let sets = values.iter().map(|values| Points::new(values, 3)).collect::<Result<Vec<_>, _>>()?;
    let found = cluster_sets(device, &sets, &Options::new(4))?;
    assert!(found[0].iterations() > found[2].iterations());
    for (set, found) in sets.into_iter().zip(found) {
        assert!(found.converged());
        assert_eq!(found, cluster(device, set, &Options::new(4))?);
        assert_eq!(found.centres(), cluster(device, set, &fixed(4, found.iterations()))?.centres());
    }
    assert_eq!(cluster_sets(device, &[], &Options::new(4))?, []);
    Ok(())
}

fn takes_resident_sets(device: &Device) -> Outcome {
    let values = blobs(1, 1150, 3, 4, 2.0);
    let points = Buffer::from_slice(device, [1150, 3], &values)?;
    let sets = ResidentSets::new(&points, &[45, 1105])?;
    let found = cluster_resident(&sets, &fixed(4, 2))?;
    let labels = found.labels.to_vec()?;
    for (found, rows) in found.sets.iter().zip(sets.rows()) {
        let alone = cluster(device, Points::new(&values[3 * rows.start..3 * rows.end], 3)?, &fixed(4, 2))?;
        assert_eq!((&found.centres[..], found.inertia), (alone.centres(), alone.inertia()));
        assert_eq!(&labels[rows.clone()], alone.labels());
    }
    let centres: Vec<f32> = found.sets.iter().flat_map(|set| set.centres.clone()).collect();
    let again = predict_resident(&sets, &centres)?;
    assert_eq!((again.labels.to_vec()?, again.sets[1].inertia), (labels, found.sets[1].inertia));
    assert_eq!(predict_resident(&ResidentSets::new(&points, &[0, 1150])?, &centres)?.sets[0].inertia, 0.0);
    assert!(predict_resident(&sets, &centres[1..]).unwrap_err().to_string().contains("23 values are not"));
    assert!(predict_resident(&sets, &[f32::NAN; 6]).unwrap_err().to_string().contains("a centre has"));
    Ok(())
}

fn checks_resident_sets(device: &Device) -> Outcome {
    for (usual, odd, lens, cause) in [
        (1.0, f32::NAN, [40, 1060], "set 1: row 1050 has NaN in column 2"),
        (1.0, f32::NEG_INFINITY, [40, 1060], "set 1: row 1050 has -inf"),
        (1.0, -1e20, [40, 1060], "set 1 has a coordinate of 1.0e20"),
        (1e-30, 1.0, [40, 1060], "set 1: row 1050 has 1.0e0"),
        (0.0, 1e-20, [40, 1060], "no coordinate of set 1"),
        (1.0, 1.0, [0, 1100], "set 0 has 0 points"),
        (1.0, 1.0, [40, 1061], "1101 points in all"),
    ] {
        let mut values = [usual; 3 * 1100];
        values[3 * 1090 + 2] = odd;
        let points = Buffer::from_slice(device, [1100, 3], &values)?;
        let found = ResidentSets::new(&points, &lens).and_then(|sets| cluster_resident(&sets, &fixed(1, 0)));
        let message = found.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}

fn leaves_spare_clusters_empty(device: &Device) -> Outcome {
    let values = [1e6, 0.1, 0.0, -3.0, 0.7, 0.0].repeat(20);
    let found = cluster(device, Points::new(&values, 3)?, &Options::new(4))?;
    assert_eq!((found.inertia(), found.converged()), (0.0, true));
    assert!(found.labels().iter().all(|&label| label < 2));
    assert!(found.centres().chunks(3).all(|centre| values.chunks(3).any(|point| point == centre)));
    Ok(())
}

fn refuses_bad_input(device: &Device) -> Outcome {
    let refusal = |values: &[f32], dimensions, options: Options| {
        Points::new(values, dimensions).and_then(|points| cluster(device, points, &options)).unwrap_err().to_string()
    };
    let mut no_tolerance = Options::new(1);
    no_tolerance.tolerance = f32::NAN;
    for (message, cause) in [
        (refusal(&[1.0, 2.0], 1, Options::new(3)), "2 points, too few for 3 clusters"),
        (refusal(&[], 1, Options::new(1)), "0 points, too few"),
        (refusal(&[1.0], 1, Options::new(0)), "clusters is 0"),
        (refusal(&[1.0], 1, no_tolerance), "tolerance is NaN"),
        (refusal(&[1.0, f32::NAN], 1, Options::new(1)), "row 1 has NaN"),
        (refusal(&[1e20], 1, Options::new(1)), "scale the points down"),
        (refusal(&[1e-20], 1, Options::new(1)), "scale the points up"),
        (refusal(&[1.0; MAX_DIMENSIONS + 1], MAX_DIMENSIONS + 1, Options::new(1)), "the limit is 128"),
    ] {
        assert!(message.contains(cause), "{message}");
    }
    let sets = [Points::new(&[1.0, 2.0], 1)?, Points::new(&[1.0, 2.0], 2)?];
    assert!(cluster_sets(device, &sets, &Options::new(1)).unwrap_err().to_string().contains("set 1 has 2 dimensions"));
    Ok(())
}
