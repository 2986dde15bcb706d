//! Writing a result as a Phy folder.

use spikecube_analysis::curate::similarities;
use spikecube_io::{
    OutputFolder,
    phy::{self, Export},
};
use spikecube_model::{Identity, Preprocessing, UnitTemplate};

use super::{Finished, features::FeatureFile};
use crate::{Result, Unit};

/// What takes each neural channel from stored units to units of its noise; 1 for one that was left out.
///
/// This is all the whitening that Phy is told of. A diagonal matrix is its own transpose, so that phylib and
/// SpikeInterface, which multiply from opposite sides, get the same waveforms.
fn inverse_noise(preprocessing: &Preprocessing) -> Vec<f64> {
    let mut weights = vec![1.0; preprocessing.probe.channels()];
    for channel in &preprocessing.channels {
        weights[channel.index] = channel.gain / noise_or_one(channel.noise);
    }
    weights
}

fn noise_or_one(noise: f64) -> f64 {
    if noise > 0.0 { noise } else { 1.0 }
}

fn diagonal(values: impl ExactSizeIterator<Item = f64>) -> Vec<f32> {
    let size = values.len();
    let mut matrix = vec![0.0; size * size];
    matrix.iter_mut().step_by(size + 1).zip(values).for_each(|(entry, value)| *entry = value as f32);
    matrix
}

/// A unit's waveform in units of each channel's noise.
fn phy_unit(unit: &Unit, template: &UnitTemplate, preprocessing: &Preprocessing) -> phy::Unit {
    let channels = || template.channels.iter().map(|&channel| &preprocessing.channels[channel as usize]);
    let mut waveform = unit.waveform.clone();
    for (row, channel) in waveform.chunks_mut(preprocessing.samples()).zip(channels()) {
        let noise = (noise_or_one(channel.noise) * preprocessing.unit_uv) as f32;
        row.iter_mut().for_each(|value| *value /= noise);
    }
    phy::Unit::new(channels().map(|channel| channel.index as u32).collect(), waveform, unit.label)
}

/// `[unit, unit]`: the cosine between their templates.
fn similar(templates: &[UnitTemplate], preprocessing: &Preprocessing) -> Result<Vec<f32>> {
    let mut similar = diagonal(templates.iter().map(|_| 1.0));
    for pair in similarities(templates, &preprocessing.sorted_probe()?, preprocessing)? {
        let [a, b] = pair.templates;
        similar[a * templates.len() + b] = pair.cosine;
        similar[b * templates.len() + a] = pair.cosine;
    }
    Ok(similar)
}

/// Each metric for every unit, the two columns that pipelines built for Kilosort read, and those of an earlier day.
fn columns(finished: &Finished, templates: &[UnitTemplate], spike_units: &[u32]) -> Vec<(&'static str, Vec<f64>)> {
    let curated = finished.curated;
    let column =
        |(at, name)| (name, curated.units.iter().map(|unit: &Unit| unit.metrics[at]).map(|(_, value)| value).collect());
    let mut columns: Vec<(&str, Vec<f64>)> = Unit::metric_names().into_iter().enumerate().map(column).collect();
    let mut sizes = vec![0.0; templates.len()];
    for (&unit, &amplitude) in spike_units.iter().zip(&curated.amplitudes) {
        sizes[unit as usize] += f64::from(amplitude);
    }
    for ((size, unit), template) in sizes.iter_mut().zip(&curated.units).zip(templates) {
        *size *= f64::from(template.energy()).sqrt() / unit.spikes as f64;
    }
    columns.push(("Amplitude", sizes));
    // Kilosort gives 100 where it cannot tell, and `min` makes that of NaN.
    columns.push(("ContamPct", curated.units.iter().map(|unit| (100.0 * unit.contamination).min(100.0)).collect()));
    if let Some(day) = &curated.day {
        let of_each =
            |value: fn(&Identity) -> Option<f64>| day.units.iter().map(move |unit| value(unit).unwrap_or(f64::NAN));
        columns.push(("identity_candidate", of_each(|unit| unit.candidate.map(f64::from)).collect()));
        columns.push(("identity_confidence", of_each(|unit| unit.candidate.and(Some(unit.confidence))).collect()));
    }
    columns
}

/// Writes the Phy folder into the staging folder, and gives its warnings.
pub(super) fn write(folder: &OutputFolder, finished: &Finished, features: Option<&FeatureFile>) -> Result<Vec<String>> {
    let Finished { model, curated, origin, .. } = finished;
    let preprocessing = &model.preprocessing;
    let mut info = finished.stream.info().clone();
    info.probe = Some(preprocessing.probe.clone());
    let mean_alone = |unit: &Unit| {
        let template = &model.templates.list[unit.template];
        UnitTemplate::new(unit.id, template.channels.clone(), template.mean.clone(), 0)
    };
    let templates: Vec<_> = curated.units.iter().map(mean_alone).collect();
    let units: Vec<_> =
        curated.units.iter().zip(&templates).map(|(unit, template)| phy_unit(unit, template, preprocessing)).collect();
    let weights = inverse_noise(preprocessing);
    let whitening = diagonal(weights.iter().copied());
    let unwhitening = diagonal(weights.iter().map(|weight| weight.recip()));
    let similar = similar(&templates, preprocessing)?;
    let spike_units = curated.spike_indices();
    let columns = columns(finished, &templates, &spike_units);
    let unit_channels = features.map(|features| features.unit_channels(finished)).unwrap_or_default();

    let mut export = Export::new(&info, curated.sorting.times(), &spike_units, &units);
    let ids: Vec<u32> = curated.units.iter().map(|unit| unit.id).collect();
    export.unit_ids = Some(&ids);
    let identities: Option<Vec<&str>> =
        curated.day.as_ref().map(|day| day.units.iter().map(Identity::as_str).collect());
    export.texts.extend(identities.as_deref().map(|identities| ("identity", identities)));
    export.columns = columns.iter().map(|(name, values)| (*name, &values[..])).collect();
    let reasons: Vec<&str> = curated.units.iter().map(|unit| &*unit.reason).collect();
    export.label_reasons = Some(&reasons);
    export.template_peak = Some(preprocessing.before);
    export.whitening = Some((&whitening, &unwhitening));
    export.amplitudes = Some(&curated.amplitudes);
    export.spike_positions = Some(&curated.positions);
    export.similar = Some(&similar);
    export.data_files = &origin.files;
    export.data_offset = origin.offset;
    export.final_folder = Some(folder.path());
    let features = features.map(|features| features.for_phy(finished, &unit_channels, &spike_units)).transpose()?;
    Ok(phy::write(folder.staging_dir(), &export, features)?)
}
