//! `spikecube metrics` and `spikecube report`.

use std::path::{Path, PathBuf};

use clap::Args;
use spikecube_io::phy;
use spikecube_report::{Measured, Review};
use spikecube_sorter::{Label, add_traces};

use crate::{
    Result,
    console::{counted, print, say, warn},
};

const EXAMPLES: &str = "Examples:
  After curation in Phy:  spikecube metrics sorted
  Kilosort's result:      spikecube metrics run_g0_imec0/kilosort4

It writes a cluster_NAME.tsv for each metric, and report.html. It changes no array, and not cluster_group.tsv.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Metrics {
    /// A Phy folder of any sorter; the recording is the dat_path of its params.py
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

/// Opens a folder, with its recording if that can be used.
fn with_review(folder: &Path, work: impl FnOnce(Review) -> Result<()>) -> Result<()> {
    let recording;
    let mut review = Review::open(folder)?;
    recording = phy::open_recording(folder);
    let lack = match &recording {
        Ok(Some(recording)) => add_traces(&mut review, recording).err().map(|error| error.to_string()),
        Ok(None) => Some("params.py has no dat_path".into()),
        Err(error) => Some(error.to_string()),
    };
    if let Some(cause) = lack {
        warn(&[format!("no waveforms are taken from the recording: {cause}")]);
    }
    work(review)
}

pub fn report(folder: &Path) -> Result<()> {
    with_review(folder, |review| {
        say(format!("wrote {}", review.write_report()?.display()));
        Ok(())
    })
}

pub fn run(args: &Metrics) -> Result<()> {
    with_review(&args.folder, |mut review| {
        let metrics = review.write_metrics()?;
        warn(&metrics.warnings);
        let header = format!("{:>7} {:>8} {:>7}  {:6} reason", "cluster", "spikes", "snr", "label");
        print([header].into_iter().chain(metrics.clusters.iter().map(row)).collect::<Vec<_>>().join("\n"))?;

        let count = |holds: fn(&&Measured) -> bool| metrics.clusters.iter().filter(holds).count();
        let good = count(|cluster| cluster.label.as_deref() == Some(Label::Good.as_str()));
        let curated = count(|cluster| cluster.is_curated);
        say(format!(
            "measured {} ({good} good, {curated} merged or split)",
            counted(metrics.clusters.len(), "cluster")
        ));
        say(format!("tables: {}", args.folder.join("cluster_*.tsv").display()));
        if let Some(copies) = &metrics.copies {
            say(format!("copies of those that were replaced: {}", copies.display()));
        }
        say(format!("report: {}", review.write_report()?.display()));
        Ok(())
    })
}

fn row(cluster: &Measured) -> String {
    let snr = cluster.metric("snr").filter(|snr| snr.is_finite()).map_or("-".into(), |snr| format!("{snr:.1}"));
    let [label, reason] = [&cluster.label, &cluster.reason].map(|text| text.as_deref().unwrap_or("-"));
    format!("{:7} {:8} {snr:>7}  {label:6} {reason}", cluster.id, cluster.spikes)
}
