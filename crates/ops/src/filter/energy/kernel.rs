use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};

use crate::filter::{
    Edge,
    edge::kernel::{channel, extended},
};

/// The samples of one unit, whose loads are all in flight together.
const EACH: usize = 8;

/// One cube takes `EACH` samples of one channel for each of its units. The neighbours come from the cache.
#[cube(launch_unchecked)]
fn teager_energy<F: Float, S: Float>(
    traces: &[F],
    energy: &mut [F],
    channels: usize,
    samples: usize,
    tiles: usize,
    lag: usize,
    edge: u32,
    #[comptime] units: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if CUBE_POS < channels * tiles {
        let source = channel(CUBE_POS / tiles, samples, edge);
        let first = CUBE_POS % tiles * comptime![EACH * units] + UNIT_POS as usize;
        if first >= lag && first + comptime![(EACH - 1) * units] + lag < samples {
            let mut values = Array::<S>::new(EACH);
            #[unroll]
            for k in 0..EACH {
                let at = source.start + first + k * units;
                let here = S::cast_from(traces[at]);
                values[k] = here * here - S::cast_from(traces[at - lag]) * S::cast_from(traces[at + lag]);
            }
            #[unroll]
            for k in 0..EACH {
                energy[source.start + first + k * units] = F::cast_from(values[k]);
            }
        } else {
            for k in 0..EACH {
                let at = first + k * units;
                if at < samples {
                    let here = S::cast_from(traces[source.start + at]);
                    let before = extended::<F, S>(traces, &source, at as i32 - lag as i32);
                    let after = extended::<F, S>(traces, &source, (at + lag) as i32);
                    energy[source.start + at] = F::cast_from(here * here - before * after);
                }
            }
        }
    }
}

pub(super) fn energy<F: Real>(
    queue: &Queue,
    traces: &Buffer<F, 2>,
    lag: usize,
    edge: Edge,
    energy: &mut Buffer<F, 2>,
) -> Result<()> {
    let ([channels, samples], units) = (traces.shape(), queue.limits().cube_units.min(256));
    let (grid, tiles) = queue.channel_tiles(traces.shape(), EACH * units, units);
    // SAFETY: each position is checked against the channel's length, or clamped to it.
    unsafe {
        launch!(
            unchecked queue, teager_energy, grid, traces, energy, channels, samples, tiles, lag, edge as u32, units,
            floats::<F>()
        )
    }
}
