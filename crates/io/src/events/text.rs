//! Events in a table, with or without a header.

use super::{
    event::{self, Event},
    header::{self, Column, Columns, Extent},
};
use crate::{
    Error, Result,
    table::{self, HEADER_ROWS, Row, SEPARATORS, is_comment, number, rows},
};

const ADD_HEADER: &str = "put a header such as `onset`, `onset,duration` or `onset,end` above the numbers";

pub(super) fn parse(text: &str) -> Result<Vec<Event>> {
    if text.contains('\0') {
        return Err(Error::invalid("this is not text: save the events as CSV in UTF-8, or as .npy"));
    }
    let text = table::with_line_feeds(text);
    for separator in SEPARATORS {
        if let Some(events) = named(&text, separator)? {
            return Ok(events);
        }
    }
    unnamed(&text)
}

/// The events under a header, if this separator gives one that names the onset.
fn named(text: &str, separator: u8) -> Result<Option<Vec<Event>>> {
    let first = rows(text, separator, HEADER_ROWS);
    let above_numbers = first.iter().take_while(|row| number(row.cell(0)).is_none()).count();
    let has_number = |row: &&Row| !is_comment(row) && row.cells.iter().any(|cell| is_numeric(cell));
    let mut candidates: Vec<_> = (0..above_numbers).rev().filter(|&at| !has_number(&&first[at])).collect();
    // The nearest to the numbers is the header. numpy.savetxt writes it as a comment, but most comments are none.
    candidates.sort_by_key(|&at| is_comment(&first[at]));
    for at in candidates {
        let heading = &first[at];
        let Some(data) = first[at..].iter().find(has_number) else { continue };
        let names = names(heading, separator);
        let is_header = match &names[..] {
            [only] => data.cells.len() == 1 && !only.contains(['\t', ';', '|', ',']) && !header::is_title(only),
            // Between spaces, the words of a title are cells too.
            _ if separator == b' ' => names.len() == data.cells.len(),
            _ => true,
        };
        if is_header && let Some(columns) = header::columns(heading, &names)? {
            if separator == b' '
                && names.len() == 2
                && columns.extent.is_none()
                && data.cells.iter().all(|cell| is_numeric(cell))
            {
                let fix = "put commas or tabs between the columns, or name them onset and duration";
                return Err(heading.error(format!("this could be a title or the names of two columns: {fix}")));
            }
            let all = rows(text, separator, usize::MAX);
            // Exports that are pasted together repeat their header.
            let is_body = |row: &&Row| row.line > heading.line && row.cells != heading.cells && !is_comment(row);
            let body: Vec<_> = all.iter().filter(is_body).collect();
            table::check_width(&body, names.len())?;
            return events(&body, columns, separator).map(Some);
        }
    }
    Ok(None)
}

/// The cells of a header. Between spaces, the `#` of a comment and a unit in brackets are no columns.
fn names(heading: &Row, separator: u8) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for cell in &heading.cells {
        match names.last_mut() {
            Some(name) if separator == b' ' && cell.starts_with(['(', '[']) => name.push_str(cell),
            None if separator == b' ' && cell == "#" => {}
            _ => names.push(cell.trim_start_matches('#').trim().into()),
        }
    }
    names
}

/// Whether a cell is meant as a number, even a bad one.
fn is_numeric(cell: &str) -> bool {
    let unsigned = cell.trim_start_matches(['-', '+', '.', '\u{2212}']);
    unsigned.starts_with(|character: char| character.is_ascii_digit()) || cell.parse::<f64>().is_ok()
}

/// The first separator that splits a number off the start of a row, and leaves the next one whole.
fn separator_of(text: &str) -> u8 {
    let is_split = |row: &Row| {
        let second = row.cell(1);
        row.cells.len() > 1 && number(row.cell(0)).is_some() && !(is_numeric(second) && second.contains(' '))
    };
    SEPARATORS.into_iter().find(|&separator| rows(text, separator, HEADER_ROWS).iter().any(is_split)).unwrap_or(b'\t')
}

