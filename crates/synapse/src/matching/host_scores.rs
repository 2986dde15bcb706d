//! Each template's score at every step, on the host: searched for once, and then corrected for each subtraction.

use std::ops::Range;

use multiversion::{multiversion, target::target_cfg_f};
use rayon::prelude::*;
use spikecube_core::{Buffer, Device, Real, Result};

use super::{
    BLOCK, LEAD, Plan, RANK,
    host::Member,
    host_groups::{Group, Groups, Lanes, Reached, TAP_TURN, keep_lanes},
    set::PAD,
};

/// Every run of places that is summed in registers divides this.
const GRAIN: usize = 12;
/// The places that are mixed, and then scored from the cache.
const STRETCH: usize = 32 * GRAIN;

/// The values of each channel that `count` scores are made from.
fn mixed_len(count: usize, taps: usize) -> usize {
    (count.next_multiple_of(GRAIN) + taps).next_multiple_of(GRAIN)
}

/// Some channels of the search's traces.
struct Rows<'a> {
    values: &'a [f32],
    /// Where each starts among those, and its weights in each factor.
    each: &'a [(usize, &'a [Lanes; RANK])],
    /// The places outside these are 0.
    filled: Range<usize>,
}

/// Fills `[RANK, place]` with weighted sums of the rows, `RUN` places of `TOGETHER` factors at a time.
#[inline(always)]
fn mix<const RUN: usize, const TOGETHER: usize>(rows: &Rows, mixed: &mut [Lanes]) {
    let len = mixed.len() / RANK;
    for from in (0..len).step_by(RUN) {
        let is_filled = from < rows.filled.end && from + RUN > rows.filled.start;
        for first in (0..RANK).step_by(TOGETHER) {
            let mut sums = [[Lanes::default(); RUN]; TOGETHER];
            for &(start, weights) in if is_filled { rows.each } else { &[] } {
                let Some(values) = rows.values[start + from..].first_chunk::<RUN>() else { continue };
                for rank in 0..TOGETHER {
                    for place in 0..RUN {
                        sums[rank][place].add_scaled(values[place], &weights[first + rank]);
                    }
                }
            }
            for rank in 0..TOGETHER {
                for place in 0..RUN {
                    mixed[(first + rank) * len + from..][..RUN][place] = sums[rank][place];
                }
            }
        }
    }
}

/// Correlates `[RANK, place]` with the group's time courses, `RUN` places at a time. `DEPTH` taps share each load.
#[inline(always)]
fn slide<const RUN: usize, const DEPTH: usize>(
    mixed: &[Lanes],
    filled: &Range<usize>,
    group: &Group,
    scores: &mut [Lanes],
) {
    let taps = group.taps();
    for (scores, from) in scores.chunks_mut(RUN).zip((0..).step_by(RUN)) {
        let first = filled.start.saturating_sub(from + RUN - 1) / DEPTH;
        let end = filled.end.saturating_sub(from).min(taps).div_ceil(DEPTH);
        let mut sums = [Lanes::default(); RUN];
        for (course, row) in group.courses.chunks(taps).zip(mixed.chunks(mixed.len() / RANK)) {
            let course = course.as_chunks::<DEPTH>().0;
            for turn in first..end {
                let values = &row[from + turn * DEPTH..][..RUN + DEPTH - 1];
                for tap in 0..DEPTH {
                    for place in 0..RUN {
                        sums[place].add_product(&course[turn][tap], &values[place + tap]);
                    }
                }
            }
        }
        let sums = sums;
        match scores.first_chunk_mut() {
            Some(whole) => *whole = sums,
            None => scores.copy_from_slice(&sums[..scores.len()]),
        }
    }
}

/// A group's scores on some rows.
#[multiversion(targets("x86_64+avx512f+avx512vl+fma", "x86_64+avx2+fma"))]
fn score(rows: &Rows, group: &Group, mixed: &mut Vec<Lanes>, scores: &mut [Lanes]) {
    mixed.resize(RANK * mixed_len(scores.len(), group.taps()), Lanes::default());
    // As many sums as the registers hold.
    if target_cfg_f!(target_feature = "avx512f") {
        mix::<6, RANK>(rows, mixed);
        slide::<12, TAP_TURN>(mixed, &rows.filled, group, scores);
    } else {
        mix::<6, 1>(rows, mixed);
        slide::<6, 1>(mixed, &rows.filled, group, scores);
    }
}

/// `[channel, pitch]`: every `step`-th sample, from `LEAD` steps before the first, between zeros.
///
/// One that is not finite would reach every member of a group, so it is 0 too. A fit across it is void.
fn thin<F: Real>(device: &Device, traces: &[F], pitch: usize, plan: Plan) -> Result<Buffer<f32, 2>> {
    let finite = |value: &F| Some(value.as_f64() as f32).filter(|value| value.is_finite()).unwrap_or(0.0);
    let mut thinned = Buffer::empty(device, [traces.len() / plan.samples, pitch])?;
    thinned.as_host_mut()?.par_chunks_mut(pitch).zip(traces.par_chunks(plan.samples)).for_each(|(row, trace)| {
        row[..LEAD].fill(0.0);
        row[pitch.min(LEAD + trace.len().div_ceil(plan.step))..].fill(0.0);
        let places = row[LEAD..].iter_mut();
        if plan.step == 1 {
            places.zip(trace).for_each(|(to, value)| *to = finite(value));
        } else {
            let (pairs, odd) = trace.as_chunks::<2>();
            places.zip(pairs).for_each(|(to, [value, _])| *to = finite(value));
            row.iter_mut().skip(LEAD + pairs.len()).zip(odd).for_each(|(to, value)| *to = finite(value));
        }
    });
    Ok(thinned)
}

