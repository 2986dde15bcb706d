use std::ops::Range;

use spikecube_core::{
    Buffer, Count, Real, Result, exclusive_scan,
    interop::{Queue, cubecl, cubecl::prelude::*, elem, floats, launch},
};
use spikecube_ops::peaks::Peaks;

use super::Detections;
use crate::{Neighbourhoods, Spikes, staging::NO_CHANNEL};

const NOT_KEPT: u32 = u32::MAX;

/// One unit compares one peak with those near it, which it finds by bisecting each neighbour's list.
///
/// Channel `c` has the peaks `offsets[c]..offsets[c + 1]`, in time order; `table` is `[channel, width]`. A kept peak is
/// counted at its sample, from `start` on, and its turn is the count before it. Of a list that overflowed, none is kept.
#[cube(launch)]
fn keep_largest_peaks<F: Float, S: Float>(
    samples: &[u32],
    channels: &[u32],
    values: &[F],
    offsets: &[u32],
    table: &[u32],
    turns: &mut [u32],
    counts: &mut [Atomic<u32>],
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
        turns[ABSOLUTE_POS] = NOT_KEPT;
        if kept {
            turns[ABSOLUTE_POS] = counts[(sample - start) as usize].fetch_add(1);
        }
    }
}

/// One unit lists one kept peak among those of its sample, which start at `starts[sample - start]`. The first writes the count.
#[cube(launch)]
fn group_kept_peaks(
    samples: &[u32],
    peaks: &[u32],
    turns: &[u32],
    starts: &[u32],
    grouped: &mut [u32],
    count: &mut [u32],
    capacity: usize,
    start: u32,
    end: u32,
) {
    if ABSOLUTE_POS == 0 {
        count[0] = select(peaks[0] as usize > capacity, peaks[0], starts[(end - start) as usize]);
    }
    if ABSOLUTE_POS < capacity {
        let turn = turns[ABSOLUTE_POS];
        if turn != NOT_KEPT {
            grouped[(starts[(samples[ABSOLUTE_POS] - start) as usize] + turn) as usize] = ABSOLUTE_POS as u32;
        }
    }
}

/// One unit writes one kept peak after those of its sample on lower channels, or else clears one entry past the last.
#[cube(launch)]
fn write_kept_peaks<F: Float>(
    samples: &[u32],
    channels: &[u32],
    values: &[F],
    starts: &[u32],
    grouped: &[u32],
    kept_samples: &mut [u32],
    kept_channels: &mut [u32],
    kept_values: &mut [F],
    capacity: usize,
    start: u32,
    end: u32,
    #[define(F)] _type: ElemType,
) {
    if ABSOLUTE_POS < starts[(end - start) as usize] as usize {
        let peak = grouped[ABSOLUTE_POS];
        let sample = samples[peak as usize];
        let first = starts[(sample - start) as usize] as usize;
        let mut place = first;
        for other in first..starts[(sample - start) as usize + 1] as usize {
            place += usize::cast_from(grouped[other] < peak);
        }
        kept_samples[place] = sample;
        kept_channels[place] = channels[peak as usize];
        kept_values[place] = values[peak as usize];
    } else if ABSOLUTE_POS < capacity {
        kept_samples[ABSOLUTE_POS] = 0;
        kept_channels[ABSOLUTE_POS] = 0;
        kept_values[ABSOLUTE_POS] = F::new(0.0f32);
    }
}

pub(super) fn keep_largest<F: Real>(
    queue: &Queue,
    peaks: &Peaks<F>,
    near: &Neighbourhoods,
    range: Range<usize>,
    exclusion: usize,
) -> Result<Detections<F>> {
    let device = peaks.samples.device();
    let capacity = peaks.samples.len();
    let [start, end] = [range.start as u32, range.end as u32];
    let list = || Buffer::<u32, 1>::empty(device, [capacity]);
    let grid = queue.elementwise(capacity.max(1));
    let mut turns = list()?;
    let mut counts = Buffer::zeros(device, [range.len()])?;
    launch!(
        queue,
        keep_largest_peaks,
        grid,
        &peaks.samples,
        &peaks.channels,
        &peaks.values,
        &peaks.offsets,
        near.table(),
        &mut turns,
        &mut counts,
        capacity,
        near.channels(),
        near.width(),
        start,
        end,
        exclusion as u32,
        floats::<F>()
    )?;
    let starts = exclusive_scan(&counts)?;
    let mut grouped = list()?;
    let mut count = Buffer::empty(device, [1])?;
    let found = peaks.count.buffer();
    launch!(
        queue,
        group_kept_peaks,
        grid,
        &peaks.samples,
        found,
        &turns,
        &starts,
        &mut grouped,
        &mut count,
        capacity,
        start,
        end
    )?;
    let [mut samples, mut channels] = [list()?, list()?];
    let mut values = Buffer::empty(device, [capacity])?;
    launch!(
        queue,
        write_kept_peaks,
        grid,
        &peaks.samples,
        &peaks.channels,
        &peaks.values,
        &starts,
        &grouped,
        &mut samples,
        &mut channels,
        &mut values,
        capacity,
        start,
        end,
        elem::<F>()
    )?;
    Ok(Detections { spikes: Spikes::new(samples, channels, Count::new(count, capacity)?)?, values })
}
