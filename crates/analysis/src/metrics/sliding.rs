//! The sliding refractory test of the International Brain Laboratory.

use spikecube_base::{Result, ensure};

use super::{Train, gamma::poisson_at_most};

/// SpikeInterface's defaults: the step between the refractory periods that are tried, and their range.
const BIN_MS: f64 = 0.25;
const SHORTEST_MS: f64 = 0.5;
const LONGEST_MS: f64 = 10.0;

/// The contaminations that are tried are the multiples of half a percent up to 35%.
const STEP_PERCENT: f64 = 0.5;
const STEPS: u32 = 70;

/// A contamination is ruled out if it would give more violations than were seen with a chance above this.
const CONFIDENCE: f64 = 0.9;

impl Train<'_> {
    /// The least contamination that can be ruled out with 90% confidence, at any refractory period from 0.5 to 10 ms.
    ///
    /// It is an upper bound, from 0.005 to 0.35 in steps of 0.005. It is NaN where not even 0.35 can be ruled out,
    /// be the train contaminated or only sparse. `censored_ms` is the time after a spike in which the sorter cannot
    /// find another; with 0 the result is SpikeInterface's.
    ///
    /// Fails unless the censored period is from 0 to below 10 ms.
    pub fn sliding_rp_violation(&self, censored_ms: f64) -> Result<f64> {
        ensure!(
            (0.0..LONGEST_MS).contains(&censored_ms),
            "the censored period is {censored_ms} ms: it must be from 0 to below {LONGEST_MS} ms"
        );
        let bin = self.nearest_samples(BIN_MS).max(1.0);
        // In SpikeInterface's order of operations, whose rounding decides the first and the last bin.
        let edge_s = |edge: usize| edge as f64 * bin * 1e3 / self.sample_rate / 1e3;
        let bins = (LONGEST_MS / 1e3 / edge_s(1)) as usize;
        let censored = self.nearest_samples(censored_ms);
        let spikes = self.times.len() as f64;
        let open = self.open_samples(censored);
        if bins == 0 || self.times.is_empty() || open <= 0.0 {
            return Ok(f64::NAN);
        }
        let counts = self.autocorrelogram(2e3 * edge_s(bins), 1e3 * edge_s(1))?;
        // Censoring hides the lags from 0 to its period, both included.
        let hidden_lags = if censored_ms > 0.0 { censored + 1.0 } else { 0.0 };
        let contamination = |step: u32| f64::from(step) * STEP_PERCENT / 100.0;

        let mut least = STEPS + 1;
        let mut seen = 0;
        for (at, count) in counts[counts.len() / 2..].iter().enumerate() {
            seen += count;
            let lags = (at + 1) as f64 * bin - hidden_lags;
            if lags <= 0.0 || (edge_s(at) + edge_s(at + 1)) / 2.0 <= SHORTEST_MS / 1e3 {
                continue;
            }
            let is_ruled_out = |step: u32| {
                let foreign = spikes * contamination(step);
                let pairs = foreign * (spikes - foreign + (foreign - 1.0) / 2.0);
                1.0 - poisson_at_most(seen, 2.0 * lags / open * pairs) > CONFIDENCE
            };
            // More contamination gives more violations, so only steps below the least so far need a look.
            while least > 1 && is_ruled_out(least - 1) {
                least -= 1;
            }
        }
        Ok(if least > STEPS { f64::NAN } else { contamination(least) })
    }
}
