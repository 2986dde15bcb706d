//! Joining the clusters that are one unit, and dropping those that are echoes of another.

use rayon::prelude::*;
use spikecube_model::Probe;
use spikecube_synapse::merge::{compare_waveforms, count_pairs};

use super::unit::{Layout, Mean, Shape, Unit, dot};
use crate::{Result, run::Run};

/// Clusters may differ in size by this factor and still be one unit.
const SIZE_RATIO: f32 = 1.25;
/// The further share by which clusters may differ when they are never seen at the same displacement.
const APART_SHARE: f32 = 0.2;

/// A cluster's means within the basis, where the noise of each is known.
struct Candidate {
    unit: Unit,
    mean: Mean,
    knots: Vec<Mean>,
    /// Whether it is still to be compared with the others.
    fresh: bool,
}

impl Candidate {
    fn new(unit: Unit, layout: &Layout) -> Self {
        let rows = layout.near.of(unit.channel as usize).len();
        let smooth = |mean: Mean| {
            let mut waveform = layout.waveform(&layout.features(&mean.waveform));
            waveform.truncate(rows * layout.len);
            Mean { count: mean.count, waveform }
        };
        let knots = if layout.knots == 1 {
            Vec::new()
        } else {
            (0..layout.knots).map(|knot| smooth(unit.mean_at(knot, layout))).collect()
        };
        Self { mean: smooth(unit.mean(layout)), knots, unit, fresh: true }
    }
}

/// How far apart two clusters are, where under 1 is one unit, and how much later the second is.
fn separation(a: &Candidate, b: &Candidate, run: &Run, layout: &Layout) -> Result<(f32, isize)> {
    let channels = [a, b].map(|candidate| layout.near.of(candidate.unit.channel as usize));
    let compare =
        |x: &Mean, y: &Mean, lags| compare_waveforms((channels[0], &x.waveform), (channels[1], &y.waveform), lags);
    let reach = run.samples(0.3) as isize;
    let overall = compare(&a.mean, &b.mean, -reach..=reach)?;
    // The squared distance and the energy of a pair of means, less what their noise adds.
    let measure = |x: &Mean, y: &Mean| -> Result<(f32, f32)> {
        let likeness = compare(x, y, overall.lag..=overall.lag)?;
        let noise = |mean: &Mean| (likeness.shared * layout.components()) as f32 / mean.count;
        let energies =
            [likeness.energies[0] - noise(x), likeness.energies[1] - noise(y)].map(|energy| energy.max(1e-3));
        let ratio = (energies[0] / energies[1]).sqrt().clamp(1.0 / SIZE_RATIO, SIZE_RATIO);
        Ok((energies[0] / ratio + energies[1] * ratio - 2.0 * likeness.dot, energies[0].min(energies[1])))
    };
    let covered = |side: usize, mean: &Mean| overall.energies[side] >= 0.7 * dot(&mean.waveform, &mean.waveform);
    if overall.cosine() < 0.3 || !covered(0, &a.mean) || !covered(1, &b.mean) {
        return Ok((f32::INFINITY, 0));
    }
    let (mut distance, mut energy, mut share) = (0.0, 0.0, run.settings.merge_share as f32);
    if layout.knots == 1 {
        (distance, energy) = measure(&a.mean, &b.mean)?;
    } else {
        // Compare them at the displacements where both are seen, or come nearest.
        let support = |unit: &Unit, knot: usize| {
            let near = unit
                .knots
                .iter()
                .enumerate()
                .map(|(other, mean)| mean.count / (1.0 + 4.0 * (knot.abs_diff(other) as f32).powi(3)));
            near.sum::<f32>()
        };
        let weights: Vec<f32> =
            (0..layout.knots).map(|knot| 1.0 / (1.0 / support(&a.unit, knot) + 1.0 / support(&b.unit, knot))).collect();
        for (knot, weight) in weights.iter().map(|weight| weight / weights.iter().sum::<f32>()).enumerate() {
            let measured = measure(&a.knots[knot], &b.knots[knot])?;
            (distance, energy) = (distance + weight * measured.0, energy + weight * measured.1);
        }
        let totals = [a.unit.count(), b.unit.count()];
        let together: f32 =
            a.unit.knots.iter().zip(&b.unit.knots).map(|(x, y)| (x.count / totals[0]).min(y.count / totals[1])).sum();
        share += APART_SHARE * (1.0 - together);
    }
    Ok((distance / ((run.settings.merge_distance as f32).powi(2) + share * share * energy), overall.lag))
}

