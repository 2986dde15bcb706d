//! The votes of one sample are shared out among a few units and stay in their registers, so the traces are read once
//! and written once. Neighbouring units hold neighbouring samples.

#![allow(clippy::assign_op_pattern, reason = "a generic key is shifted in place only by a u32")]

use std::collections::BTreeMap;

use spikecube_core::{
    Buffer, Device, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, launch},
};

use super::{Centre, Group};
use crate::order::kernel::{from_key, is_nan, keyed, to_key};

const UNITS: usize = 256;
/// The most votes that a unit keeps in registers.
const SLOTS: usize = 64;
/// The votes that a unit takes where there are units enough. Twice as many are a little faster on CUDA, but take twice
/// as long to compile, and are slower on wgpu.
const SHARE: usize = 32;
/// Up to this many votes are sorted outright.
const FEW: usize = 8;
/// Added to a count of votes by a unit that holds a NaN. It is more than any group has.
const NAN_MARK: u32 = 1 << 16;

/// Groups of like size, which one launch handles.
#[derive(Debug)]
pub(super) struct Batch {
    /// Each group's voters, then its masked channels.
    members: Buffer<u32, 1>,
    /// `[group, (start in members, voters, members)]`.
    bounds: Buffer<u32, 2>,
    fewest_voters: usize,
    most_voters: usize,
}

pub(super) fn batches(device: &Device, groups: &[Group]) -> Result<Vec<Batch>> {
    let mut by_size = BTreeMap::<usize, Vec<&Group>>::new();
    for group in groups {
        by_size.entry(group.voters.len().next_power_of_two().max(FEW)).or_default().push(group);
    }
    let batch = |groups: Vec<&Group>| {
        let (mut members, mut bounds) = (Vec::<u32>::new(), Vec::new());
        for Group { voters, masked } in &groups {
            bounds.extend([members.len(), voters.len(), voters.len() + masked.len()].map(|bound| bound as u32));
            members.extend(voters.iter().chain(masked));
        }
        Ok(Batch {
            members: Buffer::from_slice(device, [members.len()], &members)?,
            bounds: Buffer::from_slice(device, [groups.len(), 3], &bounds)?,
            fewest_voters: groups.iter().map(|group| group.voters.len()).min().unwrap_or(0),
            most_voters: groups.iter().map(|group| group.voters.len()).max().unwrap_or(0),
        })
    };
    by_size.into_values().map(batch).collect()
}

/// A cube covers `lanes` samples with `parts` units for each, and a unit holds `slots` votes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Layout {
    lanes: usize,
    parts: usize,
    slots: usize,
    /// The slots that hold a vote in every unit. Only the others are tested, which is quicker to compile.
    filled: usize,
}

/// The keys of the two middle votes, by sorting. Empty slots hold the largest key.
#[cube]
fn middle_by_sorting<K: Int>(keys: &Array<K>, voters: usize, #[comptime] slots: usize) -> (K, K) {
    let mut sorted = Array::<K>::new(slots);
    #[unroll]
    for slot in 0..slots {
        let mut rising = keys[slot];
        #[unroll]
        for before in 0..slot {
            let other = sorted[before];
            sorted[before] = min(other, rising);
            rising = max(other, rising);
        }
        sorted[slot] = rising;
    }
    let mut lower = sorted[0];
    let mut upper = sorted[0];
    #[unroll]
    for slot in 1..comptime![slots / 2 + 1] {
        lower = select((voters - 1) / 2 == slot, sorted[slot], lower);
        upper = select(voters / 2 == slot, sorted[slot], upper);
    }
    (lower, upper)
}

