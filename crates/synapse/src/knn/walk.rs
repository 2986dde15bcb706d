//! The host's walk of a tree, for a tile of askers at once.
//!
//! A box is measured against all askers in vector lanes, and an asker against all points of a tile. Both sums run over
//! the axes in order, unfused, so that rounding never puts a box farther than a point inside it.

use multiversion::multiversion;
use spikecube_core::Wide;

use super::tree::{Lanes, NONE, TILE, Tree, greater};

/// What each asker must beat: a squared distance and, at a tie, a row. A negative distance asks for nothing.
pub(crate) struct Limits<S> {
    pub squared: Lanes<S>,
    pub rows: Lanes<u32>,
}

impl<S: Wide> Limits<S> {
    /// The first `askers` take anything.
    pub fn open(askers: usize) -> Self {
        let squared = std::array::from_fn(|lane| if lane < askers { S::max_value() } else { -S::one() });
        Self { squared, rows: [NONE; TILE] }
    }

    #[inline(always)]
    pub fn beaten_by(&self, lane: usize, squared: S, row: u32) -> bool {
        (squared < self.squared[lane]) | (squared == self.squared[lane]) & (row < self.rows[lane])
    }
}

/// A search that steers a walk.
pub(crate) trait Search<S> {
    /// The askers, as a mask, that could gain from a node whose box lies at these squared distances.
    fn askers_for(&self, node: usize, gaps: &Lanes<S>) -> u32;
    /// Gives one asker its squared distances to the points of a tile.
    fn meet(&mut self, asker: usize, tile: usize, squared: &Lanes<S>);
}

/// The lanes for which `test` holds, as bits.
#[inline(always)]
pub(crate) fn mask(test: impl Fn(usize) -> bool) -> u32 {
    let mut mask = 0;
    for lane in 0..TILE {
        mask |= u32::from(test(lane)) << lane;
    }
    mask
}

/// The lanes of a mask, ascending.
#[inline(always)]
pub(crate) fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % TILE);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

#[inline(always)]
fn gaps_to<S: Wide>(bounds: &[[S; 2]], askers: &[Lanes<S>]) -> Lanes<S> {
    let mut sums = [S::zero(); TILE];
    for (&[low, high], axis) in bounds.iter().zip(askers) {
        for lane in 0..TILE {
            let gap = greater(greater(low - axis[lane], axis[lane] - high), S::zero());
            sums[lane] += gap * gap;
        }
    }
    sums
}

#[inline(always)]
fn distances_to<S: Wide>(tile: &[Lanes<S>], askers: &[Lanes<S>], asker: usize) -> Lanes<S> {
    let mut sums = [S::zero(); TILE];
    for (axis, own) in tile.iter().zip(askers) {
        for lane in 0..TILE {
            let step = axis[lane] - own[asker];
            sums[lane] += step * step;
        }
    }
    sums
}

/// Shows `search` every tile that one of `askers` (`[dimension]`) could gain from, the nearer child of a node first.
#[multiversion(targets("x86_64+avx2+fma+bmi1"))]
pub(crate) fn walk<S: Wide, T: Search<S>>(tree: &Tree<S>, askers: &[Lanes<S>], search: &mut T) {
    let leaves = tree.leaves();
    let mut stack = Vec::with_capacity(leaves.ilog2() as usize + 2);
    stack.push((1, [S::zero(); TILE]));
    while let Some((node, gaps)) = stack.pop() {
        let asking = search.askers_for(node, &gaps);
        if asking == 0 {
            continue;
        }
        if let Some(tile) = node.checked_sub(leaves) {
            for asker in lanes(asking) {
                search.meet(asker, tile, &distances_to(tree.tile(tile), askers, asker));
            }
        } else if tree.lowest_rows[2 * node + 1] == NONE {
            stack.push((2 * node, gaps));
        } else {
            let left = (2 * node, gaps_to(tree.bounds(2 * node), askers));
            let right = (2 * node + 1, gaps_to(tree.bounds(2 * node + 1), askers));
            let nearer = |a: &Lanes<S>, b: &Lanes<S>| (mask(|lane| a[lane] < b[lane]) & asking).count_ones();
            let right_first = nearer(&right.1, &left.1) > nearer(&left.1, &right.1);
            stack.extend(if right_first { [left, right] } else { [right, left] });
        }
    }
}
