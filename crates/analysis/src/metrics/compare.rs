//! A sorting against the ground truth, by SpikeInterface's definitions and defaults.

use rayon::prelude::*;
use spikecube_base::{Result, ensure};
use spikecube_model::Sorting;

use super::pairing;

/// Spikes this close are the same spike.
const WINDOW_MS: f64 = 0.4;

/// The agreements at which units are related, can be paired, and count as well detected.
const RELATED: f64 = 0.2;
const PAIRED: f64 = 0.5;
const WELL_DETECTED: f64 = 0.8;

/// How one true unit was found.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct TrueUnit {
    /// Its number in the truth.
    pub unit: u32,
    /// The found unit that it is paired with.
    pub paired: Option<u32>,
    /// Its agreement with that unit; 0 without one.
    pub accuracy: f64,
    /// Its agreement with each found unit that shares a spike with it, by ascending number.
    pub agreements: Vec<(u32, f64)>,
}

impl TrueUnit {
    /// Whether the accuracy is at least 0.8.
    pub fn is_well_detected(&self) -> bool {
        self.accuracy >= WELL_DETECTED
    }
}

/// The result of [`compare`]. Lists ascend by unit number, and hold only units that have spikes.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// Each true unit.
    pub true_units: Vec<TrueUnit>,
    /// Found units paired with a true unit at an accuracy of at least 0.8.
    pub well_detected: Vec<u32>,
    /// Found units that agree with no true unit at 0.2.
    pub false_positive: Vec<u32>,
    /// Unpaired found units whose best true unit agrees with them at 0.2, but has another as its best.
    pub redundant: Vec<u32>,
    /// Found units that agree above 0.2 with several true units.
    pub over_merged: Vec<u32>,
}

/// Scores `found` against `truth`.
///
/// Spikes match within 0.4 ms. The agreement of two units is `matched / (true + found − matched)`. Units are paired one
/// to one, for the greatest total agreement among pairs of at least 0.5. Of equally good units, the lowest-numbered is
/// the best. Time grows with the spikes and with the pairs of them that lie within 0.4 ms.
///
/// Fails if the sample rates differ by more than 0.1%.
pub fn compare(truth: &Sorting, found: &Sorting) -> Result<Comparison> {
    let rates = [truth.sample_rate(), found.sample_rate()];
    ensure!(
        (rates[0] / rates[1] - 1.0).abs() <= 1e-3,
        "the sortings have the sample rates {rates:?}: they must be of one recording"
    );
    let (trains, found) = (truth.trains(), Found::new(found));
    let window = (WINDOW_MS / 1e3 * rates[0]) as u64;
    let scores: Vec<_> = trains.par_iter().map(|(_, train)| found.agreements(train, window)).collect();
    let eligible: Vec<_> = scores.iter().map(|row| row.iter().copied().filter(|s| s.1 >= PAIRED).collect()).collect();
    let pairs = pairing::pair(&eligible, found.numbers.len());

    let mut verdicts = vec![Verdict::default(); found.numbers.len()];
    for (row, pair) in scores.iter().zip(&pairs) {
        let favourite = row.iter().copied().reduce(|best, next| if next.1 > best.1 { next } else { best });
        for &(unit, score) in row {
            let verdict = &mut verdicts[unit];
            verdict.relatives += usize::from(score > RELATED);
            if score > verdict.best {
                (verdict.best, verdict.is_favourite) = (score, favourite == Some((unit, score)));
            }
        }
        if let &Some((unit, accuracy)) = pair {
            verdicts[unit].accuracy = accuracy;
        }
    }
    let those = |test: fn(&Verdict) -> bool| {
        found.numbers.iter().zip(&verdicts).filter(|(_, verdict)| test(verdict)).map(|(&number, _)| number).collect()
    };
    let true_units = trains.keys().zip(&scores).zip(&pairs).map(|((&unit, row), pair)| TrueUnit {
        unit,
        paired: pair.map(|(index, _)| found.numbers[index]),
        accuracy: pair.map_or(0.0, |(_, accuracy)| accuracy),
        agreements: row.iter().map(|&(index, score)| (found.numbers[index], score)).collect(),
    });
    Ok(Comparison {
        true_units: true_units.collect(),
        well_detected: those(|unit| unit.accuracy >= WELL_DETECTED),
        false_positive: those(|unit| unit.best < RELATED),
        redundant: those(|unit| unit.accuracy == 0.0 && unit.best >= RELATED && !unit.is_favourite),
        over_merged: those(|unit| unit.relatives > 1),
    })
}

/// How one found unit stands to the true ones.
#[derive(Clone, Default)]
struct Verdict {
    /// Its agreement with the true unit that it is paired with.
    accuracy: f64,
    /// Its highest agreement.
    best: f64,
    /// Whether the true unit of that agreement has no better found unit.
    is_favourite: bool,
    relatives: usize,
}

/// The found sorting, with its units counted from 0.
struct Found<'a> {
    times: &'a [u64],
    units: Vec<u32>,
    numbers: Vec<u32>,
    spikes: Vec<usize>,
}

impl<'a> Found<'a> {
    fn new(sorting: &'a Sorting) -> Self {
        let mut sorted = sorting.units().to_vec();
        sorted.sort_unstable();
        let (numbers, spikes): (Vec<_>, _) = sorted.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).unzip();
        let units = sorting.units().iter().map(|unit| numbers.partition_point(|number| number < unit) as u32).collect();
        Self { times: sorting.times(), units, numbers, spikes }
    }

    /// The agreements above 0 with one true train. The matches are the fewer of the true spikes near a found one and
    /// the found spikes near a true one, so that a spike found twice matches once.
    fn agreements(&self, train: &[u64], window: u64) -> Vec<(usize, f64)> {
        let mut hits = vec![[0; 2]; self.numbers.len()];
        let mut last_hit = vec![usize::MAX; self.numbers.len()];
        let mut counted = 0;
        for (spike, &time) in train.iter().enumerate() {
            let first = self.times.partition_point(|&other| other < time.saturating_sub(window));
            for other in (first..self.times.len()).take_while(|&other| self.times[other].abs_diff(time) <= window) {
                let unit = self.units[other] as usize;
                hits[unit][0] += usize::from(std::mem::replace(&mut last_hit[unit], spike) != spike);
                hits[unit][1] += usize::from(other >= counted);
                counted = counted.max(other + 1);
            }
        }
        let matches = hits.iter().map(|hits| hits[0].min(hits[1])).enumerate().filter(|&(_, matched)| matched > 0);
        matches
            .map(|(unit, matched)| (unit, matched as f64 / (train.len() + self.spikes[unit] - matched) as f64))
            .collect()
    }
}
