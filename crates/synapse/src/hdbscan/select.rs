//! Choosing clusters from the condensed tree, by scikit-learn's rules.

use super::{
    NOISE, Options, Selection,
    condense::{Cluster, ROOT},
};

/// What the points of a cluster of the condensed tree are labelled.
#[derive(Debug, Clone, PartialEq, Default)]
pub(super) struct Chosen {
    /// The cluster of each label.
    pub clusters: Vec<usize>,
    /// The label of each cluster: that of the nearest chosen one at or above it.
    pub labels: Vec<i32>,
    /// The least level of a labelled point. It is above 0 only where the root is chosen, which no split bounds.
    pub least_level: f64,
}

pub(super) fn select(clusters: &[Cluster], options: &Options) -> Chosen {
    let epsilon = options.cluster_selection_epsilon;
    let mut picked = match options.selection {
        Selection::ExcessOfMass => most_stable(clusters, options),
        Selection::Leaf => clusters.iter().enumerate().map(|(at, c)| at != ROOT && c.children.is_none()).collect(),
    };
    if epsilon > 0.0 && !picked[ROOT] {
        picked = coarsened(clusters, &picked, options);
    }
    let mut chosen = Chosen::default();
    for (at, cluster) in clusters.iter().enumerate() {
        let inherited = if at == ROOT { NOISE } else { chosen.labels[cluster.parent] };
        chosen.labels.push(if picked[at] { chosen.clusters.len() as i32 } else { inherited });
        chosen.clusters.extend(picked[at].then_some(at));
    }
    if chosen.clusters == [ROOT] {
        chosen.least_level = if epsilon > 0.0 { 1.0 / epsilon } else { clusters[ROOT].death };
    } else if picked[ROOT] {
        // The root labels no point unless it is the only cluster.
        chosen.labels.iter_mut().filter(|label| **label == 0).for_each(|label| *label = NOISE);
    }
    chosen
}

/// The clusters, none inside another, of the greatest total stability; a parent wins a tie.
fn most_stable(clusters: &[Cluster], options: &Options) -> Vec<bool> {
    let (mut picked, mut best) = (vec![false; clusters.len()], vec![0.0; clusters.len()]);
    for (at, cluster) in clusters.iter().enumerate().skip(usize::from(!options.allow_single_cluster)).rev() {
        let children = || cluster.children.into_iter().flatten();
        let below: f64 = children().map(|child| best[child]).sum();
        // scikit-learn counts in the root only the points of its children.
        let size = if at == ROOT { children().map(|child| clusters[child].size).sum() } else { cluster.size };
        let loses = below > cluster.stability || options.max_cluster_size.is_some_and(|most| size > most);
        (picked[at], best[at]) = (!loses, if loses { below } else { cluster.stability });
    }
    let mut covered = picked.clone();
    for (at, cluster) in clusters.iter().enumerate().skip(1) {
        picked[at] &= !covered[cluster.parent];
        covered[at] |= covered[cluster.parent];
    }
    picked
}

/// Replaces each cluster born under the distance epsilon by its first ancestor born above it (Malzer and Baum 2020).
fn coarsened(clusters: &[Cluster], picked: &[bool], options: &Options) -> Vec<bool> {
    let (epsilon, born_at) = (options.cluster_selection_epsilon, |at: usize| 1.0 / clusters[at].birth);
    let (mut coarse, mut ancestors) = (vec![false; clusters.len()], vec![ROOT; clusters.len()]);
    for (at, cluster) in clusters.iter().enumerate().skip(1) {
        ancestors[at] = match cluster.parent {
            ROOT if options.allow_single_cluster => ROOT,
            ROOT => at,
            parent if born_at(parent) > epsilon => parent,
            parent => ancestors[parent],
        };
        coarse[if born_at(at) < epsilon { ancestors[at] } else { at }] |= picked[at];
    }
    coarse
}
