//! From the streams in some folders to the probes of one run.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use crate::{
    Result, files,
    recording::find::{self, Found},
    spikeglx::timing::FileName,
};

/// A gate and a trigger of SpikeGLX, or an experiment and a recording of Open Ephys. Its files begin together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Trigger {
    pub gate: u32,
    pub number: u32,
}

/// Where a file belongs.
struct Place {
    run: String,
    /// The Record Node; empty for SpikeGLX.
    node: String,
    /// The stream's full name, and the one that users know it by.
    stream: String,
    short: String,
    trigger: Trigger,
    is_lf: bool,
}

pub(super) struct Member {
    pub found: Found,
    /// What `--stream` chooses by, and whether it has.
    pub name: String,
    pub is_chosen: bool,
}

/// The files of one stream, not yet opened.
pub(super) struct Group {
    pub name: String,
    pub node: String,
    pub is_probe: bool,
    pub members: BTreeMap<Trigger, Member>,
}

fn place(found: &Found) -> Option<Place> {
    match found {
        Found::SpikeGlx { meta: path, .. } | Found::Bare(path) | Found::Damaged(path, _) => {
            let FileName { run, gate, trigger, device, is_lf } = FileName::of(path)?;
            // CatGT's output repeats the samples of its run.
            let run = format!("{run}{}", if trigger.is_none() { " tcat" } else { "" });
            let trigger = Trigger { gate, number: trigger.unwrap_or(0) };
            Some(Place { run, node: String::new(), stream: device.clone(), short: device, trigger, is_lf })
        }
        Found::OpenEphys(structure, stream) => {
            let recording = files::real(&structure.with_file_name("."));
            let [recording, experiment, node, session] = *recording.ancestors().collect::<Vec<_>>().first_chunk()?;
            let number = |folder: &Path, prefix: &str| files::name(folder).strip_prefix(prefix)?.parse().ok();
            let trigger = Trigger { gate: number(experiment, "experiment")?, number: number(recording, "recording")? };
            // Before Record Nodes, experiments lay in the session's own folder.
            let session = if files::name(node).starts_with("Record") { session } else { node };
            Some(Place {
                run: session.to_string_lossy().into(),
                node: files::name(node),
                stream: stream.folder().into(),
                short: stream.short_name().into(),
                trigger,
                is_lf: stream.is_lf(),
            })
        }
        Found::Settings(..) | Found::Cleaned(_) => None,
    }
}

/// Puts `imec2` before `imec10`.
fn natural_order(name: &str) -> (String, u64) {
    let letters = name.trim_end_matches(|character: char| character.is_ascii_digit());
    (letters.into(), name[letters.len()..].parse().unwrap_or(0))
}

/// A name that serves as a folder's on any system, and as a cell of a table.
fn plain(name: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "-.".contains(character);
    name.trim_matches('.').replace(|character| !is_plain(character), "_")
}

/// Every stream of the one run that `wanted` chooses from in `folders`, in order of name, less the LF bands.
///
/// `None` if the paths are not all folders, or what is chosen is not the probes of just one run.
pub(super) fn streams(
    folders: &[PathBuf],
    wanted: Option<&str>,
    warnings: &mut Vec<String>,
) -> Result<Option<Vec<Group>>> {
    if !folders.iter().all(|folder| folder.is_dir()) {
        return Ok(None);
    }
    let mut entries = Vec::new();
    for folder in folders {
        let all = find::all(folder, warnings)?;
        let chosen = find::chosen(&all, wanted);
        for ((name, found), is_chosen) in all.into_iter().zip(chosen) {
            let is_chosen = is_chosen && !found.is_auxiliary();
            entries.push((place(&found), Member { found, name, is_chosen }));
        }
    }
    let mut runs = entries.iter().filter(|entry| entry.1.is_chosen).map(|entry| Some(entry.0.as_ref()?.run.clone()));
    let Some(Some(run)) = runs.next() else { return Ok(None) };
    if runs.any(|other| other.as_ref() != Some(&run)) {
        return Ok(None);
    }

    let mut groups = BTreeMap::new();
    for (place, member) in entries {
        let Some(place) = place.filter(|place| place.run == run && !place.is_lf) else { continue };
        let key = (place.node.clone(), natural_order(&place.stream), place.stream);
        let is_probe = !member.found.is_auxiliary();
        let new = || Group { name: place.short, node: place.node, is_probe, members: BTreeMap::new() };
        // Two days' runs may have one name.
        if groups.entry(key).or_insert_with(new).members.insert(place.trigger, member).is_some() {
            return Ok(None);
        }
    }
    let shorts: Vec<String> = groups.values().map(|group| plain(&group.name).to_lowercase()).collect();
    let named = |((node, _, stream), group): ((String, _, String), Group)| {
        let short = plain(&group.name);
        let is_shared = shorts.iter().filter(|other| **other == short.to_lowercase()).count() > 1;
        Group { name: if is_shared || short.is_empty() { plain(&format!("{node}_{stream}")) } else { short }, ..group }
    };
    Ok(Some(groups.into_iter().map(named).collect()))
}
