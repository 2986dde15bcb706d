//! The input is dealt into one row for each sample of a frame, so that a tap meets consecutive values in consecutive
//! frames, and many frames are summed at once in vectors.

use multiversion::{multiversion, target::target_cfg_f};
use rayon::prelude::*;
use spikecube_core::{Real, Wide};

use super::Taps;
use crate::filter::{Edge, edge::host::read_window, multiply_add};

/// The frames summed at once: eight vectors of `f32`, enough to hide the latency of an addition.
const WIDTH: usize = 64;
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
    /// For each phase, where each weight's values begin among the dealt rows.
    phases: Vec<Vec<(usize, S)>>,
}

impl<S: Wide> Layout<S> {
    fn new(phases: &[Taps], down: usize, frames: usize) -> Self {
        let first = phases.iter().map(|taps| taps.first).min().unwrap_or(0);
        let end = phases.iter().map(|taps| taps.first + taps.weights.len() as isize).max().unwrap_or(0);
        let pitch = frames + (end - first) as usize / down;
        let place = |taps: &Taps| {
            let samples = (taps.first - first) as usize..;
            samples.zip(&taps.weights).map(|(at, &weight)| (at % down * pitch + at / down, S::of(weight))).collect()
        };
        Self { first, pitch, phases: phases.iter().map(place).collect() }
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
    let needed = layout.pitch.min(output.len().div_ceil(job.up) + layout.phases[0].len() + 2);
    read_window(row, from + layout.first, job.edge, &mut window[..needed * job.down]);
    if job.down > 1 {
        for (sample, dealt) in dealt.chunks_exact_mut(layout.pitch).enumerate() {
            dealt.iter_mut().zip(window.chunks_exact(job.down)).for_each(|(to, frame)| *to = frame[sample]);
        }
    }
    let dealt = if job.down > 1 { dealt } else { window };
    for (block, output) in output.chunks_mut(WIDTH * job.up).enumerate() {
        let dealt = &dealt[block * WIDTH..];
        for (phase, taps) in layout.phases.iter().enumerate().take(output.len()) {
            let mut sums = [F::Sum::default(); WIDTH];
            for &(at, weight) in taps {
                let values = &dealt[at..at + WIDTH];
                for k in 0..WIDTH {
                    sums[k] = multiply_add::<_, FUSED>(weight, values[k], sums[k]);
                }
            }
            if job.up == 1 {
                output.iter_mut().zip(sums).for_each(|(to, sum)| *to = F::narrow(sum));
            } else {
                output[phase..].chunks_mut(job.up).zip(sums).for_each(|(to, sum)| to[0] = F::narrow(sum));
            }
        }
    }
}
