use spikecube_core::Real;

use crate::filter::{
    Edge,
    edge::host::{for_each_piece, read_window},
};

const PIECE: usize = 2048;

pub(super) fn energy<F: Real>(traces: &[F], samples: usize, lag: usize, edge: Edge, energy: &mut [F]) {
    for_each_piece(traces, samples, energy, PIECE, |row, first, energy| {
        let mut windows = [[F::Sum::default(); PIECE]; 3];
        for (window, side) in windows.iter_mut().zip(-1..) {
            read_window(row, first + side * lag as isize, edge, &mut window[..energy.len()]);
        }
        let [before, here, after] = &windows;
        for (at, energy) in energy.iter_mut().enumerate().take(PIECE) {
            *energy = F::narrow(here[at] * here[at] - before[at] * after[at]);
        }
    });
}
