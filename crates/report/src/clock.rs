//! The page's time axis.

use std::ops::Range;

use serde::Serialize;
use spikecube_model::Sorting;

/// The samples that were sorted. The page gives an event's time in ticks, 10,000 to the whole.
#[derive(Clone, Serialize)]
pub(crate) struct Clock {
    first: u64,
    end: u64,
    rate: f64,
}

impl Clock {
    /// The stretch `sorted`, widened to hold every spike.
    pub fn new(sorting: &Sorting, sorted: Range<u64>) -> Self {
        let times = sorting.times();
        let first = times.first().map_or(sorted.start, |&time| time.min(sorted.start));
        let end = times.last().map_or(sorted.end, |&time| time.saturating_add(1).max(sorted.end));
        Self { first, end: end.max(first), rate: sorting.sample_rate() }
    }

    pub fn span(&self) -> Range<u64> {
        self.first..self.end
    }

    pub fn contains(&self, time: u64) -> bool {
        (self.first..self.end).contains(&time)
    }

    /// `time` must not be before the first sample.
    pub fn tick(&self, time: u64) -> u16 {
        ((time - self.first) as f64 / (self.end - self.first) as f64 * 1e4) as u16
    }
}
