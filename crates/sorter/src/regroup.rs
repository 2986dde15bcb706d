//! The merges that only whole spike trains can show: across the amplitude drop in a burst, and across drift.

use rayon::prelude::*;
use spikecube_synapse::merge::{compare_waveforms, count_pairs};

use crate::{
    Result,
    assign::Assigned,
    learn::{merge::echoes, unit::Shape},
    prepare::Prepared,
};

/// Two spikes of a unit this close are one, matched twice.
pub(crate) const DUPLICATE_MS: f64 = 0.5;
/// Templates this alike are one unit if their spikes never come within the refractory period, though chance would
/// bring this many there.
const ALIKE: f32 = 0.85;
const EXPECTED_PAIRS: f64 = 8.0;
/// The later spikes of a burst follow within this time.
const BURST_MS: f64 = 15.0;
/// Templates this alike are one unit if each takes over where the displacement leaves the other: they have at most this
/// share of their spikes at the same displacements, and fire at rates within this factor where they are seen.
const AKIN: f32 = 0.6;
const MOST_TOGETHER: f64 = 0.3;
const RATE_FACTOR: f64 = 2.0;
/// The bins of displacement for each knot, and the fewest spikes that can show where a template is seen.
const BINS_PER_KNOT: usize = 2;
const FEWEST_SPIKES: usize = 40;

/// The cosine between each pair of templates that are near each other, the earlier first.
pub(crate) fn cosines(shapes: &[Shape], prepared: &Prepared) -> Result<Vec<(f32, usize, usize)>> {
    let (layout, reach) = (prepared.layout(), prepared.run.samples(0.2) as isize);
    let near = |a: usize, b: usize| {
        prepared.probe().distance(shapes[a].channel as usize, shapes[b].channel as usize)
            <= prepared.run.settings.radius_um
    };
    let cosine = |(a, b): (usize, usize)| {
        let likeness = compare_waveforms(shapes[a].sparse(&layout), shapes[b].sparse(&layout), -reach..=reach)?;
        Ok(((likeness.dot / (shapes[a].energy() * shapes[b].energy()).sqrt()).clamp(0.0, 1.0), a, b))
    };
    (0..shapes.len())
        .into_par_iter()
        .flat_map_iter(|b| (0..b).map(move |a| (a, b)).filter(|&(a, b)| near(a, b)))
        .map(cosine)
        .collect()
}

/// Whether two trains keep one refractory period between them, where they are seen together enough to tell.
fn share_a_refractory_period(a: &[u64], b: &[u64], prepared: &Prepared) -> Result<bool> {
    let samples = |ms: f64| prepared.run.samples(ms) as i64;
    let pairs = |from: i64, to: i64| {
        Result::<f64>::Ok((count_pairs(a, b, from..=to)? + count_pairs(a, b, -to..=-from)?) as f64)
    };
    let (near, far) = (samples(DUPLICATE_MS) + 1, samples(prepared.run.settings.refractory_ms));
    let seen = pairs(near, far)?;
    // The rate of pairs just outside the period, where a burst puts them, or far outside it.
    let around = |to: i64| pairs(far + 1, to).map(|pairs| pairs / (2 * (to - far)) as f64);
    let expected = around(samples(BURST_MS))?.max(around(samples(100.0))?) * (2 * (far - near + 1).max(0)) as f64;
    Ok(expected >= EXPECTED_PAIRS && seen <= 0.1 * expected)
}

/// Whether two trains near `channel` are seen at different displacements, and are one steady train together.
fn take_turns_with_drift(a: &[u64], b: &[u64], channel: usize, prepared: &Prepared) -> bool {
    let (chunks, bins) = (prepared.chunks(), prepared.layout().knots * BINS_PER_KNOT);
    if bins == BINS_PER_KNOT || a.len().min(b.len()) < FEWEST_SPIKES {
        return false;
    }
    // The share of some chunks that is at each displacement.
    let shares = |chunks: Vec<u64>| {
        let mut shares = vec![0.0; bins];
        for run in chunks.chunk_by(|x, y| x == y) {
            shares[prepared.displacement_bin(run[0], channel, bins)] += run.len() as f64 / chunks.len() as f64;
        }
        shares
    };
    let [in_a, in_b] = [a, b].map(|train| shares(train.iter().map(|&frame| chunks.of_frame(frame)).collect()));
    if in_a.iter().zip(&in_b).map(|(a, b)| a.min(*b)).sum::<f64>() > MOST_TOGETHER {
        return false;
    }
    // A train's rate, as its own spikes see it.
    let time = shares(chunks.spread(100_000));
    let rate = |train: &[u64], own: &[f64]| {
        let seen = own.iter().zip(&time).filter(|(_, time)| **time > 0.0);
        train.len() as f64 * seen.map(|(own, time)| own * own / time).sum::<f64>()
    };
    (1.0 / RATE_FACTOR..=RATE_FACTOR).contains(&(rate(a, &in_a) / rate(b, &in_b)))
}

/// The template that each one is merged into, or `None` for one that is dropped.
pub(crate) fn owners(
    shapes: &[Shape],
    assigned: &Assigned,
    cosines: &[(f32, usize, usize)],
    prepared: &Prepared,
) -> Result<Vec<Option<usize>>> {
    let (run, mut trains) = (prepared.run, vec![Vec::new(); shapes.len()]);
    assigned.times.iter().zip(&assigned.units).for_each(|(&time, &unit)| trains[unit as usize].push(time));
    let echoes = echoes(shapes, &trains, run.range.end - run.range.start, run, prepared.probe())?;
    let mut owners: Vec<_> =
        (0..shapes.len()).map(|unit| (!echoes[unit] && !trains[unit].is_empty()).then_some(unit)).collect();
    let mut alike: Vec<_> = cosines.iter().filter(|pair| pair.0 >= AKIN).collect();
    alike.sort_by(|x, y| y.0.total_cmp(&x.0));
    for &(cosine, a, b) in alike {
        let (Some(a), Some(b)) = (owners[a], owners[b]) else { continue };
        if a == b {
            continue;
        }
        let bursts = cosine >= ALIKE && share_a_refractory_period(&trains[a], &trains[b], prepared)?;
        if bursts || take_turns_with_drift(&trains[a], &trains[b], shapes[a].channel as usize, prepared) {
            let (kept, gone) = if trains[a].len() >= trains[b].len() { (a, b) } else { (b, a) };
            let moved = std::mem::take(&mut trains[gone]);
            trains[kept].extend(moved);
            trains[kept].sort();
            owners.iter_mut().filter(|owner| **owner == Some(gone)).for_each(|owner| *owner = Some(kept));
        }
    }
    Ok(owners)
}
