//! Following the drift on another thread. What it finds in one period's frames takes effect at the end of the next, however
//! soon it is ready, so that timing changes no result.

use std::{
    collections::BTreeMap,
    sync::mpsc::{Receiver, Sender, channel},
    thread,
};

use spikecube_base::median;
use spikecube_core::{Buffer, Device};
use spikecube_model::{DisplacementBins, Motion, Preprocessing, Probe, ProbeMotion, SortModel};
use spikecube_ops::spatial::Row;
use spikecube_synapse::matching::{MatchOptions, TemplateSet, match_templates};

use super::{forward::Mixing, registration::Registration, search::Chosen, thread_pool};
use crate::{
    Error, MotionOptions, Polarity, Result,
    detect::neighbourhoods,
    motion::{Peak, PeakFinder},
    preprocess::{Mover, margin},
    stream::{Chunk, Frames},
};

/// How often the displacement is estimated; less often if the filter's margins would be over a quarter of that.
const PERIOD_MS: f64 = 250.0;
const PERIOD_MARGINS: usize = 8;
/// One thread finds the peaks of this many channels in well under a period.
const THREAD_CHANNELS: usize = 192;
/// A template keeps its bin until the displacement is this far outside it, since each change costs the matching time.
const BIN_SLACK_UM: f64 = 0.5;
/// Past this many times in the history, every other one goes.
const MOST_TIMES: usize = 4_096;

/// What one estimate of the displacement changes.
pub(super) struct Alignment {
    pub mixing: Mixing,
    /// `None` if they are those of the last.
    pub templates: Option<Chosen>,
    /// That of the median channel.
    pub displacement_um: f64,
    /// That of each shank that has moved, at one time.
    shanks: BTreeMap<u32, Motion>,
}

/// Makes alignments from peaks.
pub(super) struct Aligner {
    device: Device,
    whitening: Vec<Row>,
    probe: Probe,
    shanks: BTreeMap<u32, Registration>,
    motion: ProbeMotion,
    bins: DisplacementBins,
    main_channels: Vec<usize>,
    /// `[template, bin]`, and those of them that were chosen last.
    every_template: TemplateSet,
    /// What the sets will be matched with.
    matching: MatchOptions,
    indices: Vec<u32>,
}

impl Aligner {
    pub fn new(
        device: &Device,
        model: &SortModel,
        every_template: TemplateSet,
        matching: MatchOptions,
        options: &MotionOptions,
    ) -> Result<Self> {
        let probe = model.preprocessing.sorted_probe()?;
        let registration = |(shank, channels): (u32, Vec<usize>)| {
            let depths = || channels.iter().map(|&channel| probe.positions()[channel][1]);
            let extent_um = [depths().fold(f64::INFINITY, f64::min), depths().fold(f64::NEG_INFINITY, f64::max)];
            let reference = model.motion.reference.get(&shank);
            (shank, Registration::new(extent_um, model.motion.shanks.get(&shank), reference, options))
        };
        let mut motion = ProbeMotion::default();
        motion.uninterpolated.clone_from(&model.motion.uninterpolated);
        Ok(Self {
            shanks: probe.channels_by_shank().into_iter().map(registration).collect(),
            device: device.clone(),
            whitening: model.preprocessing.channels.iter().map(|channel| channel.whitening.clone()).collect(),
            bins: model.templates.bins,
            main_channels: model.templates.list.iter().map(|template| template.main_channel()).collect(),
            indices: Vec::new(),
            probe,
            motion,
            every_template,
            matching,
        })
    }

    fn add(&mut self, peaks: &[Peak]) {
        for (&shank, registration) in &mut self.shanks {
            let own = peaks.iter().filter(|peak| self.probe.shanks()[peak.channel] == shank);
            registration.add(&own.map(|peak| peak.depth_um.into()).collect::<Vec<_>>());
        }
    }

    /// A weighted sum of whitened channels, as one of the channels before the whitening.
    fn whitened(&self, sum: &[(usize, f64)]) -> Vec<(u32, f32)> {
        let mut weights = BTreeMap::<u32, f32>::new();
        for &(channel, outer) in sum {
            for &(source, inner) in &self.whitening[channel] {
                *weights.entry(source as u32).or_default() += (outer * inner) as f32;
            }
        }
        weights.into_iter().collect()
    }

