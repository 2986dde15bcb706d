//! The nearest neighbours of a tile of askers, on the host.

use std::collections::BinaryHeap;

use spikecube_core::Wide;

use super::{
    tree::{Lanes, NONE, TILE, Tree},
    walk::{Limits, Search, lanes, mask, walk},
};

/// A neighbour as one integer, which orders by squared distance and then by row with no branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Found(u128);

impl Found {
    pub fn new<S: Wide>(squared: S, row: u32, slot: u32) -> Self {
        Self(u128::from(squared.as_f64().to_bits()) << 64 | u128::from(row) << 32 | u128::from(slot))
    }

    pub fn squared<S: Wide>(self) -> S {
        S::of(f64::from_bits((self.0 >> 64) as u64))
    }

    pub fn row(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn slot(self) -> u32 {
        self.0 as u32
    }
}

struct Nearest<'a, S> {
    tree: &'a Tree<S>,
    k: usize,
    limits: Limits<S>,
    heaps: Vec<BinaryHeap<Found>>,
}

impl<S: Wide> Search<S> for Nearest<'_, S> {
    #[inline(always)]
    fn askers_for(&self, node: usize, gaps: &Lanes<S>) -> u32 {
        let row = self.tree.lowest_rows[node];
        mask(|lane| self.limits.beaten_by(lane, gaps[lane], row))
    }

    #[inline(always)]
    fn meet(&mut self, asker: usize, tile: usize, squared: &Lanes<S>) {
        let limit = self.limits.squared[asker];
        for lane in lanes(mask(|lane| squared[lane] <= limit)) {
            let slot = tile * TILE + lane;
            let row = self.tree.rows[slot];
            if row == NONE || !self.limits.beaten_by(asker, squared[lane], row) {
                continue;
            }
            let (heap, found) = (&mut self.heaps[asker], Found::new(squared[lane], row, slot as u32));
            if heap.len() < self.k {
                heap.push(found);
            } else if let Some(mut farthest) = heap.peek_mut() {
                *farthest = found;
            }
            if let Some(farthest) = heap.peek().filter(|_| heap.len() == self.k) {
                (self.limits.squared[asker], self.limits.rows[asker]) = (farthest.squared(), farthest.row());
            }
        }
    }
}

/// For each point in one tile of `askers`, its `k` nearest in `tree`, or all if there are fewer.
pub(crate) fn nearest<S: Wide>(tree: &Tree<S>, askers: &Tree<S>, tile: usize, k: usize) -> Vec<BinaryHeap<Found>> {
    let count = askers.points_in(tile);
    let heaps = (0..count).map(|_| BinaryHeap::with_capacity(k)).collect();
    let mut search = Nearest { tree, k, limits: Limits::open(count), heaps };
    walk(tree, askers.tile(tile), &mut search);
    search.heaps
}
