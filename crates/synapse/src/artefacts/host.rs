use rayon::prelude::*;
use spikecube_core::Real;

use super::{BLOCK, Plan};

pub(super) fn blank<F: Real>(
    raw: &[F],
    filtered: &mut [F],
    samples: usize,
    level: f32,
    plan: Plan,
    blanked: &mut [u32],
) {
    let has_level = level.is_finite();
    let (level, none) = (F::Sum::of(level.into()), || vec![[0u32; 2]; blanked.len()]);
    let count = |mut counts: Vec<[u32; 2]>, (raw, filtered): (&[F], &[F])| {
        for (counts, raw) in counts.iter_mut().zip(raw.as_chunks::<BLOCK>().0) {
            counts[0] += u32::from(raw.iter().fold(true, |stuck, value| stuck & (*value == raw[0])));
        }
        for (counts, filtered) in counts.iter_mut().zip(filtered.chunks(BLOCK)).take_while(|_| has_level) {
            counts[1] += u32::from(
                filtered.iter().fold(false, |loud, value| loud | (value.widen() > level) | (-value.widen() > level)),
            );
        }
        counts
    };
    let add = |a: Vec<[u32; 2]>, b: Vec<[u32; 2]>| a.iter().zip(b).map(|(a, b)| [a[0] + b[0], a[1] + b[1]]).collect();
    let counts =
        raw.par_chunks(samples).zip(filtered.par_chunks(samples)).with_min_len(16).fold(none, count).reduce(none, add);
    for (block, _) in counts.iter().enumerate().filter(|(_, counts)| counts[0] >= plan.stuck || counts[1] >= plan.loud)
    {
        blanked[block.saturating_sub(plan.reach)..(block + plan.reach + 1).min(counts.len())].fill(1);
    }
    if blanked.contains(&1) {
        filtered.par_chunks_mut(samples).for_each(|trace| {
            trace
                .chunks_mut(BLOCK)
                .zip(&*blanked)
                .filter(|(_, flag)| **flag != 0)
                .for_each(|(block, _)| block.fill(F::of(0.0)));
        });
    }
}
