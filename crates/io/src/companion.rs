//! The files that belong to a data file: they have its name, with another extension.

use std::path::{Path, PathBuf};

use crate::{
    Result,
    files::{self, bad},
};

/// The file beside `path` with one of these extensions, in lower or upper case.
///
/// IBL's servers put a UUID of its own before the extension of each file, so that part need not agree.
/// Fails if several files then fit.
pub(crate) fn find(path: &Path, extensions: &[&str]) -> Result<Option<PathBuf>> {
    let spellings = extensions.iter().flat_map(|&extension| [extension.into(), extension.to_uppercase()]);
    if let Some(exact) = spellings.map(|extension| path.with_extension(extension)).find(|path| path.exists()) {
        return Ok(Some(exact));
    }
    let own = stem(path);
    // Only these can be IBL's. Listing the folder for each of many other files would take long.
    if ![".ap", ".lf", ".nidq"].iter().any(|band| own.ends_with(band)) && !has_uuid(path) {
        return Ok(None);
    }
    // A folder that may not be listed can still hold a readable file.
    let beside = files::list(&Path::new(".").join(path).with_file_name("")).unwrap_or_default();
    for extension in extensions {
        let mut fitting = beside.iter().filter(|other| files::extension(other) == *extension && stem(other) == own);
        let Some(first) = fitting.next().map(|found| files::name(found)) else { continue };
        if let Some(second) = fitting.next().map(|found| files::name(found)) {
            return Err(bad(path, format!("both {first} and {second} could belong to it: move the other one away")));
        }
        return Ok(Some(path.with_file_name(first)));
    }
    Ok(None)
}

/// As [`find`], or else the name that it should have, with the first extension.
pub(crate) fn expect(path: &Path, extensions: &[&str]) -> Result<PathBuf> {
    Ok(find(path, extensions)?.unwrap_or_else(|| path.with_extension(extensions[0])))
}

/// A file's name without its extension, and without a UUID before that.
pub(crate) fn stem(path: &Path) -> String {
    let bare = path.with_extension("");
    files::name(&if has_uuid(path) { bare.with_extension("") } else { bare })
}

fn has_uuid(path: &Path) -> bool {
    let part = files::extension(&path.with_extension(""));
    part.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && part.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}
