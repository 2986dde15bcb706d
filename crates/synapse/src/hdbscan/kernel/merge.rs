//! The second half of a round: each component hooks onto the one at the end of its lightest exit.
//!
//! An edge's key is too long for one atomic minimum, so a launch settles one word of it at a time.

use spikecube_core::{
    Buffer, Device, Result, Wide,
    interop::{Words, cubecl, cubecl::prelude::*, elem, launch},
};

use super::{COMPONENT, FLOOR, KEY, PARENT, State, TARGET};
use crate::knn::tree::NONE;

/// The parents that a unit follows in one launch, which makes every chain that many times shorter.
const HOPS: usize = 64;

/// The edges so far. Each is at the slot that named the component which hooked by it; other slots have rows 0 and 0.
pub(super) struct Edges<S: Wide> {
    pub rows: Buffer<u32, 2>,
    pub weights: Buffer<S, 1>,
    count: Buffer<u32, 1>,
}

impl<S: Wide> Edges<S> {
    pub fn new(device: &Device, slots: usize) -> Result<Self> {
        let (rows, weights) = (Buffer::zeros(device, [slots, 2])?, Buffer::empty(device, [slots])?);
        Ok(Self { rows, weights, count: Buffer::zeros(device, [1])? })
    }

    pub fn count(&self) -> Result<usize> {
        Ok(self.count.to_vec()?[0] as usize)
    }
}

/// One word of the key of a point's exit. `bits` is `reals`, with `width` words to a value, the lowest first.
#[cube]
fn key_word(index: &[u32], bits: &[u32], slots: usize, width: usize, slot: usize, target: u32, word: usize) -> u32 {
    let (own, other) = (index[slot], index[target as usize]);
    let weight = bits[(FLOOR * slots + slot + 1) * width - 1 - min(word, width - 1)];
    select(word < width, weight, select(word == width, min(own, other), max(own, other)))
}

/// One unit offers word `word` of one point's exit to its component, if the words before are those of the lightest.
#[cube(launch)]
fn hdbscan_offer_exits(
    index: &[u32],
    bits: &[u32],
    words: &[u32],
    minima: &mut [Atomic<u32>],
    slots: usize,
    width: usize,
    word: usize,
) {
    let slot = ABSOLUTE_POS;
    if slot < slots {
        let (target, key) = (words[TARGET * slots + slot], KEY * slots + words[COMPONENT * slots + slot] as usize);
        if target != NONE {
            let mut leads = true;
            for earlier in 0..word {
                let least = minima[key + earlier * slots].load();
                leads = leads && key_word(index, bits, slots, width, slot, target, earlier) == least;
            }
            if leads {
                minima[key + word * slots].fetch_min(key_word(index, bits, slots, width, slot, target, word));
            }
        }
    }
}

/// One unit hooks its point's component, if that point has the lightest exit: two rows name one edge, and only one of
/// its ends is in the component. Of two components that chose the same edge, the one with the lower name stays.
#[cube(launch)]
fn hdbscan_hook<F: Float>(
    index: &[u32],
    reals: &[F],
    minima: &[u32],
    words: &mut [u32],
    rows: &mut [u32],
    weights: &mut [F],
    count: &mut [Atomic<u32>],
    slots: usize,
    width: usize,
    #[define(F)] _type: ElemType,
) {
    let slot = ABSOLUTE_POS;
    if slot < slots {
        let target = words[TARGET * slots + slot];
        if target != NONE {
            let own = words[COMPONENT * slots + slot] as usize;
            let other = words[COMPONENT * slots + target as usize] as usize;
            let (low, high) = (min(index[slot], index[target as usize]), max(index[slot], index[target as usize]));
            let lows = (KEY + width) * slots;
            let chosen = minima[lows + own] == low && minima[lows + slots + own] == high;
            let mutual = minima[lows + other] == low && minima[lows + slots + other] == high;
            if chosen && (!mutual || own > other) {
                words[PARENT * slots + own] = other as u32;
                rows[2 * own] = low;
                rows[2 * own + 1] = high;
                weights[own] = reals[FLOOR * slots + slot];
                count[0].fetch_add(1u32);
            }
        }
    }
}

/// One unit moves one slot's parent towards the root. Whatever it reads meanwhile, old or new, is an ancestor.
#[cube(launch)]
fn hdbscan_follow_parents(words: &mut [Atomic<u32>], slots: usize) {
    if ABSOLUTE_POS < slots {
        let mut ancestor = words[PARENT * slots + ABSOLUTE_POS].load();
        for _ in 0..HOPS {
            let next = words[PARENT * slots + ancestor as usize].load();
            if next == ancestor {
                break;
            }
            ancestor = next;
        }
        words[PARENT * slots + ABSOLUTE_POS].store(ancestor);
    }
}

impl<S: Wide> State<'_, S> {
    /// `largest` is the most points of a set, and so the longest that a chain of hooks can be.
    pub(super) fn merge(&mut self, edges: &mut Edges<S>, largest: usize) -> Result<()> {
        let Self { queue, forest, ref reals, ref mut words, ref mut minima } = *self;
        let (index, slots, width) = (&forest.index, forest.slots, size_of::<S>() / 4);
        let (grid, Edges { rows, weights, count }) = (queue.elementwise(slots), edges);
        for word in 0..width + 2 {
            launch!(queue, hdbscan_offer_exits, grid, index, Words(reals), &*words, &mut *minima, slots, width, word)?;
        }
        let float = elem::<S>();
        launch!(
            queue,
            hdbscan_hook,
            grid,
            index,
            reals,
            &*minima,
            &mut *words,
            rows,
            weights,
            count,
            slots,
            width,
            float
        )?;
        (0..=largest.ilog(HOPS)).try_for_each(|_| launch!(queue, hdbscan_follow_parents, grid, &mut *words, slots))
    }
}
