//! Each template's score at every step, on the host: searched for once, and then corrected for each subtraction.

use multiversion::multiversion;
use rayon::prelude::*;
use spikecube_core::{Buffer, Device, Real, Result};

use super::{
    BLOCK, LEAD, Plan, RANK,
    host::Member,
    set::{PAD, TAP_GRAIN},
};

/// The values of a vector, and the vectors of scores that are summed at once, in registers.
const LANES: usize = TAP_GRAIN;
const VECTORS: usize = 6;
const RUN: usize = LANES * VECTORS;
/// The values of each factor that are mixed at once.
const MIXED: usize = 48;
/// This many members are scored on this many places before the next, so that their traces stay in the cache.
const GROUP: usize = 16;
const STRETCH: usize = 10 * RUN;

/// The length of each of the mixed traces that `count` scores are made from.
fn mixed_len(count: usize, member: &Member) -> usize {
    (count.next_multiple_of(RUN) + member.taps()).next_multiple_of(MIXED)
}

/// Fills `[RANK, place]` with weighted sums of the `values` from the start of each of `rows` on.
#[inline(always)]
fn mix(values: &[f32], rows: &[(usize, [f32; RANK])], mixed: &mut [f32]) {
    let len = mixed.len() / RANK;
    for from in (0..len).step_by(MIXED) {
        let mut sums = [[0.0f32; MIXED]; RANK];
        for &(start, weights) in rows {
            let Some(values) = values[start + from..].first_chunk::<MIXED>() else { continue };
            for rank in 0..RANK {
                for lane in 0..MIXED {
                    sums[rank][lane] = weights[rank].mul_add(values[lane], sums[rank][lane]);
                }
            }
        }
        for (rank, sums) in sums.iter().enumerate() {
            mixed[rank * len + from..][..MIXED].copy_from_slice(sums);
        }
    }
}

/// Adds the products of a row with `DEPTH * LANES` taps. Taps that are a vector apart share each load.
#[inline(always)]
fn add_taps<const DEPTH: usize>(sums: &mut [[f32; LANES]; VECTORS], row: &[f32], taps: &[f32]) {
    let row = &row[..(VECTORS + DEPTH) * LANES];
    let taps = &taps[..DEPTH * LANES];
    for first in 0..LANES {
        let vectors = row[first..][..(VECTORS + DEPTH - 1) * LANES].as_chunks::<LANES>().0;
        for depth in 0..DEPTH {
            let tap = taps[depth * LANES + first];
            for vector in 0..VECTORS {
                for lane in 0..LANES {
                    sums[vector][lane] = tap.mul_add(vectors[vector + depth][lane], sums[vector][lane]);
                }
            }
        }
    }
}

/// The member's scores on some `rows` of `values`, each given by its start and its weight in each factor.
#[multiversion(targets("x86_64+avx512f+avx512vl+fma", "x86_64+avx2+fma"))]
fn score(values: &[f32], rows: &[(usize, [f32; RANK])], member: &Member, mixed: &mut Vec<f32>, scores: &mut [f32]) {
    let len = mixed_len(scores.len(), member);
    mixed.resize(RANK * len, 0.0);
    mix(values, rows, mixed);
    for (scores, from) in scores.chunks_mut(RUN).zip((0..).step_by(RUN)) {
        let mut sums = [[0.0f32; LANES]; VECTORS];
        for (course, row) in member.courses.chunks(member.taps()).zip(mixed.chunks(len)) {
            let deep = course.len() - course.len() % (3 * LANES);
            for tap in (0..deep).step_by(3 * LANES) {
                add_taps::<3>(&mut sums, &row[from + tap..], &course[tap..]);
            }
            for tap in (deep..course.len()).step_by(LANES) {
                add_taps::<1>(&mut sums, &row[from + tap..], &course[tap..]);
            }
        }
        let sums = sums;
        scores.copy_from_slice(&sums.as_flattened()[..scores.len()]);
    }
}

/// `[channel, pitch]`: every `step`-th sample, from `LEAD` steps before the first, between zeros.
fn thin<F: Real>(device: &Device, traces: &[F], pitch: usize, plan: Plan) -> Result<Buffer<f32, 2>> {
    let mut thinned = Buffer::empty(device, [traces.len() / plan.samples, pitch])?;
    thinned.as_host_mut()?.par_chunks_mut(pitch).zip(traces.par_chunks(plan.samples)).for_each(|(row, trace)| {
        row[..LEAD].fill(0.0);
        row[pitch.min(LEAD + trace.len().div_ceil(plan.step))..].fill(0.0);
        let places = row[LEAD..].iter_mut();
        if plan.step == 1 {
            places.zip(trace).for_each(|(to, value)| *to = value.as_f64() as f32);
        } else {
            let (pairs, odd) = trace.as_chunks::<2>();
            places.zip(pairs).for_each(|(to, [value, _])| *to = value.as_f64() as f32);
            row.iter_mut().skip(LEAD + pairs.len()).zip(odd).for_each(|(to, value)| *to = value.as_f64() as f32);
        }
    });
    Ok(thinned)
}

