//! What every stage of one sort shares: the source, the device, the settings and the observer.

use std::{
    ops::Range,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
    time::Instant,
};

use bytemuck::pod_collect_to_vec;
use spikecube_core::Device;
use spikecube_model::{SampleType, Source};
use spikecube_synapse::Window;

use crate::{Error, Options, Result, Settings};

/// The limits of a sort.
const MOST_CHANNELS: usize = 8_192;
const MOST_DAYS: f64 = 60.0;
const RATES_HZ: Range<f64> = 5_000.0..150_001.0;

/// Follows a sort, and can stop it. It is called only on the thread that started the sort.
pub trait Observer {
    /// `done` of the `total` steps of `stage` are finished.
    fn progress(&self, _stage: &str, _done: usize, _total: usize) {}

    /// Asked at every step; `true` ends the sort with [`Error::Interrupted`].
    fn should_stop(&self) -> bool {
        false
    }
}

/// No progress, and no stopping.
impl Observer for () {}

/// The most memory that a sort was seen to hold, sampled at every step.
#[derive(Default)]
pub(crate) struct Peaks {
    pub host: AtomicU64,
    pub device: AtomicU64,
}

/// What the worker threads may see of a sort.
pub(crate) struct Run<'a> {
    pub source: &'a dyn Source,
    pub device: &'a Device,
    pub settings: &'a Settings,
    /// The frames to sort.
    pub range: Range<u64>,
    pub rate: f64,
    pub window: Window,
    pub peaks: Peaks,
    warnings: Mutex<Vec<String>>,
}

impl<'a> Run<'a> {
    pub fn new(source: &'a dyn Source, device: &'a Device, options: &'a Options) -> Result<Self> {
        let (info, settings) = (source.info(), &options.settings);
        source.check_sortable()?;
        info.check()?;
        settings.check()?;
        let (rate, channels, length) = (info.sample_rate, info.channels.len(), info.seconds());
        let refuse = |message: String| Err(Error::invalid(message));
        if !(1..=MOST_CHANNELS).contains(&channels) {
            return refuse(format!("the recording has {channels} neural channels: a sort takes 1 to {MOST_CHANNELS}"));
        }
        if !RATES_HZ.contains(&rate) {
            return refuse(format!("the sample rate is {rate} Hz: spikes are sorted at 5000 to 150000 Hz"));
        }
        if settings.highpass_hz >= 0.4 * rate {
            return refuse(format!(
                "highpass_hz is {}: at {rate} Hz use less than {}",
                settings.highpass_hz,
                0.4 * rate
            ));
        }
        let (start, end) = (options.start_s.unwrap_or(0.0), options.end_s.unwrap_or(length));
        let frame = |seconds: f64| ((seconds * rate).round() as u64).min(info.samples);
        let range = frame(start)..options.end_s.map_or(info.samples, frame);
        if info.samples == 0 {
            return refuse("the recording has no samples".into());
        }
        if start.is_nan() || start < 0.0 || range.is_empty() {
            return refuse(format!(
                "there is nothing to sort from {start} s to {end} s: start before the end, within 0 to {length} s"
            ));
        }
        let days = (range.end - range.start) as f64 / rate / 86_400.0;
        if days > MOST_DAYS {
            return refuse(format!(
                "{days:.1} days are too long for one sort: give a start and end at most {MOST_DAYS} days apart"
            ));
        }
        let samples = |ms: f64| ((ms * rate / 1e3).round() as usize).max(1);
        let (before, after) = (samples(settings.before_ms), samples(settings.after_ms));
        if !(settings.components..=512).contains(&(before + after)) {
            return refuse(format!(
                "before_ms and after_ms make a window of {} samples at {rate} Hz: it must have {} to 512",
                before + after,
                settings.components
            ));
        }
        let window = Window::new(before, after)?;
        let run =
            Self { source, device, settings, range, rate, window, peaks: Peaks::default(), warnings: Mutex::default() };
        if end > length + 1.0 / rate {
            run.warn(format!("the end, {end} s, is past the recording's, {length:.3} s: it was sorted to its end"));
        }
        Ok(run)
    }

