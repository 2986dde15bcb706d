//! One cube handles a chain of events, one after the other.
//!
//! The search cuts the template into rows, each a piece of one channel, and stages the traces under a slab of rows at a
//! time. A unit takes one segment of one row and keeps a sum for each lag in registers: 48 loads feed 272 products.

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

use crate::order::kernel::is_finite;

/// The samples of the template that a unit takes at once in the search.
pub(super) const SEGMENT: usize = 16;
/// The lags searched at once: all those of the default.
pub(super) const LAGS: usize = 17;
/// The channels that a unit takes at once in the subtraction, and the samples of each.
pub(super) const DEPTH: usize = 4;
pub(super) const STEPS: usize = 4;

/// The shape of a cube's work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    pub units: usize,
    /// The units that share a channel in the subtraction.
    pub lanes: usize,
}

impl Tiling {
    /// The samples of the template in a row.
    pub(super) fn piece(&self) -> usize {
        SEGMENT * self.units.min(4)
    }

    /// The rows of a slab.
    pub(super) fn slab(&self) -> usize {
        self.units * SEGMENT / self.piece()
    }

    /// The slots between staged rows: one more than they hold, and so odd.
    fn pitch(&self) -> usize {
        self.piece() + LAGS
    }

    /// The units that add up one lag's sums.
    fn adders(&self) -> usize {
        self.units.div_ceil(32)
    }

    /// The slots of shared memory: for a slab, or for every unit's sums and the sums of those.
    pub(super) fn shared(&self) -> usize {
        (self.slab() * self.pitch()).max(LAGS * (self.units + 2 * self.adders()))
    }
}

/// The samples that an event may read: `len` from `first` on, in channels of `samples`.
#[derive(CubeType)]
struct Window {
    first: usize,
    len: usize,
    samples: usize,
}

/// Stages the traces under the rows from `row` on, at `lag`. Past the window lie zeros.
#[cube]
fn stage_slab<F: Float, S: Float>(
    traces: &[F],
    rows: &[u32],
    window: &Window,
    row: usize,
    lag: usize,
    shared: &mut [S],
    #[comptime] tiling: Tiling,
) {
    let across = comptime![tiling.units.min(SEGMENT)];
    let down = comptime![tiling.units / across];
    let columns = comptime![(tiling.pitch() - 1) / across];
    let passes = comptime![tiling.slab() / down];
    let (own_row, own_column) = (UNIT_POS as usize / across, UNIT_POS as usize % across);
    let mut loaded = Array::<S>::new(comptime![passes * columns]);
    #[unroll]
    for pass in 0..passes {
        let entry = 2 * (row + own_row + pass * down);
        let start = rows[entry] as usize * window.samples + window.first;
        let from = rows[entry + 1] as usize + lag + own_column;
        #[unroll]
        for column in 0..columns {
            let at = from + column * across;
            let value = S::cast_from(traces[start + at.min(window.len - 1)]);
            loaded[comptime![pass * columns + column]] = select(at < window.len, value, S::new(0.0f32));
        }
    }
    sync_cube();
    let corner = own_row * comptime![tiling.pitch()] + own_column;
    #[unroll]
    for k in 0..comptime![passes * columns] {
        shared[corner + comptime![k / columns * down * tiling.pitch() + k % columns * across]] = loaded[k];
    }
    sync_cube();
}

/// Adds up each lag's `sums` over the cube, in a fixed order, into the first `LAGS` slots of `shared`.
#[cube]
fn total_by_lag<S: Float>(sums: &Array<S>, shared: &mut [S], #[comptime] tiling: Tiling) {
    let unit = UNIT_POS as usize;
    let adders = comptime![tiling.adders()];
    let share = comptime![tiling.units / adders];
    let parts = comptime![LAGS * (tiling.units + adders)];
    sync_cube();
    #[unroll]
    for lag in 0..LAGS {
        shared[comptime![lag * (tiling.units + adders)] + unit + unit / share] = sums[lag];
    }
    sync_cube();
    for part in range_stepped(unit, comptime![LAGS * adders], CUBE_DIM as usize) {
        let mut sum = S::new(0.0f32);
        #[unroll]
        for k in 0..share {
            sum += shared[part * comptime![share + 1] + k];
        }
        shared[parts + part] = sum;
    }
    sync_cube();
    for lag in range_stepped(unit, LAGS, CUBE_DIM as usize) {
        let mut sum = S::new(0.0f32);
        #[unroll]
        for k in 0..adders {
            sum += shared[parts + lag * adders + k];
        }
        shared[lag] = sum;
    }
    sync_cube();
}