/// `[member, place]`: its dot product with the traces, at every step from `LEAD` before the first sample on.
pub(super) fn first_scores<F: Real>(
    device: &Device,
    traces: &[F],
    members: &[Member],
    plan: Plan,
) -> Result<Buffer<f32, 2>> {
    // Blocks are looked at in twos.
    let count = (plan.blocks + 1) * BLOCK / plan.step + 2 * LEAD;
    let pitch = count.next_multiple_of(RUN) + members[0].taps() + MIXED;
    let thinned = thin(device, traces, pitch, plan)?;
    let thinned = thinned.as_host()?;
    let mut scores = Buffer::empty(device, [members.len(), count])?;
    scores.as_host_mut()?.par_chunks_mut(GROUP * count).zip(members.par_chunks(GROUP)).for_each(|(scores, group)| {
        let mut rows = Vec::new();
        let mut mixed = Vec::new();
        for first in (0..count).step_by(STRETCH) {
            for (member, scores) in group.iter().zip(scores.chunks_mut(count)) {
                rows.clear();
                rows.extend(member.rows().map(|(channel, weights)| (channel as usize * pitch + first, weights)));
                score(thinned, &rows, member, &mut mixed, &mut scores[first..count.min(first + STRETCH)]);
            }
        }
    });
    Ok(scores)
}

/// The steps by which a score can come before a spike and still change with it, and how many scores can in all.
fn overlap_span(member: &Member, step: usize) -> (usize, usize) {
    let early = member.samples.div_ceil(step) + 1;
    (early, 2 * early + 1)
}

/// Each rival's scores on a spike of `member` alone, `[rival, phase, place]`.
///
/// In phase `p` the spike's position is `p` samples past a step, and the places are the steps around that one.
pub(super) fn overlaps(member: &Member, members: &[Member], step: usize) -> Vec<f32> {
    let len = member.samples;
    let (early, count) = overlap_span(member, step);
    let pitch = mixed_len(count, member);
    // `[row, phase, place]`: the spike in the search's traces.
    let mut thinned = vec![0.0; member.channels.len() * step * pitch];
    for (phases, row) in thinned.chunks_mut(step * pitch).zip(member.waveform.chunks(len + 2 * PAD)) {
        for (phase, thinned) in phases.chunks_mut(pitch).enumerate() {
            let values = row[PAD - phase..PAD + len].iter().step_by(step);
            thinned[early..].iter_mut().zip(values).for_each(|(to, from)| *to = *from);
        }
    }
    let mut overlaps = vec![0.0; member.rivals.len() * step * count];
    let mut rows = Vec::new();
    let mut mixed = Vec::new();
    for (phases, &rival) in overlaps.chunks_mut(step * count).zip(member.rivals) {
        let rival = &members[rival as usize];
        let shared = |(channel, weights)| Some((member.channels.binary_search(&channel).ok()? * step * pitch, weights));
        rows.clear();
        rows.extend(rival.rows().filter_map(shared));
        for (phase, scores) in phases.chunks_mut(count).enumerate() {
            score(&thinned[phase * pitch..], &rows, rival, &mut mixed, scores);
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

/// A subtraction that reaches a member.
pub(super) struct Reaching<'a> {
    pub subtraction: &'a Subtraction,
    /// The [`overlaps`] of its member, and the place among that one's rivals of the member reached.
    pub overlaps: &'a [f32],
    pub rival: usize,
}

/// Starts to load some values into the cache.
#[inline(always)]
fn fetch(values: &[f32]) {
    #[cfg(target_arch = "x86_64")]
    for line in values.chunks(LANES) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every such processor has SSE.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) }
    }
    let _ = values;
}

/// Starts to load what [`correct`] will read.
#[inline(always)]
pub(super) fn fetch_for_correction(scores: &[f32], member: &Member, reaching: &Reaching, step: usize) {
    let &Reaching { subtraction, overlaps, rival } = reaching;
    let (early, count) = overlap_span(member, step);
    let first = (subtraction.position / step + LEAD).saturating_sub(early);
    fetch(&scores[first..scores.len().min(first + count + LANES)]);
    fetch(&overlaps[rival * step * count..][..step * count]);
}

/// Makes the `scores` of a `member` follow a subtraction that reaches it.
#[inline(always)]
pub(super) fn correct(scores: &mut [f32], member: &Member, reaching: &Reaching, step: usize) {
    let &Reaching { subtraction, overlaps, rival } = reaching;
    let (early, count) = overlap_span(member, step);
    // The places that all three waveforms cover, from that of the latest on. What they leave out is 0.
    let latest = (subtraction.position + 1) / step + LEAD;
    let first = latest.saturating_sub(early);
    let end = ((subtraction.position - 1) / step + LEAD + early + 1).min(scores.len());
    let scores = &mut scores[first..end];
    let overlap = |position: usize| {
        let phase = &overlaps[(rival * step + position % step) * count..][..count];
        &phase[first + early - position / step - LEAD..][..end - first]
    };
    let [of_early, of_level, of_late] = subtraction.weights;
    let earlier = overlap(subtraction.position - 1);
    let level = overlap(subtraction.position);
    let later = overlap(subtraction.position + 1);
    for at in 0..scores.len() {
        scores[at] -= of_early.mul_add(earlier[at], of_level.mul_add(level[at], of_late * later[at]));
    }
}
