//! The pursuit on a device: three launches a round, and no wait on the host.

use spikecube_core::{
    Buffer, Device, Real, Result, Selection,
    interop::{Queue, cube_sum, cubecl, cubecl::prelude::*, elem, launch, lend, lend_mut},
};

use super::{
    BLOCK, MatchOptions, Matches, Plan, TemplateSet,
    arguments::*,
    score_kernel::{LANES, TILE, make_offers},
};

/// One unit lists its slot in `taken` if it has an offer and no rival within `reach` blocks has a better one.
///
/// The list's order varies from run to run, but its spikes share no sample, so the result does not.
#[cube(launch_unchecked)]
fn take_offers(
    offers: &[f32],
    layout: &Layout,
    counts: &mut [Atomic<u32>],
    taken: &mut [u32],
    sizes: &Sizes,
    round: u32,
) {
    let blocks = sizes.blocks;
    let reach = sizes.reach;
    if ABSOLUTE_POS < sizes.members * blocks {
        let own = offers[ABSOLUTE_POS];
        if own > 0.0 {
            let (member, block) = (ABSOLUTE_POS / blocks, ABSOLUTE_POS % blocks);
            let mut beaten = false;
            for at in layout.first_rival(member)..layout.end_rival(member) {
                let row = layout.rival(at) * blocks;
                for slot in row + max(block, reach) - reach..row + min(block + reach + 1, blocks) {
                    let offer = offers[slot];
                    beaten = beaten || offer > own || offer == own && slot < ABSOLUTE_POS;
                }
                if beaten {
                    break;
                }
            }
            if !beaten {
                taken[counts[round as usize].fetch_add(1) as usize] = ABSOLUTE_POS as u32;
            }
        }
    }
}

/// One cube at a time fits each taken slot's spike, subtracts the change, and marks its rivals' tiles stale.
///
/// A template `s` samples late is the parabola through itself a sample early, in place and a sample late. So three dot
/// products and the template's autocorrelation give the shift and the amplitude. The cubes of a launch step through
/// the list, whose length only the device knows.
#[cube(launch_unchecked)]
fn fit_and_subtract<F: Float>(
    traces: &mut [F],
    layout: &Layout,
    waveforms: &Waveforms,
    taken: &Taken,
    slots: &mut Slots,
    stale: &mut [u32],
    prior: &Prior,
    sizes: &Sizes,
    round: u32,
    #[comptime] units: usize,
    #[define(F)] _type: ElemType,
) {
    let span = comptime![waveforms.len + 2];
    let blocks = sizes.blocks;
    let reach = sizes.reach;
    let tiles = sizes.positions.div_ceil(TILE);
    let mut scratch = Shared::<[f32]>::new_slice(units);
    for entry in range_stepped(CUBE_POS, taken.count(round), CUBE_COUNT) {
        let slot = taken.slot(entry);
        let member = slot / blocks;
        let block = slot % blocks;
        let state = slots.state(slot);
        let first = block * BLOCK + state % BLOCK - 1;
        let first_row = layout.first_row(member);
        let values = (layout.end_row(member) - first_row) * span;
        let refit = state >= BLOCK;
        let old_amplitude = select(refit, slots.amplitude(slot), 0.0);
        let old_shift = select(refit, slots.shift(slot), 0.0);

        let mut early = 0.0f32;
        let mut level = 0.0f32;
        let mut late = 0.0f32;
        for at in range_stepped(UNIT_POS as usize, values, units) {
            let row = first_row + at / span;
            let sample = at % span;
            let value = f32::cast_from(traces[waveforms.channel(row) * sizes.samples + first + sample]);
            early += value * waveforms.early(row, sample);
            level += value * waveforms.level(row, sample);
            late += value * waveforms.late(row, sample);
        }
        let template = layout.template(member);
        let r0 = waveforms.autocorrelation(template, 0usize);
        let r1 = waveforms.autocorrelation(template, 1usize);
        let r2 = waveforms.autocorrelation(template, 2usize);
        // The weights of the three that an earlier fit subtracted.
        let o0 = old_amplitude * old_shift * (old_shift - 1.0) / 2.0;
        let o1 = old_amplitude * (1.0 - old_shift * old_shift);
        let o2 = old_amplitude * old_shift * (old_shift + 1.0) / 2.0;
        let s0 = cube_sum::<f32>(early, &mut scratch, units) + o0 * r0 + o1 * r1 + o2 * r2;
        let s1 = cube_sum::<f32>(level, &mut scratch, units) + o0 * r1 + o1 * r0 + o2 * r1;
        let s2 = cube_sum::<f32>(late, &mut scratch, units) + o0 * r2 + o1 * r1 + o2 * r0;

        let bend = s0 - 2.0 * s1 + s2;
        let mut shift = 0.0f32;
        if bend < 0.0 {
            shift = clamp((s0 - s2) / (2.0 * bend), -0.5, 0.5);
        }
        let w0 = shift * (shift - 1.0) / 2.0;
        let w1 = 1.0 - shift * shift;
        let w2 = shift * (shift + 1.0) / 2.0;
        let score = w0 * s0 + w1 * s1 + w2 * s2;
        let energy = (w0 * w0 + w1 * w1 + w2 * w2) * r0 + 2.0 * (w1 * (w0 + w2) * r1 + w0 * w2 * r2);
        let best = prior.amplitude(score, energy);
        let gain = prior.gain(score, energy, best);
        let amplitude = select(refit && gain - waveforms.cost(template) <= prior.threshold, 0.0, best);

        for at in range_stepped(UNIT_POS as usize, values, units) {
            let row = first_row + at / span;
            let sample = at % span;
            let to = waveforms.channel(row) * sizes.samples + first + sample;
            let change = (amplitude * w0 - o0) * waveforms.early(row, sample)
                + (amplitude * w1 - o1) * waveforms.level(row, sample)
                + (amplitude * w2 - o2) * waveforms.late(row, sample);
            traces[to] -= F::cast_from(change);
        }
        let first_tile = (max(block, reach) - reach) * BLOCK / TILE;
        let last_tile = min(block + reach, blocks - 1) * BLOCK / TILE;
        let first_rival = layout.first_rival(member) + UNIT_POS as usize;
        for at in range_stepped(first_rival, layout.end_rival(member), units) {
            for tile in first_tile..last_tile + 1 {
                stale[layout.rival(at) * tiles + tile] = round + 1;
            }
        }
        // Every unit has read the slot before it changes. The CPU runtime, whose cubes have one, lacks this barrier.
        if comptime![units > 1] {
            sync_storage();
        }
        if UNIT_POS == 0 {
            slots.set_fit(slot, state, amplitude, shift, gain);
        }
    }
}

