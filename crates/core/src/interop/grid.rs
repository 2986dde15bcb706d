//! Launch geometry from a device's limits.

use cubecl::prelude::{CubeCount, CubeDim};

use super::Queue;
use crate::Element;

/// The units in a cube of an elementwise launch on a GPU.
const UNITS: usize = 256;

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
    fn fold(cubes: usize, units: usize, axis: usize) -> Self {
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

impl Queue {
    fn fold(&self, cubes: usize, units: usize) -> Grid {
        Grid::fold(cubes, units, self.client.properties().hardware.max_cube_count.0 as usize)
    }

    /// At least `len` independent units, numbered by `ABSOLUTE_POS`. They use no barrier and no shared memory.
    pub fn elementwise(&self, len: usize) -> Grid {
        let units = self.limits.cpu_cores.unwrap_or(self.limits.cube_units.min(UNITS));
        self.fold(len.div_ceil(units), units)
    }

    /// One cube for each of `tiles`, numbered by `CUBE_POS`, whose units work together.
    ///
    /// It has `units` of them, or [`Limits::cube_units`](crate::Limits) if that is less, and so as few as one: units
    /// share out a tile with `range_stepped(UNIT_POS, .., CUBE_DIM)`.
    pub fn tiles(&self, tiles: usize, units: usize) -> Grid {
        self.fold(tiles, units.clamp(1, self.limits.cube_units))
    }

    /// [`Queue::tiles`] over `[channel, sample]`, each tile `span` samples of one channel, with the tiles per channel.
    ///
    /// Cube `c` has channel `c / per_channel`, from sample `c % per_channel * span`.
    pub fn channel_tiles(&self, [channels, samples]: [usize; 2], span: usize, units: usize) -> (Grid, usize) {
        let per_channel = samples.div_ceil(span.max(1));
        (self.tiles(channels * per_channel, units), per_channel)
    }

    /// The size of the widest vector of `T` that pays and divides `len`: 1, 2 or 4.
    pub fn vector_size<T: Element>(&self, len: usize) -> usize {
        let widest = self.limits.vector_bytes / size_of::<T>();
        [4, 2].into_iter().find(|&size| size <= widest && len.is_multiple_of(size)).unwrap_or(1)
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
