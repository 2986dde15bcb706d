//! Noticing a panic on one of CubeCL's device threads.
//!
//! CubeCL catches such a panic, logs it and goes on, so a later read would give stale bytes and no error.

use std::{
    panic,
    sync::{Mutex, Once, PoisonError},
    thread,
};

/// The message of each panic so far.
static PANICS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The panics since a device was opened.
#[derive(Clone, Copy)]
pub(super) struct Watch {
    before: usize,
}

impl Watch {
    /// The first call adds a panic hook, which calls the one that was there.
    pub(super) fn start() -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let next = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if thread::current().name().is_some_and(|name| name.starts_with("DSD-") || name.starts_with("DSU-")) {
                    let message = info.payload_as_str().unwrap_or("CubeCL panicked").to_owned();
                    PANICS.lock().unwrap_or_else(PoisonError::into_inner).push(message);
                }
                next(info);
            }));
        });
        Self { before: PANICS.lock().unwrap_or_else(PoisonError::into_inner).len() }
    }

    pub(super) fn first_panic(self) -> Option<String> {
        PANICS.lock().unwrap_or_else(PoisonError::into_inner).get(self.before).cloned()
    }
}
