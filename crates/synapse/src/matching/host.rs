//! The pursuit on the host. Offers are renewed only near a subtraction, a stretch of time to a thread.

use multiversion::multiversion;
use rayon::prelude::*;
use spikecube_base::dot;
use spikecube_core::{Real, Result};

use super::{
    BLOCK, MOST_FITS, Match, MatchOptions, Plan, RANK, TemplateSet,
    templates::{COST, END_RIVAL, END_ROW, ENERGIES, FACTOR_ENERGY, FIRST_RIVAL, FIRST_ROW, MEMBER, PAD, TEMPLATE},
};

/// The blocks that one thread searches for every template in turn, so that their traces stay in its cache.
const STRETCH: usize = 128;
/// The positions that are summed at once, in registers.
const LANES: usize = 64;

/// One template of the set.
struct Member<'a> {
    channels: &'a [u32],
    waveform: &'a [f32],
    spatial: &'a [f32],
    temporal: &'a [f32],
    energies: &'a [f32],
    rivals: &'a [u32],
}

/// One template in one block.
#[derive(Clone, Copy, Default)]
struct Slot {
    stale: bool,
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

/// The dot product of the template's factors with the traces, at `count` positions from `first`.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn correlate<F: Real>(
    traces: &[F],
    samples: usize,
    member: &Member<'_>,
    (first, count): (usize, usize),
    mixed: &mut Vec<f32>,
    scores: &mut Vec<f32>,
) {
    const WIDE: usize = 24;
    let len = member.temporal.len() / RANK;
    let stride = (count.next_multiple_of(LANES) + len).next_multiple_of(WIDE);
    mixed.resize(mixed.len().max(RANK * stride), 0.0);
    for from in (0..count + len - 1).step_by(WIDE) {
        let mut sums = [[0.0f32; WIDE]; RANK];
        let inside = samples.saturating_sub(first + from).min(WIDE);
        for (&channel, weights) in member.channels.iter().zip(member.spatial.as_chunks::<RANK>().0) {
            let trace = &traces[(channel as usize * samples + first + from).min(traces.len())..];
            let values: [f32; WIDE] = match trace.first_chunk::<WIDE>() {
                Some(values) if inside == WIDE => std::array::from_fn(|lane| values[lane].as_f64() as f32),
                _ => std::array::from_fn(|lane| if lane < inside { trace[lane].as_f64() as f32 } else { 0.0 }),
            };
            for rank in 0..RANK {
                for lane in 0..WIDE {
                    sums[rank][lane] += weights[rank] * values[lane];
                }
            }
        }
        for rank in 0..RANK {
            mixed[rank * stride + from..][..WIDE].copy_from_slice(&sums[rank]);
        }
    }
    scores.clear();
    for from in (0..count).step_by(LANES) {
        let mut sums = [0.0f32; LANES];
        for (rank, course) in member.temporal.chunks(len).enumerate() {
            for (tap, values) in course.iter().zip(mixed[rank * stride + from..].array_windows::<LANES>()) {
                for lane in 0..LANES {
                    sums[lane] += tap * values[lane];
                }
            }
        }
        scores.extend_from_slice(&sums);
    }
}

/// The top of the parabola through three scores, if the middle one is a peak; or else that one.
fn peak([early, level, late]: [f32; 3]) -> f32 {
    let bend = (level - early) + (level - late);
    if level >= early.max(late) && bend > 0.0 { level + (late - early).powi(2) / (8.0 * bend) } else { level }
}

/// Renews the offer of the slot whose block starts at position `first`. `score` gives that of a position.
fn renew(
    slot: &mut Slot,
    score: impl Fn(usize) -> f32,
    first: usize,
    member: &Member<'_>,
    options: &MatchOptions,
    plan: Plan,
) {
    let energy = member.energies[FACTOR_ENERGY];
    let gain = if slot.fits == 0 {
        // The gain rises with the score.
        let allowed = (first.max(1)..plan.positions.min(first + BLOCK)).map(|position| (position, score(position)));
        allowed.reduce(|best, next| if next.1 > best.1 { next } else { best }).map_or(0.0, |(position, best)| {
            slot.offset = (position - first) as u8;
            best_fit(peak([score(position - 1), best, score(position + 1)]), energy, options).1 - member.energies[COST]
        })
    } else if u32::from(slot.fits) < MOST_FITS && slot.amplitude != 0.0 {
        let weight = options.amplitude_spread.powi(-2);
        (score(first + usize::from(slot.offset)) - weight * (slot.amplitude - 1.0)).powi(2) / (energy + weight)
    } else {
        0.0
    };
    (slot.offer, slot.stale) = (if gain > options.min_gain { gain } else { 0.0 }, false);
}

