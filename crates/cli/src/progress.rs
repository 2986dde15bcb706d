//! Showing how far a sort is, and stopping it at Ctrl-C.

use std::{
    cell::RefCell,
    sync::atomic::{AtomicBool, Ordering},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use spikecube_sorter::Observer;

use crate::{Failure, Result, console::say, exit};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// A bar on a terminal; elsewhere, one line for each stage.
pub struct Progress {
    bar: ProgressBar,
    named: RefCell<Vec<String>>,
}

impl Progress {
    /// Clears the way for a message, and begins again for another recording.
    pub fn restart(&self) {
        self.bar.finish_and_clear();
        self.named.take();
    }
}

impl Observer for Progress {
    fn progress(&self, stage: &str, done: usize, total: usize) {
        let mut named = self.named.borrow_mut();
        if self.bar.is_finished() {
            self.bar.reset();
        }
        if !self.bar.is_hidden() {
            self.bar.update(|state| {
                state.set_len(total as u64);
                state.set_pos(done as u64);
            });
            self.bar.set_message(stage.to_owned());
        } else if !named.iter().any(|name| name == stage) {
            say(format!("{:7.1} s  {stage}", self.bar.elapsed().as_secs_f64()));
            named.push(stage.to_owned());
        }
    }

    fn should_stop(&self) -> bool {
        is_interrupted()
    }
}

/// From now on the first Ctrl-C is only noted. A second ends the process, with the message `stopped`.
pub fn catch_interrupt(stopped: &'static str) {
    let on_interrupt = move || {
        if INTERRUPTED.swap(true, Ordering::Relaxed) {
            say(format!("\nerror: {stopped}"));
            exit(1);
        }
    };
    // Without the handler Ctrl-C kills the process, which loses nothing either.
    let _ = ctrlc::set_handler(on_interrupt);
}

/// From now on SIGTERM, as `kill` and `timeout` send it, counts as the first Ctrl-C.
pub fn catch_termination() {
    // The ctrlc crate would take SIGHUP with it, and so undo `nohup`.
    #[cfg(unix)]
    {
        use std::ffi::c_int;
        const SIGTERM: c_int = 15;
        unsafe extern "C" {
            fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
        }
        extern "C" fn note(_: c_int) {
            INTERRUPTED.store(true, Ordering::Relaxed);
        }
        // SAFETY: the handler only stores to an atomic, which may be done at any moment.
        unsafe { signal(SIGTERM, note) };
    }
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Runs `work` with progress. Ctrl-C ends it at its next step, with the message `stopped`; a second one, at once.
pub fn watch<T>(stopped: &'static str, work: impl FnOnce(&dyn Observer) -> spikecube_sorter::Result<T>) -> Result<T> {
    watch_each(stopped, |progress| work(progress))
}

/// As [`watch`], for work on several recordings in turn.
pub fn watch_each<T>(stopped: &'static str, work: impl FnOnce(&Progress) -> spikecube_sorter::Result<T>) -> Result<T> {
    catch_interrupt(stopped);
    let style = ProgressStyle::with_template("{elapsed_precise} {msg:12} {wide_bar} {percent:>3}%");
    let bar = ProgressBar::new(1).with_style(style.expect("the template is valid"));
    let progress = Progress { bar: bar.with_finish(ProgressFinish::AndClear), named: RefCell::default() };
    work(&progress).map_err(|error| explained(error, stopped))
}

/// A sort's error, with the flags that bear on it.
pub fn explained(error: spikecube_sorter::Error, stopped: &str) -> Failure {
    match error {
        spikecube_sorter::Error::Interrupted => Failure::other(stopped),
        spikecube_sorter::Error::Compute(spikecube_core::Error::Device(fault)) => {
            Failure::other(format!("{fault}\n--device chooses the device, and --memory-budget limits its memory"))
        }
        other => other.into(),
    }
}
