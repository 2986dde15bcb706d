//! Whether events can belong to a recording, and which mistake of units would explain it if not.

use super::event::Event;
use crate::{Error, Result};

/// Checks events, in any order, against a recording of `seconds` at `sample_rate`. An event may last past its end.
///
/// Fails on a value that is negative or not finite, on an onset outside the recording, and on durations that are too
/// long to be seconds. The message says if the values would fit as samples or as milliseconds.
pub fn check(events: &[Event], sample_rate: f64, seconds: f64) -> Result<()> {
    values(events)?;
    let mut events = events.to_vec();
    events.sort_by(|a, b| a.onset_s.total_cmp(&b.onset_s));
    onsets(&events, sample_rate, seconds)?;
    durations(&events, seconds)
}

pub(super) fn values(events: &[Event]) -> Result<()> {
    match events.iter().enumerate().find_map(|(index, event)| Some((index, event.fault()?))) {
        Some((index, fault)) => Err(Error::invalid(format!("event {index}, counting from 0: {fault}"))),
        None => Ok(()),
    }
}

fn onsets(sorted: &[Event], sample_rate: f64, seconds: f64) -> Result<()> {
    let outside = sorted.iter().filter(|event| event.onset_s > seconds).count();
    if outside == 0 {
        return Ok(());
    }
    let first = sorted[0].onset_s;
    let last = sorted[sorted.len() - 1].onset_s;
    let mut causes = Vec::new();
    // A few late events are those of a longer session; a wrong unit puts most of them outside.
    if 2 * outside > sorted.len() {
        if last / sample_rate <= seconds && sorted.iter().all(|event| event.onset_s.fract() == 0.0) {
            causes.push(format!("if they are samples, divide them by {sample_rate}"));
        }
        if last / 1e3 <= seconds {
            causes.push("if they are milliseconds, divide them by 1000".into());
        }
        if last - first <= seconds {
            causes.push("if their clock started earlier, subtract the time of the first sample".into());
        }
    }
    let fix = if causes.is_empty() {
        "give seconds from its first sample, and remove the events of other recordings".into()
    } else {
        format!("they do not look like seconds from its first sample; {}", causes.join("; "))
    };
    Err(Error::invalid(format!(
        "{outside} of the {} events are outside the recording, which lasts {seconds:.3} s, the last at {last}: {fix}",
        sorted.len()
    )))
}

fn durations(sorted: &[Event], seconds: f64) -> Result<()> {
    /// Pulses that follow each other with no gap may overlap by their rounding, in seconds.
    const ROUNDING: f64 = 1e-3;
    let overlaps = |[event, next]: &&[Event; 2]| {
        next.onset_s > event.onset_s && event.onset_s + event.duration_s > next.onset_s + ROUNDING
    };
    let longest = sorted.iter().map(|event| event.duration_s).fold(0.0, f64::max);
    let problem = if longest > seconds {
        format!("an event lasts {longest} s, and the recording only {seconds:.3} s")
    } else if 2 * sorted.array_windows().filter(overlaps).count() > sorted.len() {
        format!("most events last past the start of the next, one for {longest} s")
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("{problem}: the durations look like milliseconds, samples or end times; give seconds")))
}
