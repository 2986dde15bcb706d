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
    Ok(nearest_sets(device, &[points], &[queries], k)?.remove(0))
}

/// [`nearest`] for each set of points and its own queries, in shared launches. All have one number of dimensions.
pub(crate) fn nearest_sets<F: Real>(
    device: &Device,
    points: &[Points<F>],
    queries: &[Points<F>],
    k: usize,
) -> Result<Vec<Neighbours>> {
    let room = points.iter().zip(queries).map(|(&points, &queries)| Neighbours::room(points, queries, k));
    let mut found = room.collect::<Result<Vec<_>>>()?;
    if queries.iter().all(Points::is_empty) {
        return Ok(found);
    }
    let both_trees = |set: usize| {
        let scale = points[set].scale().min(queries[set].scale());
        rayon::join(|| Tree::new(points[set], scale), || Tree::new(queries[set], scale))
    };
    let both: Vec<_> = (0..points.len()).into_par_iter().map(both_trees).collect();
    let (trees, askers): (Vec<_>, Vec<_>) = both.into_iter().unzip();
    let mut tiles = Vec::new();
    for (set, neighbours) in found.iter_mut().enumerate() {
        neighbours.add_tiles(set, &askers[set], k, &mut tiles);
    }
    match interop::queue(device) {
        None => tiles.par_iter_mut().for_each(|TileOfLists { set, tile, lists }| {
            for (list, heap) in lists.iter_mut().zip(host::nearest(&trees[*set], &askers[*set], *tile, k)) {
                list.fill(&trees[*set], &mut heap.into_vec());
            }
        }),
        Some(queue) => fill_from_device(queue, device, &trees, &askers, k, &mut tiles)?,
    }
    Ok(found)
}

fn fill_from_device<S: Wide>(
    queue: &interop::Queue,
    device: &Device,
    trees: &[Tree<S>],
    askers: &[Tree<S>],
    k: usize,
    tiles: &mut [TileOfLists],
) -> Result<()> {
    let forest = Forest::new(device, trees, Some(askers))?;
    let coordinates = forest::upload(device, askers, forest.dimensions, |tree| &tree.coordinates)?;
    let rows: Vec<u32> = trees.iter().flat_map(|tree| &tree.rows).copied().collect();
    for run in kernel::runs(&coordinates, k) {
        let heaps = kernel::nearest(queue, &forest, &coordinates, run.clone(), k)?;
        let (squared, slots) = (heaps.squared.to_vec()?, heaps.slots.to_vec()?);
        tiles[run].par_iter_mut().enumerate().for_each(|(tile, TileOfLists { set, lists, .. })| {
            let mut found = Vec::with_capacity(k);
            for (lane, list) in lists.iter_mut().enumerate() {
                let heap = (tile * k * TILE + lane..).step_by(TILE).take(k);
                found.clear();
                found.extend(heap.map(|at| Found::new(squared[at], rows[slots[at] as usize], slots[at])));
                list.fill(&trees[*set], &mut found);
            }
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
    fn fill<S: Wide>(&mut self, tree: &Tree<S>, found: &mut [Found]) {
        found.sort_unstable();
        for (rank, neighbour) in found.iter().enumerate() {
            (self.indices[rank], self.distances[rank]) = (neighbour.row(), tree.distance(neighbour.squared()));
        }
    }
}

/// The lists of the queries in one tile of one set.
struct TileOfLists<'a> {
    set: usize,
    tile: usize,
    lists: Vec<List<'a>>,
}

impl Neighbours {
    /// Checks a search, and makes room for its result.
    fn room<F: Real>(points: Points<F>, queries: Points<F>, k: usize) -> Result<Self> {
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
        Ok(Self { indices: vec![0; entries], distances: vec![0.0; entries] })
    }

    fn add_tiles<'a, S>(&'a mut self, set: usize, askers: &Tree<S>, k: usize, tiles: &mut Vec<TileOfLists<'a>>) {
        let rows = self.indices.chunks_mut(k).zip(self.distances.chunks_mut(k));
        let mut by_row: Vec<_> = rows.map(|(indices, distances)| List { indices, distances }).collect();
        for (tile, rows) in askers.rows[..askers.len].chunks(TILE).enumerate() {
            let lists = rows.iter().map(|&row| std::mem::take(&mut by_row[row as usize])).collect();
            tiles.push(TileOfLists { set, tile, lists });
        }
    }
}