/// One unit says whether one slot holds a spike.
#[cube(launch)]
fn mark_matches(slots: &Slots, flags: &mut [u32], len: usize) {
    if ABSOLUTE_POS < len {
        flags[ABSOLUTE_POS] = 0;
        if slots.state(ABSOLUTE_POS) >= BLOCK {
            flags[ABSOLUTE_POS] = u32::cast_from(slots.amplitude(ABSOLUTE_POS) != 0.0);
        }
    }
}

/// One unit writes the five words of one match.
#[cube(launch)]
fn list_matches(chosen: &[u32], count: &[u32], slots: &Slots, words: &mut [u32], blocks: usize, before: usize) {
    if ABSOLUTE_POS < count[0] as usize {
        let slot = chosen[ABSOLUTE_POS] as usize;
        let first = ABSOLUTE_POS * 5;
        words[first] = (slot % blocks * BLOCK + slots.state(slot) % BLOCK + before) as u32;
        words[first + 1] = (slot / blocks) as u32;
        words[first + 2] = u32::reinterpret(slots.amplitude(slot));
        words[first + 3] = u32::reinterpret(slots.shift(slot));
        words[first + 4] = u32::reinterpret(slots.gain(slot));
    }
}

/// One call's inputs, and the buffers that its rounds share.
struct Pursuit<'a> {
    queue: &'a Queue,
    set: &'a TemplateSet,
    options: &'a MatchOptions,
    plan: Plan,
    /// The two buffers of [`Slots`].
    states: Buffer<u32, 1>,
    spikes: Buffer<f32, 2>,
    /// `[slot]`: what taking its offer would gain; 0 for none.
    offers: Buffer<f32, 1>,
    /// `[member, tile]`: the round in which its offers are next renewed.
    stale: Buffer<u32, 2>,
    /// The two buffers of [`Taken`].
    counts: Buffer<u32, 1>,
    taken: Buffer<u32, 1>,
    most_taken: usize,
}

impl<'a> Pursuit<'a> {
    fn new(
        queue: &'a Queue,
        device: &Device,
        set: &'a TemplateSet,
        options: &'a MatchOptions,
        plan: Plan,
    ) -> Result<Self> {
        let slots = set.len() * plan.blocks;
        // One member's offers that are taken together lie more than `reach` blocks apart.
        let most_taken = set.len() * plan.blocks.div_ceil(plan.reach + 1);
        Ok(Self {
            queue,
            set,
            options,
            plan,
            states: Buffer::zeros(device, [slots])?,
            stale: Buffer::zeros(device, [set.len(), plan.positions.div_ceil(TILE)])?,
            counts: Buffer::zeros(device, [options.rounds])?,
            offers: Buffer::empty(device, [slots])?,
            spikes: Buffer::empty(device, [slots, SPIKE])?,
            // Mesa's software driver also loads by the entry past the last, and under SPIR-V nothing bounds that load.
            taken: Buffer::zeros(device, [most_taken + 1])?,
            most_taken,
        })
    }

