//! Whitened chunks that stay on the device between passes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use spikecube_model::{Preprocessing, ProbeMotion};

use super::{Preprocessor, Whitened};
use crate::{Result, stream::Chunk};

/// Some chunks of one stream, as one preprocessing and motion whiten them.
pub(crate) struct KeptTraces {
    preprocessing: Preprocessing,
    motion: ProbeMotion,
    room: usize,
    /// By their first frames.
    chunks: Mutex<HashMap<u64, Arc<Whitened>>>,
}

impl KeptTraces {
    /// With `room` for this many chunks.
    pub fn new(preprocessor: &Preprocessor, room: usize) -> Self {
        let preprocessing = preprocessor.preprocessing.clone();
        Self { preprocessing, motion: preprocessor.motion.clone(), room, chunks: Mutex::default() }
    }

    pub fn are_of(&self, preprocessor: &Preprocessor) -> bool {
        self.preprocessing == *preprocessor.preprocessing && self.motion == *preprocessor.motion
    }

    fn chunks(&self) -> MutexGuard<'_, HashMap<u64, Arc<Whitened>>> {
        self.chunks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A chunk's whitened traces, which are kept if there is room.
    pub fn copy(&self, preprocessor: &Preprocessor, chunk: &Chunk) -> Result<Whitened> {
        let kept = self.chunks().get(&chunk.first_frame).cloned();
        if let Some(kept) = kept {
            return kept.try_clone();
        }
        let whitened = preprocessor.whiten(chunk)?;
        let mut chunks = self.chunks();
        if chunks.len() >= self.room {
            return Ok(whitened);
        }
        let kept = Arc::new(whitened);
        chunks.insert(chunk.first_frame, kept.clone());
        drop(chunks);
        kept.try_clone()
    }

    /// The same for a last pass, which keeps nothing.
    pub fn take(&self, preprocessor: &Preprocessor, chunk: &Chunk) -> Result<Whitened> {
        let kept = self.chunks().remove(&chunk.first_frame).and_then(Arc::into_inner);
        kept.map_or_else(|| preprocessor.whiten(chunk), Ok)
    }
}
