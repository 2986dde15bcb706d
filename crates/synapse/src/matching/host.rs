//! The pursuit on the host. Offers are renewed only near a subtraction, a group of templates to a thread.

use std::sync::OnceLock;

use multiversion::multiversion;
use rayon::prelude::*;
use spikecube_base::dot;
use spikecube_core::{Buffer, Real, Result};

use super::{
    Match, MatchOptions, Plan, RANK, TemplateSet,
    host_groups::{Groups, LANES, Lanes},
    host_scores::{Reaching, Span, Subtraction, first_scores, overlaps, places},
    host_search::{Fit, Search, Taken, best_fit, follow, unbeaten},
    lagrange,
    rivals::{END_RIVAL, END_ROW, FIRST_RIVAL, FIRST_ROW, MEMBER, TEMPLATE},
    set::{COST, ENERGIES, PAD, SPATIAL},
};

/// The overlaps of a member that reaches more groups than this last one round, so that memory grows no faster than the members.
const MOST_KEPT_GROUPS: usize = 32;

/// One template of the set.
pub(super) struct Member<'a> {
    /// Ascending.
    pub channels: &'a [u32],
    pub waveform: &'a [f32],
    pub samples: usize,
    pub spatial: &'a [[f32; SPATIAL]],
    pub courses: &'a [f32],
    pub energies: &'a [f32],
    pub rivals: &'a [u32],
}

fn members(set: &TemplateSet, step: usize) -> Result<Vec<Member<'_>>> {
    let bank = &set.bank;
    let layout = set.rivals()?.layout.as_host()?;
    let padded = bank.waveforms.shape()[1];
    let taps = RANK * bank.courses(step).shape()[2];
    let member = |words: &[u32]| {
        let [template, first, end, first_rival, end_rival] =
            [TEMPLATE, FIRST_ROW, END_ROW, FIRST_RIVAL, END_RIVAL].map(|at| words[at] as usize);
        Ok(Member {
            channels: &bank.row_channels[first..end],
            waveform: &bank.waveforms.as_host()?[first * padded..end * padded],
            samples: set.window().samples(),
            spatial: &bank.spatial.as_host()?.as_chunks().0[first..end],
            courses: &bank.courses(step).as_host()?[template * taps..][..taps],
            energies: &bank.energies.as_host()?[template * ENERGIES..][..ENERGIES],
            rivals: &layout[first_rival..end_rival],
        })
    };
    layout.chunks(MEMBER).take(set.len()).map(member).collect()
}

/// A set's groups, which the first call forms.
pub(super) fn groups(set: &TemplateSet, step: usize) -> Result<&Groups> {
    let known = &set.rivals()?.groups[step - 1];
    if let Some(groups) = known.get() {
        return Ok(groups);
    }
    let members = members(set, step)?;
    Ok(known.get_or_init(|| Groups::new(&members, set.bank.channels, step)))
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

/// Brings every search up to date with some subtractions, which are in the order of time.
fn follow_all(
    searches: &mut [Search],
    subtractions: &[Subtraction],
    members: &[Member],
    groups: &Groups,
    options: &MatchOptions,
    plan: Plan,
) {
    let span = Span::new(members[0].samples, plan.step);
    let brief = vec![OnceLock::new(); members.len()];
    let place = |member: usize| {
        if groups.reached[member].len() > MOST_KEPT_GROUPS { &brief[member] } else { &groups.overlaps[member] }
    };
    let overlaps_of =
        |member: usize| place(member).get_or_init(|| overlaps(&members[member], &groups.reached[member], groups, span));
    let mut new: Vec<usize> = subtractions.iter().map(|subtraction| subtraction.member).collect();
    new.retain(|&member| place(member).get().is_none());
    new.sort_unstable();
    new.dedup();
    new.par_iter().for_each(|&member| _ = overlaps_of(member));
    let mut reaching: Vec<Vec<Reaching>> = searches.iter().map(|_| Vec::new()).collect();
    for subtraction in subtractions {
        let each = overlaps_of(subtraction.member).chunks(span.len());
        for (reached, overlaps) in groups.reached[subtraction.member].iter().zip(each) {
            reaching[reached.group].push(Reaching { subtraction, overlaps });
        }
    }
    searches.par_iter_mut().zip(&reaching).for_each(|(search, reaching)| follow(search, reaching, span, options, plan));
}

pub(super) fn pursue<F: Real>(
    traces: &mut [F],
    set: &TemplateSet,
    options: &MatchOptions,
    plan: Plan,
) -> Result<Vec<Match>> {
    let device = set.bank.rows.device();
    let members = members(set, plan.step)?;
    let groups = groups(set, plan.step)?;
    let len = groups.list.len() * places(plan);
    // With a vector to spare, for the alignment.
    let mut memory = Buffer::<f32, 2>::empty(device, [len + 1, LANES])?;
    let scores = &mut bytemuck::pod_align_to_mut::<f32, Lanes>(memory.as_host_mut()?).1[..len];
    first_scores(device, traces, &groups.list, plan, scores)?;
    let each = scores.par_chunks_mut(places(plan)).zip(&groups.list);
    let mut searches: Vec<Search> = each.map(|(scores, group)| Search::new(scores, group, options, plan)).collect();
    for _ in 0..options.rounds {
        let of_group = |group: usize| unbeaten(&searches, group, groups, plan);
        let mut taken: Vec<Taken> = (0..searches.len()).into_par_iter().flat_map_iter(of_group).collect();
        if taken.is_empty() {
            break;
        }
        taken.sort_unstable_by_key(|taken| (taken.position, taken.member));
        let subtract = |taken: &Taken| {
            let weights = fit(traces, searches[taken.group].spike(taken), &members[taken.member], options, plan);
            Subtraction { member: taken.member, position: taken.position, weights }
        };
        let subtractions: Vec<Subtraction> = taken.iter().map(subtract).collect();
        follow_all(&mut searches, &subtractions, &members, groups, options, plan);
    }
    let matched = |(member, &Fit { position, amplitude, shift, gain, .. }): (usize, &Fit)| Match {
        sample: (position + set.window().before()) as u32,
        template: member as u32,
        amplitude,
        shift,
        gain,
    };
    Ok(searches.iter().flat_map(Search::spikes).map(matched).collect())
}
