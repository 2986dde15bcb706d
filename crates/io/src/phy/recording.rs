//! The recording that a Phy folder's `params.py` names.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use super::params::{self, after, first_line};
use crate::{
    Options, Recording, Result,
    files::{self, bad, excerpt},
};

/// Opens the files of `dat_path`; `None` if it names none. `params.py` is not run.
///
/// A file that is not at its path is looked for by its name in the folder, and then in the folder above, where
/// Kilosort finds it. Fails if it is in none of those places, on a value that is code, and as [`Recording::open`] does.
pub fn open_recording(folder: impl AsRef<Path>) -> Result<Option<Recording>> {
    let folder = folder.as_ref();
    let path = folder.join("params.py");
    let text = files::read_text(&path)?;
    let value = after(&text, "dat_path").unwrap_or("None");
    let is_code = || bad(&path, format!("dat_path is {}: write a path in quotes", excerpt(first_line(value).trim())));
    let mut names = strings(value).ok_or_else(is_code)?;
    // SpikeInterface writes 'None' where it exported no recording.
    names.retain(|name| !name.is_empty() && name != "None");
    if names.is_empty() {
        return Ok(None);
    }
    let missing = |name: &str| bad(&path, format!("its dat_path, {name}, is not there: correct it"));
    let data: Vec<_> =
        names.iter().map(|name| locate(folder, name).ok_or_else(|| missing(name))).collect::<Result<_>>()?;
    let options = Options {
        sample_rate: Some(params::sample_rate(&path)?),
        channels: setting(&path, &text, "n_channels_dat")?,
        dtype: setting(&path, &text, "dtype")?,
        offset: setting(&path, &text, "offset")?.or(Some(0)),
        ..Options::default()
    };
    let misfit = |cause| bad(&path, format!("it does not describe its dat_path ({cause})"));
    Recording::open(&data, &options).map(Some).map_err(misfit)
}

/// How the recording of a Phy folder stored its samples, if the folder has a `params.py` that says. Fails on a type that
/// is not read.
pub fn sample_type(folder: impl AsRef<Path>) -> Result<Option<spikecube_model::SampleType>> {
    let path = folder.as_ref().join("params.py");
    if path.is_file() { setting(&path, &files::read_text(&path)?, "dtype") } else { Ok(None) }
}

fn locate(folder: &Path, name: &str) -> Option<PathBuf> {
    let last = name.rsplit(['/', '\\']).next()?;
    [folder.join(name), folder.join(last), folder.join("..").join(last)].into_iter().find(|path| path.is_file())
}

/// A number, or a word in quotes.
fn setting<T: FromStr>(path: &Path, text: &str, key: &str) -> Result<Option<T>> {
    let Some(value) = after(text, key).map(|rest| first_line(rest).trim()) else { return Ok(None) };
    let plain = value.trim_matches(['\'', '"']).trim_end_matches(".0").trim_end_matches('.');
    let unread = |_| bad(path, format!("{key} is {}: write a whole number, or a type such as 'int16'", excerpt(value)));
    plain.parse().map(Some).map_err(unread)
}

/// The strings of the Python value that `text` starts with: a string, a list of them, or `None`.
fn strings(text: &str) -> Option<Vec<String>> {
    if first_line(text).trim() == "None" {
        return Some(Vec::new());
    }
    let Some(mut rest) = text.trim_start().strip_prefix(['[', '(']) else {
        let (only, rest) = string(text.trim_start())?;
        return first_line(rest).trim().is_empty().then(|| vec![only]);
    };
    let mut list = Vec::new();
    loop {
        rest = rest.trim_start_matches(|next: char| next.is_whitespace() || next == ',');
        if rest.starts_with([']', ')']) {
            return Some(list);
        }
        let item;
        (item, rest) = string(rest)?;
        list.push(item);
    }
}

/// The string that `text` starts with, and what follows it.
fn string(text: &str) -> Option<(String, &str)> {
    let is_raw = text.starts_with(['r', 'R']);
    let text = text.strip_prefix(['r', 'R', 'u']).unwrap_or(text);
    let quote = text.chars().next().filter(|first| matches!(first, '\'' | '"'))?;
    let mut value = String::new();
    let mut rest = &text[1..];
    loop {
        let next = rest.chars().next()?;
        rest = &rest[next.len_utf8()..];
        if next == quote {
            return Some((value, rest));
        }
        let meant;
        (meant, rest) = if next == '\\' && !is_raw { escaped(rest).unwrap_or((next, rest)) } else { (next, rest) };
        value.push(meant);
    }
}

/// The character that a backslash before `text` stands for, and what follows it. Other escapes, such as the `\t` of
/// `D:\temp_wh.dat`, are parts of a Windows path.
fn escaped(text: &str) -> Option<(char, &str)> {
    let digits = match text.chars().next()? {
        plain @ ('\\' | '\'' | '"') => return Some((plain, &text[1..])),
        'x' => 2,
        'u' => 4,
        'U' => 8,
        _ => return None,
    };
    let (code, rest) = text[1..].split_at_checked(digits)?;
    Some((char::from_u32(u32::from_str_radix(code, 16).ok()?)?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_as_each_writer_spells_them() {
        for (text, expected) in [
            (r" '../a\x20b\x23\U000000b5\'\\.bin'", &[r"../a b#µ'\.bin"][..]),
            (r" 'D:\Users\xy\temp_wh.dat' # mine", &[r"D:\Users\xy\temp_wh.dat"]),
            (r#" r"\\nas\x20#1.bin""#, &[r"\\nas\x20#1.bin"]),
            (" ['a.bin',\r\n  \"b.bin\",]\nn = 1", &["a.bin", "b.bin"]),
            (" []", &[]),
            (" None\n", &[]),
        ] {
            assert_eq!(strings(text).unwrap(), expected, "{text}");
        }
        for code in [" root + 'a.bin'", " 'a' + name", " ['a.bin'", " 'a.bin", ""] {
            assert_eq!(strings(code), None, "{code}");
        }
    }
}
