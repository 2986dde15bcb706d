//! The members of a set in groups that lie on much the same channels. The host gives each of a group one lane of a vector.

use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};
use pulp::Simd;

use super::{
    RANK,
    host::Member,
    set::{COST, FACTOR_ENERGY},
};

pub(super) const LANES: usize = 16;
/// Zeros pad a group's time courses to a multiple of this many taps.
pub(super) const TAP_TURN: usize = 3;

/// A value for each member of a group.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Lanes(pub [f32; LANES]);

impl Lanes {
    #[inline(always)]
    pub fn vectors<S: Simd>(&self) -> &[S::f32s] {
        bytemuck::cast_slice(std::slice::from_ref(self))
    }

    #[inline(always)]
    pub fn vectors_mut<S: Simd>(&mut self) -> &mut [S::f32s] {
        bytemuck::cast_slice_mut(std::slice::from_mut(self))
    }

    /// Adds `factor` times `values`.
    #[inline(always)]
    pub fn add_scaled(&mut self, factor: f32, values: &Self) {
        for lane in 0..LANES {
            self.0[lane] = factor.mul_add(values.0[lane], self.0[lane]);
        }
    }

    /// Raises each value to at least the other's.
    #[inline(always)]
    pub fn raise(&mut self, other: &Self) {
        for lane in 0..LANES {
            self.0[lane] = if other.0[lane] > self.0[lane] { other.0[lane] } else { self.0[lane] };
        }
    }

    /// The lanes that are greater than the other's.
    #[inline(always)]
    pub fn above(&self, other: &Self) -> LaneSet {
        let mut bits = 0;
        for lane in 0..LANES {
            bits |= u32::from(self.0[lane] > other.0[lane]) << lane;
        }
        LaneSet(bits as u16)
    }
}

/// A bit for each of some lanes. As an iterator it gives them in order.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct LaneSet(pub u16);

impl LaneSet {
    pub fn insert(&mut self, lane: usize) {
        self.0 |= 1 << lane;
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn within(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Iterator for LaneSet {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let lane = self.0.trailing_zeros() as usize;
        self.0 &= self.0.checked_sub(1)?;
        Some(lane)
    }
}

/// Up to `LANES` members. The lanes of none are 0, but for an infinite cost.
#[derive(Debug)]
pub(super) struct Group {
    pub members: Vec<usize>,
    /// Those that any of them is on, ascending; and the weights there in each factor.
    pub channels: Vec<u32>,
    pub weights: Vec<[Lanes; RANK]>,
    /// `[RANK, tap]`.
    pub courses: Vec<Lanes>,
    /// Of the factors.
    pub energies: Lanes,
    pub costs: Lanes,
}

impl Group {
    fn new(own: &[usize], members: &[Member], step: usize) -> Self {
        let used = members[0].samples.div_ceil(step);
        let taps = used.next_multiple_of(TAP_TURN);
        let mut channels: Vec<u32> = own.iter().flat_map(|&member| members[member].channels).copied().collect();
        channels.sort_unstable();
        channels.dedup();
        let mut group = Self {
            members: own.to_vec(),
            weights: vec![Default::default(); channels.len()],
            channels,
            courses: vec![Lanes::default(); RANK * taps],
            energies: Lanes::default(),
            costs: Lanes([f32::INFINITY; LANES]),
        };
        for (lane, member) in own.iter().map(|&member| &members[member]).enumerate() {
            for (channel, weights) in member.channels.iter().zip(member.spatial) {
                let row = &mut group.weights[group.channels.partition_point(|other| other < channel)];
                row.iter_mut().zip(weights).for_each(|(lanes, &weight)| lanes.0[lane] = weight);
            }
            for (all, course) in group.courses.chunks_mut(taps).zip(member.courses.chunks(member.courses.len() / RANK))
            {
                all.iter_mut().zip(&course[..used]).for_each(|(lanes, &tap)| lanes.0[lane] = tap);
            }
            group.energies.0[lane] = member.energies[FACTOR_ENERGY];
            group.costs.0[lane] = member.energies[COST];
        }
        group
    }

    pub fn taps(&self) -> usize {
        self.courses.len() / RANK
    }
}

/// A member's rivals in one group.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reached {
    pub group: usize,
    pub rivals: LaneSet,
}

/// A set, for one step of the search.
#[derive(Debug)]
pub(super) struct Groups {
    pub list: Vec<Group>,
    /// For each member, the groups that hold its rivals. Its own comes first.
    pub reached: Vec<Vec<Reached>>,
    /// For each member that has had a spike, its [overlaps](super::host_scores::overlaps) with those.
    pub overlaps: Vec<OnceLock<Vec<Lanes>>>,
}

/// The members in the order of their groups. The first that has none yet is joined by those of its rivals whose channels
/// differ least from its own, so the channels may be numbered in any way.
fn grouped(members: &[Member], channels: usize) -> Vec<usize> {
    let mut order = Vec::with_capacity(members.len());
    let mut is_placed = vec![false; members.len()];
    let mut is_own = vec![false; channels];
    for (first, member) in members.iter().enumerate() {
        if is_placed[first] {
            continue;
        }
        member.channels.iter().for_each(|&channel| is_own[channel as usize] = true);
        let difference = |rival: usize| {
            let theirs = members[rival].channels;
            let shared = theirs.iter().filter(|&&channel| is_own[channel as usize]).count();
            member.channels.len() + theirs.len() - 2 * shared
        };
        let mut free: Vec<usize> = member.rivals.iter().map(|&rival| rival as usize).collect();
        free.retain(|&rival| !is_placed[rival]);
        free.sort_by_cached_key(|&rival| difference(rival));
        free.truncate(LANES - order.len() % LANES);
        free.iter().for_each(|&rival| is_placed[rival] = true);
        order.extend(free);
        member.channels.iter().for_each(|&channel| is_own[channel as usize] = false);
    }
    order
}

impl Groups {
    pub fn new(members: &[Member], channels: usize, step: usize) -> Self {
        let order = grouped(members, channels);
        let mut places = vec![0; order.len()];
        order.iter().enumerate().for_each(|(place, &member)| places[member] = place);
        let list: Vec<Group> = order.chunks(LANES).map(|own| Group::new(own, members, step)).collect();
        let mut rivals = vec![LaneSet::default(); list.len()];
        let reached = |(member, place): (&Member, &usize)| {
            let mut groups = vec![place / LANES];
            for place in member.rivals.iter().map(|&rival| places[rival as usize]) {
                if rivals[place / LANES].is_empty() && place / LANES != groups[0] {
                    groups.push(place / LANES);
                }
                rivals[place / LANES].insert(place % LANES);
            }
            groups.into_iter().map(|group| Reached { group, rivals: std::mem::take(&mut rivals[group]) }).collect()
        };
        Self {
            reached: members.iter().zip(&places).map(reached).collect(),
            overlaps: vec![OnceLock::new(); members.len()],
            list,
        }
    }
}

/// Put in a loop over lanes' values, it keeps LLVM from vectorising that loop instead, with a gather for each lane.
#[inline(always)]
pub(super) fn keep_lanes() {
    std::hint::black_box(());
}
