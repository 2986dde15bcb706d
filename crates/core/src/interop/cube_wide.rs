//! Pieces of kernels that a whole cube runs together.
//!
//! Every unit of the cube must make the call, outside any branch that units disagree on. `units` is the size of the
//! cube, a power of two, and `scratch` is shared memory of at least that length, free again when the call returns.

// The macro's generated twins of these functions have no docs.
#![allow(missing_docs)]

use cubecl::prelude::*;

/// The sum of every unit's `value`, to every unit. The order of additions depends on `units` alone.
#[cube]
pub fn cube_sum<T: Numeric>(value: T, scratch: &mut [T], #[comptime] units: usize) -> T {
    let unit = UNIT_POS as usize;
    scratch[unit] = value;
    sync_cube();
    #[unroll]
    for level in 0..comptime![units.ilog2() as usize] {
        let half = comptime![units >> (level + 1)];
        if unit < half {
            let other = scratch[unit + half];
            scratch[unit] += other;
        }
        sync_cube();
    }
    let sum = scratch[0];
    sync_cube();
    sum
}

/// The sum of `value` over the units before this one.
#[cube]
pub fn cube_exclusive_sum(value: u32, scratch: &mut [u32], #[comptime] units: usize) -> u32 {
    let unit = UNIT_POS as usize;
    let mut sum = value;
    #[unroll]
    for level in 0..comptime![units.ilog2() as usize] {
        let step = comptime![1usize << level];
        scratch[unit] = sum;
        sync_cube();
        if unit >= step {
            sum += scratch[unit - step];
        }
        sync_cube();
    }
    sum - value
}
