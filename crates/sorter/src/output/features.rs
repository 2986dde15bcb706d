//! The features of every matched spike, on disk until they are written for Phy.

use std::{
    fs::File,
    io::{BufReader, Read, Write},
    path::PathBuf,
};

use spikecube_base::dot;
use spikecube_io::phy::Features;
use spikecube_model::SortModel;

use super::Finished;
use crate::{FEATURE_COMPONENTS, Matched, Matcher, Result, error::failed, stream::Stream};

const BUFFER_BYTES: usize = 1 << 20;

/// A file of `[spike, component, channel]` as little-endian `f32`.
pub(super) struct FeatureFile {
    path: PathBuf,
    width: usize,
    /// Each template's sorted channels.
    channels: Vec<Vec<u32>>,
}

impl FeatureFile {
    pub fn new(path: PathBuf, matcher: &Matcher, model: &SortModel) -> Self {
        let width = matcher.feature_width();
        // A short neighbourhood is filled with other channels, whose features are 0: Phy needs each row's to differ.
        let filled = |template: usize| {
            let near = matcher.feature_channels(template);
            near.iter().copied().chain((0..).filter(|channel| !near.contains(channel))).take(width).collect()
        };
        Self { path, width, channels: (0..model.templates.list.len()).map(filled).collect() }
    }

    /// Matches the whole stream, and writes the file.
    pub fn fill(&self, matcher: &Matcher, stream: &Stream) -> Result<Matched> {
        let mut file = File::create(&self.path).map_err(failed("write", &self.path))?;
        matcher.push_all(stream, |values| {
            file.write_all(bytemuck::cast_slice(values)).map_err(failed("write", &self.path))
        })
    }

    /// `[unit, channel]`, as indices among the neural channels.
    pub fn unit_channels(&self, finished: &Finished) -> Vec<u32> {
        let sorted = finished.curated.units.iter().flat_map(|unit| &self.channels[unit.template]);
        sorted.map(|&channel| finished.model.preprocessing.channels[channel as usize].index as u32).collect()
    }

    /// The features of the spikes that were kept, on their units' channels.
    ///
    /// A unit's first component is positive on its main channel, as Kilosort's is for a usual spike: phylib finds a
    /// spike's depth from the positive ones alone. `spike_units` are indices among the units.
    pub fn for_phy<'a>(
        &'a self,
        finished: &'a Finished,
        unit_channels: &'a [u32],
        spike_units: &'a [u32],
    ) -> Result<Features<'a>> {
        let Finished { model, matched, curated, .. } = finished;
        let width = self.width;
        let samples = model.preprocessing.samples();
        let first: Vec<f32> = model.preprocessing.basis[..samples].iter().map(|&value| value as f32).collect();
        let sign = |template: usize| dot(&model.templates.list[template].mean[..samples], &first).signum();
        let signs: Vec<f32> = curated.units.iter().map(|unit| sign(unit.template)).collect();

        let file = File::open(&self.path).map_err(failed("read", &self.path))?;
        let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
        let mut stored = vec![0f32; FEATURE_COMPONENTS * width];
        let mut spikes = curated.kept.iter().zip(&matched.spikes.templates);
        let fill = move |first_spike: usize, block: &mut [f32]| {
            for (features, &unit) in block.chunks_mut(stored.len()).zip(&spike_units[first_spike..]) {
                let mut template = 0;
                for (&is_kept, &own) in spikes.by_ref() {
                    let action = || format!("cannot read {}", self.path.display());
                    let read = file.read_exact(bytemuck::cast_slice_mut(&mut stored));
                    read.map_err(|cause| spikecube_model::Error::io(action(), cause))?;
                    template = own as usize;
                    if is_kept {
                        break;
                    }
                }
                self.move_to(curated.units[unit as usize].template, template, &stored, features);
                features[..width].iter_mut().for_each(|value| *value *= signs[unit as usize]);
            }
            Ok(())
        };
        Ok(Features::new(FEATURE_COMPONENTS, width, unit_channels, fill))
    }

    /// Puts features that are `stored` on the channels of the template `from` on those of the template `to`.
    fn move_to(&self, to: usize, from: usize, stored: &[f32], features: &mut [f32]) {
        if to == from {
            return features.copy_from_slice(stored);
        }
        for (at, channel) in self.channels[to].iter().enumerate() {
            let source = self.channels[from].iter().position(|own| own == channel);
            for (features, stored) in features.chunks_mut(self.width).zip(stored.chunks(self.width)) {
                features[at] = source.map_or(0.0, |source| stored[source]);
            }
        }
    }
}
