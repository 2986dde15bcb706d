//! Clustering of a nearest-neighbour graph by modularity, of the kind that Kilosort4 uses (Pachitariu et al. 2024).
//!
//! Each point has an edge to its nearest few of a subsample, whose members are nodes of their own, so the graph is
//! bipartite. Labels start from k-means++ seeds. The members and the points then take turns: each takes the label, of
//! its own and those at the other ends of its edges, that gives the greatest modularity, and in a tie the lower one.
//! No edge joins two nodes of a side, so a whole side moves at once and the modularity never falls.
//!
//! The same input and seed give the same bytes on one device.
//!
//! ```
//! use spikecube_core::Device;
//! use spikecube_synapse::graph::{Options, Points, cluster};
//!
//! let points = Points::new(&[0.0, 1.0, 2.0, 50.0, 51.0, 52.0], 1)?;
//! let mut options = Options::default();
//! options.neighbours = 3;
//! let clustering = cluster(&Device::host(), points, &options)?;
//! assert_eq!((clustering.labels(), clustering.modularity()), (&[0, 0, 0, 1, 1, 1][..], 0.5));
//! # Ok::<(), spikecube_core::Error>(())
//! ```

mod bipartite;
mod host;
mod kernel;

use bipartite::{Graph, Labels, draw_subsample};
use rayon::prelude::*;
use spikecube_core::{Device, Result, ensure, interop};

pub use crate::knn::Points;
use crate::{
    batch::{Ending, check_sets},
    kmeans::{self, MAX_CLUSTERS, MAX_DIMENSIONS},
    knn::nearest_sets,
};

/// The most edges of a point.
pub const MAX_NEIGHBOURS: usize = 64;

/// The settings of a clustering.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The seeds that give the first labels, and so the most clusters: from 1 to 1,024, and 200 by default. A set may
    /// have fewer points.
    pub initial_clusters: usize,
    /// The edges of each point, from 1 to [`MAX_NEIGHBOURS`]; 10 by default.
    pub neighbours: usize,
    /// One point in this many is in the subsample; 20 by default. A small set has more: ten times `neighbours`, or all.
    pub stride: usize,
    /// The weight of the edges that chance would give a cluster; 1 by default. More gives smaller clusters.
    pub resolution: f32,
    /// The most turns of each side; 200 by default. A clustering ends sooner when no point changes its label.
    pub max_iterations: usize,
    /// Decides the subsample and the seeds; 0 by default.
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { initial_clusters: 200, neighbours: 10, stride: 20, resolution: 1.0, max_iterations: 200, seed: 0 }
    }
}

impl Options {
    /// Fails, as a clustering would, if an option is out of range.
    pub fn check(&self) -> Result<()> {
        let Self { initial_clusters, neighbours, stride, resolution, max_iterations, .. } = *self;
        ensure!(
            (1..=MAX_CLUSTERS).contains(&initial_clusters),
            "initial_clusters is {initial_clusters}: use from 1 to {MAX_CLUSTERS}"
        );
        ensure!(
            (1..=MAX_NEIGHBOURS).contains(&neighbours),
            "neighbours is {neighbours}: use from 1 to {MAX_NEIGHBOURS}"
        );
        ensure!(stride > 0, "stride is 0: use 1 or more");
        ensure!(
            (0.0..f32::INFINITY).contains(&resolution),
            "resolution is {resolution}: use a finite number from 0 up"
        );
        ensure!(max_iterations < u32::MAX as usize, "max_iterations is {max_iterations}: use fewer than {}", u32::MAX);
        Ok(())
    }

    fn start(&self) -> kmeans::Options {
        kmeans::Options { max_iterations: 0, seed: self.seed, ..kmeans::Options::new(self.initial_clusters) }
    }
}

/// The clusters of one set.
#[derive(Debug, Clone, PartialEq)]
pub struct Clustering {
    labels: Labels,
    subsample: Vec<u32>,
    modularity: f64,
    ending: Ending,
}

impl Clustering {
    /// Each point's cluster. Clusters count from 0, in the order of their first points.
    pub fn labels(&self) -> &[u32] {
        &self.labels.points
    }

