use multiversion::multiversion;
use rayon::prelude::*;
use spikecube_core::{Buffer, Real, Result};

use super::Basis;
use crate::Spikes;

/// The components in one vector, and the windows that are summed side by side to hide the latency of an addition.
const LANES: usize = 8;
const ROWS: usize = 4;

pub(super) fn project<F: Real>(
    traces: &Buffer<F, 2>,
    spikes: &Spikes,
    table: &Buffer<u32, 2>,
    basis: &Basis<F>,
    features: &mut Buffer<F, 3>,
) -> Result<()> {
    let ([channels, samples], [_, components, width]) = (traces.shape(), features.shape());
    let (traces, table) = (traces.as_host()?, table.as_host()?);
    let ((at, on), before, len) = (spikes.on_host()?, basis.window.before(), basis.window.samples());
    let mut turned = vec![[F::Sum::default(); LANES]; components.div_ceil(LANES) * len];
    for (at, weight) in basis.components.iter().map(|&weight| F::Sum::of(weight)).enumerate() {
        turned[at / len / LANES * len + at % len][at / len % LANES] = weight;
    }
    let spikes = features.as_host_mut()?.par_chunks_mut(components * width).zip(at).zip(on);
    spikes.for_each_init(
        || vec![F::Sum::default(); width.next_multiple_of(ROWS) * len],
        |windows, ((features, &sample), &main)| {
            features.fill(F::of(0.0));
            let (sample, main) = (sample as usize, main as usize);
            if main >= channels || sample >= samples {
                return;
            }
            // All windows are fetched before any is used, so that their cache misses overlap.
            let near = &table[main * width..][..width];
            let near = &near[..near.iter().take_while(|&&channel| (channel as usize) < channels).count()];
            for (window, &channel) in windows.chunks_mut(len).zip(near) {
                let (window, trace) = (window.iter_mut(), &traces[channel as usize * samples..][..samples]);
                match sample.checked_sub(before).and_then(|first| trace.get(first..first + len)) {
                    Some(inside) => window.zip(inside).for_each(|(to, from)| *to = from.widen()),
                    None => window
                        .zip(sample..)
                        .for_each(|(to, t)| *to = trace[t.saturating_sub(before).min(samples - 1)].widen()),
                }
            }
            products(&turned, windows, [near.len(), width, len], features);
        },
    );
    Ok(())
}

/// Fills the first `near` columns of `features`. `turned` is `[group of components, sample]`.
#[multiversion(targets("x86_64+avx2"))]
fn products<F: Real>(
    turned: &[[F::Sum; LANES]],
    windows: &[F::Sum],
    [near, width, len]: [usize; 3],
    features: &mut [F],
) {
    for (features, turned) in features.chunks_mut(LANES * width).zip(turned.chunks_exact(len)) {
        for first in (0..near).step_by(ROWS) {
            let rows: [_; ROWS] = std::array::from_fn(|row| &windows[(first + row) * len..][..turned.len()]);
            let mut sums = [[F::Sum::default(); LANES]; ROWS];
            for (time, weights) in turned.iter().enumerate() {
                for row in 0..ROWS {
                    for lane in 0..LANES {
                        sums[row][lane] += rows[row][time] * weights[lane];
                    }
                }
            }
            for (column, sums) in (first..near).zip(sums) {
                features[column..].iter_mut().step_by(width).zip(sums).for_each(|(to, sum)| *to = F::narrow(sum));
            }
        }
    }
}
