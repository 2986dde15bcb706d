//! A Phy folder as it is now, after any curation.

use std::path::{Path, PathBuf};

use spikecube_analysis::curate::LabelOptions;
use spikecube_io::phy::{self, Folder};
use spikecube_model::{Error, Result, record::Record};

use crate::{
    Traces,
    clock::Clock,
    cluster::{Cluster, Clusters},
    page, run, save,
    tables::REASON,
};

/// A stored firing rate that is this near the present one, relatively, was counted from the same spikes.
const RATE_TOLERANCE: f64 = 1e-9;

/// A Phy folder of any sorter, open to be shown, measured or compared.
pub struct Review<'a> {
    pub(crate) path: PathBuf,
    pub(crate) folder: Folder,
    pub(crate) record: Option<Record>,
    pub(crate) clusters: Clusters,
    pub(crate) clock: Clock,
    pub(crate) traces: Option<Traces<'a>>,
}

impl<'a> Review<'a> {
    /// Fails where [`phy::read`] does, and on a `spikecube.json` that is damaged, of a later format or of other channels.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let folder = phy::read(path)?;
        let record = run::read(&path.join("spikecube.json"), &folder)?;
        let sorted = record.as_ref().map_or(0..0, |record| record.recording.start_sample..record.recording.end_sample);
        Ok(Self {
            path: path.into(),
            clusters: Clusters::new(&folder, record.as_ref()),
            clock: Clock::new(&folder.sorting, sorted),
            folder,
            record,
            traces: None,
        })
    }

    /// What the folder holds.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Its `spikecube.json`; `None` if another sorter wrote it.
    pub fn record(&self) -> Option<&Record> {
        self.record.as_ref()
    }

    /// Gives it the recording, for single waveforms and for the metrics of size. Without a [record](Self::record),
    /// rates are then counted over the recording's length, and not up to the last spike.
    ///
    /// Fails, and changes nothing, on traces that have other channels than the folder or end before its spikes do.
    pub fn set_traces(&mut self, traces: Traces<'a>) -> Result<()> {
        let refuse =
            |why: String| Err(Error::invalid(format!("{why}: is dat_path in params.py the file that was sorted?")));
        let channels = self.folder.templates.as_ref().and_then(|templates| templates.shape.last());
        if let Some(channels) = channels.filter(|&&channels| channels != traces.channels) {
            return refuse(format!("the recording has {} channels, and the templates {channels}", traces.channels));
        }
        // Kilosort pads its last batch, and may find a spike just past the end.
        let slack = self.folder.sorting.sample_rate() as u64;
        let end = self.clock.span().end;
        if end.saturating_sub(slack) > traces.samples {
            return refuse(format!("the recording has {} samples, and the sort reaches {end}", traces.samples));
        }
        if self.record.is_none() {
            self.clock = Clock::new(&self.folder.sorting, 0..traces.samples);
        }
        self.traces = Some(traces);
        Ok(())
    }

    /// Writes `report.html` into the folder, and gives its path. The file appears whole or not at all, and replaces an
    /// earlier one. Clusters that the tables do not describe are measured for it; no table is written.
    ///
    /// Fails on a `report.html` that is not spikecube's, and if the file cannot be written.
    pub fn write_report(&self) -> Result<PathBuf> {
        let path = self.path.join("report.html");
        save::page(&path, page::REPORT, &page::report(self))?;
        Ok(path)
    }

    /// The sort's own limits of a good unit, or else the usual ones.
    pub(crate) fn limits(&self) -> LabelOptions {
        let setting = |name: &str| self.record.as_ref()?.settings[name].as_f64();
        let mut limits = LabelOptions::default();
        limits.refractory_ms = setting("refractory_ms").unwrap_or(limits.refractory_ms);
        limits.max_contamination = setting("max_contamination").unwrap_or(limits.max_contamination);
        limits.max_missed = setting("max_missed").unwrap_or(limits.max_missed);
        limits.min_accuracy = setting("min_accuracy").unwrap_or(limits.min_accuracy);
        limits
    }

    pub(crate) fn number(&self, column: &str, cluster: &Cluster) -> Option<f64> {
        self.folder.columns.get(column)?.get(&cluster.id).copied()
    }

    pub(crate) fn text(&self, column: &str, cluster: &Cluster) -> Option<&String> {
        self.folder.texts.get(column)?.get(&cluster.id)
    }

    /// The user's label, or else the sorter's. Phy hands the sorter's on to a merged or split cluster, of which it says
    /// nothing.
    pub(crate) fn stored_label(&self, cluster: &Cluster) -> Option<&String> {
        self.text("group", cluster).or(self.text("KSLabel", cluster).filter(|_| cluster.is_unchanged()))
    }

    /// Whether spikecube's tables have a row that was made from just these spikes.
    pub(crate) fn is_described(&self, cluster: &Cluster) -> bool {
        let span = self.clock.span();
        let rate = cluster.spikes.len() as f64 * self.folder.sorting.sample_rate() / (span.end - span.start) as f64;
        let is_same = |stored: f64| (stored / rate - 1.0).abs() <= RATE_TOLERANCE;
        cluster.is_unchanged()
            && (self.record.is_some() || self.text(REASON, cluster).is_some())
            && self.number("firing_rate", cluster).is_some_and(is_same)
    }
}
