//! Recursive filters as second-order sections.

mod prototype;

use std::f64::consts::PI;

use num_complex::Complex64;
use prototype::Prototype;
use spikecube_core::{Result, ensure};

const MOST_ORDER: usize = 32;
/// Past this, the roots of a Bessel polynomial lose more than half their digits in `f64`.
const MOST_BESSEL_ORDER: usize = 16;
const MOST_SECTIONS: usize = 64;
/// An impulse response whose slowest pole takes longer than this to fade is bounded from that pole, and not run.
const LONGEST_RUN: f64 = 500_000.0;

/// The frequencies that a filter passes or stops, in the unit of the sample rate.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Band {
    /// Passes those below the cutoff.
    LowPass(f64),
    /// Passes those above the cutoff.
    HighPass(f64),
    /// Passes those between a low and a high cutoff.
    BandPass(f64, f64),
    /// Stops those between a low and a high cutoff.
    BandStop(f64, f64),
}

impl Band {
    fn edges(self) -> (f64, f64) {
        match self {
            Self::LowPass(cutoff) | Self::HighPass(cutoff) => (cutoff, cutoff),
            Self::BandPass(low, high) | Self::BandStop(low, high) => (low, high),
        }
    }

    pub(crate) fn check(self, sample_rate: f64) -> Result<()> {
        ensure!(sample_rate > 0.0 && sample_rate.is_finite(), "the sample rate is {sample_rate}: it must be above 0");
        let ((low, high), nyquist) = (self.edges(), sample_rate / 2.0);
        for cutoff in [low, high] {
            ensure!(
                cutoff > 0.0 && cutoff < nyquist,
                "a cutoff of {cutoff} Hz is out of range: it must be above 0 and below {nyquist} Hz, \
                 half the sample rate (Nyquist)"
            );
        }
        ensure!(
            low < high || matches!(self, Self::LowPass(_) | Self::HighPass(_)),
            "the band from {low} to {high} Hz is empty: the first cutoff must be below the second"
        );
        Ok(())
    }
}

/// A stable recursive filter: a cascade of 1 to 64 second-order sections.
///
/// The designs have the transfer functions of SciPy's, though their sections may be ordered and scaled otherwise. Each
/// fails unless its cutoffs are in order, above 0 and below half the sample rate. [`ZeroPhase`](super::ZeroPhase) and
/// [`Causal`](super::Causal) apply it.
///
/// ```
/// use spikecube_ops::filter::{Band, Sos};
///
/// let band = Sos::butterworth(3, Band::BandPass(300.0, 6000.0), 30_000.0)?;
/// assert!((band.gain(300.0, 30_000.0) - 0.5f64.sqrt()).abs() < 1e-9);
/// let without_hum = band.then(&Sos::notch(1000.0, 30.0, 30_000.0)?)?;
/// assert!(without_hum.gain(1000.0, 30_000.0) < 1e-9);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Sos {
    sections: Vec<[f64; 6]>,
}

impl Sos {
    /// SciPy's `butter`, of order 1 to 32. A band has that order at each cutoff.
    pub fn butterworth(order: usize, band: Band, sample_rate: f64) -> Result<Self> {
        Self::design(order, MOST_ORDER, band, sample_rate, Prototype::butterworth)
    }

    /// SciPy's `cheby1`, of order 1 to 32, whose passband ripples by `ripple_db`: above 0 and at most 40.
    pub fn chebyshev1(order: usize, ripple_db: f64, band: Band, sample_rate: f64) -> Result<Self> {
        ensure!(
            ripple_db > 0.0 && ripple_db <= 40.0,
            "the ripple is {ripple_db} dB: it must be above 0 and at most 40"
        );
        Self::design(order, MOST_ORDER, band, sample_rate, |order| Prototype::chebyshev1(order, ripple_db))
    }

    /// SciPy's `bessel` with its default `norm="phase"`, of order 1 to 16.
    pub fn bessel(order: usize, band: Band, sample_rate: f64) -> Result<Self> {
        Self::design(order, MOST_BESSEL_ORDER, band, sample_rate, Prototype::bessel)
    }

    /// SciPy's `iirnotch`. Its width at −3 dB, `frequency / quality`, must be below half the sample rate too.
    pub fn notch(frequency: f64, quality: f64, sample_rate: f64) -> Result<Self> {
        Band::LowPass(frequency).check(sample_rate)?;
        let least = 2.0 * frequency / sample_rate;
        ensure!(quality > least && quality.is_finite(), "the notch's quality is {quality}: it must be above {least}");
        let gain = 1.0 / (1.0 + (PI * frequency / quality / sample_rate).tan());
        let middle = -2.0 * gain * (2.0 * PI * frequency / sample_rate).cos();
        Self::from_sections(&[[gain, middle, gain, 1.0, middle, 2.0 * gain - 1.0]])
    }

