//! The record of a finished sort, which a result folder holds as `spikecube.json`.
//!
//! ```
//! use spikecube_model::record::{Record, StageTime};
//!
//! let mut record = Record::default();
//! record.seconds.push(StageTime::new("match", 1.5));
//! assert_eq!(Record::from_json(record.to_json().as_bytes())?, record);
//! # Ok::<(), spikecube_model::Error>(())
//! ```

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Day, Error, Result};

/// The format of the result folders that this release writes. It reads every format from 1 to this one.
pub const FORMAT_VERSION: u64 = 2;

/// What was sorted, how, and what was found besides spikes. The default is an empty record of the current format.
///
/// Samples count from the start of the recording, and times in seconds do too. Every number must be finite.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Record {
    /// The format of the folder. In format 1, templates unwhiten to [`amplitude_unit`](Self::amplitude_unit). From
    /// format 2 on they unwhiten to stored units, and [`Recording::uv_per_bit`] has the gain.
    pub format_version: u64,
    /// The release of spikecube that sorted.
    pub version: String,
    /// The device that it ran on.
    pub device: String,
    /// Every setting, by name.
    pub settings: Value,
    /// What amplitudes are in once the gain is applied: `µV`, or `stored units` if the recording has no gain.
    pub amplitude_unit: String,
    /// What was sorted.
    pub recording: Recording,
    /// The time that each stage took, in the order in which they ran.
    pub seconds: Vec<StageTime>,
    /// The most memory in use at once.
    pub peak_memory: PeakMemory,
    /// The text of each warning.
    pub warnings: Vec<String>,
    /// The channels that were left out.
    pub bad_channels: Vec<BadChannel>,
    /// The `[start, end)` samples of each stretch in which no spike was sought.
    pub blanked: Vec<[u64; 2]>,
    /// The motion estimate of each shank that has one.
    pub motion: Vec<ShankMotion>,
    /// The noise by time and channel. Format 1 has none.
    pub noise: Option<Noise>,
    /// Each class of artefact that was subtracted, blanked or labelled noise. Format 1 has none.
    pub artefacts: Vec<Artefact>,
    /// How the units follow those of an earlier model, if one was given. They are in the order of the folder's templates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<Day>,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            format_version: FORMAT_VERSION,
            version: String::new(),
            device: String::new(),
            settings: Value::Null,
            amplitude_unit: "µV".into(),
            recording: Recording::default(),
            seconds: Vec::new(),
            peak_memory: PeakMemory::default(),
            warnings: Vec::new(),
            bad_channels: Vec::new(),
            blanked: Vec::new(),
            motion: Vec::new(),
            noise: None,
            artefacts: Vec::new(),
            day: None,
        }
    }
}

impl Record {
    /// Reads a record of any format up to [`FORMAT_VERSION`], with or without a byte order mark. A missing key takes
    /// its default, and an unknown one is ignored.
    ///
    /// Fails on a later format, and on damage: text that is not JSON, no `format_version`, a value of the wrong type,
    /// or lists whose lengths disagree. The message reads well after the file's name and a colon.
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let json: Value = serde_json::from_slice(bytes).map_err(damaged)?;
        match json["format_version"].as_u64() {
            Some(1..=FORMAT_VERSION) => {}
            Some(later @ 1..) => {
                let reads = format!("this release reads up to {FORMAT_VERSION}");
                return Err(Error::invalid(format!("its format_version is {later}, and {reads}: update spikecube")));
            }
            _ => return Err(damaged("no format_version")),
        }
        let record = Self::deserialize(json).map_err(damaged)?;
        record.check_lengths()?;
        Ok(record)
    }

    /// The text of `spikecube.json`: indented, with each list of numbers on one line, and a final newline.
    pub fn to_json(&self) -> String {
        let indented = serde_json::to_string_pretty(self).expect("every key is a string");
        let mut text = String::new();
        let mut in_numbers = false;
        for line in indented.lines() {
            let item = line.trim_start();
            // Keys and strings start with a quote, so only a number in a list starts like this.
            let is_number = item.starts_with(|first: char| first.is_ascii_digit() || first == '-');
            if is_number || in_numbers {
                text.pop();
                text.push_str(if is_number && in_numbers { " " } else { "" });
                text.push_str(item);
            } else {
                text.push_str(line);
            }
            text.push('\n');
            in_numbers = is_number;
        }
        text
    }

    fn check_lengths(&self) -> Result<()> {
        if self.recording.uv_per_bit.as_ref().is_some_and(|gains| gains.len() != self.recording.channels) {
            return Err(damaged("uv_per_bit lacks one gain for each channel"));
        }
        for motion in &self.motion {
            if !has_shape(&motion.displacement_um, motion.times_s.len(), motion.depths_um.len()) {
                return Err(damaged("the motion lacks a displacement for each time and depth"));
            }
        }
        if self.noise.as_ref().is_some_and(|noise| !has_shape(&noise.level, noise.times_s.len(), noise.channels.len()))
        {
            return Err(damaged("the noise lacks a level for each time and channel"));
        }
        Ok(())
    }
}

fn has_shape<T>(table: &[Vec<T>], rows: usize, columns: usize) -> bool {
    table.len() == rows && table.iter().all(|row| row.len() == columns)
}

fn damaged(cause: impl Display) -> Error {
    Error::invalid(format!("it is damaged ({cause}): restore it, or move it away"))
}

