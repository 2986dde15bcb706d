//! The pursuit on the host. Offers are renewed only near a subtraction, a template to a thread.

use std::sync::OnceLock;

use multiversion::multiversion;
use rayon::prelude::*;
use spikecube_base::dot;
use spikecube_core::{Real, Result};

use super::{
    BLOCK, Match, MatchOptions, Plan, RANK, TemplateSet,
    host_scores::{Reaching, Subtraction, first_scores, overlaps},
    host_search::{Fit, Offer, Search, best_fit, follow},
    lagrange,
    rivals::{END_RIVAL, END_ROW, FIRST_RIVAL, FIRST_ROW, ITSELF, MEMBER, TEMPLATE},
    set::{COST, ENERGIES, PAD, SPATIAL},
};

/// Most offers lose to one of this many rivals on either side of them in the set.
const BESIDE: usize = 8;
/// The overlaps of a member with more rivals than this last one round, so that memory grows no faster than the members.
const MOST_KEPT_RIVALS: usize = 512;
/// Offers are compared this many samples at a time.
const STRETCH: usize = 512;
/// A thread takes at least this many members at a time.
const FEWEST_MEMBERS: usize = 8;

/// One template of the set.
pub(super) struct Member<'a> {
    /// Ascending.
    pub channels: &'a [u32],
    pub waveform: &'a [f32],
    pub samples: usize,
    spatial: &'a [[f32; SPATIAL]],
    pub courses: &'a [f32],
    pub energies: &'a [f32],
    pub rivals: &'a [u32],
    /// Its own place among those.
    itself: usize,
}

impl Member<'_> {
    pub fn taps(&self) -> usize {
        self.courses.len() / RANK
    }

    /// Each channel, and its weight in each factor.
    pub fn rows(&self) -> impl Iterator<Item = (u32, [f32; RANK])> {
        self.channels.iter().copied().zip(self.spatial.iter().map(|&[weights @ .., _]| weights))
    }
}

fn members(set: &TemplateSet, step: usize) -> Result<Vec<Member<'_>>> {
    let bank = &set.bank;
    let layout = set.rivals()?.layout.as_host()?;
    let padded = bank.waveforms.shape()[1];
    let taps = RANK * bank.courses(step).shape()[2];
    let member = |words: &[u32]| {
        let [template, first, end, first_rival, end_rival, itself] =
            [TEMPLATE, FIRST_ROW, END_ROW, FIRST_RIVAL, END_RIVAL, ITSELF].map(|at| words[at] as usize);
        Ok(Member {
            channels: &bank.row_channels[first..end],
            waveform: &bank.waveforms.as_host()?[first * padded..end * padded],
            samples: set.window().samples(),
            spatial: &bank.spatial.as_host()?.as_chunks().0[first..end],
            courses: &bank.courses(step).as_host()?[template * taps..][..taps],
            energies: &bank.energies.as_host()?[template * ENERGIES..][..ENERGIES],
            rivals: &layout[first_rival..end_rival],
            itself: itself - first_rival,
        })
    };
    layout.chunks(MEMBER).take(set.len()).map(member).collect()
}

/// Fits a spike, or fits it again, and subtracts the change. Gives the [weights](Subtraction::weights) of that.
#[multiversion(targets("x86_64+avx2+fma"))]
fn fit<F: Real>(traces: &mut [F], spike: &mut Fit, member: &Member, options: &MatchOptions, plan: Plan) -> [f32; 3] {
    let span = member.samples + 2;
    let starts = member.channels.iter().map(|&channel| channel as usize * plan.samples + spike.position - 1);
    let rows = starts.zip(member.waveform.chunks(span - 2 + 2 * PAD));
    let correlated = |weights: [f32; 3]| {
        [0usize, 1, 2].map(|a| (0..3).map(|b| weights[b] * member.energies[a.abs_diff(b)]).sum::<f32>())
    };
    // The rows are fetched before any is used, so that their cache misses overlap. Padded like the waveform's, they make
    // one long product with it.
    let mut values = vec![0.0f32; member.waveform.len()];
    for ((start, _), values) in rows.clone().zip(values.chunks_mut(span - 2 + 2 * PAD)) {
        for (value, trace) in values[..span].iter_mut().zip(&traces[start..start + span]) {
            *value = trace.as_f64() as f32;
        }
    }
    let old = lagrange(spike.shift).map(|weight| weight * spike.amplitude);
    let mut scores = correlated(old);
    let len = values.len() - 2;
    for lag in 0..3 {
        scores[lag] += dot(&values[..len], &member.waveform[2 - lag..][..len]);
    }
    let bend = scores[0] - 2.0 * scores[1] + scores[2];
    let shift = if bend < 0.0 { ((scores[0] - scores[2]) / (2.0 * bend)).clamp(-0.5, 0.5) } else { 0.0 };
    let weights = lagrange(shift);
    let (amplitude, gain) = best_fit(dot(&weights, &scores), dot(&weights, &correlated(weights)), options);
    let is_void = !gain.is_finite() || spike.fits > 0 && gain - member.energies[COST] <= options.min_gain;
    let (amplitude, shift) = if is_void { (0.0, 0.0) } else { (amplitude, shift) };
    let weights = lagrange(shift);
    let change = [0, 1, 2].map(|lag| amplitude * weights[lag] - old[lag]);
    for (start, row) in rows {
        let trace = &mut traces[start..start + span];
        let row = &row[..span + 2];
        for at in 0..span {
            let spike = change[0] * row[at + 2] + change[1] * row[at + 1] + change[2] * row[at];
            trace[at] = F::of((trace[at].as_f64() as f32 - spike).into());
        }
    }
    *spike = Fit { fits: spike.fits + 1, amplitude, shift, gain, ..*spike };
    change
}

