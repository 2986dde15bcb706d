//! Metrics of a unit's spike times.

use std::{f64::consts::LN_2, ops::Range};

use spikecube_base::{Result, ensure};

use super::{check_finite, extremes, median_or_nan};
use crate::merge::{check_order, leading};

/// The share of foreign spikes in a heavily contaminated train: with more, it is no longer mainly one neuron's.
const HEAVY_CONTAMINATION: f64 = 0.5;

/// A Poisson count whose expectation is below this is more often 0 than not.
const FEWEST_EXPECTED_VIOLATIONS: f64 = LN_2;

/// The spike times of one unit, with the stretch of the recording that was sorted.
#[derive(Debug, Clone, Copy)]
pub struct Train<'a> {
    pub(super) times: &'a [u64],
    start: u64,
    samples: u64,
    pub(super) sample_rate: f64,
}

/// Spikes that are too close together to come from one neuron.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Violations {
    /// The number of violations; 0 for a unit without spikes, where SpikeInterface gives −1.
    pub count: u64,
    /// The contamination that they imply.
    pub ratio: f64,
}

/// The spread over time of a unit's median depth, in µm.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Drift {
    /// The highest less the lowest.
    pub ptp: f64,
    /// The standard deviation.
    pub std: f64,
    /// The median absolute deviation, unscaled.
    pub mad: f64,
}

impl Drift {
    pub(super) const UNKNOWN: Self = Self { ptp: f64::NAN, std: f64::NAN, mad: f64::NAN };
}

impl<'a> Train<'a> {
    /// Fails on times that decrease or lie outside `span`, and on a rate that is not positive.
    pub fn new(times: &'a [u64], span: Range<u64>, sample_rate: f64) -> Result<Self> {
        ensure!(sample_rate > 0.0 && sample_rate.is_finite(), "the sample rate is {sample_rate}: it must be positive");
        check_order(times)?;
        for time in [times.first(), times.last()].into_iter().flatten() {
            ensure!(span.contains(time), "a spike at sample {time} lies outside the samples {span:?}: widen the span");
        }
        Ok(Self { times, start: span.start, samples: span.end.saturating_sub(span.start), sample_rate })
    }

    /// Spikes per second; NaN without spikes.
    pub fn firing_rate(&self) -> f64 {
        if self.times.is_empty() {
            f64::NAN
        } else {
            self.times.len() as f64 / (self.samples as f64 / self.sample_rate)
        }
    }

    /// Intervals between successive spikes that are below `threshold_ms`. The ratio is the rate of contaminating spikes
    /// over the unit's rate, and can pass 1 (Hill, Mehta and Kleinfeld, 2011).
    ///
    /// Fails on a threshold that is not positive.
    pub fn isi_violations(&self, threshold_ms: f64) -> Result<Violations> {
        self.censored_isi_violations(threshold_ms, 0.0)
    }

    /// [`Train::isi_violations`] of a train whose sorter cannot find a spike within `censored_ms` after another. The
    /// count is the same, and the ratio is taken over the rest of the threshold, as with SpikeInterface's `min_isi_ms`.
    ///
    /// Fails unless the censored period is from 0 to less than the threshold.
    pub fn censored_isi_violations(&self, threshold_ms: f64, censored_ms: f64) -> Result<Violations> {
        ensure!(threshold_ms > 0.0, "the ISI threshold is {threshold_ms} ms: it must be positive");
        ensure!(
            (0.0..threshold_ms).contains(&censored_ms),
            "the censored period is {censored_ms} ms: it must be from 0 to below the ISI threshold, {threshold_ms} ms"
        );
        // SpikeInterface subtracts seconds, whose rounding decides an interval of exactly the threshold.
        let (seconds, threshold) = (|time: u64| (time - self.start) as f64 / self.sample_rate, threshold_ms / 1e3);
        let count = self.times.windows(2).filter(|pair| seconds(pair[1]) - seconds(pair[0]) < threshold).count() as u64;
        let observable_s = 2.0 * self.times.len() as f64 * (threshold - censored_ms / 1e3);
        Ok(Violations { count, ratio: count as f64 / observable_s / self.firing_rate() })
    }

    /// Pairs of spikes, successive or not, at most `refractory_ms` apart. The ratio is the share of the unit's spikes
    /// that are contamination, at most 1 (Llobet, Wyngaard and Barbour, 2022); NaN for fewer than two spikes.
    /// `censored_ms` is the time after a spike in which the sorter cannot find another.
    ///
    /// Fails unless the censored period is from 0 to less than the refractory one.
    pub fn refractory_violations(&self, refractory_ms: f64, censored_ms: f64) -> Result<Violations> {
        check_periods(refractory_ms, censored_ms)?;
        let [refractory, censored] = [refractory_ms, censored_ms].map(|ms| self.nearest_samples(ms));
        let (mut earliest, mut count) = (0, 0);
        for (spike, &time) in self.times.iter().enumerate() {
            earliest += leading(&self.times[earliest..], |other| time.saturating_sub(other) > refractory as u64);
            count += (spike - earliest) as u64;
        }
        let spikes = self.times.len() as f64;
        let open = self.open_samples(censored);
        let pure = 1.0 - count as f64 * open / (spikes * spikes * (refractory - censored));
        let ratio = if spikes < 2.0 { f64::NAN } else { 1.0 - pure.clamp(0.0, f64::INFINITY).sqrt() };
        Ok(Violations { count, ratio })
    }

