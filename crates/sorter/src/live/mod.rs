//! Finding a model's spikes in frames as they arrive.
//!
//! A [`Live`] works on a fixed grid of steps, so the blocks that it is pushed change no result. Each step adds a
//! millisecond or a few to a short window of whitened traces, matches the model's templates in it, and reports and
//! subtracts the spikes whose peaks are a look-ahead behind the newest frame.
//!
//! ```no_run
//! use spikecube_core::{Device, DeviceSpec};
//! use spikecube_sorter::live::{Live, LiveOptions};
//!
//! # fn blocks() -> Vec<Vec<i16>> { Vec::new() }
//! let model = spikecube_io::sort_model::read("sorted")?;
//! let mut live = Live::new(&Device::open(DeviceSpec::Auto)?, &model, &LiveOptions::default())?;
//! for frames in blocks() {
//!     for spike in live.push(&frames)? {
//!         println!("unit {} at sample {}", spike.unit, spike.sample);
//!     }
//! }
//! let last = live.flush()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod blanking;
mod drift;
mod filter;
mod forward;
mod lanes;
mod noise;
mod registration;
mod residual;
mod search;
mod threshold;

use rayon::{ThreadPool, ThreadPoolBuilder};
use spikecube_core::{Device, DeviceSpec};
use spikecube_model::{ProbeMotion, Sample, SampleType, SortModel};

use self::{
    drift::{Aligner, Tracker},
    forward::Forward,
    noise::Noise,
    residual::Residual,
    search::Search,
};
pub use crate::output::live::LiveFolder;
use crate::{Error, MotionOptions, Result};

/// The default steps. A step costs nearly the same however short it is, and must end before the next is due.
const CUDA_STEP_MS: f64 = 2.0;
const HOST_STEP_MS: f64 = 5.0;
const OTHER_STEP_MS: f64 = 10.0;
const STEPS_MS: [f64; 2] = [0.5, 100.0];
const LOOK_AHEADS_MS: [f64; 2] = [1.0, 20.0];
/// A step is too little work to share among more threads.
const MOST_THREADS: usize = 4;
/// Sample numbers stay exact as floats, and in signed sums.
const LAST_SAMPLE: u64 = 1 << 53;
/// The stored value of a `uint16` that stands for 0.
const U16_ZERO: f32 = 32_768.0;

/// How a [`Live`] trades delay against work and accuracy.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct LiveOptions {
    /// How often spikes are looked for, from 0.5 to 100 ms. By default 2 on `cuda`, 5 on the host, and 10 elsewhere.
    pub step_ms: Option<f64>,
    /// How much must follow a spike's peak before it is reported, from 1 to 20 ms. By default 2: the rest of a usual template.
    pub look_ahead_ms: f64,
    /// Rounds of fitting and subtracting in each step. By default the model's.
    pub rounds: Option<usize>,
    /// How drift is followed. Without `correct_motion`, the tissue is taken to stay where the model last saw it.
    pub motion: MotionOptions,
}

impl Default for LiveOptions {
    fn default() -> Self {
        Self { step_ms: None, look_ahead_ms: 2.0, rounds: None, motion: MotionOptions::default() }
    }
}

/// One spike of one of the model's units.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct LiveSpike {
    /// The frame of its peak.
    pub sample: u64,
    /// Its unit's id in the model.
    pub unit: u32,
    /// Its size, as a multiple of its unit's busiest template.
    pub amplitude: f32,
    /// The index in the model of the template that it matched.
    pub template: u32,
}

/// What a [`Live`] has seen so far, and how the recording looks now.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct LiveStatus {
    /// The frames that were pushed.
    pub frames: u64,
    /// The spikes that were reported.
    pub spikes: u64,
    /// The gaps between the frames.
    pub gaps: u64,
    /// The frames that they lack.
    pub missing_frames: u64,
    /// The frames that were blanked, since most channels were stuck or held an artefact.
    pub blanked_frames: u64,
    /// The events too large for any unit, which were left out.
    pub transients: u64,
    /// The stored columns that are flat or wild now. The channels around each stand in for it.
    pub faulty_columns: Vec<usize>,
    /// The median channel's noise, as a multiple of the model's. Interpolating against drift lowers it a little.
    pub noise: f32,
    /// The median channel's displacement from the model's reference.
    pub displacement_um: f64,
}

/// A model on a device, which is pushed consecutive frames and returns their spikes. Its memory does not grow.
pub struct Live<'a> {
    /// Its own threads, so that no other work in the process queues ahead of a step.
    pool: ThreadPool,
    model: &'a SortModel,
    step: usize,
    look_ahead: usize,
    /// `[frame, stored column]`: less than one step.
    waiting: Vec<f32>,
    /// The first frame since the last gap, and the next one to be pushed.
    first: u64,
    next: u64,
    forward: Forward,
    residual: Residual,
    noise: Noise,
    search: Search<'a>,
    tracker: Tracker,
    status: LiveStatus,
}

