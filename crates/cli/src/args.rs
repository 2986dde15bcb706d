//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use spikecube_core::DeviceSpec;
use spikecube_io::Run;
use spikecube_model::{MAX_CHANNELS, SampleType};

use crate::{Result, input::Input};

const CHOOSING: &str = "Which part of it";

const EXAMPLES: &str = "Examples:
  spikecube demo
  spikecube sort run_g0_imec0 --out sorted
  spikecube sort --help

Exit status: 0 on success, 2 on bad input or usage, 1 otherwise.";

const INFO_EXAMPLES: &str = "Examples:
  spikecube info run_g0_imec0
  spikecube info run_g0_t0.imec0.ap.meta --json";

const SORT_EXAMPLES: &str = "Examples:
  Every probe of a run:    spikecube sort run_g0 run_g1 --events nidq:3 --out sorted
  One probe's shank:       spikecube sort run_g0 --stream imec1 --shank 2 --bad-channels 3,7 --out sorted
  One of several streams:  spikecube sort \"Record Node 104\" --stream ProbeA-AP --out sorted
  Raw binary:              spikecube sort data.bin --sample-rate 30000 --probe probe.json --out sorted
  Tetrodes:                spikecube sort data.bin --sample-rate 30000 --channels 32 --tetrodes --out sorted
  Two files as one:        spikecube sort run_g0_t0.imec0.ap.bin run_g0_t1.imec0.ap.bin --out sorted
  The next day:            spikecube sort tuesday_g0 --model sorted/monday --out sorted/tuesday
  The first minute:        spikecube sort run_g0_imec0 --end 60 --device cuda:1 --memory-budget 4GiB --out trial

After an interruption, the same command picks up from the last finished stage.";

const CLEAN_EXAMPLES: &str = "Examples:
  spikecube clean run_g0_imec0 --out cleaned
  spikecube clean run_g0 --stream imec1 --band lfp --out lfp

`spikecube sort cleaned` and SpikeInterface's `load(\"cleaned\")` open the result.";

const VALIDATE_EXAMPLES: &str = "Examples:
  spikecube validate run_g0_imec0 --end 300
  spikecube validate tetrode.raw --sample-rate 15000 --channels 4";

const CLUSTER_EXAMPLES: &str = "Example:
  spikecube cluster points.npy --out labels.npy --min-cluster-size 15";

const COMPLETIONS_EXAMPLES: &str = "Examples:
  source <(spikecube completions bash)
  spikecube completions fish > ~/.config/fish/completions/spikecube.fish";

/// Spike sorting on any GPU, or on none
#[derive(Parser)]
#[command(name = "spikecube", version, after_help = EXAMPLES)]
pub enum Command {
    /// Simulate, sort and score a small recording
    Demo(Demo),
    /// List the devices that this build finds
    Devices,
    /// Describe a recording
    #[command(after_help = INFO_EXAMPLES)]
    Info(Info),
    /// Sort a recording, or each probe of a run, into a Phy folder with a report
    #[command(after_help = SORT_EXAMPLES)]
    Sort(Sort),
    /// Report the spikes of a sort's units as the frames arrive
    Live(crate::live::Args),
    /// Write the cleaned, motion-corrected spike band, or the LFP, as int16
    #[command(after_help = CLEAN_EXAMPLES)]
    Clean(Clean),
    /// Add known units to a recording as it is read, sort it, and count those that come back
    #[command(after_help = VALIDATE_EXAMPLES)]
    Validate(Job),
    /// Cluster points with HDBSCAN
    #[command(after_help = CLUSTER_EXAMPLES)]
    Cluster(Cluster),
    /// Write DIR/report.html again, as after curation in Phy
    Report {
        /// The folder of a finished sort
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Measure and label the current clusters of any Phy folder
    Metrics(crate::metrics::Metrics),
    /// Match the units of two results: which agree, were split, were merged, or are in one alone
    Compare(crate::compare::Compare),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        /// The shell to write it for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Demo {
    /// Keep the result as this Phy folder, with the recording in DIR/simulated
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace a finished sort in DIR
    #[arg(long, requires = "out")]
    pub overwrite: bool,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Args)]
