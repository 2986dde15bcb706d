//! Applying a recursive filter: forward and back, or forward with its state carried on.

mod host;
mod kernel;
mod launch;
mod plan;

use std::fmt;

use plan::Plan;
use spikecube_core::{Buffer, Device, Real, Result, ensure, interop};

use super::{Edge, Sos};

const MOST_PADDING: usize = 1 << 24;

/// What both ways of filtering prepare.
struct Cascade<F: Real> {
    device: Device,
    sos: Sos,
    /// The samples in which the impulse response fades below the rounding of `F::Sum`.
    reach: usize,
    /// Absent on the host.
    plan: Option<Plan<F::Sum>>,
}

impl<F: Real> Cascade<F> {
    fn new(device: &Device, sos: &Sos) -> Result<Self> {
        let reach = sos.settling(<F::Sum as Real>::EPSILON);
        let plan = interop::queue(device).map(|_| Plan::new(device, sos, reach)).transpose()?;
        Ok(Self { device: device.clone(), sos: sos.clone(), reach, plan })
    }
}

impl<F: Real> fmt::Debug for Cascade<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} in {} on {}", self.sos, F::NAME, self.device)
    }
}

/// A filter run forward and then backward, which squares its gain and delays nothing: SciPy's `sosfiltfilt`.
///
/// It is prepared once for a device, and then applied to any traces from any thread. A large offset costs no accuracy,
/// however low the cutoff. A NaN or an infinity spoils its own sample and any part of that channel, up to all of it; an
/// output that is finite is right.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::filter::{Band, Sos, ZeroPhase};
///
/// let device = Device::host();
/// let filter = ZeroPhase::new(&device, &Sos::butterworth(3, Band::BandPass(300.0, 6000.0), 30_000.0)?)?;
/// let mut samples = vec![500.0f32; 2001];
/// samples[1000] = 400.0;
/// let filtered = filter.apply(&Buffer::from_slice(&device, [1, 2001], &samples)?)?.to_vec()?;
/// // The offset is gone, and the dip is where it was.
/// assert!(filtered[0].abs() < 1e-3 && filtered.iter().all(|&value| value >= filtered[1000]));
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct ZeroPhase<F: Real> {
    cascade: Cascade<F>,
    edge: Edge,
    padding: usize,
}

impl<F: Real> ZeroPhase<F> {
    /// Prepares `sos` with SciPy's padding: [`Edge::Odd`], three times as long as the filter has coefficients.
    ///
    /// Fails if the device has no memory left.
    pub fn new(device: &Device, sos: &Sos) -> Result<Self> {
        let lacking = |term: usize| sos.sections().iter().filter(|section| section[term] == 0.0).count();
        let padding = 3 * (2 * sos.sections().len() + 1 - lacking(2).min(lacking(5)));
        Ok(Self { cascade: Cascade::new(device, sos)?, edge: Edge::Odd, padding })
    }

    /// Pads each end with `samples` made by `edge`: SciPy's `padtype` and `padlen`. Fails above 16,777,216 samples.
    pub fn with_padding(self, edge: Edge, samples: usize) -> Result<Self> {
        ensure!(samples <= MOST_PADDING, "the padding is {samples} samples: it must be from 0 to {MOST_PADDING}");
        Ok(Self { edge, padding: samples, ..self })
    }

    /// The samples that a chunk needs on each side to give the result of one long run, to within rounding.
    ///
    /// [`Sos::settling`] gives a shorter margin for a looser tolerance.
    pub fn margin(&self) -> usize {
        self.cascade.reach
    }

    /// Filters each channel of `[channel, sample]` traces.
    ///
    /// Fails if they are on another device, or no longer than the padding.
    pub fn apply(&self, traces: &Buffer<F, 2>) -> Result<Buffer<F, 2>> {
        self.edge.check(traces, &self.cascade.device, self.padding)?;
        let mut filtered = Buffer::empty(traces.device(), traces.shape())?;
        match interop::queue(traces.device()).zip(self.cascade.plan.as_ref()) {
            _ if traces.is_empty() => {}
            None => host::zero_phase(self, traces.as_host()?, traces.shape()[1], filtered.as_host_mut()?),
            Some((queue, plan)) => launch::zero_phase(queue, plan, traces, self.edge, self.padding, &mut filtered)?,
        }
        Ok(filtered)
    }
}

