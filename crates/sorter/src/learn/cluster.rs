//! A cluster as the mean of its spikes in each displacement bin, and the template made of those means.

use multiversion::multiversion;
use spikecube_base::{add_scaled, dot};
use spikecube_model::UnitTemplate;

use super::{far::Far, layout::Layout};
use crate::Polarity;

/// A channel stays in a template if it holds this much energy, or this share of the template's.
const KEPT_ENERGY: f32 = 2.0;
const KEPT_SHARE: f32 = 0.004;
/// With either polarity a peak counts for this share of a trough, so that a cluster keeps to one of its lobes.
const PEAK_WEIGHT: f32 = 0.6;
/// A bin's difference from the overall mean has about this multiple of the noise of the bin's own mean.
const DIFFERENCE_NOISE: f32 = 1.5;
/// A spike in the next displacement bin weighs `1 / (1 + NEXT_BIN)` of one in the bin itself.
const NEXT_BIN: f32 = 4.0;
/// Beyond that, its weight in a mean falls with this power of the distance: the nearest bin with spikes decides.
const MEAN_FALLOFF: i32 = 5;
/// As evidence that the cluster is seen there, it falls more slowly.
const SUPPORT_FALLOFF: i32 = 3;

fn nearness(a: usize, b: usize, falloff: i32) -> f32 {
    1.0 / (1.0 + NEXT_BIN * (a.abs_diff(b) as f32).powi(falloff))
}

/// The mean of `count` spikes, `[neighbour, sample]`; or where that is said, `[neighbour, component]`.
#[derive(Clone, Default)]
pub(super) struct Mean {
    pub count: f32,
    pub waveform: Vec<f32>,
}

/// The sum of `means`, each times its weight and its count over the `total`.
#[multiversion(targets("x86_64+avx2"))]
fn weighed(means: &[(&Mean, f32)], total: f32, values: usize) -> Vec<f32> {
    let mut waveform = vec![0.0; values];
    for (mean, weight) in means {
        add_scaled(&mut waveform, &mean.waveform, weight * mean.count / total);
    }
    waveform
}

impl Mean {
    /// From the sum of `count` waveforms.
    pub fn of_sum(count: f32, mut sum: Vec<f32>) -> Self {
        sum.iter_mut().for_each(|value| *value /= count.max(1.0));
        Self { count, waveform: sum }
    }

    /// The mean of means, each weighed by its count times its weight. The count is that of as little noise.
    pub fn pooled<'a>(means: impl Iterator<Item = (&'a Self, f32)>, values: usize) -> Self {
        let means: Vec<(&Self, f32)> = means.filter(|(mean, _)| mean.count > 0.0).collect();
        let total: f32 = means.iter().map(|(mean, weight)| weight * mean.count).sum();
        let variance: f32 = means.iter().map(|(mean, weight)| weight * weight * mean.count).sum();
        Self {
            count: if total > 0.0 { total * total / variance } else { 0.0 },
            waveform: weighed(&means, total, values),
        }
    }

    /// The mean in one of the displacement `bins`, helped by those near it.
    pub fn around(bins: &[Self], bin: usize, values: usize) -> Self {
        Self::pooled(bins.iter().enumerate().map(|(other, mean)| (mean, nearness(bin, other, MEAN_FALLOFF))), values)
    }
}

/// Some spikes, on the neighbourhood of their main channel.
#[derive(Clone)]
pub(super) struct Cluster {
    pub channel: u32,
    pub bins: Vec<Mean>,
    pub far: Far,
}

impl Cluster {
    pub fn count(&self) -> f32 {
        self.bins.iter().map(|bin| bin.count).sum()
    }

    pub fn is_finite(&self) -> bool {
        self.bins.iter().all(|bin| dot(&bin.waveform, &bin.waveform).is_finite())
    }

    pub fn mean(&self, layout: &Layout) -> Mean {
        Mean::pooled(self.bins.iter().map(|bin| (bin, 1.0)), layout.values())
    }

    fn mean_at(&self, bin: usize, layout: &Layout) -> Mean {
        Mean::around(&self.bins, bin, layout.values())
    }

