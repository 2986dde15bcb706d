//! Each unit's most similar others, and the pairs that are likely one neuron.

use std::collections::BTreeSet;

use rayon::prelude::*;
use serde::Serialize;
use spikecube_analysis::{
    curate::{DUPLICATE_MS, share_a_refractory_period},
    merge::count_pairs,
    metrics::Train,
};
use spikecube_io::phy::SpikeFeatures;

use crate::{
    Review,
    cluster::Cluster,
    features::Scatter,
    thin::short,
    traces::samples_in,
    unit::{BINS, bin_ms},
    waveform::Waveform,
};

/// The page shows this many of a unit's most similar others, from among this many that overlap it most.
const SHOWN: usize = 3;
const EXAMINED: usize = 10;

/// Two units count the same spikes if they have this share of the smaller one's in common, beyond chance. Neighbours
/// that fire together seldom do so to within half a millisecond.
const LEAST_SHARED: f64 = 0.2;
const FEWEST_SHARED: f64 = 5.0;
/// A spike that shrinks and widens in a burst keeps at least this cosine with the first.
const LEAST_COSINE_IN_BURSTS: f32 = 0.85;
/// Waveforms at this cosine, whose peaks are within this factor, differ by no more than one neuron's do over time.
const SAME_COSINE: f32 = 0.98;
const SAME_PEAK_FACTOR: f32 = 1.2;

/// Unless they break each other's refractory period this often, and at this share of chance: then they are two.
const FEWEST_VIOLATIONS: f64 = 8.0;
const LEAST_VIOLATED: f64 = 0.5;

/// The most likely duplicates that are listed, which bounds the page's size.
const LISTED: usize = 300;

#[derive(Serialize)]
pub(crate) struct Pair {
    /// Indices into the page's units, the lower first.
    units: [usize; 2],
    cosine: f32,
    /// The times of the first less those of the second, in bins of twice the autocorrelograms' width.
    correlogram: Option<Vec<u64>>,
    features: Option<Scatter>,
    /// Why they are likely one neuron, if they are.
    duplicate: Option<String>,
}

/// Pairs of a spike of each unit that are close in time.
struct Close {
    seen: f64,
    by_chance: f64,
}

struct Candidate {
    units: [usize; 2],
    cosine: f32,
}

/// The most similar first.
pub(crate) fn pairs(review: &Review, features: Option<&SpikeFeatures>) -> Vec<Pair> {
    let clusters = &review.clusters.list;
    let rate = review.folder.sorting.sample_rate();
    let candidates = neighbours(clusters, rate);
    let reasons: Vec<_> = candidates.par_iter().map(|candidate| duplicate(review, candidate)).collect();
    let listed: BTreeSet<_> = (0..reasons.len()).filter(|&at| reasons[at].is_some()).take(LISTED).collect();
    let mut seen = vec![0; clusters.len()];
    let is_among_best = |candidate: &Candidate| {
        candidate.units.iter().for_each(|&unit| seen[unit] += 1);
        candidate.units.iter().any(|&unit| seen[unit] <= SHOWN)
    };
    let is_shown: Vec<bool> = candidates.iter().map(is_among_best).collect();

    let kept = (0..candidates.len()).into_par_iter().filter(|at| is_shown[*at] || listed.contains(at));
    let pair = |at: usize| {
        let Candidate { units, cosine } = candidates[at];
        let both = units.map(|unit| &clusters[unit]);
        Pair {
            units,
            cosine: short(cosine),
            correlogram: correlogram(both, rate),
            features: features.and_then(|features| Scatter::new(features, both)),
            duplicate: reasons[at].clone(),
        }
    };
    kept.map(pair).collect()
}

/// The most similar first.
fn neighbours(clusters: &[Cluster], rate: f64) -> Vec<Candidate> {
    let waveforms: Vec<_> =
        clusters.iter().enumerate().filter_map(|(unit, cluster)| Some((unit, cluster.waveform.as_ref()?))).collect();
    let nearest = |&(unit, own): &(usize, &Waveform)| {
        let others = waveforms.iter().filter(|(other, _)| *other != unit);
        let mut near: Vec<_> = others.filter_map(|&(other, waveform)| Some((other, own.overlap(waveform)?))).collect();
        near.sort_by(|a, b| b.1.total_cmp(&a.1));
        near.into_iter().take(EXAMINED).map(move |(other, _)| [unit.min(other), unit.max(other)])
    };
    let pairs: BTreeSet<_> = waveforms.par_iter().flat_map_iter(nearest).collect();
    let candidate = |units: [usize; 2]| {
        let [a, b] = units.map(|unit| clusters[unit].waveform.as_ref());
        Some(Candidate { units, cosine: a?.cosine(b?, rate) })
    };
    let mut candidates: Vec<_> = pairs.into_par_iter().filter_map(candidate).collect();
    candidates.sort_by(|a, b| b.cosine.total_cmp(&a.cosine));
    candidates
}

fn duplicate(review: &Review, candidate: &Candidate) -> Option<String> {
    let [a, b] = candidate.units.map(|unit| &review.clusters.list[unit]);
    let rate = review.folder.sorting.sample_rate();
    let refractory_ms = review.limits().refractory_ms;
    let span = review.clock.span();
    let [in_a, in_b] = [a, b].map(|cluster| cluster.times.len() as f64);
    let within = |ms: f64| {
        let reach = samples_in(ms, rate).min(u32::MAX.into()) as i64;
        let by_chance = in_a * in_b * (2 * reach + 1) as f64 / (span.end - span.start) as f64;
        Some(Close { seen: count_pairs(&a.times, &b.times, -reach..=reach).ok()? as f64, by_chance })
    };
    let together = within(DUPLICATE_MS)?;
    let shared = ((together.seen - together.by_chance) / (in_a.min(in_b) - together.by_chance).max(1.0)).min(1.0);
    if together.seen >= FEWEST_SHARED && shared >= LEAST_SHARED {
        return Some(format!("{:.0}% of the smaller one's spikes are in both", 100.0 * shared));
    }
    if candidate.cosine >= LEAST_COSINE_IN_BURSTS
        && share_a_refractory_period(&a.times, &b.times, rate, refractory_ms).ok()?
    {
        return Some("they look alike, and keep one refractory period".into());
    }
    // The halves of a split both have their parent's waveform. That says something only if they follow each other in time.
    let interleave = a.times.first() < b.times.last() && b.times.first() < a.times.last();
    if interleave && a.parts.first()?.template == b.parts.first()?.template {
        return None;
    }
    let peaks = a.waveform.as_ref()?.peak / b.waveform.as_ref()?.peak;
    if candidate.cosine < SAME_COSINE || peaks.max(peaks.recip()) > SAME_PEAK_FACTOR {
        return None;
    }
    let violations = within(refractory_ms)?;
    let are_two = violations.seen >= FEWEST_VIOLATIONS.max(LEAST_VIOLATED * violations.by_chance);
    (!are_two).then(|| "they have the same waveform".into())
}

/// `None` for times or a rate that no recording has.
fn correlogram(clusters: [&Cluster; 2], rate: f64) -> Option<Vec<u64>> {
    let [a, b] = clusters.map(|cluster| Train::new(&cluster.times, 0..u64::MAX, rate).ok());
    a?.correlogram(&b?, 2.0 * BINS * bin_ms(rate), 2.0 * bin_ms(rate)).ok()
}
