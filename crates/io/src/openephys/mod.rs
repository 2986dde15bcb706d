//! Open Ephys recordings in the binary format, GUI 0.5 to 1.0.

pub(crate) mod settings;
pub(crate) mod timing;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use spikecube_model::{SampleType, SourceInfo};

use self::settings::{Band, LOWEST_AP_RATE};
use crate::{
    Error, Result,
    files::{self, bad, within},
    neuropixels::UNKNOWN_SHIFTS,
    stream::Stream,
};

const FORMAT: &str = "Open Ephys";
const LF_REFUSAL: &str = "this is the LF band, which holds no spikes: choose the probe's AP stream with --stream";

#[derive(Deserialize)]
struct Structure {
    continuous: Vec<Continuous>,
    /// Read leniently: the samples can be sorted without them.
    #[serde(default)]
    events: serde_json::Value,
}

/// One stream of `structure.oebin`.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Continuous {
    folder_name: String,
    sample_rate: f64,
    num_channels: usize,
    channels: Vec<Channel>,
    #[serde(default)]
    source_processor_name: String,
    source_processor_id: Option<u64>,
    /// The record node.
    recorded_processor_id: Option<u64>,
    /// From GUI 0.6 on.
    stream_name: Option<String>,
    /// Before GUI 0.6.
    source_processor_sub_idx: Option<u64>,
    /// The folders, within `events`, of the TTL lines that are timed by its samples.
    #[serde(skip)]
    ttl_folders: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
struct Channel {
    channel_name: String,
    bit_volts: f64,
    #[serde(default)]
    units: String,
    /// From GUI 1.0 on; 0 is an electrode.
    #[serde(rename = "type")]
    kind: Option<u32>,
}

impl Channel {
    fn is_sync(&self) -> bool {
        self.channel_name.to_uppercase().contains("SYNC")
    }

    fn is_electrode(&self) -> bool {
        let name = self.channel_name.to_uppercase();
        self.kind.unwrap_or(0) == 0 && !self.is_sync() && !name.contains("ADC") && !name.contains("AUX")
    }

    /// The number that ends the name.
    fn number(&self) -> Option<usize> {
        self.channel_name.rsplit(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
    }
}

/// The streams of a `structure.oebin`.
pub(crate) fn streams(path: &Path) -> Result<Vec<Continuous>> {
    let Structure { mut continuous, events } = files::read_json(path)?;
    for folder in events.as_array().into_iter().flatten().filter_map(|events| events["folder_name"].as_str()) {
        let source = folder.split_once(['/', '\\']).filter(|(_, kind)| kind.starts_with("TTL")).map(|parts| parts.0);
        if let Some(stream) = continuous.iter_mut().find(|stream| Some(stream.folder()) == source) {
            stream.ttl_folders.push(folder.into());
        }
    }
    Ok(continuous)
}

impl Continuous {
    pub fn folder(&self) -> &str {
        self.folder_name.trim_end_matches(['/', '\\'])
    }

    /// The name that the GUI shows.
    pub fn short_name(&self) -> &str {
        self.stream_name.as_deref().unwrap_or(self.folder())
    }

    fn is_neuropixels(&self) -> bool {
        ["Neuropix", "OneBox"].iter().any(|name| self.source_processor_name.contains(name))
    }

    pub fn is_lf(&self) -> bool {
        self.is_neuropixels() && self.sample_rate < LOWEST_AP_RATE
    }

    fn has_electrodes(&self) -> bool {
        !self.source_processor_name.contains("NI-DAQ") && self.channels.iter().any(Channel::is_electrode)
    }

    pub fn is_auxiliary(&self) -> bool {
        self.is_lf() || !self.has_electrodes()
    }

