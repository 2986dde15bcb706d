// The macro's generated twins of the public functions have no docs.
#![allow(missing_docs)]

use std::f64::consts::FRAC_PI_2;

use spikecube_core::{
    Buffer, Result, Wide,
    interop::{Queue, cubecl, cubecl::prelude::*, elem, launch},
};

use super::WINDOW;

/// The terms of the cosine's series after the first: its error is then under 1e-16 up to a quarter turn.
const TERMS: usize = 10;

/// `value` to the full precision of `S`, from pieces in `f32`, which every device has.
#[cube]
fn constant<S: Float>(#[comptime] value: f64) -> S {
    let high = comptime![value as f32];
    let middle = comptime![(value - f64::from(high)) as f32];
    let low = comptime![(value - f64::from(high) - f64::from(middle)) as f32];
    S::new(high) + (S::new(middle) + S::new(low))
}

/// Tap `tap` of [`resample::sinc_taps`](crate::resample::sinc_taps), up to a factor that all `2 * radius + 1` share:
/// divide by their sum. `shift` is from −0.5 to 0.5. It needs no `sin` or `cos` of the device.
#[cube]
pub fn sinc_weight<S: Float>(tap: usize, shift: S, radius: usize) -> S {
    let distance = shift - S::cast_from(tap as i32 - radius as i32);
    // Every tap's sinc has the factor sin(π shift) / (π shift), which is left out.
    let mut sinc = S::new(1.0f32);
    if tap != radius {
        sinc = select((tap + radius) & 1 == 0, shift, -shift) / distance;
    }
    let across = distance / S::cast_from(radius + 1);
    let square = across * across;
    let mut cosine = S::new(0.0f32);
    #[unroll]
    for k in 0..comptime![TERMS + 1] {
        let term = comptime![series_term(TERMS - k)];
        cosine = fma(cosine, square, constant::<S>(term));
    }
    // The window is a cubic in the squared cosine of half its angle.
    let lobe = cosine * cosine;
    let mut window = S::new(0.0f32);
    #[unroll]
    for k in 0..4usize {
        let term = comptime![window_term(3 - k)];
        window = fma(window, lobe, constant::<S>(term));
    }
    sinc * window
}

/// The coefficient of `u^(2 power)` in `cos(π u / 2)`.
fn series_term(power: usize) -> f64 {
    (1..=power).map(|k| -FRAC_PI_2 * FRAC_PI_2 / ((2 * k - 1) * 2 * k) as f64).product()
}

/// The coefficient of `cos(angle / 2)^(2 power)` in the window.
fn window_term(power: usize) -> f64 {
    let [a0, a1, a2, a3] = WINDOW;
    [a0 - a1 + a2 - a3, 2.0 * a1 - 8.0 * a2 + 18.0 * a3, 8.0 * a2 - 48.0 * a3, 32.0 * a3][power]
}

/// One unit makes one channel's row of `taps`, which has `pitch` entries.
#[cube(launch)]
fn delay_taps<S: Float>(
    shifts: &[S],
    taps: &mut [S],
    channels: usize,
    radius: usize,
    pitch: usize,
    #[define(S)] _type: ElemType,
) {
    if ABSOLUTE_POS < channels {
        let row = ABSOLUTE_POS * pitch;
        let mut sum = S::new(0.0f32);
        for tap in 0..2 * radius + 1 {
            let weight = sinc_weight::<S>(tap, shifts[ABSOLUTE_POS], radius);
            taps[row + tap] = weight;
            sum += weight;
        }
        for tap in 0..2 * radius + 1 {
            taps[row + tap] /= sum;
        }
    }
}

pub(super) fn taps<S: Wide>(queue: &Queue, shifts: &Buffer<S, 1>, radius: usize) -> Result<Buffer<S, 2>> {
    let (channels, pitch) = (shifts.len(), (2 * radius + 1).next_multiple_of(4));
    let mut taps = Buffer::empty(shifts.device(), [channels, pitch])?;
    launch!(queue, delay_taps, queue.elementwise(channels), shifts, &mut taps, channels, radius, pitch, elem::<S>())?;
    Ok(taps)
}
