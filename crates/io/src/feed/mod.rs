//! Frames as they arrive: from a pipe, a file that is being written, a replay, or SpikeGLX.
//!
//! Each [`Feed`] is opened for a model, and gives frames with the columns of that model's recording. A [`Backlog`] reads
//! one on another thread, and bounds what waits.

mod backlog;
mod file;
mod layout;
mod pipe;
mod spikeglx;

use std::time::Duration;

use spikecube_model::{SampleType, SourceInfo};

pub use self::{
    backlog::{Backlog, Overflow, Taken},
    file::{GrowingFile, Replay},
    pipe::Pipe,
    spikeglx::SpikeGlx,
};
use crate::{Error, Result};

/// A feed that has fallen behind gives at most this much at a time.
const LONGEST_BLOCK_S: f64 = 0.05;

/// What the model and the source's own metadata do not say. A feed ignores those that are not its own.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct FeedOptions {
    /// Which of a folder's streams, or of SpikeGLX's: there `imec0` by default, `imec1` and so on, `obx0` or `nidq`.
    pub stream: Option<String>,
    /// The encoding of a pipe or a raw file; by default `int16`.
    pub dtype: SampleType,
    /// The bytes before the first frame of a pipe or a raw file.
    pub offset: Option<u64>,
    /// Where to start in a file, in seconds. By default a replay starts at 0, and a growing file at its end.
    pub start_s: Option<f64>,
    /// The number of a pipe's first frame.
    pub first_sample: u64,
    /// A growing file or SpikeGLX has ended once it has given nothing for this long; by default 10 s.
    pub timeout: Duration,
}

impl Default for FeedOptions {
    fn default() -> Self {
        let timeout = Duration::from_secs(10);
        Self { stream: None, dtype: SampleType::I16, offset: None, start_s: None, first_sample: 0, timeout }
    }
}

impl FeedOptions {
    /// The frame at `start_s`.
    fn start(&self, info: &SourceInfo) -> Result<Option<u64>> {
        match self.start_s {
            Some(start_s) if !(start_s >= 0.0 && start_s.is_finite()) => {
                Err(Error::invalid(format!("the start is {start_s} s: give 0 or more")))
            }
            start_s => Ok(start_s.map(|start_s| (start_s * info.sample_rate).round() as u64)),
        }
    }
}

/// What a feed has next.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Arrival {
    /// One or more whole frames. They follow the last ones, unless the source has lost those between.
    Frames {
        /// The number of the first.
        first: u64,
        /// Their values, as stored.
        bytes: Vec<u8>,
    },
    /// Nothing yet, after a short wait.
    Nothing,
    /// The connection was lost, for this cause. The feed will try to make it again.
    Disconnected(String),
    /// There will be no more, with the cause if the user should know it.
    End(Option<String>),
}

/// A source that is read once, in order, at its own pace.
pub trait Feed: Send {
    /// What its frames hold. Their number is 0 unless it is known.
    fn info(&self) -> &SourceInfo;

    /// Waits for what comes next. Fails if the source does, beyond repair.
    fn next(&mut self) -> Result<Arrival>;
}

fn longest_block(info: &SourceInfo) -> u64 {
    (LONGEST_BLOCK_S * info.sample_rate).ceil() as u64
}
