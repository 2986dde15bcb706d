//! Host memory that is handed out again, since fresh pages cost as much as a pass over them.

use std::{
    ops::Deref,
    sync::{Mutex, PoisonError},
};

use crate::{Error, Result};

/// Blocks below this size are left to the allocator, which reuses them itself.
const SMALLEST_BYTES: usize = 1 << 18;
/// The most idle blocks kept; the oldest goes first.
const MOST_BLOCKS: usize = 32;
/// The most idle memory kept, unless it is in two blocks: enough for the chunks of a stream.
const MOST_BYTES: usize = 1 << 30;

/// Idle blocks of 8-byte words, so that each is aligned for any element.
pub(crate) struct Pool<B = Vec<u64>>(Mutex<Vec<B>>);

impl<B> Default for Pool<B> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl Pool {
    /// A block of at least `bytes`, with any contents.
    pub(crate) fn take(&self, bytes: usize) -> Result<Vec<u64>> {
        self.take_idle(bytes)
            .map_or_else(|| bytemuck::try_zeroed_vec(bytes.div_ceil(8)), Ok)
            .map_err(|()| Error::Device(format!("the host is out of memory: {bytes} more bytes were needed")))
    }
}

impl<B: Deref<Target = [u64]>> Pool<B> {
    /// An idle block of `bytes`, or a little more.
    pub(crate) fn take_idle(&self, bytes: usize) -> Option<B> {
        if bytes < SMALLEST_BYTES {
            return None;
        }
        let words = bytes.div_ceil(8);
        let mut idle = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let at = idle.iter().rposition(|block| (words..words + words / 4).contains(&block.len()))?;
        Some(idle.remove(at))
    }

    pub(crate) fn give(&self, block: B) {
        if block.len() * 8 < SMALLEST_BYTES {
            return;
        }
        let mut idle = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        idle.push(block);
        while idle.len() > MOST_BLOCKS || idle.len() > 2 && idle.iter().map(|b| b.len() * 8).sum::<usize>() > MOST_BYTES
        {
            idle.remove(0);
        }
    }

    pub(crate) fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}
