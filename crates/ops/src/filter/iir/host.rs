//! Transposed direct form II in `f64`, as SciPy's, on sixteen stretches of signal at once.
//!
//! Where the impulse response is short, a channel is cut into overlapping stretches, so that a few channels fill the
//! vectors and the threads too, and the way back finds its input in the cache.

use multiversion::{multiversion, target::target_cfg_f};
use rayon::prelude::*;
use spikecube_core::Real;

use super::{Cascade, Start, ZeroPhase};
use crate::filter::{
    Edge,
    design::dc_gain,
    edge::host::{extended, read_window},
    multiply_add,
};

const LANES: usize = 16;
/// The samples that pass through one section before the next: they stay in the nearest cache.
const BLOCK: usize = 128;
/// The least output of a stretch, unless the channel is shorter.
const STRETCH: usize = 8192;

type Lanes = [f64; LANES];
/// One section's two delayed values.
type State = [Lanes; 2];

/// A window of a padded channel, and the part of the output that it gives.
struct Stretch<'a, F> {
    channel: usize,
    row: &'a [F],
    first: isize,
    /// Where `output` begins in the window.
    skip: usize,
    output: &'a mut [F],
}

/// Cuts the channels into windows of one length, which it returns. Each reaches `before` and `after` past its output,
/// or else to the end of the padding.
fn stretches<'a, F: Real>(
    traces: &'a [F],
    samples: usize,
    filtered: &'a mut [F],
    padding: usize,
    [before, after]: [usize; 2],
) -> (Vec<Stretch<'a, F>>, usize) {
    let span = samples.div_ceil((samples / STRETCH.max((before + after).saturating_mul(12))).max(1));
    let total = samples + 2 * padding;
    let len = (span + before).saturating_add(after).min(total);
    let mut stretches = Vec::new();
    for (channel, (row, outputs)) in traces.chunks(samples).zip(filtered.chunks_mut(samples)).enumerate() {
        for (index, output) in outputs.chunks_mut(span).enumerate() {
            let from = padding + index * span;
            let begin = from.saturating_sub(before).min(total - len);
            stretches.push(Stretch {
                channel,
                row,
                first: begin as isize - padding as isize,
                skip: from - begin,
                output,
            });
        }
    }
    (stretches, len)
}

/// The states after `level` has always been the input.
fn steady(sections: &[[f64; 6]], mut level: Lanes) -> Vec<State> {
    let settle = |section: &[f64; 6]| {
        let (gain, input) = (dc_gain(section), level);
        level = input.map(|value| value * gain);
        [gain - section[0], section[2] - section[5] * gain].map(|share| input.map(|value| value * share))
    };
    sections.iter().map(settle).collect()
}

#[multiversion(targets("x86_64+avx512f+avx512vl+fma", "x86_64+avx2+fma"))]
fn recur(sections: &[[f64; 6]], states: &mut [State], block: &mut [Lanes]) {
    const FUSED: bool = target_cfg_f!(any(target_feature = "fma", target_arch = "aarch64"));
    for (&[b0, b1, b2, _, a1, a2], state) in sections.iter().zip(states) {
        let [mut near, mut far] = *state;
        for values in block.iter_mut() {
            for lane in 0..LANES {
                let input = values[lane];
                let output = multiply_add::<_, FUSED>(b0, input, near[lane]);
                near[lane] = multiply_add::<_, FUSED>(-a1, output, multiply_add::<_, FUSED>(b1, input, far[lane]));
                far[lane] = multiply_add::<_, FUSED>(-a2, output, b2 * input);
                values[lane] = output;
            }
        }
        // A state that fades into subnormal numbers would stay there, and they are slow.
        *state = [near, far].map(|lanes| lanes.map(|value| if value.abs() < 1e-290 { 0.0 } else { value }));
    }
}

