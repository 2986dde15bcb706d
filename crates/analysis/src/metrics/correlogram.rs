//! Histograms of the lags between spikes.

use spikecube_base::{Result, ensure};

use super::Train;
use crate::merge::leading;

/// The most bins on each side of zero.
const MAX_HALF_BINS: f64 = 1e6;

impl Train<'_> {
    /// The counts of `t − u`, for each spike `t` of this train and `u` of `other`.
    ///
    /// The bin is rounded to whole samples, and `window_ms`, the span of both sides together, down to whole bins on
    /// each side. Bins include their lower edge, so lag 0 is in the first bin of the second half.
    ///
    /// Fails on trains of different rates, a bin shorter than a sample, and a window of fewer than 2 bins or more than
    /// 2,000,000.
    pub fn correlogram(&self, other: &Train, window_ms: f64, bin_ms: f64) -> Result<Vec<u64>> {
        let rates = [self.sample_rate, other.sample_rate];
        ensure!(rates[0] == rates[1], "the trains have the sample rates {rates:?}: they must be of one recording");
        let bin = self.nearest_samples(bin_ms);
        ensure!(bin >= 1.0, "a bin of {bin_ms} ms is shorter than one sample: lengthen it");
        let half = (self.nearest_samples(window_ms / 2.0) / bin).floor();
        ensure!(
            (1.0..=MAX_HALF_BINS).contains(&half) && half * bin < 1e18,
            "a window of {window_ms} ms must hold from 2 to 2,000,000 bins of {bin_ms} ms"
        );
        let (bin, reach) = (bin as u64, half as u64 * bin as u64);
        let mut counts = vec![0; 2 * half as usize];
        let (mut first, mut end) = (0, 0);
        for &time in self.times {
            first += leading(&other.times[first..], |u| time.saturating_sub(u) >= reach);
            end += leading(&other.times[end..], |u| u.saturating_sub(time) <= reach);
            // A bin's spikes are counted at once, so that a dense train costs no more than its bins.
            let bin_of = |u: u64| time.wrapping_sub(u).wrapping_add(reach) / bin;
            let mut near = &other.times[first..end];
            while let Some(at) = near.first().map(|&u| bin_of(u)) {
                let lag = at * bin;
                let inside = near.partition_point(|&u| time.wrapping_sub(u).wrapping_add(reach) >= lag);
                counts[at as usize] += inside as u64;
                near = &near[inside..];
            }
        }
        Ok(counts)
    }

    /// The [`Train::correlogram`] of the train with itself, without each spike's lag to itself. Fails as that does.
    pub fn autocorrelogram(&self, window_ms: f64, bin_ms: f64) -> Result<Vec<u64>> {
        let mut counts = self.correlogram(self, window_ms, bin_ms)?;
        let zero = counts.len() / 2;
        counts[zero] -= self.times.len() as u64;
        Ok(counts)
    }
}
