#![doc = include_str!("../README.md")]

mod artefacts;
mod clock;
mod drift;
mod noise;
mod page;
mod run;
mod thin;
mod unit;
mod waveform;

use std::{
    fs,
    path::{Path, PathBuf},
};

use spikecube_io::phy;
pub use spikecube_model::{Error, Result};

/// What tells our page from another program's.
const TITLE: &str = "<title>spikecube report</title>";

/// Writes `report.html` into the Phy folder of a finished sort, and gives its path. The file appears whole or not at
/// all, and replaces an earlier one.
///
/// Fails where [`phy::read`] does, on a `spikecube.json` that is damaged, of a later format or of other channels, on a
/// `report.html` that is not spikecube's, and if the file cannot be written.
pub fn write(folder: impl AsRef<Path>) -> Result<PathBuf> {
    let folder = folder.as_ref();
    let contents = phy::read(folder)?;
    let record = run::read(&folder.join("spikecube.json"), &contents)?;
    let html = page::html(folder, &contents, record);
    let path = folder.join("report.html");
    if fs::read(&path).is_ok_and(|old| !old.is_empty() && !String::from_utf8_lossy(&old).contains(TITLE)) {
        return Err(Error::invalid(format!("{} is not spikecube's: move it, to make room", path.display())));
    }
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    fs::write(&partial, html).and_then(|()| fs::rename(&partial, &path)).map_err(|cause| {
        let _ = fs::remove_file(&partial);
        Error::io(format!("cannot write {}", path.display()), cause)
    })?;
    Ok(path)
}
