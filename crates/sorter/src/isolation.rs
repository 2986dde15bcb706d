//! Each unit's isolation from its neighbours, in the features that Phy shows.

use rayon::prelude::*;
use spikecube_analysis::metrics::{Isolation, isolation};
use spikecube_core::Device;
use spikecube_model::{SortModel, UnitTemplate};
use spikecube_synapse::Neighbourhoods;

use crate::{FEATURE_COMPONENTS, FeatureSample, Result, matcher::feature_neighbourhoods};

/// A unit is measured on this many channels nearest its main one, which its neighbours' features mostly reach too.
const CHANNELS: usize = 4;

pub(crate) struct FeatureSpace<'a> {
    model: &'a SortModel,
    /// For each template that has a unit, `[spike, component, channel]`.
    features: Vec<Vec<f32>>,
    near: Neighbourhoods,
}

impl<'a> FeatureSpace<'a> {
    pub fn new(model: &'a SortModel, sample: &FeatureSample) -> Result<Self> {
        let of = |(index, template): (usize, &UnitTemplate)| {
            sample.of(index).take_while(|_| template.unit.is_some()).collect::<Vec<_>>().concat()
        };
        let features = model.templates.list.par_iter().enumerate().map(of).collect();
        Ok(Self { model, features, near: feature_neighbourhoods(&Device::host(), &model.preprocessing)? })
    }

    /// Of the unit whose main template this is, from the units whose features reach all of its channels.
    pub fn isolation(&self, main: usize) -> Result<Isolation> {
        let templates = &self.model.templates.list;
        let channels = self.near.of(templates[main].main_channel());
        let channels = &channels[..channels.len().min(CHANNELS)];
        let mut own = Vec::new();
        let mut others = Vec::new();
        for (index, template) in templates.iter().enumerate().filter(|(_, template)| template.unit.is_some()) {
            let reached = self.near.of(template.main_channel());
            let place = |channel: &u32| reached.iter().position(|own| own == channel);
            let Some(places) = channels.iter().map(place).collect::<Option<Vec<usize>>>() else { continue };
            let points = if template.unit == templates[main].unit { &mut own } else { &mut others };
            for component in self.features[index].chunks_exact(self.near.width()) {
                points.extend(places.iter().map(|&place| component[place]));
            }
        }
        Ok(isolation(&own, &others, FEATURE_COMPONENTS * channels.len())?)
    }
}