/// The offers that no rival beats, with their members, in the order of time. `gains` is `[block, member]`, and all 0.
fn unbeaten(searches: &[Search], members: &[Member<'_>], gains: &mut [f32], plan: Plan) -> Vec<(usize, Offer)> {
    let slot = |member: usize, offer: &Offer| offer.position / BLOCK * members.len() + member;
    // By stretches of time, whose gains stay in the cache.
    let mut stretches = vec![Vec::new(); plan.positions.div_ceil(STRETCH)];
    for (member, search) in searches.iter().enumerate() {
        search.offers.values().for_each(|&offer| stretches[offer.position / STRETCH].push((member, offer)));
    }
    let offers = stretches.concat();
    offers.iter().for_each(|(member, offer)| gains[slot(*member, offer)] = offer.gain);
    let is_unbeaten = |&&(member, Offer { position, gain }): &&(usize, Offer)| {
        let Member { rivals, itself, .. } = members[member];
        let block = position / BLOCK;
        let beat = |rivals: &[u32], at: usize| {
            let gains = &gains[at * members.len()..][..members.len()];
            let beats = |rival: usize| gains[rival] > gain || gains[rival] == gain && (rival, at) < (member, block);
            rivals.iter().any(|&rival| gains[rival as usize] >= gain && beats(rival as usize))
        };
        let beside = &rivals[itself.saturating_sub(BESIDE)..rivals.len().min(itself + BESIDE)];
        let around = block.saturating_sub(plan.reach)..plan.blocks.min(block + plan.reach + 1);
        !(beat(beside, block) || around.clone().any(|at| beat(beside, at)) || around.clone().any(|at| beat(rivals, at)))
    };
    let mut taken: Vec<_> = offers.par_iter().with_min_len(512).filter(is_unbeaten).copied().collect();
    offers.iter().for_each(|(member, offer)| gains[slot(*member, offer)] = 0.0);
    taken.sort_unstable_by_key(|&(member, offer)| (offer.position, member));
    taken
}

pub(super) fn pursue<F: Real>(
    traces: &mut [F],
    set: &TemplateSet,
    options: &MatchOptions,
    plan: Plan,
) -> Result<Vec<Match>> {
    let members = members(set, plan.step)?;
    let known_overlaps = &set.rivals()?.overlaps[plan.step - 1];
    let mut scores = first_scores(set.bank.rows.device(), traces, &members, plan)?;
    let count = scores.shape()[1];
    let scores = scores.as_host_mut()?.par_chunks_mut(count).zip(&members).with_min_len(FEWEST_MEMBERS);
    let mut searches: Vec<Search> = scores.map(|(scores, member)| Search::new(scores, member, options, plan)).collect();
    let mut gains = vec![0.0; plan.blocks * members.len()];
    for _ in 0..options.rounds {
        let mut subtractions = Vec::new();
        for (member, Offer { position, .. }) in unbeaten(&searches, &members, &mut gains, plan) {
            let spike = searches[member].spikes.entry(position / BLOCK).or_insert(Fit { position, ..Fit::default() });
            let weights = fit(traces, spike, &members[member], options, plan);
            subtractions.push(Subtraction { member, position, weights });
        }
        if subtractions.is_empty() {
            break;
        }
        let brief_overlaps = vec![OnceLock::new(); members.len()];
        let place = |member: usize| {
            if members[member].rivals.len() > MOST_KEPT_RIVALS {
                &brief_overlaps[member]
            } else {
                &known_overlaps[member]
            }
        };
        let overlaps_of = |member: usize| place(member).get_or_init(|| overlaps(&members[member], &members, plan.step));
        let mut new: Vec<usize> = subtractions.iter().map(|subtraction| subtraction.member).collect();
        new.retain(|&member| place(member).get().is_none());
        new.sort_unstable();
        new.dedup();
        new.par_iter().for_each(|&member| _ = overlaps_of(member));
        let mut reaching: Vec<Vec<Reaching<'_>>> = members.iter().map(|_| Vec::new()).collect();
        for subtraction in &subtractions {
            let overlaps = overlaps_of(subtraction.member);
            for (rival, &reached) in members[subtraction.member].rivals.iter().enumerate() {
                reaching[reached as usize].push(Reaching { subtraction, overlaps, rival });
            }
        }
        let each = searches.par_iter_mut().zip(&members).zip(&reaching).with_min_len(FEWEST_MEMBERS);
        each.for_each(|((search, member), reaching)| follow(search, reaching, member, options, plan));
    }
    let mut matches = Vec::new();
    for (search, template) in searches.iter().zip(0..) {
        for &Fit { position, amplitude, shift, gain, .. } in search.spikes.values() {
            matches.push(Match { sample: (position + set.window().before()) as u32, template, amplitude, shift, gain });
        }
    }
    Ok(matches)
}
