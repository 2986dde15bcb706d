//! A unit as the mean of its spikes at each displacement, and the templates made of those means.
//!
//! Interpolation undoes only part of a displacement, since a probe samples a unit's field too coarsely. So under drift
//! a unit has a mean at each of a few displacements, its knots, and each chunk is matched with the nearest.

use rayon::prelude::*;
use spikecube_synapse::{Neighbourhoods, matching::Template};

use crate::{Polarity, Result};

/// A channel stays in a template if it holds this much energy, or this share of the template's.
const KEPT_ENERGY: f32 = 2.0;
const KEPT_SHARE: f32 = 0.004;

/// The rows, components and samples that units are laid out in.
#[derive(Clone, Copy)]
pub(crate) struct Layout<'a> {
    pub near: &'a Neighbourhoods,
    /// `[component, sample]`, orthonormal.
    pub basis: &'a [f32],
    pub len: usize,
    pub before: usize,
    pub knots: usize,
}

pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a_lanes, a_rest), (b_lanes, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let sums = a_lanes
        .iter()
        .zip(b_lanes)
        .fold([0.0; 8], |sums: [f32; 8], (a, b)| std::array::from_fn(|at| sums[at] + a[at] * b[at]));
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

pub(crate) fn add_scaled(sums: &mut [f32], values: &[f32], scale: f32) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value);
}

impl Layout<'_> {
    pub fn components(&self) -> usize {
        self.basis.len() / self.len
    }

    /// The values of a waveform, `[neighbour, sample]`.
    pub fn values(&self) -> usize {
        self.near.width() * self.len
    }

    /// The values of a spike's features, `[component, neighbour]`.
    pub fn dimensions(&self) -> usize {
        self.near.width() * self.components()
    }

    pub fn features(&self, waveform: &[f32]) -> Vec<f32> {
        self.basis
            .chunks(self.len)
            .flat_map(|vector| waveform.chunks(self.len).map(move |row| dot(row, vector)))
            .collect()
    }

    pub fn waveform(&self, features: &[f32]) -> Vec<f32> {
        let mut waveform = vec![0.0; self.values()];
        for (vector, weights) in self.basis.chunks(self.len).zip(features.chunks(self.near.width())) {
            waveform.chunks_mut(self.len).zip(weights).for_each(|(row, &weight)| add_scaled(row, vector, weight));
        }
        waveform
    }

    /// Shrinks each row of a mean of `count` spikes by the share of it that is noise, within the basis and outside it.
    pub fn denoised(&self, waveform: &[f32], count: f32) -> Vec<f32> {
        let inside = self.waveform(&self.features(waveform));
        // The band holds about this many dimensions outside the basis, each with a variance of at most 1.
        let noise = [self.components() as f32, 0.4 * self.len as f32].map(|dimensions| dimensions / count);
        let mut denoised = Vec::with_capacity(waveform.len());
        for (row, inside) in waveform.chunks(self.len).zip(inside.chunks(self.len)) {
            let within = dot(inside, inside);
            let [kept, rest] = [(within, noise[0]), (dot(row, row) - within, noise[1])]
                .map(|(energy, noise)| if energy > noise { 1.0 - noise / energy } else { 0.0 });
            denoised.extend(row.iter().zip(inside).map(|(value, inside)| kept * inside + rest * (value - inside)));
        }
        denoised
    }
}

/// The mean of `count` spikes, `[neighbour, sample]`.
#[derive(Clone, Default)]
pub(crate) struct Mean {
    pub count: f32,
    pub waveform: Vec<f32>,
}

impl Mean {
    /// From the sum of `count` residuals, and the template that was subtracted with the sum of its amplitudes.
    pub fn of_sums(count: f32, mut residuals: Vec<f32>, subtracted: Option<(&[f32], f32)>) -> Self {
        if let Some((template, amplitudes)) = subtracted {
            add_scaled(&mut residuals, template, amplitudes);
        }
        residuals.iter_mut().for_each(|value| *value /= count.max(1.0));
        Self { count, waveform: residuals }
    }

    /// The mean of means, each weighed by its count times its weight. The count is that of as little noise.
    pub fn pooled<'a>(means: impl Iterator<Item = (&'a Self, f32)>, values: usize) -> Self {
        let (mut waveform, mut total, mut variance) = (vec![0.0; values], 0.0, 0.0);
        for (mean, weight) in means.filter(|(mean, _)| mean.count > 0.0) {
            add_scaled(&mut waveform, &mean.waveform, weight * mean.count);
            (total, variance) = (total + weight * mean.count, variance + weight * weight * mean.count);
        }
        if total > 0.0 {
            waveform.iter_mut().for_each(|value| *value /= total);
        }
        Self { count: if total > 0.0 { total * total / variance } else { 0.0 }, waveform }
    }
}

/// A unit, on the neighbourhood of its main channel.
#[derive(Clone)]
pub(crate) struct Unit {
    pub channel: u32,
    pub knots: Vec<Mean>,
}

impl Unit {
    pub fn count(&self) -> f32 {
        self.knots.iter().map(|knot| knot.count).sum()
    }

