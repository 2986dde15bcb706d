//! Sum each tile, scan the sums, scan each tile: separate launches, so that no cube waits for another.

use cubecl::prelude::*;

use crate::{
    Buffer, Result,
    interop::{Queue, cube_exclusive_sum, cube_sum, launch},
};

/// The values of one cube.
const TILE: usize = 2048;

/// The sum of the `run` values from `first` on; those past `len` count as 0.
#[cube]
fn run_sum(values: &[u32], first: usize, len: usize, #[comptime] run: usize) -> u32 {
    let mut sum = 0u32;
    for at in first..first + run {
        if at < len {
            sum += values[at];
        }
    }
    sum
}

/// One cube sums one tile.
#[cube(launch)]
fn scan_tile_sums(values: &[u32], totals: &mut [u32], len: usize, tiles: usize, #[comptime] units: usize) {
    let run = comptime![TILE / units];
    let mut scratch = Shared::new_slice(units);
    let sum = cube_sum::<u32>(run_sum(values, ABSOLUTE_POS * run, len, run), &mut scratch, units);
    if UNIT_POS == 0 && CUBE_POS < tiles {
        totals[CUBE_POS] = sum;
    }
}

/// One cube scans one tile, from `starts[tile]`, or from 0 if it is the first. Position `len` gets the total.
#[cube(launch)]
fn scan_tiles(values: &[u32], starts: &[u32], sums: &mut [u32], len: usize, #[comptime] units: usize) {
    let run = comptime![TILE / units];
    let first = ABSOLUTE_POS * run;
    let mut scratch = Shared::new_slice(units);
    let mut sum = cube_exclusive_sum(run_sum(values, first, len, run), &mut scratch, units);
    if CUBE_POS > 0 && first <= len {
        sum += starts[CUBE_POS];
    }
    for at in first..first + run {
        if at <= len {
            sums[at] = sum;
        }
        if at < len {
            sum += values[at];
        }
    }
}

pub(super) fn scan(queue: &Queue, values: &Buffer<u32, 1>, sums: &mut Buffer<u32, 1>) -> Result<()> {
    let (len, tiles) = (values.len(), sums.len().div_ceil(TILE));
    let grid = queue.tiles(tiles, 256);
    if tiles == 1 {
        return launch!(queue, scan_tiles, grid, values, values, sums, len, grid.units());
    }
    let mut totals = Buffer::<u32, 1>::empty(values.device(), [tiles])?;
    launch!(queue, scan_tile_sums, grid, values, &mut totals, len, tiles, grid.units())?;
    let starts = super::exclusive_scan(&totals)?;
    launch!(queue, scan_tiles, grid, values, &starts, sums, len, grid.units())
}