/// The weights of the template a sample early, in place and a sample late that make it `shift` samples late.
fn lagrange(shift: f32) -> [f32; 3] {
    [shift * (shift - 1.0) / 2.0, 1.0 - shift * shift, shift * (shift + 1.0) / 2.0]
}

/// Fits the slot's spike, or fits it again, and subtracts the change.
fn fit<F: Real>(
    traces: &mut [F],
    slot: &mut Slot,
    position: usize,
    member: &Member<'_>,
    options: &MatchOptions,
    plan: Plan,
) {
    let span = member.temporal.len() / RANK + 2;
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

pub(super) fn pursue<F: Real>(
    traces: &mut [F],
    set: &TemplateSet,
    options: &MatchOptions,
    plan: Plan,
) -> Result<Vec<Match>> {
    let members = members(set)?;
    let stretch_slots = (members.len() * STRETCH).max(1);
    let place = |member: usize, block: usize| block / STRETCH * stretch_slots + member * STRETCH + block % STRETCH;
    let around = |block: usize| block.saturating_sub(plan.reach)..(block + plan.reach + 1).min(plan.blocks);
    let mut slots =
        vec![Slot { stale: true, ..Slot::default() }; plan.blocks.div_ceil(STRETCH) * members.len() * STRETCH];
    for _ in 0..options.rounds {
        let offers = slots.par_chunks_mut(stretch_slots).enumerate().flat_map_iter(|(stretch, slots)| {
            let (mut mixed, mut scores, mut offers) = (Vec::new(), Vec::new(), Vec::new());
            for (index, (member, slots)) in members.iter().zip(slots.chunks_mut(STRETCH)).enumerate() {
                let mut block = stretch * STRETCH;
                for run in slots[..STRETCH.min(plan.blocks - block)].chunk_by_mut(|a, b| a.stale == b.stale) {
                    if run[0].stale {
                        let scored = (block * BLOCK).saturating_sub(1)..(block + run.len()) * BLOCK + 1;
                        correlate(traces, plan.samples, member, (scored.start, scored.len()), &mut mixed, &mut scores);
                        for (slot, block) in run.iter_mut().zip(block..) {
                            let score = |position: usize| scores[position - scored.start];
                            renew(slot, score, block * BLOCK, member, options, plan);
                        }
                    }
                    offers.extend(
                        run.iter().zip(block..).filter(|(slot, _)| slot.offer > 0.0).map(|(_, block)| (index, block)),
                    );
                    block += run.len();
                }
            }
            offers
        });
        let offers: Vec<(usize, usize)> = offers.collect();
        let unbeaten = |&(member, block): &(usize, usize)| {
            let own = slots[place(member, block)].offer;
            let mut rivals =
                members[member].rivals.iter().flat_map(|&rival| around(block).map(move |at| (rival as usize, at)));
            !rivals.any(|rival| {
                let offer = slots[place(rival.0, rival.1)].offer;
                offer > own || offer == own && rival < (member, block)
            })
        };
        let taken: Vec<_> = offers.into_par_iter().filter(unbeaten).collect();
        if taken.is_empty() {
            break;
        }
        for (member, block) in taken {
            let slot = &mut slots[place(member, block)];
            fit(traces, slot, block * BLOCK + usize::from(slot.offset), &members[member], options, plan);
            for &rival in members[member].rivals {
                around(block).for_each(|at| slots[place(rival as usize, at)].stale = true);
            }
        }
    }
    let spike = |(member, block): (usize, usize)| {
        let Slot { offset, amplitude, shift, gain, .. } = slots[place(member, block)];
        let sample = (block * BLOCK + usize::from(offset) + set.window().before()) as u32;
        (amplitude != 0.0).then_some(Match { sample, template: member as u32, amplitude, shift, gain })
    };
    Ok((0..members.len())
        .flat_map(|member| (0..plan.blocks).map(move |block| (member, block)))
        .filter_map(spike)
        .collect())
}
