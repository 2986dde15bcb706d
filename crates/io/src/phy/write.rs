//! Writing the arrays and tables of a Phy folder.

use std::{fmt::Display, fs, panic::resume_unwind, path::Path, sync::mpsc, thread};

use super::{Export, Features, Label, Unit, layout::Layout, params};
use crate::{
    Result,
    files::failed,
    npy::{Element, Writer},
};

/// Values in a block of a streamed array: small enough to stay in cache between being made and being written.
const BLOCK: usize = 1 << 17;

/// Writes a Phy folder into the existing `folder`, `spike_times.npy` last, and gives warnings for the user.
///
/// phylib cannot open a folder with one template, so a lone unit is followed by a second, without spikes and labelled
/// as noise. Fails, before writing anything, if the parts of `export` disagree; and if a file cannot be written.
pub fn write(folder: impl AsRef<Path>, export: &Export, features: Option<Features>) -> Result<Vec<String>> {
    export.check(features.as_ref())?;
    let units = if export.units.len() == 1 { 2 } else { export.units.len() };
    let out = Out { folder: folder.as_ref(), export, units };
    let (spikes, channels) = (export.times.len(), export.recording.channels.len());

    let mut warnings = Vec::new();
    if spikes < 2 {
        let count = if spikes == 0 { "no spikes" } else { "only 1 spike" };
        warnings.push(format!("the result has {count}: Phy cannot open a folder with fewer than 2"));
    } else if export.units.len() == 1 {
        let id = export.id_of(1);
        warnings.push(format!("Phy cannot open a result with one unit: an empty unit {id}, labelled noise, was added"));
    }
    out.text("params.py", &params::text(export, export.final_folder.unwrap_or(out.folder), &mut warnings)?)?;

    let layout = Layout::new(export.recording, &mut warnings);
    let map: Vec<_> = export.recording.channels.iter().map(|&column| column as i32).collect();
    out.array("channel_map.npy", &[channels], &map)?;
    out.array("channel_positions.npy", &[channels, 2], layout.positions.as_flattened())?;
    out.array("channel_shanks.npy", &[channels], &layout.shanks)?;
    out.square("whitening_mat.npy", channels, channels, export.whitening.map(|pair| pair.0))?;
    out.square("whitening_mat_inv.npy", channels, channels, export.whitening.map(|pair| pair.1))?;

    let [mut of_units, mut of_spikes] = [Ok(()), Ok(())];
    rayon::in_place_scope(|scope| {
        scope.spawn(|_| of_units = out.describe_units());
        scope.spawn(|_| of_spikes = out.describe_spikes(&layout));
        features.map_or(Ok(()), |features| out.features(features))
    })?;
    of_units.and(of_spikes)?;
    out.array::<i64>("spike_times.npy", &[spikes], bytemuck::cast_slice(export.times))?;
    Ok(warnings)
}

struct Out<'a> {
    folder: &'a Path,
    export: &'a Export<'a>,
    /// Units in the folder, with the empty one that follows a lone unit.
    units: usize,
}

