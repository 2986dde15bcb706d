//! The inner loops of a step. The operations of `ops` are made for long chunks: on a few dozen samples, their scratch
//! memory and their threads cost several times the arithmetic.

use std::array::from_fn;

use multiversion::{multiversion, target::target_cfg_f};

/// The channels that are filtered at once.
pub(super) const GROUP: usize = 16;
/// The samples that are mixed at once. Rows of traces are padded to a multiple of it.
pub(super) const RUN: usize = 64;
/// The channels and the samples that are spread at once.
pub(super) const SPREAD_CHANNELS: usize = 4;
pub(super) const SPREAD_SAMPLES: usize = 32;
/// A filter's state under this is 0. It would fade into subnormal numbers, which are slow.
const FADED: f64 = 1e-20;

/// One value of each channel of a group.
pub(super) type Lanes<T> = [T; GROUP];

/// Defines `add_product(sum, a, b)`, in one rounding where the processor has that: elsewhere `mul_add` is a slow call.
macro_rules! add_product {
    ($name:ident, $float:ty, $fused:expr) => {
        #[inline(always)]
        fn $name(sum: $float, a: $float, b: $float) -> $float {
            if $fused { a.mul_add(b, sum) } else { sum + a * b }
        }
    };
}

/// Keeps LLVM from vectorising the loop that it is in, and so from gathering each of its lanes.
#[inline(always)]
fn keep_lanes() {
    std::hint::black_box(());
}

/// Passes a group's frames through second-order sections, in transposed direct form II.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn recur(sections: &[[f64; 6]], states: &mut [[Lanes<f64>; 2]], frames: &mut [Lanes<f32>]) {
    add_product!(add_product, f64, target_cfg_f!(any(target_feature = "fma", target_arch = "aarch64")));
    for (&[b0, b1, b2, _, a1, a2], state) in sections.iter().zip(states) {
        let [mut near, mut far] = *state;
        for frame in frames.iter_mut() {
            for lane in 0..GROUP {
                let input = f64::from(frame[lane]);
                let output = add_product(near[lane], b0, input);
                near[lane] = add_product(add_product(far[lane], b1, input), -a1, output);
                far[lane] = add_product(b2 * input, -a2, output);
                frame[lane] = output as f32;
            }
        }
        *state = [near, far].map(|lanes| lanes.map(|value| if value.abs() < FADED { 0.0 } else { value }));
    }
}

/// Correlates each channel with its own `taps`. The results take the place of the first frames.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn correlate(taps: &[Lanes<f32>], frames: &mut [Lanes<f32>]) {
    add_product!(add_product, f32, target_cfg_f!(any(target_feature = "fma", target_arch = "aarch64")));
    for first in 0..frames.len() + 1 - taps.len() {
        let mut sums = [0.0; GROUP];
        for (tap, frame) in taps.iter().zip(&frames[first..]) {
            keep_lanes();
            sums = from_fn(|lane| add_product(sums[lane], tap[lane], frame[lane]));
        }
        frames[first] = sums;
    }
}

/// Makes each row of `mixed` the weighted sum of rows of `traces` that its list of `(row, weight)` gives.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn mix(rows: &[Vec<(u32, f32)>], traces: &[[f32; RUN]], mixed: &mut [[f32; RUN]]) {
    add_product!(add_product, f32, target_cfg_f!(any(target_feature = "fma", target_arch = "aarch64")));
    let runs = mixed.len() / rows.len();
    for (sources, row) in rows.iter().zip(mixed.chunks_mut(runs)) {
        for (run, values) in row.iter_mut().enumerate() {
            let mut sums = [0.0; RUN];
            for &(source, weight) in sources {
                let source = &traces[source as usize * runs + run];
                for lane in 0..RUN {
                    sums[lane] = add_product(sums[lane], weight, source[lane]);
                }
            }
            *values = sums;
        }
    }
}

/// Adds `new[channel][sample] * response[at + step − 1 − sample]` to each `rows[channel][at]` before `reached`, for up to
/// [`SPREAD_CHANNELS`] rows of `width`. `new` has a row for each, whose first `step` samples count.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx2+fma", "x86_64+avx2+fma"))]
pub(super) fn spread(new: &[f32], step: usize, response: &[f32], reached: usize, rows: &mut [f32], width: usize) {
    add_product!(add_product, f32, target_cfg_f!(any(target_feature = "fma", target_arch = "aarch64")));
    let channels = rows.len() / width;
    let pitch = new.len() / channels;
    let new: [&[f32]; SPREAD_CHANNELS] = from_fn(|channel| &new[channel.min(channels - 1) * pitch..][..step]);
    for first in (0..reached).step_by(SPREAD_SAMPLES) {
        let mut sums = [[0.0; SPREAD_SAMPLES]; SPREAD_CHANNELS];
        for (sample, shares) in (0..step).rev().zip(response[first..].array_windows::<SPREAD_SAMPLES>()) {
            for channel in 0..SPREAD_CHANNELS {
                let value = new[channel][sample];
                for lane in 0..SPREAD_SAMPLES {
                    sums[channel][lane] = add_product(sums[channel][lane], value, shares[lane]);
                }
            }
        }
        for (row, sums) in rows.chunks_mut(width).zip(sums) {
            row[first..reached].iter_mut().zip(sums).for_each(|(value, sum)| *value += sum);
        }
    }
}
