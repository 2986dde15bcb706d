//! The pursuit on the host. Offers are renewed only near a subtraction, a template to a thread.

use rayon::prelude::*;
use spikecube_base::dot;
use spikecube_core::{Real, Result};

use super::{
    BLOCK, MOST_FITS, Match, MatchOptions, Plan, RANK, TemplateSet,
    host_scores::{Scores, Subtraction},
    templates::{COST, END_RIVAL, END_ROW, ENERGIES, FACTOR_ENERGY, FIRST_RIVAL, FIRST_ROW, MEMBER, PAD, TEMPLATE},
};

/// One template of the set.
pub(super) struct Member<'a> {
    pub channels: &'a [u32],
    pub waveform: &'a [f32],
    pub spatial: &'a [f32],
    pub temporal: &'a [f32],
    energies: &'a [f32],
    rivals: &'a [u32],
}

impl Member<'_> {
    pub fn samples(&self) -> usize {
        self.temporal.len() / RANK
    }
}

/// One template in one block.
#[derive(Clone, Copy, Default)]
struct Slot {
    fits: u8,
    offset: u8,
    /// What taking the offer at `offset` would gain; 0 for none.
    offer: f32,
    /// The spike here, if `amplitude` is not 0.
    amplitude: f32,
    shift: f32,
    gain: f32,
}

/// The best amplitude for a template of `energy` whose dot product with the traces is `score`, and what it gains.
#[inline(always)]
fn best_fit(score: f32, energy: f32, options: &MatchOptions) -> (f32, f32) {
    let weight = options.amplitude_spread.powi(-2);
    let amplitude = ((score + weight) / (energy + weight)).clamp(options.min_amplitude, options.max_amplitude);
    (amplitude, amplitude * (2.0 * score - amplitude * energy) - weight * (amplitude - 1.0).powi(2))
}

/// The top of the parabola through three scores, if the middle one is a peak; or else that one.
fn peak([early, level, late]: [f32; 3]) -> f32 {
    let bend = (level - early) + (level - late);
    if level >= early.max(late) && bend > 0.0 { level + (late - early).powi(2) / (8.0 * bend) } else { level }
}

/// Renews the offer of the slot whose block starts at position `first`.
fn renew(slot: &mut Slot, scores: &[f32], first: usize, member: &Member<'_>, options: &MatchOptions, plan: Plan) {
    let energy = member.energies[FACTOR_ENERGY];
    let allowed = first.max(1)..plan.positions.min(first + BLOCK);
    let mut gain = 0.0;
    if slot.fits == 0 && !allowed.is_empty() {
        // The gain rises with the score.
        let mut best = allowed.start;
        let mut highest = f32::NEG_INFINITY;
        for (position, &score) in allowed.clone().zip(&scores[allowed]) {
            if score > highest {
                best = position;
                highest = score;
            }
        }
        slot.offset = (best - first) as u8;
        gain = best_fit(peak([scores[best - 1], highest, scores[best + 1]]), energy, options).1 - member.energies[COST];
    } else if u32::from(slot.fits) < MOST_FITS && slot.amplitude != 0.0 {
        let weight = options.amplitude_spread.powi(-2);
        gain = (scores[first + usize::from(slot.offset)] - weight * (slot.amplitude - 1.0)).powi(2) / (energy + weight);
    }
    slot.offer = if gain > options.min_gain { gain } else { 0.0 };
}

/// The weights of the template a sample early, in place and a sample late that make it `shift` samples late.
fn lagrange(shift: f32) -> [f32; 3] {
    [shift * (shift - 1.0) / 2.0, 1.0 - shift * shift, shift * (shift + 1.0) / 2.0]
}

/// Fits the slot's spike, or fits it again, and subtracts the change. Gives the [weights](Subtraction::weights) of that.
fn fit<F: Real>(
    traces: &mut [F],
    slot: &mut Slot,
    position: usize,
    member: &Member<'_>,
    options: &MatchOptions,
    plan: Plan,
) -> [f32; 3] {
    let span = member.samples() + 2;
    let rows = || {
        let starts = member.channels.iter().map(|&channel| channel as usize * plan.samples + position - 1);
        starts.zip(member.waveform.chunks(span - 2 + 2 * PAD))
    };
    let correlated = |weights: [f32; 3]| {
        [0usize, 1, 2].map(|a| (0..3).map(|b| weights[b] * member.energies[a.abs_diff(b)]).sum::<f32>())
    };
    let old = lagrange(slot.shift).map(|weight| weight * slot.amplitude);
    let (mut scores, mut values) = (correlated(old), vec![0.0f32; span]);
    for (start, row) in rows() {
        values.iter_mut().zip(&traces[start..]).for_each(|(value, trace)| *value = trace.as_f64() as f32);
        (0..3).for_each(|lag| scores[lag] += dot(&values, &row[2 - lag..][..span]));
    }
    let bend = scores[0] - 2.0 * scores[1] + scores[2];
    let shift = if bend < 0.0 { ((scores[0] - scores[2]) / (2.0 * bend)).clamp(-0.5, 0.5) } else { 0.0 };
    let weights = lagrange(shift);
    let (mut amplitude, gain) = best_fit(dot(&weights, &scores), dot(&weights, &correlated(weights)), options);
    if slot.fits > 0 && gain - member.energies[COST] <= options.min_gain {
        amplitude = 0.0;
    }
    let change = [0, 1, 2].map(|lag| amplitude * weights[lag] - old[lag]);
    for (start, row) in rows() {
        for (value, late) in traces[start..start + span].iter_mut().zip(row.array_windows::<3>()) {
            let spike = change[0] * late[2] + change[1] * late[1] + change[2] * late[0];
            *value = F::of(value.as_f64() - f64::from(spike));
        }
    }
    *slot = Slot { fits: slot.fits + 1, amplitude, shift, gain, ..*slot };
    change
}

