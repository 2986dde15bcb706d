//! Graph clustering against the definition of modularity, and NetworkX.

use serde_json::Value;
use spikecube_core::{Device, Result};
use spikecube_runtime_tests::{Outcome, Suite, assert_close, for_devices, for_host, integers, numbers};
use spikecube_synapse::graph::{Clustering, Options, Points, cluster, cluster_sets};

use super::{
    kmeans::{blobs, widened},
    knn::{all_pairs, rounded},
};

pub fn register(suite: &mut Suite) {
    for_devices!(
        suite,
        matches_networkx,
        ends_where_no_node_gains,
        takes_each_set_as_the_host_does,
        joins_equal_points
    );
    for_host!(suite, finds_blobs, refuses_bad_input);
}

/// With few seeds, as each takes two launches.
fn quick(change: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    options.initial_clusters = 12;
    change(&mut options);
    options
}

/// The labels of the points, then those of the members.
fn node_labels(found: &Clustering) -> Vec<u32> {
    [found.labels(), found.subsample_labels()].concat()
}

fn plain_modularity(edges: &[[usize; 2]], labels: &[u32], resolution: f64) -> f64 {
    let mut shares = [[0.0; 3]; 12];
    for &[from, to] in edges {
        shares[labels[from] as usize][0] += 1.0 / edges.len() as f64;
        shares[labels[to] as usize][1] += 1.0 / edges.len() as f64;
        shares[labels[to] as usize][2] += f64::from(labels[from] == labels[to]) / edges.len() as f64;
    }
    shares.iter().map(|[leaving, arriving, within]| within - resolution * leaving * arriving).sum()
}

/// With a seed for each blob, it starts near the labels that the fixture does, and so ends at the same local maximum.
fn matches_networkx(device: &Device) -> Outcome {
    let fixture: Value = serde_json::from_str(include_str!("../../../fixtures/graph.json"))?;
    let values = rounded::<f32>(&numbers(&fixture["points"]));
    let options = quick(|options| {
        options.initial_clusters = 3;
        options.neighbours = 20;
        options.resolution = 0.75;
    });
    let found = cluster(device, Points::new(&values, 3)?, &options)?;
    assert_eq!(node_labels(&found).into_iter().map(f64::from).collect::<Vec<_>>(), numbers(&fixture["labels"]));
    assert_close(&[found.modularity()], &numbers(&fixture["modularity"]), 1e-12);
    Ok(())
}

fn ends_where_no_node_gains(device: &Device) -> Outcome {
    let values = blobs(1, 150, 3, 3, 1.0);
    let points = Points::new(&values, 3)?;
    let mut options = quick(|options| options.neighbours = 4);
    let found = cluster(device, points, &options)?;
    let rows = widened(&values);
    let members: Vec<f64> = found.subsample().iter().flat_map(|&row| &rows[3 * row as usize..][..3]).copied().collect();
    let mut edges = Vec::new();
    for (point, row) in rows.chunks(3).enumerate() {
        edges.extend(all_pairs(&members, row, 4).iter().map(|nearest| [point, 150 + nearest.1 as usize]));
    }
    let labels = node_labels(&found);
    assert!(found.converged() && found.subsample().len() == 40 && found.iterations() > 2);
    assert_close(&[found.modularity()], &[plain_modularity(&edges, &labels, 1.0)], 1e-12);
    for &[from, to] in &edges {
        for (node, label) in [(from, labels[to]), (to, labels[from])] {
            let mut moved = labels.clone();
            moved[node] = label;
            assert!(plain_modularity(&edges, &moved, 1.0) <= found.modularity() + 1e-9);
        }
    }
    let mut previous = f64::NEG_INFINITY;
    for iterations in 0..3 {
        options.max_iterations = iterations;
        let early = cluster(device, points, &options)?;
        assert_eq!((early.iterations(), early.converged()), (iterations, false));
        assert!(previous < early.modularity() && early.modularity() <= found.modularity());
        previous = early.modularity();
    }
    Ok(())
}

/// Distances between small whole numbers are exact, so the seeds and the edges are the same. Ties abound.
fn takes_each_set_as_the_host_does(device: &Device) -> Outcome {
    let values = [2100, 10, 333].map(|len| rounded::<f32>(&integers(len, 3 * len as usize, -9..=9)));
    let sets = values.iter().map(|values| Points::new(values, 3)).collect::<Result<Vec<_>>>()?;
    let options = quick(|options| options.stride = 7);
    let found = cluster_sets(device, &sets, &options)?;
    assert!(found[0].iterations() > 4 && found[1].iterations() < 4 && found[0].subsample().len() == 300);
    for (set, found) in sets.into_iter().zip(found) {
        assert!(found.converged());
        assert_eq!(found, cluster(&Device::host(), set, &options)?);
    }
    assert_eq!(cluster_sets(device, &[], &options)?, []);
    Ok(())
}

fn joins_equal_points(device: &Device) -> Outcome {
    let found = cluster(device, Points::new(&[5.0; 3 * 50], 3)?, &quick(|_| ()))?;
    assert_eq!((found.clusters(), found.modularity(), found.converged()), (1, 0.0, true));
    Ok(())
}

/// The blobs take turns along the rows, so that every 20th row would be of one blob.
fn finds_blobs(device: &Device) -> Outcome {
    let values = blobs(1, 2000, 10, 4, 3.0);
    let found = cluster(device, Points::new(&values, 10)?, &Options::default())?;
    assert_eq!(found.labels(), [0, 1, 2, 3].repeat(500));
    Ok(())
}

fn refuses_bad_input(device: &Device) -> Outcome {
    let refusal = |values: &[f32], options: Options| {
        Points::new(values, 1).and_then(|points| cluster(device, points, &options)).unwrap_err().to_string()
    };
    for (message, cause) in [
        (refusal(&[1.0; 9], quick(|_| ())), "9 points, too few for 10 neighbours"),
        (refusal(&[], quick(|_| ())), "0 points, too few"),
        (refusal(&[f32::NAN; 10], quick(|_| ())), "row 0 has NaN"),
        (refusal(&[1e20; 10], quick(|_| ())), "scale the points down"),
        (refusal(&[1.0; 10], quick(|options| options.initial_clusters = 0)), "initial_clusters is 0"),
        (refusal(&[1.0; 99], quick(|options| options.neighbours = 65)), "neighbours is 65"),
        (refusal(&[1.0; 10], quick(|options| options.stride = 0)), "stride is 0"),
        (refusal(&[1.0; 10], quick(|options| options.resolution = f32::NAN)), "resolution is NaN"),
    ] {
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}
