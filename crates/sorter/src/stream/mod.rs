//! Passing over a recording in chunks with margins, on several threads and within a memory budget.
//!
//! ```
//! use spikecube_core::Device;
//! use spikecube_model::MemorySource;
//! use spikecube_sorter::stream::{Stream, StreamOptions};
//!
//! let values = vec![0i16; 4 * 75_000];
//! let source = MemorySource::new(30_000.0, 4, &values)?;
//! let device = Device::host();
//! let stream = Stream::new(&source, &device, 100, &StreamOptions::default(), &())?;
//!
//! let mut lengths = Vec::new();
//! stream.run(&stream.chunks().all(), |chunk| Ok(chunk.own.len()), |len| Ok(lengths.push(len)))?;
//! assert_eq!(lengths, [30_000, 30_000, 15_000]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod boundaries;
mod budget;
mod chunks;
mod progress;
mod reader;
mod shelf;
mod source;
mod whitened;

use std::{
    ops::Range,
    rc::Rc,
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
};

pub use budget::MemoryPlan;
pub use chunks::Chunks;
pub(crate) use chunks::GRAIN;
use progress::Progress;
pub use progress::{Observer, Usage};
pub use reader::{Chunk, Frames, Reader};
pub(crate) use reader::{Place, middle_s};
pub(crate) use source::{check_source, stored_values};
use spikecube_core::Device;
use spikecube_model::{Source, SourceInfo, Warning};
pub(crate) use whitened::Afterwards;
use whitened::KeptTraces;

use crate::{Error, Result, Settings};

/// Memory is sampled after this many chunks.
const CHUNKS_BETWEEN_SAMPLES: usize = 32;

/// What to stream, and with how much memory.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct StreamOptions {
    /// See [`Settings::chunk_s`].
    pub chunk_s: f64,
    /// Where to start, in seconds; by default at the start.
    pub start_s: Option<f64>,
    /// Where to end; by default at the end.
    pub end_s: Option<f64>,
    /// The most bytes of the device's memory to use. It changes no result.
    pub memory_budget: Option<u64>,
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self { chunk_s: Settings::default().chunk_s, start_s: None, end_s: None, memory_budget: None }
    }
}

/// A recording cut into chunks, with the threads that work on them and the clock that times each stage.
pub struct Stream<'a> {
    reader: Reader<'a>,
    plan: MemoryPlan,
    progress: Rc<Progress<'a>>,
    warnings: Vec<Warning>,
    traces: KeptTraces,
}

impl<'a> Stream<'a> {
    /// Every chunk gets at least `margin` samples on each side. The device's memory is first taken here.
    ///
    /// Fails on a range or a budget that cannot work, past 8,192 channels or 60 days, and outside 5 to 150 kHz.
    pub fn new(
        source: &'a dyn Source,
        device: &'a Device,
        margin: usize,
        options: &StreamOptions,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        check_source(source)?;
        Settings { chunk_s: options.chunk_s, ..Settings::default() }.check()?;
        let info = source.info();
        let range = source::frames_between(info, options.start_s, options.end_s)?;
        let past_the_end = options.end_s.filter(|&end_s| end_s > info.seconds() + 1.0 / info.sample_rate);
        let stretches = boundaries::unbroken_stretches(source, &range)?;
        let chunks = Chunks::new(range, &stretches, (options.chunk_s * info.sample_rate) as u64, margin);
        Ok(Self {
            plan: MemoryPlan::new(info, device, &chunks, options.memory_budget)?,
            reader: Reader::new(source, device, chunks),
            progress: Rc::new(Progress::new(device, observer)),
            warnings: Vec::from_iter(
                past_the_end.map(|end_s| Warning::EndPastRecording { end_s, length_s: info.seconds() }),
            ),
            traces: KeptTraces::default(),
        })
    }

    /// The same frames in shorter chunks, on the same clock. It may keep half as many bytes on the device.
    pub fn recut(&self, seconds: f64) -> Self {
        let chunks = self.chunks().recut((seconds * self.info().sample_rate) as u64);
        let mut plan = self.plan.clone();
        for kept in [&mut plan.kept_chunks, &mut plan.kept_traces] {
            *kept = *kept * self.chunks().samples() / chunks.samples() / 2;
        }
        Self {
            reader: Reader::new(self.source(), self.device(), chunks),
            plan,
            progress: self.progress.clone(),
            warnings: Vec::new(),
            traces: KeptTraces::default(),
        }
    }