/// Fills `block` with the windows' samples from `at` on.
#[multiversion(targets("x86_64+avx2+fma"))]
fn gather<F: Real>(group: &[Stretch<'_, F>], at: usize, edge: Edge, block: &mut [Lanes]) {
    let mut rows = [[F::Sum::default(); BLOCK]; LANES];
    for (stretch, row) in group.iter().zip(&mut rows) {
        read_window(stretch.row, stretch.first + at as isize, edge, &mut row[..block.len()]);
    }
    for (time, values) in block.iter_mut().enumerate().take(BLOCK) {
        *values = std::array::from_fn(|lane| rows[lane][time].as_f64());
    }
}

/// Writes what `block`, which begins at `at` in the windows, holds of their outputs.
#[multiversion(targets("x86_64+avx2+fma"))]
fn scatter<F: Real>(block: &[Lanes], at: usize, group: &mut [Stretch<'_, F>]) {
    for (lane, stretch) in group.iter_mut().enumerate().take(LANES) {
        let (from, to) = (at.max(stretch.skip), (at + block.len()).min(stretch.skip + stretch.output.len()));
        if from < to {
            for (output, values) in stretch.output[from - stretch.skip..].iter_mut().zip(&block[from - at..to - at]) {
                *output = F::of(values[lane]);
            }
        }
    }
}

fn first_values<F: Real>(group: &[Stretch<'_, F>], edge: Edge) -> Lanes {
    std::array::from_fn(|lane| group.get(lane).map_or(0.0, |it| extended(it.row, it.first, edge).as_f64()))
}

/// Filters `len` samples of each window forward into `halfway`, and from there backward into the outputs.
#[multiversion(targets("x86_64+avx2+fma"))]
fn both_ways<F: Real>(
    sections: &[[f64; 6]],
    edge: Edge,
    group: &mut [Stretch<'_, F>],
    halfway: &mut [[F::Sum; LANES]],
) {
    let mut block = [[0.0; LANES]; BLOCK];
    let mut states = steady(sections, first_values(group, edge));
    for (index, kept) in halfway.chunks_mut(BLOCK).enumerate() {
        let block = &mut block[..kept.len()];
        gather(group, index * BLOCK, edge, block);
        recur(sections, &mut states, block);
        kept.as_flattened_mut().iter_mut().zip(block.as_flattened()).for_each(|(to, &from)| *to = Real::of(from));
    }
    states = steady(sections, halfway[halfway.len() - 1].map(Real::as_f64));
    for (index, kept) in halfway.chunks(BLOCK).enumerate().rev() {
        let block = &mut block[..kept.len()];
        for (to, from) in block.iter_mut().zip(kept.iter().rev()) {
            *to = std::array::from_fn(|lane| from[lane].as_f64());
        }
        recur(sections, &mut states, block);
        block.reverse();
        scatter(block, index * BLOCK, group);
    }
}

pub(super) fn zero_phase<F: Real>(filter: &ZeroPhase<F>, traces: &[F], samples: usize, filtered: &mut [F]) {
    let (mut stretches, len) = stretches(traces, samples, filtered, filter.padding, [filter.cascade.reach; 2]);
    stretches.par_chunks_mut(LANES).for_each_init(
        || bytemuck::zeroed_vec::<F::Sum>(len * LANES),
        |halfway, group| both_ways(filter.cascade.sos.sections(), filter.edge, group, halfway.as_chunks_mut().0),
    );
}

/// `carried` is `[channel, section]`, or empty before the first chunk.
pub(super) fn causal<F: Real>(
    cascade: &Cascade<F>,
    start: Start,
    carried: &mut Vec<[f64; 2]>,
    traces: &[F],
    samples: usize,
    filtered: &mut [F],
) {
    let sections = cascade.sos.sections();
    let (mut stretches, len) = stretches(traces, samples, filtered, 0, [cascade.reach, 0]);
    let run = |group: &mut [Stretch<'_, F>]| {
        let mut states = steady(sections, first_values(group, Edge::Nearest));
        let resumes = !carried.is_empty() || start == Start::Rest;
        for (lane, stretch) in group.iter().enumerate().filter(|(_, stretch)| resumes && stretch.first == 0) {
            for (index, [near, far]) in states.iter_mut().enumerate() {
                [near[lane], far[lane]] = *carried.get(stretch.channel * sections.len() + index).unwrap_or(&[0.0; 2]);
            }
        }
        let mut block = [[0.0; LANES]; BLOCK];
        for at in (0..len).step_by(BLOCK) {
            let block = &mut block[..BLOCK.min(len - at)];
            gather(group, at, Edge::Nearest, block);
            recur(sections, &mut states, block);
            scatter(block, at, group);
        }
        let ends = (0..group.len()).filter(|&lane| group[lane].skip + group[lane].output.len() == len);
        let ends = ends.filter(|&lane| group[lane].first as usize + len == samples);
        ends.flat_map(|lane| states.iter().map(move |[near, far]| [near[lane], far[lane]])).collect::<Vec<_>>()
    };
    *carried = stretches.par_chunks_mut(LANES).flat_map_iter(run).collect();
}
