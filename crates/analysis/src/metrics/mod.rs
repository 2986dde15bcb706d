//! Quality metrics as SpikeInterface 0.106 defines them, correlograms, and the comparison of two sortings.
//!
//! All run on the host, on plain slices. A metric that too few spikes or too short a recording leave undefined is NaN.
//!
//! ```
//! use spikecube_analysis::metrics::Train;
//!
//! // Four spikes in two seconds; the middle two are 0.5 ms apart.
//! let train = Train::new(&[1_000, 20_000, 20_015, 50_000], 0..60_000, 30_000.0)?;
//! assert_eq!(train.firing_rate(), 2.0);
//! assert_eq!(train.isi_violations(1.5)?.count, 1);
//! assert_eq!(train.autocorrelogram(4.0, 1.0)?, [0, 1, 1, 0]);
//! # Ok::<(), spikecube_base::Error>(())
//! ```

mod amplitude;
mod compare;
mod correlogram;
mod gamma;
mod isolation;
mod pairing;
mod sliding;
mod train;

pub use amplitude::amplitude_cutoff;
pub use compare::{Comparison, TrueUnit, compare};
pub use isolation::{Isolation, isolation};
use spikecube_base::{Result, ensure};
pub use train::{Drift, Train, Violations};

/// SpikeInterface's default periods for the two counts of violations.
const ISI_THRESHOLD_MS: f64 = 1.5;
const REFRACTORY_MS: f64 = 1.0;

/// What is known of a unit besides its spike times. The metrics of what is left out are NaN.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Measures<'a> {
    /// The size of each spike.
    pub amplitudes: Option<&'a [f32]>,
    /// The depth of each spike.
    pub depths_um: Option<&'a [f32]>,
    /// The size of the template's peak on its main channel, over that channel's noise level.
    pub snr: Option<f64>,
    /// The time after a spike in which the sorter finds no other of the same unit, or removes it; below 1 ms. No
    /// violation can be seen in that time, so the estimates of contamination leave it out. With 0, the default, they
    /// are SpikeInterface's, which read too low for a train that was censored.
    pub censored_ms: f64,
    /// See [`isolation`].
    pub isolation: Option<Isolation>,
}

/// Every metric of one unit, at SpikeInterface's default settings but for [`Measures::censored_ms`].
///
/// A ratio of violations is NaN, where SpikeInterface's is 0, if none was seen and [`Train::is_too_sparse`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Quality {
    /// See [`Train::firing_rate`].
    pub firing_rate: f64,
    /// See [`Measures::snr`].
    pub snr: f64,
    /// [`Train::censored_isi_violations`] below 1.5 ms.
    pub isi: Violations,
    /// [`Train::refractory_violations`] within 1 ms.
    pub refractory: Violations,
    /// [`Train::presence_ratio`] in bins of 60 s.
    pub presence_ratio: f64,
    /// See [`amplitude_cutoff`].
    pub amplitude_cutoff: f64,
    /// [`Train::drift`] in intervals of 60 s that hold 100 spikes.
    pub drift: Drift,
    /// See [`Train::sliding_rp_violation`].
    pub sliding_rp_violation: f64,
    /// See [`Measures::isolation`].
    pub isolation: Isolation,
}

impl Quality {
    /// SpikeInterface's column names.
    pub const NAMES: &[&str] = &[
        "firing_rate",
        "snr",
        "isi_violations_ratio",
        "isi_violations_count",
        "rp_contamination",
        "rp_violations",
        "presence_ratio",
        "amplitude_cutoff",
        "drift_ptp",
        "drift_std",
        "drift_mad",
        "sliding_rp_violation",
        "isolation_distance",
        "l_ratio",
        "d_prime",
    ];

    /// Fails if amplitudes or depths are given, and there is not one finite value for each spike, and on a
    /// censored period that is not from 0 to below 1 ms.
    pub fn of(train: &Train, measures: &Measures) -> Result<Self> {
        let cutoff = |sizes| train.check_per_spike("amplitudes", sizes).and_then(|()| amplitude_cutoff(sizes));
        let censored_ms = measures.censored_ms;
        let if_telling = |seen: Violations, period_ms: f64| train.if_telling(seen, period_ms, censored_ms);
        Ok(Self {
            firing_rate: train.firing_rate(),
            snr: measures.snr.unwrap_or(f64::NAN),
            isi: if_telling(train.censored_isi_violations(ISI_THRESHOLD_MS, censored_ms)?, ISI_THRESHOLD_MS)?,
            refractory: if_telling(train.refractory_violations(REFRACTORY_MS, censored_ms)?, REFRACTORY_MS)?,
            presence_ratio: train.presence_ratio(60.0)?,
            amplitude_cutoff: measures.amplitudes.map_or(Ok(f64::NAN), cutoff)?,
            drift: measures.depths_um.map_or(Ok(Drift::UNKNOWN), |depths| train.drift(depths, 60.0, 100))?,
            sliding_rp_violation: train.sliding_rp_violation(censored_ms)?,
            isolation: measures.isolation.unwrap_or(Isolation::UNKNOWN),
        })
    }

    /// The values under their [`Quality::NAMES`].
    pub fn columns(&self) -> Vec<(&'static str, f64)> {
        let values: [f64; Quality::NAMES.len()] = [
            self.firing_rate,
            self.snr,
            self.isi.ratio,
            self.isi.count as f64,
            self.refractory.ratio,
            self.refractory.count as f64,
            self.presence_ratio,
            self.amplitude_cutoff,
            self.drift.ptp,
            self.drift.std,
            self.drift.mad,
            self.sliding_rp_violation,
            self.isolation.isolation_distance,
            self.isolation.l_ratio,
            self.isolation.d_prime,
        ];
        Self::NAMES.iter().copied().zip(values).collect()
    }
}

fn check_finite(name: &str, values: &[f32]) -> Result<()> {
    let bad = values.iter().position(|value| !value.is_finite());
    ensure!(bad.is_none(), "the {name} must be finite, but that of spike {} is not", bad.unwrap_or_default());
    Ok(())
}

/// NaN of no values, as any metric that is undefined.
fn median_or_nan(values: impl IntoIterator<Item = f64>) -> f64 {
    spikecube_base::median(values).unwrap_or(f64::NAN)
}

fn extremes(values: impl IntoIterator<Item = f64>) -> [f64; 2] {
    values.into_iter().fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], value| [low.min(value), high.max(value)])
}
