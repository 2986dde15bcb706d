//! Trees side by side on a device, and the launches that walk them.

use std::ops::Range;

use rayon::prelude::*;
use spikecube_core::{
    Buffer, Device, Result, Staging, Wide,
    interop::{Grid, Queue},
};

use super::tree::{NONE, TILE, Tree};

/// The words of a route: its tree's first tile, first node and depth, the tile to start from, and its askers.
pub(crate) const ROUTE: usize = 5;
/// The tiles of askers that walk in one launch: enough to fill a large GPU, and not too long for a small one.
const TILES_A_LAUNCH: usize = 8192;

/// Trees with their tiles, slots and nodes numbered in one run each, and a route for each tile of askers.
pub(crate) struct Forest<S: Wide> {
    /// The most of any tree. The others get zeros, which change no distance.
    pub dimensions: usize,
    /// `[tile, dimension, lane]`.
    pub coordinates: Buffer<S, 3>,
    /// `[node, dimension, low or high]`.
    pub boxes: Buffer<S, 3>,
    /// Each slot's row, then each node's lowest row, then the routes. Node 0 is in no tree, so its `NONE` follows the
    /// last slot's row: the slot `slots` stands for no point.
    pub index: Buffer<u32, 1>,
    pub slots: usize,
    /// Where the routes start in `index`.
    pub routes: usize,
}

impl<S: Wide> Forest<S> {
    /// Uploads `trees`. The askers are their own points, or those of `guests`, who each search the tree in the same place.
    pub fn new(device: &Device, trees: &[Tree<S>], guests: Option<&[Tree<S>]>) -> Result<Self> {
        let dimensions = trees.iter().map(|tree| tree.dimensions).max().unwrap_or(1);
        let mut index: Vec<u32> = trees.iter().flat_map(|tree| &tree.rows).copied().collect();
        let slots = index.len();
        index.extend(trees.iter().flat_map(|tree| &tree.lowest_rows));
        debug_assert_eq!(index[slots], NONE);
        let (routes, mut first_tile, mut first_node) = (index.len(), 0, 0);
        for (at, tree) in trees.iter().enumerate() {
            let guests = guests.map(|guests| &guests[at]);
            let askers = guests.unwrap_or(tree);
            for tile in 0..askers.tiles() {
                let home = guests.map_or(tile, |guests| tree.tile_near(guests.tile(tile)));
                let route: [usize; ROUTE] =
                    [first_tile, first_node, tree.leaves().ilog2() as usize, home, askers.points_in(tile)];
                index.extend(route.map(|word| word as u32));
            }
            (first_tile, first_node) = (first_tile + tree.tiles(), first_node + tree.lowest_rows.len());
        }
        Ok(Self {
            dimensions,
            coordinates: upload(device, trees, dimensions, |tree| &tree.coordinates)?,
            boxes: upload(device, trees, dimensions, |tree| &tree.boxes)?,
            index: Buffer::from_slice(device, [index.len()], &index)?,
            slots,
            routes,
        })
    }
}

/// One `[item, dimension]` array of every tree, end to end and filled up to `dimensions` with zeros.
pub(crate) fn upload<S: Wide, const N: usize>(
    device: &Device,
    trees: &[Tree<S>],
    dimensions: usize,
    array: impl Fn(&Tree<S>) -> &Vec<[S; N]>,
) -> Result<Buffer<S, 3>> {
    let items: Vec<_> = trees.iter().flat_map(|tree| array(tree).chunks(tree.dimensions)).collect();
    let mut staging = Staging::<S, 3>::new(device, [items.len(), dimensions, N])?;
    staging.as_mut_slice().par_chunks_mut(dimensions * N).zip(items).with_min_len(1024).for_each(|(to, from)| {
        let (own, spare) = to.split_at_mut(from.len() * N);
        own.copy_from_slice(from.as_flattened());
        spare.fill(S::zero());
    });
    staging.upload()
}

/// Walks `tiles` of askers to the end. `launch` queues a walk of the slots that it is given, for a bounded time.
///
/// A cube whose walk is cut short adds 1 to the one-element buffer, and goes on from its cursor in the next pass.
/// Passes count from 1.
pub(crate) fn walk_in_passes(
    queue: &Queue,
    device: &Device,
    tiles: Range<usize>,
    mut launch: impl FnMut(Grid, Range<usize>, &mut Buffer<u32, 1>, u32) -> Result<()>,
) -> Result<()> {
    let (units, mut walking, mut pass) = (queue.tiles(1, TILE).units(), tiles.len(), 1);
    while walking > 0 {
        // The last few walks, which are the longest, share one launch and so do not wait for each other.
        let span = tiles.len().div_ceil(walking.div_ceil(TILES_A_LAUNCH));
        let mut unfinished = Buffer::zeros(device, [1])?;
        for first in tiles.clone().step_by(span) {
            let slots = first * TILE..tiles.end.min(first + span) * TILE;
            launch(queue.tiles(slots.len() / units, units), slots, &mut unfinished, pass)?;
        }
        (walking, pass) = (unfinished.to_vec()?[0].div_ceil((TILE / units) as u32) as usize, pass + 1);
    }
    Ok(())
}
