//! Stockham's transform, a launch for each factor of the length, on batches that stay in a GPU's cache.
//!
//! A slot is a pair of segments of one channel, numbered `pair * channels + channel`. Its values are
//! `[position, real or imaginary]`.

use spikecube_core::{
    Buffer, Real, Reduction, Result,
    interop::{Queue, cube_sum, cubecl, cubecl::prelude::*, elem, floats, launch},
    reduce_rows,
};

use super::Welch;

/// The units that taper one segment.
const UNITS: usize = 64;
/// The complex values of a batch, 16 MiB in `f32`, and the most products of one launch.
const BATCH: usize = 1 << 21;
const MOST_PRODUCTS: usize = 1 << 28;
/// About how many running sums there are: enough to fill a large GPU.
const SUMS: usize = 1 << 18;

/// Where the segments lie in the traces.
#[derive(CubeLaunch, CubeType)]
struct Segments {
    channels: usize,
    samples: usize,
    /// Of each channel.
    count: usize,
    len: usize,
    step: usize,
}

/// One cube takes the trend from one segment of one of `slots` from `first_slot` on, tapers it and fills it up with
/// zeros. Where a last pair lacks its second segment, that is all zeros.
#[cube(launch)]
fn welch_taper<F: Float, S: Float>(
    traces: &[F],
    taper: &[S],
    values: &mut [S],
    segments: &Segments,
    first_slot: usize,
    slots: usize,
    length: usize,
    level_weight: InputScalar,
    slope_weight: InputScalar,
    #[comptime] units: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let mut scratch = Shared::<[S]>::new_slice(units);
    if CUBE_POS < 2 * slots {
        let zero = S::new(0.0f32);
        let slot = first_slot + CUBE_POS / 2;
        let segment = slot / segments.channels * 2 + CUBE_POS % 2;
        let len = select(segment < segments.count, segments.len, 0usize);
        let first = slot % segments.channels * segments.samples + min(segment, segments.count - 1) * segments.step;
        // Counting from the first sample keeps a large offset out of the sums.
        let origin = select(level_weight.get::<S>() > zero, S::cast_from(traces[first]), zero);
        let middle = S::cast_from(segments.len - 1) * S::new(0.5f32);
        let mut sum = S::new(0.0f32);
        let mut moment = S::new(0.0f32);
        for at in range_stepped(UNIT_POS as usize, len, units) {
            let sample = S::cast_from(traces[first + at]) - origin;
            sum += sample;
            moment += sample * (S::cast_from(at) - middle);
        }
        let level = cube_sum::<S>(sum, &mut scratch, units) * level_weight.get::<S>();
        let slope = cube_sum::<S>(moment, &mut scratch, units) * slope_weight.get::<S>();
        for at in range_stepped(UNIT_POS as usize, length, units) {
            let mut value = S::new(0.0f32);
            if at < len {
                let sample = S::cast_from(traces[first + at]) - origin;
                value = (sample - level - slope * (S::cast_from(at) - middle)) * taper[at];
            }
            values[(CUBE_POS / 2 * length + at) * 2 + CUBE_POS % 2] = value;
        }
    }
}

/// One unit gives one of `len` values of the pass that joins `radix` transforms of `span` values into one.
#[cube(launch)]
fn welch_transform<S: Float>(
    twiddles: &[S],
    input: &[S],
    output: &mut [S],
    len: usize,
    length: usize,
    span: usize,
    radix: usize,
    #[define(S)] _type: ElemType,
) {
    if ABSOLUTE_POS < len {
        let position = ABSOLUTE_POS % length;
        let joined = span * radix;
        let turn = position % joined * (length / joined);
        let mut from = ABSOLUTE_POS - position + position / joined * span + position % span;
        let mut real = input[2 * from];
        let mut imaginary = input[2 * from + 1];
        let mut power = 0usize;
        for _ in 1..radix {
            from += length / radix;
            power += turn;
            power -= select(power >= length, length, 0usize);
            real += input[2 * from] * twiddles[2 * power] - input[2 * from + 1] * twiddles[2 * power + 1];
            imaginary += input[2 * from] * twiddles[2 * power + 1] + input[2 * from + 1] * twiddles[2 * power];
        }
        output[2 * ABSOLUTE_POS] = real;
        output[2 * ABSOLUTE_POS + 1] = imaginary;
    }
}

