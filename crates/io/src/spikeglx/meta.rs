//! The syntax of a `.meta` file: `key=value` lines, some of them tables such as `(header)(entry)(entry)`.

use std::collections::HashMap;

use spikecube_model::MAX_CHANNELS;

use crate::{Error, Result, files::excerpt};

pub(super) struct Meta<'a>(HashMap<&'a str, &'a str>);

pub(super) struct Table<'a> {
    pub header: Vec<&'a str>,
    pub entries: Vec<Vec<f64>>,
}

pub(super) fn damaged(key: &str, problem: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{key} {problem}: the file is cut short or was edited; restore it from the original"))
}

/// Programs that rewrite these files may write a count as `385.0`.
pub(super) fn whole(value: f64, most: u64) -> Option<u64> {
    (value >= 0.0 && value <= most as f64 && value.fract() == 0.0).then_some(value as u64)
}

fn fields(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ':', ' ', '\t', '[', ']']).filter(|field| !field.is_empty())
}

fn numbers(key: &str, text: &str) -> Result<Vec<f64>> {
    let number = |field: &str| field.parse().ok().filter(|value: &f64| value.is_finite());
    let numbers: Option<_> = fields(text).map(number).collect();
    numbers.ok_or_else(|| damaged(key, format!("has {} where numbers belong", excerpt(text))))
}

impl<'a> Meta<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let mut values = HashMap::new();
        for (written, value) in text.split(['\n', '\r']).filter_map(|line| line.split_once('=')) {
            // Some programs drop the `~` that marks a table.
            let (key, value) = (written.trim().trim_start_matches('~'), value.trim());
            if written.contains('~') && value.starts_with('(') && !value.ends_with(')') {
                return Err(damaged(written.trim(), "ends in the middle of an entry"));
            }
            // A program that changes a value may append the new line, so the last one counts.
            values.insert(key, value);
        }
        Ok(Self(values))
    }

    /// The value of a key, unless it is absent or empty.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).copied().filter(|value| !value.is_empty())
    }

    pub fn values_with_prefix(&self, prefix: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| key.starts_with(prefix)).map(|(_, &value)| value)
    }

    pub fn text(&self, key: &str) -> Result<&'a str> {
        self.get(key).ok_or_else(|| damaged(key, "is missing"))
    }

    pub fn positive(&self, key: &str) -> Result<f64> {
        let text = self.text(key)?;
        let value = text.parse().ok().filter(|&value: &f64| value.is_finite() && value > 0.0);
        value.ok_or_else(|| damaged(key, format!("is {}, not a positive number", excerpt(text))))
    }

    pub fn optional_positive(&self, key: &str) -> Result<Option<f64>> {
        self.get(key).map(|_| self.positive(key)).transpose()
    }

    /// `N` counts of channels.
    pub fn counts<const N: usize>(&self, key: &str) -> Result<[usize; N]> {
        let text = self.text(key)?;
        let count = |value| Some(whole(value, MAX_CHANNELS as u64)? as usize);
        let counts: Option<Vec<_>> = numbers(key, text)?.into_iter().map(count).collect();
        let counts = counts.and_then(|counts| counts.try_into().ok());
        counts.ok_or_else(|| damaged(key, format!("is {}, not {N} count(s) up to {MAX_CHANNELS}", excerpt(text))))
    }

    /// A list of channels such as `0:35,72,384`, in ascending order, as they are stored.
    pub fn ranges(&self, key: &str) -> Result<Vec<usize>> {
        let text = self.text(key)?;
        let mut channels = Vec::new();
        for range in text.split([',', ';']).filter(|range| !range.trim().is_empty()) {
            let (first, last) = range.split_once([':', '-']).unwrap_or((range, range));
            let channel = |text: &str| Some(whole(text.trim().parse().ok()?, MAX_CHANNELS as u64)? as usize);
            match (channel(first), channel(last)) {
                (Some(first), Some(last)) if channels.len() <= MAX_CHANNELS => {
                    channels.extend(first.min(last)..=first.max(last));
                }
                _ => return Err(damaged(key, format!("has {}, not channels below {MAX_CHANNELS}", excerpt(range)))),
            }
        }
        channels.sort_unstable();
        channels.dedup();
        Ok(channels)
    }

    /// A table whose entries all have one length.
    pub fn table(&self, key: &str) -> Result<Option<Table<'a>>> {
        let Some(text) = self.get(key) else { return Ok(None) };
        let inner = text.strip_prefix('(').and_then(|text| text.strip_suffix(')'));
        let inner = inner.ok_or_else(|| damaged(key, "is not a whole table"))?;
        let mut groups = inner.split(')').map(|group| group.trim().trim_start_matches('('));
        let header = fields(groups.next().unwrap_or_default()).collect();
        let entries: Vec<_> = groups.take(MAX_CHANNELS + 1).map(|entry| numbers(key, entry)).collect::<Result<_>>()?;
        if entries.len() > MAX_CHANNELS || entries.iter().any(|entry| entry.len() != entries[0].len()) {
            return Err(damaged(key, format!("has entries of unequal length, or more than {MAX_CHANNELS}")));
        }
        Ok(Some(Table { header, entries }))
    }
}
