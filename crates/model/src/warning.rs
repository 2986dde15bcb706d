//! What a user should know about a sort that did not fail.

use std::fmt;

use crate::{Fault, SampleType};

/// The most items that one warning lists.
const MOST_NAMED: usize = 8;

/// One thing to know about a sort; `to_string` gives its text. A sort gives each kind at most once, but for the remarks
/// of [`Warning::File`]. Channels are stored columns, and times count from the start of the recording.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum Warning {
    /// What a reader or a writer had to say about a file.
    File(String),
    /// The end that was asked for is past the recording's length.
    EndPastRecording { end_s: f64, length_s: f64 },
    /// There was no probe, so these channels were taken for one bundle.
    NoProbe { channels: usize },
    /// No channel holds a signal.
    AllFlat,
    /// Channels with their faults, and whether they were left out.
    BadChannels { faults: Vec<(usize, Fault)>, left_out: bool },
    /// Channels that fail for a part of the time, each with its fault and when that was first seen.
    IntermittentFaults { faults: Vec<(usize, Fault, f64)> },
    /// Channels whose noise is under one stored count.
    CoarseNoise { channels: Vec<usize> },
    /// The sample type that was given, and the likely one.
    LikelySampleType { given: String, likely: String },
    /// The number of columns that was given, and the likely one.
    LikelyColumns { given: usize, likely: usize },
    /// The rate of sharp peaks on a typical channel, which no spikes reach.
    ImplausiblePeaks { rate_hz: f64 },
    /// The tones that were subtracted.
    Tones { frequencies_hz: Vec<f64> },
    /// The settings left out channels that see the same spikes, so neighbourhoods were widened to this.
    NeighbourhoodWidened { radius_um: f64, max_channels: usize },
    /// The number of artefacts that were found, and the time of the first.
    Artefacts { events: usize, first_s: f64 },
    /// The number of given events that are too few of their kind to learn an artefact from.
    FewEvents { events: usize },
    /// Units that are artefacts, by their ids.
    ArtefactUnits { units: Vec<u32> },
    /// The shanks whose motion was not followed, each with the reason, of how many shanks in all.
    MotionOff { shanks: Vec<(u32, String)>, of: usize },
    /// The number of blanked stretches, their length in all, and the start of the first.
    Blanked { stretches: usize, seconds: f64, first_s: f64 },
    /// The number of events too large for any unit, with the time and channel of the first.
    Transients { events: usize, first_s: f64, channel: usize },
    /// The spikes a second for each channel, which no neurons reach.
    ImplausibleRate { rate_hz: f64 },
    /// Most spikes are exact copies of others.
    Repeats,
    /// No unit was found.
    NoUnits,
    /// Shanks on which no unit was found.
    EmptyShanks { shanks: Vec<u32> },
    /// The shanks whose units are not those of the earlier model, of how many shanks in all.
    OtherSite { shanks: Vec<u32>, of: usize },
    /// Units whose waveforms change between joined files, each with the first file that it differs in, counted from 1.
    ChangedUnits { units: Vec<(u32, usize)> },
}

impl Warning {
    /// That the values wrap as those of `likely` do when they are read as `given`.
    pub fn likely_sample_type(given: SampleType, likely: SampleType) -> Self {
        Self::LikelySampleType { given: given.to_string(), likely: likely.to_string() }
    }
}

/// The first few items, and the count of the rest.
fn listed(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let more = items.len().saturating_sub(MOST_NAMED);
    let named = items.take(MOST_NAMED).collect::<Vec<_>>().join(separator);
    if more > 0 { format!("{named} and {more} more") } else { named }
}

