//! Core distances and Borůvka's rounds on a device, for many sets at once.
//!
//! A component is named by one of its slots. In a round, each point finds its *exit*, its lightest edge out of its
//! component, or that another point's is lighter; each component then hooks onto the one at the end of its lightest.
//!
//! The state is kept in *planes* of one value a slot, several to a buffer, as WebGPU binds only eight buffers.

mod exits;
mod merge;

use spikecube_core::{
    Buffer, Device, Error, Result, Wide,
    interop::{Queue, cubecl, cubecl::prelude::*, elem, launch},
};

use super::{LONGEST_LIST, Link, Spanning};
use crate::knn::{
    cursor::first_coordinate,
    forest::Forest,
    kernel::{Heaps, nearest, runs},
    tree::{NONE, TILE, Tree},
};

// The planes of `reals`, all squared.
/// The core distance.
const CORE: usize = 0;
/// No exit of the point is lighter, now or later. After a search it is the weight of the edge to `TARGET`, if any.
const FLOOR: usize = 1;
/// What a search must beat; negative for a point that does not search.
const LIMIT: usize = 2;

// The planes of `words`.
const COMPONENT: usize = 0;
/// The slot at the end of the exit, or `NONE`.
const TARGET: usize = 1;
const CURSOR: usize = 2;
/// What the slot has hooked onto. Between rounds it is the component.
const PARENT: usize = 3;
/// Three minima for each node: of its components, of their complements, and of its core distances as bits of an `f32`.
const NODES: usize = 4;

// The planes of `minima`, which hold a value for each component.
/// The lightest weight seen of an edge out, rounded up to an `f32`. It only spares work, so timing changes no result.
const BOUND: usize = 0;
/// The first of the words that order the lightest exit: its weight in one or two, its lower row and its higher.
const KEY: usize = 1;

/// The slots of the sets that run together. More would fill no GPU better, and take more memory.
const BATCH_SLOTS: usize = 1 << 21;

struct State<'a, S: Wide> {
    queue: &'a Queue,
    forest: &'a Forest<S>,
    reals: Buffer<S, 2>,
    words: Buffer<u32, 2>,
    minima: Buffer<u32, 2>,
}

/// One unit reads one point's core distance from its heap of `min_samples + 1`, and makes it a component of its own.
#[cube(launch)]
fn hdbscan_start<F: Float>(
    squared: &[F],
    cores: &mut [F],
    reals: &mut [F],
    words: &mut [u32],
    slots: usize,
    k: usize,
    first: usize,
    end: usize,
    #[define(F)] _type: ElemType,
) {
    let slot = first + ABSOLUTE_POS;
    if slot < end {
        // The top is the extra entry. As in scikit-learn, the point itself is one of the others.
        let heap = first_coordinate(ABSOLUTE_POS, k);
        let core = max(squared[heap + TILE], squared[heap + min(2usize, k - 1) * TILE]);
        cores[slot] = core;
        reals[CORE * slots + slot] = core;
        reals[FLOOR * slots + slot] = core;
        words[TARGET * slots + slot] = NONE;
        words[PARENT * slots + slot] = slot as u32;
    }
}

/// How many of the first `trees`, which ascend in dimensions, run together: at least one.
fn batch<S: Wide>(device: &Device, trees: &[Tree<S>]) -> usize {
    let bytes = device.limits().buffer_bytes.min(512 << 20) as usize;
    let mut slots = 0;
    let fits = |tree: &&Tree<S>| {
        slots += tree.rows.len();
        // Every set is filled up to the last one's dimensions. No buffer of planes is wider than eight.
        let row = tree.dimensions.max(8);
        slots <= BATCH_SLOTS.min(bytes / (row * size_of::<S>())) && row <= 2 * trees[0].dimensions.max(8)
    };
    trees.iter().take_while(fits).count().max(1)
}

/// The spanning trees of sets that ascend in dimensions, with at least `samples` points each.
pub(super) fn span<S: Wide>(
    queue: &Queue,
    device: &Device,
    trees: &[Tree<S>],
    samples: usize,
) -> Result<Vec<Spanning<S>>> {
    let mut spans = Vec::with_capacity(trees.len());
    while spans.len() < trees.len() {
        let rest = &trees[spans.len()..];
        spans.extend(span_batch(queue, device, &rest[..batch(device, rest)], samples)?);
    }
    Ok(spans)
}

fn span_batch<S: Wide>(queue: &Queue, device: &Device, trees: &[Tree<S>], samples: usize) -> Result<Vec<Spanning<S>>> {
    let forest = &Forest::new(device, trees, None)?;
    let slots = forest.slots;
    let mut state = State {
        queue,
        forest,
        reals: Buffer::empty(device, [LIMIT + 1, slots])?,
        words: Buffer::empty(device, [NODES + 1, slots])?,
        minima: Buffer::empty(device, [KEY + size_of::<S>() / 4 + 2, slots])?,
    };
    let (cores, lists) = state.core_distances(samples + 1)?;

    let mut edges = merge::Edges::new(device, slots)?;
    let wanted: usize = trees.iter().map(|tree| tree.len - 1).sum();
    let largest = trees.iter().map(|tree| tree.len).max().unwrap_or(1);
    // Each round at least halves the components of every set.
    for _ in 0..=largest.ilog2() {
        state.find_exits(lists.as_ref())?;
        state.merge(&mut edges, largest)?;
        if edges.count()? == wanted {
            return edges.download(trees, &cores.to_vec()?);
        }
    }
    Err(Error::Device(format!("{device} gave no spanning tree, so its arithmetic is at fault: use another device")))
}

impl<S: Wide> State<'_, S> {
    /// Each slot's core distance, and its `k` nearest if such lists are short and all fit in memory at once.
    fn core_distances(&mut self, k: usize) -> Result<(Buffer<S, 1>, Option<Heaps<S>>)> {
        let Self { queue, forest, .. } = *self;
        let (points, slots) = (&forest.coordinates, forest.slots);
        let (mut cores, mut lists) = (Buffer::empty(points.device(), [slots])?, None);
        for tiles in runs(points, k) {
            let (first, end) = (tiles.start * TILE, tiles.end * TILE);
            let heaps = nearest(queue, forest, points, tiles, k)?;
            let (grid, reals, words) = (queue.elementwise(end - first), &mut self.reals, &mut self.words);
            let float = elem::<S>();
            launch!(queue, hdbscan_start, grid, &heaps.squared, &mut cores, reals, words, slots, k, first, end, float)?;
            lists = (end - first == slots && k <= LONGEST_LIST).then_some(heaps);
        }
        Ok((cores, lists))
    }
}

impl<S: Wide> merge::Edges<S> {
    fn download(&self, trees: &[Tree<S>], cores: &[S]) -> Result<Vec<Spanning<S>>> {
        let (rows, weights) = (self.rows.to_vec()?, self.weights.to_vec()?);
        let mut first = 0;
        let spanning = |tree: &Tree<S>| {
            let slots = first..first + tree.len;
            first += tree.rows.len();
            let link = |slot: usize| Link { weight: weights[slot], rows: [rows[2 * slot], rows[2 * slot + 1]] };
            let mut links = Vec::with_capacity(tree.len);
            links.extend(slots.clone().map(link).filter(|link| link.rows != [0, 0]));
            Spanning { cores: cores[slots].to_vec(), links }
        };
        Ok(trees.iter().map(spanning).collect())
    }
}