/// Onsets, and perhaps durations, under no header.
fn unnamed(text: &str) -> Result<Vec<Event>> {
    let separator = separator_of(text);
    let all = rows(text, separator, usize::MAX);
    let all: Vec<_> = all.iter().filter(|row| !is_comment(row)).collect();
    let (titles, body) = all.split_at(all.iter().position(|row| is_numeric(row.cell(0))).unwrap_or(all.len()));
    if let Some(last) = titles.last() {
        let is_title = separator == b' ' || (last.cells.len() == 1 && header::is_title(last.cell(0)));
        if !is_title || body.is_empty() {
            return Err(last.error(format!("no column of onsets with numbers below it was found: {ADD_HEADER}")));
        }
    }
    if let [only] = body
        && let Some(onsets) = only.cells.iter().map(|cell| number(cell)).collect::<Option<Vec<_>>>()
        // Three could be the onset, end and size of one event.
        && onsets.len() > 3
        && onsets.is_sorted()
    {
        return onsets.into_iter().map(|onset| checked(only, Event::at(onset))).collect();
    }
    let is_digits = |cell: &String| cell.bytes().all(|byte| byte.is_ascii_digit());
    if separator == b','
        && body.iter().all(|row| row.cells.iter().all(is_digits))
        && let Some(row) = body.iter().find(|row| row.cells.len() == 2)
    {
        return Err(row.error(format!("{} could be one number or two: {ADD_HEADER}", row.cells.join(","))));
    }
    if let Some(row) = body.iter().find(|row| row.cells.iter().skip(2).any(|cell| number(cell).is_some())) {
        return Err(row.error(format!("it is not clear what the columns are: {ADD_HEADER}")));
    }

    let column = |index| Column { index, per_second: 1.0 };
    let has_durations = body.iter().any(|row| is_numeric(row.cell(1)));
    let columns = Columns { onset: column(0), extent: has_durations.then_some(Extent::Duration(column(1))) };
    let events = events(body, columns, separator)?;
    match event::doubt_about_columns(&events) {
        Some(doubt) => Err(Error::invalid(format!("{doubt}: {ADD_HEADER}"))),
        None => Ok(events),
    }
}

fn events(body: &[&Row], columns: Columns, separator: u8) -> Result<Vec<Event>> {
    let extent = columns.extent.map(|(Extent::Duration(column) | Extent::End(column))| column);
    let used = [columns.onset].into_iter().chain(extent);
    let cells = body.iter().flat_map(|row| used.clone().map(move |column| (row, row.cell(column.index))));
    let doubt_points = separator == b';' || cells.clone().any(|(_, cell)| cell.contains(','));
    table::check_marks(cells, doubt_points)?;
    body.iter().map(|row| event(row, columns)).collect()
}

fn event(row: &Row, columns: Columns) -> Result<Event> {
    // A quote that is left open takes the rows below it into its cell.
    if row.cells.iter().any(|cell| cell.lines().skip(1).any(is_numeric)) {
        return Err(row.error("a quotation mark is not closed on this line: close or remove it"));
    }
    let seconds = |column: Column, name| row.number(column.index, name).map(|value| value / column.per_second);
    let is_given = |column: Column| !matches!(row.cell(column.index).to_lowercase().as_str(), "" | "n/a" | "na");
    let onset_s = seconds(columns.onset, "the onset")?;
    let duration_s = match columns.extent {
        Some(Extent::Duration(column)) if is_given(column) => seconds(column, "the duration")?,
        Some(Extent::End(column)) if is_given(column) => {
            let end_s = seconds(column, "the end")?;
            if end_s < onset_s {
                let fix = "if the column holds durations, name it duration";
                return Err(row.error(format!("the event ends at {end_s} s, before its onset at {onset_s} s: {fix}")));
            }
            end_s - onset_s
        }
        _ => 0.0,
    };
    checked(row, Event { onset_s, duration_s })
}

fn checked(row: &Row, event: Event) -> Result<Event> {
    event.fault().map_or(Ok(event), |fault| Err(row.error(fault)))
}
