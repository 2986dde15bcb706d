//! Artefacts: events with a footprint, a course or a timing that no neuron has.

use spikecube_base::{add_scaled, dot};
use spikecube_model::UnitTemplate;

use crate::{
    Result,
    merge::{compare_waveforms, has_spike_near},
};

/// Fewer channels, or a smaller extent, can lie wholly within one neuron's field.
const FEWEST_CHANNELS: usize = 8;
const LEAST_EXTENT_UM: f64 = 100.0;
/// A neuron's field has fallen to a half at this distance, unless it is a giant, whose spike takes time to spread.
const HALF_FIELD_UM: f64 = 55.0;
/// Three quarters of the channels are within this share of the extent from its middle.
const QUARTILE_REACH: f64 = 0.375;
/// However large the extent, the weaker channels must have this share of the stronger ones' size.
const LEAST_EVENNESS: f32 = 0.2;
/// Weak and strong channels show one event if their courses have this cosine, and no more than this lag.
const LEAST_COSINE: f32 = 0.9;
const MOST_LAG_MS: f32 = 0.02;
const ITERATIONS: usize = 8;

/// A circuit that is switched swings back to this share of its peak within this time. A spike has one trough, and the
/// spikelets of a complex one come later.
const LEAST_SWING: f32 = 0.25;
const SWING_MS: f64 = 0.8;
/// The two edges of a pulse or a contact have this cosine once one is negated, and are centred within this time.
const LEAST_MIRRORED: f32 = 0.95;
const MIRROR_LAG_MS: f64 = 0.5;

/// Intervals that repeat this closely come from a clock: a pacemaker neuron's vary by a millisecond or more.
const CLOCK_MS: f64 = 0.07;
/// No neuron answers a stimulus this soon, and the filter rings this long before it.
const ANSWER_MS: f64 = 0.8;
/// Timing is judged from this many spikes, and must hold for more than this share of them.
const FEWEST_SPIKES: usize = 20;
const MOST_TIMED: f64 = 0.5;

/// An event as one course in time, with a size on each channel.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Footprint {
    /// The course, with a norm of 1.
    pub course: Vec<f32>,
    /// Each channel's multiple of it.
    pub sizes: Vec<f32>,
}

impl Footprint {
    /// The leading singular vectors of `[channel, sample]`, which has rows of `samples`.
    pub fn of(waveform: &[f32], samples: usize) -> Self {
        let rows = || waveform.chunks_exact(samples.max(1));
        let loudest = rows().max_by(|a, b| dot(a, a).total_cmp(&dot(b, b)));
        let mut course = loudest.map_or(vec![0.0; samples], <[f32]>::to_vec);
        let mut sizes = Vec::new();
        for iteration in 0..=ITERATIONS {
            if iteration > 0 {
                course.fill(0.0);
                rows().zip(&sizes).for_each(|(row, &size)| add_scaled(&mut course, row, size));
            }
            let norm = dot(&course, &course).sqrt().max(f32::MIN_POSITIVE);
            course.iter_mut().for_each(|value| *value /= norm);
            sizes = rows().map(|row| dot(row, &course)).collect();
        }
        Self { course, sizes }
    }

    /// The channels, from the weakest to the strongest.
    fn by_size(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.sizes.len()).collect();
        order.sort_by(|&a, &b| self.sizes[a].abs().total_cmp(&self.sizes[b].abs()));
        order
    }

    /// The lower quartile of the sizes over their upper decile; 0 of no channels.
    pub fn evenness(&self) -> f32 {
        let order = self.by_size();
        let size = |rank: usize| order.get(rank).map_or(0.0, |&channel| self.sizes[channel].abs());
        size(order.len() / 4) / size(order.len() * 9 / 10).max(f32::MIN_POSITIVE)
    }

    /// Whether the course crosses 0 after its peak, and soon swings back a good part of the way.
    pub fn rings(&self, sample_rate: f64) -> bool {
        let loudest = self.course.iter().enumerate().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));
        let Some((at, &peak)) = loudest else { return false };
        let soon = self.course[at..].iter().take((SWING_MS * sample_rate / 1e3) as usize + 1);
        soon.map(|value| value / peak).skip_while(|&share| share > 0.0).any(|share| share >= LEAST_SWING)
    }
}

