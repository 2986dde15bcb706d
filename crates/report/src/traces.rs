//! The band-passed recording, and windows cut from it in few reads.

use std::ops::Range;

use rayon::prelude::*;
use spikecube_model::{Error, Result};

use crate::cluster::Cluster;

/// Spikes are taken from blocks of this length, the same ones for every cluster as far as they suffice. So one read
/// serves many clusters, and little of a compressed file is unpacked.
const BLOCK_S: f64 = 0.25;
/// 2³² over the golden ratio. Its multiples put blocks in an order whose every beginning is evenly spread.
const GOLDEN: u32 = 0x9e37_79b9;

/// Windows this close share a read, since the filter's margins would overlap.
const JOINED_MS: f64 = 10.0;
/// A read takes no further window once it is this long, which bounds each thread's memory.
const LONGEST_READ: u64 = 4_096;
/// What is picked from this many reads of each thread is held at once.
const READS_OF_A_THREAD: usize = 32;

/// A single spike is shown and measured from this long before its time to this long after.
const BEFORE_MS: f64 = 0.7;
const AFTER_MS: f64 = 1.3;

type Read<'a> = dyn Fn(Range<u64>) -> Result<Vec<f32>> + Send + Sync + 'a;

/// The band-passed traces of a Phy folder's channels. The filter is the caller's, as this crate knows of no device.
pub struct Traces<'a> {
    pub(crate) samples: u64,
    pub(crate) channels: usize,
    pub(crate) unit: &'static str,
    read: Box<Read<'a>>,
}

/// Some frames of every channel.
pub(crate) struct Window<'a> {
    /// `[channel, sample]`, of a longer stretch.
    values: &'a [f32],
    stride: usize,
    own: Range<usize>,
}

impl Window<'_> {
    pub fn row(&self, channel: usize) -> &[f32] {
        &self.values[channel * self.stride..][self.own.clone()]
    }
}

/// Frames that are read at once, and the windows in them.
struct Stretch {
    frames: Range<u64>,
    windows: Vec<usize>,
}

impl<'a> Traces<'a> {
    /// `read(frames)` gives `[channel, sample]` for any frames below `samples`, in µV or else in stored units.
    pub fn new(
        samples: u64,
        channels: usize,
        are_microvolts: bool,
        read: impl Fn(Range<u64>) -> Result<Vec<f32>> + Send + Sync + 'a,
    ) -> Self {
        Self { samples, channels, unit: if are_microvolts { "µV" } else { "stored units" }, read: Box::new(read) }
    }

    /// Takes what `pick` wants of each of `windows`, on all threads, and hands that to `visit` in the order of their times.
    /// Both get the window's index. None may be empty.
    pub(crate) fn cut<T: Send>(
        &self,
        windows: &[Range<u64>],
        sample_rate: f64,
        pick: impl Fn(usize, Window) -> T + Sync,
        mut visit: impl FnMut(usize, T),
    ) -> Result<()> {
        let picked = |stretch: &Stretch| {
            let values = (self.read)(stretch.frames.clone())?;
            let local = |frame: u64| (frame - stretch.frames.start) as usize;
            let stride = local(stretch.frames.end);
            if values.len() != stride * self.channels {
                let (given, channels) = (values.len(), self.channels);
                return Err(Error::invalid(format!("{given} values are not {channels} traces of {stride} samples")));
            }
            let window = |index: usize| Window {
                values: &values,
                stride,
                own: local(windows[index].start)..local(windows[index].end),
            };
            Ok(stretch.windows.iter().map(|&index| (index, pick(index, window(index)))).collect())
        };
        let stretches = stretches(windows, samples_in(JOINED_MS, sample_rate));
        for batch in stretches.chunks(READS_OF_A_THREAD * rayon::current_num_threads()) {
            let all: Vec<Vec<(usize, T)>> = batch.par_iter().with_max_len(1).map(picked).collect::<Result<_>>()?;
            all.into_iter().flatten().for_each(|(index, own)| visit(index, own));
        }
        Ok(())
    }

    /// The windows of at most `most` of a cluster's spikes, from the blocks that come first in the shared order. Past
    /// the first `fewest`, they come only from the first `within_s` of blocks.
    pub(crate) fn spikes(&self, cluster: &Cluster, sample_rate: f64, choice: &Choice) -> Vec<Range<u64>> {
        let before = samples_in(BEFORE_MS, sample_rate);
        let after = samples_in(AFTER_MS, sample_rate);
        let block = samples_in(BLOCK_S * 1e3, sample_rate);
        let inside = cluster.times.iter().filter(|&&time| time >= before && time.saturating_add(after) <= self.samples);
        let mut ranked: Vec<_> = inside.map(|&time| (((time / block + 1) as u32).wrapping_mul(GOLDEN), time)).collect();
        if ranked.len() > choice.most {
            ranked.select_nth_unstable(choice.most);
            ranked.truncate(choice.most);
        }
        ranked.sort_unstable();
        let last_rank = (choice.within_s * sample_rate / self.samples as f64 * f64::from(u32::MAX)) as u32;
        ranked.truncate(ranked.partition_point(|&(rank, _)| rank <= last_rank).max(choice.fewest));
        ranked.into_iter().map(|(_, time)| time - before..time + after).collect()
    }
}

/// How many spikes [`Traces::spikes`] takes.
pub(crate) struct Choice {
    pub fewest: usize,
    pub most: usize,
    pub within_s: f64,
}

/// At least 1.
pub(crate) fn samples_in(ms: f64, sample_rate: f64) -> u64 {
    ((ms * sample_rate / 1e3).round() as u64).max(1)
}

/// The time of the spike that has this window.
pub(crate) fn spike_time(window: &Range<u64>, sample_rate: f64) -> u64 {
    window.start + samples_in(BEFORE_MS, sample_rate)
}

fn stretches(windows: &[Range<u64>], gap: u64) -> Vec<Stretch> {
    let mut order: Vec<_> = (0..windows.len()).collect();
    order.sort_by_key(|&index| windows[index].start);
    let mut stretches = Vec::<Stretch>::new();
    for index in order {
        let window = &windows[index];
        match stretches.last_mut() {
            Some(last) if window.start <= (last.frames.end + gap).min(last.frames.start + LONGEST_READ) => {
                last.frames.end = last.frames.end.max(window.end);
                last.windows.push(index);
            }
            _ => stretches.push(Stretch { frames: window.clone(), windows: vec![index] }),
        }
    }
    stretches
}
