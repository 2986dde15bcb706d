//! The rows and numbers of a table, as a spreadsheet saves it or a person types it.

use crate::{Error, Result, files::excerpt};

/// A header must be among this many first rows; titles may stand above it.
pub(crate) const HEADER_ROWS: usize = 50;

/// In the order in which to try them: a comma may be a decimal mark, and a space part of a name.
pub(crate) const SEPARATORS: [u8; 5] = *b"\t;|, ";

pub(crate) struct Row {
    pub line: u64,
    pub cells: Vec<String>,
}

impl Row {
    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::invalid(format!("line {}: {problem}", self.line))
    }

    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub fn number(&self, column: usize, name: &str) -> Result<f64> {
        let cell = self.cell(column);
        number(cell).ok_or_else(|| self.error(format!("{name} is {}: write a plain number", excerpt(cell))))
    }
}

/// The text with the one kind of line end that [`rows`] counts.
pub(crate) fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The first `most` rows that are not empty, without empty cells at their ends.
pub(crate) fn rows(text: &str, separator: u8, most: usize) -> Vec<Row> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let row = |record: csv::StringRecord| {
        let cells = record.iter().map(|cell| cell.trim().trim_matches(['"', '\'', '\x1a', '\u{200b}', '\u{feff}']));
        let mut cells: Vec<_> = cells.filter(|cell| separator != b' ' || !cell.is_empty()).map(String::from).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        // The position is where reading began, which is before any empty lines.
        let position = record.position()?;
        let empty = text.as_bytes()[position.byte() as usize..].iter().take_while(|&&byte| byte == b'\n').count();
        Some(Row { line: position.line() + empty as u64, cells })
    };
    reader.into_records().map_while(Result::ok).filter_map(row).take(most).collect()
}

pub(crate) fn is_comment(row: &Row) -> bool {
    // A spreadsheet's errors, such as #REF!, start the same way.
    let first = row.cell(0);
    first.starts_with('#') && !(first == "#N/A" || (first.ends_with(['!', '?']) && !first.contains(' ')))
}

/// A finite number, with a decimal point or comma.
pub(crate) fn number(cell: &str) -> Option<f64> {
    cell.replace(',', ".").replace('\u{2212}', "-").parse().ok().filter(|value: &f64| value.is_finite())
}

/// Refuses numbers past the named columns. Unquoted decimal commas make such rows, and shift every value after them.
pub(crate) fn check_width(body: &[&Row], names: usize) -> Result<()> {
    match body.iter().find(|row| row.cells.iter().skip(names).any(|cell| number(cell).is_some())) {
        Some(wide) => Err(wide.error("it has more numbers than the header has names: name every column")),
        None => Ok(()),
    }
}

/// Refuses `1,200`, and `1.200` if points are in doubt, unless another cell shows that the mark is a decimal one.
pub(crate) fn check_marks<'a>(
    cells: impl Iterator<Item = (&'a &'a Row, &'a str)> + Clone,
    doubt_points: bool,
) -> Result<()> {
    for mark in [',', '.'].into_iter().take(if doubt_points { 2 } else { 1 }) {
        let mut marked = cells.clone().filter(|(_, cell)| cell.contains(mark));
        let could_be_thousands = |cell: &str| {
            let parts = cell.trim_start_matches('-').split_once(mark);
            parts.is_some_and(|(whole, rest)| {
                (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
            })
        };
        if marked.clone().all(|(_, cell)| could_be_thousands(cell))
            && let Some((row, cell)) = marked.next()
        {
            return Err(row.error(format!(
                "{cell} could be thousands or a decimal: write it without the separator, or as the decimal {cell}0"
            )));
        }
    }
    Ok(())
}