    pub fn align(&mut self) -> Result<Alignment> {
        self.motion.shanks.clear();
        for (&shank, registration) in &self.shanks {
            self.motion.shanks.extend(registration.motion()?.map(|motion| (shank, motion)));
        }
        let mover = Mover::new(&self.probe, &self.motion)?;
        let displacement_um = mover.displacement_um(0.0);
        let index = |(template, &channel): (usize, &usize)| {
            let at = |offset_um: f64| {
                (template * self.bins.count + self.bins.of(displacement_um[channel] + offset_um)) as u32
            };
            let last = self.indices.get(template).filter(|last| (at(-BIN_SLACK_UM)..=at(BIN_SLACK_UM)).contains(last));
            last.copied().unwrap_or(at(0.0))
        };
        let indices: Vec<u32> = self.main_channels.iter().enumerate().map(index).collect();
        let set = (indices != self.indices).then(|| self.every_template.subset(&indices)).transpose()?;
        if let Some(set) = &set {
            // A set prepares itself at its first match, which a step should not wait for.
            let mut nothing = Buffer::<f32, 2>::empty(&self.device, [self.probe.channels(), 0])?;
            match_templates(&mut nothing, set, &self.matching)?;
        }
        self.indices.clone_from(&indices);
        let moved = mover.matrix(&Device::host(), &displacement_um)?;
        let mixing =
            |channel: usize| self.whitened(moved.as_ref().map_or(&[(channel, 1.0)], |moved| &moved.rows()[channel]));
        Ok(Alignment {
            mixing: (0..self.probe.channels()).map(mixing).collect(),
            templates: set.map(|set| Chosen { indices, set }),
            displacement_um: median(displacement_um).unwrap_or(0.0),
            shanks: self.motion.shanks.clone(),
        })
    }
}

/// A period's frames, and what was made of them. The memory goes back and forth.
struct Estimate {
    frames: Buffer<f32, 2>,
    alignment: Alignment,
}

/// Estimates from each period until the tracker is gone.
fn follow(
    preprocessing: &Preprocessing,
    mut aligner: Aligner,
    polarity: Polarity,
    periods: &Receiver<Buffer<f32, 2>>,
    estimates: &Sender<Result<Estimate>>,
) -> Result<()> {
    let host = Device::host();
    let pool = thread_pool(preprocessing.channels.len().div_ceil(THREAD_CHANNELS))?;
    let near = neighbourhoods(&host, preprocessing)?;
    let finder = PeakFinder::new(&host, preprocessing, &near, polarity)?;
    let margin = margin(preprocessing)?;
    for frames in periods {
        let own = margin..frames.shape()[0] - margin;
        let chunk = Chunk::new(Frames::F32(frames), own, margin as u64);
        let alignment = pool.install(|| {
            aligner.add(&finder.find(&chunk, false)?.0);
            aligner.align()
        })?;
        let Some(Frames::F32(frames)) = std::sync::Arc::into_inner(chunk.frames) else { break };
        // The tracker may be gone, and then so are the periods.
        let _ = estimates.send(Ok(Estimate { frames, alignment }));
    }
    Ok(())
}

struct Worker {
    periods: Sender<Buffer<f32, 2>>,
    estimates: Receiver<Result<Estimate>>,
    /// `[frame, stored column]`, of which `filled` values are in.
    frames: Buffer<f32, 2>,
    filled: usize,
    /// The middle of the period that it is working on, in frames.
    pending: Option<u64>,
}

/// The displacement of each shank that has moved, at one time.
struct Moment {
    time_s: f64,
    shanks: BTreeMap<u32, Motion>,
}

pub(super) struct Tracker {
    sample_rate: f64,
    /// `None` if no shank is followed.
    worker: Option<Worker>,
    /// One estimate in `stride`, after the place that it began at.
    initial: BTreeMap<u32, Motion>,
    history: Vec<Moment>,
    stride: u64,
    estimates: u64,
}

