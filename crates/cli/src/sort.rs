//! `spikecube sort`.

use std::{
    fs::File,
    io::Read,
    mem::ManuallyDrop,
    path::Path,
    time::{Duration, Instant},
};

use spikecube_core::Device;
use spikecube_io::Recording;
use spikecube_model::Source;
use spikecube_sorter::{Label, Options, Origin, Output, Settings, Sorted, sort_to_folder};

use crate::{
    Failure, Result,
    args::{Job, Sort},
    console::{counted, say, warn},
    device::Opening,
    progress::watch,
};

const MOST_CONFIG_BYTES: u64 = 1 << 20;

fn settings(path: &Path) -> Result<Settings> {
    let bad = |message: String| Failure::bad_input(format!("{}: {message}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MOST_CONFIG_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| bad(format!("{cause}: give --config a TOML file of settings")))?;
    if bytes.len() as u64 > MOST_CONFIG_BYTES {
        return Err(bad("it is over 1 MiB: give --config a TOML file of settings".into()));
    }
    Settings::from_toml(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|error| bad(error.to_string()))
}

/// Opens all that a sort needs.
pub fn open(job: &Job) -> Result<(Recording, Options, ManuallyDrop<Device>)> {
    let opening = Opening::start(job.place.on.device);
    let mut options = Options::default();
    options.settings = job.config.as_deref().map(settings).transpose()?.unwrap_or_default();
    (options.start_s, options.end_s, options.memory_budget) = (job.start, job.end, job.place.memory_budget);
    options.events = job.events.as_ref().map(spikecube_io::events::read).transpose()?.unwrap_or_default();
    let recording = job.recording.open()?;
    recording.check_sortable()?;
    let info = recording.info();
    let channels = counted(info.channels.len(), "channel");
    say(format!("recording: {channels}, {:.1} s at {:.0} Hz", info.seconds(), info.sample_rate));
    Ok((recording, options, opening.wait()?))
}

pub fn run(args: &Sort) -> Result<()> {
    let started = Instant::now();
    let (recording, options, device) = open(&args.job)?;
    let mut output = Output::new(&args.out);
    (output.overwrite, output.origin) = (args.overwrite, Origin::from(&recording));
    let sorted = watch("interrupted: the same command resumes from the last finished stage", |observer| {
        sort_to_folder(&recording, &output, &device, &options, observer)
    })?;
    summarise(&ManuallyDrop::new(sorted), started.elapsed(), Some(&args.out));
    Ok(())
}

pub fn summarise(sorted: &Sorted, took: Duration, folder: Option<&Path>) {
    warn(&sorted.warnings);
    let good = sorted.units.iter().filter(|unit| unit.label == Label::Good).count();
    let (units, spikes) = (counted(sorted.units.len(), "unit"), counted(sorted.sorting.times().len(), "spike"));
    say(format!("found {units} ({good} good) and {spikes} in {:.1} s", took.as_secs_f64()));
    if let Some(folder) = folder {
        say(format!("Phy folder: {}\nreport:     {}", folder.display(), folder.join("report.html").display()));
    }
}
