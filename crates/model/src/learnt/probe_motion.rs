//! The motion of every shank of a probe.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::require;
use crate::{Motion, Result};

/// How many large spikes lie at each depth of a shank, once its motion is undone.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DepthProfile {
    /// The depth of the first count.
    pub lowest_um: f64,
    /// The distance from one count to the next.
    pub step_um: f64,
    /// The counts, upwards.
    pub counts: Vec<f32>,
}

/// How the tissue moved along each shank. The default is no motion.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProbeMotion {
    /// The motion of each shank that moved, by its number.
    pub shanks: BTreeMap<u32, Motion>,
    /// The shanks whose traces are not moved back, so that only their templates follow the motion.
    pub uninterpolated: BTreeSet<u32>,
    /// What each shank that can be followed looks like at a displacement of 0. Another recording is registered to it.
    pub reference: BTreeMap<u32, DepthProfile>,
    /// What tells the recording and the stretch whose motion this is from any other.
    pub recording: Option<u64>,
}

impl ProbeMotion {
    /// How far the tissue at a depth of a shank has moved at a time.
    pub fn displacement_um(&self, shank: u32, time_s: f64, depth_um: f64) -> f64 {
        self.shanks.get(&shank).map_or(0.0, |motion| motion.at(time_s, depth_um))
    }

    /// Whether a shank's traces are moved back against its motion.
    pub fn is_interpolated(&self, shank: u32) -> bool {
        self.shanks.contains_key(&shank) && !self.uninterpolated.contains(&shank)
    }

    /// The least and the largest displacement, leaving out the outermost hundredth on each side.
    pub fn extent_um(&self) -> [f64; 2] {
        crate::motion::extent_um(self.shanks.values())
    }

    pub(super) fn check(&self) -> Result<()> {
        require(self.reference.values().all(|profile| profile.step_um > 0.0), "a depth profile has no step")
    }
}
