//! The drift map: the depth of spikes over time.

use serde::Serialize;

use crate::{
    Review,
    thin::{short, spread},
    unit::Unit,
};

/// The most spikes that are drawn.
const MAPPED: usize = 80_000;

#[derive(Default, Serialize)]
pub(crate) struct DriftMap {
    /// Whether depths are those of the spikes, and not of their units.
    by_spike: bool,
    ticks: Vec<u16>,
    depths: Vec<f32>,
    amplitudes: Vec<f32>,
    /// Indices into the page's units.
    units: Vec<usize>,
}

impl DriftMap {
    /// `units` are those of the review's clusters.
    pub fn new(review: &Review, units: &[Unit]) -> Self {
        let Review { folder, clusters, clock, .. } = review;
        let mut map = Self { by_spike: folder.spike_positions.is_some(), ..Self::default() };
        for spike in spread(0..folder.sorting.times().len(), MAPPED) {
            let unit = clusters.list.partition_point(|cluster| cluster.id < folder.sorting.units()[spike]);
            let position = folder.spike_positions.as_ref().map(|all| all[spike]).or(units[unit].position);
            let amplitude = clusters.peak(folder, spike).or(units[unit].amplitude).unwrap_or(1.0);
            if let Some([_, depth]) = position.filter(|[_, depth]| depth.is_finite()) {
                map.ticks.push(clock.tick(folder.sorting.times()[spike]));
                map.depths.push((depth * 10.0).round() / 10.0);
                map.amplitudes.push(short(amplitude.abs()));
                map.units.push(unit);
            }
        }
        map
    }
}
