//! Points in k-d order: tiles of neighbours in space, under a binary tree of bounding boxes.

use rayon::prelude::*;
use spikecube_core::{Real, Wide};

use super::Points;

/// The points of a tile: the bits of a mask, and the lanes of a plane.
pub(crate) const TILE: usize = 32;
/// No row, slot or component.
pub(crate) const NONE: u32 = u32::MAX;
/// The points that choose the axis of a split.
const SAMPLE: usize = 64;
/// Fewer points than this are not worth another thread.
pub(crate) const SERIAL: usize = 2048;

/// One value for each point of a tile.
pub(crate) type Lanes<T> = [T; TILE];

/// A point's *slot* is its place in this order. Every tile but the last is full.
///
/// Node 1 is the root, node `n` has the children `2n` and `2n + 1`, and tile `t` is node `leaves + t`. The leaves are
/// a power of two, so the last nodes of a level can be empty.
pub(crate) struct Tree<S> {
    pub len: usize,
    pub dimensions: usize,
    /// What the coordinates were multiplied by.
    pub scale: f64,
    /// `[tile, dimension]`. Spare lanes repeat the tile's first point.
    pub coordinates: Vec<Lanes<S>>,
    /// The caller's row in each slot, and `NONE` in the spare ones.
    pub rows: Vec<u32>,
    /// `[node, dimension]`: the least and the greatest coordinate.
    pub boxes: Vec<[S; 2]>,
    /// The lowest row under each node, which lets a search skip ties; `NONE` if it is empty.
    pub lowest_rows: Vec<u32>,
}

impl<S: Wide> Tree<S> {
    /// Orders `points`, of which there is at least one.
    pub fn new<F: Real<Sum = S>>(points: Points<F>, scale: f64) -> Self {
        let (len, dimensions) = (points.len(), points.dimensions());
        let mut order: Vec<u64> = (0..len as u64).collect();
        split(&points, scale, &mut order);
        let mut rows: Vec<u32> = order.into_iter().map(|entry| entry as u32).collect();

        let mut coordinates = vec![[S::zero(); TILE]; len.div_ceil(TILE) * dimensions];
        let tiles = coordinates.par_chunks_mut(dimensions).zip(rows.par_chunks(TILE));
        tiles.with_min_len(SERIAL / TILE).for_each(|(tile, rows)| {
            for lane in 0..TILE {
                let point = points.row(*rows.get(lane).unwrap_or(&rows[0]) as usize);
                tile.iter_mut().zip(point).for_each(|(axis, value)| axis[lane] = S::of(value.as_f64() * scale));
            }
        });
        rows.resize(len.next_multiple_of(TILE), NONE);

        let mut tree = Self { len, dimensions, scale, coordinates, rows, boxes: Vec::new(), lowest_rows: Vec::new() };
        tree.lowest_rows = tree.fold(&tree.rows, NONE, u32::min);
        tree.boxes = tree.bounding_boxes();
        tree
    }

    pub fn tiles(&self) -> usize {
        self.rows.len() / TILE
    }

    pub fn leaves(&self) -> usize {
        self.tiles().next_power_of_two()
    }

    pub fn points_in(&self, tile: usize) -> usize {
        TILE.min(self.len - tile * TILE)
    }

    pub fn tile(&self, tile: usize) -> &[Lanes<S>] {
        &self.coordinates[tile * self.dimensions..][..self.dimensions]
    }

    pub fn bounds(&self, node: usize) -> &[[S; 2]] {
        &self.boxes[node * self.dimensions..][..self.dimensions]
    }

    /// The caller's distance for a squared one between scaled points.
    pub fn distance(&self, squared: S) -> f64 {
        squared.as_f64().sqrt() / self.scale
    }

    /// For each node, the values of its slots joined; `empty` for a node that has none.
    pub fn fold<T: Copy>(&self, slots: &[T], empty: T, join: impl Fn(T, T) -> T) -> Vec<T> {
        let leaves = self.leaves();
        let mut nodes = vec![None; 2 * leaves];
        for (node, tile) in nodes[leaves..].iter_mut().zip(slots[..self.len].chunks(TILE)) {
            *node = tile.iter().copied().reduce(&join);
        }
        for node in (1..leaves).rev() {
            nodes[node] = nodes[2 * node].into_iter().chain(nodes[2 * node + 1]).reduce(&join);
        }
        nodes.into_iter().map(|node| node.unwrap_or(empty)).collect()
    }

