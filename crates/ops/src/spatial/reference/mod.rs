//! The common median and average reference.

mod host;
mod kernel;

use std::{collections::BTreeMap, marker::PhantomData};

use spikecube_core::{Buffer, Device, Real, Result, ensure, interop};

/// The most channels that vote in one group.
const MOST_VOTERS: usize = 16_384;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Centre {
    Median,
    Average,
}

/// The channels of one group, in ascending order.
#[derive(Debug, Default)]
struct Group {
    voters: Vec<u32>,
    masked: Vec<u32>,
}

/// Subtracts from each channel the median or the average of its group, sample by sample.
///
/// A masked channel does not vote, but the reference is subtracted from it too. A group whose channels are all masked
/// is left as it is. The median of an even number of votes is the mean of the middle two. A NaN on a channel that
/// votes makes that sample NaN on its whole group, as in NumPy; on a masked channel it goes no further.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::spatial::CommonReference;
///
/// let device = Device::host();
/// let mut traces = Buffer::from_slice(&device, [4, 1], &[1.0f32, 2.0, 6.0, 900.0])?;
/// // One group, whose last channel is broken.
/// CommonReference::median(&device, &[0, 0, 0, 0], &[3])?.apply(&mut traces)?;
/// assert_eq!(traces.to_vec()?, [-1.0, 0.0, 4.0, 898.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct CommonReference<F: Real> {
    device: Device,
    centre: Centre,
    channels: usize,
    /// Those with a voter.
    groups: Vec<Group>,
    /// The same on a CubeCL device; none on the host.
    batches: Vec<kernel::Batch>,
    float: PhantomData<F>,
}

impl<F: Real> CommonReference<F> {
    /// The median reference. `groups` has a label for each channel, and `masked` lists the channels that do not vote.
    ///
    /// Fails if a masked channel does not exist, or more than 16,384 channels vote in one group.
    pub fn median(device: &Device, groups: &[usize], masked: &[usize]) -> Result<Self> {
        Self::new(device, Centre::Median, groups, masked)
    }

    /// The average reference, with the arguments and failures of [`CommonReference::median`].
    pub fn average(device: &Device, groups: &[usize], masked: &[usize]) -> Result<Self> {
        Self::new(device, Centre::Average, groups, masked)
    }

    fn new(device: &Device, centre: Centre, labels: &[usize], masked: &[usize]) -> Result<Self> {
        let channels = labels.len();
        let mut votes = vec![true; channels];
        for &channel in masked {
            ensure!(channel < channels, "channel {channel} is masked, but there are {channels}, counted from 0");
            votes[channel] = false;
        }
        let mut groups = BTreeMap::<usize, Group>::new();
        for (channel, &label) in labels.iter().enumerate() {
            let group = groups.entry(label).or_default();
            if votes[channel] { &mut group.voters } else { &mut group.masked }.push(channel as u32);
            ensure!(group.voters.len() <= MOST_VOTERS, "over {MOST_VOTERS} channels vote in group {label}: split it");
        }
        let groups: Vec<_> = groups.into_values().filter(|group| !group.voters.is_empty()).collect();
        let batches = if device.is_host() { Vec::new() } else { kernel::batches(device, &groups)? };
        Ok(Self { device: device.clone(), centre, channels, groups, batches, float: PhantomData })
    }

    /// References `traces` in place. Fails if they are on another device or have another number of channels.
    pub fn apply(&self, traces: &mut Buffer<F, 2>) -> Result<()> {
        let (device, samples) = (traces.device().clone(), traces.shape()[1]);
        traces.check("traces", &self.device, [self.channels, samples])?;
        let Some(queue) = interop::queue(&device) else {
            host::subtract(traces.as_host_mut()?, samples, &self.groups, self.centre);
            return Ok(());
        };
        self.batches.iter().try_for_each(|batch| kernel::subtract(queue, batch, self.centre, None, traces))
    }

    /// The result of [`CommonReference::apply`] in a new buffer, on a GPU in no more time. It fails as that does.
    pub fn referenced(&self, traces: &Buffer<F, 2>) -> Result<Buffer<F, 2>> {
        traces.check("traces", &self.device, [self.channels, traces.shape()[1]])?;
        // The kernel does not write a group that has no voter.
        let written: usize = self.groups.iter().map(|group| group.voters.len() + group.masked.len()).sum();
        let Some(queue) = interop::queue(traces.device()).filter(|_| written == self.channels) else {
            let mut copy = traces.try_clone()?;
            return self.apply(&mut copy).map(|()| copy);
        };
        let mut result = Buffer::empty(traces.device(), traces.shape())?;
        for batch in &self.batches {
            kernel::subtract(queue, batch, self.centre, Some(traces), &mut result)?;
        }
        Ok(result)
    }
}
