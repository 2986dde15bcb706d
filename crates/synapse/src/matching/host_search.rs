//! One template's offers, on the host.

use std::{collections::BTreeMap, ops::Range};

use multiversion::multiversion;

use super::{
    BLOCK, LEAD, MIDWAY, MOST_FITS, MatchOptions, Plan,
    host::Member,
    host_scores::{Reaching, correct, fetch_for_correction},
    set::{COST, FACTOR_ENERGY},
};

/// Between samples a score rises by at most an eighth of the step down to a neighbour. That is less than this share of
/// the score, even if the neighbour is its opposite.
const MOST_RISE: f32 = 0.25;
/// Neither the scores nor the overlaps fit in a cache, so they are asked for this many corrections before their use.
const FETCHED_AHEAD: usize = 3;

/// The spike of one template in one block. An amplitude of 0 is one that was taken back.
#[derive(Clone, Copy, Default)]
pub(super) struct Fit {
    pub fits: u32,
    pub position: usize,
    pub amplitude: f32,
    pub shift: f32,
    pub gain: f32,
}

#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub position: usize,
    /// What taking it would gain.
    pub gain: f32,
}

impl Offer {
    fn is_worth_taking(&self, options: &MatchOptions) -> bool {
        self.gain > options.min_gain && self.gain.is_finite()
    }
}

/// The best amplitude for a template of `energy` whose dot product with the traces is `score`, and what it gains.
#[inline(always)]
pub(super) fn best_fit(score: f32, energy: f32, options: &MatchOptions) -> (f32, f32) {
    let weight = options.amplitude_spread.powi(-2);
    let amplitude = ((score + weight) / (energy + weight)).clamp(options.min_amplitude, options.max_amplitude);
    (amplitude, amplitude * (2.0 * score - amplitude * energy) - weight * (amplitude - 1.0).powi(2))
}

/// The top of the parabola through three scores, if the middle one is a peak; or else that one.
fn peak([early, level, late]: [f32; 3]) -> f32 {
    let bend = (level - early) + (level - late);
    if level >= early.max(late) && bend > 0.0 { level + (late - early).powi(2) / (8.0 * bend) } else { level }
}

/// The score midway between each of `N` and the next, of scores that start `LEAD - 1` before the first.
#[inline(always)]
fn midway<const N: usize>(scores: &[f32]) -> [f32; N] {
    let scores = &scores[..N + 2 * LEAD - 1];
    let mut sums = [0.0f32; N];
    for pair in 0..LEAD {
        for at in 0..N {
            sums[at] = MIDWAY[pair].mul_add(scores[at + LEAD - 1 - pair] + scores[at + LEAD + pair], sums[at]);
        }
    }
    sums
}

/// One member's search.
pub(super) struct Search<'a> {
    /// As [`first_scores`](super::host_scores::first_scores) gives them.
    scores: &'a mut [f32],
    /// A block whose scores are all under this has no offer.
    least_score: f32,
    /// By block.
    pub spikes: BTreeMap<usize, Fit>,
    pub offers: BTreeMap<usize, Offer>,
}

impl<'a> Search<'a> {
    pub fn new(scores: &'a mut [f32], member: &Member, options: &MatchOptions, plan: Plan) -> Self {
        let energy = member.energies[FACTOR_ENERGY];
        let weight = options.amplitude_spread.powi(-2);
        // With the amplitude free, the gain is `(score + weight)² / (energy + weight) - weight`.
        let least = ((options.min_gain + member.energies[COST] + weight) * (energy + weight)).sqrt() - weight;
        let least_score = least / (1.0 + MOST_RISE);
        let mut search = Self { scores, least_score, spikes: BTreeMap::new(), offers: BTreeMap::new() };
        renew(&mut search, 0..plan.blocks, member, options, plan);
        search
    }

    /// Whether a block has a score that could make an offer, and whether the next has: two fill a vector.
    #[inline(always)]
    fn could_offer(&self, block: usize, step: usize) -> [bool; 2] {
        let passing =
            |scores: &[f32]| (0..BLOCK).fold(0u32, |bits, at| bits | u32::from(scores[at] > self.least_score) << at);
        if step == 1 {
            let scores = &self.scores[block * BLOCK + LEAD..][..2 * BLOCK];
            return [passing(scores) != 0, passing(&scores[BLOCK..]) != 0];
        }
        let scores = &self.scores[block * BLOCK / 2..][..BLOCK + 2 * LEAD];
        let bits = passing(&midway::<BLOCK>(&scores[1..])) | passing(&scores[LEAD..]);
        [bits as u8 != 0, bits >> (BLOCK / 2) != 0]
    }

