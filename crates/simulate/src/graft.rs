//! A donor's waveform at any place and time: kriged between its channels, and resampled between its samples.

use std::f64::consts::PI;

use spikecube_model::Probe;

use crate::{
    donor::{Footprint, SAME_UM, is_same, offset},
    store::add_scaled,
    waveform::Grid,
};

/// The width of the kriging kernel, in pitches. A narrower one sags between channels, and a wider one rings.
/// For a field 30 µm wide on Neuropixels 1.0, the error is 2% at 1 and 8% at 2; on 2.0 it is 1.6% and 0.4%.
const KERNEL_PITCHES: f64 = 1.25;

/// The field ends this many pitches from the nearest of the donor's channels.
const MARGIN_PITCHES: f64 = 2.0;

/// The pitch of a channel that has no neighbour, in µm: about the width of a field.
const LONE_PITCH_UM: f64 = 30.0;

/// Added to the kernel's diagonal, so that channels in nearly one place do not make it singular.
const RIDGE: f64 = 1e-5;

/// Lanczos' window reaches this many samples each way, and is flat to about three quarters of the Nyquist frequency.
const LOBES: usize = 8;

/// A place at which the field is known.
#[derive(Debug)]
struct Site {
    channel: usize,
    /// From the main channel.
    offset: [f64; 2],
    /// The waveform as a table of the [`Grid`]; `None` on a channel beside the donor's, where it is 0.
    waveform: Option<Vec<f32>>,
    /// The table that is weighted by the kernel around this site.
    coefficients: Vec<f32>,
}

/// The field of a unit that has a donor's shape.
#[derive(Debug)]
pub(crate) struct Graft {
    pub grid: Grid,
    /// No place farther than this from the main channel sees the unit.
    pub reach_um: f64,
    pitch_um: f64,
    sites: Vec<Site>,
}

impl Graft {
    pub fn new(footprint: &Footprint, probe: &Probe, live: &[usize], sample_rate: f64) -> Self {
        let main = footprint.main_channel();
        let samples = footprint.rows[0].values.len();
        let grid = Grid::spanning(sample_rate, footprint.peak_sample + LOBES, samples + 2 * LOBES);
        let distances = (0..probe.channels()).map(|channel| probe.distance(main, channel));
        let nearest = distances.filter(|&distance| distance > SAME_UM).fold(f64::INFINITY, f64::min);
        let pitch_um = if nearest.is_finite() { nearest } else { LONE_PITCH_UM };
        let margin_um = MARGIN_PITCHES * pitch_um;

        let mut channels: Vec<usize> = footprint.rows.iter().map(|row| row.channel).collect();
        let radius_um = channels.iter().map(|&channel| probe.distance(main, channel)).fold(0.0, f64::max);
        let is_beside = |&channel: &usize| {
            !channels.contains(&channel)
                && channels.iter().any(|&own| probe.distance(own, channel) < margin_um + SAME_UM)
        };
        let beside: Vec<usize> = live.iter().copied().filter(is_beside).collect();
        channels.extend(beside);
        let offsets: Vec<_> = channels.iter().map(|&channel| offset(probe, main, channel)).collect();

        let equation = |(at, &site): (usize, &[f64; 2])| {
            let mut equation: Vec<f64> = offsets.iter().map(|&other| kernel(site, other, pitch_um)).collect();
            equation[at] += RIDGE;
            equation.extend(footprint.rows.get(at).into_iter().flat_map(|row| &row.values));
            equation.resize(offsets.len() + samples, 0.0);
            equation
        };
        let mut equations: Vec<_> = offsets.iter().enumerate().map(equation).collect();
        eliminate(&mut equations);

        let taps = lanczos_taps(grid.phases);
        let site = |at: usize| Site {
            channel: channels[at],
            offset: offsets[at],
            waveform: footprint.rows.get(at).map(|row| table(&row.values, &taps)),
            coefficients: table(&equations[at][offsets.len()..], &taps),
        };
        Self { sites: (0..channels.len()).map(site).collect(), grid, reach_um: radius_um + margin_um, pitch_um }
    }

    /// Adds to the `row` of a channel, which lies at `place` from the unit, a spike that is `offset` samples after
    /// `row[sample]`.
    pub fn add(&self, row: &mut [f32], channel: usize, place: [f64; 2], sample: i64, offset: f64, size: f64) {
        let Some((inside, first)) = self.grid.overlap(row.len(), sample, offset) else { return };
        let row = &mut row[inside];
        // Of sites in one place, a channel sees its own.
        let here = self.sites.iter().filter(|site| is_same(site.offset, place));
        if let Some(site) = here.min_by_key(|site| site.channel != channel) {
            site.waveform.iter().for_each(|waveform| add_scaled(row, &waveform[first..], size as f32));
            return;
        }
        let margin = (MARGIN_PITCHES * self.pitch_um).powi(2);
        if self.sites.iter().any(|site| site.waveform.is_some() && squared_distance(site.offset, place) < margin) {
            for site in &self.sites {
                let weight = size * kernel(site.offset, place, self.pitch_um);
                add_scaled(row, &site.coefficients[first..], weight as f32);
            }
        }
    }
}

fn squared_distance(a: [f64; 2], b: [f64; 2]) -> f64 {
    (a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2)
}

/// Cauchy's kernel, which falls as a power of distance, as fields do.
fn kernel(a: [f64; 2], b: [f64; 2], pitch_um: f64) -> f64 {
    1.0 / (1.0 + squared_distance(a, b) / (KERNEL_PITCHES * pitch_um).powi(2))
}

/// Turns the rows of `[A | B]` into those of `[I | A⁻¹·B]`. `A` is positive definite, so no rows need be swapped.
fn eliminate(rows: &mut [Vec<f64>]) {
    for at in 0..rows.len() {
        let pivot: Vec<f64> = rows[at].iter().map(|value| value / rows[at][at]).collect();
        for row in rows.iter_mut() {
            let factor = row[at];
            row.iter_mut().zip(&pivot).for_each(|(value, pivot)| *value -= factor * pivot);
        }
        rows[at] = pivot;
    }
}

/// For each phase after a sample, the weights of the samples from `LOBES − 1` before it to `LOBES` after.
fn lanczos_taps(phases: usize) -> Vec<[f64; 2 * LOBES]> {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
    let weight = |lag: f64| sinc(lag) * sinc(lag / LOBES as f64);
    let taps = |phase: usize| {
        std::array::from_fn(|tap| weight((tap + 1) as f64 - LOBES as f64 - phase as f64 / phases as f64))
    };
    (0..phases).map(taps).collect()
}

/// `[phase, sample]` values, from `LOBES` samples before the first to as many after the last.
fn table(values: &[f64], taps: &[[f64; 2 * LOBES]]) -> Vec<f32> {
    let zeros = [0.0; 2 * LOBES];
    let padded = [&zeros[1..], values, &zeros].concat();
    let mut table = Vec::new();
    for taps in taps {
        let value = |window: &[f64]| window.iter().zip(taps).map(|(value, tap)| value * tap).sum::<f64>() as f32;
        table.extend(padded.windows(2 * LOBES).map(value));
    }
    table
}
