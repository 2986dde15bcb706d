//! Which templates or clusters are near each other.

use spikecube_model::{Probe, UnitTemplate};

/// Some things on a probe, each at a channel, in the order of their depths.
pub struct Places<'a> {
    probe: &'a Probe,
    channels: Vec<usize>,
    /// Each one's depth and index.
    by_depth: Vec<(f64, usize)>,
}

impl<'a> Places<'a> {
    /// From each one's channel. One on a channel that the probe lacks is near nothing.
    pub fn new(probe: &'a Probe, channels: impl IntoIterator<Item = usize>) -> Self {
        let channels: Vec<usize> = channels.into_iter().collect();
        let depth = |(index, &channel): (usize, &usize)| Some((probe.positions().get(channel)?[1], index));
        let mut by_depth: Vec<(f64, usize)> = channels.iter().enumerate().filter_map(depth).collect();
        by_depth.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self { probe, channels, by_depth }
    }

    pub(super) fn of_templates(probe: &'a Probe, templates: &[UnitTemplate]) -> Self {
        Self::new(probe, templates.iter().map(UnitTemplate::main_channel))
    }

    /// The ascending indices of those within `um` of one, itself included.
    pub fn near(&self, index: usize, um: f64) -> Vec<usize> {
        let Some(&channel) = self.channels.get(index) else { return Vec::new() };
        let Some(&[_, depth]) = self.probe.positions().get(channel) else { return Vec::new() };
        let first = self.by_depth.partition_point(|&(other, _)| depth - other > um);
        let level = self.by_depth[first..].iter().take_while(|&&(other, _)| other - depth <= um);
        let mut near: Vec<usize> = level.map(|&(_, other)| other).collect();
        near.retain(|&other| self.probe.distance(channel, self.channels[other]) <= um);
        near.sort_unstable();
        near
    }
}
