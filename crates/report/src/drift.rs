//! The drift map: the depth of spikes over time.

use serde::Serialize;
use spikecube_io::phy::Folder;

use crate::{
    clock::Clock,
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
    /// `ids` are those of `units`, in rising order.
    pub fn new(folder: &Folder, ids: &[u32], units: &[Unit], clock: &Clock) -> Self {
        let mut map = Self { by_spike: folder.spike_positions.is_some(), ..Self::default() };
        for spike in spread(0..folder.sorting.times().len(), MAPPED) {
            let unit = ids.partition_point(|&id| id < folder.sorting.units()[spike]);
            let position = folder.spike_positions.as_ref().map(|all| all[spike]).or(units[unit].position);
            let amplitude = folder.amplitudes.as_ref().map_or(1.0, |all| all[spike]) * units[unit].scale;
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
