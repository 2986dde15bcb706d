//! Residual units: what a larger unit's template leaves of its spikes.

use rayon::prelude::*;
use spikecube_model::{Preprocessing, Probe, UnitTemplate};

use super::{Places, all_spikes::AllSpikes};
use crate::{
    Result,
    merge::{check_order, count_pairs, leading},
};

/// A neuron's spike can be seen this far from its largest channel, along an axon or a dendrite.
pub const REACH_UM: f64 = 600.0;
/// A unit leads another if they have this multiple of the pairs that chance gives, and this many more.
const TIMES_CHANCE: f64 = 3.0;
const SPARE_PAIRS: f64 = 3.0;
/// Chance is measured between these many windows away too: past a neuron's own burst, and within a network's.
const FLANK_WINDOWS: [i64; 2] = [5, 10];
/// A unit can be residual only if more than this share of its spikes is led.
const MOST_LED: f64 = 0.5;
/// A part of one waveform keeps its lag to within this, however faint it is.
const LOCKED_MS: f64 = 0.07;
/// One that is not faint keeps it to within this, in this share of its pairs. The most exact synapse varies by more.
const EXACT_MS: f64 = 0.035;
const LEAST_EXACT: f64 = 0.8;
/// A template is faint under this size, in standard deviations of the noise. Its spikes' times are then too uncertain to
/// show a lock, and those that nothing leads may be noise.
pub(super) const FAINT_NORM: f32 = 10.0;
/// One that is not faint, and has this share of its spikes alone, is a neuron whatever else it does.
const LEAST_ALONE: f64 = 0.2;
/// A neuron's spikes differ from their mean by up to this share of its size.
const VARIATION: f32 = 0.15;

/// The larger template whose waveform a residual one is a part of.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Residual {
    /// That template's index.
    pub leader: usize,
    /// The commonest number of samples by which the residual follows it.
    pub lag: i64,
    /// The residual's spikes at that lag.
    pub locked: usize,
}

/// How much later each spike of `own` is than each of `other` within `gap`, ascending.
fn lags(own: &[u64], other: &[u64], gap: i64) -> Vec<i64> {
    let mut lags = Vec::new();
    let mut first = 0;
    for &time in own {
        let lag = |other: &u64| time.wrapping_sub(*other) as i64;
        first += leading(&other[first..], |other| lag(&other) > gap);
        lags.extend(other[first..].iter().map(lag).take_while(|&lag| lag >= -gap));
    }
    lags.sort_unstable();
    lags
}

/// The median of the most `lags` that lie within `tolerance` of one value, and their number.
fn commonest(lags: &[i64], tolerance: i64) -> (i64, usize) {
    let count = |first: usize| lags[first..].partition_point(|&lag| lag <= lags[first] + 2 * tolerance);
    let first = (0..lags.len()).max_by_key(|&first| count(first));
    first.map_or((0, 0), |first| (lags[first + count(first) / 2], count(first)))
}

/// The commonest number of samples by which a spike of `own` follows one of `other`, within a window; and how many keep that
/// lag as closely as the parts of one waveform do. Both trains ascend.
pub fn commonest_lag(own: &[u64], other: &[u64], preprocessing: &Preprocessing) -> (i64, usize) {
    commonest(&lags(own, other, preprocessing.samples() as i64), tolerance(preprocessing))
}

fn tolerance(preprocessing: &Preprocessing) -> i64 {
    preprocessing.samples_in(LOCKED_MS).max(1) as i64
}

/// For each template, the larger one that it is a residual of, if any.
///
/// Firing with a larger unit is not enough: neurons drive each other, and burst together. A residual is also a part of
/// that unit's waveform. Either it keeps one lag to it, or it lies under it and is no larger than its variation.
///
/// `frames` is the length of the traces that the ascending `trains` were found in. Fails on times that decrease.
pub fn residual_units(
    templates: &[UnitTemplate],
    trains: &[Vec<u64>],
    frames: u64,
    probe: &Probe,
    preprocessing: &Preprocessing,
) -> Result<Vec<Option<Residual>>> {
    spikecube_base::ensure!(
        trains.len() == templates.len(),
        "{} trains for {} templates",
        trains.len(),
        templates.len()
    );
    trains.par_iter().try_for_each(|train| check_order(train))?;
    let gap = preprocessing.samples() as i64;
    let tolerance = tolerance(preprocessing);
    let exactness = preprocessing.samples_in(EXACT_MS).max(1) as i64;
    let norms: Vec<f32> = templates.iter().map(|template| template.energy().sqrt()).collect();
    let places = Places::of_templates(probe, templates);
    let all = AllSpikes::new(trains);
    let judge = |unit: usize| {
        let own = &trains[unit];
        let pairs = all.close_to(own, gap as u64);
        let is_faint = norms[unit] < FAINT_NORM;
        let mut leaders = Vec::new();
        let mut best: Option<Residual> = None;
        let mut by_chance = 0.0;
        for other in places.near(unit, REACH_UM).into_iter().filter(|&other| norms[other] > norms[unit]) {
            let train = &trains[other];
            let close = pairs[other] as f64;
            let mut chance = (own.len() * train.len()) as f64 * (2 * gap + 1) as f64 / frames as f64;
            if close <= TIMES_CHANCE * chance + SPARE_PAIRS && close < MOST_LED * own.len() as f64 {
                continue;
            }
            let distance = probe.distance(templates[unit].main_channel(), templates[other].main_channel());
            let lags = lags(own, train, gap);
            let [from, to] = FLANK_WINDOWS.map(|windows| windows * gap);
            let flanks = count_pairs(own, train, from..=to)? + count_pairs(own, train, -to..=-from)?;
            chance = chance.max(flanks as f64 * gap as f64 / (to - from) as f64);
            let (lag, locked) = commonest(&lags, tolerance);
            let locked_by_chance = chance * tolerance as f64 / gap as f64;
            let is_locked = locked as f64 > TIMES_CHANCE * locked_by_chance + SPARE_PAIRS
                && locked as f64 > MOST_LED * (lags.len() as f64 - chance).max(MOST_LED * own.len() as f64);
            let is_exact = commonest(&lags, exactness).1 as f64 >= LEAST_EXACT * (lags.len() as f64 - chance);
            let is_part = is_locked && (is_faint || is_exact);
            let lies_under =
                distance <= preprocessing.radius_um && lags.len() as f64 > TIMES_CHANCE * chance + SPARE_PAIRS;
            let is_variation = lies_under && (is_faint || norms[unit] < VARIATION * norms[other]);
            // What a collision leaves keeps its lag to one of the two, and at other times lies under the second.
            if is_locked || lies_under {
                leaders.push(other);
                by_chance += chance;
            }
            if is_part || is_variation {
                best = best.filter(|best| best.locked >= locked).or(Some(Residual { leader: other, lag, locked }));
            }
        }
        if best.is_none() {
            return Ok(None);
        }
        // Each spike counts once: templates that pile up on a few artefacts make many pairs.
        let is_leader = all.marking(&leaders);
        let led = own.iter().filter(|&&time| all.any_near(time, gap as u64, &is_leader)).count() as f64;
        let spikes = own.len() as f64;
        let alone = spikes - led;
        // Chance leads the same share of the spikes that would be alone.
        let expected_alone = spikes * (-by_chance / spikes).exp();
        let most_alone = if is_faint { 1.0 - MOST_LED } else { LEAST_ALONE };
        Ok(best.filter(|_| alone < most_alone * expected_alone))
    };
    (0..templates.len()).into_par_iter().with_max_len(1).map(judge).collect()
}
