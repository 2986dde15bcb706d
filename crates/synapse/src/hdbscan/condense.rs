//! From the spanning tree to the condensed tree, in one pass over the edges from the lightest up.
//!
//! A level is a density λ, the inverse of a distance. The dendrogram is never stored.

use std::hint::black_box;

use rayon::prelude::*;
use spikecube_core::{Result, ensure};

use super::{Edge, PIECE};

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

/// The points that the edges so far have joined.
#[derive(Clone, Copy, PartialEq)]
enum Group {
    /// Too few for a cluster.
    Small {
        root: usize,
        size: usize,
    },
    Cluster(usize),
}

/// A union-find forest of the small groups. Edges come in no order of place, so a point has one word, to stay in cache.
///
/// Below `sizes` it is the point's parent. A root has `sizes` plus its size, and once its group has entered a cluster,
/// `marks` plus a number. The group then stays as it is, so no point is visited until the end.
struct Groups {
    words: Vec<u32>,
    sizes: u32,
    marks: u32,
    /// A second forest, of the clusters, each under one that it became part of.
    above: Vec<usize>,
}

impl Groups {
    /// `len` is at most 2^30, so the three ranges fit.
    fn new(len: usize) -> Self {
        let sizes = len as u32;
        Self { words: vec![sizes + 1; len], sizes, marks: 2 * sizes + 1, above: Vec::new() }
    }

    fn root(&self, mut point: usize) -> usize {
        while self.words[point] < self.sizes {
            point = self.words[point] as usize;
        }
        point
    }

    fn of(&mut self, point: u32) -> Group {
        let root = self.root(point as usize);
        let Some(mark) = self.words[root].checked_sub(self.marks) else {
            return Group::Small { root, size: (self.words[root] - self.sizes) as usize };
        };
        let mut cluster = mark as usize;
        while self.above[cluster] != cluster {
            self.above[cluster] = self.above[self.above[cluster]];
            cluster = self.above[cluster];
        }
        Group::Cluster(cluster)
    }
}

/// A small group that leaves a cluster as the level rises.
struct Departure {
    root: u32,
    size: u32,
    cluster: u32,
    level: f64,
}

/// Condenses the tree of `edges.len() + 1` points, sorted by distance. Fails if the edges close a cycle.
pub(super) fn condense(edges: &[Edge], min_cluster_size: usize) -> Result<Condensed> {
    if edges.is_empty() {
        return Ok(Condensed { clusters: Vec::new(), homes: vec![0], levels: vec![0.0] });
    }
    let len = edges.len() + 1;
    let (mut groups, mut tree) = (Groups::new(len), Condensed::default());
    // The dendrogram's nodes in each cluster, and the departures from the densest down.
    let (mut lengths, mut departures) = (Vec::new(), Vec::new());

    for (at, edge) in edges.iter().enumerate() {
        if at % AHEAD == 0 {
            // Loads that depend on no branch overlap their cache misses, and the walk below then finds its ends near.
            let up = |point: u32| groups.words[(point as usize).min(len - 1)];
            let ends = edges[at..].iter().take(AHEAD).flat_map(|edge| edge.points);
            black_box(ends.map(|point| up(up(up(point)))).fold(0, u32::wrapping_add));
        }
        let ends = edge.points.map(|point| groups.of(point));
        ensure!(ends[0] != ends[1], "the edge between points {:?} closes a cycle: give a spanning tree", edge.points);
        let level = 1.0 / edge.distance.abs();
        let cluster = match ends {
            [Group::Small { root: a, size: of_a }, Group::Small { root: b, size: of_b }]
                if of_a + of_b < min_cluster_size.min(len) =>
            {
                let (larger, smaller) = if of_a < of_b { (b, a) } else { (a, b) };
                (groups.words[smaller], groups.words[larger]) = (larger as u32, groups.sizes + (of_a + of_b) as u32);
                continue;
            }
            [Group::Cluster(cluster), Group::Small { .. }] | [Group::Small { .. }, Group::Cluster(cluster)] => cluster,
            _ => {
                let parent = tree.clusters.len();
                let children = if let [Group::Cluster(a), Group::Cluster(b)] = ends { Some([a, b]) } else { None };
                let mut size = 0;
                for &child in children.iter().flatten() {
                    (tree.clusters[child].parent, tree.clusters[child].birth) = (parent, level);
                    groups.above[child] = parent;
                    size += tree.clusters[child].size;
                }
                tree.clusters.push(Cluster { parent, children, birth: 0.0, death: level, size, stability: 0.0 });
                groups.above.push(parent);
                lengths.push(0);
                parent
            }
        };
        lengths[cluster] += 1;
        for end in ends {
            if let Group::Small { root, size } = end {
                groups.words[root] = groups.marks + cluster as u32;
                tree.clusters[cluster].size += size;
                departures.push(Departure { root: root as u32, size: size as u32, cluster: cluster as u32, level });
            }
        }
    }
    tree.add_stabilities(&departures);
    let numbers = tree.renumber(&lengths);
    departures.iter().zip(groups.marks..).for_each(|(departure, mark)| groups.words[departure.root as usize] = mark);
    let leave = |point: usize| {
        let departure = &departures[(groups.words[groups.root(point)] - groups.marks) as usize];
        (numbers[departure.cluster as usize] as u32, departure.level)
    };
    (tree.homes, tree.levels) = (0..len).into_par_iter().with_min_len(PIECE).map(leave).unzip();
    Ok(tree)
}

impl Condensed {
    /// Sums in scikit-learn's order, so that selection breaks near ties as it does.
    fn add_stabilities(&mut self, departures: &[Departure]) {
        for &Departure { size, cluster, level, .. } in departures.iter().rev() {
            let cluster = &mut self.clusters[cluster as usize];
            (0..size).for_each(|_| cluster.stability += level - cluster.birth);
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
    /// Gives each one's new number.
    fn renumber(&mut self, lengths: &[usize]) -> Vec<usize> {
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
        numbers
    }
}