/// The scores of one group in a call.
pub(super) fn places(plan: Plan) -> usize {
    plan.blocks * BLOCK / plan.step + 2 * LEAD
}

/// Fills `[group, place]` with the dot products with the traces, at every step from `LEAD` before the first sample on.
pub(super) fn first_scores<F: Real>(
    device: &Device,
    traces: &[F],
    groups: &[Group],
    plan: Plan,
    scores: &mut [Lanes],
) -> Result<()> {
    let pitch = mixed_len(places(plan), groups[0].taps());
    let thinned = thin(device, traces, pitch, plan)?;
    let values = thinned.as_host()?;
    scores.par_chunks_mut(places(plan)).zip(groups).for_each(|(scores, group)| {
        let starts = group.channels.iter().map(|&channel| channel as usize * pitch);
        let each: Vec<_> = starts.zip(&group.weights).collect();
        scores.par_chunks_mut(STRETCH).enumerate().with_min_len(8).for_each_init(Vec::new, |mixed, (at, scores)| {
            score(&Rows { values: &values[at * STRETCH..], each: &each, filled: 0..pitch }, group, mixed, scores);
        });
    });
    Ok(())
}

/// The scores that a spike of so many samples changes.
#[derive(Clone, Copy)]
pub(super) struct Span {
    /// The steps by which one can come before the spike, and how many there are in all.
    early: usize,
    count: usize,
    step: usize,
}

impl Span {
    pub fn new(samples: usize, step: usize) -> Self {
        let early = samples.div_ceil(step) + 1;
        Self { early, count: 2 * early + 1, step }
    }

    /// Of the [`overlaps`] with one group.
    pub fn len(self) -> usize {
        self.step * self.count
    }
}

/// The scores of each group that is `reached` on a spike of `member` alone, `[group, phase, place]`.
///
/// In phase `p` the spike's position is `p` samples past a step, and the places are the steps around that one.
pub(super) fn overlaps(member: &Member, reached: &[Reached], groups: &Groups, span: Span) -> Vec<Lanes> {
    let len = member.samples;
    let Span { early, count, step } = span;
    let pitch = mixed_len(count, groups.list[0].taps());
    // `[row, phase, place]`: the spike in the search's traces.
    let mut thinned = vec![0.0; member.channels.len() * step * pitch];
    for (phases, row) in thinned.chunks_mut(step * pitch).zip(member.waveform.chunks(len + 2 * PAD)) {
        for (phase, thinned) in phases.chunks_mut(pitch).enumerate() {
            let values = row[PAD - phase..PAD + len].iter().step_by(step);
            thinned[early..].iter_mut().zip(values).for_each(|(to, from)| *to = *from);
        }
    }
    let mut overlaps = vec![Lanes::default(); reached.len() * span.len()];
    let mut each = Vec::new();
    let mut mixed = Vec::new();
    for (phases, reached) in overlaps.chunks_mut(span.len()).zip(reached) {
        let group = &groups.list[reached.group];
        let shared =
            |(row, channel)| Some((row * step * pitch, &group.weights[group.channels.binary_search(channel).ok()?]));
        each.clear();
        each.extend(member.channels.iter().enumerate().filter_map(shared));
        for (phase, scores) in phases.chunks_mut(count).enumerate() {
            let rows = Rows { values: &thinned[phase * pitch..], each: &each, filled: early..2 * early };
            score(&rows, group, &mut mixed, scores);
        }
    }
    overlaps
}

/// What was subtracted of one member's spike.
pub(super) struct Subtraction {
    pub member: usize,
    pub position: usize,
    /// The multiples of its waveform a sample early, in place and a sample late.
    pub weights: [f32; 3],
}

/// A subtraction that reaches a group, and the [`overlaps`] of its member with that group.
pub(super) struct Reaching<'a> {
    pub subtraction: &'a Subtraction,
    pub overlaps: &'a [Lanes],
}

/// Makes the `scores` of a group follow a subtraction that reaches it.
#[inline(always)]
pub(super) fn correct(scores: &mut [Lanes], reaching: &Reaching, span: Span) {
    let &Reaching { subtraction, overlaps } = reaching;
    let Span { early, count, step } = span;
    // The places that all three waveforms cover, from that of the latest on. What they leave out is 0.
    let latest = (subtraction.position + 1) / step + LEAD;
    let first = latest.saturating_sub(early);
    let end = ((subtraction.position - 1) / step + LEAD + early + 1).min(scores.len());
    let scores = &mut scores[first..end];
    let overlap = |position: usize| {
        let phase = &overlaps[position % step * count..][..count];
        &phase[first + early - position / step - LEAD..][..end - first]
    };
    let [of_early, of_level, of_late] = subtraction.weights;
    let earlier = overlap(subtraction.position - 1);
    let level = overlap(subtraction.position);
    let later = overlap(subtraction.position + 1);
    for at in 0..scores.len() {
        keep_lanes();
        let mut score = scores[at];
        score.add_scaled(-of_early, &earlier[at]);
        score.add_scaled(-of_level, &level[at]);
        score.add_scaled(-of_late, &later[at]);
        scores[at] = score;
    }
}
