//! The nearest neighbours on a device: each asker keeps a heap in device memory, the farthest on top.

#![allow(clippy::manual_is_multiple_of, reason = "kernels have no such method")]

use std::ops::Range;

use spikecube_core::{
    Buffer, Result, Wide,
    interop::{Queue, cubecl, cubecl::prelude::*, elem, launch},
};

use super::{
    cursor::{
        BUDGET, FAR, any_unit, distances_to, first_coordinate, gap_to, lanes_within, node_at, past, route_of, tile_at,
        turns_for_distances, unfinished_at,
    },
    forest::{Forest, walk_in_passes},
    tree::{NONE, TILE},
};

/// Each of the two buffers of [`Heaps`] may take this many bytes, or [`ENTRIES_A_POINT`], whichever is more.
const HEAP_BYTES: usize = 256 << 20;
const ENTRIES_A_POINT: usize = 32;

/// The heaps of a run of tiles, as `[tile, k, lane]`. An entry that no point filled is [`FAR`] away.
pub(crate) struct Heaps<S: Wide> {
    pub squared: Buffer<S, 3>,
    pub slots: Buffer<u32, 1>,
}

/// One unit empties one entry of a heap. The heaps of spare lanes are at a negative distance, which nothing beats.
#[cube(launch)]
fn knn_empty_heaps<F: Float>(
    index: &[u32],
    squared: &mut [F],
    found: &mut [u32],
    slots: usize,
    routes: usize,
    first_tile: usize,
    k: usize,
    entries: usize,
    #[define(F)] _type: ElemType,
) {
    if ABSOLUTE_POS < entries {
        let route = route_of(index, routes, first_tile + ABSOLUTE_POS / (k * TILE));
        squared[ABSOLUTE_POS] = select(ABSOLUTE_POS % TILE < route.askers, F::new(FAR), F::new(-1.0f32));
        found[ABSOLUTE_POS] = slots as u32;
    }
}

/// Whether one neighbour comes after another: by distance, then by row.
#[cube]
fn comes_after<F: Float>(squared: F, slot: u32, other_squared: F, other_slot: u32, index: &[u32]) -> bool {
    let mut after = squared > other_squared;
    if squared == other_squared {
        after = index[slot as usize] > index[other_slot as usize];
    }
    after
}

/// Replaces the top of the heap that starts at `heap` by a nearer neighbour.
#[cube]
fn replace_top<F: Float>(
    squared: &mut [F],
    found: &mut [u32],
    index: &[u32],
    heap: usize,
    k: usize,
    new: F,
    slot: u32,
) {
    let mut hole = 0usize;
    while 2 * hole + 1 < k {
        let (left, right) = (2 * hole + 1, min(2 * hole + 2, k - 1));
        let (left_squared, left_slot) = (squared[heap + left * TILE], found[heap + left * TILE]);
        let (right_squared, right_slot) = (squared[heap + right * TILE], found[heap + right * TILE]);
        let go_right = comes_after::<F>(right_squared, right_slot, left_squared, left_slot, index);
        let child_squared = select(go_right, right_squared, left_squared);
        let child_slot = select(go_right, right_slot, left_slot);
        if !comes_after::<F>(child_squared, child_slot, new, slot, index) {
            break;
        }
        squared[heap + hole * TILE] = child_squared;
        found[heap + hole * TILE] = child_slot;
        hole = select(go_right, right, left);
    }
    squared[heap + hole * TILE] = new;
    found[heap + hole * TILE] = slot;
}

