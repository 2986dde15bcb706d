//! Analogue low-pass prototypes with a cutoff of 1 rad/s, and their passage to a digital filter.

use std::f64::consts::PI;

use num_complex::Complex64;

use super::Band;

/// A prototype: all its zeros are at infinity.
pub(super) struct Prototype {
    poles: Vec<Complex64>,
    dc_gain: f64,
}

/// Points spread evenly over the left half of the unit circle, in exact conjugate pairs.
fn half_circle(order: usize) -> impl Iterator<Item = Complex64> {
    (0..order).map(move |k| -Complex64::cis(PI * (2.0 * k as f64 + 1.0 - order as f64) / (2.0 * order as f64)))
}

impl Prototype {
    pub(super) fn butterworth(order: usize) -> Self {
        Self { poles: half_circle(order).collect(), dc_gain: 1.0 }
    }

    pub(super) fn chebyshev1(order: usize, ripple_db: f64) -> Self {
        let ripple = (ripple_db / 10.0 * std::f64::consts::LN_10).exp_m1().sqrt();
        let spread = ripple.recip().asinh() / order as f64;
        let poles = half_circle(order).map(|p| Complex64::new(p.re * spread.sinh(), p.im * spread.cosh())).collect();
        Self { poles, dc_gain: if order.is_multiple_of(2) { ripple.hypot(1.0).recip() } else { 1.0 } }
    }

    /// The roots of the reverse Bessel polynomial, by Weierstrass's iteration, scaled so that their product is ±1.
    pub(super) fn bessel(order: usize) -> Self {
        // From the highest power down.
        let mut terms = vec![1.0];
        for k in 1..=order {
            terms.push(terms[k - 1] * ((order + k) * (order + 1 - k)) as f64 / (2 * k) as f64);
        }
        let scale = terms[order].powf(1.0 / order as f64);
        let mut roots: Vec<_> = half_circle(order).map(|p| p * scale).collect();
        for _ in 0..200 {
            for k in 0..order {
                let root = roots[k];
                let value = terms.iter().fold(Complex64::ZERO, |sum, term| sum * root + term);
                let others: Complex64 = (0..order).filter(|&j| j != k).map(|j| root - roots[j]).product();
                roots[k] -= value / others;
            }
        }
        roots.sort_by(|a, b| a.im.total_cmp(&b.im));
        let poles = (0..order).map(|k| (roots[k] + roots[order - 1 - k].conj()) / (2.0 * scale)).collect();
        Self { poles, dc_gain: 1.0 }
    }

    /// The sections for `band`, by the bilinear transform with its edges warped ahead. The most resonant comes last.
    pub(super) fn sections(&self, band: Band, sample_rate: f64) -> Vec<[f64; 6]> {
        let warp = |frequency: f64| (PI * frequency / sample_rate).tan();
        let bilinear = |s: Complex64| (1.0 + s) / (1.0 - s);
        let (dc, nyquist) = (Complex64::ONE, -Complex64::ONE);
        let (low, high) = band.edges();
        let (width, centre) = (warp(high) - warp(low), (warp(low) * warp(high)).sqrt());
        let middle = bilinear(Complex64::I * centre);

        // Each group is the analogue poles of one section: a conjugate pair, two real ones, or one.
        let mut groups: Vec<Vec<Complex64>> = Vec::new();
        for &pole in self.poles.iter().filter(|pole| pole.im >= 0.0) {
            let split = |half: Complex64| [1.0, -1.0].map(|sign| half + sign * (half * half - centre * centre).sqrt());
            let images = match band {
                Band::LowPass(_) => vec![pole * centre],
                Band::HighPass(_) => vec![centre / pole],
                Band::BandPass(..) => split(pole * width / 2.0).to_vec(),
                Band::BandStop(..) => split(width / 2.0 / pole).to_vec(),
            };
            if pole.im == 0.0 {
                groups.push(images);
            } else {
                groups.extend(images.into_iter().map(|image| vec![image, image.conj()]));
            }
        }
        groups.iter_mut().flatten().for_each(|pole| *pole = bilinear(*pole));
        let radius = |group: &[Complex64]| group.iter().map(|pole| pole.norm()).fold(0.0, f64::max);
        groups.sort_by(|a, b| radius(b).total_cmp(&radius(a)));

        // A band-pass has as many zeros at 0 Hz as at Nyquist: each pole takes the nearer while it lasts.
        let mut spare = [self.poles.len(); 2];
        let mut zero_for = |index: usize, pole: Complex64| match band {
            Band::LowPass(_) => nyquist,
            Band::HighPass(_) => dc,
            Band::BandStop(..) => [middle, middle.conj()][index],
            Band::BandPass(..) => {
                let side = usize::from(spare[0] == 0 || pole.re < 0.0 && spare[1] > 0);
                spare[side] -= 1;
                [dc, nyquist][side]
            }
        };
        let passed = match band {
            Band::LowPass(_) | Band::BandStop(..) => dc,
            Band::HighPass(_) => nyquist,
            Band::BandPass(..) => middle,
        };
        let mut sections = Vec::new();
        for poles in &groups {
            let zeros: Vec<_> = poles.iter().enumerate().map(|(index, &pole)| zero_for(index, pole)).collect();
            let gain: f64 = poles.iter().zip(&zeros).map(|(p, z)| (passed - p).norm() / (passed - z).norm()).product();
            let gain = if sections.is_empty() { gain * self.dc_gain } else { gain };
            let ([b1, b2], [a1, a2]) = (expand(&zeros), expand(poles));
            sections.push([gain, gain * b1, gain * b2, 1.0, a1, a2]);
        }
        sections.reverse();
        sections
    }
}

/// The coefficients after the first of the monic polynomial with one or two `roots`.
fn expand(roots: &[Complex64]) -> [f64; 2] {
    let second = roots.get(1).copied().unwrap_or_default();
    [-(roots[0] + second).re, (roots[0] * second).re]
}
