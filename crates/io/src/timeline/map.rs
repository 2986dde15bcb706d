//! From the seconds of one clock to those of another.

use serde::{Deserialize, Serialize};

/// One instant, on two clocks.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pair {
    pub own_s: f64,
    pub common_s: f64,
}

impl Pair {
    pub fn offset_s(self) -> f64 {
        self.common_s - self.own_s
    }
}

/// What a map was made from.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Basis {
    /// Nothing says when the file began, so it follows the one before.
    Joined,
    /// The stream's own count of samples.
    Counted,
    /// That count, in an acquisition that was started anew, whose own start is known only roughly.
    Restarted,
    SyncEdges,
    Timestamps,
    /// The files of one trigger begin together, within some milliseconds.
    FileStart,
}

impl Basis {
    pub fn words(self) -> &'static str {
        match self {
            Self::Joined => "no start time",
            Self::Counted => "sample count",
            Self::Restarted => "sample count after a restart",
            Self::SyncEdges => "sync edges",
            Self::Timestamps => "synchronised timestamps",
            Self::FileStart => "file start only",
        }
    }
}

/// Linear between its pairs, and at their overall rate beyond them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClockMap {
    /// At least one, rising on both clocks.
    pub pairs: Vec<Pair>,
    pub basis: Basis,
}

impl ClockMap {
    pub fn shifted(offset_s: f64, basis: Basis) -> Self {
        Self { pairs: vec![Pair { own_s: 0.0, common_s: offset_s }], basis }
    }

    pub fn common_s(&self, own_s: f64) -> f64 {
        self.convert(own_s, |pair| pair.own_s, |pair| pair.common_s)
    }

    pub fn own_s(&self, common_s: f64) -> f64 {
        self.convert(common_s, |pair| pair.common_s, |pair| pair.own_s)
    }

    fn convert(&self, seconds: f64, from: fn(&Pair) -> f64, to: fn(&Pair) -> f64) -> f64 {
        let pairs = &self.pairs;
        let last = pairs.len() - 1;
        let after = pairs.partition_point(|pair| from(pair) <= seconds);
        let [early, late] =
            if (1..=last).contains(&after) { [after - 1, after] } else { [0, last] }.map(|at| &pairs[at]);
        let slope = if last == 0 { 1.0 } else { (to(late) - to(early)) / (from(late) - from(early)) };
        let nearest = &pairs[after.saturating_sub(1)];
        to(nearest) + slope * (seconds - from(nearest))
    }
}
