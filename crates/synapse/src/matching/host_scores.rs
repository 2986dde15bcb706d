//! One template's score at every position, on the host: searched for once, and then corrected for each subtraction.

use std::collections::BTreeMap;

use multiversion::multiversion;
use spikecube_base::add_scaled;
use spikecube_core::Real;

use super::{BLOCK, RANK, host::Member, templates::PAD};

/// The positions that are scored together, so that their mixed traces stay in the cache.
const STRETCH: usize = 1024;
/// The positions that are summed at once, in registers.
const LANES: usize = 64;
/// The channels that are mixed in one sweep.
const GROUP: usize = 4;

/// Mixes the member's channels into `[RANK, sample]`, from the sample `first` on. Past the traces' end lie zeros.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn mix<F: Real>(traces: &[F], samples: usize, member: &Member<'_>, first: usize, mixed: &mut [f32]) {
    let stride = mixed.len() / RANK;
    let len = stride.min(samples - first);
    mixed.fill(0.0);
    for (channels, weights) in member.channels.chunks(GROUP).zip(member.spatial.as_chunks::<RANK>().0.chunks(GROUP)) {
        // A short group repeats its last channel, with no weight.
        let [a, b, c, d] =
            [0, 1, 2, 3].map(|at| &traces[channels[at.min(channels.len() - 1)] as usize * samples + first..][..len]);
        let value = |value: &F| value.as_f64() as f32;
        for (rank, sums) in mixed.chunks_mut(stride).enumerate() {
            let [of_a, of_b, of_c, of_d] = [0, 1, 2, 3].map(|at| weights.get(at).map_or(0.0, |own| own[rank]));
            for ((((sum, a), b), c), d) in sums.iter_mut().zip(a).zip(b).zip(c).zip(d) {
                *sum += (of_a * value(a) + of_b * value(b)) + (of_c * value(c) + of_d * value(d));
            }
        }
    }
}

/// Correlates `[RANK, sample]` with as many time courses, at `count` positions or a few more, and appends the sums.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn slide(mixed: &[f32], courses: &[f32], count: usize, scores: &mut Vec<f32>) {
    for from in (0..count).step_by(LANES) {
        let mut sums = [0.0f32; LANES];
        for (course, row) in courses.chunks(courses.len() / RANK).zip(mixed.chunks(mixed.len() / RANK)) {
            for (tap, values) in course.iter().zip(row[from..].array_windows::<LANES>()) {
                for lane in 0..LANES {
                    sums[lane] += tap * values[lane];
                }
            }
        }
        scores.extend_from_slice(&sums);
    }
}

/// Zeros, with room to slide over `count` positions.
fn room(member: &Member<'_>, count: usize) -> Vec<f32> {
    vec![0.0; RANK * (count.next_multiple_of(LANES) + member.samples()).next_multiple_of(BLOCK)]
}

/// The member's scores on a spike of `other` alone, at the positions from `len + 1` before that spike's to as many after.
fn overlap(member: &Member<'_>, other: &Member<'_>) -> Vec<f32> {
    let len = member.samples();
    let count = 2 * len + 3;
    let mut mixed = room(member, count);
    let stride = mixed.len() / RANK;
    for (channel, weights) in member.channels.iter().zip(member.spatial.chunks(RANK)) {
        if let Some(at) = other.channels.iter().position(|own| own == channel) {
            let row = &other.waveform[at * (len + 2 * PAD) + PAD..][..len];
            for (sums, &weight) in mixed.chunks_mut(stride).zip(weights) {
                add_scaled(&mut sums[len + 1..], row, weight);
            }
        }
    }
    let mut scores = Vec::with_capacity(count.next_multiple_of(LANES));
    slide(&mixed, member.temporal, count, &mut scores);
    scores.truncate(count);
    scores
}

/// What was subtracted of one member's spike.
pub(super) struct Subtraction {
    pub member: usize,
    pub position: usize,
    /// The multiples of its waveform a sample early, in place and a sample late.
    pub weights: [f32; 3],
}

/// The dot product of one member's factors with the residual, by position.
pub(super) struct Scores {
    pub values: Vec<f32>,
    /// The [`overlap`] with each member that has had a spike so far.
    overlaps: BTreeMap<usize, Vec<f32>>,
}

impl Scores {
    pub fn new<F: Real>(traces: &[F], samples: usize, member: &Member<'_>) -> Self {
        let mut values = Vec::with_capacity(samples.next_multiple_of(LANES));
        let mut mixed = room(member, STRETCH.min(samples));
        for first in (0..samples).step_by(STRETCH) {
            mix(traces, samples, member, first, &mut mixed);
            slide(&mixed, member.temporal, STRETCH.min(samples - first), &mut values);
        }
        Self { values, overlaps: BTreeMap::new() }
    }

    /// Follows a subtraction from the traces. `own` is the member whose scores these are.
    pub fn correct(&mut self, own: &Member<'_>, members: &[Member<'_>], subtraction: &Subtraction) {
        let &Subtraction { member, position, weights: [early, level, late] } = subtraction;
        let overlap = self.overlaps.entry(member).or_insert_with(|| overlap(own, &members[member]));
        let before_start = own.samples().saturating_sub(position);
        let values = &mut self.values[position + before_start - own.samples()..];
        for (value, around) in values.iter_mut().zip(overlap[before_start..].array_windows::<3>()) {
            *value -= early * around[2] + level * around[1] + late * around[0];
        }
    }
}
