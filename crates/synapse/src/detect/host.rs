use std::ops::Range;

use rayon::prelude::*;
use spikecube_core::{Real, Result};
use spikecube_ops::peaks::Peaks;

use crate::Neighbourhoods;

/// Sets the keys, and gives the number of peaks kept.
pub(super) fn keep_largest<F: Real>(
    peaks: &Peaks<F>,
    near: &Neighbourhoods,
    range: Range<usize>,
    exclusion: usize,
    keys: &mut [u32],
) -> Result<u32> {
    let (samples, channels) = (peaks.samples.as_host()?, peaks.channels.as_host()?);
    let (values, offsets) = (peaks.values.as_host()?, peaks.offsets.as_host()?);
    keys.fill(range.end as u32);
    let Some(keys) = keys.get_mut(..offsets[near.channels()] as usize) else { return Ok(0) };
    let rank = |peak: usize| (-values[peak].as_f64().abs(), samples[peak], channels[peak]);
    let keep = |(peak, key): (usize, &mut u32)| {
        let sample = samples[peak] as usize;
        let beaten_on = |&channel: &u32| {
            let (first, end) = (offsets[channel as usize] as usize, offsets[channel as usize + 1] as usize);
            let from = first + samples[first..end].partition_point(|&other| other as usize + exclusion < sample);
            (from..end)
                .take_while(|&other| samples[other] as usize <= sample + exclusion)
                .any(|other| rank(other) < rank(peak))
        };
        let kept = range.contains(&sample) && !near.of(channels[peak] as usize).iter().any(beaten_on);
        if kept {
            *key = samples[peak];
        }
        u32::from(kept)
    };
    Ok(keys.par_iter_mut().enumerate().with_min_len(256).map(keep).sum())
}
