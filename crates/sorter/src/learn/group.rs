//! The spikes of one template or channel, with their features.

use rayon::prelude::*;

/// The spikes of one template or channel that are kept for splitting. More add time and little else.
const MOST_SPIKES: usize = 3000;
/// Spikes whose features differ by less than this each are copies: noise alone would part them by 1.
const COPY: f32 = 0.01;
/// Features wait until there are this many, and then go to their groups on all threads.
const WAITING_VALUES: usize = 16 << 20;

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

/// Groups that are filled a chunk at a time.
pub(super) struct Gathering {
    groups: Vec<Group>,
    dimensions: usize,
    /// The features of the latest chunks; and for each group, the chunk and row of each spike that still lacks its own.
    waiting: Vec<Vec<f32>>,
    rows: Vec<Vec<(usize, usize)>>,
}

impl Gathering {
    pub fn new(groups: usize, dimensions: usize) -> Self {
        Self { groups: vec![Group::default(); groups], dimensions, waiting: Vec::new(), rows: vec![Vec::new(); groups] }
    }

    /// Adds spikes, each with its group, and their `[spike, dimension]` features.
    pub fn add(&mut self, spikes: Vec<(usize, Spike)>, features: Vec<f32>) {
        for (row, (group, spike)) in spikes.into_iter().enumerate() {
            if self.groups[group].spikes.len() < MOST_SPIKES {
                self.groups[group].spikes.push(spike);
                self.rows[group].push((self.waiting.len(), row));
            }
        }
        self.waiting.push(features);
        if self.waiting.iter().map(Vec::len).sum::<usize>() > WAITING_VALUES {
            self.hand_out();
        }
    }

    fn hand_out(&mut self) {
        let Self { groups, dimensions, waiting, rows } = self;
        groups.par_iter_mut().zip(rows).for_each(|(group, rows)| {
            for (chunk, row) in rows.drain(..) {
                group.features.extend_from_slice(&waiting[chunk][row * *dimensions..][..*dimensions]);
            }
        });
        waiting.clear();
    }

    pub fn finish(mut self) -> Vec<Group> {
        self.hand_out();
        self.groups
    }
}
