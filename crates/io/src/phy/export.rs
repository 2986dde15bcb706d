//! The description of a result that is to be written.

use std::path::{Path, PathBuf};

use spikecube_model::{Label, SourceInfo};

use crate::{Error, Result};

/// One unit. Channels are indices into [`SourceInfo::channels`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Unit {
    /// The channels of its template, which is zero on all others.
    pub channels: Vec<u32>,
    /// The template, `[channel, sample]`, whitened if [`Export::whitening`] is given. All units have one length.
    pub waveform: Vec<f32>,
    /// The sorter's verdict.
    pub label: Label,
}

impl Unit {
    /// A unit from its template and verdict.
    pub fn new(channels: Vec<u32>, waveform: Vec<f32>, label: Label) -> Self {
        Self { channels, waveform, label }
    }
}

/// What goes into a Phy folder. What is left as [`Export::new`] sets it is not written, or has a neutral value.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Export<'a> {
    /// The recording, whose `channels` and `probe` are the channel map, positions and shanks.
    pub recording: &'a SourceInfo,
    /// The sample of each spike, from the start of the recording; never decreasing.
    pub times: &'a [u64],
    /// The index in `units` of each spike's unit.
    pub spike_units: &'a [u32],
    /// The units; the index of each is the number of its template in the folder.
    pub units: &'a [Unit],
    /// The id of each unit, ascending, for `spike_clusters.npy` and the tables. By default it is its index.
    pub unit_ids: Option<&'a [u32]>,
    /// The sample of a template that lies at the spike's time. Templates are padded with zeros to put it a third of
    /// the way in, where SpikeInterface expects it; `None` says that it is there already.
    pub template_peak: Option<usize>,
    /// The amplitude of each spike.
    pub amplitudes: Option<&'a [f32]>,
    /// `[x, y]` of each spike, in µm.
    pub spike_positions: Option<&'a [[f32; 2]]>,
    /// How alike two units are, `[unit, unit]`.
    pub similar: Option<&'a [f32]>,
    /// The whitening matrix and its inverse, each `[channel, channel]`. Phy unwhitens a `[sample, channel]` template
    /// by multiplying it by the inverse on the right.
    pub whitening: Option<(&'a [f32], &'a [f32])>,
    /// Named values for each unit, written as `cluster_<name>.tsv`. A name has letters, digits and `_` alone.
    pub columns: Vec<(&'a str, &'a [f64])>,
    /// Why each unit has its label, written as `cluster_label_reason.tsv`. Each is one line with no tab or double quote, and
    /// starts with a letter: Neo reads any other value as a number.
    pub label_reasons: Option<&'a [&'a str]>,
    /// Named words for each unit, written as `columns` are and of the same form as `label_reasons`.
    pub texts: Vec<(&'a str, &'a [&'a str])>,
    /// The files of the recording, in order.
    pub data_files: &'a [PathBuf],
    /// The bytes before the first frame of each file.
    pub data_offset: u64,
    /// The existing folder in which the result will end up, if it is written elsewhere first. The paths of the data
    /// files are made relative to it.
    pub final_folder: Option<&'a Path>,
}

impl<'a> Export<'a> {
    /// The least that makes a folder.
    pub fn new(recording: &'a SourceInfo, times: &'a [u64], spike_units: &'a [u32], units: &'a [Unit]) -> Self {
        Self {
            recording,
            times,
            spike_units,
            units,
            unit_ids: None,
            template_peak: None,
            amplitudes: None,
            spike_positions: None,
            similar: None,
            whitening: None,
            columns: Vec::new(),
            label_reasons: None,
            texts: Vec::new(),
            data_files: &[],
            data_offset: 0,
            final_folder: None,
        }
    }

    /// The id of the unit with this index.
    pub(super) fn id_of(&self, index: u32) -> u32 {
        super::unit_id(self.unit_ids.unwrap_or_default(), index)
    }

    /// The length of a template; a nominal one if no unit has any channel.
    pub(super) fn template_samples(&self) -> usize {
        self.units.iter().find_map(|unit| unit.waveform.len().checked_div(unit.channels.len())).unwrap_or(61)
    }

    pub(super) fn check(&self, features: Option<&Features>) -> Result<()> {
        self.recording.check()?;
        let (spikes, units, channels) = (self.times.len(), self.units.len(), self.recording.channels.len());
        let samples = self.template_samples();
        let mut lengths = vec![
            ("spike_units", Some(self.spike_units.len()), spikes),
            ("amplitudes", self.amplitudes.map(<[_]>::len), spikes),
            ("spike_positions", self.spike_positions.map(<[_]>::len), spikes),
            ("similar", self.similar.map(<[_]>::len), units * units),
            ("the whitening matrix", self.whitening.map(|pair| pair.0.len()), channels * channels),
            ("the inverse whitening matrix", self.whitening.map(|pair| pair.1.len()), channels * channels),
            ("the features' channels", features.map(|f| f.channels.len()), units * features.map_or(0, |f| f.width)),
        ];
        lengths.push(("label_reasons", self.label_reasons.map(<[_]>::len), units));
        lengths.push(("unit_ids", self.unit_ids.map(<[_]>::len), units));
        lengths.extend(self.texts.iter().map(|(name, values)| (*name, Some(values.len()), units)));
        lengths.extend(self.columns.iter().map(|(name, values)| (*name, Some(values.len()), units)));
        lengths.extend(self.units.iter().map(|u| ("a waveform", Some(u.waveform.len()), u.channels.len() * samples)));
        let refuse = |message: String| Err(Error::invalid(format!("cannot write a Phy folder: {message}")));
        if let Some((name, Some(given), needed)) = lengths.iter().find(|l| l.1.is_some_and(|given| given != l.2)) {
            return refuse(format!("{name} has {given} values, not {needed}"));
        }
        if channels == 0 {
            return refuse("the recording has no neural channels".into());
        }
        if !self.times.is_sorted() {
            return refuse("the spike times decrease; put the spikes in time order".into());
        }
        let ids = self.unit_ids.unwrap_or_default();
        if !ids.is_sorted_by(|a, b| a < b) || ids.last().is_some_and(|&last| last >= i32::MAX as u32) {
            return refuse("the units' ids must ascend, and fit int32".into());
        }
        if let Some(unit) = self.spike_units.iter().find(|&&unit| unit as usize >= units) {
            return refuse(format!("a spike belongs to unit {unit}, but there are {units} units"));
        }
        let used = self.units.iter().flat_map(|unit| &unit.channels).chain(features.iter().flat_map(|f| f.channels));
        if let Some(channel) = used.max().filter(|&&channel| channel as usize >= channels) {
            return refuse(format!("a unit has channel {channel}, but there are {channels} neural channels"));
        }
        // phylib drops axes of length 1, and then takes the next axis for this one.
        if samples < 2 || self.template_peak.is_some_and(|peak| peak >= samples) {
            return refuse(format!("templates of {samples} samples must have at least 2, the peak among them"));
        }
        if features.is_some_and(|features| features.components < 2 || features.width == 0) {
            return refuse("features need at least 2 components and 1 channel".into());
        }
        let is_plain = |text: &str| {
            text.starts_with(|first: char| first.is_ascii_alphabetic()) && !text.contains(['\t', '\n', '\r', '"'])
        };
        let texts = self.texts.iter().map(|(_, values)| *values);
        if let Some(reason) = self.label_reasons.into_iter().chain(texts).flatten().find(|text| !is_plain(text)) {
            return refuse(format!(
                "the reason {reason:?} must start with a letter, and have no tab, line end or double quote"
            ));
        }
        let mut taken = ["group", "info", "kslabel", "cluster_id", "label_reason"].map(String::from).to_vec();
        for name in self.columns.iter().map(|(name, _)| name).chain(self.texts.iter().map(|(name, _)| name)) {
            let plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if !plain || taken.contains(&name.to_lowercase()) {
                return refuse(format!("the column name {name:?} is taken, or has more than letters, digits and _"));
            }
            taken.push(name.to_lowercase());
        }
        Ok(())
    }
}

type Fill<'a> = dyn FnMut(usize, &mut [f32]) -> Result<()> + 'a;

/// The principal components of every spike, supplied a block at a time so that they need not fit in memory.
pub struct Features<'a> {
    pub(super) components: usize,
    pub(super) width: usize,
    pub(super) channels: &'a [u32],
    pub(super) fill: Box<Fill<'a>>,
}

impl<'a> Features<'a> {
    /// Each unit has `width` local channels, listed in `channels` as `[unit, local channel]`, the main one first.
    ///
    /// `fill(first, block)` fills `block`, `[spike, component, local channel]`, with whole spikes from spike `first`
    /// on. It is called in order, for every spike once; its error ends the writing.
    pub fn new(
        components: usize,
        width: usize,
        channels: &'a [u32],
        fill: impl FnMut(usize, &mut [f32]) -> Result<()> + 'a,
    ) -> Self {
        Self { components, width, channels, fill: Box::new(fill) }
    }
}
