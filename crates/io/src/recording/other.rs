//! Telling, by name, the formats that SpikeInterface reads and this crate does not.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use serde_json::json;
use spikecube_model::SourceInfo;

use super::find::{self, Found};
use crate::{Error, Options, files};

/// A recording in a format that the Python package opens, through SpikeInterface.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OtherFormat {
    /// As `NWB` or `Intan`.
    pub name: &'static str,
    /// The file or folder that its reader takes.
    pub path: PathBuf,
}

impl OtherFormat {
    /// That of a file or a folder; or of the one such recording at the top of a folder.
    ///
    /// `None` where this crate finds metadata of its own too: an export beside a run is not the run.
    pub fn of(path: &Path) -> Option<Self> {
        let is_own = |found: &(String, Found)| !matches!(found.1, Found::Bare(_) | Found::Damaged(..));
        let has_own = || find::all(path, &mut Vec::new()).is_ok_and(|found| found.iter().any(is_own));
        Self::by_name(path).filter(|_| !has_own())
    }

    fn by_name(path: &Path) -> Option<Self> {
        if let Some(format) = Self::of_entry(path).filter(|_| path.exists()) {
            return Some(format);
        }
        let entries = files::list(path).ok()?;
        let visible = entries.iter().filter(|entry| !files::name(entry).starts_with('.'));
        let mut found: Vec<Self> = visible.filter_map(|entry| Self::of_entry(entry)).collect();
        found.dedup();
        found.pop().filter(|_| found.is_empty())
    }

    /// That of each of `paths`, if all have one and `options` do not describe them as plain samples. Files that are parts
    /// of one recording, as Neuralynx's channels are, give it once.
    pub fn of_all(paths: &[PathBuf], options: &Options) -> Option<Vec<Self>> {
        let mut formats: Vec<Self> = paths.iter().map(|path| Self::of(path)).collect::<Option<_>>()?;
        let mut seen = HashSet::new();
        formats.retain(|format| seen.insert(files::real(&format.path)));
        (!formats.is_empty() && options.offset.is_none()).then_some(formats)
    }

    fn of_entry(path: &Path) -> Option<Self> {
        let whole = |name| Some(Self { name, path: path.into() });
        let intan_header =
            ["info.rhd", "info.rhs"].map(|name| path.with_file_name(name)).into_iter().find(|it| it.exists());
        match files::extension(path).as_str() {
            "nwb" => whole("NWB"),
            "zarr" if files::extension(&path.with_extension("")) == "nwb" => whole("NWB"),
            "zarr" => whole("Zarr"),
            _ if path.join("si_folder.json").exists() && !path.join(crate::cleaned::DESCRIPTION).exists() => {
                whole("SpikeInterface folder")
            }
            "rhd" | "rhs" => whole("Intan"),
            "ns1" | "ns2" | "ns3" | "ns4" | "ns5" | "ns6" => whole("Blackrock"),
            "ncs" => Some(Self { name: "Neuralynx", path: files::real(&path.with_file_name(".")) }),
            "plx" => whole("Plexon"),
            "pl2" => whole("Plexon 2"),
            "h5" if files::name(path).to_lowercase().ends_with(".raw.h5") => whole("Maxwell"),
            "rec" => whole("SpikeGadgets"),
            "dat" | "xml" if is_neuroscope(path) => Some(Self { name: "Neuroscope", path: path.with_extension("dat") }),
            "dat" if files::name(path) == "amplifier.dat" => Some(Self { name: "Intan", path: intan_header? }),
            _ => None,
        }
    }

    /// What [`Recording::describe`](crate::Recording::describe) gives, for these recordings once they are open and joined.
    pub fn describe(formats: &[Self], info: &SourceInfo, start_s: Option<f64>, warnings: &[String]) -> String {
        let own = json!({
            "format": formats.first().map(|format| format.name),
            "stream": null,
            "files": formats.iter().map(|format| format.path.to_string_lossy()).collect::<Vec<_>>(),
            "offset": null,
            "samples": info.samples,
            "unused_columns": [],
            "start_s": start_s,
            "sample_shifts_corrected": false,
            "sortable": info.samples > 0,
            "warnings": warnings,
        });
        super::description(own, info, info.probe.as_ref(), info)
    }

    /// The refusal of a program that cannot open it.
    pub(super) fn refusal(&self) -> Error {
        let message = format!(
            "the {} format is read through SpikeInterface: `pip install 'spikecube[formats]'` installs a spikecube command \
             that opens it by this name, as `spikecube.sort(path)` does in Python; if it holds plain samples, give \
             --sample-rate, --channels and --offset",
            self.name
        );
        files::bad(&self.path, message)
    }
}

fn is_neuroscope(path: &Path) -> bool {
    let is_described = |text: String| text.contains("<acquisitionSystem");
    path.with_extension("dat").exists() && files::read_text(&path.with_extension("xml")).is_ok_and(is_described)
}