    /// A tile near the first point of `tile`, which may be another tree's.
    pub fn tile_near(&self, tile: &[Lanes<S>]) -> usize {
        let gap = |node: usize| -> S {
            let gaps = self.bounds(node).iter().zip(tile).map(|(&[low, high], at)| (low - at[0]).max(at[0] - high));
            gaps.map(|gap| gap.max(S::zero()).powi(2)).sum()
        };
        let mut node = 1;
        while node < self.leaves() {
            node *= 2;
            node += usize::from(self.lowest_rows[node + 1] != NONE && gap(node + 1) < gap(node));
        }
        node - self.leaves()
    }

    fn bounding_boxes(&self) -> Vec<[S; 2]> {
        let (leaves, dimensions) = (self.leaves(), self.dimensions);
        let join = |a: [S; 2], b: [S; 2]| [lesser(a[0], b[0]), greater(a[1], b[1])];
        let mut boxes = vec![[S::zero(); 2]; 2 * leaves * dimensions];
        let tiles = boxes[leaves * dimensions..].par_iter_mut().zip(&self.coordinates).with_min_len(SERIAL);
        tiles.for_each(|(range, lanes)| *range = lanes.iter().map(|&value| [value; 2]).fold([lanes[0]; 2], join));
        for node in (1..leaves).rev() {
            let (left, right) = (2 * node, 2 * node + usize::from(self.lowest_rows[2 * node + 1] != NONE));
            for axis in 0..dimensions {
                boxes[node * dimensions + axis] =
                    join(boxes[left * dimensions + axis], boxes[right * dimensions + axis]);
            }
        }
        boxes
    }
}

/// The smaller of two numbers, in one instruction: `min` also looks for NaN.
#[inline(always)]
pub(crate) fn lesser<S: PartialOrd>(a: S, b: S) -> S {
    if a < b { a } else { b }
}

/// As [`lesser`], the larger.
#[inline(always)]
pub(crate) fn greater<S: PartialOrd>(a: S, b: S) -> S {
    if a > b { a } else { b }
}

/// Puts `order`, whose low halves are rows, in k-d order: a power of two of tiles goes left at each split.
fn split<F: Real>(points: &Points<F>, scale: f64, order: &mut [u64]) {
    if order.len() <= TILE {
        return;
    }
    let (axis, centre) = widest_axis(points, scale, order);
    // A key is measured from the centre, so that 32 bits tell points apart far from the origin. Ties go by row.
    let key = |entry: &mut u64| {
        let row = *entry as u32;
        let bits = ((points.row(row as usize)[axis].as_f64() * scale - centre) as f32).to_bits();
        let ascending = if bits >> 31 == 0 { bits | 1 << 31 } else { !bits };
        *entry = u64::from(ascending) << 32 | u64::from(row);
    };
    let (middle, serial) = (order.len().next_power_of_two() / 2, order.len() <= SERIAL);
    if serial {
        order.iter_mut().for_each(key);
    } else {
        order.par_iter_mut().with_min_len(8 * SERIAL).for_each(key);
    }
    order.select_nth_unstable(middle);
    let (left, right) = order.split_at_mut(middle);
    if serial {
        split(points, scale, left);
        split(points, scale, right);
    } else {
        rayon::join(|| split(points, scale, left), || split(points, scale, right));
    }
}

/// The axis along which a sample of the rows varies most, and one of their scaled coordinates on it.
fn widest_axis<F: Real>(points: &Points<F>, scale: f64, order: &[u64]) -> (usize, f64) {
    let sample = order.iter().step_by(order.len().div_ceil(SAMPLE)).map(|&entry| points.row(entry as u32 as usize));
    let (origin, count) = (points.row(order[0] as u32 as usize), sample.len() as f64);
    let mut moments = vec![[0.0; 2]; points.dimensions()];
    for point in sample {
        for (([sum, squares], value), origin) in moments.iter_mut().zip(point).zip(origin) {
            let offset = value.as_f64() * scale - origin.as_f64() * scale;
            *sum += offset;
            *squares += offset * offset;
        }
    }
    let spread = |axis: usize| moments[axis][1] - moments[axis][0].powi(2) / count;
    let axis = (1..moments.len()).fold(0, |best, axis| if spread(axis) > spread(best) { axis } else { best });
    (axis, origin[axis].as_f64() * scale)
}
