//! Count, scan, write. The traces are read once: counting leaves a note of where each tile's peaks are.
//!
//! A channel's tiles start at the last whole vector before its range, so loads are aligned for any number of samples.

use std::ops::Range;

use spikecube_core::{
    Buffer, Real, Result, exclusive_scan,
    interop::{Queue, cubecl, cubecl::prelude::*, elem, floats, launch},
};

use super::{List, Polarity};

/// The words of a tile, each with one bit for each of 32 samples.
const WORDS: usize = 256;
const TILE: usize = 32 * WORDS;
/// The words that share a count, from which a word's place in the list is found.
const GROUP: usize = 16;
/// The widest vector.
const ALIGN: usize = 4;
/// The units that write one tile's peaks.
const WRITERS: usize = 16;

/// Where in the traces `tile` starts, given the tiles of a channel and the start of the range.
#[cube]
fn tile_start(tile: usize, per_channel: usize, samples: usize, start: usize) -> usize {
    (tile / per_channel * samples + start) / ALIGN * ALIGN + tile % per_channel * TILE
}

/// One cube finds the peaks of one tile. `vectors` and `traces` are the same buffer.
///
/// It writes the tile's number of peaks to `counts`, and a note for each word that has any, in any order: the word's
/// bits, then its index plus `WORDS` times the tile's peaks before it. `noted` gets the number of notes, for
/// which each tile has `room`.
#[cube(launch_unchecked)]
fn peaks_count<F: Float, S: Float, N: Size>(
    vectors: &[Vector<F, N>],
    traces: &[F],
    heights: &[S],
    counts: &mut [u32],
    noted: &mut [u32],
    notes: &mut [u32],
    tiles: usize,
    per_channel: usize,
    samples: usize,
    start: usize,
    end: usize,
    room: usize,
    #[comptime] polarity: Polarity,
    #[define(F, S)] _types: [ElemType; 2],
) {
    // The words; each group's peaks; the tile's peaks; its notes.
    let shared = Shared::<[Atomic<u32>]>::new_slice(WORDS + WORDS / GROUP + 2);
    let (unit, units, width) = (UNIT_POS as usize, CUBE_DIM as usize, N::value());
    for at in range_stepped(unit, WORDS + WORDS / GROUP + 2, units) {
        shared[at].store(0u32);
    }
    sync_cube();
    let tile = min(CUBE_POS, tiles - 1);
    let (row, first) = (tile / per_channel * samples, tile_start(tile, per_channel, samples, start));
    let height = heights[tile / per_channel];
    for share in range_stepped(unit, WORDS, units) {
        // First only the height is tested, with all loads in flight and no branch: few samples pass it.
        let mut tall = 0u32;
        #[unroll]
        for step in 0..comptime![32 / width] {
            let values = vectors[min(first / width + step * WORDS + share, (row + end) / width)];
            #[unroll]
            for lane in 0..width {
                let value = S::cast_from(values.extract(lane));
                let size = match polarity {
                    Polarity::Positive => value,
                    Polarity::Negative => -value,
                    _ => value.abs(),
                };
                tall |= select(size >= height, comptime![1u32 << (step * width + lane)], 0u32);
            }
        }
        for _ in 0..tall.count_ones() {
            let bit = tall.trailing_zeros() as usize;
            tall &= tall - 1;
            let place = (bit / width * WORDS + share) * width + bit % width;
            let at = first + place;
            if at >= row + start && at < row + end {
                let (before, here) = (S::cast_from(traces[at - 1]), S::cast_from(traces[at]));
                let after = S::cast_from(traces[at + 1]);
                let maximum = before < here && here >= after && here >= height;
                let minimum = before > here && here <= after && here <= -height;
                let is_peak = match polarity {
                    Polarity::Positive => maximum,
                    Polarity::Negative => minimum,
                    _ => maximum || minimum,
                };
                if is_peak {
                    shared[place / 32].fetch_or(1u32 << (place % 32) as u32);
                    shared[WORDS + place / (32 * GROUP)].fetch_add(1u32);
                }
            }
        }
    }
    sync_cube();
    for word in range_stepped(unit, WORDS, units) {
        let bits = shared[word].load();
        if bits != 0 && CUBE_POS < tiles {
            let mut before = 0u32;
            for group in 0..word / GROUP {
                before += shared[WORDS + group].load();
            }
            for other in word / GROUP * GROUP..word {
                before += shared[other].load().count_ones();
            }
            shared[WORDS + WORDS / GROUP].fetch_add(bits.count_ones());
            let note = tile * room + shared[WORDS + WORDS / GROUP + 1].fetch_add(1u32) as usize;
            notes[2 * note] = bits;
            notes[2 * note + 1] = before * WORDS as u32 + word as u32;
        }
    }
    sync_cube();
    if unit == 0 && CUBE_POS < tiles {
        counts[tile] = shared[WORDS + WORDS / GROUP].load();
        noted[tile] = shared[WORDS + WORDS / GROUP + 1].load();
    }
}

