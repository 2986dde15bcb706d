//! Passes over whitened chunks, which stay on the device from one to the next.

use std::{
    cell::RefCell,
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use spikecube_model::{Preprocessing, ProbeMotion};

use super::{Chunk, Place, Stream};
use crate::{
    Result,
    preprocess::{PackedTraces, Preprocessor, Whitened},
};

/// By index, the chunks that there is room for, and the traces of those that have been whitened.
#[derive(Default)]
struct Shelf(Mutex<HashMap<u64, Option<Arc<PackedTraces>>>>);

impl Shelf {
    fn places(&self) -> MutexGuard<'_, HashMap<u64, Option<Arc<PackedTraces>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Some chunks of one stream, as one preprocessing and motion whiten them.
#[derive(Default)]
pub(super) struct KeptTraces {
    whitening: RefCell<Option<(Preprocessing, ProbeMotion)>>,
    shelf: Shelf,
}

impl KeptTraces {
    /// These chunks, and no others, stay once they are whitened.
    pub fn keep(&self, chunks: &[u64]) {
        let mut places = self.shelf.places();
        *places = chunks.iter().map(|&chunk| (chunk, places.remove(&chunk).flatten())).collect();
    }

    pub fn has(&self, chunk: u64) -> bool {
        self.shelf.places().get(&chunk).is_some_and(Option::is_some)
    }

    /// The shelf, without what any other preprocessor whitened.
    fn of(&self, preprocessor: &Preprocessor) -> &Shelf {
        let Preprocessor { preprocessing, motion, .. } = *preprocessor;
        let mut whitening = self.whitening.borrow_mut();
        if !whitening.as_ref().is_some_and(|kept| kept.0 == *preprocessing && kept.1 == *motion) {
            *whitening = Some((preprocessing.clone(), motion.clone()));
            self.shelf.places().values_mut().for_each(|place| *place = None);
        }
        &self.shelf
    }
}

/// A chunk on its way to a worker.
enum Coming {
    Kept(Arc<PackedTraces>),
    Stored(Chunk),
}

/// Whether the traces of a pass are wanted again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Afterwards {
    Keep,
    Release,
}

impl Stream<'_> {
    /// As [`Stream::run`], on each chunk's [packed](PackedTraces) traces. A chunk whose traces were kept is not read.
    pub(crate) fn run_whitened<T: Send>(
        &self,
        preprocessor: &Preprocessor,
        indices: &[u64],
        afterwards: Afterwards,
        work: impl Fn(&Place, Whitened) -> Result<T> + Sync,
        take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let reader = &self.reader;
        let shelf = self.traces.of(preprocessor);
        let read = |index| {
            let kept = match afterwards {
                Afterwards::Keep => shelf.places().get(&index).cloned(),
                Afterwards::Release => shelf.places().get_mut(&index).map(Option::take),
            };
            kept.flatten().map_or_else(|| reader.read(index).map(Coming::Stored), |kept| Ok(Coming::Kept(kept)))
        };
        let work = |index, coming| {
            let packed = match coming {
                Coming::Kept(kept) => kept,
                Coming::Stored(chunk) => Arc::new(preprocessor.whiten_packed(&chunk)?),
            };
            if let Some(place) = shelf.places().get_mut(&index).filter(|_| afterwards == Afterwards::Keep) {
                *place = Some(packed.clone());
                reader.release(index);
            }
            work(&packed.place, packed.unpack()?)
        };
        self.pass(indices, read, work, take)
    }
}
