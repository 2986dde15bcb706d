//! A list of spikes on a device, and the window around one.

use spikecube_core::{Buffer, Count, Device, Result, ensure};

/// Spikes within one chunk of traces: a sample and a main channel for each.
///
/// Operations give one row for each entry that the list has room for; rows past the count hold anything, and
/// [`Count::take`] downloads the real ones.
#[derive(Debug)]
pub struct Spikes {
    samples: Buffer<u32, 1>,
    channels: Buffer<u32, 1>,
    count: Count,
}

impl Spikes {
    /// From buffers that a kernel filled. Fails unless they share a device and have the count's capacity.
    pub fn new(samples: Buffer<u32, 1>, channels: Buffer<u32, 1>, count: Count) -> Result<Self> {
        samples.check("samples", count.buffer().device(), [count.capacity()])?;
        channels.check("channels", count.buffer().device(), [count.capacity()])?;
        Ok(Self { samples, channels, count })
    }

    /// Uploads a list. Fails on slices of unequal length.
    pub fn from_slices(device: &Device, samples: &[u32], channels: &[u32]) -> Result<Self> {
        let upload = |values: &[u32]| Buffer::from_slice(device, [values.len()], values);
        Self::new(upload(samples)?, upload(channels)?, Count::exactly(device, samples.len())?)
    }

    /// Uploads a list of `(sample, channel)`, as [`Spikes::to_vec`] gives it. Fails if the device cannot hold it.
    pub fn from_pairs(device: &Device, spikes: impl IntoIterator<Item = (u32, u32)>) -> Result<Self> {
        let (samples, channels): (Vec<_>, Vec<_>) = spikes.into_iter().unzip();
        Self::from_slices(device, &samples, &channels)
    }

    /// The sample of each spike.
    pub fn samples(&self) -> &Buffer<u32, 1> {
        &self.samples
    }

    /// The main channel of each spike.
    pub fn channels(&self) -> &Buffer<u32, 1> {
        &self.channels
    }

    /// How many there are.
    pub fn count(&self) -> &Count {
        &self.count
    }

    /// Downloads each spike's `(sample, channel)`. Fails if the list overflowed.
    pub fn to_vec(&self) -> Result<Vec<(u32, u32)>> {
        Ok(self.count.take(&self.samples)?.into_iter().zip(self.count.take(&self.channels)?).collect())
    }

    pub(crate) fn check(&self, device: &Device) -> Result<usize> {
        self.samples.check("spikes", device, self.samples.shape())?;
        Ok(self.count.capacity())
    }

    /// The samples and channels of the entries that are there, of a list on the host.
    pub(crate) fn on_host(&self) -> Result<(&[u32], &[u32])> {
        let len = (self.count.buffer().as_host()?[0] as usize).min(self.count.capacity());
        Ok((&self.samples.as_host()?[..len], &self.channels.as_host()?[..len]))
    }
}

/// The samples around a spike: `before` ahead of it, then its own, `before + after` in all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Window {
    before: usize,
    after: usize,
}

impl Window {
    /// The longest window, which is 34 ms at 30 kHz.
    pub const MAX_SAMPLES: usize = 1024;

    /// Fails if `after`, which counts the spike's own sample, is 0, or the window passes [`Window::MAX_SAMPLES`].
    pub fn new(before: usize, after: usize) -> Result<Self> {
        ensure!(
            after >= 1 && before.saturating_add(after) <= Self::MAX_SAMPLES,
            "a window of {before} samples before and {after} after: use at least 1 after, and at most {} in all",
            Self::MAX_SAMPLES
        );
        Ok(Self { before, after })
    }

    /// The samples ahead of the spike, and so its index in the window.
    pub fn before(self) -> usize {
        self.before
    }

    /// All the samples.
    pub fn samples(self) -> usize {
        self.before + self.after
    }
}
