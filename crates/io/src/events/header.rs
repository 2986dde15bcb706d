//! What the names in the header of a table of events mean.

use crate::{Result, files::excerpt, table::Row};

/// One column of times.
#[derive(Debug, Clone, Copy)]
pub(super) struct Column {
    pub index: usize,
    /// Its unit's count in a second.
    pub per_second: f64,
}

/// How the length of an event is given.
#[derive(Debug, Clone, Copy)]
pub(super) enum Extent {
    Duration(Column),
    End(Column),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Columns {
    pub onset: Column,
    pub extent: Option<Extent>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Role {
    Onset,
    Duration,
    End,
    /// A time, which is the onset unless another column says that it is.
    Time,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Unit {
    PerSecond(f64),
    Samples,
}

struct Name<'a> {
    text: &'a str,
    index: usize,
    role: Role,
    unit: Option<Unit>,
    /// Whether it has other words too, as `laser_onset` has.
    qualified: bool,
}

fn role(word: &str) -> Option<Role> {
    match word.strip_suffix('s').unwrap_or(word) {
        "onset" | "onsettime" | "start" | "starttime" | "begin" | "on" => Some(Role::Onset),
        "duration" | "dur" | "length" | "width" => Some(Role::Duration),
        "end" | "endtime" | "stop" | "stoptime" | "offset" | "offsettime" | "off" => Some(Role::End),
        "time" | "timestamp" | "t" => Some(Role::Time),
        _ => None,
    }
}

fn unit(word: &str) -> Option<Unit> {
    match word {
        "s" | "sec" | "secs" | "second" | "seconds" => Some(Unit::PerSecond(1.0)),
        "ms" | "msec" | "millisecond" | "milliseconds" => Some(Unit::PerSecond(1e3)),
        "us" | "µs" | "μs" | "usec" | "microsecond" | "microseconds" => Some(Unit::PerSecond(1e6)),
        "min" | "minute" | "minutes" => Some(Unit::PerSecond(1.0 / 60.0)),
        "sample" | "samples" | "frame" | "frames" => Some(Unit::Samples),
        _ => None,
    }
}

/// The words of `laser_onset`, `Laser onset` or `laserOnset`, in lower case.
fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for character in text.chars() {
        if character.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(character);
    }
    let words = spaced.split(|character: char| !character.is_alphanumeric());
    words.filter(|word| !word.is_empty() && *word != "in").map(str::to_lowercase).collect()
}

impl<'a> Name<'a> {
    fn parse(index: usize, text: &'a str) -> Option<Self> {
        let words = words(text);
        let roles: Vec<_> = words.iter().filter_map(|word| role(word)).collect();
        let given_unit = words.iter().find_map(|word| unit(word));
        // The last says what it is: `on_duration` is a duration.
        let specific = roles.iter().copied().rfind(|&role| role != Role::Time);
        let is_time = !roles.is_empty() || given_unit.is_some();
        Some(Self {
            text,
            index,
            role: specific.or(is_time.then_some(Role::Time))?,
            unit: given_unit,
            qualified: words.iter().any(|word| role(word).is_none() && unit(word).is_none()),
        })
    }
}

/// Whether the only cell of a row says nothing of what the numbers below it are, as `Laser onsets of day 2` does not.
pub(super) fn is_title(cell: &str) -> bool {
    Name::parse(0, cell).is_none_or(|name| name.qualified && name.unit.is_none() && cell.contains(' '))
}

/// The columns that `cells`, which are of `row`, name, if one is the onset.
pub(super) fn columns(row: &Row, cells: &[String]) -> Result<Option<Columns>> {
    let names: Vec<_> = cells.iter().enumerate().filter_map(|(index, cell)| Name::parse(index, cell)).collect();
    let onset = match column(row, &names, Role::Onset)? {
        None => column(row, &names, Role::Time)?,
        found => found,
    };
    let Some(onset) = onset else { return Ok(None) };
    let extent = match column(row, &names, Role::Duration)? {
        None => column(row, &names, Role::End)?.map(Extent::End),
        found => found.map(Extent::Duration),
    };
    Ok(Some(Columns { onset, extent }))
}

/// The column in a role. Of several, one in units of time goes before one in samples, and then a plain name first.
fn column(row: &Row, names: &[Name], role: Role) -> Result<Option<Column>> {
    let rank = |name: &Name| (name.unit == Some(Unit::Samples), name.qualified);
    let mut found: Vec<_> = names.iter().filter(|name| name.role == role).collect();
    found.sort_by_key(|name| rank(name));
    match found[..] {
        [] => Ok(None),
        [best, next, ..] if rank(best) == rank(next) => {
            let [best, next] = [best, next].map(|name| excerpt(name.text));
            Err(row.error(format!("the columns {best} and {next} could mean the same: remove or rename one")))
        }
        [best, ..] => match best.unit.unwrap_or(Unit::PerSecond(1.0)) {
            Unit::PerSecond(per_second) => Ok(Some(Column { index: best.index, per_second })),
            Unit::Samples => Err(row.error(format!(
                "the column {} counts samples: divide it by the sample rate, and name it for seconds",
                excerpt(best.text)
            ))),
        },
    }
}
