//! A template, unwhitened, on the channels around its largest.

use serde::Serialize;
use spikecube_io::phy::Folder;

/// The most channels that are drawn, and the most samples of each.
const CHANNELS: usize = 12;
const SAMPLES: usize = 160;

/// The value in [`Waveform::rows`] of the peak.
const FULL_SCALE: f32 = 500.0;

#[derive(Serialize)]
pub(crate) struct Waveform {
    /// The main channel first.
    pub channels: Vec<usize>,
    /// One for each channel, scaled to the peak.
    rows: Vec<Vec<i16>>,
    /// The samples of the recording from one value of a row to the next.
    step: usize,
    #[serde(skip)]
    pub peak: f32,
}

impl Waveform {
    /// `gains`, one for each channel, multiply it once it is unwhitened. `None` if the folder lacks this template or it
    /// is zero.
    pub fn new(folder: &Folder, template: usize, gains: Option<&[f64]>) -> Option<Self> {
        let stored = folder.templates.as_ref()?;
        let [_, samples, width] = stored.shape[..] else { return None };
        let dense = stored.values.get(template * samples * width..)?.get(..samples * width)?;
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
        let peak = largest(frames.as_flattened());

        // Writers pad templates with zeros.
        let is_used = |frame: &[f32; CHANNELS]| largest(frame) > 0.0;
        let used = &frames[frames.iter().position(is_used)?..=frames.iter().rposition(is_used)?];
        let step = used.len().div_ceil(SAMPLES);
        let row =
            |slot: usize| used.iter().step_by(step).map(|f| (f[slot] / peak * FULL_SCALE).round() as i16).collect();
        Some(Self { rows: (0..channels.len()).map(row).collect(), channels, step, peak })
    }
}

fn largest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |size, value| value.abs().max(size))
}

fn position_of_largest(values: &[f32]) -> Option<usize> {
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
