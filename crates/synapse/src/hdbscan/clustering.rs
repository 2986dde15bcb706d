//! The result of a clustering.

use std::collections::HashMap;

use rayon::prelude::*;
use spikecube_core::{Real, Result, ensure};

use super::{
    Options, PIECE, Points,
    condense::{Condensed, condense},
    select::{Chosen, select},
};
use crate::knn::MAX_POINTS;

/// The label of a point that is in no cluster.
pub const NOISE: i32 = -1;

/// An edge of the spanning tree.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Edge {
    /// The rows of its ends.
    pub points: [u32; 2],
    /// Their mutual reachability: the greatest of their distance and their two core distances.
    pub distance: f64,
}

/// A row of the condensed tree. Of `n` points, each has the number of its row, the root is `n`, and clusters follow.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Branch {
    /// A cluster.
    pub parent: usize,
    /// The point or cluster that leaves it.
    pub child: usize,
    /// The inverse of the distance at which it leaves; infinite for the distance 0.
    pub lambda: f64,
    /// The points of the child.
    pub size: usize,
}

/// The clusters of one set of points, and the trees that they were chosen from.
#[derive(Debug, Clone, PartialEq)]
pub struct Clustering {
    labels: Vec<i32>,
    probabilities: Vec<f64>,
    core_distances: Vec<f64>,
    edges: Vec<Edge>,
    pub(super) options: Options,
    pub(super) condensed: Condensed,
    pub(super) chosen: Chosen,
}

impl Clustering {
    /// Condenses a spanning tree and selects from it, on the host: to try other options, or to restore a result.
    ///
    /// There is a core distance for each point, which only [`Clustering::predict`] uses. Edges of equal distance join
    /// in the order given. The points are not known here, so equal ones that a tie parts can differ in label.
    ///
    /// Fails if an option is out of range, a distance is negative or NaN, or the edges do not span the points. A set
    /// with fewer points than `min_samples` has no edges.
    pub fn from_tree(edges: &[Edge], core_distances: &[f64], options: &Options) -> Result<Self> {
        options.check()?;
        let (len, count) = (core_distances.len(), edges.len());
        if edges.is_empty() && len < options.samples() {
            return Ok(Self::without_tree(len, options));
        }
        ensure!(len <= MAX_POINTS, "there are {len} points, and the limit is {MAX_POINTS}: take fewer");
        ensure!(count + 1 == len, "{count} edges do not span {len} points: a tree has one edge fewer than points");
        for (at, Edge { points, distance }) in edges.iter().enumerate() {
            ensure!(points.iter().all(|&row| (row as usize) < len), "edge {at} joins {points:?}, of only {len} points");
            ensure!(*distance >= 0.0, "edge {at} has the distance {distance}: distances are at least 0");
        }
        for (row, core) in core_distances.iter().enumerate() {
            ensure!(*core >= 0.0, "row {row} has the core distance {core}: distances are at least 0");
        }
        let mut edges = edges.to_vec();
        edges.sort_by_key(|edge| edge.distance.abs().to_bits());
        Self::from_sorted_tree(edges, core_distances.to_vec(), options)
    }

    /// The result for too few points to have core distances.
    pub(super) fn without_tree(len: usize, options: &Options) -> Self {
        Self {
            labels: vec![NOISE; len],
            probabilities: vec![0.0; len],
            core_distances: vec![f64::INFINITY; len],
            edges: Vec::new(),
            options: options.clone(),
            condensed: Condensed::default(),
            chosen: Chosen::default(),
        }
    }

    pub(super) fn from_sorted_tree(edges: Vec<Edge>, core_distances: Vec<f64>, options: &Options) -> Result<Self> {
        let (len, condensed) = (core_distances.len(), condense(&edges, options.min_cluster_size)?);
        let mut result = Self { edges, core_distances, condensed, ..Self::without_tree(0, options) };
        if len < options.min_cluster_size {
            (result.labels, result.probabilities) = (vec![NOISE; len], vec![0.0; len]);
        } else {
            result.chosen = select(&result.condensed.clusters, options);
            let points = result.condensed.homes.par_iter().zip(&result.condensed.levels).with_min_len(PIECE);
            (result.labels, result.probabilities) =
                points.map(|(&home, &level)| result.membership(home as usize, level)).unzip();
        }
        Ok(result)
    }

