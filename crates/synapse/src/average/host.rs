use rayon::prelude::*;
use spikecube_core::{Buffer, Real, Result};

/// A thread takes this many groups at a time.
const GROUPS: usize = 64;

pub(super) fn add<F: Real>(
    traces: &Buffer<F, 2>,
    windows: &[(u32, u32)],
    table: &Buffer<u32, 2>,
    sums: &mut Buffer<F::Sum, 3>,
) -> Result<()> {
    let [_, samples] = traces.shape();
    let [_, width, len] = sums.shape();
    let traces = traces.as_host()?;
    let table = table.as_host()?;
    let mut windows = windows.to_vec();
    windows.sort_by_key(|&(_, group)| group);
    sums.as_host_mut()?.par_chunks_mut(GROUPS * width * len).enumerate().for_each(|(share, sums)| {
        let [from, to] =
            [share, share + 1].map(|at| windows.partition_point(|&(_, group)| (group as usize) < at * GROUPS));
        for &(first, group) in &windows[from..to] {
            let rows = sums.chunks_mut(len).skip(group as usize % GROUPS * width);
            for (row, &channel) in rows.zip(&table[group as usize * width..][..width]) {
                let Some(trace) = traces.chunks(samples).nth(channel as usize) else { break };
                row.iter_mut().zip(&trace[first as usize..]).for_each(|(sum, value)| *sum += value.widen());
            }
        }
    });
    Ok(())
}