    /// Whether the train is so sparse that a lack of violations says nothing: were half of its spikes foreign, it would
    /// still most likely have no pair within `refractory_ms`. With 0.5 ms left uncensored, that is fewer than about
    /// 1,050 spikes in ten minutes, or 2,600 in an hour.
    ///
    /// Fails unless the censored period is from 0 to less than the refractory one.
    pub fn is_too_sparse(&self, refractory_ms: f64, censored_ms: f64) -> Result<bool> {
        check_periods(refractory_ms, censored_ms)?;
        let spikes = self.times.len() as f64;
        // Every pair can violate but those of two of the neuron's own spikes.
        let pairs = spikes * spikes / 2.0 * (1.0 - (1.0 - HEAVY_CONTAMINATION).powi(2));
        let chance = 2.0 * (refractory_ms - censored_ms) / 1e3 * self.sample_rate / self.samples as f64;
        Ok(spikes < 2.0 || pairs * chance < FEWEST_EXPECTED_VIOLATIONS)
    }

    /// The violations that were `seen` of a period, with a ratio of NaN if there are none and it [is too
    /// sparse](Train::is_too_sparse) for that to say anything. Fails as that does.
    pub fn if_telling(&self, seen: Violations, refractory_ms: f64, censored_ms: f64) -> Result<Violations> {
        let says_nothing = seen.count == 0 && self.is_too_sparse(refractory_ms, censored_ms)?;
        Ok(if says_nothing { Violations { ratio: f64::NAN, ..seen } } else { seen })
    }

    /// The share of whole bins of `bin_s` that hold a spike. NaN without spikes or a whole bin.
    ///
    /// Fails on a bin shorter than a sample.
    pub fn presence_ratio(&self, bin_s: f64) -> Result<f64> {
        let (width, bins) = self.bins(bin_s)?;
        if self.times.is_empty() || bins == 0 {
            return Ok(f64::NAN);
        }
        // The last bin includes its end, as in NumPy's histograms.
        let binned = &self.times[..self.times.partition_point(|&time| time - self.start <= bins * width)];
        let bin = |time: u64| ((time - self.start) / width).min(bins - 1);
        Ok(binned.chunk_by(|&a, &b| bin(a) == bin(b)).count() as f64 / bins as f64)
    }

    /// The spread of the median depth over whole intervals of `interval_s` that hold at least `min_spikes`. NaN for
    /// fewer than two intervals, or if more than half of them hold too few spikes.
    ///
    /// Fails on an interval shorter than a sample, and unless there is one finite depth for each spike.
    pub fn drift(&self, depths_um: &[f32], interval_s: f64, min_spikes: usize) -> Result<Drift> {
        self.check_per_spike("depths", depths_um)?;
        let (width, intervals) = self.bins(interval_s)?;
        let interval = |time: u64| (time - self.start) / width;
        let (mut medians, mut depths) = (Vec::new(), depths_um);
        for times in self.times.chunk_by(|&a, &b| interval(a) == interval(b)) {
            let inside;
            (inside, depths) = depths.split_at(times.len());
            if times.len() >= min_spikes && interval(times[0]) < intervals {
                medians.push(median_or_nan(inside.iter().map(|&depth| depth.into())));
            }
        }
        if intervals < 2 || 2 * (medians.len() as u64) < intervals {
            return Ok(Drift::UNKNOWN);
        }
        let (values, count) = (|| medians.iter().copied(), medians.len() as f64);
        let ([low, high], mean, middle) = (extremes(values()), values().sum::<f64>() / count, median_or_nan(values()));
        Ok(Drift {
            ptp: high - low,
            std: (values().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt(),
            mad: median_or_nan(values().map(|value| (value - middle).abs())),
        })
    }

    /// The samples in a bin, and the number of whole bins.
    fn bins(&self, seconds: f64) -> Result<(u64, u64)> {
        let width = (seconds * self.sample_rate) as u64;
        ensure!(width > 0, "a bin of {seconds} s is shorter than one sample: lengthen it");
        Ok((width, self.samples / width))
    }

    /// The samples that are more than `censored` samples from every spike.
    pub(super) fn open_samples(&self, censored: f64) -> f64 {
        self.samples as f64 - 2.0 * self.times.len() as f64 * censored
    }

    /// Halves go to the even number, as in Python.
    pub(super) fn nearest_samples(&self, ms: f64) -> f64 {
        (ms * self.sample_rate * 1e-3).round_ties_even()
    }

    pub(super) fn check_per_spike(&self, name: &str, values: &[f32]) -> Result<()> {
        ensure!(
            values.len() == self.times.len(),
            "{} {name} for {} spikes: give one each",
            values.len(),
            self.times.len()
        );
        check_finite(name, values)
    }
}

fn check_periods(refractory_ms: f64, censored_ms: f64) -> Result<()> {
    ensure!(
        (0.0..refractory_ms).contains(&censored_ms),
        "the censored period is {censored_ms} ms: it must be from 0 to below the refractory one, {refractory_ms} ms"
    );
    Ok(())
}
