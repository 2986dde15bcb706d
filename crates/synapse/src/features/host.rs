use rayon::prelude::*;
use spikecube_core::{Buffer, Real, Result};

use super::Basis;
use crate::{Spikes, lanes::dot};

pub(super) fn project<F: Real>(
    traces: &Buffer<F, 2>,
    spikes: &Spikes,
    table: &Buffer<u32, 2>,
    basis: &Basis<F>,
    features: &mut Buffer<F, 3>,
) -> Result<()> {
    let ([channels, samples], [_, components, width]) = (traces.shape(), features.shape());
    let (traces, table, vectors) = (traces.as_host()?, table.as_host()?, basis.on_device.as_host()?);
    let ((at, on), before, len) = (spikes.on_host()?, basis.window.before(), basis.window.samples());
    let spikes = features.as_host_mut()?.par_chunks_mut(components * width).zip(at).zip(on);
    spikes.for_each_init(Vec::new, |window, ((features, &sample), &main)| {
        features.fill(F::of(0.0));
        let (sample, main) = (sample as usize, main as usize);
        if main >= channels || sample >= samples {
            return;
        }
        for (neighbour, &channel) in table[main * width..][..width].iter().enumerate() {
            let Some(trace) = traces.chunks(samples).nth(channel as usize) else { break };
            window.clear();
            match sample.checked_sub(before).and_then(|first| trace.get(first..first + len)) {
                Some(inside) => window.extend(inside.iter().map(|value| value.widen())),
                None => window
                    .extend((sample..sample + len).map(|t| trace[t.saturating_sub(before).min(samples - 1)].widen())),
            }
            for (component, vector) in vectors.chunks(len).enumerate() {
                features[component * width + neighbour] = F::narrow(dot(window, vector));
            }
        }
    });
    Ok(())
}
