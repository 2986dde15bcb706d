//! Whether a unit is a neuron.

use spikecube_model::{Label, Matching};

/// No larger share of lost spikes can be estimated. A unit whose estimate comes this near to it is the tail of the noise.
const MOST_MISSED: f64 = 0.5;
const NOISE_MISSED: f64 = 0.49;
/// A unit that drift takes away for more than this share of the time is only a part of a neuron.
const MOST_ABSENT: f64 = 0.25;
/// With fewer spikes, neither contamination nor loss can be judged.
const FEWEST_SPIKES: usize = 30;
/// One violation of the refractory period may be a mismatch, and says little.
const FEWEST_VIOLATIONS: u64 = 2;
/// The share of a normal distribution that is under its mean plus one standard deviation.
const ONE_DEVIATION: f64 = 0.841;
/// The slope that brings the logistic function nearest to the normal distribution.
const LOGISTIC_SLOPE: f64 = 1.702;
const ITERATIONS: usize = 20;

/// The limits of a good unit.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct LabelOptions {
    /// No neuron fires twice within this. By default 1.5.
    pub refractory_ms: f64,
    /// The largest share of other neurons' spikes. By default 0.2.
    pub max_contamination: f64,
    /// The largest share of its own spikes that it misses. By default 0.1.
    pub max_missed: f64,
}

impl Default for LabelOptions {
    fn default() -> Self {
        Self { refractory_ms: 1.5, max_contamination: 0.2, max_missed: 0.1 }
    }
}

/// What a label is decided from.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Evidence {
    /// The number of spikes.
    pub spikes: usize,
    /// Spikes a second.
    pub firing_rate: f64,
    /// Pairs of spikes within the refractory period.
    pub violations: u64,
    /// The share of other neurons' spikes that those imply.
    pub contamination: f64,
    /// See [`missed_fraction`].
    pub missed: f64,
    /// Whether it has a footprint or a timing that no neuron has.
    pub is_artefact: bool,
    /// See [`absent_share`](super::absent_share).
    pub absent: f64,
}

/// The verdict on a unit.
pub fn label(evidence: &Evidence, options: &LabelOptions) -> Label {
    // Above this rate the mean interval is under two refractory periods.
    let too_fast = evidence.firing_rate > 1e3 / (2.0 * options.refractory_ms);
    let contaminated = evidence.violations >= FEWEST_VIOLATIONS && evidence.contamination > options.max_contamination;
    if evidence.is_artefact || too_fast || evidence.missed >= NOISE_MISSED {
        Label::Noise
    } else if contaminated
        || evidence.missed > options.max_missed
        || evidence.spikes < FEWEST_SPIKES
        || evidence.absent > MOST_ABSENT
    {
        Label::Mua
    } else {
        Label::Good
    }
}

/// The share of a unit's spikes that fall under the matching threshold, from how they thin out towards it; at most 0.5,
/// and NaN without spikes. `energy` is that of the template that `amplitudes` are multiples of.
///
/// A spike's size along its template is taken to be normal, with the spread of the larger half, which no threshold cuts.
pub fn missed_fraction(amplitudes: &[f32], energy: f64, matching: &Matching) -> f64 {
    if amplitudes.is_empty() {
        return f64::NAN;
    }
    // Matching draws amplitudes towards 1 with this weight, which is undone here.
    let weight = matching.amplitude_spread.powi(-2);
    let size = |&amplitude: &f32| (f64::from(amplitude) * (energy + weight) - weight) / energy.sqrt();
    let mut sizes: Vec<f64> = amplitudes.iter().map(size).collect();
    sizes.sort_unstable_by(f64::total_cmp);
    let cut = (((matching.threshold.powi(2) + weight) * (energy + weight)).sqrt() - weight) / energy.sqrt();
    let mut share: f64 = 0.0;
    for _ in 0..ITERATIONS {
        let quantile = |whole: f64| sizes[(((whole - share) / (1.0 - share)).max(0.0) * sizes.len() as f64) as usize];
        let centre = quantile(0.5);
        let spread = (quantile(ONE_DEVIATION) - centre).max(1.0);
        share = (1.0 / (1.0 + (LOGISTIC_SLOPE * (centre - cut) / spread).exp())).min(MOST_MISSED);
    }
    share
}
