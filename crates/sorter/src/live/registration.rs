//! Where one shank is now, by lining up the depths of its latest large spikes with the model's reference.

use spikecube_base::dot;
use spikecube_model::{DepthProfile, Motion};

use crate::{MotionOptions, Result, motion::STILL_UM};

/// Older peaks fade until this many are left for each window: about a second's. Twice as many are no more
/// accurate under slow drift, and take a second longer to follow a jump.
const REMEMBERED_PEAKS: f32 = 150.0;
/// Nothing is concluded from fewer.
const FEWEST_PEAKS: f32 = 30.0;
/// Counts are smoothed by this Gaussian, a step of the profile apart.
const SMOOTHING: [f32; 5] = [0.14, 0.61, 1.0, 0.61, 0.14];
/// Their mean within this distance is subtracted, so that neither a layer nor the shank's ends pull on the result.
const BACKGROUND_UM: f64 = 40.0;
/// Profiles that correlate less than this are of other neurons, and the shank is taken to stay.
const LEAST_CORRELATION: f32 = 0.25;
/// A shift far from the last one must correlate better than the best near it, by this factor.
const JUMP: f32 = 1.25;

/// The displacement of one shank at a few depths.
pub(super) struct Registration {
    pub depths_um: Vec<f64>,
    pub displacement_um: Vec<f64>,
    /// Whether the model's own recording moved, so that its templates are of interpolated traces.
    had_moved: bool,
    has_moved: bool,
    profiles: Option<Profiles>,
}

struct Profiles {
    lowest_um: f64,
    step_um: f64,
    /// The largest shift, in steps.
    reach: isize,
    /// The model's [`contrast`], as a whole and under each window.
    reference: Vec<f32>,
    windows: Vec<Vec<f32>>,
    /// The peaks that are remembered.
    counts: Vec<f32>,
}

/// Smoothed counts, by their root so that no busy unit rules, less their background.
fn contrast(counts: &[f32], step_um: f64) -> Vec<f32> {
    let smoothed = |at: usize| {
        let term =
            |(tap, weight): (usize, &f32)| Some(weight * counts.get((at + tap).checked_sub(SMOOTHING.len() / 2)?)?);
        SMOOTHING.iter().enumerate().filter_map(term).sum::<f32>().sqrt()
    };
    let roots: Vec<f32> = (0..counts.len()).map(smoothed).collect();
    let reach = (BACKGROUND_UM / step_um) as usize;
    let above_background = |at: usize| {
        let around = &roots[at.saturating_sub(reach)..roots.len().min(at + reach + 1)];
        roots[at] - around.iter().sum::<f32>() / around.len() as f32
    };
    (0..roots.len()).map(above_background).collect()
}

/// How well `now` agrees with `then` moved up by some steps.
fn agreement(now: &[f32], then: &[f32], steps: isize) -> f32 {
    let [up, down] = [steps, -steps].map(|steps| steps.max(0) as usize);
    dot(&now[up..now.len() - down], &then[down..now.len() - up])
}

/// The top of the hill that `steps` is on, within `reach`.
fn climb(score: impl Fn(isize) -> f32, mut steps: isize, reach: isize) -> isize {
    while let Some(next) =
        [steps - 1, steps + 1].into_iter().find(|&next| next.abs() <= reach && score(next) > score(steps))
    {
        steps = next;
    }
    steps
}

impl Profiles {
    fn new(profile: &DepthProfile, depths_um: &[f64], options: &MotionOptions) -> Self {
        let reference = contrast(&profile.counts, profile.step_um);
        let under_window = |centre_um: &f64| {
            let weight = |at: usize| {
                let away = (profile.lowest_um + at as f64 * profile.step_um - centre_um) / options.motion_window_um;
                if depths_um.len() == 1 { 1.0 } else { (-0.5 * away * away).exp() as f32 }
            };
            reference.iter().enumerate().map(|(at, value)| value * weight(at)).collect()
        };
        Self {
            lowest_um: profile.lowest_um,
            step_um: profile.step_um,
            reach: ((options.max_motion_um / profile.step_um) as isize).min(reference.len() as isize / 2),
            windows: depths_um.iter().map(under_window).collect(),
            counts: vec![0.0; reference.len()],
            reference,
        }
    }

    /// Counts new peaks, and says whether enough are remembered.
    fn add(&mut self, depths_um: &[f64]) -> bool {
        let windows = self.windows.len() as f32;
        let held: f32 = self.counts.iter().sum();
        let room = (REMEMBERED_PEAKS * windows - depths_um.len() as f32).max(0.0);
        if held > room {
            self.counts.iter_mut().for_each(|count| *count *= room / held);
        }
        for place in depths_um.iter().map(|depth_um| ((depth_um - self.lowest_um) / self.step_um).round()) {
            if let Some(count) = self.counts.get_mut(place as usize).filter(|_| place >= 0.0) {
                *count += 1.0;
            }
        }
        self.counts.iter().sum::<f32>() >= FEWEST_PEAKS * windows
    }

