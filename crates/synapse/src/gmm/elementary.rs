//! The exponential and the logarithm as polynomials, so that kernels need no CUDA toolkit. Both are good to about 1e-6.

use std::f32::consts::{LN_2, SQRT_2};

use spikecube_core::interop::{cubecl, cubecl::prelude::*};
use spikecube_ops::interop::exponential;

use super::NEGLIGIBLE;

/// The exponential of a number that is not positive; 0 below [`NEGLIGIBLE`].
#[cube]
pub(super) fn share_of(logarithm: f32) -> f32 {
    select(logarithm < NEGLIGIBLE, 0.0, exponential(logarithm))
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