fn members(set: &TemplateSet) -> Result<Vec<Member<'_>>> {
    let (bank, layout, len) = (&set.bank, set.layout.as_host()?, set.window().samples());
    let member = |words: &[u32]| {
        let [template, first, end, first_rival, end_rival] =
            [TEMPLATE, FIRST_ROW, END_ROW, FIRST_RIVAL, END_RIVAL].map(|at| words[at] as usize);
        Ok(Member {
            channels: &bank.rows.as_host()?[first..end],
            waveform: &bank.waveforms.as_host()?[first * (len + 2 * PAD)..end * (len + 2 * PAD)],
            spatial: &bank.spatial.as_host()?[first * RANK..end * RANK],
            temporal: &bank.temporal.as_host()?[template * RANK * len..][..RANK * len],
            energies: &bank.energies.as_host()?[template * ENERGIES..][..ENERGIES],
            rivals: &layout[first_rival..end_rival],
        })
    };
    layout.chunks(MEMBER).take(set.len()).map(member).collect()
}

/// One member's search.
struct Search {
    scores: Scores,
    /// By block.
    slots: Vec<Slot>,
    /// The blocks that have an offer, ascending.
    offers: Vec<usize>,
}

impl Search {
    /// Renews the offers of some blocks, which ascend.
    fn renew(&mut self, blocks: &[usize], member: &Member<'_>, options: &MatchOptions, plan: Plan) {
        for &block in blocks {
            renew(&mut self.slots[block], &self.scores.values, block * BLOCK, member, options, plan);
        }
        self.offers.extend(blocks.iter().filter(|&&block| self.slots[block].offer > 0.0));
        self.offers.retain(|&block| self.slots[block].offer > 0.0);
        self.offers.sort();
        self.offers.dedup();
    }
}

pub(super) fn pursue<F: Real>(
    traces: &mut [F],
    set: &TemplateSet,
    options: &MatchOptions,
    plan: Plan,
) -> Result<Vec<Match>> {
    let members = members(set)?;
    let around = |block: usize| block.saturating_sub(plan.reach)..(block + plan.reach + 1).min(plan.blocks);
    let every_block: Vec<usize> = (0..plan.blocks).collect();
    let start = |member: &Member<'_>| {
        let scores = Scores::new(traces, plan.samples, member);
        let mut search = Search { scores, slots: vec![Slot::default(); plan.blocks], offers: Vec::new() };
        search.renew(&every_block, member, options, plan);
        search
    };
    let mut searches: Vec<Search> = members.par_iter().map(start).collect();
    for _ in 0..options.rounds {
        let unbeaten = |&(member, block): &(usize, usize)| {
            let own = searches[member].slots[block].offer;
            let beats = |rival: usize, at: usize| {
                let offer = searches[rival].slots[at].offer;
                offer > own || offer == own && (rival, at) < (member, block)
            };
            !members[member].rivals.iter().any(|&rival| around(block).any(|at| beats(rival as usize, at)))
        };
        let offers = |member: usize| searches[member].offers.iter().map(move |&block| (member, block));
        let taken: Vec<_> = (0..members.len()).into_par_iter().flat_map_iter(offers).filter(unbeaten).collect();
        if taken.is_empty() {
            break;
        }
        let mut subtractions = Vec::with_capacity(taken.len());
        // For each member, the subtractions that reach it.
        let mut reaching = vec![Vec::new(); members.len()];
        for (member, block) in taken {
            let slot = &mut searches[member].slots[block];
            let position = block * BLOCK + usize::from(slot.offset);
            let weights = fit(traces, slot, position, &members[member], options, plan);
            members[member].rivals.iter().for_each(|&rival| reaching[rival as usize].push(subtractions.len()));
            subtractions.push(Subtraction { member, position, weights });
        }
        searches.par_iter_mut().zip(&members).zip(reaching).for_each(|((search, member), mut reaching)| {
            reaching.sort_by_key(|&at| subtractions[at].position);
            let mut blocks = Vec::new();
            for subtraction in reaching.into_iter().map(|at| &subtractions[at]) {
                search.scores.correct(member, &members, subtraction);
                let stale = around(subtraction.position / BLOCK);
                blocks.extend(blocks.last().map_or(stale.start, |&last| stale.start.max(last + 1))..stale.end);
            }
            search.renew(&blocks, member, options, plan);
        });
    }
    let mut matches = Vec::new();
    for (search, template) in searches.iter().zip(0..) {
        for (block, &Slot { offset, amplitude, shift, gain, .. }) in search.slots.iter().enumerate() {
            let sample = (block * BLOCK + usize::from(offset) + set.window().before()) as u32;
            matches.extend((amplitude != 0.0).then_some(Match { sample, template, amplitude, shift, gain }));
        }
    }
    Ok(matches)
}
