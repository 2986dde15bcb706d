//! The turns of the two sides on the host, each from its own lists of edges.

use rayon::prelude::*;

use super::{Graph, Labels, Options};

/// The nodes that a thread takes at a time.
const PIECE: usize = 1024;

/// The edges of the nodes of one side, to those of the other.
struct Side<'a> {
    /// Where each node's edges start, and where the last one's end.
    starts: Vec<usize>,
    others: &'a [u32],
}

impl Side<'_> {
    /// Gives each node its best label, and says whether any changed. `totals` are the edges of each cluster on the
    /// other side.
    fn take_turn(&self, own: &mut [u32], others: &[u32], totals: &[u32], chance: f32) -> bool {
        let pieces = own.par_chunks_mut(PIECE).enumerate().map(|(piece, own)| {
            let mut votes = vec![0; totals.len()];
            let mut candidates = Vec::new();
            let mut changed = false;
            for (label, bounds) in own.iter_mut().zip(self.starts[piece * PIECE..].windows(2)) {
                let edges = &self.others[bounds[0]..bounds[1]];
                if edges.iter().all(|&other| others[other as usize] == *label) {
                    continue;
                }
                for &other in edges {
                    let candidate = others[other as usize] as usize;
                    if votes[candidate] == 0 {
                        candidates.push(candidate);
                    }
                    votes[candidate] += 1;
                }
                let cost = edges.len() as f32 * chance;
                let mut best = *label as usize;
                for &candidate in &candidates {
                    let gain = (votes[candidate] - votes[best]) as f32;
                    let loss = cost * totals[candidate].wrapping_sub(totals[best]).cast_signed() as f32;
                    if gain > loss || (gain == loss && candidate < best) {
                        best = candidate;
                    }
                }
                candidates.drain(..).for_each(|candidate| votes[candidate] = 0i32);
                changed |= best != *label as usize;
                *label = best as u32;
            }
            changed
        });
        pieces.collect::<Vec<_>>().contains(&true)
    }
}

/// Iterates until no point changes its label, and gives the number of iterations in which one did.
pub(super) fn settle(graph: &Graph, labels: &mut Labels, options: &Options) -> usize {
    let mut starts = vec![0];
    for (member, &degree) in graph.degrees.iter().enumerate() {
        starts.push(starts[member] + degree as usize);
    }
    let mut free = starts.clone();
    let mut sources = vec![0; graph.edges.len()];
    for (point, members) in (0..).zip(graph.edges.chunks(graph.neighbours)) {
        for &member in members {
            sources[free[member as usize]] = point;
            free[member as usize] += 1;
        }
    }
    let members = Side { starts, others: &sources };
    let points = Side { starts: (0..=graph.edges.len()).step_by(graph.neighbours).collect(), others: &graph.edges };
    let chance = graph.chance(options);
    let changes = |_: &usize| {
        let leaving = graph.leaving(labels, options.initial_clusters);
        members.take_turn(&mut labels.members, &labels.points, &leaving, chance);
        let arriving = graph.arriving(labels, options.initial_clusters);
        points.take_turn(&mut labels.points, &labels.members, &arriving, chance)
    };
    (0..options.max_iterations).take_while(changes).count()
}
