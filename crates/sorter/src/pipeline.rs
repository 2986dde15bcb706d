//! The stages of a sort, in order.

use std::{fs::File, io::Write, sync::atomic::Ordering};

use spikecube_io::OutputFolder;
use spikecube_model::{Probe, Sorting};

use crate::{
    Error, Observer, Origin, Result, Sorted,
    assign::{Assigned, assign},
    budget::{self, Allowance},
    calibrate::{Calibration, calibrate},
    checkpoint::Checkpoints,
    chunks::{Chunks, Reader},
    clean,
    error::failed,
    export::{Destination, write_phy, write_summary},
    finish::{Finished, finish},
    learn::{MOST_ON_A_CHANNEL, learn, unit::Shape},
    prepare::Prepared,
    run::{Driver, Run},
    seams,
    track::{shanks, track},
};

/// Without a probe, this many channels are taken for one bundle of wires.
const MOST_UNPLACED: usize = 8;
/// More spikes a second than this, for each channel, are not from neurons.
const MOST_SPIKES_HZ: f64 = 300.0;

/// A sort that was checked, and has touched no file yet.
pub(crate) struct Pipeline<'a> {
    run: &'a Run<'a>,
    probe: Probe,
    chunks: Chunks,
    allowance: Allowance,
}

fn probe_of(run: &Run) -> Result<Probe> {
    let (info, channels) = (run.source.info(), run.source.info().channels.len());
    if let Some(probe) = &info.probe {
        return Ok(probe.clone());
    }
    if channels > MOST_UNPLACED {
        return Err(Error::invalid(format!(
            "the recording does not say where its {channels} channels are: give a probe file (up to {MOST_UNPLACED} sort without one)"
        )));
    }
    if channels > 1 {
        run.warn(format!("no probe was given: the {channels} channels were taken for one bundle, 20 µm apart"));
    }
    Ok(Probe::new((0..channels).map(|channel| [(channel % 2) as f64 * 20.0, (channel / 2) as f64 * 20.0]).collect())?)
}

impl<'a> Pipeline<'a> {
    pub fn new(run: &'a Run<'a>, memory_budget: Option<u64>) -> Result<Self> {
        let probe = probe_of(run)?;
        let chunks = Chunks::new(run, &seams::stretches(run)?, run.settings.chunk_s, clean::margin(run)?);
        Ok(Self { allowance: budget::plan(run, &chunks, memory_budget)?, run, probe, chunks })
    }

    /// The first stage alone.
    pub fn calibrate<'b>(&self, observer: &'b dyn Observer) -> Result<(Calibration, Driver<'b>)>
    where
        'a: 'b,
    {
        let mut driver = Driver::new(self.run, observer, self.allowance.workers);
        driver.begin("calibration")?;
        Ok((calibrate(self.run, self.probe.clone(), &self.chunks, self.allowance.kept_chunks, &driver)?, driver))
    }

    /// Sorts, and with an output folder also resumes from it and stages the result in it.
    pub fn sort(&self, output: Option<(&OutputFolder, &Origin)>, observer: &dyn Observer) -> Result<Sorted> {
        let (run, chunks) = (self.run, &self.chunks);
        let open = |(folder, origin): (&OutputFolder, &Origin)| {
            // The host's name counts its threads, which change no result.
            let device = (!run.device.is_host()).then_some(run.device);
            let inputs = (env!("CARGO_PKG_VERSION"), device, run.settings, &run.range, run.source.info());
            Checkpoints::open(
                folder.work_dir(),
                origin.fingerprint.as_ref().map(|files| format!("{files}\n{inputs:?}")).as_deref(),
            )
        };
        let checkpoints = output.map(open).transpose()?;
        let saved = checkpoints.as_ref();
        let (calibration, mut driver) = self.calibrate(observer)?;

        // The sample is read most often, so it has the first claim on the device's memory.
        let sample = chunks.spread((run.settings.fit_s / run.settings.chunk_s).ceil() as u64);
        let others = (0..chunks.count()).filter(|chunk| sample.binary_search(chunk).is_err());
        let reader =
            Reader::new(run, chunks.clone(), sample.iter().copied().chain(others).take(self.allowance.kept_chunks));
        driver.begin("motion")?;
        let (motions, untracked) = Checkpoints::resume(saved, || track(run, &calibration, &reader, &driver))?;
        untracked.into_iter().for_each(|reason| run.warn(reason));
        let prepared = Prepared::new(run, &calibration, &reader, &motions)?;
        let shapes = Checkpoints::resume(saved, || learn(&prepared, &sample, &mut driver))?;

        driver.begin("matching")?;
        let features = saved.map(|saved| saved.path("features.f32"));
        let assigned = Checkpoints::resume(saved, || match &features {
            None => assign(&prepared, &shapes, &driver, |_| Ok(())),
            Some(path) => {
                let mut file = File::create(path).map_err(failed("write", path))?;
                assign(&prepared, &shapes, &driver, |bytes| file.write_all(bytes).map_err(failed("write", path)))
            }
        })?;
        driver.begin("merging")?;
        let finished = finish(&shapes, &assigned, &prepared)?;
        explain(&prepared, &shapes, &assigned, &finished)?;
        let (times, units) = finished.kept().map(|spike| (assigned.times[spike], finished.spike_units[spike])).unzip();
        let mut sorted = Sorted {
            sorting: Sorting::new(run.rate, times, units)?,
            amplitudes: finished
                .kept()
                .map(|spike| assigned.amplitudes[spike] * finished.scales[assigned.units[spike] as usize])
                .collect(),
            units: finished.units.clone(),
            blanked: assigned.blanked.clone(),
            warnings: run.warnings(),
            seconds: Vec::new(),
            peak_host_bytes: 0,
            peak_device_bytes: None,
        };
        let measure = |sorted: &mut Sorted, driver: &mut Driver| {
            sorted.seconds = driver.seconds();
            sorted.peak_host_bytes = run.peaks.host.load(Ordering::Relaxed);
            sorted.peak_device_bytes = (!run.device.is_host()).then(|| run.peaks.device.load(Ordering::Relaxed));
        };
        if let Some(((folder, origin), features)) = output.zip(features.as_deref()) {
            driver.begin("writing")?;
            let to = Destination { origin, staging: folder.staging_dir(), last: folder.path(), features };
            let warnings = write_phy(&to, &prepared, &shapes, &assigned, &finished, &sorted)?;
            sorted.warnings.extend(warnings);
            measure(&mut sorted, &mut driver);
            write_summary(&to, &prepared, &motions, &sorted)?;
            // The report reads every spike back, into the room that these leave.
            drop((assigned, finished));
            driver.begin("report")?;
            spikecube_report::write(folder.staging_dir())?;
        }
        measure(&mut sorted, &mut driver);
        Ok(sorted)
    }
}

