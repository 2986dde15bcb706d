//! Where the channels are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The position and shank of each neural channel, in the order of [`SourceInfo::channels`](crate::SourceInfo).
///
/// Channels on different shanks are never neighbours, even where their coordinates overlap.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Probe {
    positions: Vec<[f64; 2]>,
    shanks: Vec<u32>,
}

#[derive(Deserialize)]
struct Unchecked {
    positions: Vec<[f64; 2]>,
    shanks: Vec<u32>,
}

impl TryFrom<Unchecked> for Probe {
    type Error = Error;

    fn try_from(stored: Unchecked) -> Result<Self> {
        Self::with_shanks(stored.positions, stored.shanks)
    }
}

impl Probe {
    /// A probe of one shank, from `[x, y]` in µm; `y` runs along the shank.
    ///
    /// Fails on no channels or a position that is not finite.
    pub fn new(positions: Vec<[f64; 2]>) -> Result<Self> {
        let shanks = vec![0; positions.len()];
        Self::with_shanks(positions, shanks)
    }

    /// A probe with a shank number for each channel. Fails as [`Probe::new`] does, and on lists of unequal length.
    pub fn with_shanks(positions: Vec<[f64; 2]>, shanks: Vec<u32>) -> Result<Self> {
        if positions.is_empty() {
            return Err(Error::invalid("the probe has no channels: give it at least one"));
        }
        if positions.len() != shanks.len() {
            let (positions, shanks) = (positions.len(), shanks.len());
            return Err(Error::invalid(format!(
                "the probe has {positions} positions but {shanks} shank numbers: give one of each for every channel"
            )));
        }
        if let Some(channel) = positions.iter().position(|p| !p.iter().all(|v| v.is_finite())) {
            return Err(Error::invalid(format!(
                "the position of probe channel {channel} is {:?}: give finite coordinates in µm",
                positions[channel]
            )));
        }
        Ok(Self { positions, shanks })
    }

    /// The number of channels, at least 1.
    pub fn channels(&self) -> usize {
        self.positions.len()
    }

    /// `[x, y]` of each channel, in µm.
    pub fn positions(&self) -> &[[f64; 2]] {
        &self.positions
    }

    /// The shank of each channel.
    pub fn shanks(&self) -> &[u32] {
        &self.shanks
    }

    /// The distance between two channels in µm; infinite across shanks or for a channel that the probe lacks.
    pub fn distance(&self, a: usize, b: usize) -> f64 {
        match (self.positions.get(a), self.positions.get(b)) {
            (Some(p), Some(q)) if self.shanks[a] == self.shanks[b] => (p[0] - q[0]).hypot(p[1] - q[1]),
            _ => f64::INFINITY,
        }
    }

    /// The channels of each shank, by its number.
    pub fn channels_by_shank(&self) -> BTreeMap<u32, Vec<usize>> {
        let mut shanks = BTreeMap::<u32, Vec<usize>>::new();
        for (channel, &shank) in self.shanks.iter().enumerate() {
            shanks.entry(shank).or_default().push(channel);
        }
        shanks
    }

    /// The probe of these channels alone, in the order given. Fails on none, or on one that the probe lacks.
    pub fn select(&self, channels: &[usize]) -> Result<Self> {
        if let Some(channel) = channels.iter().find(|&&c| c >= self.channels()) {
            return Err(Error::invalid(format!("the probe has channels 0 to {}, not {channel}", self.channels() - 1)));
        }
        Self::with_shanks(
            channels.iter().map(|&c| self.positions[c]).collect(),
            channels.iter().map(|&c| self.shanks[c]).collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shanks_are_infinitely_far_apart() {
        let probe = Probe::with_shanks(vec![[0.0, 0.0], [3.0, 4.0], [0.0, 0.0]], vec![0, 0, 1]).unwrap();
        assert_eq!(probe.distance(0, 1), 5.0);
        assert_eq!(probe.distance(0, 2), f64::INFINITY);
        assert_eq!(probe.select(&[2, 1]).unwrap().shanks(), [1, 0]);
    }

    #[test]
    fn a_bad_position_is_named() {
        let error = Probe::new(vec![[0.0, 0.0], [f64::NAN, 1.0]]).unwrap_err();
        assert!(error.to_string().contains("channel 1"), "{error}");
    }
}
