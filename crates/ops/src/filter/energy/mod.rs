//! The Teager-Kaiser energy.

mod host;
mod kernel;

use spikecube_core::{Buffer, Real, Result, ensure, interop};

use super::Edge;

const MOST_LAG: usize = 1 << 20;

/// The Teager-Kaiser energy of each channel, `x[t]² − x[t − lag] · x[t + lag]`, which stresses what is large and brief.
///
/// The classic operator has a `lag` of 1. A chunk needs a margin of `lag`. A NaN spoils the three outputs that use it.
/// In `f16`, the square of a value above 255 is infinite.
///
/// Fails unless `lag` is from 1 to 1,048,576, or if the traces are too short for `edge` to pad them by `lag`.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::filter::{Edge, teager_kaiser};
///
/// let traces = Buffer::from_slice(&Device::host(), [1, 5], &[1.0f32, 1.0, 4.0, 1.0, 1.0])?;
/// assert_eq!(teager_kaiser(&traces, 1, Edge::Nearest)?.to_vec()?, [0.0, -3.0, 15.0, -3.0, 0.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn teager_kaiser<F: Real>(traces: &Buffer<F, 2>, lag: usize, edge: Edge) -> Result<Buffer<F, 2>> {
    ensure!((1..=MOST_LAG).contains(&lag), "the lag is {lag} samples: it must be from 1 to {MOST_LAG}");
    edge.check(traces, traces.device(), lag)?;
    let mut energy = Buffer::empty(traces.device(), traces.shape())?;
    match interop::queue(traces.device()) {
        _ if traces.is_empty() => {}
        None => host::energy(traces.as_host()?, traces.shape()[1], lag, edge, energy.as_host_mut()?),
        Some(queue) => kernel::energy(queue, traces, lag, edge, &mut energy)?,
    }
    Ok(energy)
}
