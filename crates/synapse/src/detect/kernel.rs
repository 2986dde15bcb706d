use std::ops::Range;

use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};
use spikecube_ops::peaks::Peaks;

use crate::{Neighbourhoods, staging::NO_CHANNEL};

/// One unit compares one peak with those near it, which it finds by bisecting each neighbour's list.
///
/// Channel `c` has the peaks `offsets[c]..offsets[c + 1]`, in time order; `table` is `[channel, width]`. A kept peak's
/// key is its sample, and any other's is `end`. Of a list that overflowed, none is kept.
#[cube(launch)]
fn keep_largest_peaks<F: Float, S: Float>(
    samples: &[u32],
    channels: &[u32],
    values: &[F],
    offsets: &[u32],
    table: &[u32],
    keys: &mut [u32],
    count: &mut [Atomic<u32>],
    capacity: usize,
    trace_channels: usize,
    width: usize,
    start: u32,
    end: u32,
    exclusion: u32,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < capacity {
        let (listed, sample) = (offsets[trace_channels] as usize, samples[ABSOLUTE_POS]);
        let mut kept = ABSOLUTE_POS < listed && listed <= capacity && sample >= start && sample < end;
        let size = S::cast_from(values[ABSOLUTE_POS]).abs();
        for neighbour in 0..width {
            if !kept {
                break;
            }
            let channel = table[channels[ABSOLUTE_POS] as usize * width + neighbour];
            if channel != NO_CHANNEL {
                let last = offsets[channel as usize + 1] as usize;
                let mut low = offsets[channel as usize] as usize;
                let mut high = last;
                for _ in 0..32u32 {
                    if low >= high {
                        break;
                    }
                    let middle = low + (high - low) / 2;
                    if samples[middle] + exclusion < sample {
                        low = middle + 1;
                    } else {
                        high = middle;
                    }
                }
                for other in low..min(low + 2 * exclusion as usize + 1, last) {
                    if samples[other] > sample + exclusion {
                        break;
                    }
                    let rival = S::cast_from(values[other]).abs();
                    let first = samples[other] < sample || samples[other] == sample && other < ABSOLUTE_POS;
                    if rival > size || rival == size && first {
                        kept = false;
                    }
                }
            }
        }
        keys[ABSOLUTE_POS] = select(kept, sample, end);
        if kept {
            count[0].fetch_add(1);
        }
    }
}

pub(super) fn keep_largest<F: Real>(
    queue: &Queue,
    peaks: &Peaks<F>,
    near: &Neighbourhoods,
    range: Range<usize>,
    exclusion: usize,
    keys: &mut Buffer<u32, 1>,
    count: &mut Buffer<u32, 1>,
) -> Result<()> {
    let capacity = keys.len();
    launch!(
        queue,
        keep_largest_peaks,
        queue.elementwise(capacity),
        &peaks.samples,
        &peaks.channels,
        &peaks.values,
        &peaks.offsets,
        near.table(),
        keys,
        count,
        capacity,
        near.channels(),
        near.width(),
        range.start as u32,
        range.end as u32,
        exclusion as u32,
        floats::<F>()
    )
}
