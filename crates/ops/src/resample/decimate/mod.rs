//! Lowering the rate by a whole factor.

use std::f64::consts::PI;

use spikecube_core::{Buffer, Device, Real, Result, ensure};

use super::{
    Resampler,
    polyphase::{MOST_FALL, low_pass},
};
use crate::filter::{Band, Sos, ZeroPhase};

/// A zero-phase low-pass, then every `factor`th sample from the first on: SciPy's `decimate`.
///
/// Edges and NaN are as in [`ZeroPhase`] or [`Resampler`], whichever does the filtering.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::resample::Decimator;
///
/// let device = Device::host();
/// // A hum at Nyquist, which would alias to an offset.
/// let hum: Vec<f32> = (0..1200).map(|at| [1.0, -1.0][at % 2]).collect();
/// let slow = Decimator::iir(&device, 4)?.apply(&Buffer::from_slice(&device, [1, 1200], &hum)?)?.to_vec()?;
/// assert!(slow.len() == 300 && slow[150].abs() < 1e-5);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Decimator<F: Real> {
    recursive: Option<ZeroPhase<F>>,
    resampler: Resampler<F>,
}

fn check_factor(factor: usize) -> Result<()> {
    ensure!((1..=MOST_FALL).contains(&factor), "the factor is {factor}: it must be from 1 to {MOST_FALL}");
    Ok(())
}

impl<F: Real> Decimator<F> {
    /// SciPy's default: a Chebyshev I filter of order 8, with 0.05 dB of ripple up to 0.8 of the new Nyquist frequency.
    ///
    /// Fails unless `factor` is from 1 to 2,500.
    pub fn iir(device: &Device, factor: usize) -> Result<Self> {
        check_factor(factor)?;
        let sos = Sos::chebyshev1(8, 0.05, Band::LowPass(0.8 / factor as f64), 2.0)?;
        let resampler = Resampler::from_taps(device, 1, factor, &[1.0])?;
        Ok(Self { recursive: Some(ZeroPhase::new(device, &sos)?), resampler })
    }

    /// SciPy's `ftype="fir"`: `20 * factor + 1` taps under a Hamming window. Fails as [`Decimator::iir`] does.
    pub fn fir(device: &Device, factor: usize) -> Result<Self> {
        check_factor(factor)?;
        let taps = low_pass(factor, |across| 0.54 + 0.46 * (PI * across).cos());
        Ok(Self { recursive: None, resampler: Resampler::from_taps(device, 1, factor, &taps)? })
    }

    /// The samples of input that a chunk needs on each side to give the result of one long run.
    ///
    /// It is a multiple of the factor, as the start of each chunk must be.
    pub fn margin(&self) -> usize {
        let recursive = self.recursive.as_ref().map_or(0, ZeroPhase::margin);
        recursive.next_multiple_of(self.resampler.ratio().1) + self.resampler.margin()
    }

    /// Decimates each channel of `[channel, sample]` traces.
    ///
    /// Fails if they are on another device or, for the recursive filter, no longer than its padding of 27 samples.
    pub fn apply(&self, traces: &Buffer<F, 2>) -> Result<Buffer<F, 2>> {
        let smooth = self.recursive.as_ref().map(|filter| filter.apply(traces)).transpose()?;
        self.resampler.apply(smooth.as_ref().unwrap_or(traces))
    }
}
