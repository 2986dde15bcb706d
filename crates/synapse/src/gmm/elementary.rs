//! The exponential and the logarithm as polynomials, so that kernels need no CUDA toolkit. Both are good to about 1e-6.

use std::f32::consts::{LN_2, LOG2_E, SQRT_2};

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

use super::NEGLIGIBLE;

/// The exponential of a number that is not positive; 0 below [`NEGLIGIBLE`].
#[cube]
pub(super) fn share_of(logarithm: f32) -> f32 {
    let bounded = clamp(logarithm, NEGLIGIBLE, 0.0);
    let exponent = u32::cast_from(bounded * LOG2_E + 127.5);
    let x = bounded - (f32::cast_from(exponent) - 127.0) * LN_2;
    let tail = 1.0 + x * 0.25 * (1.0 + x * 0.2 * (1.0 + x * comptime![1.0f32 / 6.0]));
    let series = 1.0 + x * (1.0 + x * 0.5 * (1.0 + x * comptime![1.0f32 / 3.0] * tail));
    select(logarithm < NEGLIGIBLE, 0.0, series * f32::reinterpret(exponent << 23))
}

/// The natural logarithm of a positive, normal number.
#[cube]
pub(super) fn logarithm_of(value: f32) -> f32 {
    let exponent = u32::reinterpret(value * SQRT_2) >> 23;
    let power = f32::reinterpret(exponent << 23);
    let x = (value - power) / (value + power);
    let square = x * x;
    let tail = comptime![1.0f32 / 3.0] + square * (0.2 + square * comptime![1.0f32 / 7.0]);
    2.0 * x * (1.0 + square * tail) + (f32::cast_from(exponent) - 127.0) * LN_2
}
