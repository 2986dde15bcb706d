//! The `cluster_*.tsv` tables of the current clusters.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
};

use spikecube_io::phy;
use spikecube_model::{Identity, Label, Result};

use crate::{
    Measured, Review,
    measure::{self, names},
    save,
};

/// The column of spikecube's verdict on the current clusters, and that of its reason.
pub(crate) const VERDICT: &str = "spikecube_label";
pub(crate) const REASON: &str = "label_reason";
/// Where a sort of spikecube's own leaves its verdict.
pub(crate) const SORTERS_VERDICT: &str = "KSLabel";

/// What [`Review::write_metrics`] did.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Metrics {
    /// The clusters that have spikes, by ascending number.
    pub clusters: Vec<Measured>,
    /// The new folder that has a copy of each table that was replaced, on the first run.
    pub copies: Option<PathBuf>,
    /// What could not be used.
    pub warnings: Vec<String>,
}

impl Review<'_> {
    /// Measures and labels the current clusters, and writes one `cluster_<name>.tsv` for each metric, for
    /// `spikecube_label` and for `label_reason`. A unit that is as spikecube's sorter left it keeps the sorter's values.
    ///
    /// No array changes, nor `cluster_group.tsv`, `cluster_info.tsv`, or Kilosort's own three tables. Fails if a file
    /// cannot be written.
    pub fn write_metrics(&mut self) -> Result<Metrics> {
        let mut warnings = Vec::new();
        let is_ours = self.record.is_some();
        let is_kept = |cluster: &_| is_ours && self.is_described(cluster);
        let lacks = |stored: &Measured| stored.reason.is_none() || stored.metrics.len() < names(self).len();
        let clusters = measure::all(self, is_kept, lacks, &mut warnings);

        // SpikeInterface drops a unit that any one table lacks, and pairs the rest with the templates by their order.
        let parts = self.clusters.list.iter().flat_map(|cluster| &cluster.parts);
        let used: BTreeSet<u32> = parts.map(|part| part.unit).chain(clusters.iter().map(|c| c.id)).collect();
        let templates = self.folder.templates.as_ref().map_or(0, |templates| templates.shape[0] as u32);
        let ids = (0..templates).map(|template| phy::unit_id(&self.clusters.ids, template));
        let empty: Vec<u32> = ids.filter(|id| !used.contains(id)).collect();

        let mut numbers = BTreeMap::new();
        for name in names(self) {
            let rows = clusters.iter().map(|cluster| (cluster.id, cluster.metric(name).unwrap_or(f64::NAN)));
            numbers.insert(name.to_owned(), BTreeMap::from_iter(rows.chain(empty.iter().map(|&id| (id, f64::NAN)))));
        }
        let column = |cell: fn(&Measured) -> &Option<String>, of_empty: &str| {
            let rows = clusters.iter().map(|cluster| (cluster.id, cell(cluster).clone().unwrap_or_default()));
            BTreeMap::from_iter(rows.chain(empty.iter().map(|&id| (id, of_empty.to_owned()))))
        };
        let verdicts = column(|cluster| &cluster.label, Label::Noise.as_str());
        let mut texts = BTreeMap::from([(REASON.to_owned(), column(|cluster| &cluster.reason, "no spikes"))]);
        texts.extend(is_ours.then(|| (SORTERS_VERDICT.to_owned(), verdicts.clone())));
        texts.insert(VERDICT.to_owned(), verdicts);

        if let Some(day) = self.record.as_ref().and_then(|record| record.day.as_ref()) {
            // Phy hands a parent's identity on to a merged or split cluster, which is no earlier unit.
            let of = |cluster: &Measured| day.units.iter().find(|unit| unit.id == cluster.id && !cluster.is_curated);
            let rows =
                clusters.iter().map(|cluster| (cluster.id, of(cluster))).chain(empty.iter().map(|&id| (id, None)));
            let identities: Vec<(u32, Option<&Identity>)> = rows.collect();
            let word = |&(id, unit): &(u32, Option<&Identity>)| (id, unit.map_or("none", Identity::as_str).to_owned());
            texts.insert("identity".to_owned(), identities.iter().map(word).collect());
            let column = |value: fn(&Identity) -> Option<f64>| {
                identities.iter().map(|&(id, unit)| (id, unit.and_then(value).unwrap_or(f64::NAN))).collect()
            };
            numbers.insert("identity_candidate".to_owned(), column(|unit| unit.candidate.map(f64::from)));
            numbers.insert("identity_confidence".to_owned(), column(|unit| unit.candidate.and(Some(unit.confidence))));
        }

        let copies = self.copy_tables(numbers.keys().chain(texts.keys()))?;
        numbers.iter().try_for_each(|(name, rows)| self.write_table(name, rows))?;
        texts.iter().try_for_each(|(name, rows)| self.write_table(name, rows))?;
        self.folder.columns.extend(numbers);
        self.folder.texts.extend(texts);
        Ok(Metrics { clusters, copies, warnings })
    }

    fn write_table(&self, name: &str, rows: &BTreeMap<u32, impl std::fmt::Display>) -> Result<()> {
        let rows: String = rows.iter().map(|(id, value)| format!("{id}\t{value}\n")).collect();
        save::whole(&self.path.join(file_name(name)), &format!("cluster_id\t{name}\n{rows}"))
    }

    /// Until the first run has written its verdicts, tables of these names are the sorter's, or another tool's.
    fn copy_tables<'n>(&self, names: impl Iterator<Item = &'n String>) -> Result<Option<PathBuf>> {
        let old: Vec<_> = names.map(|name| file_name(name)).filter(|name| self.path.join(name).is_file()).collect();
        if old.is_empty() || old.contains(&file_name(VERDICT)) {
            return Ok(None);
        }
        let mut numbered = (1..).map(|number| self.path.join(format!("before-metrics-{number}")));
        let copies = numbered.find(|path| path.symlink_metadata().is_err()).expect("the numbers do not end");
        let copy = |name: &String| fs::copy(self.path.join(name), copies.join(name)).map(drop);
        fs::create_dir(&copies)
            .and_then(|()| old.iter().try_for_each(copy))
            .map_err(|cause| save::failed(&copies, cause))?;
        Ok(Some(copies))
    }
}

fn file_name(column: &str) -> String {
    format!("cluster_{column}.tsv")
}