    /// The label and probability of a point that leaves `cluster` at `level`.
    pub(super) fn membership(&self, cluster: usize, level: f64) -> (i32, f64) {
        let label = self.chosen.labels[cluster];
        if label == NOISE || level < self.chosen.least_level {
            return (NOISE, 0.0);
        }
        let death = self.condensed.clusters[self.chosen.clusters[label as usize]].death;
        (label, if level >= death { 1.0 } else { level / death })
    }

    /// Gives each point the label of the first that equals it.
    ///
    /// Equal points leave at one level. They can only be parted by a split at that very level, which then takes the
    /// first of them into a child and leaves later ones in the parent.
    pub(super) fn unite_equal_points<F: Real>(&mut self, points: Points<F>) {
        if self.clusters() == 0 {
            return;
        }
        let Condensed { clusters, homes, levels } = &self.condensed;
        let at_a_split = |&row: &usize| {
            let home = &clusters[homes[row] as usize];
            levels[row] == home.birth || levels[row] == home.death && home.children.is_some()
        };
        let mut firsts = HashMap::new();
        for row in (0..homes.len()).into_par_iter().with_min_len(PIECE).filter(at_a_split).collect::<Vec<_>>() {
            // Adding 0 makes both zeros the same bits.
            let key: Vec<u64> = points.row(row).iter().map(|value| (value.as_f64() + 0.0).to_bits()).collect();
            let first = *firsts.entry(key).or_insert(row);
            (self.labels[row], self.probabilities[row]) = (self.labels[first], self.probabilities[first]);
        }
    }

    /// The number of clusters.
    pub fn clusters(&self) -> usize {
        self.chosen.clusters.len()
    }

    /// Each point's cluster, from 0, or [`NOISE`].
    pub fn labels(&self) -> &[i32] {
        &self.labels
    }

    /// How firmly each point is in its cluster, from 0 to 1; 0 for noise.
    pub fn probabilities(&self) -> &[f64] {
        &self.probabilities
    }

    /// How long each cluster lasts, from 0 to 1, as in the `hdbscan` package: its stability over its points and the
    /// greatest λ in the tree, or 1 where that is infinite.
    pub fn persistence(&self) -> Vec<f64> {
        let densest = self.condensed.clusters.iter().map(|cluster| cluster.death).fold(0.0, f64::max);
        let mut sizes = vec![0.0; self.clusters()];
        self.labels.iter().filter(|&&label| label != NOISE).for_each(|&label| sizes[label as usize] += 1.0);
        let persistence = |(&cluster, size): (&usize, f64)| match size * densest {
            most if most > 0.0 && most.is_finite() => (self.condensed.clusters[cluster].stability / most).min(1.0),
            _ => 1.0,
        };
        self.chosen.clusters.iter().zip(sizes).map(persistence).collect()
    }

    /// Each point's distance to the farthest of its `min_samples` nearest; infinite in a set with fewer points.
    pub fn core_distances(&self) -> &[f64] {
        &self.core_distances
    }

    /// The minimum spanning tree of mutual reachability, the lightest edge first.
    pub fn spanning_tree(&self) -> &[Edge] {
        &self.edges
    }

    /// The condensed tree, numbered as in scikit-learn and ordered by child: each point, then each cluster but the
    /// root. It is empty where the spanning tree is.
    pub fn condensed_tree(&self) -> Vec<Branch> {
        let (Condensed { clusters, homes, levels }, len) = (&self.condensed, self.labels.len());
        let points = homes.iter().zip(levels).map(|(&home, &level)| (home as usize, level, 1));
        let children = clusters.iter().map(|cluster| (cluster.parent, cluster.birth, cluster.size));
        let rows = points.chain(children).enumerate().filter(|&(child, _)| child != len && !clusters.is_empty());
        rows.map(|(child, (parent, lambda, size))| Branch { parent: len + parent, child, lambda, size }).collect()
    }
}