    /// The scores at a block's positions, and at one on either side.
    #[inline(always)]
    fn every_score(&self, block: usize, step: usize) -> [f32; BLOCK + 2] {
        let scores = &self.scores[block * BLOCK / step..];
        if step == 1 {
            return std::array::from_fn(|at| scores[LEAD - 1 + at]);
        }
        let between = midway::<{ BLOCK / 2 + 1 }>(scores);
        std::array::from_fn(|at| if at % 2 == 0 { between[at / 2] } else { scores[LEAD + at / 2] })
    }

    /// The best offer in a block that has no spike.
    #[inline(always)]
    fn first_offer(&self, block: usize, member: &Member, options: &MatchOptions, plan: Plan) -> Option<Offer> {
        let scores = self.every_score(block, plan.step);
        let first = block * BLOCK;
        let offsets = usize::from(first == 0)..BLOCK.min(plan.positions - first);
        // The gain rises with the score.
        let best = offsets.reduce(|best, at| if scores[at + 1] > scores[best + 1] { at } else { best })?;
        let score = peak([scores[best], scores[best + 1], scores[best + 2]]);
        let (_, gain) = best_fit(score, member.energies[FACTOR_ENERGY], options);
        Some(Offer { position: first + best, gain: gain - member.energies[COST] })
    }

    /// What one free step of a spike's amplitude would gain.
    #[inline(always)]
    fn refit(&self, spike: &Fit, member: &Member, options: &MatchOptions, plan: Plan) -> Offer {
        let weight = options.amplitude_spread.powi(-2);
        let score = self.every_score(spike.position / BLOCK, plan.step)[spike.position % BLOCK + 1];
        let gain = (score - weight * (spike.amplitude - 1.0)).powi(2) / (member.energies[FACTOR_ENERGY] + weight);
        Offer { position: spike.position, gain }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512vl+fma", "x86_64+avx2+fma"))]
fn renew(search: &mut Search, blocks: Range<usize>, member: &Member, options: &MatchOptions, plan: Plan) {
    search.offers.extract_if(blocks.clone(), |_, _| true).for_each(drop);
    for first in blocks.clone().step_by(2) {
        let could_offer = search.could_offer(first, plan.step);
        if could_offer == [false; 2] {
            continue;
        }
        for block in (first..blocks.end.min(first + 2)).filter(|block| could_offer[block - first]) {
            if let Some(offer) = search.first_offer(block, member, options, plan)
                && offer.is_worth_taking(options)
                && !search.spikes.contains_key(&block)
            {
                search.offers.insert(block, offer);
            }
        }
    }
    for (&block, spike) in search.spikes.range(blocks) {
        let offer = search.refit(spike, member, options, plan);
        if spike.fits < MOST_FITS && spike.amplitude != 0.0 && offer.is_worth_taking(options) {
            search.offers.insert(block, offer);
        }
    }
}

/// Follows some subtractions, which are in the order of time.
#[multiversion(targets("x86_64+avx512f+avx512vl+fma", "x86_64+avx2+fma"))]
pub(super) fn follow(search: &mut Search, all: &[Reaching], member: &Member, options: &MatchOptions, plan: Plan) {
    let block = |reaching: &Reaching| reaching.subtraction.position / BLOCK;
    let mut coming = all.iter();
    let mut fetch_next = |scores: &[f32]| {
        if let Some(reaching) = coming.next() {
            fetch_for_correction(scores, member, reaching, plan.step);
        }
    };
    (0..FETCHED_AHEAD).for_each(|_| fetch_next(search.scores));
    for near in all.chunk_by(|a, b| block(b) - block(a) <= 2 * plan.reach + 1) {
        for reaching in near {
            fetch_next(search.scores);
            correct(search.scores, member, reaching, plan.step);
        }
        let first = block(&near[0]).saturating_sub(plan.reach);
        let end = plan.blocks.min(block(&near[near.len() - 1]) + plan.reach + 1);
        renew(search, first..end, member, options, plan);
    }
}
