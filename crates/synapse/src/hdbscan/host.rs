//! Core distances and Borůvka's rounds on the host.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;
use spikecube_core::Wide;

use super::{LONGEST_LIST, Link, Spanning};
use crate::knn::{
    host::nearest,
    tree::{Lanes, NONE, SERIAL, TILE, Tree, greater},
    walk::{Limits, Search, lanes, mask, walk},
};

/// What is known of a point's lightest edge out of its component.
#[derive(Clone, Copy)]
struct Exit<S> {
    /// No such edge is lighter. Components only grow, so this holds in all later rounds.
    floor: S,
    /// The slot at the end of that edge, whose weight is then `floor`; `NONE` if it is not known.
    target: u32,
    /// Whether a listed neighbour may still be in another component.
    listed: bool,
}

/// Each slot's `min_samples + 1` nearest, as (squared distance, slot), the farthest first; or none if they are long.
struct Lists<S> {
    entries: Vec<(S, u32)>,
    len: usize,
}

/// The lightest weight yet seen of an edge out of a component. It only spares work, so timing changes no result.
struct Bound(AtomicU64);

impl Bound {
    fn get<S: Wide>(&self) -> S {
        S::of(f64::from_bits(self.0.load(Relaxed)))
    }

    fn lower<S: Wide>(&self, weight: S) {
        if weight < self.get() {
            self.0.fetch_min(weight.as_f64().to_bits(), Relaxed);
        }
    }
}

/// What the searches of one round share.
struct Round<'a, S> {
    tree: &'a Tree<S>,
    cores: &'a [S],
    least_cores: &'a [S],
    /// Each slot's component, numbered from 0.
    components: &'a [u32],
    /// The one component under each node, or `NONE`.
    owners: Vec<u32>,
    bounds: Vec<Bound>,
}

/// The spanning tree of a set with at least `samples` points.
pub(super) fn span<S: Wide>(tree: &Tree<S>, samples: usize) -> Spanning<S> {
    let (cores, lists) = core_distances(tree, samples);
    let least_cores = tree.fold(&cores, S::max_value(), S::min);
    let exit = |&floor| Exit { floor, target: NONE, listed: lists.len > 0 };
    let mut exits: Vec<_> = cores[..tree.len].iter().map(exit).collect();
    let mut components: Vec<u32> = (0..tree.rows.len() as u32).collect();
    let mut links = Vec::with_capacity(tree.len - 1);
    while links.len() + 1 < tree.len {
        let count = tree.len - links.len();
        let round = Round {
            tree,
            cores: &cores,
            least_cores: &least_cores,
            components: &components,
            owners: tree.fold(&components, NONE, |a, b| if a == b { a } else { NONE }),
            bounds: (0..count).map(|_| Bound(S::max_value().as_f64().to_bits().into())).collect(),
        };
        let slots = exits.par_iter_mut().enumerate().with_min_len(SERIAL);
        slots.for_each(|(slot, exit)| round.consult_list(slot, exit, &lists));
        let asks = |(slot, exit): &(usize, &mut Exit<S>)| exit.target == NONE && exit.floor <= round.bound(*slot).get();
        let mut askers: Vec<_> = exits.iter_mut().enumerate().filter(asks).collect();
        askers.par_chunks_mut(TILE).for_each(|askers| round.search(askers));
        merge(tree, &exits, &mut components[..tree.len], &mut links);
    }
    Spanning { cores, links }
}

fn core_distances<S: Wide>(tree: &Tree<S>, samples: usize) -> (Vec<S>, Lists<S>) {
    let len = if samples < LONGEST_LIST.min(tree.len) { samples + 1 } else { 0 };
    let mut cores = vec![S::max_value(); tree.rows.len()];
    let mut entries = vec![(S::zero(), NONE); tree.rows.len() * len.max(1)];
    let tiles = cores.par_chunks_mut(TILE).zip(entries.par_chunks_mut(TILE * len.max(1))).enumerate();
    tiles.for_each(|(tile, (cores, entries))| {
        for (lane, mut heap) in nearest(tree, tree, tile, samples.max(len)).into_iter().enumerate() {
            if len > 0 {
                let list = entries[lane * len..].iter_mut();
                list.zip(heap.as_slice()).for_each(|(entry, found)| *entry = (found.squared(), found.slot()));
                heap.pop();
            }
            // As in scikit-learn, the point itself is one of the `samples`.
            cores[lane] = heap.as_slice()[0].squared();
        }
    });
    (cores, Lists { entries, len })
}

