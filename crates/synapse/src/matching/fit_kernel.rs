//! Fitting and subtracting the spikes whose offers were taken.

use spikecube_core::interop::{cubecl, cubecl::prelude::*};

use super::{BLOCK, LEAD, arguments::*, score_kernel::searched_blocks};

/// The values that a unit loads at once, to hide their latency.
const BATCH: usize = 4;
/// A bound on a score's change is raised by this, for peaks between scores and spikes between the search's samples.
const BOUND_MARGIN: f32 = 1.05;

/// A template's waveform a sample early, in place and a sample late: weights of those, or dot products with them.
#[derive(CubeType, Clone, Copy)]
struct Three {
    early: f32,
    level: f32,
    late: f32,
}

#[cube]
impl Three {
    /// The weights that make it `shift` samples late: the parabola through the three.
    fn delaying(shift: f32, amplitude: f32) -> Three {
        Three {
            early: amplitude * shift * (shift - 1.0) / 2.0,
            level: amplitude * (1.0 - shift * shift),
            late: amplitude * shift * (shift + 1.0) / 2.0,
        }
    }

    fn plus(&self, other: &Three, scale: f32) -> Three {
        Three {
            early: self.early + scale * other.early,
            level: self.level + scale * other.level,
            late: self.late + scale * other.late,
        }
    }

    fn dot(&self, other: &Three) -> f32 {
        self.early * other.early + self.level * other.level + self.late * other.late
    }

    /// The dot products of the waveform that these weights make.
    fn correlated(&self, waveforms: &Waveforms, template: usize) -> Three {
        let same = waveforms.autocorrelation(template, 0usize);
        let next = waveforms.autocorrelation(template, 1usize);
        let far = waveforms.autocorrelation(template, 2usize);
        Three {
            early: self.early * same + self.level * next + self.late * far,
            level: self.level * same + (self.early + self.late) * next,
            late: self.late * same + self.level * next + self.early * far,
        }
    }
}

/// The dot products of a member with the traces, over the widened window from the sample `first`. All units call it.
#[cube]
fn measure<F: Float>(
    traces: &[F],
    layout: &Layout,
    waveforms: &Waveforms,
    sizes: &Sizes,
    member: usize,
    first: usize,
    scratch: &mut [f32],
    #[comptime] units: usize,
) -> Three {
    let span = comptime![waveforms.len + 2];
    let unit = UNIT_POS as usize;
    let first_row = layout.first_row(member);
    let values = (layout.end_row(member) - first_row) * span;
    let mut early = 0.0f32;
    let mut level = 0.0f32;
    let mut late = 0.0f32;
    for from in range_stepped(unit, values, comptime![units * BATCH]) {
        #[unroll]
        for turn in 0..BATCH {
            let at = min(from + turn * units, values - 1);
            let row = first_row + at / span;
            let value = f32::cast_from(traces[waveforms.channel(row) * sizes.samples + first + at % span]);
            let value = select(from + turn * units < values, value, 0.0);
            early += value * waveforms.early(row, at % span);
            level += value * waveforms.level(row, at % span);
            late += value * waveforms.late(row, at % span);
        }
    }
    scratch[unit] = early;
    scratch[units + unit] = level;
    scratch[2 * units + unit] = late;
    sync_cube();
    #[unroll]
    for depth in 0..comptime![units.ilog2() as usize] {
        let half = comptime![units >> (depth + 1)];
        if unit < half {
            #[unroll]
            for part in 0..3usize {
                let other = scratch[part * units + unit + half];
                scratch[part * units + unit] += other;
            }
        }
        sync_cube();
    }
    let sums = Three { early: scratch[0], level: scratch[units], late: scratch[2 * units] };
    sync_cube();
    sums
}

/// A unit's share of subtracting a member's waveform, with these weights, from the traces and the search's copy.
#[cube]
fn subtract<F: Float>(
    traces: &mut [F],
    thinned: &mut [f32],
    layout: &Layout,
    waveforms: &Waveforms,
    sizes: &Sizes,
    member: usize,
    first: usize,
    change: &Three,
    #[comptime] units: usize,
) {
    let span = comptime![waveforms.len + 2];
    let step = comptime![sizes.step];
    let first_row = layout.first_row(member);
    let values = (layout.end_row(member) - first_row) * span;
    for at in range_stepped(UNIT_POS as usize, values, units) {
        let row = first_row + at / span;
        let sample = first + at % span;
        let channel = waveforms.channel(row);
        let spike = change.early * waveforms.early(row, at % span)
            + change.level * waveforms.level(row, at % span)
            + change.late * waveforms.late(row, at % span);
        let left = traces[channel * sizes.samples + sample] - F::cast_from(spike);
        traces[channel * sizes.samples + sample] = left;
        if sample.is_multiple_of(step) {
            thinned[channel * sizes.pitch + LEAD + sample / step] = f32::cast_from(left);
        }
    }
}

