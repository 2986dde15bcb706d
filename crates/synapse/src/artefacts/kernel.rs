use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};

use super::{BLOCK, Plan};

/// One unit judges one block of one channel. `counts` is `[block, 2]`: the channels that are stuck, and loud.
#[cube(launch)]
fn count_troubled_channels<F: Float, S: Float, N: Size>(
    raw: &[Vector<F, N>],
    filtered: &[Vector<F, N>],
    counts: &mut [Atomic<u32>],
    channels: usize,
    samples: usize,
    level: f32,
    #[comptime] has_level: bool,
    #[comptime] size: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let blocks = samples.div_ceil(BLOCK);
    if ABSOLUTE_POS < channels * blocks {
        let block = ABSOLUTE_POS % blocks;
        let trace = ABSOLUTE_POS / blocks * (samples / size);
        let first = block * comptime![BLOCK / size];
        let held = raw[trace + first].extract(0usize);
        let end = min(first + comptime![BLOCK / size], samples / size);
        let mut stuck = (block + 1) * BLOCK <= samples;
        let mut at = first;
        while stuck && at < end {
            let values = raw[trace + at];
            #[unroll]
            for lane in 0..size {
                stuck = stuck && values.extract(lane) == held;
            }
            at += 1;
        }
        let mut loud = false;
        if comptime![has_level] {
            #[unroll]
            for step in 0..comptime![BLOCK / size] {
                let values = filtered[trace + min(first + step, end - 1)];
                #[unroll]
                for lane in 0..size {
                    loud = loud || S::cast_from(values.extract(lane)).abs() > S::cast_from(level);
                }
            }
        }
        if stuck {
            counts[2 * block].fetch_add(1);
        }
        if loud {
            counts[2 * block + 1].fetch_add(1);
        }
    }
}

/// One unit says whether any block within `reach` of its own is bad.
#[cube(launch)]
fn mark_blank_blocks(counts: &[u32], blanked: &mut [u32], blocks: usize, stuck: u32, loud: u32, reach: usize) {
    if ABSOLUTE_POS < blocks {
        for block in max(ABSOLUTE_POS, reach) - reach..min(ABSOLUTE_POS + reach + 1, blocks) {
            if counts[2 * block] >= stuck || counts[2 * block + 1] >= loud {
                blanked[ABSOLUTE_POS] = 1;
            }
        }
    }
}

/// One unit zeroes one block of one channel, if it is marked.
#[cube(launch)]
fn zero_blank_blocks<F: Float>(
    blanked: &[u32],
    traces: &mut [F],
    channels: usize,
    samples: usize,
    #[define(F)] _type: ElemType,
) {
    let blocks = samples.div_ceil(BLOCK);
    let first = ABSOLUTE_POS % blocks * BLOCK;
    if ABSOLUTE_POS < channels * blocks && blanked[ABSOLUTE_POS % blocks] != 0 {
        for sample in first..min(first + BLOCK, samples) {
            traces[ABSOLUTE_POS / blocks * samples + sample] = F::new(0.0f32);
        }
    }
}

pub(super) fn blank<F: Real>(
    queue: &Queue,
    raw: &Buffer<F, 2>,
    filtered: &mut Buffer<F, 2>,
    level: f32,
    Plan { stuck, loud, reach }: Plan,
    blanked: &mut Buffer<u32, 1>,
) -> Result<()> {
    let ([channels, samples], blocks, types) = (raw.shape(), blanked.len(), floats::<F>());
    let (grid, size) = (queue.elementwise(channels * blocks), queue.vector_size::<F>(samples));
    let mut counts = Buffer::<u32, 2>::zeros(raw.device(), [blocks, 2])?;
    launch!(
        queue,
        count_troubled_channels,
        grid,
        size,
        raw,
        &*filtered,
        &mut counts,
        channels,
        samples,
        level,
        level.is_finite(),
        size,
        types
    )?;
    launch!(queue, mark_blank_blocks, queue.elementwise(blocks), &counts, &mut *blanked, blocks, stuck, loud, reach)?;
    launch!(queue, zero_blank_blocks, grid, &*blanked, filtered, channels, samples, types[0])
}