/// Warns of what is odd about a result, with the likely causes.
fn explain(prepared: &Prepared, shapes: &[Shape], assigned: &Assigned, finished: &Finished) -> Result<()> {
    let (run, whole) = (prepared.run, &prepared.calibration.whole_probe);
    if let [first, ..] = &assigned.blanked[..] {
        let seconds = assigned.blanked.iter().map(|stretch| stretch.end - stretch.start).sum::<u64>() as f64 / run.rate;
        run.warn(format!(
            "most channels are saturated, silent or shaken by an artefact for {seconds:.3} s, first at {:.3} s: \
             those stretches, {} in all, were blanked",
            first.start as f64 / run.rate,
            assigned.blanked.len()
        ));
    }
    let stored = |shape: &Shape| run.source.info().channels[prepared.calibration.good[shape.channel as usize]];
    if let [[frame, unit], ..] = assigned.transients[..] {
        run.warn(format!(
            "there are events too large for any unit, {} in all, first at {:.3} s near channel {}: they may be artefacts or \
             a rare neuron, and were left out with the spikes that overlap them",
            assigned.transients.len(),
            frame as f64 / run.rate,
            stored(&shapes[unit as usize])
        ));
    }
    let rate = assigned.times.len() as f64 / run.seconds() / prepared.probe().channels() as f64;
    if rate > MOST_SPIKES_HZ {
        run.warn(format!("{rate:.0} spikes a second for each channel is implausible: look for interference"));
    }
    // The last round of learning may take a full channel a little under the limit.
    if let Some(own) = shapes.chunk_by(|a, b| a.channel == b.channel).find(|own| own.len() >= MOST_ON_A_CHANNEL * 3 / 4)
    {
        run.warn(format!(
            "channel {} has {} kinds of spike, which is implausible, and at most {MOST_ON_A_CHANNEL} are kept: look for \
             interference, or a recording that repeats itself",
            stored(&own[0]),
            own.len()
        ));
    }
    if finished.units.is_empty() {
        run.warn(
            "no units were found: the recording may be too short or hold only noise, the probe may be outside the \
             tissue, or the channel count, sample type, rate or probe file may be wrong"
                .into(),
        );
        return Ok(());
    }
    for (shank, _) in shanks(whole)? {
        if finished.units.iter().all(|unit| whole.shanks()[unit.channel] != shank) {
            run.warn(format!("no units were found on shank {shank}: it may be broken or outside the tissue"));
        }
    }
    Ok(())
}