impl Out<'_> {
    fn describe_units(&self) -> Result<()> {
        let export = self.export;
        self.templates()?;
        self.square("similar_templates.npy", self.units, export.units.len(), export.similar)?;
        // Phy overwrites `group` as the user curates; `KSLabel` keeps the sorter's verdict, and is what tools filter by.
        for name in ["group", "KSLabel"] {
            self.table(name, export.units.iter().map(|unit| unit.label.as_str()), Label::Noise.as_str())?;
        }
        if let Some(reasons) = export.label_reasons {
            self.table("label_reason", reasons.iter().copied(), "no spikes")?;
        }
        for (name, values) in &export.texts {
            self.table(name, values.iter().copied(), "none")?;
        }
        for (name, values) in &export.columns {
            self.table(name, values.iter().copied(), 0.0)?;
        }
        Ok(())
    }

    /// All but their times and features.
    fn describe_spikes(&self, layout: &Layout) -> Result<()> {
        let export = self.export;
        let spikes = export.times.len();
        if let Some(amplitudes) = export.amplitudes {
            self.array("amplitudes.npy", &[spikes], amplitudes)?;
        }
        if let Some(positions) = export.spike_positions {
            self.spike_positions(positions, layout)?;
        }
        // Signed, as Kilosort's are: NumPy turns a mix of uint64 and signed integers into floats.
        let spike_units: &[i32] = bytemuck::cast_slice(export.spike_units);
        self.array("spike_templates.npy", &[spikes], spike_units)?;
        let ids: Vec<i32> = export.spike_units.iter().map(|&index| export.id_of(index) as i32).collect();
        self.array("spike_clusters.npy", &[spikes], &ids)
    }

    fn text(&self, name: &str, text: &str) -> Result<()> {
        let path = self.folder.join(name);
        fs::write(&path, text).map_err(|cause| failed("write", &path, cause))
    }

    /// Every unit gets a row: SpikeInterface drops a unit that any one table lacks.
    fn table<T: Display + Copy>(&self, name: &str, values: impl Iterator<Item = T>, filler: T) -> Result<()> {
        let ids = (0..self.units as u32).map(|index| self.export.id_of(index));
        let rows = ids.zip(values.chain([filler])).map(|(unit, value)| format!("{unit}\t{value}\n"));
        self.text(&format!("cluster_{name}.tsv"), &format!("cluster_id\t{name}\n{}", rows.collect::<String>()))
    }

    fn array<T: Element>(&self, name: &str, shape: &[usize], values: &[T]) -> Result<()> {
        Writer::create(&self.folder.join(name), shape)?.finish_with(values)
    }

    /// Streams an array: `fill(first, block)` gets zeroed whole rows of the first axis, from row `first` on.
    fn stream(&self, name: &str, shape: &[usize], mut fill: impl FnMut(usize, &mut [f32]) -> Result<()>) -> Result<()> {
        let mut writer = Writer::create(&self.folder.join(name), shape)?;
        let row: usize = shape[1..].iter().product();
        let step = (BLOCK / row.max(1)).max(1);
        // One block is written while the next are made.
        let (sender, receiver) = mpsc::sync_channel::<Vec<f32>>(2);
        thread::scope(|scope| {
            let writing =
                scope.spawn(move || receiver.iter().try_for_each(|block| writer.push(&block)).map(|()| writer));
            for first in (0..shape[0]).step_by(step) {
                let mut block = vec![0.0; step.min(shape[0] - first) * row];
                fill(first, &mut block)?;
                if sender.send(block).is_err() {
                    break;
                }
            }
            drop(sender);
            writing.join().unwrap_or_else(|panic| resume_unwind(panic))?.finish_with(&[])
        })
    }

    /// The identity matrix of `size`, with `values`, of size `given`, in its top left corner.
    fn square(&self, name: &str, size: usize, given: usize, values: Option<&[f32]>) -> Result<()> {
        self.stream(name, &[size, size], |first, block| {
            for (index, row) in (first..).zip(block.chunks_mut(size)) {
                match values.filter(|_| index < given) {
                    Some(values) => row[..given].copy_from_slice(&values[index * given..][..given]),
                    None => row[index] = 1.0,
                }
            }
            Ok(())
        })
    }

    fn templates(&self) -> Result<()> {
        let (samples, channels) = (self.export.template_samples(), self.export.recording.channels.len());
        // Exactly a third, so that no reader's rounding moves the peak.
        let (lead, padded) = self.export.template_peak.map_or((0, samples), |peak| {
            let lead = samples.saturating_sub(3 * peak).div_ceil(2);
            (lead, 3 * (peak + lead))
        });
        self.stream("templates.npy", &[self.units, padded, channels], |first, block| {
            // The empty unit gets the lone unit's template: SpikeInterface refuses one that is all zero.
            for (unit, dense) in self.export.units.iter().cycle().skip(first).zip(block.chunks_mut(padded * channels)) {
                for (&channel, row) in unit.channels.iter().zip(unit.waveform.chunks(samples)) {
                    for (sample, &value) in (lead..).zip(row) {
                        dense[sample * channels + channel as usize] += value;
                    }
                }
            }
            Ok(())
        })
    }

    fn features(&self, features: Features) -> Result<()> {
        let Features { components, width, channels, fill } = features;
        let channels: Vec<_> = channels.iter().copied().cycle().take(self.units * width).collect();
        self.array("pc_feature_ind.npy", &[self.units, width], &channels)?;
        self.stream("pc_features.npy", &[self.export.times.len(), components, width], fill)
    }

    /// Spikes move with the shank of their unit's largest channel.
    fn spike_positions(&self, positions: &[[f32; 2]], layout: &Layout) -> Result<()> {
        let samples = self.export.template_samples();
        let shift = |unit: &Unit| {
            let largest = unit.waveform.iter().enumerate().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));
            largest.map_or(0.0, |(at, _)| layout.shifts[unit.channels[at / samples] as usize] as f32)
        };
        let shifts: Vec<_> = self.export.units.iter().map(shift).collect();
        self.stream("spike_positions.npy", &[positions.len(), 2], |first, block| {
            for (spike, out) in (first..).zip(block.as_chunks_mut().0) {
                let [x, y] = positions[spike];
                *out = [x + shifts[self.export.spike_units[spike] as usize], y];
            }
            Ok(())
        })
    }
}
