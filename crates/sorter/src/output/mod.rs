//! A sort into a folder: what it keeps in order to resume, and what it leaves.

mod features;
pub(crate) mod live;
mod phy;
mod record;
pub(crate) mod run;
mod traces;

use std::{borrow::Cow, fs, path::PathBuf};

use spikecube_core::Device;
use spikecube_io::{Recording, Stimuli, Timeline, sort_model};
use spikecube_model::{SortModel, Source, SourceInfo, SpikeTable, Warning};

use self::features::FeatureFile;
pub use self::traces::add_traces;
use crate::{
    Curated, Event, Matched, Matcher, Observer, Options, Result, Sorted, by_file,
    checkpoint::Checkpoints,
    error::failed,
    pipeline::{finish, fit_stream},
    stream::Stream,
};

/// Where a source's samples are stored, for Phy to find them and for an interrupted sort to resume.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Origin {
    /// The files of frames, in order; none for a source that has no files.
    pub files: Vec<PathBuf>,
    /// The bytes before the first frame of each.
    pub offset: u64,
    /// Text that changes whenever the samples do. Without it a sort always starts afresh.
    pub fingerprint: Option<String>,
    /// What the user should be told about how the source was read.
    pub warnings: Vec<String>,
    /// When each frame was taken. Without it, the frames follow each other from 0 s on.
    pub timeline: Option<Timeline>,
}

impl Origin {
    /// The timeline of the source that `info` describes. Fails if it is one of another length.
    pub(crate) fn timeline_of(&self, info: &SourceInfo) -> Result<Cow<'_, Timeline>> {
        let timeline = match &self.timeline {
            Some(timeline) => Cow::Borrowed(timeline),
            None => Cow::Owned(Timeline::unbroken(info, &self.files)?),
        };
        timeline.check(info.samples)?;
        Ok(timeline)
    }

    /// The [`Options::events`] for these stimuli, with any warning added to its own. Fails as [`Timeline::events`] does.
    pub fn place(&mut self, stimuli: &Stimuli, info: &SourceInfo) -> Result<Vec<Event>> {
        let mut warnings = Vec::new();
        let events = self.timeline_of(info)?.events(stimuli, info.sample_rate, &mut warnings)?;
        self.warnings.append(&mut warnings);
        Ok(events)
    }
}

impl From<&Recording> for Origin {
    fn from(recording: &Recording) -> Self {
        Self {
            files: recording.data_files().to_vec(),
            offset: recording.data_offset(),
            fingerprint: Some(format!("{}\n{}", recording.fingerprint(), recording.data_offset())),
            warnings: recording.warnings().to_vec(),
            timeline: Some(recording.timeline().clone()),
        }
    }
}

/// Where [`sort_to_folder`] writes.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Output {
    /// The folder, which is made if need be.
    pub folder: PathBuf,
    /// Whether a finished result there is replaced. By default it is refused.
    pub overwrite: bool,
    /// Where the source's samples are stored. By default nowhere.
    pub origin: Origin,
}

impl Output {
    /// The defaults, for `folder`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), overwrite: false, origin: Origin::default() }
    }
}

/// All that a folder is written from.
struct Finished<'a> {
    stream: &'a Stream<'a>,
    origin: &'a Origin,
    model: &'a SortModel,
    matched: &'a Matched,
    curated: &'a Curated,
}

/// What the stages' results depend on, if the samples can be told from others.
fn checkpoint_key(stream: &Stream, origin: &Origin, options: &Options) -> Option<String> {
    // The host's name counts its threads, which change no result.
    let device = Some(stream.device()).filter(|device| !device.is_host());
    let inputs = (env!("CARGO_PKG_VERSION"), device, &options.settings, &options.events, stream.range(), stream.info());
    Some(format!("{}\n{inputs:?}", origin.fingerprint.as_ref()?))
}

/// Sorts a recording into a Phy folder, with its model, its spikes' seconds, `spikecube.json` and `report.html`.
///
/// The result appears whole or not at all. After an interruption the same call picks up from the last finished stage,
/// and gives the bytes of an unbroken run. Fails as [`sort`](crate::sort) and
/// [`LiveFolder::claim`](crate::live::LiveFolder::claim) do, and on a full disk.
pub fn sort_to_folder(
    source: &dyn Source,
    output: &Output,
    device: &Device,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Sorted> {
    let origin = &output.origin;
    let stream = options.stream(source, device, observer)?;
    let timeline = origin.timeline_of(source.info())?;
    options.earlier.iter().try_for_each(|earlier| earlier.check_apart(&output.folder))?;
    let earlier = options.earlier_model(&stream)?;
    let folder = live::claim(output)?;
    let saved = Checkpoints::open(folder.work_dir(), checkpoint_key(&stream, origin, options).as_deref())?;
    let mut warnings: Vec<Warning> = origin.warnings.iter().cloned().map(Warning::File).collect();
    let fitted = saved.load().map_or_else(|| fit_stream(&stream, options, &saved), Ok)?;
    let (features, mut matched) = saved.save_during(&fitted, || {
        let matcher = Matcher::new(device, &fitted.value)?;
        let features = FeatureFile::new(folder.work_dir().join("features.f32"), &matcher, &fitted.value);
        let matched = saved.load().map_or_else(|| features.fill(&matcher, &stream), Ok)?;
        Ok((features, matched))
    })?;
    let mut model = fitted.report_to(&mut warnings);
    let curate = || finish(&stream, &options.settings, earlier.as_deref(), &mut model, &matched);
    let curated = saved.save_during(&matched, curate)?.report_to(&mut warnings);

    stream.begin("writing")?;
    let finished = Finished { stream: &stream, origin, model: &model, matched: &matched, curated: &curated };
    let staging = folder.staging_dir();
    let mut beside = Ok(());
    let of_phy = rayon::in_place_scope(|scope| {
        let own = || timeline.write(staging, curated.sorting.times()).and_then(|()| sort_model::write(staging, &model));
        let beside = &mut beside;
        scope.spawn(move |_| *beside = own());
        phy::write(&folder, &finished, Some(&features))
    })?;
    beside?;
    warnings.extend(of_phy.into_iter().map(Warning::File));
    if !curated.by_file.is_empty() {
        let path = folder.staging_dir().join("metrics_by_file.txt");
        fs::write(&path, by_file::table(&curated.by_file)).map_err(failed("write", &path))?;
    }
    let path = folder.staging_dir().join("spikecube.json");
    fs::write(&path, record::of(&finished, &options.settings, &warnings).to_json()).map_err(failed("write", &path))?;

    // The report reads every spike back, into the room that the matched ones leave.
    matched.spikes = SpikeTable::default();
    stream.begin("report")?;
    let committed = folder.commit_with_report(|staging| {
        let mut review = spikecube_report::Review::open(staging)?;
        add_traces(&mut review, source)?;
        Result::<()>::Ok(review.write_report().map(drop)?)
    })?;
    warnings.extend(committed.into_iter().map(Warning::File));
    Ok(Sorted::new(&stream, model, matched, curated, warnings))
}
