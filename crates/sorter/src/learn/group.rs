//! The spikes of one template or channel, with their features.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

/// The spikes of one channel that are kept for splitting, and those of one template, which are of fewer neurons. More add
/// time and little else.
const MOST_SPIKES: usize = 3000;
const MOST_MATCHED: usize = 1500;
/// Spikes whose features differ by less than this each are copies: noise alone would part them by 1.
const COPY: f32 = 0.01;

#[derive(Clone, Copy)]
pub(super) struct Spike {
    pub frame: u64,
    pub bin: usize,
    /// 0 for a spike that no template matched.
    pub amplitude: f32,
}

/// Spikes on one neighbourhood.
#[derive(Clone, Default)]
pub(super) struct Group {
    pub spikes: Vec<Spike>,
    /// `[spike, component, neighbour]`, of the residual.
    pub features: Vec<f32>,
    /// The copies that were removed.
    pub copies: usize,
}

impl Group {
    pub fn add(&mut self, spike: Spike, features: &[f32]) {
        if self.spikes.len() < MOST_SPIKES {
            self.spikes.push(spike);
            self.features.extend_from_slice(features);
        }
    }

    /// Keeps one of each set of copies. In a recording that repeats itself every spike would be a cluster of its own, and
    /// matching them all would not end.
    pub fn remove_copies(&mut self, dimensions: usize) {
        let features = |spike: usize| &self.features[spike * dimensions..][..dimensions];
        let mut order: Vec<usize> = (0..self.spikes.len()).collect();
        order.sort_by(|&a, &b| features(a)[0].total_cmp(&features(b)[0]));
        let mut is_copy = vec![false; order.len()];
        for (at, &spike) in order.iter().enumerate() {
            let mut near =
                order[..at].iter().rev().take_while(|&&other| features(spike)[0] - features(other)[0] < COPY);
            is_copy[spike] =
                near.any(|&other| features(spike).iter().zip(features(other)).all(|(a, b)| (a - b).abs() < COPY));
        }
        if is_copy.contains(&true) {
            let mut kept = Self { copies: is_copy.iter().filter(|&&is_copy| is_copy).count(), ..Self::default() };
            (0..order.len())
                .filter(|&spike| !is_copy[spike])
                .for_each(|spike| kept.add(self.spikes[spike], features(spike)));
            *self = kept;
        }
    }
}

/// A group whose features still lie among those of their chunks.
#[derive(Default)]
pub(super) struct Scattered {
    spikes: Vec<Spike>,
    /// Each spike's chunk, and its row there.
    rows: Vec<(Arc<Vec<f32>>, usize)>,
}

impl Scattered {
    pub fn len(&self) -> usize {
        self.spikes.len()
    }

    /// The group, without its copies.
    pub fn gathered(self, dimensions: usize) -> Group {
        let mut features = Vec::with_capacity(self.rows.len() * dimensions);
        for (chunk, row) in &self.rows {
            features.extend_from_slice(&chunk[row * dimensions..][..dimensions]);
        }
        let mut group = Group { spikes: self.spikes, features, copies: 0 };
        group.remove_copies(dimensions);
        group
    }
}

/// Which groups have all their spikes, for the workers that are ahead: they need no features for those.
pub(super) struct Full(Vec<AtomicBool>);

impl Full {
    pub fn new(groups: usize) -> Self {
        Self((0..groups).map(|_| AtomicBool::new(false)).collect())
    }

    pub fn has(&self, group: usize) -> bool {
        self.0[group].load(Ordering::Relaxed)
    }
}

/// Groups that are filled a chunk at a time.
pub(super) struct Gathering<'a> {
    groups: Vec<Scattered>,
    full: &'a Full,
    /// This many come first, and are of templates.
    known: usize,
}

impl<'a> Gathering<'a> {
    pub fn new(full: &'a Full, known: usize) -> Self {
        Self { groups: full.0.iter().map(|_| Scattered::default()).collect(), full, known }
    }

    /// Adds spikes, each with its group, and their `[spike, dimension]` features. Gives the groups that this fills.
    pub fn add(&mut self, spikes: Vec<(usize, Spike)>, features: Vec<f32>) -> Vec<(usize, Scattered)> {
        let features = Arc::new(features);
        let mut filled = Vec::new();
        for (row, (index, spike)) in spikes.into_iter().enumerate() {
            if self.full.has(index) {
                continue;
            }
            let group = &mut self.groups[index];
            group.spikes.push(spike);
            group.rows.push((features.clone(), row));
            if group.len() == if index < self.known { MOST_MATCHED } else { MOST_SPIKES } {
                self.full.0[index].store(true, Ordering::Relaxed);
                filled.push((index, std::mem::take(group)));
            }
        }
        filled
    }

    /// The groups that have spikes and were not filled, the largest first.
    pub fn rest(self) -> Vec<(usize, Scattered)> {
        let mut rest: Vec<_> = self.groups.into_iter().enumerate().filter(|(_, group)| group.len() > 0).collect();
        rest.sort_by_key(|(_, group)| std::cmp::Reverse(group.len()));
        rest
    }
}
