//! The turns of the two sides on a device, a launch each.
//!
//! A point has few edges, and counts their labels itself. A member may have any number, so a table holds its edges
//! from each cluster, and a point that moves corrects it. All sums are of integers, whose order changes nothing.

use spikecube_core::{
    Buffer, Device, Result, Staging,
    interop::{Queue, cubecl, cubecl::prelude::*, launch},
};

use super::{Graph, Labels, Options};

/// The iterations between two looks at whether every set has ended. Most take about ten.
const LOOK_EVERY: usize = 4;

/// A label that a node may take.
#[derive(CubeType)]
struct Candidate {
    label: u32,
    /// The node's edges to that cluster, and all the edges of that cluster on the other side.
    votes: u32,
    total: u32,
}

#[cube]
impl Candidate {
    /// Becomes the other candidate if that gives more modularity, or as much with a lower label. `cost` is the edges
    /// that chance gives the node for each of a total. The differences are exact, and there is no sum to fuse.
    fn consider(&mut self, label: u32, votes: u32, total: u32, cost: f32) {
        let gain = f32::cast_from(i32::cast_from(votes) - i32::cast_from(self.votes));
        let loss = cost * f32::cast_from(i32::cast_from(total) - i32::cast_from(self.total));
        if gain > loss || (gain == loss && label < self.label) {
            self.label = label;
            self.votes = votes;
            self.total = total;
        }
    }

    fn new(label: u32, votes: u32, total: u32) -> Candidate {
        let mut candidate = Candidate { label: 0u32.runtime(), votes: 0u32.runtime(), total: 0u32.runtime() };
        candidate.label = label;
        candidate.votes = votes;
        candidate.total = total;
        candidate
    }
}

/// One unit counts one edge in `votes[cluster, member]`.
#[cube(launch)]
fn graph_count_votes(
    edges: &[u32],
    point_labels: &[u32],
    votes: &mut [Atomic<u32>],
    len: usize,
    members: usize,
    neighbours: usize,
) {
    if ABSOLUTE_POS < len {
        votes[point_labels[ABSOLUTE_POS / neighbours] as usize * members + edges[ABSOLUTE_POS] as usize]
            .fetch_add(1u32);
    }
}

/// One unit gives one member its best label. `leaving` and `arriving` are the edges of each `[set, cluster]`.
///
/// A set takes part if its points changed in every iteration so far, which `busy[set]` counts.
#[cube(launch)]
fn graph_move_members(
    sets: &[u32],
    degrees: &[u32],
    chances: &[f32],
    busy: &[u32],
    votes: &[u32],
    leaving: &[u32],
    arriving: &mut [Atomic<u32>],
    member_labels: &mut [u32],
    members: usize,
    clusters: usize,
    iteration: u32,
) {
    let member = min(ABSOLUTE_POS, members - 1);
    let set = sets[member] as usize;
    if ABSOLUTE_POS < members && busy[set] >= iteration {
        let own = member_labels[member];
        let cost = f32::cast_from(degrees[member]) * chances[set];
        let mut best =
            Candidate::new(own, votes[own as usize * members + member], leaving[set * clusters + own as usize]);
        for cluster in 0..clusters {
            let count = votes[cluster * members + member];
            if count > 0 {
                best.consider(cluster as u32, count, leaving[set * clusters + cluster], cost);
            }
        }
        if best.label != own {
            member_labels[member] = best.label;
            arriving[set * clusters + own as usize].fetch_sub(degrees[member]);
            arriving[set * clusters + best.label as usize].fetch_add(degrees[member]);
        }
    }
}

/// One unit gives one point its best label. If that is new, it corrects the sums and counts this iteration as busy.
#[cube(launch)]
fn graph_move_points(
    edges: &[u32],
    sets: &[u32],
    chances: &[f32],
    member_labels: &[u32],
    arriving: &[u32],
    leaving: &mut [Atomic<u32>],
    votes: &mut [Atomic<u32>],
    busy: &mut [Atomic<u32>],
    point_labels: &mut [u32],
    points: usize,
    members: usize,
    clusters: usize,
    neighbours: usize,
    iteration: u32,
) {
    let first = min(ABSOLUTE_POS, points - 1) * neighbours;
    let set = sets[edges[first] as usize] as usize;
    if ABSOLUTE_POS < points && busy[set].load() >= iteration {
        let own = point_labels[ABSOLUTE_POS];
        let cost = f32::cast_from(neighbours) * chances[set];
        let own_votes = count_label(edges, member_labels, first, neighbours, own);
        let mut best = Candidate::new(own, own_votes, arriving[set * clusters + own as usize]);
        for edge in first..first + neighbours {
            let label = member_labels[edges[edge] as usize];
            if label != own && label != best.label {
                let count = count_label(edges, member_labels, first, neighbours, label);
                best.consider(label, count, arriving[set * clusters + label as usize], cost);
            }
        }
        if best.label != own {
            point_labels[ABSOLUTE_POS] = best.label;
            leaving[set * clusters + own as usize].fetch_sub(neighbours as u32);
            leaving[set * clusters + best.label as usize].fetch_add(neighbours as u32);
            for edge in first..first + neighbours {
                votes[own as usize * members + edges[edge] as usize].fetch_sub(1u32);
                votes[best.label as usize * members + edges[edge] as usize].fetch_add(1u32);
            }
            busy[set].fetch_max(iteration + 1);
        }
    }
}

