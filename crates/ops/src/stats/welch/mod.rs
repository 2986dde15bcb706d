//! Power spectra by Welch's method.
//!
//! Two segments of a channel go through one complex transform, as its real and imaginary parts. The sum of their powers
//! at a frequency is then half that of the transform's at the frequency and at its negative.

mod host;
mod kernel;
mod options;
mod plan;

pub use options::{Detrend, Scaling, Taper, WelchOptions};
use plan::Plan;
use spikecube_core::{Buffer, Device, Real, Result, ensure, interop};

/// The mean periodogram of overlapping segments of each channel, as SciPy's `welch`.
///
/// The transform is fastest at lengths with small prime factors, such as 1,024 or 30,000.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::stats::{Scaling, Welch, WelchOptions};
///
/// // A tone of 250 Hz, whose mean square is 2.
/// let device = Device::host();
/// let traces = Buffer::from_slice(&device, [1, 1000], &[2.0f32, 0.0, -2.0, 0.0].repeat(250))?;
/// let mut options = WelchOptions::new(1000.0);
/// options.scaling = Scaling::Spectrum;
/// let welch = Welch::new(&device, &options)?;
/// let powers = welch.apply(&traces)?.to_vec()?;
/// assert!(welch.frequencies()[64] == 250.0 && (powers[64] - 2.0).abs() < 1e-5);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Welch<F: Real> {
    plan: Plan,
    /// The plan's taper and twiddles, on the device.
    taper: Buffer<F::Sum, 1>,
    twiddles: Buffer<F::Sum, 1>,
}

impl<F: Real> Welch<F> {
    /// Prepares the taper and the transform. Fails if an option is out of range.
    pub fn new(device: &Device, options: &WelchOptions) -> Result<Self> {
        let plan = Plan::new(options)?;
        let upload = |values: &[f64]| {
            let rounded: Vec<_> = values.iter().map(|&value| F::Sum::of(value)).collect();
            Buffer::from_slice(device, [values.len()], &rounded)
        };
        Ok(Self { taper: upload(&plan.taper)?, twiddles: upload(plan.twiddles.as_flattened())?, plan })
    }

    /// The frequency of each column of a spectrum, in Hz: from 0 to at most half the sample rate.
    pub fn frequencies(&self) -> Vec<f64> {
        let plan = &self.plan;
        (0..plan.bins()).map(|bin| bin as f64 * plan.sample_rate / plan.length() as f64).collect()
    }

    /// The one-sided spectra, `[channel, frequency]`. Samples past the last whole segment are left out.
    ///
    /// Fails if `traces` are on another device, or shorter than a segment.
    pub fn apply(&self, traces: &Buffer<F, 2>) -> Result<Buffer<F::Sum, 2>> {
        let device = traces.device();
        let [channels, samples] = traces.shape();
        let segment = self.plan.segment();
        traces.check("traces", self.taper.device(), [channels, samples])?;
        ensure!(
            samples >= segment,
            "the traces have {samples} samples, too few for a segment of {segment}: shorten it"
        );
        match interop::queue(device) {
            _ if channels == 0 => Buffer::empty(device, [0, self.plan.bins()]),
            None => {
                let values = traces.as_host()?;
                let read = |first: usize, segment: &mut [f64]| {
                    segment.iter_mut().zip(&values[first..]).for_each(|(to, from)| *to = from.as_f64());
                };
                let powers: Vec<_> =
                    host::spectra(&self.plan, traces.shape(), &read).into_iter().map(F::Sum::of).collect();
                Buffer::from_slice(device, [channels, self.plan.bins()], &powers)
            }
            Some(queue) => kernel::spectra(queue, self, traces),
        }
    }
}
