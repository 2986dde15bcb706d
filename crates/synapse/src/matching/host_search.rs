//! One group's offers, on the host.

use std::{collections::BTreeMap, hint::select_unpredictable, ops::Range};

use multiversion::multiversion;

use super::{
    BLOCK, LEAD, MIDWAY, MOST_FITS, MatchOptions, Plan,
    host_groups::{Group, Groups, LANES, LaneSet, Lanes, keep_lanes},
    host_scores::{Reaching, Span, correct},
};

/// Between samples a score rises by at most an eighth of the step down to a neighbour. That is less than this share of
/// the score, even if the neighbour is its opposite.
const MOST_RISE: f32 = 0.25;

/// The spike of one template in one block. An amplitude of 0 is one that was taken back.
#[derive(Clone, Copy, Default)]
pub(super) struct Fit {
    pub fits: u32,
    pub position: usize,
    pub amplitude: f32,
    pub shift: f32,
    pub gain: f32,
}

/// An offer that no rival beats.
pub(super) struct Taken {
    pub position: usize,
    pub member: usize,
    pub group: usize,
    pub lane: usize,
}

/// The best amplitude for a template of `energy` whose dot product with the traces is `score`, and what it gains.
#[inline(always)]
pub(super) fn best_fit(score: f32, energy: f32, options: &MatchOptions) -> (f32, f32) {
    let weight = options.amplitude_spread.powi(-2);
    let amplitude = ((score + weight) / (energy + weight)).max(options.min_amplitude).min(options.max_amplitude);
    (amplitude, amplitude * (2.0 * score - amplitude * energy) - weight * (amplitude - 1.0).powi(2))
}

/// The top of the parabola through three scores, if the middle one is a peak; or else that one.
#[inline(always)]
fn peak(early: f32, level: f32, late: f32) -> f32 {
    let bend = (level - early) + (level - late);
    let top = level + (late - early).powi(2) / (8.0 * bend);
    if (level >= early) & (level >= late) & (bend > 0.0) { top } else { level }
}

/// The scores at a block's positions, and at one on either side.
type EveryScore = [Lanes; BLOCK + 2];

#[inline(always)]
fn every_score(scores: &[Lanes], block: usize, step: usize, every: &mut EveryScore) {
    if step == 1 {
        return every.copy_from_slice(&scores[block * BLOCK + LEAD - 1..][..BLOCK + 2]);
    }
    let scores = &scores[block * BLOCK / 2..][..BLOCK / 2 + 2 * LEAD];
    for at in 0..=BLOCK / 2 {
        keep_lanes();
        let mut midway = Lanes::default();
        for pair in 0..LEAD {
            let mut both = scores[at + LEAD - 1 - pair];
            both.add_scaled(1.0, &scores[at + LEAD + pair]);
            midway.add_scaled(MIDWAY[pair], &both);
        }
        every[2 * at] = midway;
        every[2 * at + 1] = scores[at + LEAD];
    }
}

/// What is known of a group in one block, but for the gains of its offers.
#[derive(Clone, Copy, Default)]
struct Slots {
    offering: LaneSet,
    fitted: LaneSet,
    /// Where in the block each offer is.
    offsets: [u8; LANES],
}

/// One group's search.
pub(super) struct Search<'a> {
    group: &'a Group,
    /// As [`first_scores`](super::host_scores::first_scores) gives them.
    scores: &'a mut [Lanes],
    /// A block whose scores are all under this has no offer.
    least_scores: Lanes,
    /// By block: what taking each offer would gain, or 0 for none.
    gains: Vec<Lanes>,
    slots: Vec<Slots>,
    /// By block and lane.
    spikes: BTreeMap<(usize, usize), Fit>,
}

impl<'a> Search<'a> {
    pub fn new(scores: &'a mut [Lanes], group: &'a Group, options: &MatchOptions, plan: Plan) -> Self {
        let weight = options.amplitude_spread.powi(-2);
        // With the amplitude free, the gain is `(score + weight)² / (energy + weight) - weight`.
        let least = |lane: usize| {
            let gain = options.min_gain + group.costs.0[lane];
            (((gain + weight) * (group.energies.0[lane] + weight)).sqrt() - weight) / (1.0 + MOST_RISE)
        };
        let mut search = Self {
            least_scores: Lanes(std::array::from_fn(least)),
            gains: vec![Lanes::default(); plan.blocks],
            slots: vec![Slots::default(); plan.blocks],
            spikes: BTreeMap::new(),
            group,
            scores,
        };
        renew(&mut search, 0..plan.blocks, options, plan);
        search
    }

    /// The spike that an offer is for, with no fits if it is new.
    pub fn spike(&mut self, taken: &Taken) -> &mut Fit {
        let &Taken { position, lane, .. } = taken;
        self.slots[position / BLOCK].fitted.insert(lane);
        self.spikes.entry((position / BLOCK, lane)).or_insert(Fit { position, ..Fit::default() })
    }

    /// Every spike, with its member.
    pub fn spikes(&self) -> impl Iterator<Item = (usize, &Fit)> {
        self.spikes.iter().map(|(&(_, lane), spike)| (self.group.members[lane], spike))
    }

