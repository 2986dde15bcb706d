//! A model's templates in the form that does not depend on its whitening.

use std::collections::BTreeMap;

use rayon::prelude::*;
use spikecube_model::{PlacedTemplate, Preprocessing, Probe, SortModel, UnitTemplate};

use crate::{Result, unwhiten::Unwhitener};

/// A template with under this share of the rate of its unit's busiest does not speak for the unit: it may be a wrong merge.
const LEAST_RATE_SHARE: f64 = 0.25;
/// A waveform is remembered on this many channels around its main one.
const MOST_SITES: usize = 32;

/// A template that speaks for its unit.
pub(super) struct Unwhitened {
    pub unit: u32,
    /// Its sorted channels, the main one first.
    pub channels: Vec<u32>,
    /// `[channel, sample]`, in µV or stored units.
    pub waveform: Vec<f32>,
}

impl Unwhitened {
    /// At the places of its channels on the sorted `probe`, with rows of this many `samples`.
    pub fn placed(&self, probe: &Probe, samples: usize) -> PlacedTemplate {
        let channels = self.channels.iter().take(MOST_SITES);
        let mut placed = PlacedTemplate::default();
        placed.unit = self.unit;
        placed.shank = probe.shanks()[self.channels[0] as usize];
        placed.sites = channels.map(|&channel| probe.positions()[channel as usize]).collect();
        placed.waveform = self.waveform[..placed.sites.len() * samples].to_vec();
        placed
    }
}

/// One or more for each unit of a model.
pub(super) fn unwhitened(model: &SortModel) -> Result<Vec<Unwhitened>> {
    let templates = &model.templates.list;
    let unwhitener = Unwhitener::new(&model.preprocessing)?;
    let mut busiest_hz = BTreeMap::new();
    for template in templates {
        let rate_hz = busiest_hz.entry(template.unit).or_insert(0.0);
        *rate_hz = template.rate_hz.max(*rate_hz);
    }
    let unwhiten = |template: &UnitTemplate| {
        let is_minor = template.rate_hz.max(0.0) < LEAST_RATE_SHARE * busiest_hz[&template.unit];
        let unit = template.unit.filter(|_| !is_minor)?;
        let mut waveform = unwhitener.mean(template);
        waveform.iter_mut().for_each(|value| *value *= model.preprocessing.unit_uv as f32);
        Some(Unwhitened { unit, channels: template.channels.clone(), waveform })
    };
    Ok(templates.par_iter().filter_map(unwhiten).collect())
}

/// Every unit that the `earlier` model knows, present or absent, cut or padded to `today`'s window.
pub(super) fn known(earlier: &SortModel, today: &Preprocessing) -> Result<Vec<PlacedTemplate>> {
    let own = &earlier.preprocessing;
    let probe = own.sorted_probe()?;
    let mut known: Vec<PlacedTemplate> =
        unwhitened(earlier)?.iter().map(|template| template.placed(&probe, own.samples())).collect();
    known.extend_from_slice(&earlier.absent);
    for template in &mut known {
        let rows = template.waveform.chunks(own.samples());
        template.waveform = rows.flat_map(|row| in_window(row, own.before, today)).collect();
    }
    Ok(known)
}

/// A row with its peak at `before`, in the window of a preprocessing.
fn in_window(row: &[f32], before: usize, wanted: &Preprocessing) -> impl Iterator<Item = f32> {
    let value = move |sample: usize| row.get((sample + before).checked_sub(wanted.before)?).copied();
    (0..wanted.samples()).map(move |sample| value(sample).unwrap_or(0.0))
}
