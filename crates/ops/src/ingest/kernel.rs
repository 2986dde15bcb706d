//! A transposition through shared memory, so that reads run along frames and writes along traces.

use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, Words, cubecl, cubecl::prelude::*, floats, launch},
};

use super::{Encoding, Ingest, Raw};

const TILE_BYTES: usize = 16 << 10;
const TILE_CHANNELS: usize = 64;

/// Element `at` of the frames. A word holds two of 16 bits, the first in its low half.
#[cube]
fn raw_value<S: Float>(words: &[u32], at: usize, #[comptime] encoding: Encoding) -> S {
    match encoding {
        Encoding::I32 => S::cast_from(i32::reinterpret(words[at])),
        Encoding::F32 => S::cast_from(f32::reinterpret(words[at])),
        _ => {
            // With its sign bit flipped, an i16 is the u16 of the same value.
            let flip = comptime![if encoding == Encoding::I16 { 0x8000u32 } else { 0u32 }];
            let half = (words[at / 2] >> (at % 2 * 16) as u32) & 0xFFFF;
            S::cast_from(half ^ flip) - S::new(32768.0f32)
        }
    }
}

/// One cube turns `height` channels by `span` samples. Cubes go across the channels first, so that the cache lines
/// they split are fetched once. Reads past an edge repeat the last element, and are not written.
#[cube(launch_unchecked)]
fn ingest_tiles<F: Float, S: Float>(
    words: &[u32],
    columns: &[u32],
    scales: &[S],
    traces: &mut [F],
    channels: usize,
    samples: usize,
    stored: usize,
    #[comptime] encoding: Encoding,
    #[comptime] height: usize,
    #[comptime] span: usize,
    #[comptime] units: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let mut tile = Shared::<[S]>::new_slice(comptime![height * (span + 1)]);
    let across = channels.div_ceil(height);
    let (top, first) = (CUBE_POS % across * height, CUBE_POS / across * span);
    let (unit, unroll) = (UNIT_POS as usize, comptime![units >= 256]);
    let (side_by_side, depth) = (comptime![units.min(height)], comptime![units.div_ceil(height)]);
    for turn in 0..comptime![height / side_by_side] {
        let row = turn * side_by_side + unit % side_by_side;
        let channel = min(top + row, channels - 1);
        let (column, offset, gain) = (columns[channel] as usize, scales[2 * channel], scales[2 * channel + 1]);
        #[unroll(unroll)]
        for step in 0..comptime![span / depth] {
            let time = step * depth + unit / side_by_side;
            let raw = raw_value::<S>(words, min(first + time, samples - 1) * stored + column, encoding);
            tile[row * (span + 1) + time] = (raw - offset) * gain;
        }
    }
    sync_cube();
    #[unroll(unroll)]
    for step in 0..comptime![height * span / units] {
        let (row, time) = ((step * units + unit) / span, (step * units + unit) % span);
        if top + row < channels && first + time < samples {
            traces[(top + row) * samples + first + time] = F::cast_from(tile[row * (span + 1) + time]);
        }
    }
}

pub(super) fn ingest<T: Raw, F: Real>(
    queue: &Queue,
    plan: &Ingest<F>,
    frames: &Buffer<T, 2>,
    traces: &mut Buffer<F, 2>,
) -> Result<()> {
    let [channels, samples] = traces.shape();
    let height = channels.next_power_of_two().clamp(4, TILE_CHANNELS);
    let span = TILE_BYTES / size_of::<F::Sum>() / height;
    let grid = queue.tiles(channels.div_ceil(height) * samples.div_ceil(span), 256);
    // SAFETY: channels and samples are clamped or tested, and `Ingest::new` checked the columns.
    unsafe {
        launch!(
            unchecked queue, ingest_tiles, grid, Words(frames), &plan.columns, &plan.scales, traces, channels, samples,
            plan.stored, T::ENCODING, height, span, grid.units(), floats::<F>()
        )
    }
}