/// Merges the nearest pairs of clusters until none is near enough.
pub(super) fn merge(units: Vec<Unit>, run: &Run, probe: &Probe, layout: &Layout) -> Result<Vec<Unit>> {
    let mut candidates: Vec<Candidate> = units.into_par_iter().map(|unit| Candidate::new(unit, layout)).collect();
    let reach_um = run.settings.radius_um / 2.0;
    while candidates.iter().any(|candidate| candidate.fresh) {
        let channel = |at: usize| candidates[at].unit.channel as usize;
        let partners = |b: usize| {
            let (candidates, channel) = (&candidates, &channel);
            let open = move |&a: &usize| {
                (candidates[a].fresh || candidates[b].fresh) && probe.distance(channel(a), channel(b)) <= reach_um
            };
            (0..b).filter(open).map(move |a| Ok((separation(&candidates[a], &candidates[b], run, layout)?, a, b)))
        };
        let mut pairs: Vec<((f32, isize), usize, usize)> =
            (0..candidates.len()).into_par_iter().flat_map_iter(partners).collect::<Result<_>>()?;
        pairs.retain(|pair| pair.0.0 < 1.0);
        pairs.sort_by(|x, y| x.0.0.total_cmp(&y.0.0));
        // A pair passed over because one side is taken is compared again, since what that side becomes is fresh.
        let mut left: Vec<_> =
            candidates.into_iter().map(|candidate| Some(Candidate { fresh: false, ..candidate })).collect();
        let mut chosen = Vec::new();
        for ((_, lag), a, b) in pairs {
            if left[a].is_some() && left[b].is_some() {
                chosen.extend(left[a].take().zip(left[b].take()).map(|(a, b)| (a.unit, b.unit, lag)));
            }
        }
        candidates = left.into_iter().flatten().collect();
        candidates
            .par_extend(chosen.into_par_iter().map(|(a, b, lag)| Candidate::new(joined(a, b, lag, layout), layout)));
    }
    Ok(candidates.into_iter().map(|candidate| candidate.unit).collect())
}

/// The two as one unit, where the one with more spikes was. The second is `lag` samples later than the first.
fn joined(a: Unit, b: Unit, lag: isize, layout: &Layout) -> Unit {
    let (host, guest, lag) = if a.count() >= b.count() { (a, b, lag) } else { (b, a, -lag) };
    let guest = guest.moved(host.channel, lag, &host.mean(layout).waveform, layout);
    let both = host
        .knots
        .iter()
        .zip(&guest.knots)
        .map(|(x, y)| Mean::pooled([(x, 1.0), (y, 1.0)].into_iter(), layout.values()));
    Unit { channel: host.channel, knots: both.collect() }
}

/// Which units mostly fire with larger ones near them: they are what those units' templates leave behind.
///
/// `samples` is the length of the traces that the ascending `trains` were found in.
pub(crate) fn echoes(
    shapes: &[Shape],
    trains: &[Vec<u64>],
    samples: u64,
    run: &Run,
    probe: &Probe,
) -> Result<Vec<bool>> {
    let (gap, energies): (i64, Vec<f32>) = (run.window.samples() as i64, shapes.iter().map(Shape::energy).collect());
    let is_echo = |unit: usize| {
        let near = |other: usize| {
            probe.distance(shapes[unit].channel as usize, shapes[other].channel as usize)
                <= 2.0 * run.settings.radius_um
        };
        let (own, mut leaders, mut by_chance) = (&trains[unit], Vec::new(), 0.0);
        for other in (0..shapes.len()).filter(|&other| energies[other] > energies[unit] && near(other)) {
            let chance = (own.len() * trains[other].len()) as f64 * (2 * gap + 1) as f64 / samples as f64;
            if count_pairs(own, &trains[other], -gap..=gap)? as f64 > 3.0 * chance + 3.0 {
                leaders.push(&trains[other]);
                by_chance += chance;
            }
        }
        // Each spike counts once: templates that pile up on a few artefacts make many pairs.
        let led = |time: u64, train: &[u64]| {
            let first = train.partition_point(|&other| other + (gap as u64) < time);
            train.get(first).is_some_and(|&other| other <= time + gap as u64)
        };
        let following = own.iter().filter(|&&time| leaders.iter().any(|train| led(time, train))).count();
        Ok(following as f64 - by_chance > 0.5 * own.len() as f64)
    };
    (0..shapes.len()).into_par_iter().map(is_echo).collect()
}
