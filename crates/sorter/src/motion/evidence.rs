//! Whether a motion explains anything.

use rayon::prelude::*;
use spikecube_model::Motion;

use super::peaks::Peak;

/// Spikes are counted in cells of these sizes: across the shank, along it, and in the logarithm of their amplitude.
const CELL_X_UM: f32 = 12.0;
const CELL_DEPTH_UM: f64 = 4.0;
const CELL_LOG_AMPLITUDE: f32 = 0.3;

/// How scattered the peaks are in place and size once a motion is undone: the sum of the roots of the cells' counts.
///
/// The true motion puts each neuron's spikes in one place. One that lines up different neurons, because some fell silent as
/// others began, leaves a copy of each in two.
pub(super) fn scatter(peaks: &[Peak], motion: Option<&Motion>) -> f64 {
    let cell = |peak: &Peak| {
        let depth_um = f64::from(peak.depth_um);
        let still_um = depth_um - motion.map_or(0.0, |motion| motion.at(peak.time_s, depth_um));
        let across = (peak.x_um / CELL_X_UM).floor() as i32;
        let size = (peak.amplitude.abs().ln() / CELL_LOG_AMPLITUDE).floor() as i32;
        [across, size, (still_um / CELL_DEPTH_UM).floor() as i32]
    };
    let mut cells: Vec<[i32; 3]> = peaks.par_iter().map(cell).collect();
    cells.par_sort_unstable();
    cells.chunk_by(|a, b| a == b).map(|same| (same.len() as f64).sqrt()).sum()
}