/// One unit adds to one of `sums[channel, bin, lane]` its share of the mean from a batch. The pairs of a channel go to
/// its lanes in turn.
#[cube(launch)]
fn welch_add_powers<S: Float>(
    values: &[S],
    sums: &mut [S],
    segments: &Segments,
    first_slot: usize,
    slots: usize,
    length: usize,
    lanes: usize,
    #[define(S)] _type: ElemType,
) {
    let bins = length / 2 + 1;
    let rows = lanes * segments.channels;
    let first = ABSOLUTE_POS / bins;
    if first < min(slots, rows) {
        let bin = ABSOLUTE_POS % bins;
        let negative = (length - bin) % length;
        let mut sum = S::new(0.0f32);
        for slot in range_stepped(first, slots, rows) {
            let own = (slot * length + bin) * 2;
            let other = (slot * length + negative) * 2;
            sum += values[own] * values[own] + values[own + 1] * values[own + 1];
            sum += values[other] * values[other] + values[other + 1] * values[other + 1];
        }
        let row = (first_slot + first) % rows;
        let terms = S::cast_from(segments.count) * select(bin == negative, S::new(2.0f32), S::new(1.0f32));
        sums[(row % segments.channels * bins + bin) * lanes + row / segments.channels] += sum / terms;
    }
}

/// `[channel, frequency]`, of one or more channels.
pub(super) fn spectra<F: Real>(queue: &Queue, welch: &Welch<F>, traces: &Buffer<F, 2>) -> Result<Buffer<F::Sum, 2>> {
    let Welch { plan, taper, twiddles } = welch;
    let device = traces.device();
    let [channels, samples] = traces.shape();
    let length = plan.length();
    let bins = plan.bins();
    let count = plan.segments(samples);
    let pairs = count.div_ceil(2);
    let lanes = SUMS.div_ceil(channels * bins).min(pairs);
    let widest = plan.radices.iter().copied().max().unwrap_or(1);
    let batch = (BATCH.min(MOST_PRODUCTS / widest) / length).clamp(1, pairs * channels);
    let segments = || SegmentsLaunch { channels, samples, count, len: plan.segment(), step: plan.step };
    let float = elem::<F::Sum>();
    let scalar = |value: f64| InputScalar::new(value, float);
    let mut values = Buffer::<F::Sum, 3>::empty(device, [batch, length, 2])?;
    let mut spare = Buffer::<F::Sum, 3>::empty(device, values.shape())?;
    let mut sums = Buffer::<F::Sum, 2>::zeros(device, [channels * bins, lanes])?;
    for first in (0..pairs * channels).step_by(batch) {
        let slots = batch.min(pairs * channels - first);
        let grid = queue.tiles(2 * slots, UNITS);
        launch!(
            queue,
            welch_taper,
            grid,
            traces,
            taper,
            &mut values,
            segments(),
            first,
            slots,
            length,
            scalar(plan.level_weight),
            scalar(plan.slope_weight),
            grid.units(),
            floats::<F>()
        )?;
        let len = slots * length;
        let mut span = 1;
        for &radix in &plan.radices {
            let grid = queue.elementwise(len);
            launch!(queue, welch_transform, grid, twiddles, &values, &mut spare, len, length, span, radix, float)?;
            std::mem::swap(&mut values, &mut spare);
            span *= radix;
        }
        let grid = queue.elementwise(slots.min(lanes * channels) * bins);
        launch!(queue, welch_add_powers, grid, &values, &mut sums, segments(), first, slots, length, lanes, float)?;
    }
    reduce_rows(&sums, Reduction::Sum)?.reshape([channels, bins])
}
