//! Exact k nearest neighbours, by Euclidean distance.
//!
//! The points are ordered in space, and a search skips tiles of them by their bounding boxes. In few dimensions it
//! takes about `n log n` steps; in many, with no structure in the points, it tends to all pairs.

pub(crate) mod cursor;
pub(crate) mod forest;
pub(crate) mod host;
pub(crate) mod kernel;
mod points;
pub(crate) mod tree;
pub(crate) mod walk;

use std::slice;

use forest::Forest;
use host::Found;
pub use points::{MAX_DIMENSIONS, MAX_POINTS, Points};
use rayon::prelude::*;
use spikecube_core::{Device, Error, Real, Result, Wide, ensure, interop};
use tree::{TILE, Tree};

/// The most entries of a [`Neighbours`].
const MOST_ENTRIES: usize = 1 << 31;

/// Each query's neighbours, as `[query, k]`: the nearest first, and ties to the lower row.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Neighbours {
    /// The neighbours' rows among the points.
    pub indices: Vec<u32>,
    /// Their distances, not squared.
    pub distances: Vec<f64>,
}

/// The `k` nearest of `points` to each of `queries`. Pass one set as both for its own neighbours, each point included.
///
/// Squared distances are summed in `F::Sum`. Fails if the sets' dimensions differ, on a query too large beside the
/// points (see [`Points::new`]), if `k` is not from 1 to the number of points,
/// if the result would pass 2³¹ entries, or if the device fails or cannot hold the points.
///
/// ```
/// use spikecube_core::Device;
/// use spikecube_synapse::knn::{Points, nearest};
///
/// let points = Points::new(&[0.0f32, 0.0, 3.0, 4.0, 3.0, 5.0], 2)?;
/// let found = nearest(&Device::host(), points, points, 2)?;
/// assert_eq!(found.indices, [0, 1, 1, 2, 2, 1]);
/// assert_eq!(found.distances, [0.0, 5.0, 0.0, 1.0, 0.0, 1.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn nearest<F: Real>(device: &Device, points: Points<F>, queries: Points<F>, k: usize) -> Result<Neighbours> {
    check_comparable(points, queries)?;
    let (len, entries) = (points.len(), queries.len().saturating_mul(k));
    ensure!(
        (1..=len).contains(&k),
        "{k} neighbours among {len} points: ask for at least 1, and no more than there are"
    );
    if entries > MOST_ENTRIES {
        return Err(Error::TooLarge(format!(
            "{k} neighbours of {} queries are more than {MOST_ENTRIES} entries: pass the queries in parts",
            queries.len()
        )));
    }
    let mut neighbours = Neighbours { indices: vec![0; entries], distances: vec![0.0; entries] };
    if queries.is_empty() {
        return Ok(neighbours);
    }
    let scale = points.scale().min(queries.scale());
    let (tree, askers) = rayon::join(|| Tree::new(points, scale), || Tree::new(queries, scale));
    let mut lists = neighbours.lists_by_slot(&askers, k);
    match interop::queue(device) {
        None => lists.par_chunks_mut(TILE).enumerate().for_each(|(tile, lists)| {
            for (list, heap) in lists.iter_mut().zip(host::nearest(&tree, &askers, tile, k)) {
                list.fill(&tree, heap.into_vec());
            }
        }),
        Some(queue) => fill_from_device(queue, device, &tree, &askers, k, &mut lists)?,
    }
    Ok(neighbours)
}

fn fill_from_device<S: Wide>(
    queue: &interop::Queue,
    device: &Device,
    tree: &Tree<S>,
    askers: &Tree<S>,
    k: usize,
    lists: &mut [List],
) -> Result<()> {
    let forest = Forest::new(device, slice::from_ref(tree), Some(askers))?;
    let coordinates = forest::upload(device, slice::from_ref(askers), tree.dimensions, |tree| &tree.coordinates)?;
    for tiles in kernel::runs(&coordinates, k) {
        let lists = &mut lists[tiles.start * TILE..askers.len.min(tiles.end * TILE)];
        let heaps = kernel::nearest(queue, &forest, &coordinates, tiles, k)?;
        let (squared, slots) = (heaps.squared.to_vec()?, heaps.slots.to_vec()?);
        lists.par_iter_mut().enumerate().for_each(|(asker, list)| {
            let heap = (asker / TILE * k * TILE + asker % TILE..).step_by(TILE).take(k);
            list.fill(tree, heap.map(|at| Found::new(squared[at], tree.rows[slots[at] as usize], slots[at])).collect());
        });
    }
    Ok(())
}

pub(crate) fn check_comparable<F: Real>(points: Points<F>, queries: Points<F>) -> Result<()> {
    let (own, other) = (points.dimensions(), queries.dimensions());
    ensure!(own == other, "the new points have {other} dimensions, but those that they are compared with have {own}");
    queries.check_size_beside(&points)
}

/// One query's part of the result.
#[derive(Default)]
struct List<'a> {
    indices: &'a mut [u32],
    distances: &'a mut [f64],
}

impl List<'_> {
    fn fill<S: Wide>(&mut self, tree: &Tree<S>, mut found: Vec<Found>) {
        found.sort_unstable();
        for (rank, neighbour) in found.into_iter().enumerate() {
            (self.indices[rank], self.distances[rank]) = (neighbour.row(), tree.distance(neighbour.squared()));
        }
    }
}

impl Neighbours {
    fn lists_by_slot<S>(&mut self, askers: &Tree<S>, k: usize) -> Vec<List<'_>> {
        let rows = self.indices.chunks_mut(k).zip(self.distances.chunks_mut(k));
        let mut lists: Vec<_> = rows.map(|(indices, distances)| List { indices, distances }).collect();
        askers.rows[..askers.len].iter().map(|&row| std::mem::take(&mut lists[row as usize])).collect()
    }
}
