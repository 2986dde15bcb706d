//! The rules that say, from the distances between waveforms, which earlier unit each of today's is.
//!
//! The numbers are from simulated tissue. There a neuron is typically 0.012 from itself on another day, and nine in ten are
//! within 0.05; chance brings one unit in four within 0.11 of another neuron.

use std::collections::BTreeMap;

/// The odds that two waveforms are one neuron's are even at the distance within which chance brings this share of today's
/// units to another, since tissue whose neurons look alike needs a closer match.
const CHANCE_SHARE: f64 = 0.25;
/// That distance is held within these limits.
const EVEN_ODDS: [f64; 2] = [0.03, 0.14];
/// On this many channels or fewer, such as a tetrode's, strangers look alike whether or not today shows it.
const FEW_CHANNELS: usize = 8;
const MOST_ON_FEW_CHANNELS: f64 = 0.05;
/// The odds fall with this power of the distance.
const STEEPNESS: i32 = 6;
/// Added to each distance: what noise and interpolation leave, which tells no two rivals apart.
const LEAST_DISTANCE: f64 = 0.005;
/// The odds of a unit that was absent are multiplied by this, over its days of absence. Absent units pile up, and many are
/// earlier forms of present ones.
const ODDS_IF_ABSENT: f64 = 0.03;
/// A unit names a candidate at these odds, and keeps its id at this confidence. Being over a half, that is true of at most
/// one pair of each unit.
const LEAST_ODDS: f64 = 0.25;
const SURE: f64 = 0.8;

/// A shank is at the same site if it keeps this many units, and this share of the rest.
const FEWEST_KEPT: usize = 2;
const LEAST_KEPT_SHARE: f64 = 0.1;
/// A shift over this is one of many that were tried, so it needs one unit more.
const FAR_UM: f64 = 20.0;

/// A waveform of an earlier unit and one of today's.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub earlier: u32,
    pub today: u32,
    pub distance: f64,
    /// Those of the earlier unit.
    pub days_absent: u32,
}

/// The earlier unit that one of today's is likeliest to be.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Candidate {
    pub earlier: u32,
    pub confidence: f64,
}

impl Candidate {
    pub fn is_sure(&self) -> bool {
        self.confidence >= SURE
    }
}

/// The distance at which two waveforms are as likely to be of two neurons as of one, from each of today's distance to the
/// `nearest` other unit on a shank of this many `channels`.
pub(super) fn even_odds_distance(mut nearest: Vec<f64>, channels: usize) -> f64 {
    nearest.sort_by(f64::total_cmp);
    let by_chance = nearest.get((CHANCE_SHARE * nearest.len() as f64) as usize).copied().unwrap_or(f64::INFINITY);
    by_chance.clamp(EVEN_ODDS[0], if channels <= FEW_CHANNELS { MOST_ON_FEW_CHANNELS } else { EVEN_ODDS[1] })
}

impl Pair {
    fn odds(&self, even_odds: f64) -> f64 {
        let prior = if self.days_absent == 0 { 1.0 } else { ODDS_IF_ABSENT / f64::from(self.days_absent) };
        prior * (even_odds / (self.distance + LEAST_DISTANCE)).powi(STEEPNESS)
    }
}

/// The candidate of each of today's units that has one.
///
/// Its confidence is the pair's share of the odds of all that could be: the pair, either unit with a rival, or neither.
pub(super) fn candidates(pairs: &[Pair], even_odds: f64) -> BTreeMap<u32, Candidate> {
    // Units are as near as their nearest templates.
    let mut by_today = BTreeMap::<u32, BTreeMap<u32, f64>>::new();
    for pair in pairs {
        let odds = by_today.entry(pair.today).or_default().entry(pair.earlier).or_default();
        *odds = pair.odds(even_odds).max(*odds);
    }
    let mut of_earlier = BTreeMap::<u32, f64>::new();
    for (&earlier, odds) in by_today.values().flatten() {
        *of_earlier.entry(earlier).or_default() += odds;
    }
    let candidate = |own: &BTreeMap<u32, f64>| {
        let (&earlier, &odds) = own.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        let all = 1.0 + own.values().sum::<f64>() + of_earlier[&earlier] - odds;
        // Three decimals, which keep the tables plain.
        (odds >= LEAST_ODDS).then(|| Candidate { earlier, confidence: (1e3 * odds / all).round() / 1e3 })
    };
    by_today.iter().filter_map(|(&today, own)| Some((today, candidate(own)?))).collect()
}

