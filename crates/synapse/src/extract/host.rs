use rayon::prelude::*;
use spikecube_core::{Real, Result};
use spikecube_ops::resample::sinc_taps;

use super::Plan;
use crate::Neighbourhoods;

pub(super) fn mark_inside((samples, channels): (&[u32], &[u32]), plan: Plan, inside: &mut [u32]) {
    inside.fill(0);
    for ((inside, &sample), &channel) in inside.iter_mut().zip(samples).zip(channels) {
        let first = (sample as usize).checked_sub(plan.window.before() + plan.radius);
        let fits = first.is_some_and(|first| first + plan.window.samples() + 2 * plan.radius <= plan.samples);
        *inside = u32::from(fits && (channel as usize) < plan.channels);
    }
}

fn vertex([before, at, after]: [f64; 3]) -> f64 {
    let denominator = 2.0 * (before - 2.0 * at + after);
    let usable = denominator.abs() > 1e-12 && denominator.is_finite();
    if usable { ((before - after) / denominator).clamp(-0.5, 0.5) } else { 0.0 }
}

pub(super) fn extract<F: Real>(
    traces: &[F],
    (samples, channels): (&[u32], &[u32]),
    kept: &[u32],
    near: &Neighbourhoods,
    plan: Plan,
    subtract_mean: bool,
    values: &mut [F],
) -> Result<()> {
    let len = plan.window.samples();
    let snippets = values.par_chunks_mut(near.width() * len).zip(kept).filter(|(_, spike)| **spike != u32::MAX);
    snippets.try_for_each_init(Vec::new, |sums, (snippet, &spike)| {
        let (sample, main) = (samples[spike as usize] as usize, channels[spike as usize] as usize);
        let taps: Vec<F::Sum> = match plan.radius {
            0 => vec![F::Sum::of(1.0)],
            radius => {
                let shift = vertex([0, 1, 2].map(|at| traces[main * plan.samples + sample + at - 1].as_f64()));
                sinc_taps(shift, radius)?.into_iter().map(F::Sum::of).collect()
            }
        };
        snippet.fill(F::of(0.0));
        for (row, &channel) in snippet.chunks_mut(len).zip(near.of(main)) {
            let first = channel as usize * plan.samples + sample - plan.window.before() - plan.radius;
            sums.clear();
            sums.resize(len, F::Sum::of(0.0));
            for (from, &tap) in (first..).zip(&taps) {
                sums.iter_mut().zip(&traces[from..from + len]).for_each(|(sum, value)| *sum += tap * value.widen());
            }
            let mean = F::Sum::of(if subtract_mean {
                sums.iter().map(|sum| sum.as_f64()).sum::<f64>() / len as f64
            } else {
                0.0
            });
            row.iter_mut().zip(&*sums).for_each(|(value, &sum)| *value = F::narrow(sum - mean));
        }
        Ok(())
    })
}