    /// The number of clusters that have points.
    pub fn clusters(&self) -> usize {
        self.labels.points.iter().max().map_or(0, |&last| last as usize + 1)
    }

    /// The share of the edges that lie within clusters, less `resolution` times the share that chance would put there.
    ///
    /// It is that of NetworkX's `modularity` for the directed graph from the points to the members of the subsample.
    pub fn modularity(&self) -> f64 {
        self.modularity
    }

    /// The rows of the subsample, ascending.
    pub fn subsample(&self) -> &[u32] {
        &self.subsample
    }

    /// The cluster of each member of the subsample, as a node of its own. One with no points comes after all the others.
    pub fn subsample_labels(&self) -> &[u32] {
        &self.labels.members
    }

    /// The iterations that ran.
    pub fn iterations(&self) -> usize {
        self.ending.iterations
    }

    /// Whether the last iteration changed no point's label.
    pub fn converged(&self) -> bool {
        self.ending.converged
    }
}

/// Clusters one set of points, and downloads the result.
///
/// Fails if an option is out of range; on fewer points than `neighbours`, more than 128 dimensions, or a largest
/// coordinate that is neither 0 nor from 2⁻⁴⁰ to 2⁴⁰; or if the device fails or cannot hold the points, the edges, or a
/// number for each member of the subsample and initial cluster.
pub fn cluster(device: &Device, points: Points<f32>, options: &Options) -> Result<Clustering> {
    Ok(cluster_sets(device, &[points], options)?.remove(0))
}

/// Clusters each of many sets, with the same results as [`cluster`] and in shared launches. It fails as that does.
///
/// The sets may differ in size, but not in dimensions.
pub fn cluster_sets(device: &Device, sets: &[Points<f32>], options: &Options) -> Result<Vec<Clustering>> {
    options.check()?;
    let neighbours = options.neighbours;
    for (at, len) in sets.iter().map(Points::len).enumerate() {
        ensure!(len >= neighbours, "set {at} has {len} points, too few for {neighbours} neighbours: ask for fewer");
    }
    check_sets(sets, 1, MAX_DIMENSIONS)?;
    let graphs = build_graphs(device, sets, options)?;
    let starts = kmeans::cluster_checked(device, sets, &options.start())?;
    let mut labels: Vec<_> = graphs.iter().zip(starts).map(|(graph, start)| graph.start(start.labels())).collect();
    let busy = match interop::queue(device).filter(|_| !sets.is_empty()) {
        None => {
            labels.par_iter_mut().zip(&graphs).map(|(labels, graph)| host::settle(graph, labels, options)).collect()
        }
        Some(queue) => kernel::settle(device, queue, &graphs, &mut labels, options)?,
    };
    let most = options.max_iterations;
    let clustering = |set: usize| Clustering {
        labels: labels[set].renumbered(options.initial_clusters),
        subsample: graphs[set].subsample.clone(),
        modularity: graphs[set].modularity(&labels[set], options),
        ending: Ending { iterations: most.min(busy[set] + 1), converged: busy[set] < most },
    };
    Ok((0..sets.len()).into_par_iter().map(clustering).collect())
}

fn build_graphs(device: &Device, sets: &[Points<f32>], options: &Options) -> Result<Vec<Graph>> {
    let subsamples: Vec<_> = sets.iter().map(|set| draw_subsample(set.len(), options)).collect();
    let mut values = vec![Vec::new(); sets.len()];
    for ((values, set), rows) in values.iter_mut().zip(sets).zip(&subsamples) {
        rows.iter().for_each(|&row| values.extend_from_slice(set.row(row as usize)));
    }
    let members: Vec<_> = sets.iter().zip(&values).map(|(set, values)| set.over(values)).collect();
    let found = nearest_sets(device, &members, sets, options.neighbours)?;
    let graphs = subsamples.into_iter().zip(found);
    Ok(graphs.map(|(subsample, found)| Graph::new(subsample, found.indices, options.neighbours)).collect())
}
