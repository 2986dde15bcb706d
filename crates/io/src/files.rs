//! Opening, listing and decoding files, with errors that name them.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
};

use crate::{Error, Result};

/// The largest metadata, probe or table file that is read.
const MAX_METADATA_BYTES: u64 = 64 << 20;

/// Bad input, in the file at `path`.
pub(crate) fn bad(path: &Path, message: impl Display) -> Error {
    Error::invalid(format!("{}: {message}", path.display()))
}

/// Puts the file's name before a parser's error.
pub(crate) fn within<T>(path: &Path, result: Result<T>) -> Result<T> {
    result.map_err(|error| if error.is_bad_input() { bad(path, error) } else { error })
}

/// The error for a failure to `verb` the file. A wrong or forbidden path is the user's to fix, so it is bad input.
pub(crate) fn failed(verb: &str, path: &Path, cause: io::Error) -> Error {
    use ErrorKind::*;
    let action = format!("cannot {verb} {}", path.display());
    match cause.kind() {
        NotFound | NotADirectory | IsADirectory | PermissionDenied | InvalidFilename | ReadOnlyFilesystem => {
            Error::invalid(format!("{action}: {cause}; check the path and its permissions"))
        }
        _ => Error::io(action, cause),
    }
}

/// Opens a regular file read-only, and gives its size.
pub(crate) fn open(path: &Path) -> Result<(File, u64)> {
    // Asked first, because opening a pipe waits for a writer.
    let metadata = fs::metadata(path).map_err(|cause| failed("open", path, cause))?;
    if !metadata.is_file() {
        return Err(bad(path, "this is a folder, pipe or device: name a file"));
    }
    Ok((File::open(path).map_err(|cause| failed("open", path, cause))?, metadata.len()))
}

/// The whole of a metadata file.
pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let (file, size) = open(path)?;
    if size > MAX_METADATA_BYTES {
        return Err(bad(path, format!("{size} bytes is over the limit of 64 MiB for metadata: is it the right file?")));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(MAX_METADATA_BYTES).read_to_end(&mut bytes).map_err(|cause| failed("read", path, cause))?;
    Ok(bytes)
}

/// The whole of a metadata file as text: UTF-8, or what its byte order mark says.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read_bytes(path)?).0.into_owned())
}

/// The entries of a folder, in order of name.
pub(crate) fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = entries.map_err(|cause| failed("list", folder, cause))?;
    paths.sort();
    Ok(paths)
}

/// A path with no links or `..` in it, if it exists.
pub(crate) fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or(path.into())
}

/// The last part of a path.
pub(crate) fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The extension in lower case.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// A JSON file as a `T`.
pub(crate) fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).map_err(|cause| {
        bad(
            path,
            format!(
                "{cause}: the file is {}",
                if cause.is_eof() { "cut short" } else { "no JSON of the expected form; correct it or save it again" }
            ),
        )
    })
}

/// An open file of samples, which many threads can read at once.
#[derive(Debug)]
pub(crate) struct DataFile {
    /// `None` if it is opened for each read.
    file: Option<File>,
    pub path: PathBuf,
    /// The size when it was opened.
    pub size: u64,
}

impl DataFile {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, size) = open(path)?;
        Ok(Self { file: Some(file), path: path.into(), size })
    }

    /// Closes the file between reads.
    pub fn release(&mut self) {
        self.file = None;
    }

    /// Fills `out` from byte `at` on.
    pub fn read(&self, mut at: u64, mut out: &mut [u8]) -> Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => &open(&self.path)?.0,
        };
        while !out.is_empty() {
            #[cfg(unix)]
            let read = std::os::unix::fs::FileExt::read_at(file, out, at);
            #[cfg(windows)]
            let read = std::os::windows::fs::FileExt::seek_read(file, out, at);
            match read {
                Ok(0) => {
                    let cause =
                        format!("it has shrunk from {} bytes since it was opened; is it being moved?", self.size);
                    return Err(failed("read", &self.path, io::Error::new(ErrorKind::UnexpectedEof, cause)));
                }
                Ok(count) => (at, out) = (at + count as u64, &mut out[count..]),
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(failed("read", &self.path, cause)),
            }
        }
        Ok(())
    }
}

/// The start of a user's text, quoted, for a message.
pub(crate) fn excerpt(text: &str) -> String {
    let end = text.floor_char_boundary(60);
    format!("{:?}{}", &text[..end], if end < text.len() { "..." } else { "" })
}
