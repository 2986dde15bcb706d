//! A table of x, y and shank, as a spreadsheet saves it or a person types it.

use std::collections::HashMap;

use spikecube_model::MAX_CHANNELS;

use super::{Draft, bundled_position, micrometres};
use crate::{
    Error, Result,
    files::excerpt,
    table::{self, HEADER_ROWS, Row, SEPARATORS, is_comment, number, rows},
};

/// Up to this many channels of a shank are all neighbours, so that their order does not matter.
const MOST_IN_A_BUNDLE: usize = 8;

/// Where the values are in a row.
struct Columns {
    /// The column and the µm per unit, of x and of y. A table of channels and shanks has none.
    axes: Option<[(usize, f64); 2]>,
    shank: Option<usize>,
    channel: Option<usize>,
    /// The names of the other columns.
    unused: Vec<String>,
}

pub(super) fn parse(text: &str) -> Result<Draft> {
    let text = table::with_line_feeds(text);
    // numpy.savetxt writes the header as a comment, but a comment may also just speak of x and y.
    for (commented, separator) in [false, true].into_iter().flat_map(|of| SEPARATORS.map(|separator| (of, separator))) {
        let first = rows(&text, separator, HEADER_ROWS);
        for (at, row) in first.iter().enumerate().filter(|(_, row)| is_comment(row) == commented) {
            if let Some(columns) = header(row, separator)? {
                let all = rows(&text, separator, 2 * MAX_CHANNELS);
                // Exports that are pasted together repeat their header.
                let body = all.iter().skip(at + 1).filter(|other| other.cells != row.cells && !is_comment(other));
                let body: Vec<_> = body.collect();
                table::check_width(&body, row.cells.len())?;
                check_comments(&all[at + 1..], &columns)?;
                return contacts(&body, &columns, separator);
            }
        }
    }
    for separator in SEPARATORS {
        let all = rows(&text, separator, 2 * MAX_CHANNELS);
        // A title is one cell. A row of several words is a header, and one that was not understood.
        let is_title = |row: &&Row| row.cells.len() == 1 && !row.cell(0).starts_with(|c: char| c.is_ascii_digit());
        let body: Vec<_> = all.iter().filter(|row| !is_comment(row)).skip_while(is_title).collect();
        if body.first().is_some_and(|row| row.cells.len() > 1 && number(row.cell(0)).or(number(row.cell(1))).is_some())
        {
            let columns = unnamed(&body)?;
            check_comments(&all, &columns)?;
            return contacts(&body, &columns, separator);
        }
    }
    Err(Error::invalid(
        "no columns named x and y were found: give a row for each channel, under the header x,y,shank, or channel,shank alone",
    ))
}

/// Where a row's place is its channel, one that is commented out would move all those after it.
fn check_comments(rows: &[Row], columns: &Columns) -> Result<()> {
    if columns.channel.is_some() {
        return Ok(());
    }
    let is_contact = |row: &&Row| {
        let cells = row.cells.iter().map(|cell| cell.trim_start_matches('#').trim()).skip_while(|cell| cell.is_empty());
        let cells: Vec<_> = cells.collect();
        columns.axes.iter().flatten().all(|axis| cells.get(axis.0).is_some_and(|cell| number(cell).is_some()))
    };
    match rows.iter().filter(|row| is_comment(row)).find(is_contact) {
        Some(row) => Err(row.error("a row is commented out, and rows count the channels: add a column named channel")),
        None => Ok(()),
    }
}

/// The columns that a row names, if it names x and y, or a channel and a shank alone.
fn header(row: &Row, separator: u8) -> Result<Option<Columns>> {
    let mut found: [Vec<(usize, Option<f64>)>; 4] = Default::default();
    let mut unused = Vec::new();
    // Between spaces, the `#` that numpy.savetxt puts first and a unit after a name are no columns.
    let is_column = |cell: &&String| separator != b' ' || !(*cell == "#" || cell.starts_with(['(', '[']));
    let names: Vec<_> = row.cells.iter().filter(is_column).collect();
    for (column, cell) in names.iter().enumerate() {
        let cell = cell.to_lowercase();
        let mut words: Vec<_> = cell.split(|c: char| !c.is_alphanumeric() && c != '\u{fffd}').collect();
        let scale = words.iter().find_map(|word| micrometres(word));
        let fillers = ["", "pos", "position", "coord", "coordinate", "rel", "in"];
        let counters = ["id", "ids", "idx", "ind", "index", "name", "no", "num", "number"];
        words.retain(|word| !fillers.contains(word) && !counters.contains(word) && micrometres(word).is_none());
        let role = match words[..] {
            ["x" | "xc" | "xcoord" | "xcoords" | "xpos"] => 0,
            ["y" | "yc" | "ycoord" | "ycoords" | "ypos"] => 1,
            ["shank" | "shanks" | "shankid" | "shankind" | "kcoords" | "group" | "tetrode"] => 2,
            ["channel" | "channels" | "chan" | "ch" | "chanmap"] | ["device", "channel", ..] => 3,
            _ => {
                unused.extend((!cell.is_empty()).then(|| names[column].clone()));
                continue;
            }
        };
        found[role].push((column, scale));
    }
    let [x, y, shank, channel] = found.each_ref().map(|columns| columns.first().copied());
    // Any other column might hold positions under a name that is not understood.
    if let (None, None, Some(shank), Some(channel), 2) = (x, y, shank, channel, names.len()) {
        return Ok(Some(Columns { axes: None, shank: Some(shank.0), channel: Some(channel.0), unused }));
    }
    let (Some(x), Some(y)) = (x, y) else { return Ok(None) };
    if let Some(twice) = found.iter().find(|columns| columns.len() > 1) {
        let [a, b] = [0, 1].map(|at| excerpt(names[twice[at].0]));
        return Err(row.error(format!("the columns {a} and {b} mean the same: remove or rename one")));
    }
    let unit = |cell: &String| micrometres(cell.trim_matches(['(', ')', '[', ']']));
    if separator == b' ' && row.cells.iter().filter_map(unit).any(|scale| scale != 1.0) {
        return Err(row.error("join each unit to its column's name, as in x_mm"));
    }
    if x.1.xor(y.1).is_some_and(|scale| scale != 1.0) {
        return Err(row.error("only one of x and y has a unit: give each its own, as in x_mm,y_mm"));
    }
    for (part, name, _) in
        [("chan", "channel", channel), ("shank", "shank", shank)].iter().filter(|role| role.2.is_none())
    {
        if let Some(odd) = unused.iter().find(|other| other.to_lowercase().contains(part)) {
            return Err(
                row.error(format!("the column {} is not understood: rename it {name}, or remove it", excerpt(odd)))
            );
        }
    }
    let axes = Some([x, y].map(|(column, scale)| (column, scale.unwrap_or(1.0))));
    Ok(Some(Columns { axes, shank: shank.map(|found| found.0), channel: channel.map(|found| found.0), unused }))
}