impl<S: Wide> Round<'_, S> {
    fn bound(&self, slot: usize) -> &Bound {
        &self.bounds[self.components[slot] as usize]
    }

    /// Settles a point's exit with no search, if last round's still leads out or its list proves one the lightest.
    fn consult_list(&self, slot: usize, exit: &mut Exit<S>, lists: &Lists<S>) {
        let leads_out = |other: u32| self.components[other as usize] != self.components[slot];
        if exit.target != NONE && leads_out(exit.target) {
            return self.bound(slot).lower(exit.floor);
        }
        exit.target = NONE;
        if !exit.listed {
            return;
        }
        let list = &lists.entries[slot * lists.len..][..lists.len];
        let mut best = (S::max_value(), NONE, NONE);
        for &(squared, other) in list.iter().filter(|entry| leads_out(entry.1)) {
            let weight = greater(greater(squared, self.cores[slot]), self.cores[other as usize]);
            let edge = (weight, self.tree.rows[other as usize], other);
            best = if edge < best { edge } else { best };
        }
        let (reach, (weight, _, target)) = (list[0].0, best);
        self.bound(slot).lower(weight);
        // A point that is not listed lies at `reach` or beyond, so only a strictly lighter edge rules out a tie.
        *exit = match weight < reach {
            true => Exit { floor: weight, target, listed: true },
            false => Exit { floor: greater(exit.floor, reach), target: NONE, listed: target != NONE },
        };
    }

    /// Finds the exit of each of a tile of askers, or that it is heavier than another of its component.
    fn search(&self, askers: &mut [(usize, &mut Exit<S>)]) {
        let mut coordinates = vec![[S::zero(); TILE]; self.tree.dimensions];
        let (floors, components, targets) = ([S::zero(); TILE], [NONE; TILE], [NONE; TILE]);
        let mut search = ExitSearch { round: self, limits: Limits::open(askers.len()), floors, components, targets };
        for (lane, (slot, exit)) in askers.iter().enumerate() {
            for (to, from) in coordinates.iter_mut().zip(self.tree.tile(slot / TILE)) {
                to[lane] = from[slot % TILE];
            }
            (search.floors[lane], search.components[lane]) = (exit.floor, self.components[*slot]);
            search.limits.squared[lane] = self.bound(*slot).get();
        }
        walk(self.tree, &coordinates, &mut search);
        for (lane, (_, exit)) in askers.iter_mut().enumerate() {
            (exit.floor, exit.target) = (greater(exit.floor, search.limits.squared[lane]), search.targets[lane]);
        }
    }
}

struct ExitSearch<'a, S> {
    round: &'a Round<'a, S>,
    limits: Limits<S>,
    floors: Lanes<S>,
    components: Lanes<u32>,
    targets: Lanes<u32>,
}

impl<S: Wide> Search<S> for ExitSearch<'_, S> {
    #[inline(always)]
    fn askers_for(&self, node: usize, gaps: &Lanes<S>) -> u32 {
        let (owner, core) = (self.round.owners[node], self.round.least_cores[node]);
        let row = self.round.tree.lowest_rows[node];
        mask(|lane| {
            let least = greater(greater(gaps[lane], self.floors[lane]), core);
            (self.components[lane] != owner) & self.limits.beaten_by(lane, least, row)
        })
    }

    #[inline(always)]
    fn meet(&mut self, asker: usize, tile: usize, squared: &Lanes<S>) {
        let (round, own, floor) = (self.round, self.components[asker], self.floors[asker]);
        let bound = &round.bounds[own as usize];
        let shared = bound.get();
        if shared < self.limits.squared[asker] {
            (self.limits.squared[asker], self.limits.rows[asker], self.targets[asker]) = (shared, NONE, NONE);
        }
        let (cores, components) = (&round.cores[tile * TILE..][..TILE], &round.components[tile * TILE..][..TILE]);
        let limit = self.limits.squared[asker];
        for lane in lanes(mask(|lane| (greater(squared[lane], cores[lane]) <= limit) & (components[lane] != own))) {
            // The floor is at least the asker's core distance, and at most the weight of any edge out.
            let (weight, slot) = (greater(greater(squared[lane], cores[lane]), floor), tile * TILE + lane);
            let row = round.tree.rows[slot];
            if row != NONE && self.limits.beaten_by(asker, weight, row) {
                (self.limits.squared[asker], self.limits.rows[asker], self.targets[asker]) = (weight, row, slot as u32);
                bound.lower(weight);
            }
        }
    }
}

/// Adds each component's lightest exit to `links`, and numbers the joined components from 0.
fn merge<S: Wide>(tree: &Tree<S>, exits: &[Exit<S>], components: &mut [u32], links: &mut Vec<Link<S>>) {
    let count = tree.len - links.len();
    let mut lightest = vec![(Link { weight: S::infinity(), rows: [NONE; 2] }, NONE); count];
    for (slot, exit) in exits.iter().enumerate().filter(|(_, exit)| exit.target != NONE) {
        let best = &mut lightest[components[slot] as usize];
        if exit.floor <= best.0.weight {
            let (own, other) = (tree.rows[slot], tree.rows[exit.target as usize]);
            let link = Link { weight: exit.floor, rows: [own.min(other), own.max(other)] };
            if link < best.0 {
                *best = (link, components[exit.target as usize]);
            }
        }
    }
    // Of two components that chose the same edge, the lower is a root; every other hooks onto the one that it chose.
    let (mut numbers, mut roots) = (vec![NONE; count], 0);
    for (component, &(link, other)) in lightest.iter().enumerate() {
        if lightest[other as usize].1 as usize == component && component < other as usize {
            (numbers[component], roots) = (roots, roots + 1);
        } else {
            links.push(link);
        }
    }
    let mut chain = Vec::new();
    for mut component in 0..count {
        while numbers[component] == NONE {
            chain.push(component);
            component = lightest[component].1 as usize;
        }
        let number = numbers[component];
        chain.drain(..).for_each(|hooked| numbers[hooked] = number);
    }
    components.iter_mut().for_each(|component| *component = numbers[*component as usize]);
}
