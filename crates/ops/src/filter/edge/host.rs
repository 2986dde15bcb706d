use rayon::prelude::*;
use spikecube_core::Real;

use super::Edge;

/// Sample `at` of a channel that is not empty. Past the longest padding that `edge` allows, the value is arbitrary.
pub(crate) fn extended<F: Real>(row: &[F], at: isize, edge: Edge) -> F::Sum {
    let last = row.len() as isize - 1;
    let get = |at: isize| row[at.clamp(0, last) as usize].widen();
    let end = at.clamp(0, last);
    match edge {
        _ if at == end => get(at),
        Edge::Zero => F::Sum::default(),
        Edge::Nearest => get(end),
        Edge::Symmetric => get(2 * end - at + (at - end).signum()),
        Edge::Even => get(2 * end - at),
        Edge::Odd => get(end) + get(end) - get(2 * end - at),
        Edge::Wrap => get(at.rem_euclid(last + 1)),
    }
}

/// Fills `window` with the extended channel from sample `first` on.
#[inline(always)]
pub(crate) fn read_window<F: Real>(row: &[F], first: isize, edge: Edge, window: &mut [F::Sum]) {
    let [from, to] = [-first, row.len() as isize - first].map(|at| at.clamp(0, window.len() as isize) as usize);
    let inside = &row[first.clamp(0, row.len() as isize) as usize..];
    for (slot, value) in window[from..to].iter_mut().zip(inside) {
        *slot = value.widen();
    }
    for at in (0..from).chain(to..window.len()) {
        window[at] = extended(row, first + at as isize, edge);
    }
}

/// Calls `fill(channel, first sample, output)` for each `piece` samples of each channel's output, on all threads.
pub(crate) fn for_each_piece<F: Real>(
    traces: &[F],
    samples: usize,
    output: &mut [F],
    piece: usize,
    fill: impl Fn(&[F], isize, &mut [F]) + Sync,
) {
    output.par_chunks_mut(samples).zip(traces.par_chunks(samples)).for_each(|(output, row)| {
        output
            .par_chunks_mut(piece)
            .enumerate()
            .for_each(|(index, output)| fill(row, (index * piece) as isize, output));
    });
}
