//! What stays on the device between passes.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// A place for each of some chunks, by its index, which any thread may fill.
pub(super) struct Shelf<T>(Mutex<BTreeMap<u64, Option<Arc<T>>>>);

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Shelf<T> {
    fn places(&self) -> MutexGuard<'_, BTreeMap<u64, Option<Arc<T>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// These chunks have places from now on, and no others. What is in one stays there.
    pub fn make_room(&self, chunks: impl Iterator<Item = u64>) {
        let mut places = self.places();
        *places = chunks.map(|chunk| (chunk, places.remove(&chunk).flatten())).collect();
    }

    /// Those chunks, ascending.
    pub fn chunks(&self) -> Vec<u64> {
        self.places().keys().copied().collect()
    }

    /// Whether a chunk has a place, and that is empty.
    pub fn awaits(&self, chunk: u64) -> bool {
        self.places().get(&chunk).is_some_and(Option::is_none)
    }

    pub fn get(&self, chunk: u64) -> Option<Arc<T>> {
        self.places().get(&chunk)?.clone()
    }

    /// Leaves the chunk's place empty.
    pub fn take(&self, chunk: u64) -> Option<Arc<T>> {
        self.places().get_mut(&chunk)?.take()
    }

    /// Fills the chunk's place, and gives whether it has one.
    pub fn put(&self, chunk: u64, value: &Arc<T>) -> bool {
        self.places().get_mut(&chunk).map(|place| *place = Some(value.clone())).is_some()
    }

    /// Takes away the chunk's place, with what is in it.
    pub fn give_up(&self, chunk: u64) {
        self.places().remove(&chunk);
    }

    /// Leaves every place empty.
    pub fn empty(&self) {
        self.places().values_mut().for_each(|place| *place = None);
    }
}
