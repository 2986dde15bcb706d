//! Whether a unit is a neuron.

use spikecube_model::{Label, Matching};

use super::Rivalry;

/// No larger share of lost spikes can be estimated. A unit whose estimate comes this near to it is the tail of the noise.
const MOST_MISSED: f64 = 0.5;
const NOISE_MISSED: f64 = 0.49;
/// The errors that each sign of one stands for, fitted to simulated tissue. Spikes are lost in collisions besides those under
/// the threshold, and neurons that have no template are confused too. A like unit is often another neuron, and an absence
/// far from the shank's ends is often the neuron's own silence.
const ERRORS_PER_MISSED: f64 = 1.35;
const ERRORS_PER_CONFUSED: f64 = 2.2;
const ERRORS_PER_SPLIT: f64 = 0.35;
const ERRORS_PER_ABSENT: f64 = 0.35;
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
    /// The largest share of its own spikes that it misses. By default 0.2.
    pub max_missed: f64,
    /// The least [estimated accuracy](Evidence::estimated_accuracy). By default 0.8.
    pub min_accuracy: f64,
}

impl Default for LabelOptions {
    fn default() -> Self {
        Self { refractory_ms: 1.5, max_contamination: 0.2, max_missed: 0.2, min_accuracy: 0.8 }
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
    /// Whether it has a footprint, a course or a timing that no neuron has.
    pub is_artefact: bool,
    /// See [`absent_share`](super::absent_share).
    pub absent: f64,
    /// Whether it is so near an end of its shank that drift can carry it off.
    pub is_near_an_end: bool,
    /// What the templates around it give and take.
    pub rivalry: Rivalry,
}

impl Evidence {
    /// The contamination, where there are enough violations to go by.
    fn known_contamination(&self) -> f64 {
        if self.violations >= FEWEST_VIOLATIONS { self.contamination.min(1.0) } else { 0.0 }
    }

    /// Each kind of error, for each spike that is right. What is not known counts as none.
    fn errors(&self) -> [(f64, &'static str); 4] {
        let odds = |share: f64| share / (1.0 - share).max(f64::EPSILON);
        let foreign = (ERRORS_PER_CONFUSED * self.rivalry.confused).max(self.known_contamination());
        let absent = if self.is_near_an_end { odds(self.absent) } else { ERRORS_PER_ABSENT * self.absent };
        let errors = [
            (ERRORS_PER_MISSED * odds(self.missed), "its smaller spikes fall under the threshold"),
            (foreign, "it holds spikes of other neurons"),
            (ERRORS_PER_SPLIT * self.rivalry.split, "drift may have split it from a unit like it"),
            (absent, "it is absent at some of the tissue's displacements"),
        ];
        errors.map(|(errors, cause)| (errors.max(0.0), cause))
    }

    /// An estimate of `matched / (true + found − matched)` against the neuron that the unit stands for, from 0 to 1.
    ///
    /// It counts the spikes that are missed, those of other neurons, and the time for which the unit is absent because it moved
    /// or was split. It is 0 for an artefact, and NaN without spikes.
    pub fn estimated_accuracy(&self) -> f64 {
        match self {
            Self { spikes: 0, .. } => f64::NAN,
            Self { is_artefact: true, .. } => 0.0,
            _ => 1.0 / (1.0 + self.errors().iter().map(|(errors, _)| errors).sum::<f64>()),
        }
    }

    /// Why it has its [`label`], in a few words. They start with a letter, or Neo would read them as a number.
    pub fn reason(&self, options: &LabelOptions) -> String {
        self.verdict(options).1
    }

    fn verdict(&self, options: &LabelOptions) -> (Label, String) {
        let accuracy = self.estimated_accuracy();
        let percent = |share: f64| (100.0 * share).round();
        // Above this rate the mean interval is under two refractory periods.
        let fastest_hz = 1e3 / (2.0 * options.refractory_ms);
        if self.is_artefact {
            (Label::Noise, "it has the footprint, the course or the timing of an artefact".into())
        } else if self.firing_rate > fastest_hz {
            (Label::Noise, format!("it fires at {:.0} Hz: too often for a neuron", self.firing_rate))
        } else if self.missed >= NOISE_MISSED {
            (Label::Noise, "it cannot be told from the tail of the noise".into())
        } else if self.spikes < FEWEST_SPIKES {
            (Label::Mua, format!("its {} spikes are too few to judge", self.spikes))
        } else if self.known_contamination() > options.max_contamination {
            (
                Label::Mua,
                format!("its refractory period shows {}% of other spikes", percent(self.known_contamination())),
            )
        } else if self.missed > options.max_missed {
            (Label::Mua, format!("about {}% of its spikes fall under the threshold", percent(self.missed)))
        } else if accuracy < options.min_accuracy {
            let (_, cause) = self.errors().into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
            (Label::Mua, format!("estimated accuracy {accuracy:.2}: {cause}"))
        } else {
            (Label::Good, format!("estimated accuracy {accuracy:.2}"))
        }
    }
}

/// The verdict on a unit. [`Evidence::reason`] says why.
pub fn label(evidence: &Evidence, options: &LabelOptions) -> Label {
    evidence.verdict(options).0
}

/// The share of a unit's spikes that fall under the matching threshold, from how they thin out towards it; at most 0.5,
/// and NaN without spikes. `energy` is that of the template that `amplitudes` are multiples of.
///
/// A spike's size along its template is taken to be normal, with the spread of the larger half, which no threshold cuts.
/// Outliers widen that spread too, so no more are taken to be missed than are seen as far above the threshold as it is above 0.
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
    // One more, since seeing none does not show that there are none.
    let near = sizes.partition_point(|&size| size < 2.0 * cut) as f64 + 1.0;
    share.min(near / (near + sizes.len() as f64))
}