    /// The nearest number of samples to a time.
    pub fn samples(&self, ms: f64) -> usize {
        (ms * self.rate / 1e3).round() as usize
    }

    /// The length of what is sorted.
    pub fn seconds(&self) -> f64 {
        (self.range.end - self.range.start) as f64 / self.rate
    }

    /// A few frames as they are stored, `[frame, column]`, on the host.
    pub fn values(&self, frames: Range<u64>) -> Result<Vec<f32>> {
        let info = self.source.info();
        let mut bytes = vec![0; (frames.end - frames.start) as usize * info.frame_bytes()];
        self.source.read(frames.start, &mut bytes)?;
        Ok(match info.sample_type {
            SampleType::I16 => pod_collect_to_vec::<u8, i16>(&bytes).into_iter().map(f32::from).collect(),
            SampleType::U16 => pod_collect_to_vec::<u8, u16>(&bytes).into_iter().map(f32::from).collect(),
            SampleType::I32 => pod_collect_to_vec::<u8, i32>(&bytes).into_iter().map(|value| value as f32).collect(),
            _ => pod_collect_to_vec(&bytes),
        })
    }

    pub fn warn(&self, warning: String) {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).push(warning);
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn note_memory(&self) {
        let host = memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem as u64);
        self.peaks.host.fetch_max(host, Ordering::Relaxed);
        self.peaks.device.fetch_max(self.device.reserved_bytes().unwrap_or(0), Ordering::Relaxed);
    }
}

/// The calling thread's side of a sort: it times the stages, spreads their chunks over threads, and reports.
pub(crate) struct Driver<'a> {
    run: &'a Run<'a>,
    observer: &'a dyn Observer,
    workers: usize,
    stage: &'static str,
    since: Instant,
    seconds: Vec<(String, f64)>,
}

impl<'a> Driver<'a> {
    pub fn new(run: &'a Run<'a>, observer: &'a dyn Observer, workers: usize) -> Self {
        Self { run, observer, workers, stage: "start", since: Instant::now(), seconds: Vec::new() }
    }

    /// Ends the stage under way and starts another. A stage that recurs is timed as one.
    pub fn begin(&mut self, stage: &'static str) -> Result<()> {
        self.seconds();
        self.stage = stage;
        self.step(0, 1)
    }

    /// The time of each stage so far.
    pub fn seconds(&mut self) -> Vec<(String, f64)> {
        let spent = std::mem::replace(&mut self.since, Instant::now()).elapsed().as_secs_f64();
        match self.seconds.iter_mut().find(|entry| entry.0 == self.stage) {
            Some(entry) => entry.1 += spent,
            None => self.seconds.push((self.stage.to_owned(), spent)),
        }
        self.run.note_memory();
        self.seconds.clone()
    }

    fn step(&self, done: usize, total: usize) -> Result<()> {
        self.observer.progress(self.stage, done, total);
        if self.observer.should_stop() { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Runs `work` on every chunk, several at a time, and hands the results to `take` in order.
    ///
    /// While one worker reads the file or waits for a download, the others keep the device's queue full. Only `take`
    /// sees more than one chunk, so the number of workers cannot change a result.
    pub fn stream<T: Send>(
        &self,
        chunks: &[u64],
        work: impl Fn(u64) -> Result<T> + Sync,
        mut take: impl FnMut(u64, T) -> Result<()>,
    ) -> Result<()> {
        let (workers, work) = (self.workers.min(chunks.len()), &work);
        thread::scope(|scope| {
            let start = |worker: usize| {
                let (sender, receiver) = mpsc::sync_channel(0);
                scope.spawn(move || {
                    chunks.iter().skip(worker).step_by(workers).try_for_each(|&chunk| sender.send(work(chunk)).ok())
                });
                receiver
            };
            let results: Vec<_> = (0..workers).map(start).collect();
            for ((done, &chunk), results) in chunks.iter().enumerate().zip(results.iter().cycle()) {
                // A worker that is gone has panicked, which the scope passes on.
                take(chunk, results.recv().map_err(|_| Error::Interrupted)??)?;
                if done % 32 == 31 || done + 1 == workers {
                    self.run.note_memory();
                }
                self.step(done + 1, chunks.len())?;
            }
            Ok(())
        })
    }
}
