use std::ops::Range;

use multiversion::multiversion;
use num_traits::Float;
use rayon::prelude::*;
use spikecube_core::{Real, Result};

use super::{List, Polarity};

/// The samples that one thread searches at a time.
const PIECE: usize = 1 << 16;
/// The samples that are passed over together when none reaches the height.
const BLOCK: usize = 32;

pub(super) fn find<F: Real>(
    traces: &[F],
    samples: usize,
    heights: &[F::Sum],
    polarity: Polarity,
    range: Range<usize>,
    list: &mut List<F>,
) -> Result<()> {
    let pieces = range.len().div_ceil(PIECE);
    let search_piece = |job: usize| {
        let (channel, first) = (job / pieces, range.start + job % pieces * PIECE);
        // No sample passes a comparison with NaN.
        let high = if polarity == Polarity::Negative { F::Sum::nan() } else { heights[channel] };
        let low = if polarity == Polarity::Positive { F::Sum::nan() } else { -heights[channel] };
        search(&traces[channel * samples..][..samples], first..range.end.min(first + PIECE), low, high)
    };
    let found: Vec<_> = (0..heights.len() * pieces).into_par_iter().map(search_piece).collect();

    let (times, channels) = (list.samples.as_host_mut()?, list.channels.as_host_mut()?);
    let mut entries = times.iter_mut().zip(channels).zip(list.values.as_host_mut()?);
    let offsets = list.offsets.as_host_mut()?;
    offsets[0] = 0;
    for (channel, pieces) in found.chunks(pieces).enumerate() {
        offsets[channel + 1] = offsets[channel] + pieces.iter().map(Vec::len).sum::<usize>() as u32;
        for (peak, ((time, owner), value)) in pieces.iter().flatten().zip(&mut entries) {
            (*time, *owner, *value) = (peak.0, channel as u32, peak.1);
        }
    }
    list.count.as_host_mut()?[0] = offsets[heights.len()];
    Ok(())
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn search<F: Real>(trace: &[F], range: Range<usize>, low: F::Sum, high: F::Sum) -> Vec<(u32, F)> {
    let reaches = |any: bool, value: &F| any | (value.widen() >= high) | (value.widen() <= low);
    let mut peaks = Vec::new();
    let mut look_at = |times: Range<usize>| {
        for time in times {
            let [before, here, after] = [time - 1, time, time + 1].map(|time| trace[time].widen());
            if here >= high && before < here && here >= after || here <= low && before > here && here <= after {
                peaks.push((time as u32, trace[time]));
            }
        }
    };
    let (blocks, rest) = trace[range.clone()].as_chunks::<BLOCK>();
    for (at, block) in blocks.iter().enumerate() {
        if block.iter().fold(false, reaches) {
            look_at(range.start + at * BLOCK..range.start + (at + 1) * BLOCK);
        }
    }
    look_at(range.end - rest.len()..range.end);
    peaks
}
