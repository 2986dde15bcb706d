//! Local SVD features: each spike's waveform, on each channel near it, in a small temporal basis.

mod fit;
mod host;
mod kernel;

pub use fit::BasisFit;
use spikecube_core::{Buffer, Device, Real, Result, ensure, interop};

use self::kernel::GROUP;
use crate::{Neighbourhoods, Spikes, Window};

/// Temporal components to project waveforms on. [`BasisFit`] learns them.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_model::Probe;
/// use spikecube_synapse::{Neighbourhoods, Spikes, Window, features::BasisFit};
///
/// let device = Device::host();
/// let traces = Buffer::from_slice(&device, [1, 4], &[0.0f32, 3.0, -4.0, 0.0])?;
/// let near = Neighbourhoods::new(&device, &Probe::new(vec![[0.0, 0.0]])?, 50.0, 1)?;
/// let spikes = Spikes::from_slices(&device, &[2], &[0])?;
///
/// let mut fit = BasisFit::new(Window::new(1, 1)?);
/// fit.add(&traces, &spikes)?;
/// let features = fit.finish::<f32>(&device, 1)?.transform(&traces, &spikes, &near)?;
/// assert!((features.to_vec()?[0] + 5.0).abs() < 1e-5);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Basis<F: Real> {
    window: Window,
    components: Vec<f64>,
    /// `[group, sample, component of the group]`, the last group filled with zeros.
    on_device: Buffer<F::Sum, 3>,
}

impl<F: Real> Basis<F> {
    /// From `[component, sample]`. Fails unless these are finite whole rows, from one to as many as there are samples.
    pub fn new(device: &Device, window: Window, components: &[f64]) -> Result<Self> {
        let (len, values) = (window.samples(), components.len());
        ensure!(
            values.is_multiple_of(len) && (1..=len).contains(&(values / len)),
            "{values} values are not 1 to {len} components of {len} samples"
        );
        ensure!(components.iter().all(|value| value.is_finite()), "the components must be finite numbers");
        let shape = [(values / len).div_ceil(GROUP), len, GROUP];
        let mut grouped = vec![F::Sum::of(0.0); shape.iter().product()];
        for (at, &value) in components.iter().enumerate() {
            let (component, sample) = (at / len, at % len);
            grouped[(component / GROUP * len + sample) * GROUP + component % GROUP] = F::Sum::of(value);
        }
        Ok(Self { window, components: components.to_vec(), on_device: Buffer::from_slice(device, shape, &grouped)? })
    }

    /// The window that the components span.
    pub fn window(&self) -> Window {
        self.window
    }

    /// `[component, sample]`.
    pub fn components(&self) -> &[f64] {
        &self.components
    }

    /// Projects each spike's waveform on each channel of its neighbourhood: `[spike, component, neighbour]`.
    ///
    /// Past either end of the trace the edge sample repeats. A padded neighbour gives 0, as does a spike whose sample
    /// or channel the traces lack. Fails if the arguments are not of one device and probe.
    pub fn transform(&self, traces: &Buffer<F, 2>, spikes: &Spikes, near: &Neighbourhoods) -> Result<Buffer<F, 3>> {
        near.check(traces.device(), traces.shape()[0])?;
        self.project(traces, spikes, near.table())
    }

    /// `table` is `[channel, neighbour]`, and holds only channels of the traces and padding.
    fn project(&self, traces: &Buffer<F, 2>, spikes: &Spikes, table: &Buffer<u32, 2>) -> Result<Buffer<F, 3>> {
        let (device, components) = (traces.device(), self.components.len() / self.window.samples());
        self.on_device.check("basis", device, self.on_device.shape())?;
        let shape = [spikes.check(device)?, components, table.shape()[1]];
        if traces.is_empty() {
            return Buffer::zeros(device, shape);
        }
        let mut features = Buffer::empty(device, shape)?;
        match interop::queue(device) {
            None => host::project(traces, spikes, table, self, &mut features)?,
            Some(queue) => kernel::project(queue, traces, spikes, table, self, &mut features)?,
        }
        Ok(features)
    }
}
