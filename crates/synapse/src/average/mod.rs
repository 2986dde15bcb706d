//! Sums of waveforms by group, over many chunks: what templates are made from.

mod host;
mod kernel;

use spikecube_core::{Buffer, Device, Real, Result, ensure, interop};

use crate::{Neighbourhoods, Window};

/// The running sum of each group's waveforms, `[group, neighbour, sample]`, on a device.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_model::Probe;
/// use spikecube_synapse::{Neighbourhoods, Window, average::WaveformSums};
///
/// let device = Device::host();
/// let near = Neighbourhoods::new(&device, &Probe::new(vec![[0.0, 0.0]])?, 50.0, 1)?;
/// let mut sums = WaveformSums::<f32>::new(&device, &near, Window::new(0, 2)?, &[0])?;
/// sums.add(&Buffer::from_slice(&device, [1, 4], &[1.0, 2.0, 3.0, 4.0])?, &[(0, 0), (2, 0)])?;
/// assert_eq!((sums.sums().to_vec()?, sums.counts()), (vec![4.0, 6.0], &[2][..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct WaveformSums<F: Real> {
    window: Window,
    channels: usize,
    /// `[group, neighbour]`.
    table: Buffer<u32, 2>,
    sums: Buffer<F::Sum, 3>,
    counts: Vec<u64>,
}

impl<F: Real> WaveformSums<F> {
    /// Empty sums; group `g` is on the neighbourhood of `main_channels[g]`. Fails on a channel that the probe lacks.
    pub fn new(device: &Device, near: &Neighbourhoods, window: Window, main_channels: &[u32]) -> Result<Self> {
        let (channels, groups) = (near.channels(), main_channels.len());
        near.check(device, channels)?;
        ensure!(
            main_channels.iter().all(|&c| (c as usize) < channels),
            "a group's channel is past the last of {channels}"
        );
        Ok(Self {
            window,
            channels,
            table: spikecube_core::gather(near.table(), &Buffer::from_slice(device, [groups], main_channels)?)?,
            sums: Buffer::zeros(device, [groups, near.width(), window.samples()])?,
            counts: vec![0; groups],
        })
    }

    /// Adds the window of each `(sample, group)`, in the order given. One that leaves the traces is not counted.
    ///
    /// Fails on traces of another device or probe, and on a group past the last.
    pub fn add(&mut self, traces: &Buffer<F, 2>, spikes: &[(u32, u32)]) -> Result<()> {
        let (samples, groups) = (traces.shape()[1], self.counts.len());
        traces.check("traces", self.sums.device(), [self.channels, samples])?;
        ensure!(spikes.iter().all(|spike| (spike.1 as usize) < groups), "a spike's group is past the last of {groups}");
        let first = |sample: u32| sample.checked_sub(self.window.before() as u32);
        let mut windows: Vec<_> = spikes.iter().filter_map(|&(sample, group)| Some((first(sample)?, group))).collect();
        windows.retain(|&(first, _)| first as usize + self.window.samples() <= samples);
        match interop::queue(traces.device()) {
            None => host::add(traces, &windows, &self.table, &mut self.sums)?,
            Some(queue) => kernel::add(queue, traces, &windows, &self.table, &mut self.sums)?,
        }
        windows.iter().for_each(|&(_, group)| self.counts[group as usize] += 1);
        Ok(())
    }

    /// `[group, neighbour, sample]`; a padded neighbour's row is 0.
    pub fn sums(&self) -> &Buffer<F::Sum, 3> {
        &self.sums
    }

    /// The waveforms in each group's sum.
    pub fn counts(&self) -> &[u64] {
        &self.counts
    }
}
