//! Each cluster's size in the recording itself.

use std::ops::Range;

use spikecube_base::{add_scaled, median};
use spikecube_model::Result;

use crate::{
    Traces,
    cluster::Cluster,
    traces::{Choice, Window, samples_in},
    waveform::position_of_largest,
};

/// The mean of this many spikes has a fourteenth of the noise.
const AVERAGED: Choice = Choice { fewest: 200, most: 200, within_s: 0.0 };

/// The noise is measured in this many stretches, of this length.
const NOISE_STRETCHES: u64 = 32;
const NOISE_MS: f64 = 50.0;
/// The median size of normal noise, in standard deviations.
const MEDIAN_DEVIATION: f64 = 0.674_49;

#[derive(Clone, Copy)]
pub(crate) struct Size {
    /// The peak of the mean spike.
    pub peak: f64,
    /// That, over the noise of its channel.
    pub snr: f64,
}

/// A cluster's spikes, added up.
struct Sum {
    channels: Vec<usize>,
    spikes: usize,
    /// `[channel, sample]`.
    values: Vec<f32>,
}

/// One for each cluster; `None` for one without a spike clear of the recording's ends. `span` was sorted.
pub(crate) fn sizes(traces: &Traces, clusters: &[&Cluster], span: Range<u64>, rate: f64) -> Result<Vec<Option<Size>>> {
    let mut windows = Vec::new();
    let mut owners = Vec::new();
    let mut sums = Vec::new();
    for (index, cluster) in clusters.iter().enumerate() {
        let own = traces.spikes(cluster, rate, &AVERAGED);
        let channels: Vec<_> = match &cluster.waveform {
            Some(waveform) => waveform.channels.iter().map(|&channel| channel as usize).collect(),
            None => (0..traces.channels).collect(),
        };
        let samples = own.first().map_or(0, |window| (window.end - window.start) as usize);
        sums.push(Sum { values: vec![0.0; channels.len() * samples], channels, spikes: own.len() });
        owners.extend(own.iter().map(|_| index));
        windows.extend(own);
    }
    if windows.is_empty() {
        return Ok(vec![None; clusters.len()]);
    }
    let channels: Vec<Vec<usize>> = sums.iter().map(|sum| sum.channels.clone()).collect();
    let rows = |index: usize, window: Window| -> Vec<f32> {
        channels[owners[index]].iter().flat_map(|&channel| window.row(channel)).copied().collect()
    };
    traces.cut(&windows, rate, rows, |index, rows| add_scaled(&mut sums[owners[index]].values, &rows, 1.0))?;

    let noise = noise(traces, span, rate)?;
    let size = |sum: &Sum| {
        let at = position_of_largest(&sum.values)?;
        let peak = f64::from(sum.values[at].abs()) / sum.spikes as f64;
        Some(Size { peak, snr: peak / noise[sum.channels[at * sum.channels.len() / sum.values.len()]] })
    };
    Ok(sums.iter().map(size).collect())
}

/// The standard deviation of each channel, from the median size, which spikes hardly move; NaN for a flat one.
fn noise(traces: &Traces, span: Range<u64>, rate: f64) -> Result<Vec<f64>> {
    let end = span.end.min(traces.samples);
    let step = end.saturating_sub(span.start).div_ceil(NOISE_STRETCHES).max(1);
    let stretch = |start: u64| start..(start + samples_in(NOISE_MS, rate)).min(end);
    let windows: Vec<_> = (span.start..end).step_by(step as usize).map(stretch).collect();
    let mut levels = vec![Vec::new(); traces.channels];
    let of_window = |_, window: Window| -> Vec<Option<f64>> {
        (0..traces.channels).map(|channel| median(window.row(channel).iter().map(|value| value.abs()))).collect()
    };
    traces
        .cut(&windows, rate, of_window, |_, own| levels.iter_mut().zip(own).for_each(|(all, own)| all.extend(own)))?;
    let usual = |levels: Vec<f64>| median(levels).filter(|&level| level > 0.0).unwrap_or(f64::NAN) / MEDIAN_DEVIATION;
    Ok(levels.into_iter().map(usual).collect())
}