/// How many of the `len` edges from `first` on end at a member with `label`.
#[cube]
fn count_label(edges: &[u32], member_labels: &[u32], first: usize, len: usize, label: u32) -> u32 {
    let mut count = 0u32;
    for edge in first..first + len {
        count += u32::cast_from(member_labels[edges[edge] as usize] == label);
    }
    count
}

/// Every set's part, end to end.
fn joined(device: &Device, sets: usize, part: &dyn Fn(usize) -> Vec<u32>) -> Result<Buffer<u32, 1>> {
    let parts: Vec<_> = (0..sets).map(part).collect();
    let mut staging = Staging::<u32, 1>::new(device, [parts.iter().map(Vec::len).sum()])?;
    let mut first = 0;
    for part in parts {
        staging.as_mut_slice()[first..first + part.len()].copy_from_slice(&part);
        first += part.len();
    }
    staging.upload()
}

/// Iterates until no point changes its label, and gives each set's number of iterations in which one did.
pub(super) fn settle(
    device: &Device,
    queue: &Queue,
    graphs: &[Graph],
    labels: &mut [Labels],
    options: &Options,
) -> Result<Vec<usize>> {
    let Options { initial_clusters: clusters, neighbours, .. } = *options;
    let mut firsts = vec![0];
    for (set, graph) in graphs.iter().enumerate() {
        firsts.push(firsts[set] + graph.subsample.len() as u32);
    }
    let joined = |part: &dyn Fn(usize) -> Vec<u32>| joined(device, graphs.len(), part);
    let edges = joined(&|set| graphs[set].edges.iter().map(|member| firsts[set] + member).collect())?;
    let sets = joined(&|set| vec![set as u32; graphs[set].subsample.len()])?;
    let degrees = joined(&|set| graphs[set].degrees.clone())?;
    let mut leaving = joined(&|set| graphs[set].leaving(&labels[set], clusters))?;
    let mut arriving = joined(&|set| graphs[set].arriving(&labels[set], clusters))?;
    let mut point_labels = joined(&|set| labels[set].points.clone())?;
    let mut member_labels = joined(&|set| labels[set].members.clone())?;
    let chances: Vec<f32> = graphs.iter().map(|graph| graph.chance(options)).collect();
    let chances = Buffer::from_slice(device, [graphs.len()], &chances)?;
    let points = point_labels.len();
    let members = member_labels.len();
    let mut votes = Buffer::<u32, 2>::zeros(device, [clusters, members])?;
    let mut busy = Buffer::<u32, 1>::zeros(device, [graphs.len()])?;

    let len = edges.len();
    launch!(
        queue,
        graph_count_votes,
        queue.elementwise(len),
        &edges,
        &point_labels,
        &mut votes,
        len,
        members,
        neighbours
    )?;
    for iteration in 0..options.max_iterations as u32 {
        let looks = iteration > 0 && (iteration as usize).is_multiple_of(LOOK_EVERY);
        if looks && !busy.to_vec()?.contains(&iteration) {
            break;
        }
        launch!(
            queue,
            graph_move_members,
            queue.elementwise(members),
            &sets,
            &degrees,
            &chances,
            &busy,
            &votes,
            &leaving,
            &mut arriving,
            &mut member_labels,
            members,
            clusters,
            iteration
        )?;
        launch!(
            queue,
            graph_move_points,
            queue.elementwise(points),
            &edges,
            &sets,
            &chances,
            &member_labels,
            &arriving,
            &mut leaving,
            &mut votes,
            &mut busy,
            &mut point_labels,
            points,
            members,
            clusters,
            neighbours,
            iteration
        )?;
    }
    let mut point_labels = point_labels.to_vec()?.into_iter();
    let mut member_labels = member_labels.to_vec()?.into_iter();
    for labels in labels {
        labels.points = point_labels.by_ref().take(labels.points.len()).collect();
        labels.members = member_labels.by_ref().take(labels.members.len()).collect();
    }
    Ok(busy.to_vec()?.into_iter().map(|count| count as usize).collect())
}
