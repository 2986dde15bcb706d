//! Host memory that a CUDA device reads directly.
//!
//! CubeCL pins its own on the device's one thread, which queues no work meanwhile, at about 0.4 ms a megabyte; and gives it
//! all back when a larger piece is asked for. These blocks are pinned by the threads that fill them, in huge pages.

use std::{mem::MaybeUninit, ops::Deref, sync::Arc};

use cubecl::bytes::{AccessError, AccessPolicy, AllocationController, AllocationProperty, Bytes};
use cudarc::driver::sys;
use memmap2::MmapMut;

use super::pool::Pool;
use crate::interop::in_cuda_context;

/// The size of a huge page. Less than this is left to CubeCL.
pub(crate) const BLOCK_GRAIN: usize = 2 << 20;
const PAGE_BYTES: usize = 4096;

struct Block {
    memory: MmapMut,
    ordinal: usize,
}

impl Block {
    fn new(ordinal: usize, bytes: usize) -> Option<Self> {
        let mut memory = MmapMut::map_anon(bytes).ok()?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        // Or the driver would fault the pages in, under a lock that every launch needs.
        memory.iter_mut().step_by(PAGE_BYTES).for_each(|byte| *byte = 1);
        // SAFETY: the mapping is of `bytes`, and is unregistered before it is dropped.
        in_cuda_context(ordinal, || {
            unsafe { sys::cuMemHostRegister_v2(memory.as_mut_ptr().cast(), bytes, 0) }.result()
        })
        .ok()?;
        Some(Self { memory, ordinal })
    }
}

impl Deref for Block {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        bytemuck::cast_slice(&self.memory)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it was registered, and CubeCL drops the bytes of an upload only once the device has read them.
        let _ = in_cuda_context(self.ordinal, || {
            unsafe { sys::cuMemHostUnregister(self.memory.as_mut_ptr().cast()) }.result()
        });
    }
}

pub(crate) struct PinnedPool {
    ordinal: usize,
    idle: Pool<Block>,
}

impl PinnedPool {
    pub fn new(ordinal: usize) -> Self {
        Self { ordinal, idle: Pool::default() }
    }

    /// `len` bytes with any contents, which come back when they are dropped. `None` if the system pins no more.
    pub fn take(self: &Arc<Self>, len: usize) -> Option<Bytes> {
        let bytes = len.next_multiple_of(BLOCK_GRAIN);
        let block = self.idle.take_idle(bytes).or_else(|| Block::new(self.ordinal, bytes))?;
        // SAFETY: a mapping's bytes are all initialised.
        Some(unsafe { Bytes::from_controller(Box::new(Lent { block: Some(block), pool: self.clone() }), len) })
    }

    pub fn clear(&self) {
        self.idle.clear();
    }
}

/// A block, until this is dropped.
struct Lent {
    block: Option<Block>,
    pool: Arc<PinnedPool>,
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.block.take().into_iter().for_each(|block| self.pool.idle.give(block));
    }
}

impl AllocationController for Lent {
    fn alloc_align(&self) -> usize {
        PAGE_BYTES
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Pinned
    }

    unsafe fn memory_mut(&mut self, _: AccessPolicy) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        let bytes = self.block.as_mut().map_or(&mut [][..], |block| &mut block.memory[..]);
        // SAFETY: the layouts are the same, and the caller writes only initialised bytes.
        Ok(unsafe { std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len()) })
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        let bytes = self.block.as_ref().map_or(&[][..], |block| &block.memory[..]);
        // SAFETY: the layouts are the same.
        Ok(unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len()) })
    }
}
