//! The geometry of a launch.

use cubecl::prelude::{CubeCount, CubeDim};

/// The cubes and units of one launch.
///
/// Cubes have one axis of units, and are folded over a second axis where one does not hold them all. So a kernel finds
/// its place from `ABSOLUTE_POS` or `CUBE_POS` alone, and must check it: a few surplus cubes can run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Grid {
    cubes: [u32; 2],
    units: u32,
}

impl Grid {
    pub(super) fn fold(cubes: usize, units: usize, axis: usize) -> Self {
        let rows = cubes.div_ceil(axis).max(1);
        Self { cubes: [cubes.div_ceil(rows) as u32, rows as u32], units: units as u32 }
    }

    /// The units in each cube.
    pub fn units(&self) -> usize {
        self.units as usize
    }

    /// Whether there is nothing to run.
    pub fn is_empty(&self) -> bool {
        self.cubes[0] == 0
    }

    /// CubeCL's count of cubes.
    pub fn count(&self) -> CubeCount {
        CubeCount::Static(self.cubes[0], self.cubes[1], 1)
    }

    /// CubeCL's shape of a cube.
    pub fn dim(&self) -> CubeDim {
        CubeDim::new_1d(self.units)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_covers_every_cube_with_few_to_spare() {
        for cubes in [0, 1, 65_535, 65_536, 90_000, 16_000_001] {
            let [x, y] = Grid::fold(cubes, 256, 65_535).cubes.map(|axis| axis as usize);
            assert!(x <= 65_535 && (cubes..cubes + y).contains(&(x * y)), "{cubes} cubes as {x} by {y}");
        }
    }
}
