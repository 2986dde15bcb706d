//! Two results of one recording: which units agree, were split, were merged, or are in one alone.

use std::{collections::BTreeMap, path::Path};

use serde::Serialize;
use spikecube_analysis::metrics::compare;
use spikecube_model::{Error, Result, Sorting};

use crate::{Review, page, save};

/// The agreements at which SpikeInterface calls two units related, a match, and a good match.
const RELATED: f64 = 0.2;
const MATCHED: f64 = 0.5;
const AGREED: f64 = 0.8;
/// A unit is also a piece of another that has this share of its spikes, if they are this share of the other's. Less is
/// a sorter's usual contamination.
const MOSTLY: f64 = 0.5;
const LEAST_PIECE: f64 = 0.05;
/// Units of a few spikes share some by chance, and are linked by fewer than this only if they match.
const FEWEST_SHARED: usize = 4;

/// What became of units of the first result in the second.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// One in each, at an agreement of 0.8 or more.
    Agree,
    /// One in each, at less.
    Partly,
    /// One in the first, and several in the second.
    Split,
    /// Several in the first, and one in the second.
    Merged,
    /// Several in each.
    Mixed,
    /// In the first alone.
    OnlyA,
    /// In the second alone.
    OnlyB,
}

impl Verdict {
    /// Its name for people.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Agree => "agree",
            Self::Partly => "partly agree",
            Self::Split => "split in B",
            Self::Merged => "merged in B",
            Self::Mixed => "mixed",
            Self::OnlyA => "only in A",
            Self::OnlyB => "only in B",
        }
    }
}

/// Two units that have spikes in common.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Link {
    /// The unit of the first result.
    pub a: u32,
    /// That of the second.
    pub b: u32,
    /// The spikes that are in both, to within 0.4 ms.
    pub shared: usize,
    /// Those over the spikes that are in either.
    pub agreement: f64,
}

/// Units that are linked with each other, and with no others.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// How they stand to each other.
    pub verdict: Verdict,
    /// Those of the first result, ascending.
    pub a: Vec<u32>,
    /// Those of the second.
    pub b: Vec<u32>,
    /// The spikes of all in `a`.
    pub spikes_a: usize,
    /// The spikes of all in `b`.
    pub spikes_b: usize,
    /// The spikes that the links share, over those that are on either side.
    pub agreement: f64,
    /// By ascending units.
    pub links: Vec<Link>,
}

/// Two results of one recording, matched by their spike times.
///
/// ```
/// use spikecube_model::Sorting;
/// use spikecube_report::{Comparison, Verdict};
///
/// let times = vec![100, 200, 300, 400];
/// let whole = Sorting::new(30_000.0, times.clone(), vec![0, 0, 0, 0])?;
/// let halves = Sorting::new(30_000.0, times, vec![1, 2, 1, 2])?;
/// assert_eq!(Comparison::new(&whole, &halves)?.groups[0].verdict, Verdict::Split);
/// # Ok::<(), spikecube_report::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The number of groups of each verdict that occurs.
    pub counts: BTreeMap<Verdict, usize>,
    /// Each unit that has spikes is in one. They are in the order of their verdicts, and then of their units.
    pub groups: Vec<Group>,
}

