//! From the spanning tree to the condensed tree, in one pass over the edges from the lightest up.
//!
//! A level is a density λ, the inverse of a distance. The dendrogram is never stored.

use std::hint::black_box;

use spikecube_core::{Result, ensure};

use super::Edge;
use crate::knn::tree::NONE;

/// The cluster of all points.
pub(super) const ROOT: usize = 0;
/// The edges whose ends are fetched together.
const AHEAD: usize = 64;

/// A cluster of the condensed tree.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Cluster {
    /// The root is its own parent.
    pub parent: usize,
    pub children: Option<[usize; 2]>,
    /// The level at which it parts from its sibling.
    pub birth: f64,
    /// The level at which it splits, or loses its last points.
    pub death: f64,
    /// Its points at birth.
    pub size: usize,
    /// The sum, over those points, of the levels for which they stay.
    pub stability: f64,
}

/// The clusters, numbered as scikit-learn does (a parent before its children), and where each point leaves them.
#[derive(Debug, Clone, PartialEq, Default)]
pub(super) struct Condensed {
    pub clusters: Vec<Cluster>,
    /// The last cluster that each point is in.
    pub homes: Vec<u32>,
    /// The level at which it leaves that.
    pub levels: Vec<f64>,
}

/// A point in a union-find forest. A root stands for its group, which is a cluster once it is large enough.
///
/// Edges come in no order of place, so the four fields share a cache line.
#[derive(Clone, Copy)]
struct Member {
    parent: u32,
    /// The points of a group that is not yet a cluster form a ring.
    next: u32,
    size: u32,
    cluster: u32,
}

/// The root above `point`, halving the path to it.
fn find_root(members: &mut [Member], point: u32) -> usize {
    let mut point = point as usize;
    while members[point].parent as usize != point {
        members[point].parent = members[members[point].parent as usize].parent;
        point = members[point].parent as usize;
    }
    point
}

/// Condenses the tree of `edges.len() + 1` points, sorted by distance. Fails if the edges close a cycle.
pub(super) fn condense(edges: &[Edge], min_cluster_size: usize) -> Result<Condensed> {
    let len = edges.len() + 1;
    let mut groups: Vec<_> =
        (0..len as u32).map(|at| Member { parent: at, next: at, size: 1, cluster: NONE }).collect();
    let mut tree = Condensed { clusters: Vec::new(), homes: vec![0; len], levels: vec![0.0; len] };
    // The dendrogram's nodes in each cluster, and each point's (cluster, level) from the densest down.
    let (mut lengths, mut departures) = (Vec::new(), Vec::with_capacity(len));

    for (at, edge) in edges.iter().enumerate() {
        if at % AHEAD == 0 {
            // Loads that depend on no branch overlap their cache misses, and the walk below then finds its ends near.
            let ends = edges[at..].iter().take(AHEAD).flat_map(|edge| edge.points);
            black_box(ends.map(|point| groups[groups[point as usize].parent as usize].size).fold(0, u32::wrapping_add));
        }
        let [a, b] = edge.points.map(|point| find_root(&mut groups, point));
        ensure!(a != b, "the edge between points {:?} closes a cycle: give a spanning tree", edge.points);
        let (size, level) = (groups[a].size + groups[b].size, 1.0 / edge.distance.abs());
        let mut cluster = groups[a].cluster.min(groups[b].cluster);
        let splits = groups[a].cluster.max(groups[b].cluster) != NONE;
        if splits || cluster == NONE && size as usize >= min_cluster_size.min(len) {
            cluster = tree.clusters.len() as u32;
            let children = splits.then(|| [a, b].map(|side| groups[side].cluster as usize));
            for &child in children.iter().flatten() {
                (tree.clusters[child].parent, tree.clusters[child].birth) = (cluster as usize, level);
            }
            let parent = cluster as usize;
            tree.clusters.push(Cluster { parent, children, birth: 0.0, death: level, size: 0, stability: 0.0 });
            lengths.push(0);
        }
        if cluster == NONE {
            (groups[a].next, groups[b].next) = (groups[b].next, groups[a].next);
        } else {
            tree.clusters[cluster as usize].size = size as usize;
            lengths[cluster as usize] += 1;
            for side in [a, b].into_iter().filter(|&side| groups[side].cluster == NONE) {
                let mut point = side;
                for _ in 0..groups[side].size {
                    (tree.homes[point], tree.levels[point]) = (cluster, level);
                    departures.push((cluster, level));
                    point = groups[point].next as usize;
                }
            }
        }
        let (larger, smaller) = if groups[a].size < groups[b].size { (b, a) } else { (a, b) };
        (groups[smaller].parent, groups[larger].size, groups[larger].cluster) = (larger as u32, size, cluster);
    }
    if !edges.is_empty() {
        tree.add_stabilities(&departures);
        tree.renumber(&lengths);
    }
    Ok(tree)
}

impl Condensed {
    /// Sums in scikit-learn's order, so that selection breaks near ties as it does.
    fn add_stabilities(&mut self, departures: &[(u32, f64)]) {
        for &(cluster, level) in departures.iter().rev() {
            let cluster = &mut self.clusters[cluster as usize];
            cluster.stability += level - cluster.birth;
        }
        for at in 0..self.clusters.len() {
            for child in self.clusters[at].children.into_iter().flatten() {
                let size = self.clusters[child].size as f64;
                let cluster = &mut self.clusters[at];
                cluster.stability += (cluster.death - cluster.birth) * size;
            }
        }
    }

    /// Numbers the clusters as a breadth-first walk of the dendrogram meets them: by depth, then from left to right.
    fn renumber(&mut self, lengths: &[usize]) {
        let (mut order, mut stack) = (Vec::new(), vec![(0, self.clusters.len() - 1)]);
        while let Some((depth, cluster)) = stack.pop() {
            order.push((depth, cluster));
            let children = self.clusters[cluster].children.into_iter().flatten().rev();
            stack.extend(children.map(|child| (depth + lengths[cluster], child)));
        }
        order.sort_by_key(|&(depth, _)| depth);
        let mut numbers = vec![0; order.len()];
        order.iter().enumerate().for_each(|(number, &(_, cluster))| numbers[cluster] = number);
        let renumbered = |&(_, old): &(usize, usize)| {
            let old: &Cluster = &self.clusters[old];
            Cluster { parent: numbers[old.parent], children: old.children.map(|pair| pair.map(|c| numbers[c])), ..*old }
        };
        self.clusters = order.iter().map(renumbered).collect();
        self.homes.iter_mut().for_each(|home| *home = numbers[*home as usize] as u32);
    }
}
