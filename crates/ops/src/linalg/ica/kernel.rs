use spikecube_core::{
    Buffer, Result, Wide,
    interop::{Queue, cubecl, cubecl::prelude::*, elem, launch},
};

use super::Contrast;
use crate::exponential::exponential;

/// One unit replaces one of the `len` values in the second half of `stacked` by the contrast's first derivative there,
/// and gives its second. They are taken in `f32`: a contrast that is a little off finds the same sources.
#[cube(launch)]
fn ica_differentiate<S: Float>(
    stacked: &mut [S],
    curvatures: &mut [S],
    len: usize,
    #[comptime] contrast: Contrast,
    #[define(S)] _type: ElemType,
) {
    if ABSOLUTE_POS < len {
        let value = f32::cast_from(stacked[len + ABSOLUTE_POS]);
        let square = value * value;
        let mut slope = value * square;
        let mut curvature = square * 3.0f32;
        if comptime![contrast == Contrast::LogCosh] {
            let decay = exponential(min(value, -value) * 2.0f32);
            slope = select(value < 0.0f32, decay - 1.0f32, 1.0f32 - decay) / (decay + 1.0f32);
            curvature = 1.0f32 - slope * slope;
        }
        if comptime![contrast == Contrast::Exp] {
            let bell = exponential(-square * 0.5f32);
            slope = value * bell;
            curvature = (1.0f32 - square) * bell;
        }
        stacked[len + ABSOLUTE_POS] = S::cast_from(slope);
        curvatures[ABSOLUTE_POS] = S::cast_from(curvature);
    }
}

pub(super) fn differentiate<S: Wide>(
    queue: &Queue,
    stacked: &mut Buffer<S, 2>,
    curvatures: &mut Buffer<S, 2>,
    contrast: Contrast,
) -> Result<()> {
    let len = curvatures.len();
    launch!(queue, ica_differentiate, queue.elementwise(len), stacked, curvatures, len, contrast, elem::<S>())
}
