//! Power by channel and by time.

mod host;
mod kernel;

use spikecube_core::{Buffer, Real, Result, ensure, interop};

/// These bound the loops of a kernel's unit.
const MOST_CELL: usize = 16_384;
const MOST_BLOCK: usize = 128;

/// The mean square of each `cell` consecutive samples, `[channel, cell]`. Samples past the last whole cell are left out.
///
/// Fails unless `cell` is from 1 to 16,384.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::stats::mean_squares;
///
/// let traces = Buffer::from_slice(&Device::host(), [1, 5], &[1.0f32, -1.0, 3.0, 1.0, 9.0])?;
/// assert_eq!(mean_squares(&traces, 2)?.to_vec()?, [1.0, 5.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn mean_squares<F: Real>(traces: &Buffer<F, 2>, cell: usize) -> Result<Buffer<F::Sum, 2>> {
    ensure!((1..=MOST_CELL).contains(&cell), "cells of {cell} samples: use 1 to {MOST_CELL}");
    let [channels, samples] = traces.shape();
    let mut powers = Buffer::empty(traces.device(), [channels, samples / cell])?;
    match interop::queue(traces.device()) {
        _ if powers.is_empty() => {}
        None => host::mean_squares(traces.as_host()?, samples, cell, powers.as_host_mut()?),
        Some(queue) => kernel::mean_squares(queue, traces, cell, &mut powers)?,
    }
    Ok(powers)
}

/// In each `block` consecutive values, the one that has a quarter of them below it, `[channel, block]`. The last block
/// ends with the row, and so may overlap the one before; a row shorter than a block is one block.
///
/// Of [`mean_squares`] over about a spike's length, it is a measure of the noise that dense spikes hardly raise. A NaN
/// leaves its block's value unspecified. Fails unless `block` is from 1 to 128.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::stats::lower_quartiles;
///
/// let powers = Buffer::from_slice(&Device::host(), [1, 6], &[9.0f32, 1.0, 2.0, 90.0, 7.0, 8.0])?;
/// assert_eq!(lower_quartiles(&powers, 4)?.to_vec()?, [2.0, 7.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn lower_quartiles<F: Real>(values: &Buffer<F, 2>, block: usize) -> Result<Buffer<F, 2>> {
    ensure!((1..=MOST_BLOCK).contains(&block), "blocks of {block} values: use 1 to {MOST_BLOCK}");
    let [channels, len] = values.shape();
    let mut quartiles = Buffer::empty(values.device(), [channels, len.div_ceil(block)])?;
    let block = block.min(len);
    match interop::queue(values.device()) {
        _ if quartiles.is_empty() => {}
        None => host::lower_quartiles(values.as_host()?, len, block, quartiles.as_host_mut()?),
        Some(queue) => kernel::lower_quartiles(queue, values, block, &mut quartiles)?,
    }
    Ok(quartiles)
}
