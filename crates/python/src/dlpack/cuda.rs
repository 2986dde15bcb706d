//! Sharing memory with other users of a CUDA device.
//!
//! CubeCL shows no stream that an event could be recorded on, so each hand-over is ordered by a wait on the host.

use std::{
    mem,
    sync::{Arc, Mutex},
};

use cudarc::driver::{result as driver, sys};
use spikecube_core::{
    Buffer,
    interop::{CudaMemory, in_cuda_context},
};

use crate::{
    array::{Data, Float, either},
    call::{Result, lock},
};

/// `CU_STREAM_LEGACY`, which Python names to the producer of a tensor.
const LEGACY_STREAM: sys::CUstream = std::ptr::without_provenance_mut(1);

/// Loans that have ended, whose memory the borrower's queued kernels may still read.
static RETURNED: Mutex<Vec<Lent>> = Mutex::new(Vec::new());

struct Lent {
    ordinal: usize,
    _memory: CudaMemory,
    /// Keeps `overwrite=True` from writing in it.
    _data: Arc<Data>,
}

/// A deleter may run where waiting would deadlock, or at exit. So dropping this only leaves the memory to [`reclaim`].
struct Loan(Option<Lent>);

impl Drop for Loan {
    fn drop(&mut self) {
        lock(&RETURNED).extend(self.0.take());
    }
}

/// The address of finished data, and what keeps it there.
pub fn lend(ordinal: usize, data: Arc<Data>) -> Result<(u64, Box<dyn Send>)> {
    let memory = either!(Data, &*data, buffer => CudaMemory::of(buffer)?);
    let address = memory.address();
    Ok((address, Box::new(Loan(Some(Lent { ordinal, _memory: memory, _data: data })))))
}

/// Frees the memory of ended loans, once all streams of its device have done the work that was queued on them.
pub fn reclaim() {
    let returned = mem::take(&mut *lock(&RETURNED));
    for loans in returned.chunk_by(|a, b| a.ordinal == b.ordinal) {
        if in_cuda_context(loans[0].ordinal, driver::ctx::synchronize).is_err() {
            // The memory may be in use. A failed device shows at its next read.
            return lock(&RETURNED).extend(returned);
        }
    }
}

/// Fills `target`, on the device `ordinal`, and waits until the source is no longer needed.
///
/// # Safety
///
/// `source` is the address of as many elements on that device, which are ready in the order of the legacy stream.
pub unsafe fn fill<F: Float>(target: &mut Buffer<F, 2>, ordinal: usize, source: u64) -> Result<()> {
    if target.is_empty() {
        return Ok(());
    }
    // This waits for the kernels that used the memory before.
    let memory = CudaMemory::of(target)?;
    let bytes = target.len() * size_of::<F>();
    // SAFETY: the target is held, and the caller vouches for the source.
    Ok(in_cuda_context(ordinal, || unsafe {
        driver::memcpy_dtod_async(memory.address(), source, bytes, LEGACY_STREAM)?;
        driver::stream::synchronize(LEGACY_STREAM)
    })?)
}
