//! The input is dealt into one row for each sample of a frame, so that a tap meets consecutive values in consecutive
//! frames, and many frames are summed at once in vectors.

use std::collections::BTreeMap;

use multiversion::{multiversion, target::target_cfg_f};
use rayon::prelude::*;
use spikecube_core::{Real, Wide};

use super::Taps;
use crate::filter::{Edge, edge::host::read_window, multiply_add};

/// The frames summed at once: eight of the widest vectors of `f32`, enough to hide the latency of an addition.
const WIDTH: usize = 128;
/// Taps that are this many values apart share their loads, most of which straddle two lines of the cache.
const PAIRED: usize = 16;
/// About the input of one task, which then stays in the nearest cache.
const PIECE: usize = 4096;

pub(super) struct Job<'a> {
    /// `[channel or 1, phase]`.
    pub taps: &'a [Taps],
    pub up: usize,
    pub down: usize,
    pub edge: Edge,
}

/// One channel's taps, laid out for pieces of a number of frames.
struct Layout<S> {
    first: isize,
    /// The length of a dealt row.
    pitch: usize,
    /// The taps of the first phase.
    reach: usize,
    phases: Vec<Phase<S>>,
}

/// Where each weight's values begin among the dealt rows.
struct Phase<S> {
    /// Those of the second weight begin `PAIRED` later.
    pairs: Vec<(usize, [S; 2])>,
    singles: Vec<(usize, S)>,
}

impl<S: Wide> Phase<S> {
    fn new(mut weights: BTreeMap<usize, S>) -> Self {
        let mut phase = Self { pairs: Vec::new(), singles: Vec::new() };
        while let Some((at, weight)) = weights.pop_first() {
            match weights.remove(&(at + PAIRED)) {
                Some(second) => phase.pairs.push((at, [weight, second])),
                None => phase.singles.push((at, weight)),
            }
        }
        phase
    }

    /// The outputs of `N` frames.
    #[inline(always)]
    fn sums<const N: usize, const FUSED: bool>(&self, dealt: &[S]) -> [S; N] {
        let mut sums = [S::default(); N];
        for &(at, [first, second]) in &self.pairs {
            let values = &dealt[at..at + N + PAIRED];
            for k in 0..N {
                sums[k] = multiply_add::<_, FUSED>(first, values[k], sums[k]);
            }
            for k in 0..N {
                sums[k] = multiply_add::<_, FUSED>(second, values[k + PAIRED], sums[k]);
            }
        }
        for &(at, weight) in &self.singles {
            let values = &dealt[at..at + N];
            for k in 0..N {
                sums[k] = multiply_add::<_, FUSED>(weight, values[k], sums[k]);
            }
        }
        sums
    }
}

impl<S: Wide> Layout<S> {
    fn new(phases: &[Taps], down: usize, frames: usize) -> Self {
        let first = phases.iter().map(|taps| taps.first).min().unwrap_or(0);
        let end = phases.iter().map(|taps| taps.first + taps.weights.len() as isize).max().unwrap_or(0);
        let pitch = frames + (end - first) as usize / down;
        let place = |taps: &Taps| {
            let samples = (taps.first - first) as usize..;
            let placed = |(at, &weight): (usize, &f64)| (at % down * pitch + at / down, S::of(weight));
            Phase::new(samples.zip(&taps.weights).map(placed).collect())
        };
        Self { first, pitch, reach: phases[0].weights.len(), phases: phases.iter().map(place).collect() }
    }
}

impl Job<'_> {
    pub(super) fn run<F: Real>(&self, traces: &[F], [samples, outputs]: [usize; 2], output: &mut [F]) {
        let frames = (PIECE / self.down.max(self.up)).clamp(1, outputs.div_ceil(self.up)).next_multiple_of(WIDTH);
        let layouts: Vec<_> = self.taps.chunks(self.up).map(|phases| Layout::new(phases, self.down, frames)).collect();
        output.par_chunks_mut(outputs).zip(traces.par_chunks(samples)).enumerate().for_each(
            |(channel, (output, row))| {
                let layout = &layouts[channel % layouts.len()];
                let scratch = || vec![F::Sum::default(); 2 * layout.pitch * self.down];
                let pieces = output.par_chunks_mut(frames * self.up).enumerate().with_min_len(4);
                pieces.for_each_init(scratch, |scratch, (index, output)| {
                    piece(self, layout, row, (index * frames * self.down) as isize, scratch, output);
                });
            },
        );
    }
}

#[multiversion(targets("x86_64+avx512f+avx512vl+fma", "x86_64+avx2+fma"))]
fn piece<F: Real>(
    job: &Job,
    layout: &Layout<F::Sum>,
    row: &[F],
    from: isize,
    scratch: &mut [F::Sum],
    output: &mut [F],
) {
    const FUSED: bool = target_cfg_f!(any(target_feature = "fma", target_arch = "aarch64"));
    let (window, dealt) = scratch.split_at_mut(layout.pitch * job.down);
    let needed = layout.pitch.min(output.len().div_ceil(job.up) + layout.reach + 2);
    read_window(row, from + layout.first, job.edge, &mut window[..needed * job.down]);
    if job.down > 1 {
        for (sample, dealt) in dealt.chunks_exact_mut(layout.pitch).enumerate() {
            dealt.iter_mut().zip(window.chunks_exact(job.down)).for_each(|(to, frame)| *to = frame[sample]);
        }
    }
    let dealt = if job.down > 1 { dealt } else { window };
    if target_cfg_f!(target_feature = "avx512f") {
        blocks::<F, WIDTH, FUSED>(&layout.phases, dealt, output);
    } else {
        blocks::<F, { WIDTH / 2 }, FUSED>(&layout.phases, dealt, output);
    }
}

/// Fills the output, `N` frames at a time.
#[inline(always)]
fn blocks<F: Real, const N: usize, const FUSED: bool>(phases: &[Phase<F::Sum>], dealt: &[F::Sum], output: &mut [F]) {
    let up = phases.len();
    for (block, output) in output.chunks_mut(N * up).enumerate() {
        for (phase, taps) in phases.iter().enumerate().take(output.len()) {
            let sums = taps.sums::<N, FUSED>(&dealt[block * N..]);
            if up == 1 {
                output.iter_mut().zip(sums).for_each(|(to, sum)| *to = F::narrow(sum));
            } else {
                output[phase..].chunks_mut(up).zip(sums).for_each(|(to, sum)| to[0] = F::narrow(sum));
            }
        }
    }
}
