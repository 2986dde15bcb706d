use std::{hint::black_box, mem};

use multiversion::{multiversion, target::target_cfg_f};
use rayon::prelude::*;
use spikecube_core::{Real, Wide};

use super::{
    TemplateFilter,
    schedule::{Event, Group},
};
use crate::filter::{Edge, edge::host::read_window, multiply_add};

const LANES: usize = 8;
/// The lags whose sums are in registers together.
const LAGS: usize = 9;
/// The most stretches of time that the traces are cut into for the threads.
const TASKS: usize = 256;

/// The groups of one stretch of time, with that stretch of each channel that the template has.
struct Task<'a, F> {
    groups: &'a [Group<'a>],
    rows: Vec<&'a mut [F]>,
}

pub(super) fn subtract<F: Real>(
    filter: &TemplateFilter<F>,
    traces: &mut [F],
    samples: usize,
    groups: &[Group],
    codes: &mut [u32],
) {
    let (length, channels) = (filter.waveform.length, &filter.waveform.channels);
    let batches = groups.chunks(groups.len().div_ceil(TASKS));
    let mut tasks: Vec<_> = batches.map(|groups| Task { groups, rows: Vec::with_capacity(channels.len()) }).collect();
    let rows = traces.chunks_mut(samples).enumerate().filter(|(channel, _)| channels.binary_search(channel).is_ok());
    for (_, mut row) in rows {
        for task in tasks.iter_mut().rev() {
            let (before, own) = mem::take(&mut row).split_at_mut(task.groups[0].window.start);
            task.rows.push(own);
            row = before;
        }
    }
    let mut padded = vec![[F::Sum::default(); LANES]; channels.len() * length.div_ceil(LANES)];
    for (to, from) in padded.chunks_mut(length.div_ceil(LANES)).zip(filter.waveform.values.chunks(length)) {
        to.as_flattened_mut()[..length].copy_from_slice(from);
    }

    let run = |Task { groups, mut rows }: Task<F>| {
        let (origin, mut windows) = (groups[0].window.start, Vec::new());
        let events = groups.iter().flat_map(|group| group.events);
        let fits = events.map(|event| (event.index, fit(filter, &padded, event, origin, &mut rows, &mut windows)));
        fits.collect::<Vec<_>>()
    };
    for (index, code) in tasks.into_par_iter().flat_map_iter(run).collect::<Vec<_>>() {
        codes[index as usize] = code;
    }
}

/// Adds the products of `template` with `window` at each of `N` lags to `sums`, lane by lane.
#[inline(always)]
fn correlate<S: Wide, const N: usize, const FUSED: bool>(
    template: &[[S; LANES]],
    window: &[S],
    sums: &mut [[S; LANES]; N],
) {
    // Were LLVM to see that the lags overlap, it would build each vector by shuffles, which is slower than loading it.
    let step = black_box(1);
    let lagged: [_; N] = std::array::from_fn(|lag| &window[lag * step..].as_chunks::<LANES>().0[..template.len()]);
    for (index, weights) in template.iter().enumerate() {
        for lag in 0..N {
            let (values, sum) = (lagged[lag][index], sums[lag]);
            sums[lag] = std::array::from_fn(|lane| multiply_add::<_, FUSED>(weights[lane], values[lane], sum[lane]));
        }
    }
}

/// Handles one event in `rows`, which begin at sample `origin`, and returns its code. `windows` is scratch.
#[multiversion(targets("x86_64+avx2+fma"))]
fn fit<F: Real>(
    filter: &TemplateFilter<F>,
    padded: &[[F::Sum; LANES]],
    event: &Event,
    origin: usize,
    rows: &mut [&mut [F]],
    windows: &mut Vec<F::Sum>,
) -> u32 {
    const FUSED: bool = target_cfg_f!(any(target_feature = "fma", target_arch = "aarch64"));
    let (length, lags, zero) = (filter.waveform.length, usize::from(event.lags), F::Sum::default());
    let (first, vectors) = (event.first as usize - origin, length.div_ceil(LANES));
    let pitch = vectors * LANES + lags.next_multiple_of(LAGS);
    windows.resize(rows.len() * pitch, zero);
    for (row, window) in rows.iter().zip(windows.chunks_mut(pitch)) {
        read_window(&row[first..first + length + lags - 1], 0, Edge::Zero, window);
    }

    let (mut best, mut most) = (0, f64::NEG_INFINITY);
    for from in (0..lags).step_by(LAGS) {
        let mut sums = [[zero; LANES]; LAGS];
        for (template, window) in padded.chunks(vectors).zip(windows.chunks(pitch)) {
            correlate::<_, LAGS, FUSED>(template, &window[from..], &mut sums);
        }
        for (lag, lanes) in (from..lags).zip(sums) {
            let dot = lanes.into_iter().sum::<F::Sum>().as_f64();
            if !dot.is_finite() {
                return 0;
            }
            if dot > most {
                (best, most) = (lag, dot);
            }
        }
    }

    for (channel, row) in rows.iter_mut().enumerate() {
        let (template, window) = (&padded[channel * vectors..][..vectors], &windows[channel * pitch + best..]);
        let mut sums = [[zero; LANES]];
        correlate::<_, 1, FUSED>(template, window, &mut sums);
        let fitted = sums[0].into_iter().sum::<F::Sum>() / filter.waveform.energies[channel];
        let scale = if filter.scales { fitted } else { Real::of(1.0) };
        if scale > zero {
            let outputs = &mut row[first + best..][..length];
            for ((output, &value), &weight) in outputs.iter_mut().zip(window).zip(template.as_flattened()) {
                *output = F::narrow(multiply_add::<_, FUSED>(-scale, weight, value));
            }
        }
    }
    u32::from(event.code) + best as u32
}