impl Comparison {
    /// Fails if the sample rates differ by more than 0.1%.
    pub fn new(a: &Sorting, b: &Sorting) -> Result<Self> {
        let scored = compare(a, b).map_err(|cause| Error::invalid(cause.to_string()))?;
        let [in_a, in_b] = [a, b].map(spike_counts);
        let mut links = Vec::new();
        for unit in &scored.true_units {
            let own = unit.agreements.iter();
            links.extend(
                own.filter_map(|&(b, agreement)| link([unit.unit, b], [in_a[&unit.unit], in_b[&b]], agreement)),
            );
        }

        let mut sets: Vec<Vec<Link>> = Vec::new();
        for link in links {
            let touches = |set: &mut Vec<Link>| set.iter().any(|other| other.a == link.a || other.b == link.b);
            let mut joined: Vec<_> = sets.extract_if(.., touches).flatten().collect();
            joined.push(link);
            sets.push(joined);
        }
        let group = |a: Vec<u32>, b: Vec<u32>, links: Vec<Link>| {
            let spikes_a: usize = a.iter().map(|unit| in_a[unit]).sum();
            let spikes_b: usize = b.iter().map(|unit| in_b[unit]).sum();
            // A spike that two units of one side both have is in two links.
            let shared = links.iter().map(|link| link.shared).sum::<usize>().min(spikes_a).min(spikes_b);
            let agreement = shared as f64 / (spikes_a + spikes_b - shared) as f64;
            Group { verdict: verdict(a.len(), b.len(), agreement), a, b, spikes_a, spikes_b, agreement, links }
        };
        let mut groups = Vec::new();
        let [mut alone_a, mut alone_b] = [in_a.clone(), in_b.clone()];
        for mut links in sets {
            links.sort_by_key(|link| [link.a, link.b]);
            let a = links.iter().map(|link| link.a).filter(|unit| alone_a.remove(unit).is_some()).collect();
            let mut b: Vec<_> = links.iter().map(|link| link.b).filter(|unit| alone_b.remove(unit).is_some()).collect();
            b.sort_unstable();
            groups.push(group(a, b, links));
        }
        groups.extend(alone_a.into_keys().map(|unit| group(vec![unit], Vec::new(), Vec::new())));
        groups.extend(alone_b.into_keys().map(|unit| group(Vec::new(), vec![unit], Vec::new())));
        groups.sort_by_key(|group| (group.verdict, group.a.first().copied(), group.b.first().copied()));
        let counts = groups.chunk_by(|x, y| x.verdict == y.verdict).map(|run| (run[0].verdict, run.len())).collect();
        Ok(Self { counts, groups })
    }

    /// The JSON that `spikecube compare --json` prints.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is a string")
    }

    /// Writes one offline page, with the waveforms and amplitudes of each group. `results` are the two whose sortings
    /// were compared.
    ///
    /// Fails if `path` is taken by anything but such a page, or cannot be written.
    pub fn write_page(&self, results: [&Review; 2], path: impl AsRef<Path>) -> Result<()> {
        save::page(path.as_ref(), page::COMPARISON, &page::comparison(self, results))
    }
}

fn spike_counts(sorting: &Sorting) -> BTreeMap<u32, usize> {
    let mut counts = BTreeMap::new();
    sorting.units().iter().for_each(|&unit| *counts.entry(unit).or_default() += 1);
    counts
}

/// `None` if two units, of these numbers of spikes, have too little in common.
fn link([a, b]: [u32; 2], spikes: [usize; 2], agreement: f64) -> Option<Link> {
    let shared = ((spikes[0] + spikes[1]) as f64 * agreement / (1.0 + agreement)).round();
    let smaller = spikes[0].min(spikes[1]) as f64;
    let larger = spikes[0].max(spikes[1]) as f64;
    let is_piece = shared >= MOSTLY * smaller && shared >= LEAST_PIECE * larger;
    let is_linked = agreement >= MATCHED || shared as usize >= FEWEST_SHARED && (agreement >= RELATED || is_piece);
    is_linked.then_some(Link { a, b, shared: shared as usize, agreement })
}

fn verdict(in_a: usize, in_b: usize, agreement: f64) -> Verdict {
    match (in_a, in_b) {
        (_, 0) => Verdict::OnlyA,
        (0, _) => Verdict::OnlyB,
        (1, 1) if agreement >= AGREED => Verdict::Agree,
        (1, 1) => Verdict::Partly,
        (1, _) => Verdict::Split,
        (_, 1) => Verdict::Merged,
        _ => Verdict::Mixed,
    }
}
