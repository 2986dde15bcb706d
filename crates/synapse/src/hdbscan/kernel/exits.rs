//! The first half of a round: each point's lightest edge out of its component.
//!
//! Among one point's edges of equal weight, (lower row, higher row) orders as the row at the far end does.

#![allow(clippy::manual_is_multiple_of, reason = "kernels have no such method")]
#![allow(clippy::collapsible_if, reason = "the outer test guards a read in the inner")]

use spikecube_core::{
    Result, Wide,
    interop::{cubecl, cubecl::prelude::*, elem, launch},
};

use super::{BOUND, COMPONENT, CORE, CURSOR, FLOOR, LIMIT, NODES, PARENT, State, TARGET};
use crate::knn::{
    cursor::{
        BUDGET, FAR, any_unit, distances_to, first_coordinate, gap_to, lanes_within, node_at, past, route_of, tile_at,
        turns_for_distances, unfinished_at,
    },
    forest::{Forest, walk_in_passes},
    kernel::Heaps,
    tree::{NONE, TILE},
};

const FAR_BITS: u32 = FAR.to_bits();

/// The bound of a component.
#[cube]
fn bound_at<F: Float>(minima: &mut [Atomic<u32>], at: usize) -> F {
    F::cast_from(f32::reinterpret(min(minima[at].load(), FAR_BITS)))
}

/// Lowers a bound to just above `weight`, and never into the subnormal numbers, which a GPU may take for 0.
#[cube]
fn lower_bound<F: Float>(minima: &mut [Atomic<u32>], at: usize, weight: F) {
    let bits = u32::reinterpret(f32::cast_from(max(weight, F::new(1e-37f32)))) + 1;
    if bits < minima[at].load() {
        minima[at].fetch_min(bits);
    }
}

/// One unit takes up one slot's new component, and clears the minima at its place.
#[cube(launch)]
fn hdbscan_open_round(words: &mut [u32], minima: &mut [u32], slots: usize, planes: usize) {
    if ABSOLUTE_POS < slots {
        words[COMPONENT * slots + ABSOLUTE_POS] = words[PARENT * slots + ABSOLUTE_POS];
        words[NODES * slots + ABSOLUTE_POS] = NONE;
        for plane in 0..planes {
            minima[plane * slots + ABSOLUTE_POS] = NONE;
        }
    }
}

/// One unit adds one tile to the minima of every node above it. Equal least and greatest mean one component.
#[cube(launch)]
fn hdbscan_mark_nodes<F: Float>(
    index: &[u32],
    reals: &[F],
    words: &mut [Atomic<u32>],
    slots: usize,
    routes: usize,
    #[define(F)] _type: ElemType,
) {
    let first = ABSOLUTE_POS * TILE;
    if first < slots {
        let route = route_of(index, routes, ABSOLUTE_POS);
        let mut least = words[COMPONENT * slots + first].load();
        let mut greatest = least;
        let mut core = reals[CORE * slots + first];
        for slot in first + 1..first + route.askers {
            let component = words[COMPONENT * slots + slot].load();
            least = min(least, component);
            greatest = max(greatest, component);
            core = min(core, reals[CORE * slots + slot]);
        }
        let rounded = f32::cast_from(core);
        let core_bits = u32::reinterpret(rounded) - select(F::cast_from(rounded) > core, 1u32, 0u32);
        for level in 0..route.depth + 1 {
            let at = NODES * slots + 3 * node_at(&route, level);
            words[at].fetch_min(least);
            words[at + 1].fetch_min(NONE - greatest);
            words[at + 2].fetch_min(core_bits);
        }
    }
}

/// One unit settles one point's exit with no search, if last round's still leads out or its list of `k` proves one the
/// lightest. Else it leaves the best of the list for the search to beat. `k` is 0 where there are no lists.
#[cube(launch)]
fn hdbscan_consult_lists<F: Float>(
    index: &[u32],
    squared: &[F],
    found: &[u32],
    reals: &mut [F],
    words: &mut [u32],
    minima: &mut [Atomic<u32>],
    slots: usize,
    k: usize,
    #[define(F)] _type: ElemType,
) {
    let slot = ABSOLUTE_POS;
    if slot < slots {
        let own = words[COMPONENT * slots + slot];
        let mut target = words[TARGET * slots + slot];
        let mut floor = reals[FLOOR * slots + slot];
        let mut limit = F::new(-1.0f32);
        let kept = words[COMPONENT * slots + select(target == NONE, slot, target as usize)] != own;
        if kept {
            lower_bound::<F>(minima, BOUND * slots + own as usize, floor);
        } else if index[slot] != NONE {
            let (heap, core) = (first_coordinate(slot, k), reals[CORE * slots + slot]);
            let mut best_row = NONE.runtime();
            limit = F::new(FAR);
            target = NONE;
            for entry in 0..k {
                let other = found[heap + entry * TILE] as usize;
                if other < slots {
                    if words[COMPONENT * slots + other] != own {
                        let weight = max(max(squared[heap + entry * TILE], core), reals[CORE * slots + other]);
                        let row = index[other];
                        if weight < limit || (weight == limit && row < best_row) {
                            limit = weight;
                            best_row = row;
                            target = other as u32;
                        }
                    }
                }
            }
            if target != NONE {
                lower_bound::<F>(minima, BOUND * slots + own as usize, limit);
            }
            if k > 0 {
                // A point that is not listed lies at `reach` or beyond, so only a lighter edge rules out a tie.
                let reach = squared[heap];
                floor = max(floor, min(limit, reach));
                limit = select(limit < reach, F::new(-1.0f32), limit);
            }
        }
        words[TARGET * slots + slot] = target;
        reals[FLOOR * slots + slot] = floor;
        reals[LIMIT * slots + slot] = limit;
    }
}

