//! Reading a Phy or Kilosort folder back.

use std::{collections::BTreeMap, path::Path};

use rayon::prelude::*;
use spikecube_model::{MAX_CHANNELS, Sorting};

use super::params;
use crate::{
    Result,
    files::{self, bad, within},
    npy::{self, Array, Element},
};

/// The columns that hold labels. The later has the last word.
const LABELS: [&str; 2] = ["KSLabel", "group"];

/// What a Phy folder holds. Lists of spikes are in the order of `sorting`; what the folder lacks is `None` or empty.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Folder {
    /// The spikes, with their units after any curation.
    pub sorting: Sorting,
    /// The template of each spike, which is its unit before any curation.
    pub spike_templates: Option<Vec<u32>>,
    /// The amplitude of each spike.
    pub amplitudes: Option<Vec<f32>>,
    /// `[x, y]` of each spike, in µm.
    pub spike_positions: Option<Vec<[f32; 2]>>,
    /// Dense `[template, sample, channel]`, whitened as stored.
    pub templates: Option<Array<f32>>,
    /// `[channel, channel]`; a template times this is unwhitened.
    pub whitening_inverse: Option<Array<f32>>,
    /// The column in the recording of each channel.
    pub channel_map: Option<Vec<u32>>,
    /// `[x, y]` of each channel, in µm.
    pub channel_positions: Option<Vec<[f64; 2]>>,
    /// The shank of each channel.
    pub channel_shanks: Option<Vec<u32>>,
    /// The label of each unit: its `group`, else its `KSLabel`. Phy lets users write any text here.
    pub labels: BTreeMap<u32, String>,
    /// The numeric columns of the `cluster_*.tsv` tables, by name and then by unit.
    pub columns: BTreeMap<String, BTreeMap<u32, f64>>,
    /// Their other columns, `group` and `KSLabel` among them.
    pub texts: BTreeMap<String, BTreeMap<u32, String>>,
    /// The row in the files of each spike, if they are not stored in time order.
    pub(super) stored_rows: Option<Vec<usize>>,
}

/// Reads a folder written by spikecube, Kilosort or Phy. `params.py` is not run.
///
/// Fails without `params.py`, spike times and units, and on a file that is damaged or disagrees with the others.
pub fn read(folder: impl AsRef<Path>) -> Result<Folder> {
    let folder = folder.as_ref();
    let entries = files::list(folder)?;
    let lacks = |name| bad(folder, format!("it has no {name}: name the folder of a finished sort"));
    let times = rows::<u64, 1>(folder, "spike_times.npy", None)?.ok_or_else(|| lacks("spike_times.npy"))?;
    let spikes = Some(times.len());
    let stored_rows = (!times.is_sorted()).then(|| {
        let mut order: Vec<_> = (0..times.len()).collect();
        order.sort_by_key(|&spike| times[spike]);
        order
    });
    let order = stored_rows.as_deref();
    let channel_positions = rows(folder, "channel_positions.npy", None)?;
    let channels = channel_positions.as_ref().map(Vec::len);
    let numbers = |name: &'static str| move || rows::<u32, 1>(folder, name, spikes).map(|rows| rows.map(flat));
    let measures = || (rows(folder, "amplitudes.npy", spikes), rows(folder, "spike_positions.npy", spikes));
    let ((spike_templates, units), ((amplitudes, positions), templates)) = rayon::join(
        || rayon::join(numbers("spike_templates.npy"), numbers("spike_clusters.npy")),
        || rayon::join(measures, || templates(folder, channels)),
    );
    let spike_templates = spike_templates?;
    let units = units?.or_else(|| spike_templates.clone());
    let units = units.ok_or_else(|| lacks("spike_clusters.npy or spike_templates.npy"))?;
    let params = folder.join("params.py");
    let sorting = within(&params, Sorting::new(params::sample_rate(&params)?, flat(times), units))?;

    let mut tables = Tables::new();
    // Phy's summary goes first, so that the tables it was made from have the last word.
    let mut paths: Vec<_> = entries.iter().filter(|path| is_table(path)).collect();
    paths.sort_by_key(|path| files::name(path) != "cluster_info.tsv");
    for path in paths {
        read_table(path, &mut tables)?;
    }
    let labels = LABELS.iter().filter_map(|name| tables.get(*name).cloned()).flatten().collect();
    let mut columns = BTreeMap::new();
    tables.retain(|name, cells| {
        let numbers: Option<_> = cells.iter().map(|(&unit, cell)| Some((unit, cell.parse().ok()?))).collect();
        let numbers = numbers.filter(|_| !LABELS.contains(&name.as_str()));
        numbers.map(|numbers| columns.insert(name.clone(), numbers)).is_none()
    });
    Ok(Folder {
        sorting,
        spike_templates: spike_templates.map(|values| ordered(values, order)),
        amplitudes: amplitudes?.map(|values| ordered(flat(values), order)),
        spike_positions: positions?.map(|values| ordered(values, order)),
        templates: templates?,
        whitening_inverse: whitening_inverse(folder, channels)?,
        channel_map: rows(folder, "channel_map.npy", channels)?.map(flat),
        channel_shanks: rows(folder, "channel_shanks.npy", channels)?.map(flat),
        channel_positions,
        labels,
        columns,
        texts: tables,
        stored_rows,
    })
}

fn flat<T>(rows: Vec<[T; 1]>) -> Vec<T> {
    rows.into_flattened()
}

