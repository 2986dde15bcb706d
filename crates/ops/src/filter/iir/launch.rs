//! Choosing between overlapping tiles, where the impulse response is short, and an exact scan over tiles.

use spikecube_core::{
    Buffer, Real, Result, Wide,
    interop::{Queue, elem, floats, launch},
};

use super::{
    Start,
    kernel::{CARRIED, CHAINED, Tiling, WRITES, iir_both_ways, iir_leap, iir_one_way},
    plan::Plan,
};
use crate::filter::Edge;

/// One run of the filter over all channels.
struct Pass<'a, S: Wide> {
    backward: bool,
    edge: Edge,
    padding: usize,
    /// The state before the first sample; without one, the steady state for that sample.
    carried: Option<&'a Buffer<S, 2>>,
}

pub(super) fn zero_phase<F: Real>(
    queue: &Queue,
    plan: &Plan<F::Sum>,
    traces: &Buffer<F, 2>,
    edge: Edge,
    padding: usize,
    filtered: &mut Buffer<F, 2>,
) -> Result<()> {
    let [channels, samples] = traces.shape();
    if 4 * plan.reach > plan.tile() {
        let mut halfway = Buffer::<F::Sum, 2>::empty(traces.device(), [channels, samples + 2 * padding])?;
        one_way(queue, plan, Pass { backward: false, edge, padding, carried: None }, traces, &mut halfway)?;
        let back = Pass { backward: true, edge: Edge::Nearest, padding: 0, carried: None };
        return one_way(queue, plan, back, &halfway, filtered).map(drop);
    }
    // Whole lines of the cache, so that no two cubes write to one.
    let span = (plan.tile() - 2 * plan.reach) / 32 * 32;
    let span = if span == 0 { plan.tile() - 2 * plan.reach } else { span };
    let (grid, tiles) = queue.channel_tiles(traces.shape(), span, plan.units);
    let (halo, tiling) = (plan.reach as i32, Tiling { units: plan.units, run: plan.run });
    // SAFETY: reads are clamped to the channel, writes stop at its end, and the table has a row for each section.
    unsafe {
        launch!(
            unchecked queue, iir_both_ways, grid, traces, &plan.table, filtered, channels, samples, tiles,
            plan.sections, span, halo, padding as i32, edge as u32, tiling, floats::<F>()
        )
    }
}

/// Returns the state after the last sample.
pub(super) fn causal<F: Real>(
    queue: &Queue,
    plan: &Plan<F::Sum>,
    start: Start,
    state: Option<&Buffer<F::Sum, 2>>,
    traces: &Buffer<F, 2>,
    filtered: &mut Buffer<F, 2>,
) -> Result<Buffer<F::Sum, 2>> {
    let shape = [traces.shape()[0], 2 * plan.sections + 1];
    let rest = (state.is_none() && start == Start::Rest).then(|| Buffer::zeros(traces.device(), shape)).transpose()?;
    let pass = Pass { backward: false, edge: Edge::Nearest, padding: 0, carried: state.or(rest.as_ref()) };
    one_way(queue, plan, pass, traces, filtered)
}

/// Fills `filtered` with the middle of the padded channels' output, and returns the state after their last sample.
fn one_way<F: Real, O: Real, S: Wide>(
    queue: &Queue,
    plan: &Plan<S>,
    pass: Pass<S>,
    traces: &Buffer<F, 2>,
    filtered: &mut Buffer<O, 2>,
) -> Result<Buffer<S, 2>> {
    let ([channels, samples], device) = (traces.shape(), traces.device());
    let (total, states) = (samples + 2 * pass.padding, 2 * plan.sections);
    let trim = (total - filtered.shape()[1]) / 2;
    let overlaps = 2 * plan.reach <= plan.tile();
    let halo = if overlaps { plan.reach } else { 0 };
    let tiles = total.saturating_sub(halo).div_ceil(plan.tile() - halo).max(1);

    let (grid, tiling) = (queue.tiles(channels * tiles, plan.units), Tiling { units: plan.units, run: plan.run });
    let mut run = |flags: u32, chain: Option<&Buffer<S, 2>>| {
        let rows = if flags & WRITES == 0 { channels * tiles } else { channels };
        let mut exits = Buffer::<S, 2>::empty(device, [rows, states + 1])?;
        let flags = flags | pass.carried.map_or(0, |_| CARRIED) | chain.map_or(0, |_| CHAINED);
        // SAFETY: reads are clamped to the channel, writes stop at its end, and a state is read only under its flag.
        unsafe {
            launch!(
                unchecked queue, iir_one_way, grid, traces, &plan.table, pass.carried.unwrap_or(&plan.table),
                chain.unwrap_or(&plan.table), &mut *filtered, &mut exits, channels, samples, tiles, plan.sections, halo,
                pass.padding, trim, pass.edge as u32, flags, tiling, pass.backward,
                [elem::<F>(), elem::<O>(), elem::<S>()]
            )?;
        }
        Ok(exits)
    };
    if overlaps || tiles == 1 {
        return run(WRITES, None);
    }
    let mut chain = run(0, None)?;
    for level in (0..plan.leaps.shape()[0]).take_while(|level| 1 << level < tiles - 1) {
        let (mut next, len) = (Buffer::empty(device, chain.shape())?, chain.len());
        let grid = queue.elementwise(len);
        launch!(queue, iir_leap, grid, &chain, &plan.leaps, &mut next, len, tiles, states, level, elem::<S>())?;
        chain = next;
    }
    run(WRITES, Some(&chain))
}
