//! Passes over whitened chunks, which stay on the device from one to the next.

use std::{cell::RefCell, sync::Arc};

use spikecube_model::{Preprocessing, ProbeMotion};

use super::{Chunk, Place, Reader, Stream, ahead, shelf::Shelf};
use crate::{
    Result,
    preprocess::{PackedTraces, Preprocessor, Whitened},
};

/// Some chunks of one stream, as one preprocessing and motion whiten them.
#[derive(Default)]
pub(super) struct KeptTraces {
    whitening: RefCell<Option<(Preprocessing, ProbeMotion)>>,
    pub shelf: Shelf<PackedTraces>,
}

impl KeptTraces {
    pub fn has(&self, chunk: u64) -> bool {
        self.shelf.get(chunk).is_some()
    }

    /// The shelf, without what any other preprocessor whitened.
    fn of(&self, preprocessor: &Preprocessor) -> &Shelf<PackedTraces> {
        let Preprocessor { preprocessing, motion, .. } = *preprocessor;
        let mut whitening = self.whitening.borrow_mut();
        if !whitening.as_ref().is_some_and(|kept| kept.0 == *preprocessing && kept.1 == *motion) {
            *whitening = Some((preprocessing.clone(), motion.clone()));
            self.shelf.empty();
        }
        &self.shelf
    }
}

/// Keeps a chunk's traces in the place of the reader's frames, if there is room.
fn replace_frames(reader: &Reader, shelf: &Shelf<PackedTraces>, chunk: u64, traces: &Arc<PackedTraces>) {
    if shelf.put(chunk, traces) {
        reader.kept.give_up(chunk);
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
                Afterwards::Keep => shelf.get(index),
                Afterwards::Release => shelf.take(index),
            };
            kept.map_or_else(|| reader.read(index).map(Coming::Stored), |kept| Ok(Coming::Kept(kept)))
        };
        let work = |index, coming| {
            let packed = match coming {
                Coming::Kept(kept) => kept,
                Coming::Stored(chunk) => {
                    let packed = Arc::new(preprocessor.whiten_packed(&chunk)?);
                    if afterwards == Afterwards::Keep {
                        replace_frames(reader, shelf, index, &packed);
                    }
                    packed
                }
            };
            work(&packed.place, packed.unpack()?)
        };
        self.pass(indices, read, work, take)
    }

    /// Does `work`, and fills the time that it leaves the device idle with whitening those of `chunks` that can be kept.
    pub(crate) fn whitening_ahead<T>(
        &self,
        preprocessor: &Preprocessor,
        chunks: &[u64],
        work: impl FnOnce() -> T,
    ) -> T {
        let reader = &self.reader;
        let shelf = self.traces.of(preprocessor);
        let whiten = |index| {
            if shelf.awaits(index) {
                let packed = Arc::new(preprocessor.whiten_packed(&reader.read(index)?)?);
                replace_frames(reader, shelf, index, &packed);
            }
            Ok(())
        };
        ahead(chunks, self.plan.whitening_ahead, whiten, work)
    }
}

#[cfg(test)]
mod tests {
    use std::{thread, time::Duration};

    use spikecube_core::Device;
    use spikecube_simulate::{Options as Scene, Simulation, probes};

    use super::*;
    use crate::{CalibrateOptions, Options, calibrate};

    #[test]
    fn chunks_whitened_ahead_are_those_that_a_pass_would_make() -> Result<()> {
        let source = Simulation::new(&Scene::new(probes::linear(4, 40.0)?, 4.0))?;
        let device = Device::host();
        let mut stream = Options::default().stream(&source, &device, &())?;
        stream.plan.whitening_ahead = 2;
        stream.plan.kept_traces = 3;
        stream.keep(&[]);
        let preprocessing = calibrate(&stream, &CalibrateOptions::default())?.value;
        let motion = ProbeMotion::default();
        let preprocessor = Preprocessor::new(&device, &preprocessing, &motion)?;
        let kept = || [0, 1, 2, 3].map(|chunk| stream.traces.has(chunk));
        stream.whitening_ahead(&preprocessor, &[3, 2, 1], || {
            (0..6_000).take_while(|_| kept()[1..3] != [true; 2]).for_each(|_| thread::sleep(Duration::from_millis(10)));
        });
        assert_eq!(kept(), [false, true, true, false]);

        let all = stream.chunks().all();
        let direct = stream.map(&all, |chunk| Ok(preprocessor.whiten_packed(chunk)?.unpack()?.traces.to_vec()?))?;
        let mut passed = Vec::new();
        let take = |traces| {
            passed.push(traces);
            Ok(())
        };
        stream.run_whitened(&preprocessor, &all, Afterwards::Release, |_, own| Ok(own.traces.to_vec()?), take)?;
        assert!(passed == direct);
        assert_eq!(kept(), [false; 4]);
        Ok(())
    }
}