fn ordered<T: Copy>(values: Vec<T>, order: Option<&[usize]>) -> Vec<T> {
    order.map(|order| order.iter().map(|&spike| values[spike]).collect()).unwrap_or(values)
}

pub(super) fn optional<T: Element>(path: &Path) -> Result<Option<Array<T>>> {
    path.exists().then(|| npy::read(path)).transpose()
}

/// The first `N` columns of an array. MATLAB stores a list as one column or one row.
fn rows<T: Element, const N: usize>(folder: &Path, name: &str, count: Option<usize>) -> Result<Option<Vec<[T; N]>>> {
    let path = folder.join(name);
    let Some(Array { shape, values }) = optional::<T>(&path)? else { return Ok(None) };
    let width = match shape[..] {
        [] | [_] | [_, 1] | [1, _] if N == 1 => 1,
        [_, width] if N > 1 && width >= N => width,
        _ => return Err(bad(&path, format!("its shape is {shape:?}, but a list of rows of {N} is needed"))),
    };
    let found = values.len() / width;
    if let Some(count) = count.filter(|&count| count != found) {
        return Err(bad(&path, format!("it has {found} rows, not {count}: are these files from one sort?")));
    }
    Ok(Some(values.chunks_exact(width).map(|row| std::array::from_fn(|column| row[column])).collect()))
}

fn whitening_inverse(folder: &Path, channels: Option<usize>) -> Result<Option<Array<f32>>> {
    let path = folder.join("whitening_mat_inv.npy");
    match (optional(&path)?, channels) {
        (Some(Array { shape, .. }), Some(channels)) if shape != [channels; 2] => {
            Err(bad(&path, format!("its shape is {shape:?}, for {channels} channels: are these files from one sort?")))
        }
        (matrix, _) => Ok(matrix),
    }
}

fn templates(folder: &Path, channels: Option<usize>) -> Result<Option<Array<f32>>> {
    let path = folder.join("templates.npy");
    let Some(mut stored) = optional::<f32>(&path)? else { return Ok(None) };
    let misfit = |shape| bad(&path, format!("its shape, {shape:?}, does not fit the channels or template_ind.npy"));
    let [count, samples, width] = stored.shape[..] else { return Err(misfit(&stored.shape)) };
    // Kilosort fills the template of a unit without spikes with NaN.
    let without_nan =
        |values: &mut [f32]| values.iter_mut().for_each(|own| *own = if own.is_nan() { 0.0 } else { *own });
    stored.values.par_chunks_mut(1 << 18).for_each(without_nan);
    let channels = channels.unwrap_or(width);
    let Some(index) = optional::<i64>(&folder.join("template_ind.npy"))? else {
        return if width == channels { Ok(Some(stored)) } else { Err(misfit(&stored.shape)) };
    };
    if index.shape != [count, width] || width == 0 || channels > MAX_CHANNELS {
        return Err(misfit(&stored.shape));
    }
    let mut values = vec![0.0; count * samples * channels];
    for (at, &value) in stored.values.iter().enumerate() {
        let (row, local) = (at / width, at % width);
        // A negative channel is padding.
        match usize::try_from(index.values[row / samples * width + local]) {
            Ok(channel) if channel < channels => values[row * channels + channel] += value,
            Ok(_) => return Err(misfit(&stored.shape)),
            Err(_) => {}
        }
    }
    Ok(Some(Array { shape: vec![count, samples, channels], values }))
}

/// Cells that are not empty, by column name and unit.
type Tables = BTreeMap<String, BTreeMap<u32, String>>;

fn is_table(path: &Path) -> bool {
    files::name(path).starts_with("cluster_") && matches!(files::extension(path).as_str(), "tsv" | "csv")
}

fn read_table(path: &Path, tables: &mut Tables) -> Result<()> {
    let text = files::read_text(path)?;
    // Old versions of Phy wrote tabs into files named .csv, and a spreadsheet saves its own separator.
    let first = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let delimiter = b"\t;".iter().copied().find(|&mark| first.as_bytes().contains(&mark)).unwrap_or(b',');
    let mut reader =
        csv::ReaderBuilder::new().delimiter(delimiter).flexible(true).trim(csv::Trim::All).from_reader(text.as_bytes());
    let known = |name| ["cluster_id", "id", "group", "KSLabel"].into_iter().find(|own| own.eq_ignore_ascii_case(name));
    let header = reader.headers().map_err(|cause| bad(path, cause))?.clone();
    let header: Vec<&str> = header.iter().map(|name| known(name).unwrap_or(name)).collect();
    let Some(key) = header.iter().position(|&name| name == "cluster_id" || name == "id") else {
        let holds_labels = files::name(path).starts_with("cluster_group") && !first.is_empty();
        return if holds_labels {
            Err(bad(path, "its first row names no cluster_id column: restore it"))
        } else {
            Ok(())
        };
    };
    for record in reader.records() {
        let record = record.map_err(|cause| bad(path, cause))?;
        let Some(unit) = record.get(key).filter(|unit| !unit.is_empty()) else { continue };
        let unit = unit.parse().map_err(|_| bad(path, format!("{unit:?} is no unit number: correct its row")))?;
        for (name, cell) in
            header.iter().copied().zip(&record).filter(|(name, cell)| *name != header[key] && !cell.is_empty())
        {
            tables.entry(name.into()).or_default().insert(unit, cell.into());
        }
    }
    Ok(())
}