    /// The spikes that are in a bin or near it.
    pub fn support(&self, bin: usize) -> f32 {
        self.bins.iter().enumerate().map(|(other, mean)| mean.count * nearness(bin, other, SUPPORT_FALLOFF)).sum()
    }

    /// The same cluster on the neighbourhood of `channel`, `lag` samples earlier. What it has no value for is `filler`'s.
    pub fn moved(&self, channel: u32, lag: isize, filler: &[f32], layout: &Layout) -> Self {
        let from = layout.near.of(self.channel as usize);
        let len = layout.len;
        let skipped = lag.max(0) as usize;
        let blank = (-lag).max(0) as usize;
        let moved = |mean: &Mean| {
            if mean.count == 0.0 {
                return Mean::default();
            }
            let mut waveform = filler.to_vec();
            for (row, channel) in waveform.chunks_mut(len).zip(layout.near.of(channel as usize)) {
                if let Some(at) = from.iter().position(|own| own == channel) {
                    let source = &mean.waveform[at * len..][..len];
                    row[blank..len - skipped].copy_from_slice(&source[skipped..len - blank]);
                }
            }
            Mean { count: mean.count, waveform }
        };
        Self { channel, bins: self.bins.iter().map(moved).collect(), far: self.far.advanced(lag) }
    }

    /// The same cluster with its peak on the main channel, at the window's centre.
    pub fn centred(self, polarity: Polarity, layout: &Layout) -> Self {
        let mean = self.mean(layout);
        let size = |value: f32| match polarity {
            Polarity::Negative => -value,
            Polarity::Positive => value,
            _ => (-value).max(PEAK_WEIGHT * value),
        };
        let mut peak = layout.before;
        let mut largest = 0.0;
        for (at, size) in layout.denoised(&mean.waveform, mean.count).into_iter().map(size).enumerate() {
            if size > largest {
                peak = at;
                largest = size;
            }
        }
        if peak == layout.before {
            return self;
        }
        let channel = layout.near.of(self.channel as usize)[peak / layout.len];
        let lag = (peak % layout.len) as isize - layout.before as isize;
        // Channels that join the neighbourhood come from the far part, and those that leave it go there.
        let mut far = self.far.advanced(lag);
        let mut filler = vec![0.0; layout.values()];
        for (row, channel) in filler.chunks_mut(layout.len).zip(layout.near.of(channel as usize)) {
            far.0.get(channel).into_iter().for_each(|own| row.copy_from_slice(own));
        }
        if !far.0.is_empty() {
            let near = layout.near.of(self.channel as usize);
            far.add(near, &mean.waveform[..near.len() * layout.len], lag, 1.0);
        }
        Self { far: far.outside(channel, layout), ..self.moved(channel, lag, &filler, layout) }
    }

    /// What to match in each bin: the mean, and as much of the bin's own difference from it as is not noise.
    pub fn template(&self, layout: &Layout) -> UnitTemplate {
        let mean = self.mean(layout);
        let common = layout.denoised(&mean.waveform, mean.count);
        let in_bin = |bin: usize| {
            let mut local = self.mean_at(bin, layout);
            add_scaled(&mut local.waveform, &mean.waveform, -1.0);
            let mut waveform = layout.denoised(&local.waveform, local.count / DIFFERENCE_NOISE);
            add_scaled(&mut waveform, &common, 1.0);
            waveform
        };
        let channels = layout.near.of(self.channel as usize).to_vec();
        let values = channels.len() * layout.len;
        let mut template = UnitTemplate::new(0, channels, common[..values].to_vec(), 1);
        if layout.bins > 1 {
            template.displaced = (0..layout.bins).map(in_bin).collect();
        }
        for waveform in &mut template.displaced {
            waveform.truncate(values);
            let least = KEPT_ENERGY.min(KEPT_SHARE * dot(waveform, waveform));
            waveform.chunks_mut(layout.len).skip(1).filter(|row| dot(row, row) < least).for_each(|row| row.fill(0.0));
        }
        for (&channel, row) in &self.far.0 {
            template.channels.push(channel);
            template.displaced.iter_mut().chain([&mut template.mean]).for_each(|waveform| waveform.extend(row));
        }
        template
    }
}