pub struct Info {
    /// Print everything, as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub recording: Recording,
}

#[derive(Args)]
pub struct Sort {
    /// The Phy folder to write; several probes each get one within it
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// An earlier sort of the same probe or run: neurons that are found again keep their ids
    #[arg(long, value_name = "EARLIER")]
    pub model: Option<PathBuf>,
    /// Replace a finished sort in DIR; curation is moved aside
    #[arg(long)]
    pub overwrite: bool,
    #[command(flatten)]
    pub job: Job,
}

#[derive(Args)]
pub struct Clean {
    /// The folder to write, with traces.bin and its descriptions
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// What to keep of the signal
    #[arg(long, ignore_case = true, default_value = "ap")]
    pub band: Band,
    /// Replace a cleaned recording in DIR
    #[arg(long)]
    pub overwrite: bool,
    #[command(flatten)]
    pub job: Job,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Band {
    /// The spike band as a sort cleans it, moved back against the drift
    Ap,
    /// Below 500 Hz, at about 2.5 kHz
    Lfp,
}

/// What to sort, how, and where.
#[derive(Args)]
pub struct Job {
    /// Start here, in seconds; spike times still count from the start of the file
    #[arg(long, value_name = "S", allow_negative_numbers = true)]
    pub start: Option<f64>,
    /// End here, in seconds
    #[arg(long, value_name = "S", allow_negative_numbers = true)]
    pub end: Option<f64>,
    /// Settings that differ from the defaults, as lines such as `highpass_hz = 250`
    #[arg(long, value_name = "FILE.toml")]
    pub config: Option<PathBuf>,
    /// Times of stimuli in seconds, with optional durations, as text, CSV or .npy; or a digital input of the run, as nidq:3. The artefact at each is subtracted
    #[arg(long, value_name = "FILE|LINE")]
    pub events: Option<PathBuf>,
    #[command(flatten)]
    pub recording: Recording,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Args)]
pub struct Cluster {
    /// A 2-D array with a row for each point
    #[arg(value_name = "POINTS.npy")]
    pub points: PathBuf,
    /// The file for each point's cluster, counted from 0; noise is -1
    #[arg(long, value_name = "LABELS.npy")]
    pub out: PathBuf,
    /// The fewest points of a cluster
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub min_cluster_size: usize,
    /// The neighbours that give a point's density, itself among them [default: the fewest points of a cluster]
    #[arg(long, value_name = "N")]
    pub min_samples: Option<usize>,
    /// Which clusters of the tree become labels
    #[arg(long, ignore_case = true, default_value = "eom")]
    pub selection: Selection,
    /// Replace LABELS.npy if it exists
    #[arg(long)]
    pub overwrite: bool,
    #[command(flatten)]
    pub on: On,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Selection {
    /// Excess of mass: the most stable
    Eom,
    /// The smallest
    Leaf,
}

#[derive(Args)]
#[command(next_help_heading = "What the recording's metadata does not say")]
pub struct Recording {
    /// A data file, its metadata file or a folder; several are joined in the order given, and the folders of one run in the order of their times
    #[arg(value_name = "RECORDING", required = true, help_heading = None)]
    paths: Vec<PathBuf>,
    /// Where the channels are: probeinterface or Kilosort JSON, .prb, chanMap.mat, or a table of x,y,shank or of channel,shank
    #[arg(long, value_name = "FILE")]
    probe: Option<PathBuf>,
    /// Take each four channels in a row for a tetrode
    #[arg(long, conflicts_with = "probe")]
    tetrodes: bool,
    /// Channels to leave out, counted from 0, as 3,7,120-127
    #[arg(long, value_name = "LIST", value_parser = channel_list, help_heading = CHOOSING)]
    bad_channels: Vec<ChannelList>,
    /// Only this shank, counted as `info --json` does
    #[arg(long, value_name = "N", help_heading = CHOOSING)]
    shank: Option<u32>,
    /// Which of a folder's streams
    #[arg(long, value_name = "NAME", help_heading = CHOOSING)]
    stream: Option<String>,
    /// Samples per second of each channel
    #[arg(long, value_name = "HZ", allow_negative_numbers = true)]
    sample_rate: Option<f64>,
    /// Every stored column, sync included
    #[arg(long, value_name = "N")]
    channels: Option<usize>,
    /// int16, uint16, int32 or float32 [default: int16]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<SampleType>,
    /// Microvolts per stored unit
    #[arg(long, value_name = "G", allow_negative_numbers = true)]
    uv_per_bit: Option<f64>,
    /// The size of a header before the samples
    #[arg(long, value_name = "BYTES")]
    offset: Option<u64>,
}

impl Recording {
    /// With its probes on one clock.
    pub fn open(&self) -> Result<Input> {
        Input::open(&self.paths, &self.options(), Run::open)
    }

