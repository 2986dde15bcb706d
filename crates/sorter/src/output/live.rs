//! The Phy folder of a live sort. Its spikes wait on disk, so that memory does not grow while it runs.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, BufWriter, Write},
    ops::Range,
    path::PathBuf,
};

use spikecube_io::{OutputFolder, sort_model};
use spikecube_model::{SortModel, Source, SourceInfo, SpikeTable, Warning};

use super::{Finished, Origin, Output, phy, record};
use crate::{
    CurateOptions, Error, Matched, Result, Settings, Sorted,
    error::failed,
    live::{Live, LiveSpike},
    measure_units,
    stream::{Stream, StreamOptions},
};

/// The first this many gaps are listed.
const MOST_GAPS: usize = 10_000;
/// Where the spikes wait, in the work folder.
const JOURNAL: &str = "live_spikes.tsv";

/// Claims the folder of any sort. Its commit would delete the spikes that a killed live sort left, so those are refused.
pub(super) fn claim(output: &Output) -> Result<OutputFolder> {
    let folder = OutputFolder::claim(&output.folder, output.overwrite)?;
    let path = folder.work_dir().join(JOURNAL);
    if !output.overwrite && fs::metadata(&path).is_ok_and(|left| left.len() > 0) {
        return Err(Error::invalid(format!(
            "{} holds the spikes of a live sort that was cut off: move it away, or pass --overwrite",
            path.display()
        )));
    }
    Ok(folder)
}

/// Frames that have gone by, of which only the description is left.
struct Gone(SourceInfo);

impl Source for Gone {
    fn info(&self) -> &SourceInfo {
        &self.0
    }

    fn read(&self, first: u64, out: &mut [u8]) -> spikecube_model::Result<()> {
        self.0.check_read(first, out.len())?;
        Err(spikecube_model::Error::invalid("the frames of a live sort are not kept"))
    }
}

/// Keeps what a [`Live`] reports, and in the end writes it as a Phy folder with metrics, labels, the model and a report.
///
/// The folder has no features, and each spike's position is that of its template's main channel, with the drift.
pub struct LiveFolder {
    folder: OutputFolder,
    origin: Origin,
    /// Lines of sample, unit, amplitude and template.
    journal: BufWriter<File>,
    path: PathBuf,
    span: Option<Range<u64>>,
    gaps: Vec<Range<u64>>,
}

impl LiveFolder {
    /// Fails as [`OutputFolder::claim`] does, and without `overwrite` on the spikes of a live sort that was killed.
    pub fn claim(output: &Output) -> Result<Self> {
        let folder = claim(output)?;
        let path = folder.work_dir().join(JOURNAL);
        let journal = BufWriter::new(File::create(&path).map_err(failed("write", &path))?);
        Ok(Self { folder, origin: output.origin.clone(), journal, path, span: None, gaps: Vec::new() })
    }

    /// Notes the `frames` that were pushed, and the spikes that came back. Fails on a full disk.
    pub fn add(&mut self, frames: Range<u64>, spikes: &[LiveSpike]) -> Result<()> {
        if !frames.is_empty() {
            let span = self.span.get_or_insert(frames.clone());
            if span.end < frames.start && self.gaps.len() < MOST_GAPS {
                self.gaps.push(span.end..frames.start);
            }
            span.end = span.end.max(frames.end);
        }
        for LiveSpike { sample, unit, amplitude, template } in spikes {
            writeln!(self.journal, "{sample}\t{unit}\t{amplitude}\t{template}").map_err(failed("write", &self.path))?;
        }
        // So that a kill loses none of them, and leaves no half of a line.
        self.journal.flush().map_err(failed("write", &self.path))
    }

