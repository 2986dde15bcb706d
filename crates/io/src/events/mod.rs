//! The times of stimuli: [`read`] them from a file, and [`check`] them against the recording.
//!
//! ```
//! use spikecube_io::events::{self, Event};
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("laser.csv");
//! std::fs::write(&path, "start,stop\n4,4.5\n2,2.25\n")?;
//! let laser = events::read(&path)?;
//! assert_eq!(laser[0], Event { onset_s: 2.0, duration_s: 0.25 });
//! events::check(&laser, 30_000.0, 60.0)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod check;
mod event;
mod header;
mod text;

use std::path::Path;

pub use self::{check::check, event::Event};
use crate::{
    Error, Result,
    files::{self, bad, within},
    npy::{self, Array},
};

/// Reads an `.npy` array of onsets, or of onsets and durations, or else a table of them. They come in order of onset.
///
/// Fails on a file with no event, on a value that is negative or no number, and on columns whose meaning is in doubt.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<Event>> {
    let path = path.as_ref();
    let parsed = match files::extension(path).as_str() {
        "npy" => from_array(npy::read(path)?),
        _ => text::parse(&files::read_text(path)?),
    };
    let mut events = within(path, parsed)?;
    if events.is_empty() {
        return Err(bad(path, "it holds no events: give an onset in seconds on each row"));
    }
    events.sort_by(|a, b| a.onset_s.total_cmp(&b.onset_s));
    Ok(events)
}

fn from_array(Array { shape, values }: Array<f64>) -> Result<Vec<Event>> {
    let events: Vec<_> = match shape[..] {
        [_, 2] => values.as_chunks().0.iter().map(|&[onset_s, duration_s]| Event { onset_s, duration_s }).collect(),
        // MATLAB stores a list as one column or one row.
        [] | [_] | [_, 1] | [1, _] => values.into_iter().map(Event::at).collect(),
        _ => {
            let fix = "save [event] onsets, or [event, 2] onsets and durations";
            return Err(Error::invalid(format!("its shape is {shape:?}: {fix}")));
        }
    };
    check::values(&events)?;
    match event::doubt_about_columns(&events) {
        Some(doubt) => Err(Error::invalid(format!(
            "{doubt}: save onsets and durations, or use a table with a header such as onset,end"
        ))),
        None => Ok(events),
    }
}