impl Tracker {
    /// From an aligner that has aligned once.
    pub fn start(preprocessing: &Preprocessing, aligner: Aligner, options: &MotionOptions) -> Result<Self> {
        let mut tracker = Self {
            sample_rate: preprocessing.sample_rate,
            worker: None,
            initial: aligner.motion.shanks.clone(),
            history: Vec::new(),
            stride: 1,
            estimates: 0,
        };
        if !aligner.shanks.values().any(Registration::is_followed) {
            return Ok(tracker);
        }
        let period = preprocessing.samples_in(PERIOD_MS).max(PERIOD_MARGINS * margin(preprocessing)?);
        let frames = Buffer::zeros(&Device::host(), [period, preprocessing.stored_channels])?;
        let mut preprocessing = preprocessing.clone();
        // Their times are those of the model's recording.
        preprocessing.stimuli.clear();
        let polarity = options.polarity;
        let (periods, taken) = channel();
        let (given, estimates) = channel();
        let work = move || {
            if let Err(error) = follow(&preprocessing, aligner, polarity, &taken, &given) {
                let _ = given.send(Err(error));
            }
        };
        thread::Builder::new()
            .spawn(work)
            .map_err(|cause| spikecube_model::Error::io("cannot start a thread", cause))?;
        tracker.worker = Some(Worker { periods, estimates, frames, filled: 0, pending: None });
        Ok(tracker)
    }

    /// Forgets the period that a gap has broken.
    pub fn restart(&mut self) {
        self.worker.iter_mut().for_each(|worker| worker.filled = 0);
    }

    /// Takes a step's frames, which end at the frame `end`. If they fill a period, it gives the alignment from the one before.
    pub fn add(&mut self, values: &[f32], end: u64) -> Result<Option<Alignment>> {
        let Some(worker) = &mut self.worker else { return Ok(None) };
        let room = &mut worker.frames.as_host_mut()?[worker.filled..];
        let taken = room.len().min(values.len());
        room[..taken].copy_from_slice(&values[..taken]);
        worker.filled = (worker.filled + taken) % worker.frames.len();
        if worker.filled > 0 {
            return Ok(None);
        }
        let shape = worker.frames.shape();
        let gone =
            |_| Error::from(spikecube_core::Error::Device("the thread that follows the drift has failed".into()));
        let (spare, finished) = match worker.pending.replace(end - shape[0] as u64 / 2) {
            Some(middle) => {
                let Estimate { frames, alignment } = worker.estimates.recv().map_err(gone)??;
                (frames, Some((middle, alignment)))
            }
            None => (Buffer::empty(&Device::host(), shape)?, None),
        };
        // If the thread is gone, the next period finds out why.
        let _ = worker.periods.send(std::mem::replace(&mut worker.frames, spare));
        let Some((middle, alignment)) = finished else { return Ok(None) };
        self.remember(Moment { time_s: middle as f64 / self.sample_rate, shanks: alignment.shanks.clone() });
        Ok(Some(alignment))
    }

    fn remember(&mut self, moment: Moment) {
        if self.estimates.is_multiple_of(self.stride) {
            self.history.push(moment);
        }
        self.estimates += 1;
        if self.history.len() > MOST_TIMES {
            self.history = std::mem::take(&mut self.history).into_iter().step_by(2).collect();
            self.stride *= 2;
        }
    }

    /// What was followed, with the reference of the model's motion.
    pub fn motion(&self, of_model: &ProbeMotion) -> Result<ProbeMotion> {
        let mut motion = of_model.clone();
        motion.recording = None;
        motion.shanks = self.initial.clone();
        let moved: BTreeMap<&u32, &Motion> = self.history.iter().flat_map(|moment| &moment.shanks).collect();
        for (&shank, any) in moved {
            let depths_um = any.depths_um();
            let still = vec![0.0; depths_um.len()];
            let rows =
                self.history.iter().map(|moment| moment.shanks.get(&shank).map_or(&still[..], Motion::displacement_um));
            let times_s = self.history.iter().map(|moment| moment.time_s).collect();
            motion.shanks.insert(shank, Motion::new(times_s, depths_um.to_vec(), rows.flatten().copied().collect())?);
        }
        Ok(motion)
    }
}
