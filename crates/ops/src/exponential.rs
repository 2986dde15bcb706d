//! The exponential as a polynomial, so that kernels need no CUDA toolkit.

// The macro's generated twin of the function has no docs.
#![allow(missing_docs)]

use std::f32::consts::{LN_2, LOG2_E};

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

/// The least power whose exponential is a normal `f32`, with room to spare.
const LEAST_POWER: f32 = -80.0;

/// The exponential of `power`, which is first brought within -80 to 0. It is good to about 1e-6.
#[cube]
pub fn exponential(power: f32) -> f32 {
    let bounded = clamp(power, LEAST_POWER, 0.0);
    let exponent = u32::cast_from(bounded * LOG2_E + 127.5);
    let x = bounded - (f32::cast_from(exponent) - 127.0) * LN_2;
    let tail = 1.0 + x * 0.25 * (1.0 + x * 0.2 * (1.0 + x * comptime![1.0f32 / 6.0]));
    let series = 1.0 + x * (1.0 + x * 0.5 * (1.0 + x * comptime![1.0f32 / 3.0] * tail));
    series * f32::reinterpret(exponent << 23)
}
