//! The principal components of some spikes, from a `pc_features.npy` that need not fit in memory.

use std::{io::Seek, path::Path};

use npyz::{AutoSerialize, NpyHeader, Order};
use rayon::prelude::*;

use super::{Folder, read::optional};
use crate::{
    Result,
    files::{self, DataFile, bad, failed},
    npy,
};

/// The features of the spikes that were asked for. Spikes count as in [`Folder::sorting`].
#[derive(Debug, Clone, PartialEq)]
pub struct SpikeFeatures {
    components: usize,
    width: usize,
    /// `[template, local channel]`; a negative channel is padding.
    channels: Vec<i64>,
    /// Ascending by spike.
    held: Vec<Held>,
    /// `[held spike, component, local channel]`.
    values: Vec<f32>,
}

#[derive(Debug, Clone, PartialEq)]
struct Held {
    spike: usize,
    template: usize,
    row: usize,
}

impl SpikeFeatures {
    /// Reads those of `spikes` from the folder at `path`, whose contents are `folder`; `None` if it has no features.
    ///
    /// Fails on files that are damaged, or disagree with each other or with the spikes.
    pub fn read(path: impl AsRef<Path>, folder: &Folder, spikes: &[usize]) -> Result<Option<Self>> {
        let [index, ids, path] =
            ["pc_feature_ind.npy", "pc_feature_spike_ids.npy", "pc_features.npy"].map(|name| path.as_ref().join(name));
        let Some(templates) = folder.spike_templates.as_ref().filter(|_| path.exists()) else { return Ok(None) };
        let Some(index) = optional::<i64>(&index)? else { return Ok(None) };
        // Old versions of Kilosort keep the features of some spikes alone, and list those.
        let ids = optional::<u64>(&ids)?.map(|ids| ids.values);

        let (mut file, _) = files::open(&path)?;
        let header =
            NpyHeader::from_reader(&mut file).map_err(|cause| bad(&path, format!("not a .npy file ({cause})")))?;
        let start = file.stream_position().map_err(|cause| failed("read", &path, cause))?;
        let shape: Vec<_> = header.shape().iter().map(|&axis| axis as usize).collect();
        let misfit = || bad(&path, format!("its shape, {shape:?}, does not fit the spikes or pc_feature_ind.npy"));
        let (&[rows, components @ (1..), width @ (1..)], &[indexed, index_width]) = (&shape[..], &index.shape[..])
        else {
            return Err(misfit());
        };
        if rows != ids.as_ref().map_or(templates.len(), Vec::len) || index_width != width {
            return Err(misfit());
        }

        let hold = |&spike: &usize| {
            let template = *templates.get(spike)? as usize;
            let stored = folder.stored_rows.as_ref().map_or(spike, |rows| rows[spike]);
            let row = ids.as_ref().map_or(Some(stored), |ids| ids.binary_search(&(stored as u64)).ok())?;
            (template < indexed).then_some(Held { spike, template, row })
        };
        let mut held: Vec<_> = spikes.iter().filter_map(hold).collect();
        held.sort_by_key(|held| held.spike);
        held.dedup();

        let values = if header.dtype() == f32::default_dtype() {
            let stored = Stored { file: DataFile::open(&path)?, start, rows, components, width };
            stored.check_size()?;
            if header.order() == Order::C { stored.by_rows(&held)? } else { stored.by_columns(&held)? }
        } else {
            let all = npy::read::<f32>(&path)?.values;
            let len = components * width;
            held.iter().flat_map(|held| &all[held.row * len..][..len]).copied().collect()
        };
        Ok(Some(Self { components, width, channels: index.values, held, values }))
    }

    /// The number of components on each channel.
    pub fn components(&self) -> usize {
        self.components
    }

    /// The channels on which the spikes of a template have features.
    pub fn channels(&self, template: usize) -> impl Iterator<Item = usize> {
        let own = self.channels.chunks(self.width).nth(template).unwrap_or_default();
        own.iter().filter_map(|&channel| usize::try_from(channel).ok())
    }

    /// One component of a spike on a channel; `None` if the spike was not read, or has no such feature.
    pub fn get(&self, spike: usize, channel: usize, component: usize) -> Option<f32> {
        self.of(spike)?(channel, component)
    }

    /// [`SpikeFeatures::get`] for one spike, by channel and component; `None` if it was not read.
    pub fn of(&self, spike: usize) -> Option<impl Fn(usize, usize) -> Option<f32>> {
        let at = self.held.binary_search_by_key(&spike, |held| held.spike).ok()?;
        let own = &self.channels[self.held[at].template * self.width..][..self.width];
        Some(move |channel: usize, component: usize| {
            let local = own.iter().position(|&own| own == channel as i64).filter(|_| component < self.components)?;
            Some(self.values[(at * self.components + component) * self.width + local]).filter(|value| value.is_finite())
        })
    }
}

/// A file of `float32`.
struct Stored {
    file: DataFile,
    start: u64,
    rows: usize,
    components: usize,
    width: usize,
}

impl Stored {
    fn check_size(&self) -> Result<()> {
        let bytes = [self.rows, self.components, self.width].into_iter().try_fold(size_of::<f32>(), usize::checked_mul);
        match bytes {
            Some(bytes) if bytes as u64 <= self.file.size.saturating_sub(self.start) => Ok(()),
            _ => Err(bad(&self.file.path, "it is cut short: copy it again")),
        }
    }

    fn fill(&self, first: usize, values: &mut [f32]) -> Result<()> {
        self.file.read(self.start + (first * size_of::<f32>()) as u64, bytemuck::cast_slice_mut(values))
    }

    fn by_rows(&self, held: &[Held]) -> Result<Vec<f32>> {
        let len = self.components * self.width;
        let mut values = vec![0.0; held.len() * len];
        values.par_chunks_mut(len).zip(held).try_for_each(|(row, held)| self.fill(held.row * len, row))?;
        Ok(values)
    }

    /// MATLAB stores one feature of every spike after another.
    fn by_columns(&self, held: &[Held]) -> Result<Vec<f32>> {
        let len = self.components * self.width;
        let mut values = vec![0.0; held.len() * len];
        let mut column = vec![0.0; self.rows];
        for stored in (0..len).filter(|_| !held.is_empty()) {
            self.fill(stored * self.rows, &mut column)?;
            let place = stored % self.components * self.width + stored / self.components;
            values.chunks_mut(len).zip(held).for_each(|(row, held)| row[place] = column[held.row]);
        }
        Ok(values)
    }
}