    pub fn mean(&self, layout: &Layout) -> Mean {
        Mean::pooled(self.knots.iter().map(|knot| (knot, 1.0)), layout.values())
    }

    /// The mean at a knot, helped by the knots near it: the nearest with spikes, where it has none.
    pub fn mean_at(&self, knot: usize, layout: &Layout) -> Mean {
        let weight = |other: usize| 1.0 / (1.0 + 4.0 * (knot.abs_diff(other) as f32).powi(5));
        Mean::pooled(self.knots.iter().enumerate().map(|(other, mean)| (mean, weight(other))), layout.values())
    }

    /// The same unit on the neighbourhood of `channel`, `lag` samples earlier. What it has no value for is `filler`'s.
    pub fn moved(&self, channel: u32, lag: isize, filler: &[f32], layout: &Layout) -> Self {
        let (from, to, len) = (layout.near.of(self.channel as usize), layout.near.of(channel as usize), layout.len);
        let (skipped, blank) = (lag.max(0) as usize, (-lag).max(0) as usize);
        let moved = |mean: &Mean| {
            let mut waveform = filler.to_vec();
            for (row, channel) in waveform.chunks_mut(len).zip(to).filter(|_| mean.count > 0.0) {
                if let Some(at) = from.iter().position(|own| own == channel) {
                    row[blank..len - skipped]
                        .copy_from_slice(&mean.waveform[at * len + skipped..(at + 1) * len - blank]);
                }
            }
            Mean { count: mean.count, waveform: if mean.count > 0.0 { waveform } else { Vec::new() } }
        };
        Self { channel, knots: self.knots.iter().map(moved).collect() }
    }

    /// The same unit with its peak on the main channel, at the window's centre.
    ///
    /// With either polarity a trough wins unless a peak is much larger, so that a unit keeps to one of its lobes.
    pub fn centred(self, polarity: Polarity, layout: &Layout) -> Self {
        let mean = self.mean(layout);
        let size = |value: f32| match polarity {
            Polarity::Negative => -value,
            Polarity::Positive => value,
            _ => (-value).max(0.6 * value),
        };
        let sizes = layout.denoised(&mean.waveform, mean.count).into_iter().map(size).enumerate();
        let (peak, _) = sizes.fold((layout.before, 0.0), |best, next| if next.1 > best.1 { next } else { best });
        let (row, lag) = (peak / layout.len, (peak % layout.len) as isize - layout.before as isize);
        if peak == layout.before {
            return self;
        }
        self.moved(layout.near.of(self.channel as usize)[row], lag, &vec![0.0; layout.values()], layout)
    }

    /// What to match at each knot: the mean, and as much of the knot's own difference from it as is not noise.
    pub fn shape(&self, layout: &Layout) -> Shape {
        let mean = self.mean(layout);
        let common = layout.denoised(&mean.waveform, mean.count);
        let at_knot = |knot: usize| {
            let mut local = self.mean_at(knot, layout);
            add_scaled(&mut local.waveform, &mean.waveform, -1.0);
            let mut waveform = layout.denoised(&local.waveform, local.count / 1.5);
            add_scaled(&mut waveform, &common, 1.0);
            waveform
        };
        let mut knots: Vec<Vec<f32>> =
            if layout.knots == 1 { vec![common.clone()] } else { (0..layout.knots).map(at_knot).collect() };
        for waveform in &mut knots {
            let least = KEPT_ENERGY.min(KEPT_SHARE * dot(waveform, waveform));
            waveform.chunks_mut(layout.len).skip(1).filter(|row| dot(row, row) < least).for_each(|row| row.fill(0.0));
        }
        Shape { channel: self.channel, mean: common, knots }
    }
}

/// A unit's waveforms, each `[neighbour, sample]`.
#[derive(Clone)]
pub(crate) struct Shape {
    pub channel: u32,
    pub mean: Vec<f32>,
    pub knots: Vec<Vec<f32>>,
}

impl Shape {
    pub fn energy(&self) -> f32 {
        dot(&self.mean, &self.mean)
    }

    /// The mean and its channels, without padding.
    pub fn sparse<'a>(&'a self, layout: &Layout<'a>) -> (&'a [u32], &'a [f32]) {
        let channels = layout.near.of(self.channel as usize);
        (channels, &self.mean[..channels.len() * layout.len])
    }
}

/// Every unit's template at every knot, `[unit, knot]`, on the channels where it is not 0.
pub(crate) fn templates(shapes: &[Shape], layout: &Layout) -> Result<Vec<Template>> {
    let template = |(channel, waveform): (u32, &Vec<f32>)| {
        let rows = layout.near.of(channel as usize).iter().zip(waveform.chunks(layout.len));
        let (channels, rows): (Vec<u32>, Vec<&[f32]>) =
            rows.filter(|(own, row)| **own == channel || row.iter().any(|&value| value != 0.0)).unzip();
        Ok(Template::new(channels, rows.concat())?)
    };
    shapes
        .par_iter()
        .flat_map_iter(|shape| shape.knots.iter().map(|knot| (shape.channel, knot)))
        .map(template)
        .collect()
}
