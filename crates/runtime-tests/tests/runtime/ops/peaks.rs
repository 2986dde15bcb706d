//! Peak candidates.

use std::ops::Range;

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Error, Real};
use spikecube_ops::peaks::{Peaks, Polarity, candidates};
use spikecube_runtime_tests::{Outcome, Suite, for_devices, for_floats, integers, property, upload};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, candidates_match_the_definition);
    for_devices!(suite, candidates_at_plateaus_and_nan, candidates_overflow, candidates_by_chunk, refuses_bad_search);
}

/// Each peak's channel, sample and value, after a check of the offsets.
pub fn entries<F: Real>(peaks: &Peaks<F>) -> spikecube_core::Result<Vec<(usize, usize, f64)>> {
    let (channels, samples) = (peaks.count.take(&peaks.channels)?, peaks.count.take(&peaks.samples)?);
    for (channel, offset) in (0..).zip(peaks.offsets.to_vec()?) {
        assert_eq!(offset as usize, channels.partition_point(|&other| other < channel));
    }
    let values = peaks.count.take(&peaks.values)?;
    Ok((0..values.len()).map(|at| (channels[at] as usize, samples[at] as usize, values[at].as_f64())).collect())
}

fn plain(x: &[f64], height: f64, polarity: Polarity, range: Range<usize>) -> Vec<usize> {
    let maximum = |t: usize| x[t - 1] < x[t] && x[t] >= x[t + 1] && x[t] >= height;
    let minimum = |t: usize| x[t - 1] > x[t] && x[t] <= x[t + 1] && x[t] <= -height;
    let inner = range.filter(|&t| t >= 1 && t + 1 < x.len());
    inner
        .filter(|&t| polarity != Polarity::Negative && maximum(t) || polarity != Polarity::Positive && minimum(t))
        .collect()
}

fn candidates_match_the_definition<F: Real>(device: &Device) -> Outcome {
    let samples = prop_oneof![0..5usize, 30..100usize, 8190..8200usize, 0..70_000usize];
    let polarity = prop::sample::select(vec![Polarity::Positive, Polarity::Negative, Polarity::Both]);
    property(16, (0..5usize, samples, polarity, 0..6usize, 0..3usize), |(channels, samples, polarity, head, tail)| {
        let values = integers(samples as u64, channels * samples, -40..=40);
        let heights = &[40.0, -50.0, 41.0, 12.0][..channels];
        let range = head.min(samples)..samples.saturating_sub(tail).max(head.min(samples));
        let mut expected = Vec::new();
        for (channel, trace) in values.chunks(samples.max(1)).enumerate() {
            let times = plain(trace, heights[channel], polarity, range.clone());
            expected.extend(times.into_iter().map(|time| (channel, time, trace[time])));
        }
        let traces = upload::<F, 2>(device, [channels, samples], &values)?;
        let peaks = candidates(&traces, &upload(device, [channels], heights)?, polarity, range, expected.len())?;
        assert_eq!(peaks.offsets.len(), channels + 1);
        assert!(entries(&peaks)? == expected);
        Ok(())
    })
}

fn candidates_at_plateaus_and_nan(device: &Device) -> Outcome {
    let trace = [9.0, 0.0, 2.0, 2.0, 3.0, 0.0, 5.0, f64::NAN, 5.0, 0.0, f64::INFINITY, 0.0, 9.0];
    let traces = upload::<f32, 2>(device, [2, 13], &trace.repeat(2))?;
    let peaks = candidates(&traces, &upload(device, [2], &[f64::NAN, 1.0])?, Polarity::Both, 0..13, 9)?;
    assert_eq!(entries(&peaks)?, [(1, 2, 2.0), (1, 4, 3.0), (1, 10, f64::INFINITY)]);
    Ok(())
}

fn candidates_overflow(device: &Device) -> Outcome {
    let traces = upload::<f32, 2>(device, [2, 100], &[1.0, -1.0].repeat(100))?;
    for capacity in [0, 195] {
        let peaks = candidates(&traces, &Buffer::zeros(device, [2])?, Polarity::Both, 0..100, capacity)?;
        assert_eq!(peaks.count.read(), Err(Error::Overflow { needed: 196, capacity }));
    }
    Ok(())
}

fn candidates_by_chunk(device: &Device) -> Outcome {
    let (trace, heights) = (integers(3, 302, -5..=5), Buffer::zeros(device, [1])?);
    let mut times = Vec::new();
    for first in [0, 100, 200] {
        let chunk = upload::<f32, 2>(device, [1, 102], &trace[first..first + 102])?;
        let peaks = candidates(&chunk, &heights, Polarity::Both, 1..101, 100)?;
        times.extend(entries(&peaks)?.iter().map(|peak| first + peak.1));
    }
    assert_eq!(times, plain(&trace, 0.0, Polarity::Both, 0..302));
    Ok(())
}

fn refuses_bad_search(device: &Device) -> Outcome {
    let traces = Buffer::<f32, 2>::zeros(device, [2, 9])?;
    let refusal = |heights, range| {
        candidates(&traces, &Buffer::zeros(device, [heights]).unwrap(), Polarity::Both, range, 1)
            .unwrap_err()
            .to_string()
    };
    assert_eq!(refusal(3, 0..9), "heights: the shape is [3], but [2] is needed");
    assert_eq!(refusal(2, 0..10), "the range 0..10 is not within the traces' 0..9");
    Ok(())
}