fn within(name: &str, ms: f64, [least, most]: [f64; 2]) -> Result<f64> {
    match (least..=most).contains(&ms) {
        true => Ok(ms),
        false => Err(Error::invalid(format!("the {name} is {ms} ms: use {least} to {most}"))),
    }
}

fn thread_pool(threads: usize) -> Result<ThreadPool> {
    let failed = |cause| spikecube_model::Error::io("cannot start a thread", std::io::Error::other(cause));
    Ok(ThreadPoolBuilder::new().num_threads(threads).build().map_err(failed)?)
}

impl<'a> Live<'a> {
    /// Prepares the model and compiles its kernels, so that the first frames are no slower than the rest.
    ///
    /// Fails on an option out of range, and on a model whose parts disagree or that has no unit.
    pub fn new(device: &Device, model: &'a SortModel, options: &LiveOptions) -> Result<Self> {
        model.check()?;
        options.motion.check()?;
        if model.templates.list.iter().all(|template| template.unit.is_none()) {
            return Err(Error::invalid("the model has no units to look for: sort a stretch that has spikes"));
        }
        let preprocessing = &model.preprocessing;
        let step_ms = options.step_ms.unwrap_or(match device.spec() {
            Some(DeviceSpec::Cuda(_)) => CUDA_STEP_MS,
            Some(DeviceSpec::Host) => HOST_STEP_MS,
            _ => OTHER_STEP_MS,
        });
        let step = preprocessing.samples_in(within("step", step_ms, STEPS_MS)?).max(1);
        let look_ahead = preprocessing.samples_in(within("look-ahead", options.look_ahead_ms, LOOK_AHEADS_MS)?);

        let (mut search, every_template) = Search::new(device, model, options.rounds)?;
        let mut aligner = Aligner::new(device, model, every_template, search.options().clone(), &options.motion)?;
        let alignment = aligner.align()?;
        let forward = Forward::new(preprocessing, step, alignment.mixing)?;
        search.choose(alignment.templates);
        let residual = Residual::new(preprocessing, step, look_ahead)?;
        search.warm_up(&residual)?;
        let threads = if device.is_host() { rayon::current_num_threads().min(MOST_THREADS) } else { 1 };
        let mut live = Self {
            pool: thread_pool(threads)?,
            model,
            step,
            look_ahead,
            waiting: Vec::with_capacity(step * preprocessing.stored_channels),
            first: 0,
            next: 0,
            forward,
            residual,
            noise: Noise::new(preprocessing)?,
            search,
            tracker: Tracker::start(preprocessing, aligner, &options.motion)?,
            status: LiveStatus { displacement_um: alignment.displacement_um, ..LiveStatus::default() },
        };
        live.restart(0)?;
        Ok(live)
    }

    /// Takes the next frames, `[frame, stored column]`, as the model's recording stored them, and gives the spikes that
    /// they complete. A spike is given once. It may lie before one that was given a step earlier.
    ///
    /// Fails, and takes none, unless they are whole frames whose sorted channels are finite. Fails if the device does.
    pub fn push<T: Sample>(&mut self, frames: &[T]) -> Result<Vec<LiveSpike>> {
        self.push_bytes(self.next, bytemuck::cast_slice(frames), T::TYPE)
    }

    /// [`Live::push`] for little-endian bytes at any alignment, whose first frame is number `first`.
    ///
    /// Frames that are missing before it are a gap, at which it [flushes](Live::flush). Fails too on a `first` before
    /// [the next sample](Live::next_sample).
    pub fn push_bytes(&mut self, first: u64, mut bytes: &[u8], sample_type: SampleType) -> Result<Vec<LiveSpike>> {
        self.check(first, bytes, sample_type)?;
        let mut spikes = Vec::new();
        if first > self.next {
            if self.status.frames > 0 {
                self.status.gaps += 1;
                self.status.missing_frames += first - self.next;
            }
            spikes = self.flush()?;
            self.restart(first)?;
        }
        while !bytes.is_empty() {
            let (head, rest) = bytes.split_at(bytes.len().min(self.room() * sample_type.bytes()));
            self.take(head, sample_type)?;
            bytes = rest;
            if self.room() == 0 {
                self.follow_drift()?;
                self.advance(&mut spikes)?;
            }
        }
        Ok(spikes)
    }

    /// Gives the spikes that are still held back, as at the end of a recording. Frames pushed later begin afresh.
    pub fn flush(&mut self) -> Result<Vec<LiveSpike>> {
        let mut spikes = Vec::new();
        while self.first < self.next && self.residual.frame(self.residual.horizon()) < self.next as i64 {
            self.advance(&mut spikes)?;
        }
        self.restart(self.next)?;
        Ok(spikes)
    }

    /// The number of the next frame to be pushed; at first 0.
    pub fn next_sample(&self) -> u64 {
        self.next
    }

    /// The frames in a step.
    pub fn step(&self) -> usize {
        self.step
    }

