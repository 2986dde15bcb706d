//! The graph from a set's points to the members of its subsample, its labels and its modularity.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::Options;

/// A subsample has at least this many members for each edge of a point, so that edges stay local in a small set.
const MEMBERS_PER_NEIGHBOUR: usize = 10;

/// One row, at random, from each of equal stretches of `len` rows. Every `stride`-th would follow any rhythm in them.
pub(super) fn draw_subsample(len: usize, options: &Options) -> Vec<u32> {
    let members = len.div_ceil(options.stride).max(MEMBERS_PER_NEIGHBOUR * options.neighbours).min(len) as u64;
    let first_row = |member: u64| (member * len as u64 / members) as u32;
    let mut random = Pcg64Mcg::seed_from_u64(options.seed);
    (0..members).map(|member| random.random_range(first_row(member)..first_row(member + 1))).collect()
}

/// The cluster of each node.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Labels {
    pub points: Vec<u32>,
    pub members: Vec<u32>,
}

impl Labels {
    /// The same clusters, of which there are at most `clusters`, numbered in the order in which they first come.
    pub fn renumbered(&self, clusters: usize) -> Self {
        let mut numbers = vec![None; clusters];
        let mut count = 0;
        let mut number = |&label: &u32| {
            *numbers[label as usize].get_or_insert_with(|| {
                count += 1;
                count - 1
            })
        };
        Self {
            points: self.points.iter().map(&mut number).collect(),
            members: self.members.iter().map(number).collect(),
        }
    }
}

pub(super) struct Graph {
    /// Each member's row among the points.
    pub subsample: Vec<u32>,
    /// `[point, neighbour]`: the member at the end of each edge.
    pub edges: Vec<u32>,
    /// Each member's number of edges.
    pub degrees: Vec<u32>,
    pub neighbours: usize,
}

impl Graph {
    pub fn new(subsample: Vec<u32>, edges: Vec<u32>, neighbours: usize) -> Self {
        let mut degrees = vec![0; subsample.len()];
        edges.iter().for_each(|&member| degrees[member as usize] += 1);
        Self { subsample, edges, degrees, neighbours }
    }

    /// The points' labels, with each member in the cluster of its own row.
    pub fn start(&self, points: &[u32]) -> Labels {
        Labels { points: points.to_vec(), members: self.subsample.iter().map(|&row| points[row as usize]).collect() }
    }

    /// What the modularity expects of two nodes by chance, in edges, for each unit of the product of their degrees.
    pub fn chance(&self, options: &Options) -> f32 {
        options.resolution / self.edges.len() as f32
    }

    /// The number of edges that leave the points of each cluster.
    pub fn leaving(&self, labels: &Labels, clusters: usize) -> Vec<u32> {
        let mut totals = vec![0; clusters];
        labels.points.iter().for_each(|&label| totals[label as usize] += self.neighbours as u32);
        totals
    }

    /// The number of edges that reach the members of each cluster.
    pub fn arriving(&self, labels: &Labels, clusters: usize) -> Vec<u32> {
        let mut totals = vec![0; clusters];
        labels.members.iter().zip(&self.degrees).for_each(|(&label, degree)| totals[label as usize] += degree);
        totals
    }

    pub fn modularity(&self, labels: &Labels, options: &Options) -> f64 {
        let mut within = 0;
        for (members, &label) in self.edges.chunks(self.neighbours).zip(&labels.points) {
            within += members.iter().filter(|&&member| labels.members[member as usize] == label).count();
        }
        let leaving = self.leaving(labels, options.initial_clusters);
        let arriving = self.arriving(labels, options.initial_clusters);
        let pairs: u64 = leaving.iter().zip(arriving).map(|(&from, to)| u64::from(from) * u64::from(to)).sum();
        let edges = self.edges.len() as f64;
        (within as f64 - f64::from(options.resolution) * pairs as f64 / edges) / edges
    }
}
