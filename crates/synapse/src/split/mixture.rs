//! Two neurons in one cluster, too close for a dip between them: a mixture that is judged on held-out spikes.

use multiversion::multiversion;
use spikecube_base::{add_scaled, dot, median};
use spikecube_core::{Result, ensure};

use super::{Centred, centred, project};

/// The principal components that are tried for the line between the two.
const COMPONENTS: usize = 2;
/// A point with this multiple of the median scatter, and this much more, has met another spike. It is not fitted to.
const COLLIDED: f64 = 1.5;
const COLLIDED_ENERGY: f64 = 30.0;
/// The two halves of the points must agree on the line by this cosine.
const LEAST_AGREEMENT: f32 = 0.25;
/// The smaller part has at least this many points, and this share of them all.
const FEWEST_POINTS: f32 = 25.0;
const LEAST_SHARE: f32 = 0.06;
/// Steps of expectation and maximisation.
const ITERATIONS: usize = 25;
/// They take together the values in each of this many cells, which span this many standard deviations.
const CELLS: usize = 128;
const CELLS_SPAN: f32 = 10.0;

/// How [`split_mixture`] works. Distances are in standard deviations of the noise.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct MixtureOptions {
    /// The parts must be this far apart. By default 2.5.
    pub distance: f32,
    /// And this share of the size of their mean, added in squares: a large neuron varies by more. By default 0.15.
    pub share: f32,
    /// Twice the log-likelihood ratio by which two parts must beat one of any width. By default 12.
    pub evidence: f32,
    /// The standard deviation of one neuron's amplitudes, as a share of their mean. By default 0.12.
    pub amplitude_spread: f32,
}

impl Default for MixtureOptions {
    fn default() -> Self {
        Self { distance: 2.5, share: 0.15, evidence: 12.0, amplitude_spread: 0.12 }
    }
}

/// Two normal distributions of one variance, on a line.
struct Mixture {
    means: [f32; 2],
    variance: f32,
    /// That of the second.
    share: f32,
}

fn mean_and_variance(values: &[f32]) -> (f32, f32) {
    let mean = values.iter().sum::<f32>() / values.len() as f32;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / values.len() as f32;
    (mean, variance.max(f32::MIN_POSITIVE))
}

impl Mixture {
    fn fit(values: &[f32]) -> Self {
        let (mean, variance) = mean_and_variance(values);
        let count = values.len() as f32;
        // The count and the sum of each cell's values, about their mean.
        let mut cells = [[0.0f32; 2]; CELLS];
        let per_unit = CELLS as f32 / CELLS_SPAN / variance.sqrt();
        for offset in values.iter().map(|value| value - mean) {
            let cell = &mut cells[((offset * per_unit + CELLS as f32 / 2.0) as usize).min(CELLS - 1)];
            *cell = [cell[0] + 1.0, cell[1] + offset];
        }
        let mut mixture =
            Self { means: [-1.0, 1.0].map(|side| mean + side * variance.sqrt()), variance: variance / 4.0, share: 0.5 };
        for _ in 0..ITERATIONS {
            let mut weight = 0.0;
            let mut sum = 0.0;
            for &[held, offsets] in cells.iter().filter(|[held, _]| *held > 0.0) {
                let second = mixture.second(mean + offsets / held);
                weight += second * held;
                sum += second * offsets;
            }
            let weight = f32::clamp(weight, 0.5, count - 0.5);
            let between = sum * sum / weight / (count - weight);
            mixture.means = [mean - sum / (count - weight), mean + sum / weight];
            mixture.variance = (variance - between).max(variance * f32::EPSILON);
            mixture.share = weight / count;
        }
        mixture
    }

    /// The chance that a value is of the second part.
    fn second(&self, value: f32) -> f32 {
        let [low, high] = self.means;
        let slope = (high - low) / self.variance;
        self.share / (self.share + (1.0 - self.share) * (slope * (low.midpoint(high) - value)).exp())
    }

    /// Twice the log-likelihood ratio to one normal distribution.
    fn evidence(&self, values: &[f32]) -> f32 {
        let (_, variance) = mean_and_variance(values);
        let single = -(variance.ln() + 1.0) / 2.0;
        let heights = [1.0 - self.share, self.share].map(|share| (share / self.variance.sqrt()).ln());
        // Less the constant of every normal density.
        let log_density = |value: f32| {
            let [a, b] = [0, 1].map(|part| heights[part] - (value - self.means[part]).powi(2) / (2.0 * self.variance));
            a.max(b) + (1.0 + (-(a - b).abs()).exp()).ln()
        };
        2.0 * values.iter().map(|&value| log_density(value) - single).sum::<f32>()
    }
}

/// Shrinks what centred points differ by in size to the noise, and gives each one's scatter. `energy` is their `mean`'s.
#[multiversion(targets("x86_64+avx2"))]
fn shrink_sizes(points: &mut [f32], mean: &[f32], energy: f32, amplitude_spread: f32) -> Vec<f32> {
    let kept_of_size = (1.0 + amplitude_spread.powi(2) * energy).sqrt().recip();
    let mut scatters = Vec::with_capacity(points.len() / mean.len());
    for point in points.chunks_mut(mean.len()) {
        add_scaled(point, mean, (kept_of_size - 1.0) * dot(point, mean) / energy);
        scatters.push(dot(point, point));
    }
    scatters
}

