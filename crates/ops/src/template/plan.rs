//! The template as the kernel takes it, and the launches.

use spikecube_core::{
    Buffer, Device, Error, Real, Result, Wide,
    interop::{Queue, floats, launch},
};

use super::{
    TemplateFilter, Waveform,
    kernel::{DEPTH, LAGS, SEGMENT, STEPS, Tiling, template_chains},
    schedule::{self, Group},
};

/// The most turns of loops that a unit makes in one launch. The software Vulkan driver stops at 65,535, and it keeps a
/// launch well short of a watchdog's patience.
const MOST_TURNS: usize = 50_000;

pub(super) struct Plan<S: Wide> {
    tiling: Tiling,
    /// `[slab, sample of a segment, unit]`, padded with zeros.
    dealt: Buffer<S, 3>,
    /// `[channel, sample]`, then the channel's energy.
    template: Buffer<S, 2>,
    /// For each row of each slab, its channel and its first sample in the template. Padding lies past any window.
    rows: Buffer<u32, 2>,
}

impl<S: Wide> Plan<S> {
    pub(super) fn new(device: &Device, waveform: &Waveform<S>) -> Result<Self> {
        let (limits, length, channels) = (device.limits(), waveform.length, waveform.channels.len());
        let wanted = (channels * length.div_ceil(SEGMENT).next_multiple_of(4)).next_power_of_two().clamp(32, 256);
        let mut tiling = Tiling { units: wanted.min(limits.cube_units), lanes: 1 };
        while tiling.units > 1 && tiling.shared() * size_of::<S>() > limits.shared_bytes.min(32 << 10) {
            tiling.units /= 2;
        }
        tiling.lanes = length.div_ceil(STEPS).next_power_of_two().max(8).min(tiling.units);

        let (slab, piece) = (tiling.slab(), tiling.piece());
        let pieces = length.div_ceil(piece);
        let slabs = (channels * pieces).div_ceil(slab);
        let mut rows = vec![[0, 1 << 30]; slabs * slab];
        let mut dealt = vec![S::default(); slabs * slab * piece];
        let mut template = Vec::with_capacity(channels * (length + 1));
        for (index, values) in waveform.values.chunks(length).enumerate() {
            template.extend(values.iter().chain([&waveform.energies[index]]));
            for (at, &value) in values.iter().enumerate() {
                let row = index * pieces + at / piece;
                rows[row] = [waveform.channels[index] as u32, (at / piece * piece) as u32];
                let unit = at % piece / SEGMENT * slab + row % slab;
                dealt[(row / slab * SEGMENT + at % SEGMENT) * tiling.units + unit] = value;
            }
        }
        Ok(Self {
            tiling,
            dealt: Buffer::from_slice(device, [slabs, SEGMENT, tiling.units], &dealt)?,
            template: Buffer::from_slice(device, [channels, length + 1], &template)?,
            rows: Buffer::from_slice(device, [rows.len(), 2], rows.as_flattened())?,
        })
    }

    /// The most events that one cube may handle in one launch.
    fn longest_chain(&self, queue: &Queue, max_lag: usize) -> Result<usize> {
        let (Tiling { units, lanes }, [channels, pitch]) = (self.tiling, self.template.shape());
        let searching = (2 * max_lag + 1).div_ceil(LAGS) * (self.dealt.shape()[0] + LAGS + 8);
        let subtracting = channels.div_ceil(DEPTH * units / lanes) * (2 * pitch.div_ceil(STEPS * lanes) + lanes + 6);
        match MOST_TURNS / (searching + subtracting) {
            _ if queue.limits().cpu_cores.is_some() => Ok(usize::MAX),
            0 => Err(Error::TooLarge(format!(
                "a template of {channels} channels by {} samples with lags up to {max_lag} is too much work for one \
                 launch: search fewer lags, split the template by channel, or use the host",
                pitch - 1
            ))),
            events => Ok(events),
        }
    }

    pub(super) fn subtract<F: Real<Sum = S>>(
        &self,
        queue: &Queue,
        filter: &TemplateFilter<F>,
        traces: &mut Buffer<F, 2>,
        groups: &[Group],
        codes: &mut Buffer<u32, 1>,
    ) -> Result<()> {
        let (length, samples) = (filter.waveform.length, traces.shape()[1]);
        let launches = schedule::launches(groups, length, self.longest_chain(queue, filter.max_lag)?);
        // One upload: where each chain's events begin, then the events.
        let chains = launches.iter().map(Vec::len).sum::<usize>();
        let mut words = vec![0; chains + 1];
        words.reserve(3 * codes.len());
        for (index, chain) in launches.iter().flatten().enumerate() {
            words[index] = words.len() as u32;
            for event in *chain {
                words.extend([event.index, event.first, u32::from(event.lags) << 16 | u32::from(event.code)]);
            }
        }
        words[chains] = words.len() as u32;
        let words = Buffer::from_slice(traces.device(), [words.len()], &words)?;

        let (channels, slabs, mut first) = (self.template.shape()[0], self.dealt.shape()[0], 0);
        for count in launches.iter().map(Vec::len) {
            let grid = queue.tiles(count, self.tiling.units);
            // SAFETY: each event's window was cut to the traces, whose channels are the template's, and the kernel
            // clamps its positions to that window and to the template.
            unsafe {
                launch!(
                    unchecked queue, template_chains, grid, &mut *traces, &self.dealt, &self.template, &self.rows,
                    &words, &mut *codes, first, count, samples, channels, length, slabs, u32::from(filter.scales),
                    self.tiling, floats::<F>()
                )?;
            }
            first += count;
        }
        Ok(())
    }
}