/// One unit searches for the exit of one point, from slot `first` up to `end`, and gives up past its component's bound.
///
/// A node is skipped if it is wholly in the asker's component, or if its box or its least core distance is too far.
#[cube(launch_unchecked)]
fn hdbscan_search_exits<F: Float, N: Size>(
    coordinates: &[Vector<F, N>],
    askers: &[F],
    boxes: &[F],
    index: &[u32],
    reals: &mut [F],
    words: &mut [u32],
    minima: &mut [Atomic<u32>],
    unfinished: &mut [Atomic<u32>],
    slots: usize,
    routes: usize,
    dimensions: usize,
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
        let (own, component) = (first_coordinate(asker, dimensions), words[COMPONENT * slots + asker]);
        let (floor, bound) = (reals[FLOOR * slots + asker], BOUND * slots + component as usize);
        let mut limit = reals[LIMIT * slots + asker];
        let mut target = words[TARGET * slots + asker];
        let mut limit_row = index[select(target == NONE, slots, target as usize)];
        let mut cursor = select(pass == 1, route.depth, words[CURSOR * slots + asker] as usize);
        let mut spent = 0usize;
        let mut turn = 0u32;
        while unfinished_at(&route, cursor) && spent < BUDGET {
            let shared = bound_at::<F>(minima, bound);
            let node = node_at(&route, cursor);
            let (row, marks) = (index[slots + node], NODES * slots + 3 * node);
            let foreign = (words[marks] != component) | (words[marks + 1] != NONE - component);
            let core = F::cast_from(f32::reinterpret(min(words[marks + 2], FAR_BITS)));
            let least = max(max(gap_to::<F>(boxes, node, askers, own, dimensions), floor), core);
            if shared < limit {
                limit = shared;
                limit_row = NONE;
                target = NONE;
            }
            let gains = foreign && row != NONE && (least < limit || (least == limit && row < limit_row));
            if !any_unit(gains, &votes, turn) {
                cursor = past(cursor);
            } else if cursor % 32 > 0 {
                cursor -= 1;
            } else {
                let tile = tile_at(&route, cursor);
                let sums = distances_to::<F, N>(coordinates, tile, askers, own, dimensions, units);
                let mut lanes = lanes_within::<F>(&sums, select(gains, limit, F::new(-1.0f32)), &mut near, units);
                let before = limit;
                while lanes != 0 {
                    let lane = lanes.trailing_zeros() as usize;
                    let slot = tile * TILE + lane;
                    // The floor is at least the asker's core distance, and at most the weight of any edge out.
                    let weight = max(max(near[lane * units + unit], floor), reals[CORE * slots + slot]);
                    let (row, other) = (index[slot], words[COMPONENT * slots + slot]);
                    if other != component && row != NONE && (weight < limit || (weight == limit && row < limit_row)) {
                        limit = weight;
                        limit_row = row;
                        target = slot as u32;
                    }
                    lanes &= lanes - 1;
                }
                if limit < before {
                    lower_bound::<F>(minima, bound, limit);
                }
                spent += turns_for_distances(dimensions) + TILE + 1;
                cursor = past(cursor);
            }
            spent += dimensions + 2;
            turn += 1;
        }
        words[CURSOR * slots + asker] = cursor as u32;
        words[TARGET * slots + asker] = target;
        reals[LIMIT * slots + asker] = limit;
        if !unfinished_at(&route, cursor) {
            reals[FLOOR * slots + asker] = max(floor, limit);
        } else if unit == 0 {
            unfinished[0].fetch_add(1u32);
        }
    }
}

impl<S: Wide> State<'_, S> {
    pub(super) fn find_exits(&mut self, lists: Option<&Heaps<S>>) -> Result<()> {
        let Self { queue, forest, ref mut reals, ref mut words, ref mut minima } = *self;
        let Forest { dimensions, ref coordinates, ref boxes, ref index, slots, routes } = *forest;
        let (each_slot, tiles, planes, float) =
            (queue.elementwise(slots), slots / TILE, minima.shape()[0], elem::<S>());
        launch!(queue, hdbscan_open_round, each_slot, &mut *words, &mut *minima, slots, planes)?;
        launch!(
            queue,
            hdbscan_mark_nodes,
            queue.elementwise(tiles),
            index,
            &*reals,
            &mut *words,
            slots,
            routes,
            float
        )?;

        // A kernel needs its buffers also where it does not read them.
        let (squared, k) = lists.map_or((boxes, 0), |lists| (&lists.squared, lists.squared.shape()[1]));
        let found = lists.map_or(index, |lists| &lists.slots);
        launch!(
            queue,
            hdbscan_consult_lists,
            each_slot,
            index,
            squared,
            found,
            &mut *reals,
            &mut *words,
            &mut *minima,
            slots,
            k,
            float
        )?;
        // SAFETY: every index comes from the trees' shapes, and a tile is read only if its node is not empty.
        walk_in_passes(queue, index.device(), 0..tiles, |grid, part, unfinished, pass| unsafe {
            launch!(
                unchecked queue, hdbscan_search_exits, grid, queue.vector_size::<S>(TILE), coordinates, coordinates,
                boxes, index, &mut *reals, &mut *words, &mut *minima, &mut *unfinished, slots, routes, dimensions,
                part.start, part.end, pass, grid.units(), float
            )
        })
    }
}
