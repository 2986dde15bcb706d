//! A matched filter for spikes whose templates are not yet known.

mod host;
mod kernel;

use spikecube_core::{Buffer, Device, Real, Result, ensure, interop};
use spikecube_model::Probe;
use spikecube_ops::{filter::Fir, spatial::Row};

use crate::Neighbourhoods;

/// A footprint ends at this many of its standard deviations, or channels.
const REACH: f64 = 2.2;
const MOST_CHANNELS: usize = 48;

/// Correlates whitened traces with one waveform under Gaussian footprints of several sizes, centred on each channel.
///
/// A faint spike that is spread over many channels stands out in its response, which
/// [`detect_spikes`](super::detect_spikes) takes in place of the traces.
pub struct MatchedFilter<F: Real> {
    waveform: Fir<F>,
    footprints: Footprints<F>,
}

enum Footprints<F: Real> {
    OnHost(host::Footprints<F>),
    OnDevice(Box<kernel::Footprints<F>>),
}

impl<F: Real> MatchedFilter<F> {
    /// For a `waveform` whose peak is at its sample `centre`, and footprints with standard deviations of `sizes_um`.
    ///
    /// The waveform and each footprint are scaled to a norm of 1. Fails on a waveform that is 0 or not finite, a centre
    /// outside it, and unless there is a size and each is positive.
    pub fn new(device: &Device, probe: &Probe, waveform: &[f64], centre: usize, sizes_um: &[f64]) -> Result<Self> {
        let norm = waveform.iter().map(|value| value * value).sum::<f64>().sqrt();
        ensure!(norm > 0.0 && norm.is_finite(), "a matched filter's waveform must be finite, and not all 0");
        ensure!(
            !sizes_um.is_empty() && sizes_um.iter().all(|&size| size > 0.0),
            "footprints of {sizes_um:?} µm: give one or more positive sizes"
        );
        let footprint = |&size: &f64| {
            let near = Neighbourhoods::new(&Device::host(), probe, REACH * size, MOST_CHANNELS)?;
            let row = |channel: usize| {
                let weight = |other: usize| (-0.5 * (probe.distance(channel, other) / size).powi(2)).exp();
                let others = || near.of(channel).iter().map(|&other| other as usize);
                let norm = others().map(|other| weight(other).powi(2)).sum::<f64>().sqrt();
                others().map(|other| (other, weight(other) / norm)).collect()
            };
            Ok((0..probe.channels()).map(row).collect())
        };
        let rows: Vec<Vec<Row>> = sizes_um.iter().map(footprint).collect::<Result<_>>()?;
        let footprints = match interop::queue(device) {
            None => Footprints::OnHost(host::Footprints::new(&rows)),
            Some(queue) => Footprints::OnDevice(Box::new(kernel::Footprints::new(device, queue, &rows)?)),
        };
        let taps: Vec<f64> = waveform.iter().map(|value| value / norm).collect();
        Ok(Self { waveform: Fir::correlation(device, &taps, centre)?, footprints })
    }

    /// The samples that a chunk needs on each side.
    pub fn margin(&self) -> usize {
        self.waveform.margin()
    }

    /// At each channel and sample, the response of largest absolute value; of equals, the first size's.
    ///
    /// Fails on traces of another device or probe.
    pub fn apply(&self, traces: &Buffer<F, 2>) -> Result<Buffer<F, 2>> {
        let in_time = self.waveform.apply(traces)?;
        match &self.footprints {
            Footprints::OnHost(footprints) => footprints.strongest(&in_time),
            Footprints::OnDevice(footprints) => footprints.strongest(&in_time),
        }
    }
}