    /// Takes rows `[b0, b1, b2, a0, a1, a2]`, as SciPy's `output="sos"` gives.
    ///
    /// Fails unless there are 1 to 64, all finite, with every pole inside the unit circle.
    pub fn from_sections(sections: &[[f64; 6]]) -> Result<Self> {
        let count = sections.len();
        ensure!(
            (1..=MOST_SECTIONS).contains(&count),
            "a filter has {count} sections: 1 to {MOST_SECTIONS} are allowed"
        );
        let scaled: Vec<_> = sections.iter().map(|row| row.map(|term| term / row[3])).collect();
        for (index, row @ &[.., a1, a2]) in scaled.iter().enumerate() {
            let given = sections[index];
            ensure!(
                row.iter().all(|term| term.is_finite()),
                "section {index}, {given:?}, must be finite with a0 not 0"
            );
            ensure!(
                a2 < 1.0 && a1.abs() < 1.0 + a2,
                "section {index}, {given:?}, is not stable: its poles must lie inside the unit circle \
                 (in a design, move the cutoff away from 0 and from half the sample rate)"
            );
        }
        Ok(Self { sections: scaled })
    }

    fn design(order: usize, most: usize, band: Band, rate: f64, of: impl Fn(usize) -> Prototype) -> Result<Self> {
        ensure!((1..=most).contains(&order), "the filter's order is {order}: it must be from 1 to {most}");
        band.check(rate)?;
        Self::from_sections(&of(order).sections(band, rate))
    }

    /// This filter followed by `next`. Fails if they have more than 64 sections together.
    pub fn then(&self, next: &Self) -> Result<Self> {
        Self::from_sections(&[self.sections(), next.sections()].concat())
    }

    /// The rows `[b0, b1, b2, 1, a1, a2]`.
    pub fn sections(&self) -> &[[f64; 6]] {
        &self.sections
    }

    /// The factor by which one pass scales a sine of `frequency`.
    pub fn gain(&self, frequency: f64, sample_rate: f64) -> f64 {
        self.sections.iter().map(|section| section_gain(section, 2.0 * PI * frequency / sample_rate)).product()
    }

    /// The samples after which the rest of the impulse response, summed in absolute value, is at most `tolerance` of
    /// the whole: the margin that makes a chunk's error about that share of the signal's range.
    ///
    /// Past a few hundred thousand samples it is a generous bound. `tolerance` is taken to be from 1e-20 to 0.5.
    pub fn settling(&self, tolerance: f64) -> usize {
        let tolerance = if tolerance.is_nan() { 0.0 } else { tolerance }.clamp(1e-20, 0.5);
        let fading = |section: &[f64; 6], to: f64| to.ln() / pole_radius(section).ln().min(-1e-18);
        let slowest = self.sections.iter().map(|section| fading(section, tolerance)).fold(0.0, f64::max);
        // Where poles repeat, each further section delays the response by a few of its time constants.
        let bound = 2.0 * slowest + self.sections.iter().map(|section| 2.0 + fading(section, 0.05)).sum::<f64>();
        if slowest > LONGEST_RUN || bound > 8.0 * LONGEST_RUN {
            return bound.min(f64::from(u32::MAX / 2)) as usize;
        }
        let mut response = vec![0.0; bound as usize + 1];
        response[0] = 1.0;
        for &[b0, b1, b2, _, a1, a2] in &self.sections {
            let (mut near, mut far) = (0.0, 0.0);
            for value in &mut response {
                let output: f64 = b0 * *value + near;
                // Subnormal numbers are slow.
                let output = if output.abs() < 1e-280 { 0.0 } else { output };
                (near, far, *value) = (b1 * *value + far - a1 * output, b2 * *value - a2 * output, output);
            }
        }
        let mut allowed = tolerance * response.iter().map(|value| value.abs()).sum::<f64>();
        let exceeds = |value: &f64| {
            allowed -= value.abs();
            allowed < 0.0
        };
        response.iter().rposition(exceeds).unwrap_or(0)
    }
}

/// The gain of one section at `angle` radians per sample.
pub(super) fn section_gain(&[b0, b1, b2, _, a1, a2]: &[f64; 6], angle: f64) -> f64 {
    let z = Complex64::cis(angle);
    (((b0 * z + b1) * z + b2) / ((z + a1) * z + a2)).norm()
}

/// The larger distance of a section's poles from 0.
pub(super) fn pole_radius(&[.., a1, a2]: &[f64; 6]) -> f64 {
    let discriminant = a1 * a1 / 4.0 - a2;
    if discriminant < 0.0 { a2.sqrt() } else { a1.abs() / 2.0 + discriminant.sqrt() }
}

/// The gain of one section at 0 Hz, with its sign.
pub(super) fn dc_gain(&[b0, b1, b2, _, a1, a2]: &[f64; 6]) -> f64 {
    (b0 + b1 + b2) / (1.0 + a1 + a2)
}
