//! A [`SortModel`] in a folder: `sort_model.json`, and its waveforms in `sort_model_templates.npy`.

use std::{fs, path::Path};

use flate2::Crc;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use spikecube_model::{SortModel, record::FORMAT_VERSION};

use crate::{
    Result,
    files::{bad, failed, within},
    npy,
};

const DESCRIPTION: &str = "sort_model.json";
const WAVEFORMS: &str = "sort_model_templates.npy";

#[derive(Serialize, Deserialize)]
struct Description {
    format_version: u64,
    /// Of `model` as JSON with sorted keys and no spaces, and then of the waveforms as little-endian `float32`.
    crc32: u32,
    model: Value,
}

fn checksum(model: &Value, waveforms: &[f32]) -> u32 {
    let mut sorted = model.clone();
    sorted.sort_all_objects();
    let mut crc = Crc::new();
    crc.update(sorted.to_string().as_bytes());
    crc.update(bytemuck::cast_slice(waveforms));
    crc.sum()
}

/// Writes the model's two files into an existing folder.
///
/// Fails on a model whose parts disagree, and if a file cannot be written.
pub fn write(folder: impl AsRef<Path>, model: &SortModel) -> Result<()> {
    model.check()?;
    let folder = folder.as_ref();
    let samples = model.preprocessing.samples();
    let mut waveforms = Vec::new();
    let mut rows = 0;
    for template in &model.templates.list {
        for row in 0..template.channels.len() {
            for waveform in [&template.mean].into_iter().chain(&template.displaced) {
                waveforms.extend_from_slice(&waveform[row * samples..][..samples]);
            }
        }
        rows += template.channels.len();
    }
    npy::write(folder.join(WAVEFORMS), &[rows, 1 + model.templates.bins.count, samples], &waveforms)?;

    let path = folder.join(DESCRIPTION);
    let model = serde_json::to_value(model).map_err(|cause| bad(&path, cause))?;
    let description = Description { format_version: FORMAT_VERSION, crc32: checksum(&model, &waveforms), model };
    let text = serde_json::to_string(&description).map_err(|cause| bad(&path, cause))?;
    fs::write(&path, text + "\n").map_err(|cause| failed("write", &path, cause))
}

/// Reads the model in a result's folder, or in any that [`write()`] was given.
///
/// Fails, with the cause, on a folder without one, on a later format, and on any change to either file's values.
pub fn read(folder: impl AsRef<Path>) -> Result<SortModel> {
    let folder = folder.as_ref();
    let path = folder.join(DESCRIPTION);
    if !path.is_file() {
        return Err(bad(
            folder,
            format!("it has no {DESCRIPTION}: results hold a model from format 2 on, so sort again"),
        ));
    }
    let damaged =
        |cause: &dyn std::fmt::Display| bad(&path, format!("it is damaged ({cause}): restore it, or sort again"));
    let text = fs::read(&path).map_err(|cause| failed("read", &path, cause))?;
    let description: Description = serde_json::from_slice(&text).map_err(|cause| damaged(&cause))?;
    if description.format_version > FORMAT_VERSION {
        return Err(bad(&path, format!("its format_version is {}: update spikecube", description.format_version)));
    }
    let waveforms = npy::read::<f32>(folder.join(WAVEFORMS))?;
    if checksum(&description.model, &waveforms.values) != description.crc32 {
        return Err(damaged(&format_args!("its checksum is not that of its values and {WAVEFORMS}")));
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
    within(&path, model.check())?;
    Ok(model)
}