/// What a causal filter takes to have come before the first sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Start {
    /// Zeros, as in SciPy's `sosfilt` without `zi`. An offset then rings like a step.
    #[default]
    Rest,
    /// The first sample, for ever: `zi = sosfilt_zi(sos) * x[0]`.
    Steady,
}

/// A filter run forward over the consecutive chunks of one stream: SciPy's `sosfilt`, with `zi` carried on.
///
/// The state stays on the device, so chunks need no margin and may have any lengths. Accuracy is as in [`ZeroPhase`]. A
/// NaN or an infinity spoils its own sample and any later ones of that channel, in later chunks too, until
/// [`Causal::restart`]; an output that is finite is right.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::filter::{Causal, Sos, Start};
///
/// let device = Device::host();
/// // y[t] = x[t] + y[t − 1] / 2
/// let mut filter = Causal::new(&device, &Sos::from_sections(&[[1.0, 0.0, 0.0, 1.0, -0.5, 0.0]])?, Start::Rest)?;
/// assert_eq!(filter.apply(&Buffer::from_slice(&device, [1, 2], &[8.0f32, 0.0])?)?.to_vec()?, [8.0, 4.0]);
/// assert_eq!(filter.apply(&Buffer::zeros(&device, [1, 2])?)?.to_vec()?, [2.0, 1.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Causal<F: Real> {
    cascade: Cascade<F>,
    start: Start,
    /// The channels of the stream, once it has begun.
    channels: Option<usize>,
    /// The state on the host, `[channel, section]`.
    on_host: Vec<[f64; 2]>,
    /// The state on any other device.
    on_device: Option<Buffer<F::Sum, 2>>,
}

impl<F: Real> Causal<F> {
    /// Prepares `sos` for a stream. Fails if the device has no memory left.
    pub fn new(device: &Device, sos: &Sos, start: Start) -> Result<Self> {
        Ok(Self { cascade: Cascade::new(device, sos)?, start, channels: None, on_host: Vec::new(), on_device: None })
    }

    /// The samples before a chunk that stand in for the carried state, to within rounding, after a restart.
    pub fn margin(&self) -> usize {
        self.cascade.reach
    }

    /// Forgets the stream: the next chunk is the first of another.
    pub fn restart(&mut self) {
        (self.channels, self.on_host, self.on_device) = (None, Vec::new(), None);
    }

    /// Filters the next `[channel, sample]` chunk.
    ///
    /// Fails, leaving the state as it was, if the chunk is on another device or has other channels than those before.
    pub fn apply(&mut self, traces: &Buffer<F, 2>) -> Result<Buffer<F, 2>> {
        Edge::Nearest.check(traces, &self.cascade.device, 0)?;
        let [channels, samples] = traces.shape();
        let before = self.channels.unwrap_or(channels);
        ensure!(
            channels == before,
            "a chunk has {channels} channels, but its stream has {before}: start another stream for it"
        );
        let mut filtered = Buffer::empty(traces.device(), traces.shape())?;
        match interop::queue(traces.device()).zip(self.cascade.plan.as_ref()) {
            _ if traces.is_empty() => return Ok(filtered),
            None => {
                let (traces, filtered) = (traces.as_host()?, filtered.as_host_mut()?);
                host::causal(&self.cascade, self.start, &mut self.on_host, traces, samples, filtered);
            }
            Some((queue, plan)) => {
                let state = launch::causal(queue, plan, self.start, self.on_device.as_ref(), traces, &mut filtered)?;
                self.on_device = Some(state);
            }
        }
        self.channels = Some(channels);
        Ok(filtered)
    }
}