    /// The gain of the best new spike at some `offsets` of a block, and its offset.
    #[inline(always)]
    fn first_offers(&self, every: &EveryScore, offsets: Range<usize>, options: &MatchOptions) -> (Lanes, [u8; LANES]) {
        // The gain rises with the score.
        let mut best = [f32::NEG_INFINITY; LANES];
        let mut early = [0.0; LANES];
        let mut late = [0.0; LANES];
        let mut offset = [0u32; LANES];
        for at in offsets.start..offsets.end.min(BLOCK) {
            keep_lanes();
            let [before, level, after] = [every[at].0, every[at + 1].0, every[at + 2].0];
            for lane in 0..LANES {
                let is_better = level[lane] > best[lane];
                best[lane] = select_unpredictable(is_better, level[lane], best[lane]);
                early[lane] = select_unpredictable(is_better, before[lane], early[lane]);
                late[lane] = select_unpredictable(is_better, after[lane], late[lane]);
                offset[lane] = select_unpredictable(is_better, at as u32, offset[lane]);
            }
        }
        let mut gains = Lanes::default();
        let mut offsets = [0; LANES];
        for lane in 0..LANES {
            let (_, gain) = best_fit(peak(early[lane], best[lane], late[lane]), self.group.energies.0[lane], options);
            gains.0[lane] = gain - self.group.costs.0[lane];
            offsets[lane] = offset[lane] as u8;
        }
        (gains, offsets)
    }

    /// What one free step of a spike's amplitude would gain, if it may be fitted again.
    fn refit(&self, spike: &Fit, lane: usize, every: &EveryScore, options: &MatchOptions) -> f32 {
        let weight = options.amplitude_spread.powi(-2);
        let pull = every[spike.position % BLOCK + 1].0[lane] - weight * (spike.amplitude - 1.0);
        let is_open = spike.fits < MOST_FITS && spike.amplitude != 0.0;
        if is_open { pull * pull / (self.group.energies.0[lane] + weight) } else { 0.0 }
    }

    /// Each lane's best offer in some blocks.
    #[inline(always)]
    fn best_gains(&self, blocks: &Range<usize>) -> Lanes {
        let mut best = Lanes::default();
        for gains in &self.gains[blocks.clone()] {
            keep_lanes();
            best.raise(gains);
        }
        best
    }
}

#[multiversion(targets("x86_64+avx512f+avx512vl+fma", "x86_64+avx2+fma"))]
fn renew(search: &mut Search, blocks: Range<usize>, options: &MatchOptions, plan: Plan) {
    let mut every = EveryScore::default();
    for block in blocks {
        every_score(search.scores, block, plan.step, &mut every);
        let mut top = every[1];
        for scores in &every[2..=BLOCK] {
            top.raise(scores);
        }
        let Slots { offering, fitted, .. } = search.slots[block];
        if top.above(&search.least_scores).is_empty() && offering.is_empty() && fitted.is_empty() {
            continue;
        }
        let inside = usize::from(block == 0)..plan.positions - block * BLOCK;
        let (mut gains, mut offsets) = search.first_offers(&every, inside, options);
        for lane in fitted {
            let spike = &search.spikes[&(block, lane)];
            gains.0[lane] = search.refit(spike, lane, &every, options);
            offsets[lane] = (spike.position % BLOCK) as u8;
        }
        for gain in &mut gains.0 {
            *gain = if (*gain > options.min_gain) & gain.is_finite() { *gain } else { 0.0 };
        }
        search.slots[block] = Slots { offering: gains.above(&Lanes::default()), fitted, offsets };
        search.gains[block] = gains;
    }
}

/// Follows some subtractions, which are in the order of time.
#[multiversion(targets("x86_64+avx512f+avx512vl+fma", "x86_64+avx2+fma"))]
pub(super) fn follow(search: &mut Search, all: &[Reaching], span: Span, options: &MatchOptions, plan: Plan) {
    let block = |reaching: &Reaching| reaching.subtraction.position / BLOCK;
    // The blocks that are still to be renewed. Those that no later subtraction reaches are, while they are in the cache.
    let mut changed = 0..0;
    for reaching in all {
        let around = plan.around(block(reaching));
        renew(search, changed.start..changed.end.min(around.start), options, plan);
        correct(search.scores, reaching, span);
        changed = around;
    }
    renew(search, changed, options, plan);
}

/// The offers of one group that no rival beats.
#[multiversion(targets("x86_64+avx512f+avx512vl+fma", "x86_64+avx2+fma"))]
pub(super) fn unbeaten(searches: &[Search], group: usize, groups: &Groups, plan: Plan) -> Vec<Taken> {
    let own = &searches[group];
    let mut taken = Vec::new();
    for (block, slots) in own.slots.iter().enumerate().filter(|(_, slots)| !slots.offering.is_empty()) {
        let around = plan.around(block);
        let own_best = own.best_gains(&around);
        let is_outdone = own_best.above(&own.gains[block]);
        'offers: for lane in LaneSet(slots.offering.0 & !is_outdone.0) {
            let member = own.group.members[lane];
            let gain = own.gains[block].0[lane];
            for reached in &groups.reached[member] {
                let other = &searches[reached.group];
                let best = if reached.group == group { own_best } else { other.best_gains(&around) };
                if !best.above(&Lanes([gain; LANES])).within(reached.rivals).is_empty() {
                    continue 'offers;
                }
                for rival in best.above(&Lanes([gain.next_down(); LANES])).within(reached.rivals) {
                    let is_earlier = |at: usize| (other.group.members[rival], at) < (member, block);
                    if around.clone().any(|at| other.gains[at].0[rival] == gain && is_earlier(at)) {
                        continue 'offers;
                    }
                }
            }
            taken.push(Taken { position: block * BLOCK + usize::from(slots.offsets[lane]), member, group, lane });
        }
    }
    taken
}
