//! Labels for new points.

use rayon::prelude::*;
use spikecube_core::{Device, Real, Result, ensure};

use super::{Clustering, NOISE, Points, condense::ROOT};
use crate::knn;

/// The most neighbours that are held at once.
const ENTRIES: usize = 1 << 24;

/// Where new points fall in a [`Clustering`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// Each point's cluster, or [`NOISE`].
    pub labels: Vec<i32>,
    /// How firmly it is in that cluster, from 0 to 1; 0 for noise.
    pub probabilities: Vec<f64>,
}

impl Clustering {
    /// Labels `new` points and leaves the clusters as they are. `fitted` are the points that were clustered.
    ///
    /// A new point hangs from that one of its `2 * min_samples` nearest fitted points to which its mutual reachability
    /// is least, and is in the cluster that holds that neighbour at that distance. One that equals a fitted point takes
    /// its label and probability.
    ///
    /// Fails if `fitted` has another number of points, or as [`knn::nearest`] does.
    pub fn predict<F: Real>(&self, device: &Device, fitted: Points<F>, new: Points<F>) -> Result<Prediction> {
        let (len, given) = (self.labels().len(), fitted.len());
        ensure!(len == given, "{len} points were clustered, but {given} are given as those: pass the same points");
        knn::check_comparable(fitted, new)?;
        if self.clusters() == 0 {
            return Ok(Prediction { labels: vec![NOISE; new.len()], probabilities: vec![0.0; new.len()] });
        }
        let k = self.options.samples().saturating_mul(2).min(len);
        let mut memberships = Vec::with_capacity(new.len());
        for part in new.parts(ENTRIES.div_ceil(k)) {
            let found = knn::nearest(device, fitted, part, k)?;
            let lists = found.indices.par_chunks(k).zip(found.distances.par_chunks(k));
            memberships.par_extend(lists.map(|(rows, distances)| self.place(rows, distances)));
        }
        let (labels, probabilities) = memberships.into_iter().unzip();
        Ok(Prediction { labels, probabilities })
    }

    /// The label and probability of a point with these neighbours, the nearest first.
    fn place(&self, rows: &[u32], distances: &[f64]) -> (i32, f64) {
        if distances[0] == 0.0 {
            return (self.labels()[rows[0] as usize], self.probabilities()[rows[0] as usize]);
        }
        // The new point is the first of its own `min_samples`.
        let core = distances[self.options.samples().saturating_sub(2).min(rows.len() - 1)];
        let reach = |rank: usize| distances[rank].max(core).max(self.core_distances()[rows[rank] as usize]);
        let rank = (1..rows.len()).fold(0, |best, rank| if reach(rank) < reach(best) { rank } else { best });
        let neighbour = rows[rank] as usize;
        let level = self.condensed.levels[neighbour].min(1.0 / reach(rank));
        let mut cluster = self.condensed.homes[neighbour] as usize;
        // Only a chosen cluster's birth changes the label, so the climb goes from one of those to the next.
        while let Ok(label) = usize::try_from(self.chosen.labels[cluster]) {
            let chosen = self.chosen.clusters[label];
            if chosen == ROOT || level >= self.condensed.clusters[chosen].birth {
                break;
            }
            cluster = self.condensed.clusters[chosen].parent;
        }
        self.membership(cluster, level)
    }
}