/// The winner among `lags`, to every unit; `lags` itself if a dot product is not finite.
#[cube]
fn search<F: Float, S: Float>(
    traces: &[F],
    dealt: &[S],
    rows: &[u32],
    window: &Window,
    lags: usize,
    slabs: usize,
    shared: &mut [S],
    #[comptime] tiling: Tiling,
) -> usize {
    let unit = UNIT_POS as usize;
    let height = comptime![tiling.slab()];
    let own = unit % height * comptime![tiling.pitch()] + unit / height * SEGMENT;
    let mut best = 0usize;
    let mut most = S::new(0.0f32);
    let mut finite = true;
    for from in range_stepped(0usize, lags, LAGS) {
        let mut sums = Array::<S>::new(LAGS);
        #[unroll]
        for lag in 0..LAGS {
            sums[lag] = S::new(0.0f32);
        }
        for slab in 0..slabs {
            let mut weights = Array::<S>::new(SEGMENT);
            #[unroll]
            for k in 0..SEGMENT {
                weights[k] = dealt[(slab * SEGMENT + k) * comptime![tiling.units] + unit];
            }
            stage_slab::<F, S>(traces, rows, window, slab * height, from, shared, tiling);
            #[unroll]
            for at in 0..comptime![SEGMENT + LAGS - 1] {
                let value = shared[own + at];
                #[unroll]
                for lag in comptime![(at + 1).saturating_sub(SEGMENT)]..comptime![LAGS.min(at + 1)] {
                    sums[lag] = fma(weights[comptime![at - lag]], value, sums[lag]);
                }
            }
        }
        total_by_lag::<S>(&sums, shared, tiling);
        for lag in from..lags.min(from + LAGS) {
            let dot = shared[lag - from];
            finite = finite && is_finite::<S>(dot);
            if lag == 0 || dot > most {
                best = lag;
                most = dot;
            }
        }
    }
    select(finite, best, lags)
}

/// What a unit holds of the subtraction: `STEPS` samples of each of `DEPTH` channels.
#[derive(CubeType)]
struct Held<S: Float> {
    values: Array<S>,
    weights: Array<S>,
    /// Each channel's first sample under the template, and its row of the template.
    starts: Array<usize>,
    rows: Array<usize>,
}

/// Loads the samples from `from` on, `lanes` apart. Past the template's end, the weights are 0.
#[cube]
fn hold<F: Float, S: Float>(
    held: &mut Held<S>,
    traces: &[F],
    template: &[S],
    from: usize,
    length: usize,
    #[comptime] lanes: usize,
) {
    #[unroll]
    for k in 0..comptime![DEPTH * STEPS] {
        let (depth, at) = (comptime![k / STEPS], from + comptime![k % STEPS * lanes]);
        let weight = template[held.rows[depth] + at.min(length - 1)];
        held.values[k] = S::cast_from(traces[held.starts[depth] + at.min(length - 1)]);
        held.weights[k] = select(at < length, weight, S::new(0.0f32));
    }
}

