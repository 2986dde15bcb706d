use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};

use crate::staging::NO_CHANNEL;

/// The windows of one launch, which bounds a unit's loop.
const BATCH: usize = 16_384;

/// One unit adds one value of each of one group's windows, in order.
///
/// `jobs` starts with `[group, first, end]` for each of `groups`; `jobs[first..end]` are its windows' first samples.
#[cube(launch)]
fn add_windows<F: Float, S: Float>(
    traces: &[F],
    jobs: &[u32],
    table: &[u32],
    sums: &mut [S],
    groups: usize,
    samples: usize,
    width: usize,
    len: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < groups * width * len {
        let (job, sample) = (ABSOLUTE_POS / (width * len) * 3, ABSOLUTE_POS % len);
        let row = jobs[job] as usize * width + ABSOLUTE_POS / len % width;
        if table[row] != NO_CHANNEL {
            let trace = table[row] as usize * samples + sample;
            let mut sum = sums[row * len + sample];
            for at in jobs[job + 1] as usize..jobs[job + 2] as usize {
                sum += S::cast_from(traces[trace + jobs[at] as usize]);
            }
            sums[row * len + sample] = sum;
        }
    }
}

pub(super) fn add<F: Real>(
    queue: &Queue,
    traces: &Buffer<F, 2>,
    windows: &[(u32, u32)],
    table: &Buffer<u32, 2>,
    sums: &mut Buffer<F::Sum, 3>,
) -> Result<()> {
    let ([_, samples], [_, width, len]) = (traces.shape(), sums.shape());
    for batch in windows.chunks(BATCH) {
        let mut batch = batch.to_vec();
        batch.sort_by_key(|window| window.1);
        let groups: Vec<_> = batch.chunk_by(|a, b| a.1 == b.1).collect();
        let (mut jobs, mut first) = (Vec::new(), 3 * groups.len() as u32);
        for group in &groups {
            jobs.extend([group[0].1, first, first + group.len() as u32]);
            first += group.len() as u32;
        }
        jobs.extend(batch.iter().map(|window| window.0));
        let (jobs, grid) =
            (Buffer::from_slice(traces.device(), [jobs.len()], &jobs)?, queue.elementwise(groups.len() * width * len));
        launch!(
            queue,
            add_windows,
            grid,
            traces,
            &jobs,
            table,
            &mut *sums,
            groups.len(),
            samples,
            width,
            len,
            floats::<F>()
        )?;
    }
    Ok(())
}
