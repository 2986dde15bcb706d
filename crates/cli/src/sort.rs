//! `spikecube sort`.

use std::{
    fs::File,
    io::Read,
    mem::ManuallyDrop,
    path::Path,
    time::{Duration, Instant},
};

use spikecube_core::Device;
use spikecube_io::{Run, Stimuli};
use spikecube_model::Source;
use spikecube_sorter::{Earlier, Label, Options, Output, ProbeStep, Settings, Sorted, sort_run, sort_to_folder};

use crate::{
    Failure, Result,
    args::{Job, Sort},
    console::{counted, say, warn},
    device::Opening,
    input::{Input, Opened},
    progress::{explained, watch, watch_each},
};

const MOST_CONFIG_BYTES: u64 = 1 << 20;
const INTERRUPTED: &str = "interrupted: the same command resumes from the last finished stage";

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

/// All that a job names, while its device opens.
pub struct Prepared {
    pub input: Input,
    options: Options,
    stimuli: Stimuli,
    opening: Opening,
}

/// All that the work on one recording needs.
pub struct Single {
    pub opened: Opened,
    pub options: Options,
    pub device: ManuallyDrop<Device>,
}

impl Prepared {
    pub fn new(job: &Job) -> Result<Self> {
        let opening = Opening::start(job.place.on.device);
        let mut options = Options::default();
        options.settings = job.config.as_deref().map(settings).transpose()?.unwrap_or_default();
        (options.start_s, options.end_s, options.memory_budget) = (job.start, job.end, job.place.memory_budget);
        let stimuli = job.events.as_deref().map(Stimuli::named).transpose()?.unwrap_or(Stimuli::Listed(Vec::new()));
        Ok(Self { input: job.recording.open()?, options, stimuli, opening })
    }

    /// Fails on a run of several probes.
    pub fn single(self) -> Result<Single> {
        let Self { input, mut options, stimuli, opening } = self;
        let mut opened = input.into_only()?;
        opened.source.check_sortable()?;
        options.events = opened.origin.place(&stimuli, opened.source.info())?;
        say(format!("recording: {}", outline(&*opened.source, opened.origin.files.len())));
        Ok(Single { opened, options, device: opening.wait()? })
    }
}

fn outline(source: &dyn Source, files: usize) -> String {
    let info = source.info();
    let files = if files > 1 { format!(", in {files} files") } else { String::new() };
    format!("{}, {:.1} s at {:.0} Hz{files}", counted(info.channels.len(), "channel"), info.seconds(), info.sample_rate)
}

pub fn run(args: &Sort) -> Result<()> {
    let started = Instant::now();
    let mut output = Output::new(&args.out);
    output.overwrite = args.overwrite;
    let mut prepared = Prepared::new(&args.job)?;
    prepared.options.earlier = args.model.clone().map(Earlier::Folder);
    let Single { opened, options, device } = match prepared {
        Prepared { input: Input::Run(run), options, stimuli, opening } if run.probes.len() > 1 => {
            return each_probe(run, &output, &stimuli, &*opening.wait()?, &options);
        }
        prepared => prepared.single()?,
    };
    output.origin = opened.origin;
    let sorted = watch(INTERRUPTED, |observer| sort_to_folder(&*opened.source, &output, &device, &options, observer))?;
    summarise(&ManuallyDrop::new(sorted), started.elapsed(), Some(&args.out));
    Ok(())
}

fn each_probe(run: Run, output: &Output, stimuli: &Stimuli, device: &Device, options: &Options) -> Result<()> {
    let probes = run.probes.len();
    let clock = run.probes.iter().find_map(|probe| probe.recording.as_ref().ok()?.timeline().clock());
    say(format!("run: {probes} probes{}", clock.map(|clock| format!(", on the clock of {clock}")).unwrap_or_default()));
    let mut failures = Vec::new();
    let mut started = Instant::now();
    watch_each(INTERRUPTED, |progress| {
        sort_run(run, output, stimuli, device, options, progress, |name, step| {
            progress.restart();
            match step {
                ProbeStep::Begun(recording) => {
                    started = Instant::now();
                    say(format!("\n{name}: {}", outline(recording, recording.data_files().len())));
                }
                ProbeStep::Sorted(sorted, folder) => summarise(sorted, started.elapsed(), Some(folder)),
                ProbeStep::Kept(folder) => say(format!("\n{name}: already sorted, in {}", folder.display())),
                ProbeStep::Failed(error) => {
                    let failure = explained(error, INTERRUPTED);
                    say(format!("{name} failed: {}", failure.message));
                    failures.push((name.to_owned(), failure));
                }
                _ => {}
            }
        })
    })?;
    if failures.is_empty() {
        return Ok(());
    }
    let causes: String = failures.iter().map(|(name, failure)| format!("\n  {name}: {}", failure.message)).collect();
    let rest = if failures.len() < probes { "; the others are, and the same command keeps them" } else { "" };
    Err(Failure {
        message: format!("{} of the {probes} probes could not be sorted{rest}{causes}", failures.len()),
        is_bad_input: failures.iter().all(|(_, failure)| failure.is_bad_input),
    })
}

pub fn summarise(sorted: &Sorted, took: Duration, folder: Option<&Path>) {
    warn(&sorted.warnings);
    let good = sorted.units.iter().filter(|unit| unit.label == Label::Good).count();
    let (units, spikes) = (counted(sorted.units.len(), "unit"), counted(sorted.sorting.times().len(), "spike"));
    say(format!("found {units} ({good} good) and {spikes} in {:.1} s", took.as_secs_f64()));
    if let Some(day) = &sorted.day {
        let kept = day.units.iter().filter(|unit| unit.is_kept()).count();
        let doubtful = day.units.iter().filter(|unit| unit.is_doubtful()).count();
        let new = day.units.len() - kept - doubtful;
        say(format!("ids: {kept} kept, {doubtful} doubtful, {new} new; {} of earlier days absent", day.absent.len()));
    }
    if let Some(folder) = folder {
        say(format!("Phy folder: {}\nreport:     {}", folder.display(), folder.join("report.html").display()));
    }
}