    /// Each window's displacement: the shank's as a whole, and from there each one's own. `None` if nothing fits.
    fn shifts_um(&self, last_um: f64) -> Option<Vec<f64>> {
        let now = contrast(&self.counts, self.step_um);
        let whole = |steps: isize| agreement(&now, &self.reference, steps);
        let last = ((last_um / self.step_um).round() as isize).clamp(-self.reach, self.reach);
        let near = climb(whole, last, self.reach);
        let best = (-self.reach..=self.reach).max_by(|&a, &b| whole(a).total_cmp(&whole(b)))?;
        let common = if whole(best) > JUMP * whole(near) { best } else { near };
        let perfect = (dot(&now, &now) * dot(&self.reference, &self.reference)).sqrt();
        let of_window = |window: &Vec<f32>| {
            let score = |steps: isize| agreement(&now, window, steps);
            let top = climb(score, common, self.reach);
            let [below, at, above] = [top - 1, top, top + 1].map(score);
            let bend = below - 2.0 * at + above;
            let fraction = if bend < 0.0 { ((below - above) / (2.0 * bend)).clamp(-0.5, 0.5) } else { 0.0 };
            (top as f64 + f64::from(fraction)) * self.step_um
        };
        (whole(common) > LEAST_CORRELATION * perfect).then(|| self.windows.iter().map(of_window).collect())
    }
}

impl Registration {
    /// A shank that spans `extent_um`, where its `motion` in the model left it. It is followed if it has a `reference`.
    pub fn new(
        extent_um: [f64; 2],
        motion: Option<&Motion>,
        reference: Option<&DepthProfile>,
        options: &MotionOptions,
    ) -> Self {
        let [lowest, highest] = extent_um;
        let windows = ((highest - lowest) / options.motion_window_um).round().max(1.0);
        let centre = |window: usize| lowest + (window as f64 + 0.5) * (highest - lowest) / windows;
        let depths_um: Vec<f64> = (0..windows as usize).map(centre).collect();
        let last_um = |&depth_um: &f64| motion.map_or(0.0, |motion| motion.at(f64::INFINITY, depth_um));
        let reference = reference.filter(|profile| options.correct_motion && profile.counts.len() > SMOOTHING.len());
        Self {
            displacement_um: depths_um.iter().map(last_um).collect(),
            profiles: reference.map(|profile| Profiles::new(profile, &depths_um, options)),
            had_moved: motion.is_some(),
            has_moved: false,
            depths_um,
        }
    }

    pub fn is_followed(&self) -> bool {
        self.profiles.is_some()
    }

    /// Takes the depths of the latest peaks.
    pub fn add(&mut self, depths_um: &[f64]) {
        let Some(profiles) = &mut self.profiles else { return };
        let last_um = self.displacement_um.iter().sum::<f64>() / self.displacement_um.len() as f64;
        if let Some(shifts_um) = profiles.add(depths_um).then(|| profiles.shifts_um(last_um)).flatten() {
            self.displacement_um = shifts_um;
        }
        // Two limits, so that the traces do not change back and forth.
        let limit_um = if self.has_moved { STILL_UM / 2.0 } else { STILL_UM };
        self.has_moved = self.displacement_um.iter().any(|um| um.abs() > limit_um);
    }

    /// What is to be undone: nothing while a shank that was still in the model stays near its place.
    pub fn motion(&self) -> Result<Option<Motion>> {
        let motion = || Motion::new(vec![0.0], self.depths_um.clone(), self.displacement_um.clone());
        Ok((self.had_moved || self.has_moved).then(motion).transpose()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The peaks of 40 neurons at irregular depths.
    fn peaks(moved_um: impl Fn(f64) -> f64) -> Vec<f64> {
        let depths = (0..40).map(|neuron| f64::from(neuron * neuron * 37 % 1_201));
        depths.flat_map(|depth| [depth + moved_um(depth); 30]).collect()
    }

    fn registration() -> Registration {
        let mut profile = DepthProfile::default();
        profile.step_um = 2.0;
        profile.counts = vec![0.0; 601];
        peaks(|_| 0.0).into_iter().for_each(|depth| profile.counts[(depth / 2.0).round() as usize] += 1.0);
        Registration::new([0.0, 1_200.0], None, Some(&profile), &MotionOptions::default())
    }

    #[test]
    fn a_jump_and_a_stretch_are_followed() {
        let mut shank = registration();
        shank.add(&peaks(|_| 2.0));
        assert_eq!(shank.motion().unwrap(), None);
        shank.add(&peaks(|depth| -30.0 - depth / 300.0));
        let motion = shank.motion().unwrap().unwrap();
        assert!((motion.at(0.0, 600.0) + 32.0).abs() < 1.0, "{motion:?}");
        assert!(motion.at(0.0, 1_000.0) < motion.at(0.0, 200.0) - 0.5, "{motion:?}");
    }

    #[test]
    fn few_peaks_or_other_neurons_move_nothing() {
        let mut shank = registration();
        shank.add(&peaks(|_| 20.0)[..40]);
        assert_eq!(shank.displacement_um, [0.0; 3]);
        shank.add(&(0..1_200).map(|peak| f64::from(peak * peak * peak % 1_193)).collect::<Vec<_>>());
        assert_eq!(shank.displacement_um, [0.0; 3]);
    }
}
