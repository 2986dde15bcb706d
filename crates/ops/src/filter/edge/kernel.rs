//! Moving a tile of one channel between a buffer and shared memory.

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

use super::Edge;

const ZERO: u32 = Edge::Zero as u32;
const SYMMETRIC: u32 = Edge::Symmetric as u32;
const EVEN: u32 = Edge::Even as u32;
const ODD: u32 = Edge::Odd as u32;
const WRAP: u32 = Edge::Wrap as u32;

/// The loads that a unit has in flight while it stages a tile.
const BATCH: usize = 32;
/// Longer loops over a unit's share of a tile stay loops. They occur where a cube has one unit.
pub(crate) const UNROLLED: usize = 96;

/// One channel of `[channel, sample]` traces, with its extension.
#[derive(CubeType)]
pub(crate) struct Channel {
    /// The index of its first sample.
    pub start: usize,
    /// The position of its last sample.
    pub last: i32,
    /// The extension is constant before this position.
    pub floor: i32,
    /// An [`Edge`].
    pub edge: u32,
}

/// Channel `index`, whose extension never turns constant.
#[cube]
pub(crate) fn channel(index: usize, samples: usize, edge: u32) -> Channel {
    Channel { start: index * samples, last: samples as i32 - 1, floor: (-0x4000_0000i32).runtime(), edge }
}

/// Sample `at` of the channel, or its last one if `at` is outside, on either side.
#[cube]
fn clamped<F: Float, S: Float>(traces: &[F], channel: &Channel, at: i32) -> S {
    S::cast_from(traces[channel.start + (at as u32).min(channel.last as u32) as usize])
}

/// Sample `at` of the extended channel. It reads inside the channel, whatever `at` is.
#[cube]
pub(crate) fn extended<F: Float, S: Float>(traces: &[F], channel: &Channel, at: i32) -> S {
    let at = at.max(channel.floor);
    let end = at.max(0).min(channel.last);
    let mut value = clamped::<F, S>(traces, channel, end);
    if at != end {
        let (past, outward) = (at - end, select(at < end, -1i32, 1i32));
        if channel.edge == ZERO {
            value = S::new(0.0f32);
        } else if channel.edge == SYMMETRIC {
            value = clamped::<F, S>(traces, channel, end - past + outward);
        } else if channel.edge == EVEN {
            value = clamped::<F, S>(traces, channel, end - past);
        } else if channel.edge == ODD {
            value = value + value - clamped::<F, S>(traces, channel, end - past);
        } else if channel.edge == WRAP {
            value = clamped::<F, S>(traces, channel, channel.last - end + past - outward);
        }
    }
    value
}

/// Where sample `at` of a tile lies when a slot is left free after every `gap` samples (0: never).
#[cube]
fn slot(at: usize, #[comptime] gap: usize) -> usize {
    if comptime![gap == 0] { at } else { at + at / gap }
}

/// `at`, a place in shared memory, in a form from which LLVM sees that adding a constant cannot wrap. The constant then
/// goes into the load, which saves two instructions on each.
#[cube]
pub(crate) fn small(at: usize) -> usize {
    at & 0xFFFF
}

/// The whole cube copies `each * units` samples of the extended channel, from `first` on, to `tile`, and synchronises.
///
/// Loads are clamped and unconditional, so that many are in flight; those past the ends are then put right.
#[cube]
pub(crate) fn stage<F: Float, S: Float>(
    traces: &[F],
    channel: &Channel,
    first: i32,
    tile: &mut [S],
    #[comptime] each: usize,
    #[comptime] units: usize,
    #[comptime] gap: usize,
) {
    let unit = UNIT_POS as usize;
    let own = first + unit as i32;
    if comptime![each <= UNROLLED] {
        #[unroll]
        for batch in 0..comptime![each.div_ceil(BATCH)] {
            let count = comptime![BATCH.min(each - batch * BATCH)];
            let mut loaded = Array::<S>::new(count);
            #[unroll]
            for k in 0..count {
                loaded[k] = clamped::<F, S>(traces, channel, own + comptime![((batch * BATCH + k) * units) as i32]);
            }
            #[unroll]
            for k in 0..count {
                tile[slot(unit + comptime![(batch * BATCH + k) * units], gap)] = loaded[k];
            }
        }
    } else {
        for k in 0..each {
            tile[slot(unit + k * units, gap)] = clamped::<F, S>(traces, channel, own + (k * units) as i32);
        }
    }
    if first < 0 || first + comptime![(each * units) as i32 - 1] > channel.last {
        for k in 0..each {
            let at = own + (k * units) as i32;
            if at < 0 || at > channel.last {
                tile[slot(unit + k * units, gap)] = extended::<F, S>(traces, channel, at);
            }
        }
    }
    sync_cube();
}

/// The whole cube, whose units each hold `each` consecutive `values`, writes `count` of them, from the `skip`th on, to
/// `output[to..]`. They pass through `tile`, so that neighbouring units write neighbouring samples.
#[cube]
pub(crate) fn unstage<F: Float, S: Float>(
    values: &Array<S>,
    tile: &mut [S],
    output: &mut [F],
    to: usize,
    skip: usize,
    count: usize,
    #[comptime] each: usize,
    #[comptime] units: usize,
) {
    let unit = UNIT_POS as usize;
    let unroll = comptime![each <= UNROLLED];
    sync_cube();
    #[unroll(unroll)]
    for k in 0..each {
        tile[unit * each + k] = values[k];
    }
    sync_cube();
    for at in range_stepped(unit, count, units) {
        output[to + at] = F::cast_from(tile[skip + at]);
    }
}
