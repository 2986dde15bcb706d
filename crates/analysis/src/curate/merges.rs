//! The merges that only whole spike trains can show: across the amplitude drop in a burst, and across drift.

use rayon::prelude::*;
use spikecube_model::{Preprocessing, Probe, UnitTemplate};

use super::Places;
use crate::{
    Result,
    merge::{compare_waveforms, count_pairs},
};

/// Two spikes of a unit this close are one, matched twice.
pub const DUPLICATE_MS: f64 = 0.5;
/// Templates of one neuron may be centred this far apart in time.
const MOST_LAG_MS: f64 = 0.2;

/// A spike that shrinks and widens in a burst keeps at least this cosine with the first.
pub(super) const LEAST_COSINE_IN_BURSTS: f32 = 0.85;
/// A gap in a cross-correlogram counts if chance would put this many pairs there, and it has at most this share of them.
/// Chance gives none of 8 once in 3,000 times.
const LEAST_EXPECTED_PAIRS: f64 = 8.0;
const MOST_SEEN_SHARE: f64 = 0.1;
/// The later spikes of a burst follow within this time.
const BURST_MS: f64 = 15.0;
/// The flanks of a cross-correlogram reach this far.
const FLANK_MS: f64 = 100.0;

/// Trains are of two neurons if they have this many pairs in the refractory period, and this share of those by chance.
const FEWEST_VIOLATIONS: f64 = 3.0;
const VIOLATED_SHARE: f64 = 0.4;

/// A neuron that drift carries past a few rows of channels keeps at least this cosine with itself.
pub(super) const LEAST_COSINE_ACROSS_DRIFT: f32 = 0.62;
/// Trains take turns if at most this share of their spikes is at the same displacements.
pub(super) const MOST_TOGETHER: f64 = 0.5;
/// Weaker evidence from the trains asks for more from the waveforms: the cosine rises by this times the share that is
/// together, and by this for each factor of `e` between their rates. Both are from a logistic fit to simulated tissue.
const COSINE_FOR_TOGETHER: f64 = 0.3;
const COSINE_FOR_RATES: f64 = 0.07;
/// A unit is absent where it has under this share of its mean rate. A change of state seldom goes that far.
const ABSENT: f64 = 0.05;
/// Fewer spikes cannot show at which displacements a template is seen.
const FEWEST_SPIKES: usize = 15;

/// How alike two templates are.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Similarity {
    /// Their indices, the earlier first.
    pub templates: [usize; 2],
    /// The cosine between their means at the best lag, from 0 to 1.
    pub cosine: f32,
}

/// The similarity of each pair of templates whose main channels are neighbours on `probe`, the sorted channels'.
///
/// Fails on waveforms of different lengths.
pub fn similarities(
    templates: &[UnitTemplate],
    probe: &Probe,
    preprocessing: &Preprocessing,
) -> Result<Vec<Similarity>> {
    let reach = preprocessing.samples_in(MOST_LAG_MS) as isize;
    let places = Places::of_templates(probe, templates);
    let energies: Vec<f32> = templates.iter().map(UnitTemplate::energy).collect();
    let similarity = |pair: [usize; 2]| {
        let [a, b] = pair.map(|template| &templates[template]);
        let likeness = compare_waveforms((&a.channels, &a.mean), (&b.channels, &b.mean), -reach..=reach)?;
        let cosine = likeness.dot / (energies[pair[0]] * energies[pair[1]]).sqrt();
        Ok(Similarity { templates: pair, cosine: cosine.clamp(0.0, 1.0) })
    };
    let earlier =
        |b: usize| places.near(b, preprocessing.radius_um).into_iter().filter(move |&a| a < b).map(move |a| [a, b]);
    (0..templates.len()).into_par_iter().with_max_len(4).flat_map_iter(earlier).map(similarity).collect()
}

/// The pairs of spikes, one from each of two trains, within the refractory period.
struct ClosePairs {
    seen: f64,
    /// Of two neurons.
    expected: f64,
}

fn close_pairs(a: &[u64], b: &[u64], sample_rate: f64, refractory_ms: f64) -> Result<ClosePairs> {
    let samples = |ms: f64| (ms * sample_rate / 1e3).round() as i64;
    let pairs = |from: i64, to: i64| {
        Result::<f64>::Ok((count_pairs(a, b, from..=to)? + count_pairs(a, b, -to..=-from)?) as f64)
    };
    let first = samples(DUPLICATE_MS) + 1;
    let last = samples(refractory_ms);
    // The pairs for each sample of lag: just outside the period, where a burst puts them, or far outside it.
    let density = |to: i64| pairs(last + 1, to).map(|pairs| pairs / (to - last) as f64);
    let outside = density(samples(BURST_MS))?.max(density(samples(FLANK_MS))?);
    Ok(ClosePairs { seen: pairs(first, last)?, expected: outside * (last - first + 1).max(0) as f64 })
}

/// Whether two trains keep one refractory period between them, where they are seen together enough to tell.
///
/// Fails on times that decrease.
pub fn share_a_refractory_period(a: &[u64], b: &[u64], sample_rate: f64, refractory_ms: f64) -> Result<bool> {
    let ClosePairs { seen, expected } = close_pairs(a, b, sample_rate, refractory_ms)?;
    Ok(expected >= LEAST_EXPECTED_PAIRS && seen <= MOST_SEEN_SHARE * expected)
}

/// Whether two trains clearly do not. Fails on times that decrease.
pub fn break_a_refractory_period(a: &[u64], b: &[u64], sample_rate: f64, refractory_ms: f64) -> Result<bool> {
    let ClosePairs { seen, expected } = close_pairs(a, b, sample_rate, refractory_ms)?;
    Ok(seen >= FEWEST_VIOLATIONS && seen > VIOLATED_SHARE * expected)
}

/// The share of the time at whose displacements a unit is all but absent. It may be out of reach there, or be another unit.
///
/// `spikes` and `time` have the share of its spikes, and of the recording, at every displacement.
pub fn absent_share(spikes: &[f64], time: &[f64]) -> f64 {
    spikes.iter().zip(time).filter(|(spikes, time)| **spikes < ABSENT * **time).map(|(_, time)| time).sum()
}

/// The share of two trains' spikes that is at the same displacements, from the share of each at every one.
pub(super) fn together(shares: [&[f64]; 2]) -> f64 {
    shares[0].iter().zip(shares[1]).map(|(a, b)| a.min(*b)).sum()
}

/// Whether two trains, whose templates have this `cosine`, are one neuron's at different displacements.
///
/// `spikes` are their counts, and `shares` the share of each at every displacement. `time` has the share of the
/// recording at each.
pub fn take_turns_with_drift(cosine: f32, spikes: [usize; 2], shares: [&[f64]; 2], time: &[f64]) -> bool {
    let together = together(shares);
    // A train's rate, as its own spikes see it.
    let rate = |side: usize| {
        let seen = shares[side].iter().zip(time).filter(|(_, time)| **time > 0.0);
        spikes[side] as f64 * seen.map(|(own, time)| own * own / time).sum::<f64>()
    };
    let doubt = COSINE_FOR_TOGETHER * together + COSINE_FOR_RATES * (rate(0) / rate(1)).ln().abs();
    spikes[0].min(spikes[1]) >= FEWEST_SPIKES
        && together <= MOST_TOGETHER
        && f64::from(cosine - LEAST_COSINE_ACROSS_DRIFT) >= doubt
}
