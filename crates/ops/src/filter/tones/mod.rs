//! Subtracting tones whose size and phase change slowly, or in steps.

mod host;
mod kernel;

use std::f64::consts::TAU;

use spikecube_core::{Buffer, Device, Real, Result, ensure, interop};

/// It bounds the loop of a kernel's unit.
const MOST_STEP: usize = 16_384;

/// Fits a sinusoid of each of some frequencies to each channel, and subtracts it, in place.
///
/// A tone's complex amplitude is measured at every `step`th sample, under a triangular window that reaches to the next on
/// either side. Each is then replaced by the median of the nearest three, in its real and its imaginary part, and the
/// amplitude is linear between them. Unlike a notch, this does not ring after a spike, and follows a tone that is switched
/// on or off within a step. Tones are subtracted one after another, in the order given.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::filter::ToneFilter;
///
/// let device = Device::host();
/// let tone: Vec<f32> = (0..3_000).map(|at| 40.0 * (at as f32 * std::f32::consts::TAU / 30.0).sin()).collect();
/// let mut traces = Buffer::from_slice(&device, [1, 3_000], &tone)?;
/// ToneFilter::new(&device, &[1_000.0], 30_000.0, 600)?.apply(&mut traces)?;
/// assert!(traces.to_vec()?.iter().all(|left| left.abs() < 0.1));
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct ToneFilter<F: Real> {
    step: usize,
    /// For each tone, `[lag, 2]`: its cosine and sine from 0 to two steps.
    phasors: Vec<Buffer<F::Sum, 2>>,
}

impl<F: Real> ToneFilter<F> {
    /// A step should hold many periods of each tone, and is from 1 to 16,384 samples.
    ///
    /// Fails on another step, and on a frequency that is not between 0 and half the rate.
    pub fn new(device: &Device, frequencies_hz: &[f64], sample_rate: f64, step: usize) -> Result<Self> {
        ensure!((1..=MOST_STEP).contains(&step), "a step of {step} samples: use 1 to {MOST_STEP}");
        let phasor = |&hz: &f64| {
            ensure!(
                0.0 < hz && hz < sample_rate / 2.0,
                "a tone of {hz} Hz: use 0 to half the rate of {sample_rate} Hz"
            );
            let angles = (0..=2 * step).map(|lag| TAU * hz * lag as f64 / sample_rate);
            let values: Vec<F::Sum> = angles.flat_map(|angle| [angle.cos(), angle.sin()]).map(F::Sum::of).collect();
            Buffer::from_slice(device, [2 * step + 1, 2], &values)
        };
        Ok(Self { step, phasors: frequencies_hz.iter().map(phasor).collect::<Result<_>>()? })
    }

    /// Subtracts the tones from `[channel, sample]` traces. Those of no more than two steps are left as they are.
    ///
    /// A NaN spoils its channel within three steps. Fails on traces of another device.
    pub fn apply(&self, traces: &mut Buffer<F, 2>) -> Result<()> {
        let device = traces.device().clone();
        let samples = traces.shape()[1];
        for phasor in &self.phasors {
            phasor.check("tone filter", &device, phasor.shape())?;
            match interop::queue(&device) {
                _ if traces.is_empty() || samples <= 2 * self.step => {}
                None => host::subtract(traces.as_host_mut()?, samples, phasor.as_host()?.as_chunks().0),
                Some(queue) => kernel::subtract(queue, traces, phasor, self.step)?,
            }
        }
        Ok(())
    }
}