/// The recording that was sorted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Recording {
    /// Its files, in the order in which they were joined.
    pub files: Vec<String>,
    /// In Hz.
    pub sample_rate: f64,
    /// The number of neural channels.
    pub channels: usize,
    /// The first sample that was sorted.
    pub start_sample: u64,
    /// One past the last.
    pub end_sample: u64,
    /// The samples at which one file ends and the next starts.
    pub boundaries: Vec<u64>,
    /// The gain of each neural channel, if the recording has one. Format 1 has none.
    pub uv_per_bit: Option<Vec<f64>>,
}

/// How long a stage took.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StageTime {
    /// Its name.
    pub stage: String,
    /// Wall time.
    pub seconds: f64,
}

impl StageTime {
    /// The time of the stage with this name.
    pub fn new(stage: impl Into<String>, seconds: f64) -> Self {
        Self { stage: stage.into(), seconds }
    }
}

/// The most memory in use at once, where it is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeakMemory {
    /// Of the process.
    pub host_bytes: Option<u64>,
    /// On the device.
    pub device_bytes: Option<u64>,
}

/// A channel that was left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BadChannel {
    /// Its index among the stored channels.
    pub channel: usize,
    /// What is wrong with it.
    pub reason: String,
}

impl BadChannel {
    /// The stored channel with this index, left out for this reason.
    pub fn new(channel: usize, reason: impl Into<String>) -> Self {
        Self { channel, reason: reason.into() }
    }
}

/// The motion estimate of one shank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ShankMotion {
    /// The shank's number.
    pub shank: u32,
    /// The times at which it was estimated.
    pub times_s: Vec<f64>,
    /// The depths at which it was estimated.
    pub depths_um: Vec<f64>,
    /// `[time][depth]`.
    pub displacement_um: Vec<Vec<f64>>,
}

/// The noise by time and channel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Noise {
    /// The middle of each stretch that was measured, in rising order.
    pub times_s: Vec<f64>,
    /// The channels that were measured, as indices among the neural channels.
    pub channels: Vec<usize>,
    /// `[time][channel]`, as a multiple of that channel's usual noise. 0 means that it was flat, and masked.
    pub level: Vec<Vec<f32>>,
}

/// One class of artefact.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Artefact {
    /// What marks it as no neuron's, in words.
    pub kind: String,
    /// Where it is largest, as an index among the neural channels.
    pub channel: usize,
    /// Its size there, in [`Record::amplitude_unit`].
    pub peak: f64,
    /// The sample of each event, in rising order.
    pub samples: Vec<u64>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn whole() -> Value {
        json!({
            "format_version": 2, "version": "0.2.0", "device": "host", "settings": {"band": [300, -1, null]},
            "amplitude_unit": "µV",
            "recording": {
                "files": ["a.bin", "1\n2"], "sample_rate": 30_000.0, "channels": 2, "start_sample": 5,
                "end_sample": 900, "boundaries": [400], "uv_per_bit": [0.195, 2.34375],
            },
            "seconds": [{"stage": "match", "seconds": 1.5}], "peak_memory": {"host_bytes": 7, "device_bytes": null},
            "warnings": ["3 channels are flat"], "bad_channels": [{"channel": 1, "reason": "flat"}],
            "blanked": [[10, 20]],
            "motion": [{"shank": 1, "times_s": [0.5], "depths_um": [0.0, 9.0], "displacement_um": [[-1.5, 2.0]]}],
            "noise": {"times_s": [0.5, 1.5], "channels": [0], "level": [[1.25], [0.0]]},
            "artefacts": [{"kind": "wide", "channel": 0, "peak": 300.0, "samples": [30, 60]}],
        })
    }

    fn read(json: &Value) -> Result<Record> {
        Record::from_json(json.to_string().as_bytes())
    }

    #[test]
    fn every_key_is_read_and_written() {
        let text = read(&whole()).unwrap().to_json();
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), whole());
        assert!(text.contains("\n        [-1.5, 2.0]\n"), "{text}");
        assert!(text.ends_with("\"samples\": [30, 60]\n    }\n  ]\n}\n"), "{text}");
    }

    #[test]
    fn format_1_lacks_the_later_keys() {
        let record = Record::from_json("\u{feff}{\"format_version\": 1, \"unknown\": 0}".as_bytes()).unwrap();
        assert_eq!(record, Record { format_version: 1, ..Record::default() });
    }

    #[test]
    fn later_formats_and_damage_are_refused() {
        for (key, value, cause) in [
            ("/format_version", json!(3), "its format_version is 3, and this release reads up to 2: update spikecube"),
            ("/format_version", json!(0), "no format_version"),
            ("/format_version", json!("2"), "no format_version"),
            ("/blanked", json!([[1]]), "damaged"),
            ("/recording/uv_per_bit", json!([1.0]), "one gain for each channel"),
            ("/motion/0/depths_um", json!([0.0]), "each time and depth"),
            ("/noise/times_s", json!([0.5]), "each time and channel"),
        ] {
            let mut json = whole();
            *json.pointer_mut(key).unwrap() = value;
            let error = read(&json).unwrap_err();
            assert!(error.is_bad_input() && error.to_string().contains(cause), "{error}");
        }
        assert!(Record::from_json(b"{").unwrap_err().to_string().contains("damaged"));
    }
}