/// One unit improves the heap of one asker, from slot `first` up to `end`; the heaps start at slot `heaps_from`.
#[cube(launch_unchecked)]
fn knn_search<F: Float, N: Size>(
    coordinates: &[Vector<F, N>],
    askers: &[F],
    boxes: &[F],
    index: &[u32],
    squared: &mut [F],
    found: &mut [u32],
    cursors: &mut [u32],
    unfinished: &mut [Atomic<u32>],
    slots: usize,
    routes: usize,
    dimensions: usize,
    k: usize,
    tile_cost: usize,
    heaps_from: usize,
    first: usize,
    end: usize,
    pass: u32,
    #[comptime] units: usize,
    #[define(F)] _type: ElemType,
) {
    let votes = Shared::<[Atomic<u32>]>::new_slice(2usize);
    let mut near = Shared::<[F]>::new_slice(comptime![TILE * units]);
    if first + CUBE_POS * units < end {
        let (asker, unit) = (first + CUBE_POS * units + UNIT_POS as usize, UNIT_POS as usize);
        let route = route_of(index, routes, (first + CUBE_POS * units) / TILE);
        let (own, heap) = (first_coordinate(asker, dimensions), first_coordinate(asker - heaps_from, k));
        let mut limit = squared[heap];
        let mut limit_row = index[found[heap] as usize];
        let mut cursor = select(pass == 1, route.depth, cursors[asker - heaps_from] as usize);
        let mut spent = 0usize;
        let mut turn = 0u32;
        while unfinished_at(&route, cursor) && spent < BUDGET {
            let node = node_at(&route, cursor);
            let (row, gap) = (index[slots + node], gap_to::<F>(boxes, node, askers, own, dimensions));
            let gains = row != NONE && (gap < limit || (gap == limit && row < limit_row));
            if !any_unit(gains, &votes, turn) {
                cursor = past(cursor);
            } else if cursor % 32 > 0 {
                cursor -= 1;
            } else {
                let tile = tile_at(&route, cursor);
                let sums = distances_to::<F, N>(coordinates, tile, askers, own, dimensions, units);
                let mut lanes = lanes_within::<F>(&sums, limit, &mut near, units);
                while lanes != 0 {
                    let lane = lanes.trailing_zeros() as usize;
                    let (new, slot) = (near[lane * units + unit], tile * TILE + lane);
                    let row = index[slot];
                    if row != NONE && (new < limit || (new == limit && row < limit_row)) {
                        replace_top::<F>(squared, found, index, heap, k, new, slot as u32);
                        limit = squared[heap];
                        limit_row = index[found[heap] as usize];
                    }
                    lanes &= lanes - 1;
                }
                spent += tile_cost;
                cursor = past(cursor);
            }
            spent += dimensions + 2;
            turn += 1;
        }
        cursors[asker - heaps_from] = cursor as u32;
        if unit == 0 && unfinished_at(&route, cursor) {
            unfinished[0].fetch_add(1u32);
        }
    }
}

/// The tiles of `askers` in runs whose heaps of `k` fit in memory at once.
pub(crate) fn runs<S: Wide>(askers: &Buffer<S, 3>, k: usize) -> Vec<Range<usize>> {
    let (tiles, entry) = (askers.shape()[0], TILE * size_of::<S>());
    let wanted = HEAP_BYTES.max(tiles * ENTRIES_A_POINT * entry) as u64;
    let run = (wanted.min(askers.device().limits().buffer_bytes).min(1 << 33) / (k * entry) as u64).max(1) as usize;
    (0..tiles).step_by(run).map(|first| first..tiles.min(first + run)).collect()
}

/// The `k` nearest in `forest` to each point in `tiles` of `askers`, for whom it has the routes.
pub(crate) fn nearest<S: Wide>(
    queue: &Queue,
    forest: &Forest<S>,
    askers: &Buffer<S, 3>,
    tiles: Range<usize>,
    k: usize,
) -> Result<Heaps<S>> {
    let Forest { dimensions, ref coordinates, ref boxes, ref index, slots, routes } = *forest;
    let (device, shape) = (askers.device(), [tiles.len(), k, TILE]);
    let mut squared = Buffer::<S, 3>::empty(device, shape)?;
    let mut found = Buffer::<u32, 1>::empty(device, [squared.len()])?;
    let mut cursors = Buffer::<u32, 1>::empty(device, [tiles.len() * TILE])?;
    let (entries, from, float) = (found.len(), tiles.start, elem::<S>());
    let grid = queue.elementwise(entries);
    launch!(queue, knn_empty_heaps, grid, index, &mut squared, &mut found, slots, routes, from, k, entries, float)?;

    let tile_cost = turns_for_distances(dimensions) + 1 + TILE * (k.ilog2() as usize + 2);
    // SAFETY: every index comes from the trees' shapes, and a tile is read only if its node is not empty.
    walk_in_passes(queue, device, tiles, |grid, part, unfinished, pass| unsafe {
        launch!(
            unchecked queue, knn_search, grid, queue.vector_size::<S>(TILE), coordinates, askers, boxes, index,
            &mut squared, &mut found, &mut cursors, &mut *unfinished, slots, routes, dimensions, k, tile_cost,
            from * TILE, part.start, part.end, pass, grid.units(), float
        )
    })?;
    Ok(Heaps { squared, slots: found })
}
