//! The pursuit on a device: three launches a round, and no wait on the host.
//!
//! After the first round a slot is searched again only once the subtractions near it could have changed its offer. Each
//! slot keeps its slack, which is how far its scores are from making one, and each subtraction takes from that the most
//! that it can have added to them.

use spikecube_core::{
    Buffer, Count, Real, Result,
    interop::{Queue, elem, launch, lend, lend_mut},
};

use super::{
    BLOCK, MatchOptions, Matches, Plan, TemplateSet, WORDS,
    arguments::*,
    bound_kernel::{bound_overlaps, searches_of_a_pair},
    fit_kernel::fit_and_subtract,
    rivals::Rivals,
    score_kernel::{LANES, loaded, make_offers, searched_blocks, searches_in_a_cube, thin},
    take_kernel::{GROUP, take_offers},
};

/// A list whose length only the device knows is mostly empty. It gets a cube for this many of its places, and at most as many
/// cubes as fill a large card.
const PLACES: usize = 24;
const CUBES: usize = 1024;
/// Or more, if a unit's loops could otherwise take more turns than this.
const MOST_TURNS: usize = 50_000;

/// The cubes for a list of up to `len` pieces of work, each of which takes a unit at most `turns` of its loops.
fn cubes_for(len: usize, turns: usize) -> usize {
    len.div_ceil(PLACES).min(CUBES).max(len.div_ceil((MOST_TURNS / turns).max(1)))
}

fn factors(queue: &Queue, set: &TemplateSet, step: usize) -> Result<FactorsLaunch> {
    let bank = &set.bank;
    Ok(FactorsLaunch {
        rows: lend(queue, &bank.rows)?,
        spatial: lend(queue, &bank.spatial)?,
        courses: lend(queue, bank.courses(step))?,
        energies: lend(queue, &bank.energies)?,
        taps: bank.courses(step).shape()[2],
    })
}

fn waveforms(queue: &Queue, set: &TemplateSet) -> Result<WaveformsLaunch> {
    let bank = &set.bank;
    Ok(WaveformsLaunch {
        rows: lend(queue, &bank.rows)?,
        values: lend(queue, &bank.waveforms)?,
        energies: lend(queue, &bank.energies)?,
        len: set.window().samples(),
        before: set.window().before(),
    })
}

/// A set's [bounds](bound_overlaps), which the first call works out.
pub(super) fn bounds<'a>(queue: &Queue, set: &'a TemplateSet, plan: Plan) -> Result<&'a Buffer<f32, 2>> {
    let rivals = set.rivals()?;
    let known = &rivals.bounds[plan.step - 1];
    if let Some(bounds) = known.get() {
        return Ok(bounds);
    }
    let pairs = rivals.layout.len();
    let mut bounds = Buffer::empty(rivals.layout.device(), [2 * plan.reach, pairs])?;
    let factors = factors(queue, set, plan.step)?;
    let together = searches_in_a_cube(factors.taps);
    let cubes = (rivals.most_rivals * searches_of_a_pair(plan.reach, plan.step)).div_ceil(together);
    let grid = queue.tiles(set.len() * cubes, together * LANES);
    let layout = LayoutLaunch { words: lend(queue, &rivals.layout)? };
    // SAFETY: rivals are members, samples are clamped to a row's padding, and places to the mixed traces.
    unsafe {
        launch!(unchecked queue, bound_overlaps, grid, layout, factors, waveforms(queue, set)?, &mut bounds, set.len(),
            cubes, pairs, plan.reach, plan.step, together, grid.units())?;
    }
    Ok(known.get_or_init(|| bounds))
}

/// One call's inputs, and the buffers that its rounds share.
struct Pursuit<'a> {
    queue: &'a Queue,
    set: &'a TemplateSet,
    rivals: &'a Rivals,
    bounds: &'a Buffer<f32, 2>,
    options: &'a MatchOptions,
    plan: Plan,
    thinned: Buffer<f32, 2>,
    /// The three buffers of [`Slots`], and the number of spikes in the last.
    states: Buffer<u32, 1>,
    entries: Buffer<u32, 1>,
    spikes: Buffer<u32, 2>,
    spike_count: Buffer<u32, 1>,
    /// `[slot]`: what taking its offer would gain; 0 for none.
    offers: Buffer<f32, 1>,
    slack: Buffer<i32, 1>,
    /// The latest round's taken slots, and the first slot of each search that they call for; and every round's counts.
    taken: Buffer<u32, 1>,
    listed: Buffer<u32, 1>,
    counts: Buffer<u32, 2>,
}

