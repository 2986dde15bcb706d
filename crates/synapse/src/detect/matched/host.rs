use multiversion::{multiversion, target::target_cfg_f};
use num_traits::Float;
use rayon::prelude::*;
use spikecube_core::{Buffer, Device, Real, Result};
use spikecube_ops::spatial::Row;

/// A thread takes this many channels, and this many of their samples before the next, while their sources are in the cache.
const CHANNELS: usize = 24;
const SPAN: usize = 512;

/// Each source of a footprint, and its weight.
type Footprint<S> = Vec<(usize, S)>;

/// `[channel][size]`.
pub(super) struct Footprints<F: Real>(Vec<Vec<Footprint<F::Sum>>>);

impl<F: Real> Footprints<F> {
    /// From `[size][channel]`.
    pub fn new(rows: &[Vec<Row>]) -> Self {
        let narrowed = |row: &Row| row.iter().map(|&(source, weight)| (source, F::Sum::of(weight))).collect();
        Self((0..rows[0].len()).map(|channel| rows.iter().map(|rows| narrowed(&rows[channel])).collect()).collect())
    }

    pub fn strongest(&self, traces: &Buffer<F, 2>) -> Result<Buffer<F, 2>> {
        let samples = traces.shape()[1];
        traces.check("traces", &Device::host(), [self.0.len(), samples])?;
        let mut responses = Buffer::empty(traces.device(), traces.shape())?;
        let traces = traces.as_host()?;
        let shares =
            responses.as_host_mut()?.par_chunks_mut(CHANNELS * samples.max(1)).zip(self.0.par_chunks(CHANNELS));
        shares.for_each(|(responses, footprints)| respond(traces, samples, footprints, responses));
        Ok(responses)
    }
}

#[multiversion(targets("x86_64+avx512f+avx512vl+fma", "x86_64+avx2+fma"))]
fn respond<F: Real>(traces: &[F], samples: usize, footprints: &[Vec<Footprint<F::Sum>>], responses: &mut [F]) {
    for first in (0..samples).step_by(SPAN) {
        for (sizes, row) in footprints.iter().zip(responses.chunks_mut(samples)) {
            let row = &mut row[first..samples.min(first + SPAN)];
            // As many samples at once as fill eight vectors, and then the rest.
            let done = if target_cfg_f!(target_feature = "avx512f") {
                runs::<F, 128>(&traces[first..], samples, sizes, row)
            } else {
                runs::<F, 64>(&traces[first..], samples, sizes, row)
            };
            runs::<F, 1>(&traces[first + done..], samples, sizes, &mut row[done..]);
        }
    }
}

/// Fills the whole runs of `N` samples in `row`, and gives their length in all.
#[inline(always)]
fn runs<F: Real, const N: usize>(traces: &[F], samples: usize, sizes: &[Footprint<F::Sum>], row: &mut [F]) -> usize {
    let runs = row.as_chunks_mut::<N>().0;
    for (run, responses) in runs.iter_mut().enumerate() {
        let mut best = sums::<F, N>(&traces[run * N..], samples, &sizes[0]);
        for footprint in &sizes[1..] {
            let sums = sums::<F, N>(&traces[run * N..], samples, footprint);
            for at in 0..N {
                best[at] = if sums[at].abs() > best[at].abs() { sums[at] } else { best[at] };
            }
        }
        for at in 0..N {
            responses[at] = F::narrow(best[at]);
        }
    }
    runs.len() * N
}

#[inline(always)]
fn sums<F: Real, const N: usize>(traces: &[F], samples: usize, footprint: &Footprint<F::Sum>) -> [F::Sum; N] {
    let mut sums = [F::Sum::default(); N];
    for &(source, weight) in footprint {
        let values = &traces[source * samples..][..N];
        for at in 0..N {
            sums[at] += weight * values[at].widen();
        }
    }
    sums
}
