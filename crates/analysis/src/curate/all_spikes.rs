//! The spikes of many trains, in the order of time.

use rayon::prelude::*;

/// About this many spikes are in a period.
const IN_A_PERIOD: u64 = 8;
/// A thread orders this many periods at a time, within its cache.
const PERIODS: u64 = 4096;

#[derive(Clone, Copy, Default)]
struct Spike {
    time: u64,
    train: u32,
}

/// The spikes of `PERIODS` periods, by period.
struct Slab {
    spikes: Vec<Spike>,
    /// Where each period starts, and the last one ends.
    starts: Vec<usize>,
}

impl Slab {
    fn new(trains: &[Vec<u64>], slab: u64, period_bits: u32) -> Self {
        let period = |time: u64| ((time >> period_bits) % PERIODS) as usize;
        let first_of = |train: &[u64], slab: u64| train.partition_point(|time| (time >> period_bits) / PERIODS < slab);
        let parts: Vec<&[u64]> = trains.iter().map(|own| &own[first_of(own, slab)..first_of(own, slab + 1)]).collect();
        let mut starts = vec![0; PERIODS as usize + 1];
        parts.iter().copied().flatten().for_each(|&time| starts[period(time)] += 1);
        for at in 1..starts.len() {
            starts[at] += starts[at - 1];
        }
        // Each is now its period's end, and moves back to its start.
        let mut spikes = vec![Spike::default(); starts[PERIODS as usize]];
        for (part, train) in parts.into_iter().zip(0..) {
            for &time in part {
                starts[period(time)] -= 1;
                spikes[starts[period(time)]] = Spike { time, train };
            }
        }
        Self { spikes, starts }
    }
}

/// Finds the spikes around a time with no search, whose every step would miss the cache.
pub(super) struct AllSpikes {
    slabs: Vec<Slab>,
    /// A period has this power of 2 samples.
    period_bits: u32,
    trains: usize,
}

impl AllSpikes {
    /// Of ascending trains.
    pub fn new(trains: &[Vec<u64>]) -> Self {
        let count: usize = trains.iter().map(Vec::len).sum();
        let last = trains.iter().filter_map(|train| train.last()).max().copied().unwrap_or(0);
        let period_bits = (last / (count as u64 / IN_A_PERIOD + 1)).max(1).ilog2();
        let slabs = (0..=(last >> period_bits) / PERIODS).into_par_iter();
        Self {
            slabs: slabs.map(|slab| Slab::new(trains, slab, period_bits)).collect(),
            period_bits,
            trains: trains.len(),
        }
    }

    /// Runs of spikes that hold all those within `gap` of a time.
    fn around(&self, time: u64, gap: u64) -> impl Iterator<Item = &[Spike]> {
        let first = time.saturating_sub(gap) >> self.period_bits;
        let last = time.saturating_add(gap) >> self.period_bits;
        (first / PERIODS..=last / PERIODS).map_while(move |index| {
            let slab = self.slabs.get(index as usize)?;
            let from = first.saturating_sub(index * PERIODS) as usize;
            let to = (last - index * PERIODS).min(PERIODS - 1) as usize + 1;
            Some(&slab.spikes[slab.starts[from]..slab.starts[to]])
        })
    }

    /// For each train, whether it is one of `some`.
    pub fn marking(&self, some: &[usize]) -> Vec<bool> {
        let mut marked = vec![false; self.trains];
        some.iter().for_each(|&train| marked[train] = true);
        marked
    }

    /// Whether a spike of a `marked` train is within `gap` of a time.
    pub fn any_near(&self, time: u64, gap: u64, marked: &[bool]) -> bool {
        let is_near = |spike: &Spike| marked[spike.train as usize] && spike.time.abs_diff(time) <= gap;
        self.around(time, gap).any(|run| run.iter().any(is_near))
    }

    /// For each train, its pairs with the spikes `own` that are at most `gap` apart.
    pub fn close_to(&self, own: &[u64], gap: u64) -> Vec<u64> {
        let mut runs = Vec::with_capacity(own.len());
        // All are looked up before any is read, so that their cache misses overlap.
        for &time in own {
            self.around(time, gap).for_each(|run| runs.push((time, run)));
        }
        let mut pairs = vec![0; self.trains];
        for (time, run) in runs {
            run.iter().for_each(|spike| pairs[spike.train as usize] += u64::from(spike.time.abs_diff(time) <= gap));
        }
        pairs
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::merge::count_pairs;

    #[test]
    fn close_pairs_are_counted_however_the_spikes_are_spread() {
        let steady = |period: u64| (0..300).map(|spike| spike * period).collect::<Vec<u64>>();
        let bouts = (0..400).map(|spike| spike / 100 * 1_000_000_007 + spike % 100 * 13).collect();
        let many = (0..100_000).map(|spike| spike * 3).collect();
        for trains in [
            vec![many, steady(997)],
            vec![steady(7), steady(91), Vec::new()],
            vec![steady(50), bouts],
            vec![vec![0], vec![0]],
        ] {
            let all = AllSpikes::new(&trains);
            for own in &trains {
                let pairs = |other: &Vec<u64>| count_pairs(own, other, -90..=90).unwrap();
                assert_eq!(all.close_to(own, 90), trains.iter().map(pairs).collect::<Vec<_>>());
            }
        }
    }
}
