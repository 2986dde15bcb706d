//! A kernel's walk of a tree, with no stack.
//!
//! A cube is a tile of askers, one to a unit, and visits every node that one of them could gain from. Step `s` of the
//! walk is the tile `home ^ s`: first the askers' own, then its sibling, then their cousins. A *cursor* is a step and
//! a level, `32 * step + level`, and names the node of `2^level` tiles that starts at that step. One less is that
//! node's first child.
//!
//! A box and a point are measured by the same fused sum over the axes, so rounding never puts a box farther than a
//! point inside it.

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

use super::{forest::ROUTE, tree::TILE};

/// Beyond every squared distance between scaled points.
pub(crate) const FAR: f32 = 1e38;
/// A launch stops its walk after this many turns of a unit's loops, counted together. With one more step at the most
/// dimensions, that is still under the 65,535 at which the software Vulkan driver stops them.
pub(crate) const BUDGET: usize = 50_000;

/// The axes of a tile that go through shared memory together.
const STAGED: usize = 16;

/// Where a tile of askers searches.
#[derive(CubeType, Clone, Copy)]
pub(crate) struct Route {
    pub first_tile: usize,
    pub first_node: usize,
    pub depth: usize,
    pub home: usize,
    pub askers: usize,
}

#[cube]
pub(crate) fn route_of(index: &[u32], routes: usize, tile: usize) -> Route {
    let at = routes + tile * ROUTE;
    Route {
        first_tile: index[at] as usize,
        first_node: index[at + 1] as usize,
        depth: index[at + 2] as usize,
        home: index[at + 3] as usize,
        askers: index[at + 4] as usize,
    }
}

#[cube]
pub(crate) fn unfinished_at(route: &Route, cursor: usize) -> bool {
    (cursor / 32) >> route.depth == 0
}

#[cube]
pub(crate) fn node_at(route: &Route, cursor: usize) -> usize {
    route.first_node + (((1usize << route.depth) + (route.home ^ (cursor / 32))) >> (cursor % 32))
}

/// The tile at a cursor of level 0.
#[cube]
pub(crate) fn tile_at(route: &Route, cursor: usize) -> usize {
    route.first_tile + (route.home ^ (cursor / 32))
}

/// The largest node that starts where this one ends.
#[cube]
pub(crate) fn past(cursor: usize) -> usize {
    let step = cursor / 32 + (1usize << (cursor % 32));
    step * 32 + (step as u32).trailing_zeros() as usize
}

/// Where the first coordinate of `slot` is; the others follow a tile apart.
#[cube]
pub(crate) fn first_coordinate(slot: usize, dimensions: usize) -> usize {
    slot / TILE * dimensions * TILE + slot % TILE
}

/// The squared distance from the asker whose coordinates start at `own` to the box of `node`.
#[cube]
pub(crate) fn gap_to<F: Float>(boxes: &[F], node: usize, askers: &[F], own: usize, dimensions: usize) -> F {
    let mut sum = F::new(0.0f32);
    for axis in 0..dimensions {
        let (value, at) = (askers[own + axis * TILE], (node * dimensions + axis) * 2);
        let gap = value - min(max(value, boxes[at]), boxes[at + 1]);
        sum = fma(gap, gap, sum);
    }
    sum
}

/// Adds the squared steps from `value` to one coordinate of each point of a tile, which start at `points[first]`.
#[cube]
fn add_axis<F: Float, N: Size>(sums: &mut Array<F>, value: F, points: &[Vector<F, N>], first: usize) {
    let size = N::value();
    #[unroll]
    for part in 0..comptime![TILE / size] {
        let others = points[first + part];
        #[unroll]
        for lane in 0..size {
            let step = value - others.extract(lane);
            let at = comptime![part * size + lane];
            sums[at] = fma(step, step, sums[at]);
        }
    }
}

/// The squared distances from that asker to the points of `tile`. The whole cube calls it.
///
/// A full cube fetches the tile into shared memory, so that it waits for device memory once for many axes.
#[cube]
pub(crate) fn distances_to<F: Float, N: Size>(
    coordinates: &[Vector<F, N>],
    tile: usize,
    askers: &[F],
    own: usize,
    dimensions: usize,
    #[comptime] units: usize,
) -> Array<F> {
    let size = N::value();
    let mut sums = Array::<F>::new(TILE);
    #[unroll]
    for lane in 0..TILE {
        sums[lane] = F::new(0.0f32);
    }
    let parts = comptime![TILE / size];
    if comptime![units == TILE] {
        let mut stage = Shared::<[Vector<F, N>]>::new_slice(comptime![STAGED * parts]);
        for from in range_stepped(0usize, dimensions, STAGED) {
            let (axes, first) = (min(STAGED, dimensions - from), (tile * dimensions + from) * parts);
            sync_cube();
            #[unroll]
            for turn in 0..comptime![STAGED / size] {
                let at = turn * TILE + UNIT_POS as usize;
                stage[at] = coordinates[first + min(at, axes * parts - 1)];
            }
            sync_cube();
            for axis in 0..axes {
                add_axis::<F, N>(&mut sums, askers[own + (from + axis) * TILE], &stage, axis * parts);
            }
        }
    } else {
        for axis in 0..dimensions {
            add_axis::<F, N>(&mut sums, askers[own + axis * TILE], coordinates, (tile * dimensions + axis) * parts);
        }
    }
    sums
}

/// The most turns of the loops in [`distances_to`], each loop's last test included.
#[cube]
pub(crate) fn turns_for_distances(dimensions: usize) -> usize {
    dimensions + 2 * (dimensions / STAGED) + 3
}

/// The lanes of `sums` up to `limit`, as bits. The values go to shared memory, as `near[lane, unit]`, so that a unit
/// can loop over just those: registers cannot be indexed at run time.
#[cube]
pub(crate) fn lanes_within<F: Float>(sums: &Array<F>, limit: F, near: &mut [F], #[comptime] units: usize) -> u32 {
    let mut lanes = 0u32;
    #[unroll]
    for lane in 0..TILE {
        let sum = sums[lane];
        near[comptime![lane * units] + UNIT_POS as usize] = sum;
        lanes |= u32::cast_from(sum <= limit) << comptime![lane as u32];
    }
    lanes
}

/// Whether any unit says yes. The whole cube calls it with each `turn` from 0 up, on two words of shared memory.
///
/// Turns take the words in alternation, so one barrier is enough.
#[cube]
pub(crate) fn any_unit(yes: bool, votes: &[Atomic<u32>], turn: u32) -> bool {
    if turn == 0 {
        votes[0].store(0u32);
        votes[1].store(0u32);
        sync_cube();
    }
    let at = (turn % 2) as usize;
    if yes {
        votes[at].store(turn + 1);
    }
    sync_cube();
    votes[at].load() == turn + 1
}
