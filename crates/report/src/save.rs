//! Writing a file so that it appears whole or not at all.

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
};

use spikecube_model::{Error, Result};

pub(crate) fn whole(path: &Path, text: &str) -> Result<()> {
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    fs::write(&partial, text).and_then(|()| fs::rename(&partial, path)).map_err(|cause| {
        let _ = fs::remove_file(&partial);
        failed(path, cause)
    })
}

/// Replaces only a page of the same `title`.
pub(crate) fn page(path: &Path, title: &str, html: &str) -> Result<()> {
    let is_ours =
        |old: &[u8]| old.is_empty() || String::from_utf8_lossy(old).contains(&format!("<title>{title}</title>"));
    if path.exists() && !(path.is_file() && fs::read(path).is_ok_and(|old| is_ours(&old))) {
        return Err(Error::invalid(format!("{} is not spikecube's: move it, to make room", path.display())));
    }
    whole(path, html)
}

pub(crate) fn failed(path: &Path, cause: io::Error) -> Error {
    let action = format!("cannot write {}", path.display());
    match cause.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            Error::invalid(format!("{action}: {cause}; make its folder writable, or work on a copy"))
        }
        ErrorKind::NotFound => Error::invalid(format!("{action}: its folder does not exist; make it first")),
        _ => Error::io(action, cause),
    }
}