    /// Describes this stream of the `structure.oebin` at `path`. With a probe file, damaged settings count as missing.
    pub fn read(&self, path: &Path, has_probe: bool) -> Result<Stream> {
        if self.channels.len() != self.num_channels {
            let (listed, stored) = (self.channels.len(), self.num_channels);
            return Err(bad(path, format!("num_channels is {stored}, but {listed} are listed: was the file edited?")));
        }
        let mut info = within(path, SourceInfo::new(self.sample_rate, 0, self.num_channels, SampleType::I16))?;
        let electrodes = self.has_electrodes();
        info.channels
            .retain(|&at| if electrodes { self.channels[at].is_electrode() } else { !self.channels[at].is_sync() });
        // Without units, the GUI's convention holds: µV for electrodes, volts for other inputs.
        let gain = |channel: &Channel| match channel.units.as_str() {
            "V" => channel.bit_volts * 1e6,
            "mV" => channel.bit_volts * 1e3,
            "" if !electrodes => channel.bit_volts * 1e6,
            _ => channel.bit_volts,
        };
        info.uv_per_bit = Some(info.channels.iter().map(|&at| gain(&self.channels[at])).collect());

        let data = path.with_file_name("continuous").join(self.folder()).join("continuous.dat");
        let mut stream = Stream::new(FORMAT, info, &data);
        stream.metadata.push(path.into());
        let ttl_folders = self.ttl_folders.iter().map(|folder| path.with_file_name("events").join(folder));
        stream.timing.ttl_folders = ttl_folders.filter(|folder| folder.exists()).collect();
        if !electrodes {
            stream.refusal =
                Some("this stream holds auxiliary inputs: choose a probe's AP stream with --stream".into());
        } else if self.is_neuropixels() {
            stream.refusal = self.is_lf().then(|| LF_REFUSAL.into());
            let settings = settings_path(path);
            let problem = match settings.exists().then(|| settings::read(&settings)) {
                Some(Err(damage)) if !has_probe => {
                    return Err(Error::invalid(format!("{damage} (with --probe it is not needed)")));
                }
                None | Some(Err(_)) => "is missing",
                Some(Ok(bands)) => {
                    self.place(&settings, &bands, &mut stream)?;
                    "does not place this stream's channels"
                }
            };
            if stream.info.probe.is_none() {
                stream.warnings.push(format!("{} {problem}: give their positions with --probe", settings.display()));
            }
        }
        // ONIX has a source of its own, and names the probe only in the stream.
        let is_multiplexed = self.is_neuropixels() || self.folder_name.contains("Neuropixels");
        if is_multiplexed && electrodes && self.sample_rate >= LOWEST_AP_RATE && stream.info.sample_shifts.is_none() {
            stream.warnings.push(UNKNOWN_SHIFTS.into());
        }
        Ok(stream)
    }

    fn place(&self, settings: &Path, bands: &[Band], stream: &mut Stream) -> Result<()> {
        stream.metadata.push(settings.into());
        let processor = self.source_processor_id.map(|id| id.to_string()).unwrap_or_default();
        let legacy_name = self.source_processor_sub_idx.map(|index| format!("{processor}.{index}"));
        let name = self.stream_name.clone().or(legacy_name).unwrap_or_default();
        let Some(band) = bands.iter().find(|band| band.name == name && band.processor == processor) else {
            return Ok(());
        };
        stream.serial = Some(band.serial.clone()).filter(|serial| serial.len() > 1);
        // A channel keeps its name through channel maps and subsets, but versions differ on whether the first is 0 or 1.
        let numbers: Option<Vec<_>> = stream.info.channels.iter().map(|&at| self.channels[at].number()).collect();
        let Some(numbers) = numbers else { return Ok(()) };
        let recorded = band.recorded(self.recorded_processor_id);
        let chain = || recorded.iter().copied().filter(|&channel| channel < band.sites.len());
        let first = if numbers.contains(&0) {
            Some(0)
        } else if numbers.contains(&band.sites.len()) || self.stream_name.is_none() {
            Some(1)
        } else {
            (0..=1).find(|first| chain().map(|channel| channel + first).eq(numbers.iter().copied()))
        };
        let Some(first) = first else { return Ok(()) };
        let channels: Vec<_> = numbers.iter().map(|number| number - first).collect();
        within(settings, band.place(&channels, &mut stream.info))
    }
}

/// The settings of `<node>/experimentN/recordingM/structure.oebin`: `settings.xml` for the first, else `settings_N.xml`.
fn settings_path(structure: &Path) -> PathBuf {
    let recording = std::path::absolute(structure).unwrap_or(structure.into()).with_file_name("");
    let recording = recording.canonicalize().unwrap_or(recording);
    let experiment = recording.parent().unwrap_or(&recording);
    match files::name(experiment).strip_prefix("experiment").and_then(|number| number.parse::<u32>().ok()) {
        Some(number @ 2..) => experiment.with_file_name(format!("settings_{number}.xml")),
        _ => experiment.with_file_name("settings.xml"),
    }
}

/// The folder of the experiment that a settings file belongs to.
pub(crate) fn experiment_path(settings: &Path) -> PathBuf {
    let stem = files::name(&settings.with_extension(""));
    settings.with_file_name(format!("experiment{}", stem.strip_prefix("settings_").unwrap_or("1")))
}

impl Band {
    pub fn is_auxiliary(&self) -> bool {
        self.sample_rate < LOWEST_AP_RATE
    }

    /// What the settings file at `path` says of a stream, where no recording lies beside it.
    pub fn read(&self, path: &Path) -> Result<Stream> {
        let recorded = self.recorded(None);
        let mut info = within(path, SourceInfo::new(self.sample_rate, 0, recorded.len(), SampleType::I16))?;
        info.channels.retain(|&column| self.sites.is_empty() || recorded[column] < self.sites.len());
        let channels: Vec<_> = info.channels.iter().map(|&column| recorded[column]).collect();
        within(path, self.place(&channels, &mut info))?;
        let mut stream = Stream::new(FORMAT, info, &experiment_path(path).join("continuous.dat"));
        stream.metadata.push(path.into());
        stream.refusal = self.is_auxiliary().then(|| LF_REFUSAL.into());
        if !self.is_auxiliary() && stream.info.sample_shifts.is_none() {
            stream.warnings.push(UNKNOWN_SHIFTS.into());
        }
        Ok(stream)
    }
}