/// The keys of the two middle votes of all parts, or the largest key if any part has a `mark`. The whole cube calls it.
///
/// It builds, from the top bit down, the largest pivot with at most half of the votes below it, and stops counting
/// once exactly half are. Distances from the pivot wrap around: the nearest key is then the first at or above it, and
/// the farthest the last below it.
#[cube]
fn middle_by_bisection<K: Int>(keys: &Array<K>, voters: usize, mark: u32, #[comptime] layout: Layout) -> (K, K) {
    let (lanes, parts, slots) = (comptime![layout.lanes], comptime![layout.parts], comptime![layout.slots]);
    let unroll = comptime![slots <= SLOTS];
    let (unit, lane) = (UNIT_POS as usize, UNIT_POS as usize % lanes);
    // Rounds add to two running totals in turn, so that none needs clearing and one barrier is enough.
    let totals = Shared::<[Atomic<u32>]>::new_slice(comptime![2 * lanes]);
    if comptime![parts > 1] {
        if unit < 2 * lanes {
            totals[unit].store(0u32);
        }
        sync_cube();
    }
    let mut last_total = 0u32;
    let mut older_total = 0u32;
    let half = (voters / 2) as u32;
    let mut pivot = K::from_int(0);
    let mut bit = K::max_value() ^ (K::max_value() >> K::from_int(1));
    let mut below = 0u32;
    let mut counting = true;
    for round in 0..K::size_bits() {
        let guess = pivot | bit;
        let mut count = mark;
        if counting {
            #[unroll(unroll)]
            for slot in 0..slots {
                count += u32::cast_from(keys[slot] < guess);
            }
            if comptime![parts > 1] {
                totals[round % 2 * lanes + lane].fetch_add(count);
            }
        }
        if comptime![parts > 1] {
            sync_cube();
            let total = totals[round % 2 * lanes + lane].load();
            count = total - older_total;
            older_total = last_total;
            last_total = total;
        }
        if counting && (count <= half || count >= NAN_MARK) {
            pivot = guess;
            below = count;
            counting = count < half;
        }
        bit = bit >> K::from_int(1);
    }

    let mut nearest = K::max_value();
    let mut farthest = K::from_int(0);
    #[unroll(unroll)]
    for slot in 0..slots {
        nearest = min(nearest, keys[slot] - pivot);
        farthest = max(farthest, keys[slot] - pivot);
    }
    if comptime![parts > 1] {
        let mut ends = Shared::<[K]>::new_slice(comptime![2 * parts * lanes]);
        ends[unit] = nearest;
        ends[parts * lanes + unit] = farthest;
        sync_cube();
        for part in 0..parts {
            nearest = min(nearest, ends[part * lanes + lane]);
            farthest = max(farthest, ends[(parts + part) * lanes + lane]);
        }
    }
    let upper = select(below >= NAN_MARK, K::max_value(), pivot + nearest);
    (select(2 * below == voters as u32, pivot + farthest, upper), upper)
}

/// The sum of `own` over a sample's parts, in their order. The whole cube calls it.
#[cube]
fn sum_of_parts<S: Float>(own: S, #[comptime] lanes: usize, #[comptime] parts: usize) -> S {
    let mut sums = Shared::<[S]>::new_slice(comptime![parts * lanes]);
    sums[UNIT_POS as usize] = own;
    sync_cube();
    let mut sum = S::new(0.0f32);
    for part in 0..parts {
        sum += sums[part * lanes + UNIT_POS as usize % lanes];
    }
    sum
}

#[cube]
fn read<F: Float, S: Float>(traces: &mut [F], source: &[F], at: usize, #[comptime] in_place: bool) -> S {
    if comptime![in_place] { S::cast_from(traces[at]) } else { S::cast_from(source[at]) }
}

