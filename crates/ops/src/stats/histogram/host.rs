use rayon::prelude::*;
use spikecube_core::Real;

pub(super) fn count<F: Real>(traces: &[F], samples: usize, edges: &[F::Sum], per_unit: F::Sum, counts: &mut [u32]) {
    let bins = edges.len() - 1;
    counts.par_chunks_mut(bins).zip(traces.par_chunks(samples)).for_each(|(counts, trace)| {
        for value in trace.iter().map(|value| value.widen()).filter(|value| (edges[0]..=edges[bins]).contains(value)) {
            let mut bin = (((value - edges[0]) * per_unit).as_f64() as u32 as usize).min(bins - 1);
            while value < edges[bin] {
                bin -= 1;
            }
            while bin + 1 < bins && value >= edges[bin + 1] {
                bin += 1;
            }
            counts[bin] += 1;
        }
    });
}