    fn sizes(&self) -> SizesLaunch {
        let Plan { samples, positions, blocks, reach } = self.plan;
        SizesLaunch { members: self.set.len(), samples, positions, blocks, reach }
    }

    fn prior(&self) -> PriorLaunch {
        PriorLaunch {
            threshold: self.options.min_gain,
            weight: self.options.amplitude_spread.powi(-2),
            least: self.options.min_amplitude,
            most: self.options.max_amplitude,
        }
    }

    fn layout(&self) -> Result<LayoutLaunch> {
        Ok(LayoutLaunch { words: lend(self.queue, &self.set.layout)? })
    }

    fn slots(&mut self) -> Result<SlotsLaunch> {
        Ok(SlotsLaunch {
            states: lend_mut(self.queue, &mut self.states)?,
            spikes: lend_mut(self.queue, &mut self.spikes)?,
        })
    }

    fn search<F: Real>(&mut self, traces: &Buffer<F, 2>, round: u32) -> Result<()> {
        let queue = self.queue;
        let bank = &self.set.bank;
        let factors = FactorsLaunch {
            rows: lend(queue, &bank.rows)?,
            spatial: lend(queue, &bank.spatial)?,
            temporal: lend(queue, &bank.temporal)?,
            energies: lend(queue, &bank.energies)?,
            len: self.set.window().samples(),
        };
        let slots = self.slots()?;
        let grid = queue.tiles(self.stale.len(), LANES);
        // SAFETY: the set checked its channels against the traces', and the search clamps its samples.
        unsafe {
            launch!(unchecked queue, make_offers, grid, traces, self.layout()?, factors, &self.stale, slots,
                &mut self.offers, self.prior(), self.sizes(), round, grid.units(), elem::<F>())
        }
    }

    fn take(&mut self, round: u32) -> Result<()> {
        let grid = self.queue.elementwise(self.offers.len());
        // SAFETY: rivals are members, blocks are clamped, and `taken` has room for every offer that can be taken.
        unsafe {
            launch!(unchecked self.queue, take_offers, grid, &self.offers, self.layout()?, &mut self.counts,
                &mut self.taken, self.sizes(), round)
        }
    }

    fn fit<F: Real>(&mut self, traces: &mut Buffer<F, 2>, round: u32) -> Result<()> {
        let queue = self.queue;
        let bank = &self.set.bank;
        let waveforms = WaveformsLaunch {
            rows: lend(queue, &bank.rows)?,
            values: lend(queue, &bank.waveforms)?,
            energies: lend(queue, &bank.energies)?,
            len: self.set.window().samples(),
        };
        let taken = TakenLaunch { counts: lend(queue, &self.counts)?, slots: lend(queue, &self.taken)? };
        let slots = self.slots()?;
        // A cube fits at most 64 spikes, which bounds its loops.
        let grid = queue.tiles(self.most_taken.div_ceil(64), 256);
        // SAFETY: the set checked its channels against the traces', and the search offers only positions whose widened
        // window is inside.
        unsafe {
            launch!(unchecked queue, fit_and_subtract, grid, traces, self.layout()?, waveforms, taken, slots,
                &mut self.stale, self.prior(), self.sizes(), round, grid.units(), elem::<F>())
        }
    }

    fn list(mut self, device: &Device) -> Result<Matches> {
        let queue = self.queue;
        let len = self.states.len();
        let grid = queue.elementwise(len);
        let mut flags = Buffer::<u32, 1>::empty(device, [len])?;
        launch!(queue, mark_matches, grid, self.slots()?, &mut flags, len)?;
        let Selection { indices, count, .. } = spikecube_core::select(&flags, len)?;
        let mut words = Buffer::empty(device, [len, 5])?;
        let slots = self.slots()?;
        let before = self.set.window().before();
        launch!(queue, list_matches, grid, &indices, count.buffer(), slots, &mut words, self.plan.blocks, before)?;
        Ok(Matches { words, count })
    }
}

pub(super) fn pursue<F: Real>(
    queue: &Queue,
    traces: &mut Buffer<F, 2>,
    set: &TemplateSet,
    options: &MatchOptions,
    plan: Plan,
) -> Result<Matches> {
    let mut pursuit = Pursuit::new(queue, traces.device(), set, options, plan)?;
    for round in 0..options.rounds as u32 {
        pursuit.search(traces, round)?;
        pursuit.take(round)?;
        pursuit.fit(traces, round)?;
    }
    pursuit.list(traces.device())
}