/// The columns of a table without a header, unless they could as well be channel, x and y.
fn unnamed(body: &[&Row]) -> Result<Columns> {
    let width = body[0].cells.len();
    let values = |column| body.iter().map(move |row| number(row.cell(column)));
    let counts = [0, 1].iter().any(|&first| values(0).zip(first..).all(|(value, at)| value == Some(f64::from(at))));
    // A shank has a small number, and more than one channel.
    let like_shanks =
        values(2).flatten().all(|shank| shank.fract() == 0.0 && (0.0..=body.len() as f64 / 2.0 + 1.0).contains(&shank));
    if let Some(row) = body.iter().find(|row| row.cells.len() != width) {
        return Err(row.error(format!("it has {} values, but the first row has {width}", row.cells.len())));
    }
    if width > 3 || (width == 3 && body.len() > 1 && (counts || !like_shanks)) {
        return Err(body[0].error("it is not clear what the columns are: add a header such as channel,x,y,shank"));
    }
    Ok(Columns {
        axes: Some([(0, 1.0), (1, 1.0)]),
        shank: (width == 3).then_some(2),
        channel: None,
        unused: Vec::new(),
    })
}

fn contacts(body: &[&Row], columns: &Columns, separator: u8) -> Result<Draft> {
    check_marks(body, columns, separator)?;
    let mut draft = Draft::default();
    let mut channels: Vec<_> = (0..body.len()).map(|row| row as f64).collect();
    if let Some(column) = columns.channel {
        channels = body.iter().map(|row| row.number(column, "the channel")).collect::<Result<_>>()?;
        if !channels.contains(&0.0) {
            let from_one = channels.iter().all(|&channel| channel <= body.len() as f64);
            channels.iter_mut().for_each(|channel| *channel -= f64::from(from_one));
            let first = u8::from(from_one);
            draft.warnings.push(format!("it has no channel 0: the recording's first channel is taken to be {first}"));
        }
    } else if !columns.unused.is_empty() {
        let names: Vec<_> = columns.unused.iter().take(8).map(|name| excerpt(name)).collect();
        let names = names.join(", ");
        draft
            .warnings
            .push(format!("no column is named channel, so rows are taken in stored order; not used: {names}"));
    }
    let shank_column = columns.shank.filter(|&column| body.iter().any(|row| !row.cell(column).is_empty()));
    // The place of each shank among the others, and its channels so far.
    let mut bundles = HashMap::<String, [usize; 2]>::new();
    for (row, channel) in body.iter().zip(channels) {
        let shank = shank_column.map_or("0", |column| row.cell(column));
        if shank.is_empty() {
            return Err(row.error("the shank is empty: give every channel one"));
        }
        let shank = number(shank).map_or(shank.into(), |number| number.to_string());
        let position = match columns.axes {
            Some([(x, x_scale), (y, y_scale)]) => [row.number(x, "x")? * x_scale, row.number(y, "y")? * y_scale],
            None => {
                let next = bundles.len();
                let [place, channels] = bundles.entry(shank.to_lowercase()).or_insert([next, 0]);
                *channels += 1;
                bundled_position(*place, *channels - 1)
            }
        };
        draft.connect(channel, position, shank).map_err(|error| row.error(error))?;
    }
    draft.is_bundled = columns.axes.is_none();
    if bundles.values().any(|&[_, channels]| channels > MOST_IN_A_BUNDLE) {
        let warning = "it has no x and y, so each shank's channels are taken to lie in the order of their rows";
        draft.warnings.push(format!("{warning}, in two columns 20 µm apart: add x and y if they do not"));
    }
    Ok(draft)
}

/// Refuses positions whose mark could separate thousands. A point is doubted where there are signs of decimal commas.
fn check_marks(body: &[&Row], columns: &Columns, separator: u8) -> Result<()> {
    let cells =
        body.iter().flat_map(|row| columns.axes.into_iter().flatten().map(move |(column, _)| (row, row.cell(column))));
    let any = |test: fn(&str) -> bool| cells.clone().any(|(_, cell)| test(cell));
    // A decimal keeps its last zero only where every number is given the same digits.
    let padded = any(|cell| cell.contains('.') && cell.ends_with('0')) && any(|cell| !cell.contains('.'));
    let doubt_points = separator == b';' || any(|cell| cell.contains(',')) || (separator == b'\t' && padded);
    table::check_marks(cells, doubt_points)
}
