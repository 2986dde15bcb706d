//! From a path to the one stream that it means.

use std::{
    collections::{HashSet, VecDeque},
    path::{Path, PathBuf},
};

use crate::{
    Error, Result, cleaned, companion,
    files::{self, bad, failed},
    openephys::{self, Continuous, settings::Band},
    spikeglx,
};

/// The most entries looked at under a folder, so that naming a whole disk is refused in moments.
const MAX_ENTRIES: usize = 200_000;

/// A stream that has been found, but not yet read.
pub(crate) enum Found {
    SpikeGlx {
        meta: PathBuf,
        data: PathBuf,
    },
    OpenEphys(PathBuf, Continuous),
    Settings(PathBuf, Band),
    /// The description that `spikecube clean` wrote.
    Cleaned(PathBuf),
    /// A `.cbin` or raw file with no other metadata.
    Bare(PathBuf),
    /// Metadata that cannot be read. It is an error only if it is chosen.
    Damaged(PathBuf, Error),
}

impl Found {
    /// What `--stream` chooses by: the path below `root`.
    fn name(&self, root: &Path) -> String {
        let path = match self {
            Self::SpikeGlx { meta, .. } => meta.with_extension(""),
            Self::OpenEphys(structure, stream) => structure.with_file_name(stream.folder()),
            Self::Settings(_, band) => return format!("{}/{}", band.serial, band.name),
            Self::Bare(path) | Self::Cleaned(path) | Self::Damaged(path, _) => path.clone(),
        };
        path.strip_prefix(root).unwrap_or(&path).to_string_lossy().replace('\\', "/")
    }

    pub fn is_auxiliary(&self) -> bool {
        match self {
            Self::SpikeGlx { meta: path, .. } | Self::Bare(path) => spikeglx::is_auxiliary(path),
            Self::OpenEphys(_, stream) => stream.is_auxiliary(),
            Self::Settings(_, band) => band.is_auxiliary(),
            Self::Cleaned(_) | Self::Damaged(..) => false,
        }
    }
}

/// Every stream at `path`, with its name.
pub(crate) fn all(path: &Path, warnings: &mut Vec<String>) -> Result<Vec<(String, Found)>> {
    let is_folder = path.metadata().map_err(|cause| failed("open", path, cause))?.is_dir();
    let (root, found) =
        if is_folder { (path, in_folder(path, warnings)?) } else { (path.parent().unwrap_or(path), of_file(path)?) };
    Ok(found.into_iter().map(|found| (found.name(root), found)).collect())
}

/// Which streams `--stream` means: those of that name, else those with its words.
pub(crate) fn chosen(found: &[(String, Found)], wanted: Option<&str>) -> Vec<bool> {
    let Some(wanted) = wanted else { return vec![true; found.len()] };
    let part = wanted.replace('\\', "/").trim_matches('/').to_lowercase();
    let names = || found.iter().map(|entry| entry.0.to_lowercase());
    let is_exact = names().any(|name| name == part);
    names().map(|name| if is_exact { name == part } else { has_words(&name, &part) }).collect()
}

/// The stream at `path`, and its name. Streams that cannot be sorted count only when nothing else is left.
pub(crate) fn find(path: &Path, wanted: Option<&str>, warnings: &mut Vec<String>) -> Result<(String, Found)> {
    let mut found = all(path, warnings)?;
    if found.is_empty() {
        return Err(bad(path, "no recording is here: name a data file, or a folder with a .meta or structure.oebin"));
    }
    let listed = |found: &[(String, Found)]| {
        let line = |(name, found): &(String, Found)| {
            let remark = match found {
                Found::Damaged(..) => "  (damaged)",
                _ if found.is_auxiliary() => "  (holds no spikes)",
                _ => "",
            };
            format!("\n  {name}{remark}")
        };
        found.iter().map(line).collect::<String>()
    };
    let chosen = chosen(&found, wanted);
    if let Some(wanted) = wanted.filter(|_| !chosen.contains(&true)) {
        return Err(bad(path, format!("it has no stream {wanted:?}; give --stream one of:{}", listed(&found))));
    }
    found = found.into_iter().zip(chosen).filter_map(|(entry, is_chosen)| is_chosen.then_some(entry)).collect();
    let choices = listed(&found);
    if found.iter().any(|entry| !entry.1.is_auxiliary()) {
        found.retain(|entry| !entry.1.is_auxiliary());
    }
    if found.len() > 1 {
        let message = "it holds several streams or recordings; give --stream a name, or a part that only one has:";
        return Err(bad(path, format!("{message}{choices}")));
    }
    Ok(found.remove(0))
}