/// Takes from the slack of a rival's slots within reach of `block` what subtracting a spike of `size` can change there, and
/// lists a search where that uses one up. `pair` is the rival's place in the layout.
///
/// Integer sums have no order, so the same slots are used up whichever spike comes first.
#[cube]
fn use_slack(
    slack: &mut [Atomic<i32>],
    counts: &mut [Atomic<u32>],
    listed: &mut [u32],
    bounds: &[f32],
    sizes: &Sizes,
    pair: usize,
    rival: usize,
    block: usize,
    size: f32,
    round: u32,
) {
    let reach = comptime![sizes.reach];
    let blocks = comptime![searched_blocks(sizes.step)];
    let last = min(block + reach, sizes.blocks - 1);
    for first in range_stepped(max(block, reach) - reach, last + 1, blocks) {
        // As the spike lies late or early in its block, a slot spans two blocks of lags.
        let mut spanned = Array::<f32>::new(comptime![blocks + 1]);
        #[unroll]
        for at in 0..comptime![blocks + 1] {
            let lags = clamp(first + at + reach - block, 1, comptime![2 * reach]) - 1;
            spanned[at] = bounds[lags * sizes.pairs + pair];
        }
        let mut losses = Array::<i32>::new(blocks);
        let mut before = Array::<i32>::new(blocks);
        #[unroll]
        for at in 0..blocks {
            losses[at] = select(first + at <= last, slack_parts(size * max(spanned[at], spanned[at + 1])), 0);
            before[at] = slack[min(first + at, last) * sizes.members + rival].fetch_sub(losses[at]);
        }
        let mut used_up = 0u32;
        #[unroll]
        for at in 0..blocks {
            used_up += u32::cast_from(before[at] > 0 && before[at] <= losses[at]);
        }
        if used_up > 0 {
            listed[counts[search_count(round)].fetch_add(1) as usize] = (first * sizes.members + rival) as u32;
        }
    }
}

/// One cube at a time fits each taken slot's spike, subtracts the change, and lists the searches that this calls for.
///
/// Three dot products and the template's autocorrelation give the shift and the amplitude. The cubes of a launch step
/// through the list, whose length only the device knows.
#[cube(launch_unchecked)]
pub(super) fn fit_and_subtract<F: Float>(
    traces: &mut [F],
    thinned: &mut [f32],
    layout: &Layout,
    bounds: &[f32],
    waveforms: &Waveforms,
    taken: &[u32],
    slots: &mut Slots,
    slack: &mut [Atomic<i32>],
    counts: &mut [Atomic<u32>],
    listed: &mut [u32],
    spikes: &mut [Atomic<u32>],
    prior: &Prior,
    sizes: &Sizes,
    round: u32,
    #[comptime] units: usize,
    #[define(F)] _type: ElemType,
) {
    let mut scratch = Shared::<[f32]>::new_slice(comptime![3 * units]);
    for entry in range_stepped(CUBE_POS, counts[taken_count(round)].load() as usize, CUBE_COUNT) {
        let slot = taken[entry] as usize;
        let member = slot % sizes.members;
        let block = slot / sizes.members;
        let template = layout.template(member);
        let state = slots.state(slot);
        let position = block * BLOCK + state % BLOCK;
        let is_refit = state >= BLOCK;
        let mut old_amplitude = 0.0f32;
        let mut old_shift = 0.0f32;
        if is_refit {
            old_amplitude = slots.amplitude(slot);
            old_shift = slots.shift(slot);
        }
        let old = Three::delaying(old_shift, old_amplitude);
        let left = measure::<F>(&*traces, layout, waveforms, sizes, member, position - 1, &mut scratch, units);
        let scores = left.plus(&old.correlated(waveforms, template), 1.0);

        let bend = scores.early - 2.0 * scores.level + scores.late;
        let mut shift = 0.0f32;
        if bend < 0.0 {
            shift = clamp((scores.early - scores.late) / (2.0 * bend), -0.5, 0.5);
        }
        let weights = Three::delaying(shift, 1.0);
        let score = weights.dot(&scores);
        let energy = weights.dot(&weights.correlated(waveforms, template));
        let best = prior.amplitude(score, energy);
        let gain = prior.gain(score, energy, best);
        let is_void = !is_finite(gain) || is_refit && gain - waveforms.cost(template) <= prior.threshold;
        let amplitude = select(is_void, 0.0, best);
        shift = select(is_void, 0.0, shift);
        let change = Three::delaying(shift, amplitude).plus(&old, -1.0);

        // Every unit has read the slot and the traces before they change. The CPU runtime, whose cubes have one, lacks
        // this barrier.
        if comptime![units > 1] {
            sync_storage();
        }
        subtract::<F>(traces, thinned, layout, waveforms, sizes, member, position - 1, &change, units);
        let size = BOUND_MARGIN * (change.early.abs() + change.level.abs() + change.late.abs());
        for at in range_stepped(layout.first_rival(member) + UNIT_POS as usize, layout.end_rival(member), units) {
            use_slack(slack, counts, listed, bounds, sizes, at, layout.rival(at), block, size, round);
        }
        if UNIT_POS == 0 {
            if !is_refit {
                slots.enter(slot, spikes[0].fetch_add(1), position + comptime![waveforms.before], member);
            }
            slots.set_state(slot, state + BLOCK);
            slots.set_fit(slot, amplitude, shift, gain);
        }
    }
}
