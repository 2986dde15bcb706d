//! Every setting of a sort, with its default and its range.

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use spikecube_base::Polarity;
use spikecube_model::Matching;

use crate::{Error, Result};

/// What is subtracted from the channels of a shank.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reference {
    /// The median on shanks of 48 channels or more. On fewer, one spike would move it.
    Auto,
    /// The median.
    Median,
    /// Nothing.
    None,
}

/// How new spikes are found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Detector {
    /// The recording's typical waveform, at several spatial sizes.
    MatchedFilter,
    /// The whitened traces themselves.
    Threshold,
}

/// How a group of spikes is divided.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Splitter {
    /// HDBSCAN.
    Hdbscan,
    /// Dips in density along the lines between parcels.
    Dip,
    /// HDBSCAN's clusters where dips confirm them, else dips alone.
    Both,
}

/// Declares the settings, each number with the range that `check` holds it to.
macro_rules! settings {
    ($($(#[$doc:meta])+ $name:ident: $type:ty = $default:expr $(, within $range:expr)?;)+) => {
        /// How to sort. Lengths are in µm and times in ms or s, so one set serves any probe and rate.
        ///
        /// Thresholds are in standard deviations of the noise. A field's name is its key in a configuration file.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Settings {
            $($(#[$doc])+ pub $name: $type,)+
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }

        impl Settings {
            const NAMES: &[&str] = &[$(stringify!($name)),+];

            fn check_ranges(&self) -> Result<()> {
                $($(
                    let (value, range) = (self.$name, $range);
                    if !range.contains(&value) {
                        let (name, least, most) = (stringify!($name), range.start(), range.end());
                        return Err(Error::invalid(format!("the setting {name} is {value}: use {least} to {most}")));
                    }
                )?)+
                Ok(())
            }
        }
    };
}

settings! {
    /// The length of the pieces that the recording is streamed in. Motion is corrected once for each.
    chunk_s: f64 = 1.0, within 0.02..=10.0;
    /// The band-pass filter's lower edge.
    highpass_hz: f64 = 300.0, within 50.0..=5_000.0;
    /// Its upper edge, lowered to 45% of the sample rate if it is above that.
    lowpass_hz: f64 = 6_000.0, within 500.0..=100_000.0;
    /// The common reference.
    reference: Reference = Reference::Auto;
    /// Whether flat, saturated, quiet, noisy and duplicated channels are left out.
    exclude_bad_channels: bool = true;
    /// An event that passes this on most of 24 channels or more is an artefact, whatever its shape; on fewer, one that passes
    /// 4 times this evenly.
    artefact_threshold: f64 = 30.0, within 5.0..=1e9;
    /// A spike's window, ahead of its peak.
    before_ms: f64 = 1.0, within 0.1..=3.0;
    /// A spike's window, from its peak on.
    after_ms: f64 = 2.0, within 0.3..=6.0;
    /// Features and whitening reach this far from their main channel; a large neuron's template reaches further. It is raised
    /// to 60 where less would split spikes.
    radius_um: f64 = 150.0, within 0.0..=10_000.0;
    /// And over at most this many channels, likewise raised to 12.
    max_channels: usize = 32, within 1..=256;
    /// The temporal components of the features.
    components: usize = 6, within 3..=16;
    /// The sign of the spikes.
    polarity: Polarity = Polarity::Both;
    /// How new spikes are found.
    detector: Detector = Detector::MatchedFilter;
    /// The least peak that is taken for a new spike.
    detection_threshold: f64 = 5.0, within 2.0..=100.0;
    /// Whether motion is estimated and corrected, where the probe allows.
    correct_motion: bool = true;
    /// The distance between depths that move on their own. One longer than the shank makes the motion rigid. One under
    /// 400 counts only if it explains the spikes better.
    motion_window_um: f64 = 400.0, within 50.0..=1e9;
    /// The largest shift between two times that is looked for.
    max_motion_um: f64 = 80.0, within 2.0..=1_000.0;
    /// Units are learnt from this much of the recording, drawn from all through it. The rest is searched for rare ones.
    fit_s: f64 = 300.0, within 1.0..=36_000.0;
    /// Rounds of matching that sample and refining the units.
    fit_rounds: usize = 3, within 1..=20;
    /// How groups of spikes are divided.
    splitter: Splitter = Splitter::Dip;
    /// The significance of a dip that divides two clusters.
    split_threshold: f64 = 1.5, within 0.0..=100.0;
    /// Templates closer than this are one unit.
    merge_distance: f64 = 2.5, within 0.0..=100.0;
    /// So are those that differ by less than this share of their size.
    merge_share: f64 = 0.15, within 0.0..=1.0;
    /// Units that fire more rarely than this in the sample, or fewer than 5 times, are dropped.
    min_rate_hz: f64 = 0.05, within 0.0..=100.0;
    /// The least size of a template, over all its channels and samples.
    min_template_norm: f64 = 5.0, within 1.0..=1_000.0;
    /// The least size of the part of the traces that a match explains; somewhat less for a unit that fires often.
    match_threshold: f64 = 4.4, within 2.0..=100.0;
    /// The standard deviation expected of a unit's amplitudes, as a share of their mean.
    amplitude_spread: f64 = 0.12, within 0.01..=10.0;
    /// Rounds of fitting and subtracting in each chunk; more resolve longer chains of colliding spikes.
    match_rounds: usize = 12, within 1..=1_000;
    /// No neuron fires twice within this.
    refractory_ms: f64 = 1.5, within 0.6..=10.0;
    /// A good unit has at most this share of other neurons' spikes, judged by its refractory period.
    max_contamination: f64 = 0.2, within 0.0..=1.0;
    /// And misses at most this share of its own, judged by their sizes.
    max_missed: f64 = 0.2, within 0.0..=1.0;
    /// And has at least this estimated accuracy.
    min_accuracy: f64 = 0.8, within 0.0..=1.0;
}

/// Declares the options of a stage: some of the settings, with their names, defaults and ranges.
macro_rules! stage_options {
    ($(#[$doc:meta])+ $options:ident { $($name:ident: $type:ty,)+ }) => {
        $(#[$doc])+
        #[derive(Debug, Clone, PartialEq)]
        #[non_exhaustive]
        pub struct $options {
            $(
                #[doc = concat!("See [`Settings::", stringify!($name), "`](crate::Settings::", stringify!($name), ").")]
                pub $name: $type,
            )+
        }

        impl From<&$crate::Settings> for $options {
            fn from(settings: &$crate::Settings) -> Self {
                Self { $($name: settings.$name,)+ }
            }
        }

        impl Default for $options {
            fn default() -> Self {
                Self::from(&$crate::Settings::default())
            }
        }

        impl $options {
            pub(crate) fn check(&self) -> $crate::Result<()> {
                $crate::Settings { $($name: self.$name,)+ ..$crate::Settings::default() }.check()
            }
        }
    };
}
pub(crate) use stage_options;

impl From<&Settings> for Matching {
    fn from(settings: &Settings) -> Self {
        let mut matching = Self::default();
        matching.chunk_s = settings.chunk_s;
        matching.threshold = settings.match_threshold;
        matching.amplitude_spread = settings.amplitude_spread;
        matching.rounds = settings.match_rounds;
        matching
    }
}

/// What users take for settings, but give beside them.
const ELSEWHERE: [&str; 9] =
    ["sample_rate", "channels", "dtype", "probe", "stream", "device", "start", "end", "memory_budget"];

impl Settings {
    /// The defaults, with the settings of a TOML document in their place.
    ///
    /// Fails on a syntax error, on a value of the wrong type or range, and on an unknown key, with the nearest one.
    pub fn from_toml(text: &str) -> Result<Self> {
        let advice = "write each line as name = value, with a word in quotes and a point for decimals";
        let table: toml::Table = text.parse().map_err(|error| Error::invalid(format!("{error}{advice}")))?;
        Self::from_pairs(table.into_iter().map(|(name, value)| {
            // JSON has no infinity or NaN; as text they get the message of any value of the wrong type.
            let odd = value.as_float().filter(|value| !value.is_finite()).map(|value| value.to_string().into());
            (name, odd.unwrap_or_else(|| serde_json::to_value(value).unwrap_or_default()))
        }))
    }

    /// As [`Settings::from_toml`], from a JSON object.
    pub fn from_json(text: &str) -> Result<Self> {
        let object = serde_json::from_str::<serde_json::Map<_, _>>(text);
        Self::from_pairs(object.map_err(|error| Error::invalid(format!("the settings are no JSON object: {error}")))?)
    }

    fn from_pairs(pairs: impl IntoIterator<Item = (String, Value)>) -> Result<Self> {
        let (mut object, mut settings) = (serde_json::Map::new(), Self::default());
        for (typed, value) in pairs {
            let name = typed.trim().to_lowercase().replace('-', "_");
            if !Self::NAMES.contains(&&*name) {
                let likeness = Self::NAMES.iter().map(|known| (strsim::jaro_winkler(known, &name), known));
                let advice = match likeness.max_by(|a, b| a.0.total_cmp(&b.0)) {
                    _ if value.is_object() => "there are no sections, so remove its header".into(),
                    _ if ELSEWHERE.contains(&&*name) => "it is no setting, but an option of its own".into(),
                    Some((0.8.., nearest)) => format!("did you mean {nearest}?"),
                    _ => format!("the settings are {}", Self::NAMES.join(", ")),
                };
                return Err(Error::invalid(format!("unknown setting {typed:?}: {advice}")));
            }
            let whole = value.as_f64().filter(|&number| f64::from(number as u32) == number).map(|n| (n as u32).into());
            let value = value.as_str().map(|word| word.trim().to_lowercase().into()).or(whole).unwrap_or(value);
            if object.insert(name.clone(), value).is_some() {
                return Err(Error::invalid(format!("the setting {name} is given twice: keep one")));
            }
            settings = Self::deserialize(&object).map_err(|error| {
                let error = error.to_string().replace("usize", "a whole number").replace("f64", "a number");
                Error::invalid(format!("the setting {name}: {error}"))
            })?;
        }
        settings.check()?;
        Ok(settings)
    }

    /// Fails on a value outside its range, and names the range.
    pub fn check(&self) -> Result<()> {
        self.check_ranges()?;
        let Self { highpass_hz, lowpass_hz, .. } = self;
        if highpass_hz >= lowpass_hz {
            return Err(Error::invalid(format!("highpass_hz is {highpass_hz}: put it below lowpass_hz, {lowpass_hz}")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        Settings::from_toml(text).unwrap_err().to_string()
    }

    #[test]
    fn settings_are_read_as_people_type_them() {
        let settings = Settings::from_toml("\u{feff}Fit-S = 60\r\n\r\npolarity = 'Negative'\r\n").unwrap();
        assert_eq!(settings, Settings { fit_s: 60.0, polarity: Polarity::Negative, ..Settings::default() });
    }

    #[test]
    fn mistakes_are_named() {
        assert_eq!(refusal("hipass_hz = 1"), "unknown setting \"hipass_hz\": did you mean highpass_hz?");
        assert!(refusal("polarity = negative").contains("a word in quotes"));
        assert!(refusal("[settings]\nfit_s = 1").contains("no sections"));
        assert!(refusal("sample_rate = 3e4").contains("an option of its own"));
        assert!(refusal("fit_rounds = 2.5").ends_with("expected a whole number"));
        assert_eq!(Settings::from_toml("fit_rounds = 2.0").unwrap().fit_rounds, 2);
        assert!(refusal("verbose = true").contains("the settings are "));
        assert_eq!(refusal("chunk_s = 0"), "the setting chunk_s is 0: use 0.02 to 10");
        assert!(refusal("chunk_s = nan").starts_with("the setting chunk_s: invalid type"));
        assert!(refusal("polarity = 'up'").contains("expected one of `negative`"));
        assert!(refusal("fit_s = 1\nFIT_S = 2").contains("twice"));
    }

    #[test]
    fn the_manual_gives_every_default() {
        let Ok(manual) = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/sorter.md")) else {
            panic!("docs/sorter.md is missing");
        };
        for (name, value) in toml::Table::try_from(Settings::default()).unwrap() {
            assert!(manual.contains(&format!("| `{name}` | `{value}` |")), "docs/sorter.md lacks {name} = {value}");
        }
    }
}
