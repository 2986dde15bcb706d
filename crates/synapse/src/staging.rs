//! The piece of a kernel that brings windows of the traces into shared memory.

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

/// A row's channel where the row is all zeros.
pub(crate) const NO_CHANNEL: u32 = crate::Neighbourhoods::PADDING;

/// The loads that a unit has in flight.
const BURST: usize = 16;

/// The shape of a tile of windows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    pub rows: usize,
    /// The samples of each window. A row of the tile is `span | 1` long, so that rows start in different banks.
    pub span: usize,
    pub units: usize,
}

impl Tile {
    /// As many of `wanted` rows as fit in 24 KiB.
    pub(crate) fn new<S>(wanted: usize, span: usize, units: usize) -> Self {
        Self { rows: wanted.min((24 << 10) / ((span | 1) * size_of::<S>())).max(1), span, units }
    }
}

/// The whole cube copies, for each row, `span` samples of `channels[row]` from sample `ends[row] - span` on.
///
/// Past either end of the trace the edge sample repeats, so any sample is safe; `samples` is at least 1. A channel is
/// one of the traces' or [`NO_CHANNEL`]. `channels` and `ends` are shared memory just written: this syncs before and
/// after. A burst of loads is behind no branch and ahead of all its stores, since wgpu moves none past a store.
#[cube]
pub(crate) fn stage_windows<F: Float, S: Float>(
    traces: &[F],
    samples: usize,
    channels: &[u32],
    ends: &[u32],
    windows: &mut [S],
    #[comptime] tile: Tile,
) {
    let steps = comptime![(tile.rows * tile.span).div_ceil(tile.units)];
    let bursts = comptime![steps.div_ceil(BURST)];
    let each = comptime![steps.div_ceil(bursts)];
    sync_cube();
    #[unroll(bursts == 1)]
    for burst in 0..bursts {
        let first = burst * comptime![each * tile.units] + UNIT_POS as usize;
        let mut loaded = Array::<S>::new(each);
        #[unroll]
        for step in 0..each {
            let at = first + comptime![step * tile.units];
            let row = min(at / tile.span, comptime![tile.rows - 1]);
            let present = channels[row] != NO_CHANNEL;
            let sample = min(max(ends[row] as usize + at % tile.span, tile.span) - tile.span, samples - 1);
            let value = S::cast_from(traces[select(present, channels[row] as usize * samples + sample, 0usize)]);
            loaded[step] = select(present, value, S::new(0.0f32));
        }
        #[unroll]
        for step in 0..each {
            let at = first + comptime![step * tile.units];
            if at < comptime![tile.rows * tile.span] {
                windows[at / tile.span * comptime![tile.span | 1] + at % tile.span] = loaded[step];
            }
        }
    }
    sync_cube();
}