    /// The recording.
    pub fn source(&self) -> &'a dyn Source {
        self.reader.source()
    }

    /// What the recording holds.
    pub fn info(&self) -> &'a SourceInfo {
        self.source().info()
    }

    /// The device that chunks are put on.
    pub fn device(&self) -> &'a Device {
        self.reader.device()
    }

    /// How the frames are divided.
    pub fn chunks(&self) -> &Chunks {
        self.reader.chunks()
    }

    /// The frames that are streamed.
    pub fn range(&self) -> Range<u64> {
        self.chunks().range()
    }

    /// The reader, for a chunk out of turn.
    pub fn reader(&self) -> &Reader<'a> {
        &self.reader
    }

    /// What the budget allows.
    pub fn plan(&self) -> &MemoryPlan {
        &self.plan
    }

    /// What was odd about the options.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Lets chunks stay on the device between passes, as far as the budget allows: the ascending `first`, and then the others.
    /// Once a stage has whitened one, those traces take the place of its frames.
    pub fn keep(&self, first: &[u64]) {
        let others = (0..self.chunks().count()).filter(|chunk| first.binary_search(chunk).is_err());
        let chosen: Vec<u64> = first.iter().copied().chain(others).take(self.plan.kept_traces).collect();
        self.traces.shelf.make_room(chosen.iter().copied());
        let stored = chosen.into_iter().take(self.plan.kept_chunks);
        self.reader.kept.make_room(stored.filter(|&chunk| !self.traces.has(chunk)));
    }

    /// Does `work`, which reads a [`Stream::recut`], while other threads upload chunks that are to be kept.
    pub(crate) fn reading_ahead<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let reader = &self.reader;
        let mut chunks = reader.kept.chunks();
        chunks.truncate(self.plan.kept_chunks / 2);
        ahead(&chunks, self.plan.workers / 2, |chunk| reader.read(chunk).map(drop), work)
    }

    /// Ends the stage under way and names another to the observer. A stage that recurs is timed as one.
    ///
    /// Fails with [`Error::Interrupted`] if the observer asks to stop.
    pub fn begin(&self, stage: &'static str) -> Result<()> {
        self.progress.begin(stage)
    }

    /// The time and memory so far.
    pub fn usage(&self) -> Usage {
        self.progress.usage()
    }

    /// Runs `work` on each of the chunks `indices`, several at a time, and hands the results to `take` in that order.
    ///
    /// Each worker's next chunk is read while it works, and while one waits for a download, the others keep the device's
    /// queue full. Only `take` sees more than one chunk, so the number of workers cannot change a result. The first error
    /// ends the pass.
    pub fn run<T: Send>(
        &self,
        indices: &[u64],
        work: impl Fn(&Chunk) -> Result<T> + Sync,
        take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let reader = &self.reader;
        self.pass(indices, |index| reader.read(index), |_, chunk| work(&chunk), take)
    }

    /// The same, with what `read` gives for each index.
    fn pass<Read: Send, T: Send>(
        &self,
        indices: &[u64],
        read: impl Fn(u64) -> Result<Read> + Sync,
        work: impl Fn(u64, Read) -> Result<T> + Sync,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let workers = self.plan.workers.min(indices.len());
        thread::scope(|scope| {
            let start = |worker: usize| {
                let own = || indices.iter().copied().skip(worker).step_by(workers);
                let chunks = one_ahead(scope, own().map(&read));
                one_ahead(scope, own().zip(chunks).map(|(index, chunk)| work(index, chunk?)))
            };
            let results: Vec<_> = (0..workers).map(start).collect();
            for (done, results) in (1..=indices.len()).zip(results.iter().cycle()) {
                // A worker that is gone has panicked, which the scope passes on.
                take(results.recv().map_err(|_| Error::Interrupted)??)?;
                if done.is_multiple_of(CHUNKS_BETWEEN_SAMPLES) || done == workers {
                    self.progress.sample_memory();
                }
                self.progress.step(done, indices.len())?;
            }
            Ok(())
        })
    }

    /// The results of [`Stream::run`], as a list.
    pub fn map<T: Send>(&self, indices: &[u64], work: impl Fn(&Chunk) -> Result<T> + Sync) -> Result<Vec<T>> {
        let mut results = Vec::with_capacity(indices.len());
        self.run(indices, work, |result| {
            results.push(result);
            Ok(())
        })?;
        Ok(results)
    }
}

/// Does `work`, and until that ends, has some other `threads` `prepare` the `chunks` in order.
fn ahead<T>(chunks: &[u64], threads: usize, prepare: impl Fn(u64) -> Result<()> + Sync, work: impl FnOnce() -> T) -> T {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        for first in 0..threads.min(chunks.len()) {
            let own = chunks.iter().skip(first).step_by(threads);
            let own = own.take_while(|_| !is_done.load(Ordering::Relaxed));
            // A chunk that fails will fail again, in its turn.
            scope.spawn(|| own.copied().try_for_each(&prepare));
        }
        let result = work();
        is_done.store(true, Ordering::Relaxed);
        result
    })
}

/// Makes each of `items` on a thread of its own, while the one before is in use. The thread ends with the receiver.
fn one_ahead<'scope, T: Send + 'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    mut items: impl Iterator<Item = T> + Send + 'scope,
) -> mpsc::Receiver<T> {
    let (sender, receiver) = mpsc::sync_channel(0);
    scope.spawn(move || items.try_for_each(|item| sender.send(item).ok()));
    receiver
}
