//! Reading a feed on its own thread, with a bound on what waits to be taken.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use super::{Arrival, Feed};
use crate::{Error, Result};

/// The most that waits, whatever the frames that are allowed to.
const MOST_BYTES: usize = 1 << 30;
const MOST_ARRIVALS: usize = 1 << 16;

/// What is done when a [`Backlog`] is full.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// The feed is not read until there is room.
    Wait,
    /// The frames that wait are dropped, so that the next to be taken are the newest.
    Drop,
}

/// One arrival, out of a [`Backlog`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Taken {
    /// Never [`Arrival::Nothing`].
    pub arrival: Arrival,
    /// When the feed gave it.
    pub at: Instant,
    /// The frames that were dropped since the last one was taken.
    pub dropped: u64,
    /// The frames that wait behind it.
    pub waiting: u64,
}

#[derive(Default)]
struct State {
    arrivals: VecDeque<(Result<Arrival>, Instant)>,
    bytes: usize,
    dropped_bytes: u64,
    is_abandoned: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads the feed to its end, or until nobody is left to take it.
    fn fill(&self, feed: &mut dyn Feed, most_bytes: usize, overflow: Overflow) {
        let is_full = |state: &mut State| state.bytes >= most_bytes || state.arrivals.len() >= MOST_ARRIVALS;
        loop {
            let arrival = feed.next();
            let at = Instant::now();
            let is_last = matches!(arrival, Err(_) | Ok(Arrival::End(_)));
            let mut state = self.lock();
            if matches!(arrival, Ok(Arrival::Frames { .. })) && overflow == Overflow::Drop && is_full(&mut state) {
                state.arrivals.retain(|(arrival, _)| bytes(arrival) == 0);
                state.dropped_bytes += std::mem::take(&mut state.bytes) as u64;
            }
            if !matches!(arrival, Ok(Arrival::Nothing)) {
                state.bytes += bytes(&arrival);
                state.arrivals.push_back((arrival, at));
                self.changed.notify_all();
            }
            let must_wait =
                |state: &mut State| overflow == Overflow::Wait && !is_last && is_full(state) && !state.is_abandoned;
            if self.changed.wait_while(state, must_wait).unwrap_or_else(PoisonError::into_inner).is_abandoned || is_last
            {
                return;
            }
        }
    }
}

fn bytes(arrival: &Result<Arrival>) -> usize {
    if let Ok(Arrival::Frames { bytes, .. }) = arrival { bytes.len() } else { 0 }
}

/// What a feed has given and nobody has taken yet. The feed's thread ends at its next arrival after this is dropped.
pub struct Backlog {
    shared: Arc<Shared>,
    frame_bytes: u64,
}

impl Backlog {
    /// Begins to read `feed`. It is full at `most` of the recording's time, or 1 GiB. Fails if no thread can be started.
    pub fn start(mut feed: Box<dyn Feed>, most: Duration, overflow: Overflow) -> Result<Self> {
        let frame_bytes = feed.info().frame_bytes();
        let frames = ((most.as_secs_f64() * feed.info().sample_rate) as usize).max(1);
        let most_bytes = frames.saturating_mul(frame_bytes).min(MOST_BYTES);
        let shared = Arc::<Shared>::default();
        let filled = shared.clone();
        let thread = thread::Builder::new().spawn(move || filled.fill(&mut *feed, most_bytes, overflow));
        thread.map_err(|cause| Error::io("cannot start a thread", cause))?;
        Ok(Self { shared, frame_bytes: frame_bytes as u64 })
    }

    /// The oldest arrival, or `None` if none comes within `patience`. Fails, once, if the feed did.
    pub fn take(&self, patience: Duration) -> Result<Option<Taken>> {
        let waited =
            self.shared.changed.wait_timeout_while(self.shared.lock(), patience, |state| state.arrivals.is_empty());
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let Some((arrival, at)) = state.arrivals.pop_front() else { return Ok(None) };
        let taken = bytes(&arrival);
        state.bytes -= taken;
        self.shared.changed.notify_all();
        let dropped_bytes = if taken > 0 { std::mem::take(&mut state.dropped_bytes) } else { 0 };
        let waiting = state.bytes as u64 / self.frame_bytes;
        Ok(Some(Taken { arrival: arrival?, at, dropped: dropped_bytes / self.frame_bytes, waiting }))
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.shared.lock().is_abandoned = true;
        self.shared.changed.notify_all();
    }
}