/// Whether a shank that keeps this many ids, of a `possible` number, at this shift, keeps more than chance would.
pub(super) fn is_same_site(kept: usize, possible: usize, shift_um: f64) -> bool {
    let of_the_rest = (LEAST_KEPT_SHARE * possible.saturating_sub(FEWEST_KEPT) as f64) as usize;
    kept >= possible.clamp(1, FEWEST_KEPT) + of_the_rest + usize::from(shift_um > FAR_UM)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(earlier: u32, today: u32, distance: f64) -> Pair {
        Pair { earlier, today, distance, days_absent: 0 }
    }

    /// Today's units with their candidates, and whether they keep those ids.
    fn judged(pairs: &[Pair]) -> Vec<(u32, u32, bool)> {
        candidates(pairs, 0.14).into_iter().map(|(today, own)| (today, own.earlier, own.is_sure())).collect()
    }

    #[test]
    fn a_near_waveform_is_kept_a_further_one_doubtful_and_a_far_one_new() {
        let pairs = [pair(7, 0, 0.02), pair(8, 0, 0.2), pair(8, 1, 0.13), pair(9, 2, 0.3)];
        assert_eq!(judged(&pairs), [(0, 7, true), (1, 8, false)]);
    }

    #[test]
    fn a_close_rival_on_either_day_leaves_doubt() {
        assert_eq!(judged(&[pair(7, 0, 0.02), pair(8, 0, 0.022)]), [(0, 7, false)]);
        assert_eq!(judged(&[pair(7, 0, 0.02), pair(7, 1, 0.022)]), [(0, 7, false), (1, 7, false)]);
        assert_eq!(judged(&[pair(7, 0, 0.0), pair(7, 1, 0.001)]), [(0, 7, false), (1, 7, false)]);
        assert_eq!(judged(&[pair(7, 0, 0.01), pair(7, 1, 0.05)]), [(0, 7, true), (1, 7, false)]);
    }

    #[test]
    fn a_units_own_templates_are_no_rivals() {
        assert_eq!(judged(&[pair(7, 0, 0.02), pair(7, 0, 0.021)]), [(0, 7, true)]);
    }

    #[test]
    fn an_absent_unit_returns_if_it_is_near_and_yields_to_its_present_twin() {
        let absent = |distance: f64| Pair { days_absent: 1, ..pair(3, 0, distance) };
        assert_eq!(judged(&[absent(0.02)]), [(0, 3, true)]);
        assert_eq!(judged(&[absent(0.06)]), [(0, 3, false)]);
        assert_eq!(judged(&[absent(0.02), pair(7, 0, 0.02)]), [(0, 7, true)]);
    }

    #[test]
    fn tissue_whose_neurons_look_alike_needs_a_closer_match() {
        assert_eq!(even_odds_distance(vec![0.5, 0.06, 0.01, 0.07], 96), 0.06);
        assert_eq!(even_odds_distance(vec![0.001; 4], 96), EVEN_ODDS[0]);
        assert_eq!(even_odds_distance(vec![f64::INFINITY], 96), EVEN_ODDS[1]);
        assert_eq!(even_odds_distance(vec![f64::INFINITY], 4), MOST_ON_FEW_CHANNELS);
    }

    #[test]
    fn a_site_is_the_same_only_if_more_is_kept_than_by_chance() {
        assert!(is_same_site(1, 1, 0.0) && is_same_site(2, 5, 0.0) && is_same_site(3, 5, 60.0));
        assert!(!is_same_site(0, 0, 0.0) && !is_same_site(1, 5, 0.0) && !is_same_site(2, 5, 60.0));
        assert!(is_same_site(25, 200, 60.0) && !is_same_site(15, 200, 60.0));
    }
}