/// Fits and subtracts each channel of the template, which begins where `window` does, if the event was `found`.
#[cube]
fn subtract<F: Float, S: Float>(
    traces: &mut [F],
    template: &[S],
    rows: &[u32],
    window: &Window,
    channels: usize,
    scales: bool,
    found: bool,
    shared: &mut [S],
    #[comptime] tiling: Tiling,
) {
    let lanes = comptime![tiling.lanes];
    let teams = comptime![tiling.units / lanes];
    let stride = comptime![STEPS * lanes];
    let fitted = comptime![DEPTH * teams * (lanes + 1)];
    let (team, lane, length) = (UNIT_POS as usize / lanes, UNIT_POS as usize % lanes, window.len);
    let (turns, pieces) = ((length - 1) / stride + 1, (length - 1) / comptime![tiling.piece()] + 1);
    for round in range_stepped(0usize, channels, comptime![DEPTH * teams]) {
        let mut held = Held::<S> {
            values: Array::new(comptime![DEPTH * STEPS]),
            weights: Array::new(comptime![DEPTH * STEPS]),
            starts: Array::new(DEPTH),
            rows: Array::new(DEPTH),
        };
        let mut dots = Array::<S>::new(DEPTH);
        #[unroll]
        for depth in 0..DEPTH {
            let channel = (round + team + depth * teams).min(channels - 1);
            held.starts[depth] = rows[2 * channel * pieces] as usize * window.samples + window.first;
            held.rows[depth] = channel * (length + 1);
            dots[depth] = S::new(0.0f32);
        }
        for turn in 0..turns {
            hold::<F, S>(&mut held, &*traces, template, turn * stride + lane, length, lanes);
            #[unroll]
            for k in 0..comptime![DEPTH * STEPS] {
                let depth = comptime![k / STEPS];
                dots[depth] = fma(held.weights[k], held.values[k], dots[depth]);
            }
        }
        sync_cube();
        #[unroll]
        for depth in 0..DEPTH {
            shared[(team + depth * teams) * comptime![lanes + 1] + lane] = dots[depth];
        }
        sync_cube();
        for local in range_stepped(UNIT_POS as usize, comptime![DEPTH * teams], CUBE_DIM as usize) {
            let mut dot = S::new(0.0f32);
            #[unroll(lanes <= 32)]
            for k in 0..lanes {
                dot += shared[local * comptime![lanes + 1] + k];
            }
            let energy = template[(round + local).min(channels - 1) * (length + 1) + length];
            let scale = select(scales, dot / energy, S::new(1.0f32));
            shared[fitted + local] = select(found && round + local < channels, scale, S::new(0.0f32));
        }
        sync_cube();
        // From the end, where the samples are still held.
        for turn in 0..turns {
            let from = (turns - 1 - turn) * stride + lane;
            if turn > 0 {
                hold::<F, S>(&mut held, &*traces, template, from, length, lanes);
            }
            #[unroll]
            for k in 0..comptime![DEPTH * STEPS] {
                let (depth, at) = (comptime![k / STEPS], from + comptime![k % STEPS * lanes]);
                let scale = shared[fitted + team + depth * teams];
                if scale > S::new(0.0f32) && at < length {
                    traces[held.starts[depth] + at] = F::cast_from(fma(-scale, held.weights[k], held.values[k]));
                }
            }
        }
    }
}

/// One cube handles chain `first + CUBE_POS`, whose events lie between `words[chain]` and `words[chain + 1]`.
///
/// An event is three words: its place in `codes`, its window's first sample, and its number of lags above the code of
/// the earliest. No two chains of a launch overlap.
#[cube(launch_unchecked)]
pub(super) fn template_chains<F: Float, S: Float>(
    traces: &mut [F],
    dealt: &[S],
    template: &[S],
    rows: &[u32],
    words: &[u32],
    codes: &mut [u32],
    first: usize,
    chains: usize,
    samples: usize,
    channels: usize,
    length: usize,
    slabs: usize,
    scales: u32,
    #[comptime] tiling: Tiling,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let mut shared = Shared::<[S]>::new_slice(comptime![tiling.shared()]);
    if CUBE_POS < chains {
        for event in range_stepped(words[first + CUBE_POS] as usize, words[first + CUBE_POS + 1] as usize, 3usize) {
            let (start, lags) = (words[event + 1] as usize, (words[event + 2] >> 16) as usize);
            let window = Window { first: start, len: length + lags - 1, samples };
            let best = search::<F, S>(&*traces, dealt, rows, &window, lags, slabs, &mut shared, tiling);
            let found = best < lags;
            if found && UNIT_POS == 0 {
                codes[words[event] as usize] = (words[event + 2] & 0xFFFF) + best as u32;
            }
            let under = Window { first: start + select(found, best, 0usize), len: length, samples };
            subtract::<F, S>(traces, template, rows, &under, channels, scales != 0, found, &mut shared, tiling);
            // The next event reads what other units wrote. The `cpu` backend, whose cubes have one, lacks this barrier.
            if comptime![tiling.units > 1] {
                sync_storage();
            }
        }
    }
}
