//! A [`SortModel`] in a folder: `sort_model.json`, and its waveforms in `sort_model_templates.npy`. Those of
//! absent units, if it has any, are in `sort_model_absent.npy`.

use std::{fs, path::Path};

use flate2::Crc;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use spikecube_model::{SortModel, record::FORMAT_VERSION};

use crate::{
    Result,
    files::{self, bad, failed, within},
    npy,
};

const DESCRIPTION: &str = "sort_model.json";
const WAVEFORMS: &str = "sort_model_templates.npy";
const ABSENT: &str = "sort_model_absent.npy";

#[derive(Serialize, Deserialize)]
struct Description {
    format_version: u64,
    /// Of `model` as JSON with sorted keys and no spaces, and then of the templates' and the absent units' waveforms as little-endian `float32`.
    crc32: u32,
    model: Value,
}

fn checksum(model: &Value, waveforms: &[f32], absent: &[f32]) -> u32 {
    let mut sorted = model.clone();
    sorted.sort_all_objects();
    let mut crc = Crc::new();
    crc.update(sorted.to_string().as_bytes());
    crc.update(bytemuck::cast_slice(waveforms));
    crc.update(bytemuck::cast_slice(absent));
    crc.sum()
}

/// Whether a folder holds a model.
pub fn is_in(folder: impl AsRef<Path>) -> bool {
    folder.as_ref().join(DESCRIPTION).is_file()
}

/// Writes the model's files into an existing folder.
///
/// Fails on a model whose parts disagree, and if a file cannot be written.
pub fn write(folder: impl AsRef<Path>, model: &SortModel) -> Result<()> {
    model.check()?;
    let folder = folder.as_ref();
    let samples = model.preprocessing.samples();
    let per_row = 1 + model.templates.bins.count;
    let each = model.templates.list.iter();
    let rows: Vec<_> = each.flat_map(|template| (0..template.channels.len()).map(move |row| (template, row))).collect();
    let mut waveforms = vec![0.0; rows.len() * per_row * samples];
    waveforms.par_chunks_mut(per_row * samples).zip(&rows).for_each(|(stored, &(template, row))| {
        for (stored, waveform) in
            stored.chunks_mut(samples).zip([&template.mean].into_iter().chain(&template.displaced))
        {
            stored.copy_from_slice(&waveform[row * samples..][..samples]);
        }
    });
    let absent: Vec<f32> = model.absent.iter().flat_map(|template| &template.waveform).copied().collect();
    if !absent.is_empty() {
        npy::write(folder.join(ABSENT), &[absent.len() / samples, samples], &absent)?;
    }

    let path = folder.join(DESCRIPTION);
    let model = serde_json::to_value(model).map_err(|cause| bad(&path, cause))?;
    let store = || npy::write(folder.join(WAVEFORMS), &[rows.len(), per_row, samples], &waveforms);
    let (stored, crc32) = rayon::join(store, || checksum(&model, &waveforms, &absent));
    stored?;
    let description = Description { format_version: FORMAT_VERSION, crc32, model };
    let text = serde_json::to_string(&description).map_err(|cause| bad(&path, cause))?;
    fs::write(&path, text + "\n").map_err(|cause| failed("write", &path, cause))
}

/// Why there is no model at a path, and what to do.
fn why_missing(folder: &Path) -> String {
    if !folder.is_dir() {
        return "this is no folder: give as the model the folder of an earlier sort".into();
    }
    match files::list(folder).unwrap_or_default().into_iter().find(|path| is_in(path)) {
        Some(first) => format!("its sorts are in folders within it: give one, such as {}", first.display()),
        None => format!("it has no {DESCRIPTION}: results hold a model from format 2 on, so sort again"),
    }
}

/// Reads the model in a result's folder, or in any that [`write()`] was given.
///
/// Fails, with the cause, on a folder without one, on a later format, and on any change to its files' values.
pub fn read(folder: impl AsRef<Path>) -> Result<SortModel> {
    let folder = folder.as_ref();
    let path = folder.join(DESCRIPTION);
    if !is_in(folder) {
        return Err(bad(folder, why_missing(folder)));
    }
    let damaged =
        |cause: &dyn std::fmt::Display| bad(&path, format!("it is damaged ({cause}): restore it, or sort again"));
    let text = fs::read(&path).map_err(|cause| failed("read", &path, cause))?;
    let description: Description = serde_json::from_slice(&text).map_err(|cause| damaged(&cause))?;
    if description.format_version > FORMAT_VERSION {
        return Err(bad(&path, format!("its format_version is {}: update spikecube", description.format_version)));
    }
    let waveforms = npy::read::<f32>(folder.join(WAVEFORMS))?;
    let has_absent = description.model.get("absent").is_some();
    let absent = if has_absent { npy::read::<f32>(folder.join(ABSENT))?.values } else { Vec::new() };
    if checksum(&description.model, &waveforms.values, &absent) != description.crc32 {
        let more = if has_absent { format!(" with {ABSENT}") } else { String::new() };
        return Err(damaged(&format_args!("its checksum is not that of its values and {WAVEFORMS}{more}")));
    }
    let mut model: SortModel = serde_json::from_value(description.model).map_err(|cause| damaged(&cause))?;

    let samples = model.preprocessing.samples();
    let per_row = model.templates.bins.count.saturating_add(1);
    let rows: usize = model.templates.list.iter().map(|template| template.channels.len()).sum();
    if waveforms.shape != [rows, per_row, samples] || samples == 0 {
        return Err(damaged(&format_args!("{WAVEFORMS} has the shape {:?}", waveforms.shape)));
    }
    let mut stored = waveforms.values.chunks(samples);
    for template in model.templates.list.iter_mut().filter(|template| !template.channels.is_empty()) {
        let mut own = vec![Vec::new(); per_row];
        for (at, row) in stored.by_ref().take(template.channels.len() * per_row).enumerate() {
            own[at % per_row].extend_from_slice(row);
        }
        template.mean = own.remove(0);
        template.displaced = own;
    }
    let mut rows = absent.chunks(samples);
    for template in &mut model.absent {
        template.waveform = rows.by_ref().take(template.sites.len()).flatten().copied().collect();
    }
    within(&path, model.check())?;
    Ok(model)
}
