use spikecube_core::{Buffer, Real, Result};

pub(super) fn add<F: Real>(
    traces: &Buffer<F, 2>,
    windows: &[(u32, u32)],
    table: &Buffer<u32, 2>,
    sums: &mut Buffer<F::Sum, 3>,
) -> Result<()> {
    let ([_, samples], [_, width, len]) = (traces.shape(), sums.shape());
    let (traces, table, sums) = (traces.as_host()?, table.as_host()?, sums.as_host_mut()?);
    for &(first, group) in windows {
        for row in group as usize * width..(group as usize + 1) * width {
            let Some(trace) = traces.chunks(samples).nth(table[row] as usize) else { break };
            sums[row * len..][..len]
                .iter_mut()
                .zip(&trace[first as usize..])
                .for_each(|(sum, value)| *sum += value.widen());
        }
    }
    Ok(())
}
