//! How the tissue moves along a shank.

use serde::{Deserialize, Serialize};
use spikecube_base::{Error, Result, ensure};

/// How far the tissue has moved along `y`, on a grid of times and depths. A unit at `y` is seen at `y + displacement`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Motion {
    times_s: Vec<f64>,
    depths_um: Vec<f64>,
    displacement_um: Vec<f64>,
}

#[derive(Deserialize)]
struct Unchecked {
    times_s: Vec<f64>,
    depths_um: Vec<f64>,
    displacement_um: Vec<f64>,
}

impl TryFrom<Unchecked> for Motion {
    type Error = Error;

    fn try_from(stored: Unchecked) -> Result<Self> {
        Self::new(stored.times_s, stored.depths_um, stored.displacement_um)
    }
}

/// The least and the largest displacement of some motions, leaving out the outermost hundredth on each side.
pub(crate) fn extent_um<'a>(motions: impl IntoIterator<Item = &'a Motion>) -> [f64; 2] {
    let mut values: Vec<f64> = motions.into_iter().flat_map(Motion::displacement_um).copied().collect();
    values.sort_unstable_by(f64::total_cmp);
    let outer = values.len() / 100;
    values.get(outer).map_or([0.0; 2], |&least| [least, values[values.len() - 1 - outer]])
}

/// The grid points either side of `value`, and the weight of the second; the end point beyond the grid.
fn bracket(grid: &[f64], value: f64) -> (usize, usize, f64) {
    match grid.partition_point(|&point| point <= value) {
        0 => (0, 0, 0.0),
        above if above == grid.len() => (above - 1, above - 1, 0.0),
        above => (above - 1, above, (value - grid[above - 1]) / (grid[above] - grid[above - 1])),
    }
}

impl Motion {
    /// From `[time, depth]` displacements. Fails unless both axes ascend and are not empty, and the values fill them.
    pub fn new(times_s: Vec<f64>, depths_um: Vec<f64>, displacement_um: Vec<f64>) -> Result<Self> {
        let ascends = |axis: &[f64]| !axis.is_empty() && axis.is_sorted_by(|a, b| a < b);
        ensure!(ascends(&times_s) && ascends(&depths_um), "a motion's times and depths must ascend, and not be empty");
        let (times, depths, values) = (times_s.len(), depths_um.len(), displacement_um.len());
        ensure!(times * depths == values, "{values} displacements for {times} times and {depths} depths");
        let finite = [&times_s, &depths_um, &displacement_um].into_iter().flatten().all(|value| value.is_finite());
        ensure!(finite, "a motion's times, depths and displacements must be finite");
        Ok(Self { times_s, depths_um, displacement_um })
    }

    /// The times of the grid.
    pub fn times_s(&self) -> &[f64] {
        &self.times_s
    }

    /// The depths of the grid.
    pub fn depths_um(&self) -> &[f64] {
        &self.depths_um
    }

    /// `[time, depth]`.
    pub fn displacement_um(&self) -> &[f64] {
        &self.displacement_um
    }

    /// The least and the largest displacement, leaving out the outermost hundredth on each side.
    pub fn extent_um(&self) -> [f64; 2] {
        extent_um([self])
    }

    /// The displacement at any time and depth: linear between grid points, and constant beyond them.
    pub fn at(&self, time_s: f64, depth_um: f64) -> f64 {
        let ((early, late, later), (low, high, higher)) =
            (bracket(&self.times_s, time_s), bracket(&self.depths_um, depth_um));
        let at_depth = |time: usize| {
            let row = &self.displacement_um[time * self.depths_um.len()..];
            row[low] + higher * (row[high] - row[low])
        };
        at_depth(early) + later * (at_depth(late) - at_depth(early))
    }
}