/// Whether `part` is in `name` without splitting a word: `imec1` is not in `imec10`.
fn has_words(name: &str, part: &str) -> bool {
    name.match_indices(part).any(|(at, _)| {
        !name[..at].ends_with(char::is_alphanumeric) && !name[at + part.len()..].starts_with(char::is_alphanumeric)
    })
}

fn of_file(path: &Path) -> Result<Vec<Found>> {
    if let Some(description) = cleaned::description_of(path) {
        return Ok(vec![Found::Cleaned(description)]);
    }
    let of_structure = |structure: &Path, folder: Option<String>| -> Result<Vec<_>> {
        let mut streams = openephys::streams(structure)?;
        streams.retain(|stream| folder.as_ref().is_none_or(|folder| stream.folder() == folder));
        Ok(streams.into_iter().map(|stream| Found::OpenEphys(structure.into(), stream)).collect())
    };
    let data = match files::extension(path).as_str() {
        "meta" => {
            let data = companion::expect(path, &["bin", "cbin"])?;
            return Ok(vec![Found::SpikeGlx { meta: path.into(), data }]);
        }
        "oebin" => return of_structure(path, None),
        "xml" => {
            let experiment = openephys::experiment_path(path);
            if experiment.is_dir() {
                return in_folder(&experiment, &mut Vec::new());
            }
            let bands = openephys::settings::read(path)?;
            return Ok(bands.into_iter().map(|band| Found::Settings(path.into(), band)).collect());
        }
        "ch" => companion::expect(path, &["cbin"])?,
        _ => path.into(),
    };
    if files::name(path) == "continuous.dat" {
        // The path may be the bare name, or lead through `..`.
        let folder = Path::new(".").join(path).with_file_name("").canonicalize().unwrap_or_default();
        let structure = folder.ancestors().nth(2).map(|recording| recording.join("structure.oebin"));
        if let Some(structure) = structure.filter(|structure| structure.exists()) {
            let found = of_structure(&structure, Some(files::name(&folder)))?;
            if !found.is_empty() {
                return Ok(found);
            }
        }
    }
    let meta = match files::extension(&data).as_str() {
        "bin" | "cbin" | "dat" => companion::find(&data, &["meta"])?,
        _ => None,
    };
    Ok(vec![if let Some(meta) = meta { Found::SpikeGlx { meta, data } } else { Found::Bare(data) }])
}

fn in_folder(root: &Path, warnings: &mut Vec<String>) -> Result<Vec<Found>> {
    let (mut described, mut bare, mut settings) = (Vec::new(), Vec::new(), Vec::new());
    let mut folders = VecDeque::from([root.to_path_buf()]);
    let (mut visited, mut entries) = (HashSet::new(), 0);
    while let Some(folder) = folders.pop_front() {
        // Links can lead in a circle; a folder that may not be read, such as lost+found, holds nothing for this user.
        let paths = match files::list(&folder) {
            Ok(paths) if visited.insert(folder.canonicalize().unwrap_or(folder.clone())) => paths,
            Err(error) if folder == root => return Err(error),
            _ => continue,
        };
        entries += paths.len();
        if entries > MAX_ENTRIES {
            return Err(bad(root, format!("it holds over {MAX_ENTRIES} files: name the folder of one recording")));
        }
        // macOS leaves a hidden `._name` beside each file that it copies to another system's disk.
        for path in paths.into_iter().filter(|path| !files::name(path).starts_with('.')) {
            let name = files::name(&path);
            match files::extension(&path).as_str() {
                _ if path.is_dir() => folders.push_back(path),
                "meta" | "oebin" => described.push(path),
                // A cleaned copy that is kept in its run's folder is not a second recording of that run.
                _ if folder == root && name == cleaned::DESCRIPTION => described.push(path),
                "bin" if cleaned::description_of(&path).is_some() => {}
                "bin" | "cbin" if matches!(companion::find(&path, &["meta"]), Ok(Some(_))) => {}
                // An AP file that has lost its .meta is still a second recording.
                "bin" if companion::stem(&path).ends_with(".ap") => described.push(path),
                "cbin" => described.push(path),
                "bin" | "dat" | "raw" if folder == root => bare.push(path),
                "xml" if folder == root && name.starts_with("settings") => settings.push(path),
                _ => {}
            }
        }
    }
    settings.retain(|path| !openephys::experiment_path(path).exists());
    if let Some(file) = bare.first().filter(|_| !described.is_empty()) {
        warnings.push(format!("{} has no metadata, and was passed over: to open it, name it", file.display()));
    }
    let mut found = Vec::new();
    for path in [described, bare, settings].into_iter().find(|paths| !paths.is_empty()).unwrap_or_default() {
        found.extend(of_file(&path).unwrap_or_else(|error| vec![Found::Damaged(path, error)]));
    }
    Ok(found)
}