/// Whether a neuron's field must fall off over this many channels, which span `extent_um`.
pub fn can_tell_by_footprint(channels: usize, extent_um: f64) -> bool {
    channels >= FEWEST_CHANNELS && extent_um >= LEAST_EXTENT_UM
}

/// Whether `[channel, sample]`, unreferenced and unwhitened on channels that span `extent_um`, is wider than a neuron's
/// field and reaches them all at one instant.
pub fn is_wide_and_instant(waveform: &[f32], samples: usize, extent_um: f64, sample_rate: f64) -> bool {
    let footprint = Footprint::of(waveform, samples);
    let order = footprint.by_size();
    let neurons = 1.0 / (1.0 + (QUARTILE_REACH * extent_um / HALF_FIELD_UM).powi(2));
    if !can_tell_by_footprint(order.len(), extent_um) || footprint.evenness() < LEAST_EVENNESS.max(neurons as f32) {
        return false;
    }
    let course_of = |channels: &[usize]| {
        let mut course = vec![0.0; samples];
        for &channel in channels {
            add_scaled(&mut course, &waveform[channel * samples..][..samples], footprint.sizes[channel]);
        }
        let norm = dot(&course, &course).sqrt();
        course.into_iter().map(|value| value / norm).collect::<Vec<f32>>()
    };
    let weak = course_of(&order[..order.len() / 2]);
    let strong = course_of(&order[order.len() * 3 / 4..]);
    // To first order, a lag adds that multiple of the slope.
    let slope: Vec<f32> = strong.array_windows().map(|[before, _, after]| (after - before) / 2.0).collect();
    let difference: Vec<f32> = weak.iter().zip(&strong).skip(1).map(|(weak, strong)| weak - strong).collect();
    let lag = dot(&difference[..slope.len()], &slope) / dot(&slope, &slope);
    dot(&weak, &strong) >= LEAST_COSINE && lag.abs() <= MOST_LAG_MS * sample_rate as f32 / 1e3
}

/// Whether one template is the other with its sign reversed, as the two edges of a pulse are.
///
/// Fails on waveforms of different lengths.
pub fn mirror_each_other(a: &UnitTemplate, b: &UnitTemplate, sample_rate: f64) -> Result<bool> {
    let reach = (MIRROR_LAG_MS * sample_rate / 1e3).round() as isize;
    let negated: Vec<f32> = b.mean.iter().map(|value| -value).collect();
    let likeness = compare_waveforms((&a.channels, &a.mean), (&b.channels, &negated), -reach..=reach)?;
    Ok(likeness.dot > LEAST_MIRRORED * (a.energy() * b.energy()).sqrt())
}

/// Whether most of an ascending train's intervals repeat one of the two before, as those of a pulse's edges do.
pub fn keeps_a_clock(train: &[u64], sample_rate: f64) -> bool {
    let tolerance = (CLOCK_MS * sample_rate / 1e3).round().max(1.0) as u64;
    let intervals: Vec<u64> = train.array_windows().map(|[now, next]| next.saturating_sub(*now)).collect();
    let repeats = |[first, second, own]: &&[u64; 3]| own.abs_diff(*first).min(own.abs_diff(*second)) <= tolerance;
    train.len() >= FEWEST_SPIKES
        && intervals.array_windows().filter(repeats).count() as f64 > MOST_TIMED * train.len() as f64
}

/// Whether most of a train lies at the ascending times of known artefacts, sooner than a neuron could answer them.
/// The spikes that chance puts there do not count.
pub fn lies_at(train: &[u64], artefacts: &[u64], sample_rate: f64) -> bool {
    let reach = (ANSWER_MS * sample_rate / 1e3).round() as u64;
    let is_at = |&&time: &&u64| has_spike_near(artefacts, time, reach);
    let ends = || [train.first(), train.last(), artefacts.first(), artefacts.last()].into_iter().flatten();
    let span = ends().max().zip(ends().min()).map_or(0, |(last, first)| last - first).max(1);
    let by_chance = (artefacts.len() as f64 * (2 * reach + 1) as f64 / span as f64).min(1.0);
    train.iter().filter(is_at).count() as f64 > (by_chance + MOST_TIMED * (1.0 - by_chance)) * train.len() as f64
}