/// One cube references `lanes` samples of one group. Part `p` of a sample has the members `p`, `p + parts` and so on.
/// Units past the last sample read that sample, and write nothing. In place, `source` is not read.
#[cube(launch_unchecked)]
fn subtract_reference<F: Float, S: Float, K: Int>(
    traces: &mut [F],
    source: &[F],
    members: &[u32],
    bounds: &[u32],
    groups: usize,
    samples: usize,
    #[comptime] in_place: bool,
    #[comptime] centre: Centre,
    #[comptime] layout: Layout,
    #[define(F, S, K)] _types: [ElemType; 3],
) {
    let (lanes, parts, slots) = (comptime![layout.lanes], comptime![layout.parts], comptime![layout.slots]);
    let unroll = comptime![slots <= SLOTS];
    let (group, part) = (CUBE_POS % groups, UNIT_POS as usize / lanes);
    let time = CUBE_POS / groups * lanes + UNIT_POS as usize % lanes;
    let (start, voters) = (bounds[3 * group] as usize, bounds[3 * group + 1] as usize);

    let mut keys = Array::<K>::new(slots);
    let mut sum = S::new(0.0f32);
    let mut mark = 0u32;
    #[unroll(unroll)]
    for slot in 0..comptime![layout.filled] {
        let channel = members[start + part + slot * parts] as usize;
        let value = read::<F, S>(traces, source, channel * samples + min(time, samples - 1), in_place);
        keys[slot] = to_key::<S, K>(value);
        if comptime![centre == Centre::Average] {
            sum += value;
        } else {
            mark = select(is_nan::<S>(value), NAN_MARK, mark);
        }
    }
    #[unroll(unroll)]
    for slot in comptime![layout.filled]..slots {
        let member = slot * parts + part;
        let channel = members[start + min(member, voters - 1)] as usize;
        let value = read::<F, S>(traces, source, channel * samples + min(time, samples - 1), in_place);
        keys[slot] = select(member < voters, to_key::<S, K>(value), K::max_value());
        if comptime![centre == Centre::Average] {
            sum += select(member < voters, value, S::new(0.0f32));
        } else {
            mark = select(is_nan::<S>(value), NAN_MARK, mark);
        }
    }

    let reference = if comptime![centre == Centre::Average] {
        sum_of_parts::<S>(sum, lanes, parts) / S::cast_from(voters)
    } else {
        let (lower, upper) = if comptime![parts * slots <= FEW] {
            middle_by_sorting::<K>(&keys, voters, slots)
        } else {
            middle_by_bisection::<K>(&keys, voters, mark, layout)
        };
        let high = from_key::<S, K>(select(mark == 0, upper, K::max_value()));
        select(lower == upper, high, from_key::<S, K>(lower) * S::new(0.5f32) + high * S::new(0.5f32))
    };

    if time < samples {
        // Four at a time, since on wgpu buffers may alias, and so no load from `members` can move ahead of a store.
        #[unroll(unroll)]
        for four in 0..comptime![layout.filled / 4] {
            let mut channels = Array::<u32>::new(4usize);
            #[unroll]
            for at in 0..4usize {
                channels[at] = members[start + part + (4 * four + at) * parts];
            }
            #[unroll]
            for at in 0..4usize {
                let value = from_key::<S, K>(keys[4 * four + at]) - reference;
                traces[channels[at] as usize * samples + time] = F::cast_from(value);
            }
        }
        #[unroll(unroll)]
        for slot in comptime![layout.filled]..slots {
            let member = slot * parts + part;
            if member < voters {
                let value = from_key::<S, K>(keys[slot]) - reference;
                traces[members[start + member] as usize * samples + time] = F::cast_from(value);
            }
        }
        for member in range_stepped(voters + part, bounds[3 * group + 2] as usize, parts) {
            let at = members[start + member] as usize * samples + time;
            let value = read::<F, S>(traces, source, at, in_place) - reference;
            traces[at] = F::cast_from(value);
        }
    }
}

/// Writes the batch's channels of `traces`, from a `source` of the same shape or in place.
pub(super) fn subtract<F: Real>(
    queue: &Queue,
    batch: &Batch,
    centre: Centre,
    source: Option<&Buffer<F, 2>>,
    traces: &mut Buffer<F, 2>,
) -> Result<()> {
    let unused = Buffer::empty(traces.device(), [0, 0])?;
    let (groups, samples) = (batch.bounds.shape()[0], traces.shape()[1]);
    let units = queue.limits().cube_units.min(UNITS);
    let parts = batch.most_voters.div_ceil(SHARE).next_power_of_two().min(units);
    let (slots, filled) = (batch.most_voters.div_ceil(parts).next_multiple_of(4), batch.fewest_voters / parts / 4 * 4);
    let layout = Layout { lanes: units / parts, parts, slots, filled };
    let grid = queue.tiles(groups * samples.div_ceil(layout.lanes), units);
    // SAFETY: members are channels of the traces, bounds lie within the members, and samples are clamped or tested.
    unsafe {
        launch!(
            unchecked queue, subtract_reference, grid, traces, source.unwrap_or(&unused), &batch.members, &batch.bounds,
            groups, samples, source.is_none(), centre, layout, keyed::<F>()
        )
    }
}