/// `WRITERS` units share out one tile's notes, and write its peaks from `starts[tile]` on, as far as there is room.
#[cube(launch)]
fn peaks_write<F: Float>(
    traces: &[F],
    starts: &[u32],
    noted: &[u32],
    notes: &[u32],
    times: &mut [u32],
    channels: &mut [u32],
    values: &mut [F],
    tiles: usize,
    per_channel: usize,
    samples: usize,
    start: usize,
    room: usize,
    capacity: usize,
    #[define(F)] _type: ElemType,
) {
    let tile = ABSOLUTE_POS / WRITERS;
    if tile < tiles {
        let (channel, first) = (tile / per_channel, tile_start(tile, per_channel, samples, start));
        for note in range_stepped(tile * room + ABSOLUTE_POS % WRITERS, tile * room + noted[tile] as usize, WRITERS) {
            let mut bits = notes[2 * note];
            let (word, before) = (notes[2 * note + 1] as usize % WORDS, notes[2 * note + 1] as usize / WORDS);
            let to = starts[tile] as usize + before;
            for entry in to..min(to + bits.count_ones() as usize, capacity) {
                let at = first + 32 * word + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                times[entry] = (at - channel * samples) as u32;
                channels[entry] = channel as u32;
                values[entry] = traces[at];
            }
        }
    }
}

/// One unit writes one offset, and the last also the count.
#[cube(launch)]
fn peaks_offsets(starts: &[u32], offsets: &mut [u32], count: &mut [u32], channels: usize, per_channel: usize) {
    if ABSOLUTE_POS <= channels {
        offsets[ABSOLUTE_POS] = starts[ABSOLUTE_POS * per_channel];
    }
    if ABSOLUTE_POS == channels {
        count[0] = starts[channels * per_channel];
    }
}

pub(super) fn find<F: Real>(
    queue: &Queue,
    traces: &Buffer<F, 2>,
    heights: &Buffer<F::Sum, 1>,
    polarity: Polarity,
    Range { start, end }: Range<usize>,
    list: &mut List<F>,
) -> Result<()> {
    let (device, [channels, samples], capacity) = (traces.device(), traces.shape(), list.samples.len());
    let longest = end - start + ALIGN - 1;
    let (per_channel, room) = (longest.div_ceil(TILE), longest.div_ceil(32).min(WORDS));
    let tiles = channels * per_channel;
    let mut counts = Buffer::<u32, 1>::empty(device, [tiles])?;
    let mut noted = Buffer::<u32, 1>::empty(device, [tiles])?;
    let mut notes = Buffer::<u32, 3>::empty(device, [tiles, room, 2])?;
    // SAFETY: the range leaves out each channel's first and last sample; a buffer is padded to whole vectors.
    unsafe {
        launch!(
            unchecked queue, peaks_count, queue.tiles(tiles, WORDS), queue.vector_size::<F>(ALIGN), traces, traces,
            heights, &mut counts, &mut noted, &mut notes, tiles, per_channel, samples, start, end, room, polarity,
            floats::<F>()
        )?;
    }
    let starts = exclusive_scan(&counts)?;
    launch!(
        queue,
        peaks_write,
        queue.elementwise(tiles * WRITERS),
        traces,
        &starts,
        &noted,
        &notes,
        &mut list.samples,
        &mut list.channels,
        &mut list.values,
        tiles,
        per_channel,
        samples,
        start,
        room,
        capacity,
        elem::<F>()
    )?;
    let grid = queue.elementwise(channels + 1);
    launch!(queue, peaks_offsets, grid, &starts, &mut list.offsets, &mut list.count, channels, per_channel)
}
