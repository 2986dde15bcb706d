//! Finding and blanking the stretches in which most channels are saturated, silent or shaken.

mod host;
mod kernel;

use std::ops::Range;

use spikecube_core::{Buffer, Real, Result, ensure, interop};

/// Samples are judged, and blanked, in blocks of this many from the start of the traces.
const BLOCK: usize = 16;

/// What [`blank_artefacts`] takes for an artefact.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ArtefactOptions {
    /// A filtered value beyond this is loud. By default 30, for traces in units of their noise.
    pub level: f32,
    /// A block is bad if it is loud on at least this many channels, and on more than half. By default 24, so that a
    /// large spike on a small probe is not.
    pub min_loud_channels: usize,
    /// The samples blanked on either side of a bad block, for the filter's ringing; at most 65,536. By default 160.
    pub padding: usize,
}

impl Default for ArtefactOptions {
    fn default() -> Self {
        Self { level: 30.0, min_loud_channels: 24, padding: 160 }
    }
}

/// Which samples [`blank_artefacts`] set to 0, on the device.
#[derive(Debug)]
pub struct Blanked {
    blocks: Buffer<u32, 1>,
    samples: usize,
}

impl Blanked {
    /// Downloads the stretches, in order. Fails only if the device did.
    pub fn to_vec(&self) -> Result<Vec<Range<usize>>> {
        let (mut stretches, mut first) = (Vec::new(), 0);
        for run in self.blocks.to_vec()?.chunk_by(|a, b| a == b) {
            let end = (first + run.len() * BLOCK).min(self.samples);
            stretches.extend((run[0] != 0).then_some(first..end));
            first = end;
        }
        Ok(stretches)
    }
}

/// The counts that make a block bad, and the blocks that it takes with it on either side.
#[derive(Clone, Copy)]
struct Plan {
    stuck: u32,
    loud: u32,
    reach: usize,
}

/// Zeroes `filtered` around each block of 16 samples in which more than half the channels are stuck or loud.
///
/// A channel is stuck where `raw`, the traces before filtering, holds one value throughout the block: so saturation is
/// found at whatever value the converter stops. Fails on buffers of different shapes or devices, or too much padding.
pub fn blank_artefacts<F: Real>(
    raw: &Buffer<F, 2>,
    filtered: &mut Buffer<F, 2>,
    options: &ArtefactOptions,
) -> Result<Blanked> {
    let (device, [channels, samples]) = (raw.device(), raw.shape());
    filtered.check("filtered traces", device, raw.shape())?;
    ensure!(options.padding <= 65_536, "a padding of {} samples around artefacts: use at most 65536", options.padding);
    ensure!(options.level > 0.0, "the level of an artefact is {}: use a positive number", options.level);
    let (most, fewest) = ((channels / 2 + 1) as u32, u32::try_from(options.min_loud_channels).unwrap_or(u32::MAX));
    let plan = Plan { stuck: most, loud: most.max(fewest), reach: options.padding.div_ceil(BLOCK) };
    let mut blocks = Buffer::zeros(device, [samples.div_ceil(BLOCK)])?;
    match interop::queue(device) {
        _ if raw.is_empty() => {}
        None => {
            host::blank(raw.as_host()?, filtered.as_host_mut()?, samples, options.level, plan, blocks.as_host_mut()?)
        }
        Some(queue) => kernel::blank(queue, raw, filtered, options.level, plan, &mut blocks)?,
    }
    Ok(Blanked { blocks, samples })
}
