//! The time from the arrival of each spike's peak to its report, in constant memory.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// Delays are counted in bins that are each this much longer than the last, from the shortest to about a minute.
const RATIO: f64 = 1.01;
const SHORTEST_MS: f64 = 0.1;
const BINS: usize = 1_340;

pub struct Histogram(Vec<u64>);

impl Default for Histogram {
    fn default() -> Self {
        Self(vec![0; BINS])
    }
}

impl Histogram {
    pub fn add(&mut self, delay: Duration) {
        let bin = (delay.as_secs_f64() * 1e3 / SHORTEST_MS).log(RATIO).round() as usize;
        self.0[bin.min(BINS - 1)] += 1;
    }

    /// The delay that `share` of them do not pass, in ms; `None` of none.
    pub fn quantile_ms(&self, share: f64) -> Option<f64> {
        let wanted = (share * self.0.iter().sum::<u64>() as f64).ceil().max(1.0) as u64;
        let mut seen = 0;
        let bin = self.0.iter().position(|count| {
            seen += count;
            seen >= wanted
        })?;
        Some(SHORTEST_MS * RATIO.powi(bin as i32))
    }
}

struct Block {
    /// The frame after its last.
    end: u64,
    at: Instant,
}

/// When the latest frames arrived.
pub struct Arrivals {
    blocks: VecDeque<Block>,
    /// No spike is reported later than this many frames after its peak.
    reach: u64,
}

impl Arrivals {
    pub fn new(reach: u64) -> Self {
        Self { blocks: VecDeque::new(), reach }
    }

    /// Notes the frames up to `end`, and forgets those whose spikes were all reported before them.
    pub fn add(&mut self, end: u64, at: Instant) {
        let last = self.blocks.back().map_or(0, |block| block.end);
        while self.blocks.pop_front_if(|block| block.end + self.reach < last).is_some() {}
        self.blocks.push_back(Block { end, at });
    }

    pub fn of(&self, sample: u64) -> Option<Instant> {
        self.blocks.get(self.blocks.partition_point(|block| block.end <= sample)).map(|block| block.at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_within_a_hundredth() {
        let mut delays = Histogram::default();
        assert_eq!(delays.quantile_ms(0.5), None);
        (0..=1_000).for_each(|step| delays.add(Duration::from_micros(10 * step)));
        for (share, ms) in [(0.5, 5.0), (0.99, 9.9)] {
            assert!((delays.quantile_ms(share).unwrap() / ms - 1.0).abs() < 0.01);
        }
    }
}