    /// From its metadata alone.
    pub fn describe(&self) -> Result<Input> {
        Input::open(&self.paths, &self.options(), Run::open_unsynchronised)
    }

    fn options(&self) -> spikecube_io::Options {
        let mut options = spikecube_io::Options::default();
        (options.probe, options.stream) = (self.probe.clone(), self.stream.clone());
        (options.sample_rate, options.channels, options.dtype) = (self.sample_rate, self.channels, self.dtype);
        (options.uv_per_bit, options.offset) = (self.uv_per_bit, self.offset);
        options.bad_channels = self.bad_channels.iter().flat_map(|list| list.0.iter().copied()).collect();
        options.shank = self.shank;
        options.tetrodes = self.tetrodes;
        options
    }
}

#[derive(Args)]
#[command(next_help_heading = "Where it runs")]
pub struct On {
    /// auto, host, cpu, wgpu or cuda, with :N for a later card; auto takes CUDA, else a hardware wgpu adapter, else the host
    #[arg(long, default_value = "auto")]
    pub device: DeviceSpec,
}

#[derive(Args)]
pub struct Place {
    #[command(flatten)]
    pub on: On,
    /// The most of the device's memory to use, as 4GiB or 512MiB; it changes no result [default: half of a card's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory_budget: Option<u64>,
}

/// Memory is counted in powers of 1,024 however its unit is spelt, as cards and job schedulers count it.
fn size(text: &str) -> Result<u64, String> {
    match parse_size::Config::new().with_binary().parse_size(text.trim()) {
        Ok(bytes) if bytes >= 1 << 20 || text.contains(char::is_alphabetic) => Ok(bytes),
        _ => Err("give a number and its unit, as 4GiB, 1.5G or 512MiB".into()),
    }
}

#[derive(Clone, Debug, PartialEq)]
struct ChannelList(Vec<usize>);

/// Numbers and ranges with both ends, as people type them, SpikeGLX shows them or Python prints a list.
fn channel_list(text: &str) -> Result<ChannelList, String> {
    let number = |text: &str| text.parse::<usize>().ok().filter(|&channel| channel < MAX_CHANNELS);
    let mut channels = Vec::new();
    for item in text.split([',', ';', ' ', '\t', '\r', '\n', '[', ']']).filter(|item| !item.is_empty()) {
        let (first, last) = item.split_once(['-', ':']).unwrap_or((item, item));
        match number(first).zip(number(last)).filter(|(first, last)| first <= last) {
            Some((first, last)) => channels.extend(first..=last),
            None => return Err(format!("{item:?} is no channel or range: give numbers from 0, as 3,7,120-127")),
        }
    }
    Ok(ChannelList(channels))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_definition_is_consistent() {
        Command::command().debug_assert();
    }

    #[test]
    fn channels_are_read_as_people_type_them() {
        for text in ["3,5,6,7", "3, 5-7", "[3, 5, 6, 7]", "3;5:7,", " 3 5 6 7\n"] {
            assert_eq!(channel_list(text), Ok(ChannelList(vec![3, 5, 6, 7])), "{text}");
        }
        for text in ["-1", "7-5", "3.5", "AP3", "0-99999999999", "5 - 7"] {
            assert!(channel_list(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["4GiB", "4G", "4 gb", " 4g ", "4096MiB", "4.0 GB", "4294967296"] {
            assert_eq!(size(text), Ok(4 << 30), "{text}");
        }
        for text in ["4", "", "GiB", "1,5G", "-1G", "4 gallons", "99999999EiB"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
