//! Letting a few threads at a time do something, in the order in which they came.

use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::{Mutex, PoisonError, mpsc},
    time::Duration,
};

/// No thread waits longer than this.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// A line of threads, which sleep until their turn. It is for speed, and protects no data: a thread that has waited for a
/// tenth of a second goes ahead, so that none can block itself.
#[derive(Debug)]
pub struct Turns {
    at_once: usize,
    /// What closes at the end of each of the latest turns.
    latest: Mutex<VecDeque<mpsc::Receiver<Infallible>>>,
}

/// It lasts until it is dropped.
#[derive(Debug)]
#[must_use]
pub struct Turn {
    _open: mpsc::Sender<Infallible>,
}

impl Turns {
    /// For this many threads at once, and at least one.
    pub fn new(at_once: usize) -> Self {
        Self { at_once: at_once.max(1), latest: Mutex::default() }
    }

    /// Waits for the end of the turn that is that many ahead.
    pub fn take(&self) -> Turn {
        let (open, end) = mpsc::channel();
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let ahead = if latest.len() == self.at_once { latest.pop_front() } else { None };
        latest.push_back(end);
        drop(latest);
        if let Some(ahead) = ahead {
            let _ = ahead.recv_timeout(LONGEST_WAIT);
        }
        Turn { _open: open }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_turn_too_many_waits_and_then_goes_ahead() {
        let turns = Turns::new(2);
        let _held = [turns.take(), turns.take()];
        let start = Instant::now();
        let _third = turns.take();
        assert!(start.elapsed() >= LONGEST_WAIT);
    }
}
