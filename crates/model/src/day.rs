//! What became of an earlier day's units.

use serde::{Deserialize, Serialize};

/// How the units of a sort follow those of an earlier model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Day {
    /// How far the tissue has moved since, on each shank that was recognised.
    pub shifts: Vec<ShankShift>,
    /// Each unit of the sort, by ascending id.
    pub units: Vec<Identity>,
    /// The ids of all earlier days that no unit has now, ascending.
    pub absent: Vec<u32>,
}

/// How far the tissue along a shank lies above where it was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ShankShift {
    /// The shank's number.
    pub shank: u32,
    /// Depths of the earlier day, ascending.
    pub depths_um: Vec<f64>,
    /// The shift at each.
    pub shift_um: Vec<f64>,
}

/// Which earlier unit a unit is, if any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Identity {
    /// Its id.
    pub id: u32,
    /// The earlier unit that it is likeliest to be. That is its own id if it kept one.
    pub candidate: Option<u32>,
    /// The confidence that it is that unit's neuron, from 0 to 1; 0 without a candidate.
    pub confidence: f64,
}

impl Identity {
    /// The unit `id`, with its candidate and the confidence in that.
    pub fn new(id: u32, candidate: Option<u32>, confidence: f64) -> Self {
        Self { id, candidate, confidence }
    }

    /// Whether it has an earlier unit's id.
    pub fn is_kept(&self) -> bool {
        self.candidate == Some(self.id)
    }

    /// Whether it has a new id, though it may be an earlier unit.
    pub fn is_doubtful(&self) -> bool {
        self.candidate.is_some() && !self.is_kept()
    }

    /// `kept`, `doubtful` or `new`.
    pub fn as_str(&self) -> &'static str {
        match self.candidate {
            Some(_) if self.is_kept() => "kept",
            Some(_) => "doubtful",
            None => "new",
        }
    }
}
