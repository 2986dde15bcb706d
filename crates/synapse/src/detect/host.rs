use std::ops::Range;

use rayon::prelude::*;
use spikecube_core::{Buffer, Count, Device, Element, Real, Result};
use spikecube_ops::peaks::Peaks;

use super::Detections;
use crate::{Neighbourhoods, Spikes};

pub(super) fn keep_largest<F: Real>(
    peaks: &Peaks<F>,
    near: &Neighbourhoods,
    range: Range<usize>,
    exclusion: usize,
) -> Result<Detections<F>> {
    let (samples, channels) = (peaks.samples.as_host()?, peaks.channels.as_host()?);
    let (values, offsets) = (peaks.values.as_host()?, peaks.offsets.as_host()?);
    let listed = offsets[near.channels()] as usize;
    let capacity = samples.len();
    let rank = |peak: usize| (-values[peak].as_f64().abs(), samples[peak], channels[peak]);
    let is_kept = |&peak: &usize| {
        let sample = samples[peak] as usize;
        let beaten_on = |&channel: &u32| {
            let (first, end) = (offsets[channel as usize] as usize, offsets[channel as usize + 1] as usize);
            let from = first + samples[first..end].partition_point(|&other| other as usize + exclusion < sample);
            (from..end)
                .take_while(|&other| samples[other] as usize <= sample + exclusion)
                .any(|other| rank(other) < rank(peak))
        };
        range.contains(&sample) && !near.of(channels[peak] as usize).iter().any(beaten_on)
    };
    // Of a list that overflowed, none is kept.
    let whole = if listed > capacity { 0 } else { listed };
    let mut kept: Vec<usize> = (0..whole).into_par_iter().with_min_len(256).filter(is_kept).collect();
    kept.sort_by_key(|&peak| samples[peak]);
    let count =
        Buffer::from_slice(&Device::host(), [1], &[if listed > capacity { listed } else { kept.len() } as u32])?;
    let spikes = Spikes::new(picked(samples, &kept)?, picked(channels, &kept)?, Count::new(count, capacity)?)?;
    Ok(Detections { spikes, values: picked(values, &kept)? })
}

/// A list with as much room, that starts with the `kept` entries.
fn picked<T: Element>(list: &[T], kept: &[usize]) -> Result<Buffer<T, 1>> {
    let mut picked = Buffer::zeros(&Device::host(), [list.len()])?;
    picked.as_host_mut()?.iter_mut().zip(kept).for_each(|(to, &peak)| *to = list[peak]);
    Ok(picked)
}
