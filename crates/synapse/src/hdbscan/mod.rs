//! Exact HDBSCAN, by Euclidean distance (Campello, Moulavi and Sander 2013; McInnes and Healy 2017).
//!
//! The device finds the core distances and the minimum spanning tree of mutual reachability. Edges are ordered by
//! (weight, lower row, higher row), so there is one such tree, and the same input gives the same bytes on every run.
//! The host condenses the tree and selects clusters as scikit-learn does.
//!
//! ```
//! use spikecube_core::Device;
//! use spikecube_synapse::hdbscan::{Options, Points, cluster};
//!
//! let points = Points::new(&[0.0f32, 0.1, 0.2, 0.3, 5.0, 5.1, 5.2, 5.3, 40.0], 1)?;
//! let clustering = cluster(&Device::host(), points, &Options::new(3))?;
//! assert_eq!(clustering.labels(), [0, 0, 0, 0, 1, 1, 1, 1, -1]);
//!
//! let new = clustering.predict(&Device::host(), points, Points::new(&[5.15, -30.0], 1)?)?;
//! assert_eq!(new.labels, [1, -1]);
//! # Ok::<(), spikecube_core::Error>(())
//! ```

mod clustering;
mod condense;
mod host;
mod kernel;
mod options;
mod predict;
mod select;

use std::collections::HashMap;

pub use clustering::{Branch, Clustering, Edge, NOISE};
pub use options::{Options, Selection};
pub use predict::Prediction;
use rayon::prelude::*;
use spikecube_core::{Device, Real, Result, Wide, interop};

pub use crate::knn::Points;
use crate::knn::tree::Tree;

/// Neighbour lists longer than this cost more to keep and to read in each round than the searches that they save.
const LONGEST_LIST: usize = 128;
/// The fewest points worth a thread, in a pass that does little for each.
const PIECE: usize = 1 << 14;

/// Clusters one set of points.
///
/// A set with fewer points than `min_cluster_size` or `min_samples` is all noise. Equal points share a label. Fails if
/// an option is out of range, or if the device fails or cannot hold the points.
pub fn cluster<F: Real>(device: &Device, points: Points<F>, options: &Options) -> Result<Clustering> {
    Ok(cluster_sets(device, &[points], options)?.remove(0))
}

/// Clusters each of many sets, with the same results as [`cluster`] and in far fewer launches. It fails as that does.
///
/// The sets may differ in size and in dimensions.
///
/// ```
/// use spikecube_core::Device;
/// use spikecube_synapse::hdbscan::{Options, Points, cluster_sets};
///
/// let (line, pair) = ([0.0f32, 1.0, 2.0, 50.0, 51.0, 52.0], [0.0, 0.0, 1.0, 1.0]);
/// let mut options = Options::new(3);
/// options.min_samples = Some(2);
/// let found = cluster_sets(&Device::host(), &[Points::new(&line, 1)?, Points::new(&pair, 2)?], &options)?;
/// assert_eq!(found[0].labels(), [0, 0, 0, 1, 1, 1]);
/// assert_eq!(found[1].labels(), [-1, -1]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn cluster_sets<F: Real>(device: &Device, sets: &[Points<F>], options: &Options) -> Result<Vec<Clustering>> {
    options.check()?;
    match size_of::<F::Sum>() {
        4 => widened(sets, |sets| cluster_f32(device, sets, options)),
        _ => widened(sets, |sets| cluster_f64(device, sets, options)),
    }
}

/// Gives `call` the sets in the type that they are summed in.
fn widened<F: Real, S: Wide, T>(sets: &[Points<F>], call: impl FnOnce(&[Points<S>]) -> T) -> T {
    let values: Vec<_> = sets.iter().map(Points::values_as::<S>).collect();
    let sets: Vec<_> = sets.iter().zip(&values).map(|(set, values)| set.over(values)).collect();
    call(&sets)
}

/// Not generic, so that the searches are compiled once, at this crate's optimisation, and not again in each caller.
#[inline(never)]
fn cluster_f32(device: &Device, sets: &[Points<f32>], options: &Options) -> Result<Vec<Clustering>> {
    cluster_wide(device, sets, options)
}

/// As [`cluster_f32`].
#[inline(never)]
fn cluster_f64(device: &Device, sets: &[Points<f64>], options: &Options) -> Result<Vec<Clustering>> {
    cluster_wide(device, sets, options)
}

fn cluster_wide<S: Wide>(device: &Device, sets: &[Points<S>], options: &Options) -> Result<Vec<Clustering>> {
    let samples = options.samples();
    let plant = |set: usize| Tree::new(sets[set], sets[set].scale());
    let mut spanned: Vec<usize> = (0..sets.len()).filter(|&set| sets[set].len() >= samples).collect();
    spanned.sort_by_key(|&set| sets[set].dimensions());
    let found: Result<Vec<_>> = match interop::queue(device) {
        None => {
            let cluster = |&set: &usize| {
                let tree = plant(set);
                host::span(&tree, samples).into_clustering(&tree, sets[set], options)
            };
            spanned.par_iter().with_max_len(1).map(cluster).collect()
        }
        Some(queue) => {
            let trees: Vec<_> = spanned.par_iter().with_max_len(1).map(|&set| plant(set)).collect();
            let spans = kernel::span(queue, device, &trees, samples)?.into_par_iter().zip(trees).zip(&spanned);
            spans.with_max_len(1).map(|((span, tree), &set)| span.into_clustering(&tree, sets[set], options)).collect()
        }
    };
    let mut found: HashMap<_, _> = spanned.into_iter().zip(found?).collect();
    let result = |set: usize| found.remove(&set).unwrap_or_else(|| Clustering::without_tree(sets[set].len(), options));
    Ok((0..sets.len()).map(result).collect())
}

/// An edge between two rows, the lower first. Its weight is squared and scaled; links order as edges do.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Link<S> {
    weight: S,
    rows: [u32; 2],
}

/// What a device finds for one set.
struct Spanning<S> {
    /// The squared and scaled core distance in each slot.
    cores: Vec<S>,
    /// The tree, in any order.
    links: Vec<Link<S>>,
}

impl<S: Wide> Spanning<S> {
    fn into_clustering<F: Real>(mut self, tree: &Tree<S>, points: Points<F>, options: &Options) -> Result<Clustering> {
        let mut cores = vec![0.0; tree.len];
        let slots = tree.rows[..tree.len].iter().zip(&self.cores);
        let order = |&Link { weight, rows: [low, high] }: &Link<S>| {
            u128::from(weight.as_f64().to_bits()) << 64 | u128::from(low) << 32 | u128::from(high)
        };
        rayon::join(
            || self.links.par_sort_unstable_by_key(order),
            || slots.for_each(|(&row, &core)| cores[row as usize] = tree.distance(core)),
        );
        let edge = |link: &Link<S>| Edge { points: link.rows, distance: tree.distance(link.weight) };
        let edges = self.links.par_iter().with_min_len(PIECE).map(edge);
        let mut clustering = Clustering::from_sorted_tree(edges.collect(), cores, options)?;
        clustering.unite_equal_points(points);
        Ok(clustering)
    }
}