    /// The spikes in time order. `model` has the motion that was followed.
    fn spikes(&self, live: &Live, model: &SortModel) -> Result<SpikeTable> {
        let parse = |line: &str| {
            let mut fields = line.split('\t');
            let spike = LiveSpike {
                sample: fields.next()?.parse().ok()?,
                unit: fields.next()?.parse().ok()?,
                amplitude: fields.next()?.parse().ok()?,
                template: fields.next()?.parse().ok()?,
            };
            ((spike.template as usize) < model.templates.list.len()).then_some(spike)
        };
        let mut spikes = Vec::new();
        for line in BufReader::new(File::open(&self.path).map_err(failed("read", &self.path))?).lines() {
            let line = line.map_err(failed("read", &self.path))?;
            let unknown = || Error::invalid(format!("{}: {line:?} is no spike of this model", self.path.display()));
            spikes.push(parse(&line).ok_or_else(unknown)?);
        }
        spikes.sort_by_key(|spike| spike.sample);

        let probe = model.preprocessing.sorted_probe()?;
        let mut table = SpikeTable::default();
        for spike in spikes {
            let channel = model.templates.list[spike.template as usize].main_channel();
            let [x, y] = probe.positions()[channel];
            let time_s = spike.sample as f64 / model.preprocessing.sample_rate;
            table.times.push(spike.sample);
            table.templates.push(spike.template);
            table.amplitudes.push(live.template_amplitude(spike.template, spike.amplitude));
            table
                .positions
                .push([x, y + model.motion.displacement_um(probe.shanks()[channel], time_s, y)].map(|um| um as f32));
        }
        Ok(table)
    }

    /// Writes the folder, with `warnings` among its own. `info` describes the frames; their number need not be known.
    ///
    /// Fails if no frames were added, and on a full disk.
    pub fn finish(self, live: &Live, info: &SourceInfo, warnings: &[String]) -> Result<Sorted> {
        let span =
            self.span.clone().ok_or_else(|| Error::invalid("no frames arrived, so there is no result to write"))?;
        let mut model = live.model().clone();
        model.motion = live.motion()?;
        model.preprocessing.stimuli.clear();
        let spikes = self.spikes(live, &model)?;
        let matched = Matched { span: span.clone(), spikes, blanked: self.gaps, ..Matched::default() };
        let mut warnings: Vec<Warning> =
            self.origin.warnings.iter().chain(warnings).cloned().map(Warning::File).collect();
        let curated = measure_units(&model, &matched, &CurateOptions::default())?.report_to(&mut warnings);

        let mut info = info.clone();
        info.samples = info.samples.max(span.end);
        let timeline = self.origin.timeline_of(&info)?;
        // The stream only describes the frames. It would read those around the boundaries of files near its range.
        let mut source = Gone(info.clone());
        source.0.boundaries.clear();
        let options =
            StreamOptions { start_s: Some((span.end - 1) as f64 / info.sample_rate), ..StreamOptions::default() };
        let stream = Stream::new(&source, live.device(), 0, &options, &())?;
        let finished =
            Finished { stream: &stream, origin: &self.origin, model: &model, matched: &matched, curated: &curated };
        let staging = self.folder.staging_dir();
        warnings.extend(phy::write(&self.folder, &finished, None)?.into_iter().map(Warning::File));
        timeline.write(staging, curated.sorting.times())?;
        sort_model::write(staging, &model)?;
        let mut record = record::of(&finished, &settings_of(&model), &warnings);
        record.recording.boundaries.clone_from(&info.boundaries);
        record.noise = None;
        let path = staging.join("spikecube.json");
        fs::write(&path, record.to_json()).map_err(failed("write", &path))?;
        spikecube_report::Review::open(staging)?.write_report()?;
        drop(self.journal);
        warnings.extend(self.folder.commit()?.into_iter().map(Warning::File));
        Ok(Sorted::new(&stream, model, matched, curated, warnings))
    }
}

/// The settings that a model tells of, and the defaults for the rest.
fn settings_of(model: &SortModel) -> Settings {
    let [highpass_hz, lowpass_hz] = model.preprocessing.band_hz;
    let is_referenced = model.preprocessing.channels.iter().any(|channel| channel.referenced);
    Settings {
        highpass_hz,
        lowpass_hz,
        reference: if is_referenced { crate::Reference::Median } else { crate::Reference::None },
        match_threshold: model.matching.threshold,
        amplitude_spread: model.matching.amplitude_spread,
        match_rounds: model.matching.rounds,
        ..Settings::default()
    }
}
