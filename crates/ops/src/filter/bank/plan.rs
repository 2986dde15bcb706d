//! The weights as the kernels take them, and the choice of kernel.

use spikecube_core::{Buffer, Device, Limits, Result, Wide};

use super::Taps;

/// The frames of weights in one turn of the tiled kernel's loop.
pub(super) const BLOCK: usize = 16;
/// The most sums that a unit keeps in registers.
const SUMS: usize = 32;
/// The most products in a stretch of straight code.
const STRAIGHT: usize = 1024;
/// The shared memory of a cube that still lets several share a multiprocessor.
const SHARED_BYTES: usize = 36 << 10;

/// The shape of the tiled kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    pub up: usize,
    pub down: usize,
    pub units: usize,
    /// The frames of one unit: an odd number, so that units read shared memory from different banks.
    pub run: usize,
    /// The samples that each unit stages.
    pub each: usize,
    /// Whether whole blocks of weights come before the `rest`.
    pub loops: bool,
    pub rest: usize,
}

impl Tiling {
    /// The largest that fits, for weights that span `depth` frames.
    fn new<S>(limits: &Limits, up: usize, down: usize, depth: usize) -> Option<Self> {
        let loops = depth > BLOCK + BLOCK / 2;
        let rest = if loops { depth % BLOCK } else { depth };
        let shapes = [128, 64, 32].into_iter().flat_map(|units| {
            let runs = [15, 13, 11, 9, 7, 5, 3, 1].into_iter().filter(move |&run| run > 1 || units == 32 || up > 10);
            runs.map(move |run| (limits.cube_units.min(units), run))
        });
        let mut tilings = shapes.map(|(units, run)| {
            let each = ((units * run + depth - 1) * down).div_ceil(units);
            Self { up, down, units, run, each, loops, rest }
        });
        tilings.find(|tiling| {
            let sums = tiling.run * up;
            let fits = tiling.shared() * size_of::<S>() <= limits.shared_bytes.min(SHARED_BYTES);
            fits && sums <= SUMS && sums * (rest + usize::from(loops) * BLOCK) <= STRAIGHT
        })
    }

    /// The slots between frames in shared memory: an odd number, as `run` is.
    pub(super) fn pitch(&self) -> usize {
        self.down | 1
    }

    /// The slots of shared memory.
    pub(super) fn shared(&self) -> usize {
        ((self.each * self.units).div_ceil(self.down) * self.pitch()).max(self.units * self.run * self.up)
    }
}

pub(super) enum Form {
    /// `weights` is `[channel or 1, sample of the frame, frame, phase]`, the last two padded to a multiple of 4, and
    /// `firsts` has a first sample for each channel, or one for all.
    Tiled { tiling: Tiling, blocks: usize, by_channel: bool },
    /// `weights` is `[phase or channel, tap]`, and `firsts` has a first sample and a number of taps for each row.
    Direct { up: usize, down: usize, by_channel: bool },
}

pub(super) struct Plan<S: Wide> {
    pub form: Form,
    pub weights: Buffer<S, 2>,
    pub firsts: Buffer<i32, 2>,
}

impl Form {
    fn new<S>(limits: &Limits, up: usize, down: usize, depth: usize, by_channel: bool) -> Self {
        match Tiling::new::<S>(limits, up, down, depth) {
            Some(tiling) => Self::Tiled { tiling, blocks: (depth - tiling.rest) / BLOCK, by_channel },
            None => Self::Direct { up, down, by_channel },
        }
    }
}

impl<S: Wide> Plan<S> {
    pub(super) fn shared(device: &Device, phases: &[Taps], down: usize) -> Result<Self> {
        let up = phases.len();
        let first = phases.iter().map(|taps| taps.first).min().unwrap_or(0);
        let span = phases.iter().map(|taps| (taps.first - first) as usize + taps.weights.len()).max().unwrap_or(1);
        let form = Form::new::<S>(device.limits(), up, down, span.div_ceil(down), false);
        let tiled = matches!(form, Form::Tiled { .. });

        let longest = phases.iter().map(|taps| taps.weights.len()).max().unwrap_or(0);
        let shape = if tiled { [down, (span.div_ceil(down) * up).next_multiple_of(4)] } else { [up, longest] };
        let mut weights = vec![S::default(); shape[0] * shape[1]];
        for (phase, taps) in phases.iter().enumerate() {
            for (k, &weight) in taps.weights.iter().enumerate() {
                let at = (taps.first - first) as usize + k;
                let (row, column) = if tiled { (at % down, at / down * up + phase) } else { (phase, k) };
                weights[row * shape[1] + column] = S::of(weight);
            }
        }
        let mut firsts: Vec<_> = phases.iter().map(|taps| [taps.first as i32, taps.weights.len() as i32]).collect();
        if tiled {
            firsts = vec![[first as i32, span as i32]];
        }
        let firsts = Buffer::from_slice(device, [firsts.len(), 2], firsts.as_flattened())?;
        Ok(Self { form, weights: Buffer::from_slice(device, shape, &weights)?, firsts })
    }

    pub(super) fn by_channel(weights: Buffer<S, 2>, firsts: &[i32], len: usize) -> Result<Self> {
        let rows: Vec<_> = firsts.iter().flat_map(|&first| [first, len as i32]).collect();
        let firsts = Buffer::from_slice(weights.device(), [firsts.len(), 2], &rows)?;
        Ok(Self { form: Form::new::<S>(weights.device().limits(), 1, 1, len, true), weights, firsts })
    }
}
