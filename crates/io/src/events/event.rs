//! One event, and the values that it may have.

/// A stimulus, or anything else that may leave an artefact.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Event {
    /// When it begins, in seconds from the recording's first sample.
    pub onset_s: f64,
    /// How long it lasts, in seconds; 0 if that is not given.
    pub duration_s: f64,
}

impl Event {
    pub(super) fn at(onset_s: f64) -> Self {
        Self { onset_s, duration_s: 0.0 }
    }

    /// What is wrong with it, whatever the recording.
    pub(super) fn fault(&self) -> Option<String> {
        let is_time = |value: f64| value.is_finite() && value >= 0.0;
        if !is_time(self.onset_s) {
            let fix = "give seconds from the recording's first sample, or remove it";
            Some(format!("the onset is {}, which is outside the recording: {fix}", self.onset_s))
        } else if !is_time(self.duration_s) {
            Some(format!("the duration is {}: give 0 or more seconds", self.duration_s))
        } else {
            None
        }
    }
}

/// Why two unnamed columns, read as these events in the order of the file, may not be onsets and durations.
pub(super) fn doubt_about_columns(events: &[Event]) -> Option<&'static str> {
    let counts_from = |first: u32| events.iter().zip(first..).all(|(event, row)| event.onset_s == f64::from(row));
    let second_rises = events.len() > 1 && events.is_sorted_by(|a, b| a.duration_s < b.duration_s);
    if second_rises && (counts_from(0) || counts_from(1)) {
        return Some("the first column could count the rows, and the second be the onsets");
    }
    // At an onset of 0, an end and a duration are the same.
    let later = events.iter().filter(|event| event.onset_s > 0.0);
    let like_ends = later.clone().filter(|event| event.duration_s >= event.onset_s).count();
    (2 * like_ends > later.count()).then_some("the second column looks like end times, not durations")
}