fn fate(channels: usize, left_out: bool) -> String {
    let subject = if channels == 1 { "it was" } else { "they were" };
    format!("{subject} {}", if left_out { "left out" } else { "sorted all the same" })
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(text) => f.write_str(text),
            Self::EndPastRecording { end_s, length_s } => {
                write!(f, "the end, {end_s} s, is past the recording's, {length_s:.3} s: it was sorted to its end")
            }
            Self::NoProbe { channels } => {
                write!(f, "no probe was given: the {channels} channels were taken for one bundle, 20 µm apart")
            }
            Self::AllFlat => {
                f.write_str("every channel is flat or saturated: check the file, its sample type and its header offset")
            }
            Self::BadChannels { faults, left_out } => {
                let named = faults.iter().map(|(channel, fault)| format!("channel {channel} is {fault}"));
                write!(f, "{}: {}", named.collect::<Vec<_>>().join("; "), fate(faults.len(), *left_out))
            }
            Self::IntermittentFaults { faults } => {
                let named = faults.iter().map(|(channel, fault, first_s)| {
                    format!("at times, first near {first_s:.0} s, channel {channel} is {fault}")
                });
                write!(
                    f,
                    "{}: those stretches were masked or weighed down, and may lack small spikes",
                    listed(named, "; ")
                )
            }
            Self::CoarseNoise { channels } => {
                let named = listed(channels.iter().map(|channel| format!("channel {channel}")), ", ");
                write!(f, "the noise is under one stored count on {named}: rounding hides small spikes there")
            }
            Self::LikelySampleType { given, likely } => write!(
                f,
                "read as {given}, the values jump between the ends of its range: the sample type is likely {likely}"
            ),
            Self::LikelyColumns { given, likely } => write!(
                f,
                "the values repeat better every {likely} columns than every {given}: the channel count, sync \
                 included, is likely {likely}"
            ),
            Self::ImplausiblePeaks { rate_hz } => write!(
                f,
                "a typical channel has {rate_hz:.0} sharp peaks a second, which is implausible for spikes: look for \
                 interference"
            ),
            Self::Tones { frequencies_hz } => {
                let named = listed(frequencies_hz.iter().map(|hz| format!("{hz:.0} Hz")), ", ");
                write!(f, "interference was subtracted: a tone near {named}")
            }
            Self::NeighbourhoodWidened { radius_um, max_channels } => write!(
                f,
                "radius_um and max_channels left out channels that see the same spikes, which would split units: they \
                 were raised to {radius_um:.0} and {max_channels}"
            ),
            Self::Artefacts { events, first_s } => write!(
                f,
                "there are artefacts too wide or too large for a neuron, {events} in all, first at {first_s:.3} s: they \
                 were subtracted, or else blanked"
            ),
            Self::FewEvents { events } => write!(
                f,
                "nothing was subtracted at {events} of the given events: an artefact is learnt from 3 or more within what \
                 is sorted"
            ),
            Self::ArtefactUnits { units } => {
                let named = listed(units.iter().map(|unit| format!("unit {unit}")), ", ");
                write!(f, "these have a mark that no neuron has, and are labelled noise: {named}")
            }
            Self::MotionOff { shanks, of } => match &shanks[..] {
                [] => Ok(()),
                [(_, reason)] if *of == 1 => write!(f, "motion correction is off on the probe: {reason}"),
                [(shank, reason)] => write!(f, "motion correction is off on shank {shank}: {reason}"),
                [(first, reason), ..] => {
                    let named = listed(shanks.iter().map(|(shank, _)| shank.to_string()), ", ");
                    write!(f, "motion correction is off on shanks {named}. On shank {first}: {reason}")
                }
            },
            Self::Blanked { stretches, seconds, first_s } => write!(
                f,
                "most channels are saturated, silent or shaken by an artefact for {seconds:.3} s, first at \
                 {first_s:.3} s: those stretches, {stretches} in all, were blanked"
            ),
            Self::Transients { events, first_s, channel } => write!(
                f,
                "there are events too large for any unit, {events} in all, first at {first_s:.3} s near channel \
                 {channel}: they may be artefacts or a rare neuron, and were left out with the spikes that overlap them"
            ),
            Self::ImplausibleRate { rate_hz } => {
                write!(f, "{rate_hz:.0} spikes a second for each channel is implausible: look for interference")
            }
            Self::Repeats => f.write_str(
                "most spikes are exact copies of others, so the recording repeats itself: units were learnt from one \
                 copy of each; check that no file is given twice",
            ),
            Self::NoUnits => f.write_str(
                "no units were found: the recording may be too short or hold only noise, the probe may be outside \
                 the tissue, or the channel count, sample type, rate or probe file may be wrong",
            ),
            Self::EmptyShanks { shanks } => {
                let named = listed(shanks.iter().map(u32::to_string), ", ");
                let (noun, pronoun) = if shanks.len() == 1 { ("shank", "it") } else { ("shanks", "they") };
                write!(f, "no units were found on {noun} {named}: {pronoun} may be broken or outside the tissue")
            }
            Self::OtherSite { shanks, of } if shanks.len() == *of => f.write_str(
                "the model seems to be of another site: too few of its units were found again, so every unit has a new id",
            ),
            Self::OtherSite { shanks, .. } => {
                let named = listed(shanks.iter().map(|shank| format!("shank {shank}")), ", ");
                write!(
                    f,
                    "the model seems to be of another site on {named}: too few of its units were found again, so every \
                     unit there has a new id"
                )
            }
            Self::ChangedUnits { units } => {
                let named = listed(units.iter().map(|(unit, file)| format!("unit {unit} in file {file}")), ", ");
                write!(
                    f,
                    "these change their waveform from one file to the next, and may be another neuron from there on: \
                     {named}. See their metrics by file, or sort each day on its own with the model of the day before"
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_of_a_kind_make_one_short_warning() {
        let shanks = (0..64).map(|shank| (shank, "it is short".to_owned())).collect();
        assert_eq!(
            Warning::MotionOff { shanks, of: 64 }.to_string(),
            "motion correction is off on shanks 0, 1, 2, 3, 4, 5, 6, 7 and 56 more. On shank 0: it is short"
        );
        let faults = vec![(3, Fault::Flat), (4, Fault::Saturated)];
        assert_eq!(
            Warning::BadChannels { faults, left_out: true }.to_string(),
            "channel 3 is flat; channel 4 is saturated: they were left out"
        );
    }
}
