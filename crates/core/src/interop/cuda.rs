//! A buffer's address on a CUDA device, and its context, for other libraries.

use cubecl::{future::block_on, prelude::Client};
use cubecl_cuda::CudaRuntime;
use cubecl_runtime::runtime::Runtime;
use cudarc::driver::{DriverError, result as driver, sys};

use crate::{Buffer, Element, Error, Result, buffer::Storage};

/// The memory of a buffer, in its device's primary context. While this lives, it is neither moved nor used for another.
///
/// CubeCL orders only its own work. So wait for other streams that use the memory before dropping this.
pub struct CudaMemory {
    address: u64,
    _resource: Box<dyn Send>,
}

impl CudaMemory {
    /// Waits for the queued work, so that any stream may then use the memory: CubeCL does not show its own stream.
    ///
    /// Fails on a device that is not CUDA's, or if the device or the work that writes the buffer did.
    pub fn of<T: Element, const R: usize>(buffer: &Buffer<T, R>) -> Result<Self> {
        let device = buffer.device();
        let (Storage::Cube(handle), Some(queue)) = (&buffer.storage, &device.queue) else {
            return Err(Error::Invalid(format!("the buffer is on {device}, and so has no CUDA address")));
        };
        queue.wait(device, |client: &Client| {
            // First, since until it is held CubeCL may queue a move of the memory.
            let resource = client.get_resource::<<CudaRuntime as Runtime>::Server>(handle.clone());
            block_on(client.sync_buffers([handle]))?;
            resource.map(|resource| Self { address: resource.resource().ptr, _resource: Box::new(resource) })
        })
    }

    /// The `CUdeviceptr` of the first element.
    pub fn address(&self) -> u64 {
        self.address
    }
}

/// Runs `call` in the device's primary context, which CubeCL, torch, CuPy and JAX share, and restores the thread's own.
pub fn in_cuda_context(ordinal: usize, call: impl FnOnce() -> Result<(), DriverError>) -> Result<()> {
    let attempt = || {
        let device = driver::device::get(ordinal as i32)?;
        // SAFETY: the device is the driver's, and each retain and push is undone.
        unsafe {
            let mut context = driver::primary_ctx::retain(device)?;
            let outcome = sys::cuCtxPushCurrent_v2(context).result().and_then(|()| {
                let outcome = call();
                outcome.and(sys::cuCtxPopCurrent_v2(&mut context).result())
            });
            outcome.and(driver::primary_ctx::release(device))
        }
    };
    attempt().map_err(|cause| Error::Device(format!("cuda:{ordinal} failed ({cause}): try in a new process")))
}