/// The unit vector from one part of the `members` of centred points to the other.
#[multiversion(targets("x86_64+avx2"))]
fn line(points: &[f32], dimensions: usize, members: &[u32]) -> Result<Vec<f32>> {
    let components = COMPONENTS.min(dimensions);
    let scores = project(points, dimensions, members, components)?;
    let fitted = (0..components).map(|component| {
        let values: Vec<f32> = scores.iter().skip(component).step_by(components).copied().collect();
        let mixture = Mixture::fit(&values);
        (mixture.evidence(&values), mixture, values)
    });
    let mut line = vec![0.0; dimensions];
    if let Some((_, mixture, values)) = fitted.max_by(|a, b| a.0.total_cmp(&b.0)) {
        for (&member, value) in members.iter().zip(values) {
            let point = &points[member as usize * dimensions..][..dimensions];
            add_scaled(&mut line, point, mixture.second(value) - mixture.share);
        }
    }
    let norm = dot(&line, &line).sqrt().max(f32::MIN_POSITIVE);
    Ok(line.into_iter().map(|value| value / norm).collect())
}

/// Divides the `members` of `[point, dimension]` in two, if they are two neurons' spikes in noise of variance 1.
///
/// Alternate members make two halves. Each half proposes a line, along which the other's points are measured; so the noise
/// of many dimensions cannot pass for a difference. A mixture of two normal distributions is then fitted on that line.
/// Differences in size alone count for as little as `amplitude_spread` makes them. It runs on the host.
///
/// Fails on a member that is not a whole row of finite numbers.
///
/// ```
/// use spikecube_synapse::split::{MixtureOptions, split_mixture};
///
/// let points: Vec<f32> = (0..200).flat_map(|at| [(at % 7) as f32 / 2.0, (at / 100) as f32 * 6.0 - 3.0]).collect();
/// let members: Vec<u32> = (0..200).collect();
/// let parts = split_mixture(&points, 2, &members, &MixtureOptions::default())?;
/// assert_eq!(parts.map(|[first, _]| first.len()), Some(100));
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn split_mixture(
    points: &[f32],
    dimensions: usize,
    members: &[u32],
    options: &MixtureOptions,
) -> Result<Option<[Vec<u32>; 2]>> {
    ensure!(dimensions > 0, "the points have no dimensions: give at least one");
    for &member in members {
        let row = points.chunks_exact(dimensions).nth(member as usize).unwrap_or(&[f32::NAN]);
        ensure!(dot(row, row).is_finite(), "point {member} is not a whole row of {dimensions} finite numbers");
    }
    if (members.len() as f32) < 2.0 * FEWEST_POINTS {
        return Ok(None);
    }
    let Centred { points: mut centred, mean } = centred(points, dimensions, members);
    let energy = dot(&mean, &mean).max(f32::MIN_POSITIVE);
    let scatters = shrink_sizes(&mut centred, &mean, energy, options.amplitude_spread);
    let point = |at: u32| &centred[at as usize * dimensions..][..dimensions];
    let all = 0..members.len() as u32;
    let most = COLLIDED * median(scatters.iter().copied()).unwrap_or(0.0) + COLLIDED_ENERGY;
    let clean: Vec<u32> = all.clone().filter(|&at| f64::from(scatters[at as usize]) <= most).collect();

    let halves = [0, 1].map(|first| clean.iter().copied().skip(first).step_by(2).collect::<Vec<u32>>());
    let mut lines = [line(&centred, dimensions, &halves[0])?, line(&centred, dimensions, &halves[1])?];
    let agreement = dot(&lines[0], &lines[1]);
    lines[1].iter_mut().for_each(|value| *value *= agreement.signum());
    if agreement.abs() < LEAST_AGREEMENT {
        return Ok(None);
    }
    let held_out = |half: usize| halves[half].iter().map(|&at| dot(point(at), &lines[1 - half])).collect::<Vec<f32>>();
    let values = [held_out(0), held_out(1)].concat();
    let mixture = Mixture::fit(&values);
    let smaller = mixture.share.min(1.0 - mixture.share);
    let least_distance = (options.distance.powi(2) + options.share.powi(2) * energy).sqrt();
    let are_two = smaller >= LEAST_SHARE.max(FEWEST_POINTS / values.len() as f32)
        && mixture.means[1] - mixture.means[0] >= least_distance
        && mixture.evidence(&values) >= options.evidence;

    let mut parts = [Vec::new(), Vec::new()];
    for (at, &member) in all.zip(members).filter(|_| are_two) {
        let value = dot(point(at), &lines[0]).midpoint(dot(point(at), &lines[1]));
        parts[usize::from(mixture.second(value) > 0.5)].push(member);
    }
    Ok(parts.iter().all(|part| !part.is_empty()).then_some(parts))
}
