//! From options to the tables of a spectrum.

use std::f64::consts::TAU;

use spikecube_core::{Result, ensure};

use super::{Detrend, Scaling, Taper, WelchOptions};

/// These bound the loops of a kernel's unit, and the memory of a host's thread.
const MOST_LENGTH: usize = 1 << 18;
const MOST_RADIX: usize = 4096;

#[derive(Debug)]
pub(super) struct Plan {
    pub sample_rate: f64,
    /// The samples from the start of one segment to that of the next.
    pub step: usize,
    /// Scaled so that a transform's square is in the unit of the result.
    pub taper: Vec<f64>,
    /// The powers of `exp(-2πi / length)`, each as its real and imaginary part.
    pub twiddles: Vec<[f64; 2]>,
    /// The factors of the length: fours, then primes.
    pub radices: Vec<usize>,
    /// What turns the sum of a segment into the level to subtract, and its first moment about the middle into the slope.
    pub level_weight: f64,
    pub slope_weight: f64,
}

impl Plan {
    pub fn new(options: &WelchOptions) -> Result<Self> {
        let WelchOptions { sample_rate, segment, detrend, .. } = *options;
        let overlap = options.overlap.unwrap_or(segment / 2);
        let length = options.fft_length.unwrap_or(segment);
        ensure!(
            sample_rate > 0.0 && sample_rate.is_finite(),
            "sample_rate is {sample_rate}: use a finite number above 0"
        );
        ensure!((1..=MOST_LENGTH).contains(&segment), "segment is {segment}: use from 1 to {MOST_LENGTH} samples");
        ensure!(overlap < segment, "overlap is {overlap}: use less than the segment, {segment}");
        ensure!(
            (segment..=MOST_LENGTH).contains(&length),
            "fft_length is {length}: use from the segment, {segment}, to {MOST_LENGTH}"
        );
        let twiddle = |power: usize| {
            let angle = TAU * power as f64 / length as f64;
            [angle.cos(), -angle.sin()]
        };
        let count = segment as f64;
        Ok(Self {
            sample_rate,
            step: segment - overlap,
            taper: scaled_taper(options)?,
            twiddles: (0..length).map(twiddle).collect(),
            radices: radices(length)?,
            level_weight: if detrend == Detrend::None { 0.0 } else { count.recip() },
            slope_weight: if detrend == Detrend::Linear && segment > 1 { 12.0 / (count.powi(3) - count) } else { 0.0 },
        })
    }

    pub fn segment(&self) -> usize {
        self.taper.len()
    }

    /// The length of the transform.
    pub fn length(&self) -> usize {
        self.twiddles.len()
    }

    /// The frequencies that are not negative.
    pub fn bins(&self) -> usize {
        self.length() / 2 + 1
    }

    /// The whole segments in `samples`, which hold at least one.
    pub fn segments(&self, samples: usize) -> usize {
        (samples - self.segment()) / self.step + 1
    }
}

fn scaled_taper(options: &WelchOptions) -> Result<Vec<f64>> {
    let segment = options.segment;
    let raised_cosine =
        |mean: f64| (0..segment).map(move |at| mean - (1.0 - mean) * (TAU * at as f64 / segment as f64).cos());
    let weights: Vec<f64> = match &options.taper {
        Taper::Custom(weights) => weights.clone(),
        Taper::Hann if segment > 1 => raised_cosine(0.5).collect(),
        Taper::Hamming => raised_cosine(0.54).collect(),
        Taper::Hann | Taper::Boxcar => vec![1.0; segment],
    };
    ensure!(
        weights.len() == segment,
        "the taper has {} weights: give one for each of {segment} samples",
        weights.len()
    );
    let gain = match options.scaling {
        Scaling::Density => (options.sample_rate * weights.iter().map(|weight| weight * weight).sum::<f64>()).sqrt(),
        Scaling::Spectrum => weights.iter().sum(),
    };
    ensure!(gain.is_normal(), "the taper has a gain of {gain}: give finite weights that do not add up to 0");
    Ok(weights.iter().map(|weight| weight / gain).collect())
}

fn radices(length: usize) -> Result<Vec<usize>> {
    let mut radices = Vec::new();
    let mut rest = length;
    for radix in [4].into_iter().chain(2..=MOST_RADIX) {
        while rest.is_multiple_of(radix) {
            radices.push(radix);
            rest /= radix;
        }
    }
    ensure!(
        rest == 1,
        "a transform of {length} samples is too slow, as {rest} is a prime above {MOST_RADIX}: set fft_length to {}",
        length.next_power_of_two()
    );
    Ok(radices)
}
