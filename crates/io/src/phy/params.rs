//! `params.py`, which Phy runs as Python. Neo, and pynapple through it, end each value at its first space.

use std::path::{Component, Path, PathBuf};

use super::Export;
use crate::{
    Result,
    files::{self, bad, failed},
};

/// The extensions by which Phy knows a data file.
const PHY_EXTENSIONS: [&str; 4] = ["bin", "dat", "raw", "cbin"];

/// The text of `params.py` for a result that will lie in `folder`.
pub(super) fn text(export: &Export, folder: &Path, warnings: &mut Vec<String>) -> Result<String> {
    let mut paths = Vec::new();
    for file in export.data_files {
        let path = relative(file, folder)?;
        if path.to_str().is_none() || !PHY_EXTENSIONS.iter().any(|&known| file.extension() == Some(known.as_ref())) {
            warnings.push(format!(
                "Phy will show no traces of {}: it needs a path in Unicode that ends in .bin, .dat, .raw or .cbin; \
                 rename the file and change dat_path in params.py",
                file.display()
            ));
        }
        let index = file.with_extension("ch");
        if files::extension(file) == "cbin" && !index.exists() {
            warnings.push(format!(
                "Phy needs the .ch file to have the name of the .cbin: copy it to {} before you open the result",
                index.display()
            ));
        }
        let path = path.to_string_lossy();
        paths.push(quoted(&if path.starts_with(r"\\") {
            path.into()
        } else {
            path.replace(std::path::MAIN_SEPARATOR, "/")
        }));
    }
    if export.data_files.len() > 1 && export.data_files.iter().any(|file| files::extension(file) == "cbin") {
        warnings.push("Phy shows traces of only one .cbin file: decompress the files to see them all".into());
    }
    let dat_path = if let [only] = &paths[..] { only.clone() } else { format!("[{}]", paths.join(",")) };
    let recording = export.recording;
    let mut text = format!(
        "dat_path = {dat_path}\nn_channels_dat = {}\ndtype = '{}'\noffset = {}\nsample_rate = {:?}\nhp_filtered = False\n",
        recording.stored_channels, recording.sample_type, export.data_offset, recording.sample_rate
    );
    if !recording.boundaries.is_empty() {
        let boundaries: Vec<_> = recording.boundaries.iter().map(u64::to_string).collect();
        text += &format!("file_boundaries = [{}]\n", boundaries.join(","));
    }
    Ok(text)
}

/// `file` as seen from `folder`, or absolute if it is on another drive.
fn relative(file: &Path, folder: &Path) -> Result<PathBuf> {
    // `..` leads out of the real folder, not out of a link to it. The file itself may stay a link.
    let folder = folder.canonicalize().map_err(|cause| failed("find", folder, cause))?;
    let file = std::path::absolute(file).map_err(|cause| failed("find", file, cause))?;
    let real = file.parent().and_then(|parent| Some(parent.canonicalize().ok()?.join(file.file_name()?)));
    let real = real.unwrap_or_else(|| file.clone());
    let drive = |path: &Path| path.components().next().map(Component::as_os_str).map(ToOwned::to_owned);
    Ok(pathdiff::diff_paths(&real, &folder).filter(|_| drive(&real) == drive(&folder)).unwrap_or(file))
}

/// A Python string in ASCII alone, since Phy decodes the file by the machine's locale.
fn quoted(text: &str) -> String {
    let escape = |character: char| match character {
        '\'' | '\\' => format!("\\{character}"),
        // Readers that do not run the file cut its lines at these.
        ' ' | '=' | '#' => format!("\\x{:02x}", u32::from(character)),
        '!'..='~' => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}

/// What follows the last `key =` of a `params.py`, to the end of the text. Only that is read: other lines often hold
/// code or broken Windows paths.
pub(super) fn after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let starts = text.rmatch_indices(['\n', '\r']).map(|(at, _)| at + 1).chain([0]);
    let mut settings = starts.filter_map(|start| {
        let (name, _) = first_line(&text[start..]).split_once('=')?;
        Some((name, &text[start + name.len() + 1..]))
    });
    settings.find(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, rest)| rest)
}

/// The first line, without its comment.
pub(super) fn first_line(text: &str) -> &str {
    text.split(['\n', '\r', '#']).next().unwrap_or_default()
}

/// The sample rate in a `params.py`.
pub(super) fn sample_rate(path: &Path) -> Result<f64> {
    let text = files::read_text(path)?;
    let rest = after(&text, "sample_rate")
        .ok_or_else(|| bad(path, "it lacks sample_rate: add a line such as `sample_rate = 30000.0`"))?;
    let value = first_line(rest).trim();
    value.replace('_', "").parse().map_err(|_| bad(path, format!("sample_rate is `{value}`: write a plain number")))
}
