//! Each template's score at every step, on the host: searched for once, and then corrected for each subtraction.

use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;
use spikecube_core::{Buffer, Device, Real, Result};

use super::{
    BLOCK, LEAD, Plan, RANK,
    host::Member,
    host_groups::{Group, Groups, LANES, Lanes, Reached, TAP_TURN, keep_lanes},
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

/// Fills one `vector` of each of `[RANK, place]` with a weighted sum of the rows, `RUN` places at a time.
#[inline(always)]
fn mix<S: Simd, const RUN: usize>(simd: S, vector: usize, rows: &Rows, mixed: &mut [Lanes]) {
    let len = mixed.len() / RANK;
    for from in (0..len).step_by(RUN) {
        let mut sums = [[simd.splat_f32s(0.0); RUN]; RANK];
        let is_filled = from < rows.filled.end && from + RUN > rows.filled.start;
        for &(start, weights) in if is_filled { rows.each } else { &[] } {
            let Some(values) = rows.values[start + from..].first_chunk::<RUN>() else { continue };
            for place in 0..RUN {
                let value = simd.splat_f32s(values[place]);
                for rank in 0..RANK {
                    let weight = weights[rank].vectors::<S>()[vector];
                    sums[rank][place] = simd.mul_add_e_f32s(value, weight, sums[rank][place]);
                }
            }
        }
        for rank in 0..RANK {
            for place in 0..RUN {
                mixed[rank * len + from..][..RUN][place].vectors_mut::<S>()[vector] = sums[rank][place];
            }
        }
    }
}

/// Correlates one `vector` of `[RANK, place]` with the group's time courses. The taps of a turn share each load.
#[inline(always)]
fn slide<S: Simd>(simd: S, vector: usize, mixed: &[Lanes], filled: &Range<usize>, group: &Group, scores: &mut [Lanes]) {
    let taps = group.taps();
    for (scores, from) in scores.chunks_mut(GRAIN).zip((0..).step_by(GRAIN)) {
        let first = filled.start.saturating_sub(from + GRAIN - 1) / TAP_TURN;
        let end = filled.end.saturating_sub(from).min(taps).div_ceil(TAP_TURN);
        let mut sums = [simd.splat_f32s(0.0); GRAIN];
        for (course, row) in group.courses.chunks(taps).zip(mixed.chunks(mixed.len() / RANK)) {
            let course = course.as_chunks::<TAP_TURN>().0;
            for turn in first..end {
                let values = &row[from + turn * TAP_TURN..][..GRAIN + TAP_TURN - 1];
                for place in 0..GRAIN {
                    for tap in 0..TAP_TURN {
                        let weight = course[turn][tap].vectors::<S>()[vector];
                        let value = values[place + tap].vectors::<S>()[vector];
                        sums[place] = simd.mul_add_e_f32s(weight, value, sums[place]);
                    }
                }
            }
        }
        for (score, sum) in scores.iter_mut().zip(sums) {
            score.vectors_mut::<S>()[vector] = sum;
        }
    }
}

/// A group's scores on some rows.
///
/// Its vectors are explicit. Left to LLVM, a small change to these loops makes them scalar, and ten times as slow, for one
/// instruction set and not another.
struct Scoring<'a> {
    rows: &'a Rows<'a>,
    group: &'a Group,
    mixed: &'a mut [Lanes],
    scores: &'a mut [Lanes],
}

impl WithSimd for Scoring<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { rows, group, mixed, scores } = self;
        for vector in 0..LANES / S::F32_LANES {
            // As many sums as the registers hold.
            if S::REGISTER_COUNT >= 32 {
                mix::<S, 6>(simd, vector, rows, mixed);
            } else {
                mix::<S, 4>(simd, vector, rows, mixed);
            }
            slide(simd, vector, mixed, &rows.filled, group, scores);
        }
    }
}

fn score(rows: &Rows, group: &Group, mixed: &mut Vec<Lanes>, scores: &mut [Lanes]) {
    mixed.resize(RANK * mixed_len(scores.len(), group.taps()), Lanes::default());
    Arch::new().dispatch(Scoring { rows, group, mixed, scores });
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
