//! The stages of a sort, in order.

use std::{ops::Range, sync::Arc};

use spikecube_core::Device;
use spikecube_io::events;
use spikecube_model::{Day, ProbeMotion, SortModel, Sorting, Source, Warning};

use crate::{
    Curated, Earlier, Event, Matched, Matcher, Observer, Outcome, Result, Settings, Unit, UnitInFile,
    by_file::measure_files,
    calibrate::{CalibrateOptions, calibrate, learn_stimuli},
    checkpoint::Checkpoints,
    curate::measure_units,
    days::curate_after,
    learn::{LearnOptions, learn},
    motion::{estimate_motion, identity, register},
    preprocess::margin,
    rehearse::rehearsing,
    stream::{Stream, StreamOptions, check_source},
};

/// What to sort, and with how much memory.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Options {
    /// How to sort.
    pub settings: Settings,
    /// Where to start, in seconds; by default at the start. Spike times still count from the start of the recording.
    pub start_s: Option<f64>,
    /// Where to end; by default at the end.
    pub end_s: Option<f64>,
    /// The most bytes of the device's memory to use: by default half of it, 1 GiB where it does not say, and on
    /// the host an eighth of the machine's, but at least 4 GiB. It changes no result.
    pub memory_budget: Option<u64>,
    /// The stimuli whose artefacts are to be subtracted. Wide artefacts are found without them.
    pub events: Vec<Event>,
    /// The model of an earlier day, whose ids the units of a sort [carry on](crate::follow). Only a sort reads it.
    pub earlier: Option<Earlier>,
}

impl Options {
    fn stream_options(&self, chunk_s: f64) -> StreamOptions {
        StreamOptions { chunk_s, start_s: self.start_s, end_s: self.end_s, memory_budget: self.memory_budget }
    }

    /// The earlier model, if there is one. Fails unless a sort of the stream could follow it.
    pub(crate) fn earlier_model(&self, stream: &Stream) -> Result<Option<Arc<SortModel>>> {
        self.earlier.as_ref().map(|earlier| earlier.open(stream.info(), &self.settings)).transpose()
    }

    /// The stream that a sort with these options reads. Fails as [`sort`] does before it reads any.
    pub fn stream<'a>(
        &self,
        source: &'a dyn Source,
        device: &'a Device,
        observer: &'a dyn Observer,
    ) -> Result<Stream<'a>> {
        check_source(source)?;
        self.settings.check()?;
        events::check(&self.events, source.info().sample_rate, source.info().seconds())?;
        let margin = CalibrateOptions::from(&self.settings).margin(source.info())?;
        Stream::new(source, device, margin, &self.stream_options(self.settings.chunk_s), observer)
    }
}

/// The result of a sort.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Sorted {
    /// Every spike, with its unit's id. That is its index in `units`, unless the ids follow an earlier day's.
    pub sorting: Sorting,
    /// Each spike's size, as a multiple of its unit's template.
    pub amplitudes: Vec<f32>,
    /// Each spike's `[x, y]` on the probe, in µm.
    pub positions: Vec<[f32; 2]>,
    /// The units, by ascending id. New ids are in the order of the channels.
    pub units: Vec<Unit>,
    /// How they follow the units of [`Options::earlier`], if that was given.
    pub day: Option<Day>,
    /// Each unit in each file, if several were sorted as one.
    pub by_file: Vec<UnitInFile>,
    /// What was learnt: the preprocessing, the motion, and the templates under their units' numbers.
    pub model: SortModel,
    /// The frames that were blanked.
    pub blanked: Vec<Range<u64>>,
    /// What the user should know.
    pub warnings: Vec<String>,
    /// The same, for a program to act on.
    pub typed_warnings: Vec<Warning>,
    /// The time of each stage.
    pub seconds: Vec<(String, f64)>,
    /// The most memory that the process was seen to hold.
    pub peak_host_bytes: u64,
    /// The most of the device's; `None` on the host.
    pub peak_device_bytes: Option<u64>,
}

impl Sorted {
    pub(crate) fn new(
        stream: &Stream,
        model: SortModel,
        matched: Matched,
        curated: Curated,
        warnings: Vec<Warning>,
    ) -> Self {
        let usage = stream.usage();
        Self {
            sorting: curated.sorting,
            amplitudes: curated.amplitudes,
            positions: curated.positions,
            units: curated.units,
            day: curated.day,
            by_file: curated.by_file,
            model,
            blanked: matched.blanked,
            warnings: warnings.iter().map(Warning::to_string).collect(),
            typed_warnings: warnings,
            seconds: usage.seconds,
            peak_host_bytes: usage.peak_host_bytes,
            peak_device_bytes: usage.peak_device_bytes,
        }
    }
}

/// Calibrates, estimates the motion and learns the templates, taking up the motion if `saved` holds it.
pub(crate) fn fit_stream(stream: &Stream, options: &Options, saved: &Checkpoints) -> Result<Outcome<SortModel>> {
    rehearsing(stream, &options.settings, || fit_stages(stream, options, saved))
}

