//! Timing the stages, and telling an observer how far they are.

use std::{
    cell::{Cell, RefCell},
    time::Instant,
};

use spikecube_core::Device;

use crate::{Error, Result};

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

/// The time and memory that some stages took.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Usage {
    /// The time of each stage.
    pub seconds: Vec<(String, f64)>,
    /// The most memory that the process was seen to hold.
    pub peak_host_bytes: u64,
    /// The most of the device's; `None` on the host.
    pub peak_device_bytes: Option<u64>,
}

pub(super) struct Progress<'a> {
    device: &'a Device,
    observer: &'a dyn Observer,
    stage: Cell<&'static str>,
    since: Cell<Instant>,
    usage: RefCell<Usage>,
}

impl<'a> Progress<'a> {
    pub fn new(device: &'a Device, observer: &'a dyn Observer) -> Self {
        Self {
            device,
            observer,
            stage: Cell::new("start"),
            since: Cell::new(Instant::now()),
            usage: RefCell::default(),
        }
    }

    pub fn begin(&self, stage: &'static str) -> Result<()> {
        self.book_time();
        self.stage.set(stage);
        self.step(0, 1)
    }

    pub fn usage(&self) -> Usage {
        self.book_time();
        self.usage.borrow().clone()
    }

    pub fn step(&self, done: usize, total: usize) -> Result<()> {
        self.observer.progress(self.stage.get(), done, total);
        if self.observer.should_stop() { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn sample_memory(&self) {
        let mut usage = self.usage.borrow_mut();
        let host = memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem as u64);
        let device = (!self.device.is_host()).then(|| self.device.reserved_bytes().unwrap_or(0));
        usage.peak_host_bytes = usage.peak_host_bytes.max(host);
        usage.peak_device_bytes = usage.peak_device_bytes.max(device);
    }

    fn book_time(&self) {
        self.sample_memory();
        let spent = self.since.replace(Instant::now()).elapsed().as_secs_f64();
        let seconds = &mut self.usage.borrow_mut().seconds;
        match seconds.iter_mut().find(|(stage, _)| stage == self.stage.get()) {
            Some((_, total)) => *total += spent,
            None => seconds.push((self.stage.get().to_owned(), spent)),
        }
    }
}
