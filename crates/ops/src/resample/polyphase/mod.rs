//! A change of rate by a ratio of whole numbers.

use std::f64::consts::PI;

use spikecube_core::{Buffer, Device, Real, Result, ensure};

use crate::filter::{
    Edge,
    bank::{Bank, MOST_TAPS, Taps, check_taps},
    fir::summing_to_one,
};

/// The largest term of a ratio in its lowest terms.
const MOST_TERM: usize = 1 << 16;
/// The zero crossings on each side of SciPy's low-pass.
const CROSSINGS: usize = 10;
/// The most by which a rate falls in one step.
pub(super) const MOST_FALL: usize = MOST_TAPS / (2 * CROSSINGS);
const KAISER_BETA: f64 = 5.0;

/// Resampling to `up / down` times the rate: SciPy's `resample_poly`. Prepared once, applied from any thread.
///
/// `n` samples become `⌈n · up / down⌉`, and the first keeps its time. Past the ends lie zeros, unless
/// [`Resampler::with_edge`] says otherwise. A NaN spoils the outputs whose taps cover it, and may spoil those up to
/// `2 * down` samples of input further away.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::{filter::Edge, resample::Resampler};
///
/// let device = Device::host();
/// let ramp: Vec<f32> = (0..120).map(|at| at as f32).collect();
/// let to_25_khz = Resampler::new(&device, 25_000, 30_000)?.with_edge(Edge::Odd);
/// let resampled = to_25_khz.apply(&Buffer::from_slice(&device, [1, 120], &ramp)?)?;
/// assert_eq!(resampled.shape(), [1, 100]);
/// assert!((resampled.to_vec()?[50] - 60.0).abs() < 0.1);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Resampler<F: Real> {
    bank: Bank<F>,
    ratio: (usize, usize),
    /// How far the taps reach, in samples of input.
    reach: usize,
    edge: Edge,
}

impl<F: Real> Resampler<F> {
    /// Prepares SciPy's default low-pass: `20 · max(up, down) + 1` taps under a Kaiser window of β = 5.
    ///
    /// Fails unless, in lowest terms, `up` and `down` are from 1 to 65,536 and `down / up` is at most 2,500.
    pub fn new(device: &Device, up: usize, down: usize) -> Result<Self> {
        let (up, down) = lowest_terms(up, down)?;
        let kaiser = |across: f64| bessel_i0(KAISER_BETA * (1.0 - across * across).sqrt());
        Self::from_taps(device, up, down, &low_pass(up.max(down), kaiser))
    }

    /// Takes the low-pass, at `up` times the input's rate with the ratio in lowest terms: SciPy's `window=taps`. Its
    /// centre is tap `(len − 1) / 2`, and it is multiplied by `up`.
    ///
    /// Fails as [`Resampler::new`] does, or unless there are 1 to `50_001 * up` taps, all finite.
    pub fn from_taps(device: &Device, up: usize, down: usize, taps: &[f64]) -> Result<Self> {
        let (up, down) = lowest_terms(up, down)?;
        check_taps(taps, MOST_TAPS.saturating_mul(up))?;
        let centre = (taps.len() - 1) / 2;
        let phase = |phase: usize| {
            // Sample `i` of the input meets tap `peak − i * up`.
            let peak = phase * down + centre;
            let weights: Vec<_> = taps.iter().skip(peak % up).step_by(up).rev().map(|tap| tap * up as f64).collect();
            Taps { first: (peak / up + 1) as isize - weights.len() as isize, weights }
        };
        let bank = Bank::shared(device, (0..up).map(phase).collect(), down)?;
        Ok(Self { bank, ratio: (up, down), reach: (taps.len() / 2).div_ceil(up), edge: Edge::Zero })
    }

    /// The same resampler with another rule for what lies past the ends: SciPy's `padtype`.
    #[must_use]
    pub fn with_edge(self, edge: Edge) -> Self {
        Self { edge, ..self }
    }

    /// `up` and `down` in lowest terms.
    pub fn ratio(&self) -> (usize, usize) {
        self.ratio
    }

    /// The samples of input that a chunk needs on each side to give the result of one long run, bit for bit.
    ///
    /// It is a multiple of `down` in lowest terms, as the start of each chunk must be.
    pub fn margin(&self) -> usize {
        self.reach.next_multiple_of(self.ratio.1)
    }

    /// Resamples each channel of `[channel, sample]` traces.
    ///
    /// Fails if they are on another device or too short for the [`Edge`], or if the result is too large for the device.
    pub fn apply(&self, traces: &Buffer<F, 2>) -> Result<Buffer<F, 2>> {
        self.bank.apply(traces, self.edge, self.reach)
    }
}

fn lowest_terms(up: usize, down: usize) -> Result<(usize, usize)> {
    ensure!(up > 0 && down > 0, "the ratio is {up}/{down}: up and down must be from 1 to {MOST_TERM}");
    let (mut divisor, mut rest) = (up, down);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    let (up, down) = (up / divisor, down / divisor);
    ensure!(
        up.max(down) <= MOST_TERM,
        "the ratio is {up}/{down} in lowest terms: up and down must be from 1 to {MOST_TERM}, so take a ratio near it"
    );
    ensure!(
        down <= MOST_FALL * up,
        "the ratio is {up}/{down}: one step lowers the rate by a factor of at most {MOST_FALL}, so take two"
    );
    Ok((up, down))
}

/// SciPy's `firwin` with a cutoff at `1 / factor` of Nyquist, under a `window` over −1 to 1. A factor of 1 passes all.
pub(super) fn low_pass(factor: usize, window: impl Fn(f64) -> f64) -> Vec<f64> {
    let half = if factor == 1 { 0 } else { (CROSSINGS * factor) as i32 };
    let tap = |k: i32| {
        let angle = PI * f64::from(k) / factor as f64;
        if k == 0 { window(0.0) } else { angle.sin() / angle * window(f64::from(k) / f64::from(half)) }
    };
    summing_to_one((-half..=half).map(tap).collect())
}

/// The modified Bessel function of order 0, by its series, which is exact in `f64` up to [`KAISER_BETA`].
fn bessel_i0(x: f64) -> f64 {
    (1..=20).rev().fold(1.0, |rest, k| 1.0 + rest * (x / f64::from(2 * k)).powi(2))
}