fn fit_stages(stream: &Stream, options: &Options, saved: &Checkpoints) -> Result<Outcome<SortModel>> {
    let mut warnings = stream.warnings().to_vec();
    let settings = &options.settings;
    let learning = LearnOptions::from(settings);
    stream.keep(&learning.sample(stream));
    let mut preprocessing = stream.reading_ahead(|| calibrate(stream, &settings.into()))?.report_to(&mut warnings);
    preprocessing.stimuli = learn_stimuli(stream, &preprocessing, &options.events)?.report_to(&mut warnings);
    let motion: Outcome<ProbeMotion> =
        saved.load().map_or_else(|| estimate_motion(stream, &preprocessing, &settings.into()), Ok)?;
    let matching = settings.into();
    let templates =
        saved.save_during(&motion, || learn(stream, &preprocessing, &motion.value, &matching, &learning))?;
    let motion = motion.report_to(&mut warnings);
    let model = SortModel::new(preprocessing, motion, templates.report_to(&mut warnings), matching)?;
    Ok(Outcome { value: model, warnings })
}

/// Curates the matched spikes, with the ids of the `earlier` model if there is one, and measures the units in each file.
pub(crate) fn finish(
    stream: &Stream,
    settings: &Settings,
    earlier: Option<&SortModel>,
    model: &mut SortModel,
    matched: &Matched,
) -> Result<Outcome<Curated>> {
    let mut warnings = matched.warnings(model);
    stream.begin("merging")?;
    let mut curated = curate_after(earlier, model, matched, &settings.into())?.report_to(&mut warnings);
    curated.by_file = measure_files(model, matched, &curated, &stream.info().boundaries)?.report_to(&mut warnings);
    Ok(Outcome { value: curated, warnings })
}

/// Learns a model of a recording, in which each template is still a unit of its own. Fails as [`sort`] does.
pub fn fit(
    source: &dyn Source,
    device: &Device,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Outcome<SortModel>> {
    fit_stream(&options.stream(source, device, observer)?, options, &Checkpoints::none())
}

/// Sorts a recording, and writes nothing: [`fit`], a [`Matcher`] on every chunk, and [`curate`](crate::curate).
///
/// Fails at once on a setting, range or memory budget that cannot work, past 8,192 channels or 60 days, and on more
/// than 8 channels with no probe, or an earlier model of another probe, rate or band; later on a sample that is not finite, a read that fails, or a fault of the device.
pub fn sort(source: &dyn Source, device: &Device, options: &Options, observer: &dyn Observer) -> Result<Sorted> {
    let stream = options.stream(source, device, observer)?;
    let earlier = options.earlier_model(&stream)?;
    let Outcome { value: mut model, mut warnings } = fit_stream(&stream, options, &Checkpoints::none())?;
    let matched = Matcher::new(device, &model)?.push_all(&stream, |_| Ok(()))?;
    let curated =
        finish(&stream, &options.settings, earlier.as_deref(), &mut model, &matched)?.report_to(&mut warnings);
    Ok(Sorted::new(&stream, model, matched, curated, warnings))
}

/// Finds the spikes of a model's units, under their numbers. On the recording of a [`sort`], its model gives its spikes.
///
/// On any other stretch or recording, the motion is estimated anew and registered to the model's reference, and the artefacts
/// of the options' events are learnt anew. The noise and
/// the templates stay as they are. Of the settings, only those of motion and of labels count.
///
/// Fails on a model whose parts disagree or that is of another probe, rate or gain, and as [`sort`] does.
pub fn apply(
    model: &SortModel,
    source: &dyn Source,
    device: &Device,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Sorted> {
    let settings = &options.settings;
    model.check()?;
    model.check_source(source.info())?;
    let stream_options = options.stream_options(model.matching.chunk_s);
    let stream = Stream::new(source, device, margin(&model.preprocessing)?, &stream_options, observer)?;
    let mut warnings = stream.warnings().to_vec();
    let mut model = model.clone();
    let is_another = model.motion.recording != Some(identity(&stream)?);
    if is_another || !options.events.is_empty() {
        model.preprocessing.stimuli =
            learn_stimuli(&stream, &model.preprocessing, &options.events)?.report_to(&mut warnings);
    }
    if is_another {
        stream.keep(&[]);
        let own = estimate_motion(&stream, &model.preprocessing, &settings.into())?.report_to(&mut warnings);
        model.motion = register(own, &model.motion, settings.max_motion_um)?;
    }
    let matched = Matcher::new(device, &model)?.push_all(&stream, |_| Ok(()))?;
    warnings.extend(matched.warnings(&model));
    stream.begin("merging")?;
    let mut curated = measure_units(&model, &matched, &settings.into())?.report_to(&mut warnings);
    curated.by_file = measure_files(&model, &matched, &curated, &source.info().boundaries)?.report_to(&mut warnings);
    Ok(Sorted::new(&stream, model, matched, curated, warnings))
}