    /// The frames that must follow a peak before the step that reports it, with those that align the channels in time.
    pub fn look_ahead(&self) -> usize {
        self.look_ahead + self.forward.lag()
    }

    /// What it has seen so far.
    pub fn status(&self) -> LiveStatus {
        let Self { model, forward, noise, search, status, .. } = self;
        LiveStatus {
            blanked_frames: forward.blanked_frames(),
            transients: search.transients,
            faulty_columns: forward.faulty().map(|channel| model.preprocessing.channels[channel].column).collect(),
            noise: noise.typical(),
            ..status.clone()
        }
    }

    pub(crate) fn model(&self) -> &SortModel {
        self.model
    }

    pub(crate) fn device(&self) -> &Device {
        &self.search.device
    }

    /// The amplitude of a spike as a multiple of the template that it matched.
    pub(crate) fn template_amplitude(&self, template: u32, amplitude: f32) -> f32 {
        amplitude / self.search.scales[template as usize]
    }

    /// The motion that it has followed, from the model's reference, at up to 4,096 times.
    pub fn motion(&self) -> Result<ProbeMotion> {
        self.tracker.motion(&self.model.motion)
    }

    fn columns(&self) -> usize {
        self.model.preprocessing.stored_channels
    }

    /// The values that would complete the step.
    fn room(&self) -> usize {
        self.step * self.columns() - self.waiting.len()
    }

    fn check(&self, first: u64, bytes: &[u8], sample_type: SampleType) -> Result<()> {
        if !(self.next..LAST_SAMPLE).contains(&first) {
            return Err(Error::invalid(format!(
                "frames from sample {first} cannot follow those up to {}: sample numbers must rise, and stay under 2^53",
                self.next
            )));
        }
        let columns = self.columns();
        if !bytes.len().is_multiple_of(columns * sample_type.bytes()) {
            return Err(Error::invalid(format!(
                "{} bytes are not whole frames of {columns} columns of {sample_type}: give every column that the model's \
                 recording stored, sync included",
                bytes.len()
            )));
        }
        if sample_type != SampleType::F32 {
            return Ok(());
        }
        for (frame, sample) in bytes.as_chunks().0.chunks(columns).zip(first..) {
            for column in self.model.preprocessing.channels.iter().map(|channel| channel.column) {
                let value = f32::from_le_bytes(frame[column]);
                if !value.is_finite() {
                    return Err(Error::invalid(format!(
                        "channel {column} is {value} at sample {sample}: replace such values, or skip their frames"
                    )));
                }
            }
        }
        Ok(())
    }

    /// Adds whole frames, for which the step has room.
    fn take(&mut self, bytes: &[u8], sample_type: SampleType) -> Result<()> {
        let waiting = &mut self.waiting;
        let pairs = bytes.as_chunks().0.iter().copied();
        let words = bytes.as_chunks().0.iter().copied();
        match sample_type {
            SampleType::I16 => waiting.extend(pairs.map(|pair| f32::from(i16::from_le_bytes(pair)))),
            SampleType::U16 => waiting.extend(pairs.map(|pair| f32::from(u16::from_le_bytes(pair)) - U16_ZERO)),
            SampleType::I32 => waiting.extend(words.map(|word| i32::from_le_bytes(word) as f32)),
            SampleType::F32 => waiting.extend(words.map(f32::from_le_bytes)),
            other => return Err(Error::invalid(format!("samples of type {other} cannot be sorted"))),
        }
        let frames = (bytes.len() / sample_type.bytes() / self.columns()) as u64;
        self.next += frames;
        self.status.frames += frames;
        Ok(())
    }

    fn follow_drift(&mut self) -> Result<()> {
        if let Some(alignment) = self.tracker.add(&self.waiting, self.next)? {
            self.forward.mixing = alignment.mixing;
            self.search.choose(alignment.templates);
            self.status.displacement_um = alignment.displacement_um;
        }
        Ok(())
    }

    /// One step. What the waiting frames lack of one is silence.
    fn advance(&mut self, spikes: &mut Vec<LiveSpike>) -> Result<()> {
        self.noise.add(self.residual.values(), self.step, &self.pool)?;
        let forward = self.forward.apply(&self.waiting, &self.pool)?;
        self.residual.advance(forward);
        self.waiting.clear();
        let blanking = &mut self.forward.blanking;
        blanking.forget_before(self.residual.frame(0));
        let span = self.first..self.next;
        let found = self.search.step(&mut self.residual, self.noise.variances(), blanking, span, &self.pool)?;
        self.status.spikes += found.len() as u64;
        spikes.extend(found);
        Ok(())
    }

    /// Begins a stretch. What is known of the drift and the noise is kept.
    fn restart(&mut self, first: u64) -> Result<()> {
        self.first = first;
        self.next = first;
        self.forward.restart(first as i64)?;
        self.residual.restart(first as i64 - self.forward.lag() as i64);
        self.search.restart();
        self.tracker.restart();
        Ok(())
    }
}
