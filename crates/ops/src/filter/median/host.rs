//! The window is kept sorted. Each step takes one value out and puts one in, with no branch, so it runs in vectors.

use std::{array::from_fn, hint::black_box};

use multiversion::multiversion;
use spikecube_core::{Real, Wide};

use crate::filter::{
    Edge,
    edge::host::{for_each_piece, read_window},
};

/// The stretches of a piece that advance together.
const LANES: usize = 8;

/// The outputs of one task: enough that filling the first windows is a small part of it.
fn piece(window: usize) -> usize {
    LANES * (16 * window).max(512)
}

pub(super) fn medians<F: Real>(traces: &[F], samples: usize, window: usize, edge: Edge, medians: &mut [F]) {
    for_each_piece(traces, samples, medians, piece(window), |row, first, medians| {
        let stretch = medians.len().div_ceil(LANES);
        let mut values = vec![F::Sum::default(); LANES * stretch + window - 1];
        read_window(row, first - (window / 2) as isize, edge, &mut values);
        let middles = slide(&values, stretch, window);
        for (lane, medians) in medians.chunks_mut(stretch).enumerate() {
            medians.iter_mut().zip(&middles).for_each(|(median, middles)| *median = F::narrow(middles[lane]));
        }
        let mut spoilt = 0;
        for at in (0..values.len()).filter(|&at| values[at].as_f64().is_nan()) {
            let end = medians.len().min(at + 1);
            medians[spoilt.max((at + 1).saturating_sub(window)).min(end)..end].fill(F::of(f64::NAN));
            spoilt = end;
        }
    });
}

/// The medians of `stretch` consecutive windows from the start of each stretch. NaN counts as infinite.
#[multiversion(targets("x86_64+avx2+fma"))]
fn slide<S: Wide>(values: &[S], stretch: usize, window: usize) -> Vec<[S; LANES]> {
    let top = [S::infinity(); LANES];
    let across = |at: usize| from_fn(|lane| values[lane * stretch + at].min(S::infinity()));
    let columns: Vec<[S; LANES]> = (0..stretch + window - 1).map(across).collect();
    // The first window grows among infinities, one of which leaves at each step. Another stays past the end.
    let mut sorted = vec![top; window + 1];
    let mut middles = Vec::with_capacity(stretch);
    for (at, &new) in columns.iter().enumerate() {
        let old = if at < window { top } else { columns[at - window] };
        let mut below = [S::neg_infinity(); LANES];
        for rank in 0..window.min(at + 1) {
            // This keeps LLVM from making vectors along the ranks, by shuffles, in place of along the lanes.
            black_box(());
            let (here, above) = (sorted[rank], sorted[rank + 1]);
            let kept: [S; LANES] = from_fn(|lane| if here[lane] < old[lane] { here[lane] } else { above[lane] });
            let lesser: [S; LANES] = from_fn(|lane| if kept[lane] < new[lane] { kept[lane] } else { new[lane] });
            sorted[rank] = from_fn(|lane| if lesser[lane] > below[lane] { lesser[lane] } else { below[lane] });
            below = kept;
        }
        if at + 1 >= window {
            middles.push(sorted[window / 2]);
        }
    }
    middles
}
