//! The shape of one unit's spike, in time and in space.

use std::{f64::consts::TAU, ops::Range};

use rand::Rng;

use crate::store::add_mixed;

/// The distance in the probe's plane at which a unit's field ends, in µm.
pub(crate) const REACH_UM: f64 = 160.0;

/// A waveform lasts from this long before its peak to this long after, in ms.
const BEFORE_MS: f64 = 1.2;
const AFTER_MS: f64 = 2.8;

/// Above any difference in delay between two channels, in ms.
const DELAY_MS: f64 = 0.5;

/// Waveforms are tabulated at this rate or a little more, so a spike's time is right to 1 µs.
const TABLE_HZ: f64 = 480_000.0;

/// The distance at which half of the waveform has its far shape, in µm.
const FAR_UM: f64 = 60.0;

/// What a channel sees of a unit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct View {
    pub gain: f64,
    /// The share of the far shape.
    pub far: f64,
    pub delay_ms: f64,
}

/// How a unit's spike changes with the place it is seen from.
#[derive(Debug)]
pub(crate) struct Field {
    pub height_um: f64,
    power: f64,
    /// Distances across the shank count this much more than those along it.
    stretch: f64,
    /// Delay per µm below and above the soma.
    slowness_ms: [f64; 2],
}

impl Field {
    pub fn draw(rng: &mut impl Rng) -> Self {
        Self {
            height_um: rng.random_range(10.0..40.0),
            power: rng.random_range(1.4..2.4),
            stretch: rng.random_range(0.8..1.4),
            // From 0.5 to 5 m/s.
            slowness_ms: [(); 2].map(|()| rng.random_range(0.2e-3..2e-3)),
        }
    }

    /// The view from `[dx, dy]` µm away from the soma; `None` out of reach.
    pub fn view(&self, [dx, dy]: [f64; 2]) -> Option<View> {
        let taper = 1.0 - ((dx * dx + dy * dy) / (REACH_UM * REACH_UM)).powi(2);
        let planar = (dx * self.stretch).powi(2) + dy * dy;
        // The soma's radius keeps the field finite.
        let closest = self.height_um.powi(2) + 15.0 * 15.0;
        (taper > 0.0).then(|| View {
            gain: taper * (closest / (closest + planar)).powf(self.power / 2.0),
            far: planar / (planar + FAR_UM * FAR_UM),
            delay_ms: dy.abs() * self.slowness_ms[usize::from(dy > 0.0)],
        })
    }
}

/// Gaussian lobes of `[height, centre, width before, width after]`, in ms.
struct Lobes([[f64; 4]; 3]);

impl Lobes {
    fn at(&self, ms: f64) -> f64 {
        let lobe = |&[height, centre, before, after]: &[f64; 4]| {
            height * (-0.5 * ((ms - centre) / if ms < centre { before } else { after }).powi(2)).exp()
        };
        self.0.iter().map(lobe).sum()
    }

    /// `[phase, sample]` values, with the trough at −1 on sample `before` of phase 0, fading to 0 at both ends.
    fn table(&self, grid: &Grid) -> Vec<f32> {
        let near_zero = (-150..=150).map(|us| f64::from(us) * 1e-3);
        let (depth, trough) = near_zero.map(|ms| (-self.at(ms), ms)).fold((0.0, 0.0), |a, b| if b > a { b } else { a });
        let value = |at: usize| {
            let sample = (at % grid.len) as f64 + (at / grid.len) as f64 / grid.phases as f64;
            let ms = (sample - grid.before as f64) / grid.per_ms;
            let inside = (f64::min(ms + BEFORE_MS, AFTER_MS - ms) / 0.5).clamp(0.0, 1.0);
            (self.at(ms + trough) / depth * (inside * TAU / 4.0).sin().powi(2)) as f32
        };
        (0..grid.phases * grid.len).map(value).collect()
    }
}

/// The sampling of waveforms at one rate.
#[derive(Debug)]
pub(crate) struct Grid {
    pub per_ms: f64,
    before: usize,
    len: usize,
    pub phases: usize,
}

impl Grid {
    pub fn new(sample_rate: f64) -> Self {
        let per_ms = sample_rate / 1e3;
        let before = (BEFORE_MS * per_ms).ceil() as usize;
        let len = before + (AFTER_MS * per_ms).ceil() as usize;
        Self::spanning(sample_rate, before, len)
    }

    /// For waveforms of `len` samples, of which `before` precede the peak.
    pub fn spanning(sample_rate: f64, before: usize, len: usize) -> Self {
        Self { per_ms: sample_rate / 1e3, before, len, phases: (TABLE_HZ / sample_rate).ceil() as usize }
    }

    /// The samples of a row of `frames` that a spike touches, whose peak is `offset` samples after `sample`, and the
    /// place of the first of them in a `[phase, sample]` table.
    pub fn overlap(&self, frames: usize, sample: i64, offset: f64) -> Option<(Range<usize>, usize)> {
        let (steps, phases) = ((-offset * self.phases as f64).round() as i64, self.phases as i64);
        let start = sample - self.before as i64 - steps.div_euclid(phases);
        let (from, to) = (start.max(0), (start + self.len as i64).min(frames as i64));
        let first = steps.rem_euclid(phases) as usize * self.len + (from - start) as usize;
        (from < to).then_some((from as usize..to as usize, first))
    }

    /// The most samples before and after its time that a spike can touch, with its delays and sampling shifts.
    pub fn extent(&self) -> [u64; 2] {
        [self.before, self.len - self.before].map(|samples| samples as u64 + (DELAY_MS * self.per_ms) as u64 + 4)
    }
}

/// A unit's waveform near its soma and far from it.
#[derive(Debug)]
pub(crate) struct Shapes([Vec<f32>; 2]);

impl Shapes {
    /// A capacitive lobe, the sodium trough, and the slower repolarisation.
    pub fn draw(rng: &mut impl Rng, grid: &Grid) -> Self {
        let narrow = rng.random_bool(0.25);
        let mut draw = |low: f64, high: f64| rng.random_range(low..high);
        let (width, rebound) =
            if narrow { (draw(0.06, 0.09), draw(0.25, 0.4)) } else { (draw(0.09, 0.15), draw(0.5, 0.85)) };
        let (lead, tail, skew, length) = (draw(0.0, 0.15), draw(0.2, 0.45), draw(1.0, 1.6), draw(0.6, 0.9));
        let lobes = |width: f64, lead: f64, tail: f64| {
            Lobes([
                [lead, -2.5 * width, 1.3 * width, width],
                [-1.0, 0.0, width, skew * width],
                [tail, rebound, 0.4 * rebound, length * rebound],
            ])
        };
        let far = lobes(width * draw(1.1, 1.5), draw(0.1, 0.55), tail * draw(0.5, 1.2));
        Self([lobes(width, lead, tail).table(grid), far.table(grid)])
    }

    /// Adds a spike whose peak is `offset` samples after `row[sample]`, with these weights of the two shapes.
    pub fn add(&self, grid: &Grid, row: &mut [f32], sample: i64, offset: f64, weights: [f32; 2]) {
        if let Some((inside, first)) = grid.overlap(row.len(), sample, offset) {
            add_mixed(&mut row[inside], [&self.0[0][first..], &self.0[1][first..]], weights);
        }
    }
}