impl<'a> Pursuit<'a> {
    fn new<F: Real>(
        queue: &'a Queue,
        traces: &Buffer<F, 2>,
        set: &'a TemplateSet,
        options: &'a MatchOptions,
        plan: Plan,
    ) -> Result<Self> {
        let device = traces.device();
        let slots = set.len() * plan.blocks;
        // Offers that are taken together share no channel, or lie more than `reach` blocks apart.
        let most_taken = set.len().min(set.bank.channels) * plan.blocks.div_ceil(plan.reach + 1);
        let pitch = plan.blocks * BLOCK / plan.step + loaded(set.bank.courses(plan.step).shape()[2]);
        Ok(Self {
            rivals: set.rivals()?,
            bounds: bounds(queue, set, plan)?,
            thinned: thin(queue, traces, pitch, plan.step)?,
            states: Buffer::empty(device, [slots])?,
            entries: Buffer::empty(device, [slots])?,
            spikes: Buffer::empty(device, [slots.min(options.rounds * most_taken), WORDS])?,
            spike_count: Buffer::zeros(device, [1])?,
            offers: Buffer::empty(device, [slots])?,
            slack: Buffer::empty(device, [slots])?,
            // Mesa's software driver also loads by the entry past the last, and under SPIR-V nothing bounds that load.
            taken: Buffer::zeros(device, [most_taken + 1])?,
            // A search is listed for a slot whose slack is used up, and no slot's is twice.
            listed: Buffer::empty(device, [slots])?,
            counts: Buffer::zeros(device, [options.rounds, 2])?,
            queue,
            set,
            options,
            plan,
        })
    }

    fn sizes(&self) -> SizesLaunch {
        let Plan { samples, positions, blocks, reach, step } = self.plan;
        let pitch = self.thinned.shape()[1];
        let pairs = self.bounds.shape()[1];
        SizesLaunch { members: self.set.len(), samples, positions, blocks, pitch, pairs, reach, step }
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
        Ok(LayoutLaunch { words: lend(self.queue, &self.rivals.layout)? })
    }

    fn slots(&mut self) -> Result<SlotsLaunch> {
        Ok(SlotsLaunch {
            states: lend_mut(self.queue, &mut self.states)?,
            entries: lend_mut(self.queue, &mut self.entries)?,
            spikes: lend_mut(self.queue, &mut self.spikes)?,
        })
    }

    fn search(&mut self, round: u32) -> Result<()> {
        let queue = self.queue;
        let factors = factors(queue, self.set, self.plan.step)?;
        let taps = factors.taps;
        let slots = self.slots()?;
        let together = searches_in_a_cube(taps);
        let cubes = if round == 0 {
            (self.set.len() * self.plan.blocks.div_ceil(searched_blocks(self.plan.step))).div_ceil(together)
        } else {
            cubes_for(self.listed.len().div_ceil(together), self.rivals.most_rows + taps)
        };
        let grid = queue.tiles(cubes, together * LANES);
        // SAFETY: the set checked its channels against the traces', and the pitch leaves room for a search from any block.
        unsafe {
            launch!(unchecked queue, make_offers, grid, &self.thinned, self.layout()?, factors, &self.counts,
                &self.listed, slots, &mut self.offers, &mut self.slack, self.prior(), self.sizes(), round, together,
                grid.units())
        }
    }

    fn take(&mut self, round: u32) -> Result<()> {
        let grid = self.queue.tiles(self.offers.len().div_ceil(GROUP), 256);
        // SAFETY: rivals are members, blocks are clamped, and `taken` has room for every offer that can be taken.
        unsafe {
            launch!(unchecked self.queue, take_offers, grid, &self.offers, self.layout()?, &mut self.counts,
                &mut self.taken, self.sizes(), round, grid.units())
        }
    }

    fn fit<F: Real>(&mut self, traces: &mut Buffer<F, 2>, round: u32) -> Result<()> {
        const UNITS: usize = 256;
        let queue = self.queue;
        let window = self.set.window();
        let waveforms = waveforms(queue, self.set)?;
        let slots = self.slots()?;
        let turns = 2 * (self.rivals.most_rows * window.samples()).div_ceil(UNITS) + 64;
        let grid = queue.tiles(cubes_for(self.taken.len(), turns), UNITS);
        // SAFETY: the set checked its channels against the traces', the search offers only positions whose widened
        // window is inside, and the lists have room for all that can be listed.
        unsafe {
            launch!(unchecked queue, fit_and_subtract, grid, traces, &mut self.thinned, self.layout()?,
                self.bounds, waveforms, &self.taken, slots, &mut self.slack, &mut self.counts, &mut self.listed,
                &mut self.spike_count, self.prior(), self.sizes(), round, grid.units(), elem::<F>())
        }
    }
}

pub(super) fn pursue<F: Real>(
    queue: &Queue,
    traces: &mut Buffer<F, 2>,
    set: &TemplateSet,
    options: &MatchOptions,
    plan: Plan,
) -> Result<Matches> {
    let mut pursuit = Pursuit::new(queue, traces, set, options, plan)?;
    for round in 0..options.rounds as u32 {
        pursuit.search(round)?;
        pursuit.take(round)?;
        pursuit.fit(traces, round)?;
    }
    Ok(Matches { count: Count::new(pursuit.spike_count, pursuit.spikes.shape()[0])?, words: pursuit.spikes })
}
