//! Which kernels have been launched.

use std::{
    collections::BTreeSet,
    sync::{Mutex, OnceLock, PoisonError},
};

static LAUNCHED: OnceLock<Mutex<BTreeSet<&'static str>>> = OnceLock::new();

/// From now on, notes the name of each kernel that `launch!` queues, so that a test suite can find those it missed.
pub fn record_launches() {
    LAUNCHED.get_or_init(Mutex::default);
}

/// The kernels launched since [`record_launches`].
pub fn launched_kernels() -> BTreeSet<&'static str> {
    LAUNCHED.get().map(|names| names.lock().unwrap_or_else(PoisonError::into_inner).clone()).unwrap_or_default()
}

/// Called by `launch!`.
pub fn note_launch(name: &'static str) {
    if let Some(names) = LAUNCHED.get() {
        names.lock().unwrap_or_else(PoisonError::into_inner).insert(name);
    }
}
