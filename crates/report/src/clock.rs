//! The page's time axis.

use serde::Serialize;
use spikecube_model::{Sorting, record::Record};

/// The samples that were sorted. The page gives an event's time in ticks, 10,000 to the whole.
#[derive(Serialize)]
pub(crate) struct Clock {
    first: u64,
    end: u64,
    rate: f64,
}

impl Clock {
    /// The stretch that the record names, widened to hold every spike.
    pub fn new(sorting: &Sorting, record: Option<&Record>) -> Self {
        let sorted = record.map_or(0..0, |record| record.recording.start_sample..record.recording.end_sample);
        let times = sorting.times();
        let first = times.first().map_or(sorted.start, |&time| time.min(sorted.start));
        let end = times.last().map_or(sorted.end, |&time| time.saturating_add(1).max(sorted.end));
        Self { first, end: end.max(first), rate: sorting.sample_rate() }
    }

    pub fn contains(&self, time: u64) -> bool {
        (self.first..self.end).contains(&time)
    }

    /// `time` must not be before the first sample.
    pub fn tick(&self, time: u64) -> u16 {
        ((time - self.first) as f64 / (self.end - self.first) as f64 * 1e4) as u16
    }
}
