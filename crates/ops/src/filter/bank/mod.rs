//! The sums of products behind FIR filters, fractional delays and polyphase resampling.
//!
//! A frame is `down` samples of input and `up` of output. Output `frame * up + phase` is the sum over `k` of
//! `weights[phase][k] * x[frame * down + firsts[phase] + k]`. A filter is the case `up = down = 1`.

mod host;
mod kernel;
mod plan;

use std::fmt;

use plan::Plan;
use spikecube_core::{Buffer, Device, Real, Result, ensure, interop};

use super::Edge;

/// The most products in one output. A kernel's unit may loop over them all.
pub(crate) const MOST_TAPS: usize = 50_001;

/// The weights of one phase, or of one channel.
#[derive(Clone)]
pub(crate) struct Taps {
    /// The sample that the first weight meets, counted from the start of the frame.
    pub first: isize,
    pub weights: Vec<f64>,
}

enum Weights<F: Real> {
    Host(Vec<Taps>),
    Device(Box<Plan<F::Sum>>),
}

pub(crate) struct Bank<F: Real> {
    device: Device,
    up: usize,
    down: usize,
    /// The channels, where each has taps of its own.
    channels: Option<usize>,
    weights: Weights<F>,
}

impl<F: Real> Bank<F> {
    /// The same `phases` for every channel.
    pub(crate) fn shared(device: &Device, phases: Vec<Taps>, down: usize) -> Result<Self> {
        let up = phases.len();
        let weights = match interop::queue(device) {
            None => Weights::Host(phases),
            Some(_) => Weights::Device(Box::new(Plan::shared(device, &phases, down)?)),
        };
        Ok(Self { device: device.clone(), up, down, channels: None, weights })
    }

    /// A filter for each channel, on the host.
    pub(crate) fn by_channel(device: &Device, channels: Vec<Taps>) -> Self {
        Self {
            device: device.clone(),
            up: 1,
            down: 1,
            channels: Some(channels.len()),
            weights: Weights::Host(channels),
        }
    }

    /// A filter for each channel, whose `len` weights are on a device, in rows of a multiple of 4.
    pub(crate) fn by_channel_on_device(weights: Buffer<F::Sum, 2>, firsts: &[i32], len: usize) -> Result<Self> {
        let (device, channels) = (weights.device().clone(), Some(firsts.len()));
        Ok(Self {
            device,
            up: 1,
            down: 1,
            channels,
            weights: Weights::Device(Box::new(Plan::by_channel(weights, firsts, len)?)),
        })
    }

    /// `padding` is how far past an end the weights reach.
    pub(crate) fn apply(&self, traces: &Buffer<F, 2>, edge: Edge, padding: usize) -> Result<Buffer<F, 2>> {
        edge.check(traces, &self.device, padding)?;
        let [channels, samples] = traces.shape();
        let expected = self.channels.unwrap_or(channels);
        ensure!(channels == expected, "the traces have {channels} channels, but the call was prepared for {expected}");
        let outputs = (samples as u64 * self.up as u64).div_ceil(self.down as u64).try_into().unwrap_or(usize::MAX);
        let mut output = Buffer::empty(traces.device(), [channels, outputs])?;
        match (&self.weights, interop::queue(traces.device())) {
            _ if output.is_empty() => {}
            (Weights::Device(plan), Some(queue)) => kernel::apply(queue, plan, traces, edge, &mut output)?,
            (Weights::Device(_), None) => unreachable!("the traces are on the plan's device"),
            (Weights::Host(taps), _) => {
                let job = host::Job { taps, up: self.up, down: self.down, edge };
                job.run(traces.as_host()?, [samples, outputs], output.as_host_mut()?);
            }
        }
        Ok(output)
    }
}

impl<F: Real> fmt::Debug for Bank<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "taps for a ratio of {}/{} in {} on {}", self.up, self.down, F::NAME, self.device)
    }
}

/// Checks a caller's taps.
pub(crate) fn check_taps(taps: &[f64], most: usize) -> Result<()> {
    ensure!((1..=most).contains(&taps.len()), "the filter has {} taps: 1 to {most} are allowed", taps.len());
    let bad = taps.iter().position(|tap| !tap.is_finite()).unwrap_or(0);
    ensure!(taps[bad].is_finite(), "tap {bad} is {}: every tap must be finite", taps[bad]);
    Ok(())
}
