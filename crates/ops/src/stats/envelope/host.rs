use rayon::prelude::*;
use spikecube_core::Real;

const LANES: usize = 8;

pub(super) fn mean_squares<F: Real>(traces: &[F], samples: usize, cell: usize, powers: &mut [F::Sum]) {
    let square = |value: &F| value.widen() * value.widen();
    powers.par_chunks_mut(samples / cell).zip(traces.par_chunks(samples)).for_each(|(powers, trace)| {
        for (power, values) in powers.iter_mut().zip(trace.chunks(cell)) {
            let (whole, rest) = values.as_chunks::<LANES>();
            let mut sums = [F::Sum::of(0.0); LANES];
            for values in whole {
                (0..LANES).for_each(|lane| sums[lane] += square(&values[lane]));
            }
            *power = sums.into_iter().chain(rest.iter().map(square)).sum::<F::Sum>() / F::Sum::of(cell as f64);
        }
    });
}

pub(super) fn lower_quartiles<F: Real>(values: &[F], len: usize, block: usize, quartiles: &mut [F]) {
    quartiles.par_chunks_mut(len.div_ceil(block)).zip(values.par_chunks(len)).for_each(|(quartiles, row)| {
        let mut own = Vec::with_capacity(block);
        for (at, quartile) in quartiles.iter_mut().enumerate() {
            own.clear();
            own.extend_from_slice(&row[(at * block).min(len - block)..][..block]);
            *quartile = *own.select_nth_unstable_by(block / 4, |a, b| a.as_f64().total_cmp(&b.as_f64())).1;
        }
    });
}
