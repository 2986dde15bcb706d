//! A template, unwhitened, on the channels around its largest.

use serde::Serialize;
use spikecube_analysis::merge::compare_waveforms;
use spikecube_base::dot;
use spikecube_io::phy::Folder;

use crate::thin::Packed;

/// The most channels that are kept, and the most samples of each that are drawn.
const CHANNELS: usize = 12;
const SAMPLES: usize = 120;

/// Templates of one neuron may be centred this far apart in time.
const MOST_LAG_MS: f64 = 0.2;

pub(crate) struct Waveform {
    /// The main channel first.
    pub channels: Vec<u32>,
    /// `[channel, sample]`.
    values: Vec<f32>,
    /// The norm of each channel, over that of all.
    footprint: Vec<f32>,
    pub peak: f32,
    /// The peak before it was unwhitened.
    pub whitened_peak: f32,
}

/// A waveform as the page holds it.
#[derive(Serialize)]
pub(crate) struct Drawn {
    channels: Vec<u32>,
    /// One for each channel.
    rows: Packed,
    /// The samples of the recording from one value of a row to the next.
    step: usize,
}

impl Waveform {
    /// `dense` is `[sample, channel]`, whitened as the folder's templates are. `gains`, one for each channel, multiply
    /// it once it is unwhitened. `None` if it is zero.
    pub fn new(folder: &Folder, dense: &[f32], gains: Option<&[f64]>) -> Option<Self> {
        let width = *folder.templates.as_ref()?.shape.last()?;
        let inverse = folder.whitening_inverse.as_ref().filter(|matrix| matrix.shape == [width; 2]);
        let gain = |channel: usize| gains.map_or(1.0, |gains| gains[channel] as f32);

        // The whole product with the inverse would take longer than all the rest of the report. The main channel is
        // found on the one sample at which the whitened template peaks, and only its neighbours are unwhitened.
        let mut by_channel = vec![0f32; width];
        for frame in dense.chunks_exact(width.max(1)) {
            by_channel.iter_mut().zip(frame).for_each(|(size, value)| *size = size.max(value.abs()));
        }
        let trace: Vec<_> = dense[position_of_largest(&by_channel)?..].iter().step_by(width).copied().collect();
        let at_peak = &dense[position_of_largest(&trace)? * width..][..width];
        let mut unwhitened = if inverse.is_some() { vec![0.0; width] } else { at_peak.to_vec() };
        let rows = inverse.iter().flat_map(|matrix| matrix.values.chunks_exact(width));
        for (value, row) in at_peak.iter().zip(rows).filter(|(value, _)| **value != 0.0) {
            unwhitened.iter_mut().zip(row).for_each(|(sum, weight)| *sum += value * weight);
        }
        unwhitened.iter_mut().enumerate().for_each(|(channel, value)| *value *= gain(channel));
        let channels = nearest(folder, position_of_largest(&unwhitened)?, width);

        let weight = |from: usize, to: usize| inverse.map_or(f32::from(from == to), |m| m.values[from * width + to]);
        let column =
            |from| std::array::from_fn(|slot| channels.get(slot).map_or(0.0, |&to| weight(from, to) * gain(to)));
        let sources = (0..width).filter(|&from| by_channel[from] > 0.0);
        let weights: Vec<(usize, [f32; CHANNELS])> = sources.map(|from| (from, column(from))).collect();
        let unwhiten = |frame: &[f32]| {
            let mut sums = [0.0; CHANNELS];
            for (value, weights) in weights.iter().map(|(from, weights)| (frame[*from], weights)) {
                sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += value * weight);
            }
            sums
        };
        let frames: Vec<_> = dense.chunks_exact(width).map(unwhiten).collect();
        let values: Vec<_> = (0..channels.len()).flat_map(|slot| frames.iter().map(move |frame| frame[slot])).collect();
        let energy = dot(&values, &values);
        Some(Self {
            footprint: values.chunks(frames.len()).map(|row| (dot(row, row) / energy).sqrt()).collect(),
            peak: largest(&values),
            whitened_peak: by_channel[channels[0]],
            channels: channels.into_iter().map(|channel| channel as u32).collect(),
            values,
        })
    }

    /// `factor` must not be negative.
    pub fn scaled(&self, factor: f32) -> Self {
        Self {
            channels: self.channels.clone(),
            values: self.values.iter().map(|value| value * factor).collect(),
            footprint: self.footprint.clone(),
            peak: self.peak * factor,
            whitened_peak: self.whitened_peak * factor,
        }
    }

    /// The cosine between their channels' sizes, which is quick to find, and no less than [`Waveform::cosine`] is.
    /// `None` unless the other's main channel is among these.
    pub fn overlap(&self, other: &Self) -> Option<f32> {
        let size_on = |channel: &u32| Some(self.footprint[self.channels.iter().position(|own| own == channel)?]);
        size_on(&other.channels[0])?;
        Some(
            other
                .channels
                .iter()
                .zip(&other.footprint)
                .filter_map(|(channel, size)| Some(size * size_on(channel)?))
                .sum(),
        )
    }

    /// The cosine between two of one folder at the best lag, from 0 to 1.
    pub fn cosine(&self, other: &Self, sample_rate: f64) -> f32 {
        let reach = (MOST_LAG_MS * sample_rate / 1e3).round() as isize;
        let likeness =
            compare_waveforms((&self.channels, &self.values), (&other.channels, &other.values), -reach..=reach);
        let norms = dot(&self.values, &self.values).sqrt() * dot(&other.values, &other.values).sqrt();
        let cosine = likeness.map_or(0.0, |likeness| likeness.dot / norms);
        if cosine > 0.0 { cosine.min(1.0) } else { 0.0 }
    }

    pub fn drawn(&self) -> Drawn {
        let samples = self.values.len() / self.channels.len();
        // Writers pad templates with zeros.
        let is_used = |&sample: &usize| self.values.chunks(samples).any(|row| row[sample] != 0.0);
        let used =
            (0..samples).find(is_used).unwrap_or(0)..(0..samples).rfind(is_used).map_or(samples, |last| last + 1);
        let step = used.len().div_ceil(SAMPLES);
        let kept: Vec<_> =
            self.values.chunks(samples).flat_map(|row| row[used.clone()].iter().step_by(step)).copied().collect();
        Drawn { channels: self.channels.clone(), rows: Packed::new(&kept, used.len().div_ceil(step)), step }
    }
}

pub(crate) fn largest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |size, value| value.abs().max(size))
}

pub(crate) fn position_of_largest(values: &[f32]) -> Option<usize> {
    let size = largest(values);
    values.iter().position(|value| size > 0.0 && value.abs() == size)
}

/// `main`, then the channels nearest it on its shank.
fn nearest(folder: &Folder, main: usize, width: usize) -> Vec<usize> {
    let shank = |channel: usize| folder.channel_shanks.as_ref().and_then(|shanks| shanks.get(channel));
    let distance = |channel: usize| match &folder.channel_positions {
        Some(at) => (at[channel][0] - at[main][0]).powi(2) + (at[channel][1] - at[main][1]).powi(2),
        None => channel.abs_diff(main) as f64,
    };
    let mut others: Vec<_> = (0..width).filter(|&channel| channel != main && shank(channel) == shank(main)).collect();
    others.sort_by(|&a, &b| distance(a).total_cmp(&distance(b)));
    [main].into_iter().chain(others).take(CHANNELS).collect()
}
