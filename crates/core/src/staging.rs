//! Uploads from memory that is used again.

use std::{convert::Infallible, mem::MaybeUninit};

use cubecl::{
    bytes::{AccessError, AccessPolicy, AllocationController, AllocationProperty, Bytes},
    prelude::Client,
};

use crate::{
    Buffer, Device, Element, Result,
    buffer::{Storage, checked_bytes, padded},
    device::Queue,
};

/// Host memory to be filled and then uploaded: pinned and reused, where the device can read such memory directly.
///
/// ```
/// use spikecube_core::{Device, Staging};
///
/// let mut frames = Staging::<i16, 2>::new(&Device::host(), [3, 2])?;
/// frames.as_mut_slice().copy_from_slice(&[1, 2, 3, 4, 5, 6]); // or read a file into it
/// assert_eq!(frames.upload()?.shape(), [3, 2]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub struct Staging<T: Element, const R: usize> {
    device: Device,
    shape: [usize; R],
    memory: Memory,
    element: std::marker::PhantomData<T>,
}

enum Memory {
    /// From the device's pool: the host's buffer itself, or what the upload pool sends.
    Pooled(Vec<u64>),
    ForQueue(Box<Queue>, Bytes),
}

impl Memory {
    fn new(device: &Device, bytes: usize) -> Result<Self> {
        let Some(queue) = &device.queue else { return Ok(Self::Pooled(device.pool.take(bytes)?)) };
        #[cfg(feature = "wgpu")]
        if device.upload_pool.is_some() && bytes >= crate::device::upload_pool::BUFFER_BYTES {
            return Ok(Self::Pooled(device.pool.take(padded(bytes))?));
        }
        #[cfg(feature = "cuda")]
        if let Some(pool) = device.pinned_pool.as_ref().filter(|_| bytes >= crate::device::pinned_pool::BLOCK_GRAIN)
            && let Some(bytes) = pool.take(padded(bytes))
        {
            return Ok(Self::ForQueue(Box::new(queue.clone()), bytes));
        }
        let bytes = queue.wait(device, |client| Ok::<_, Infallible>(pinned(client, padded(bytes))))?;
        Ok(Self::ForQueue(Box::new(queue.clone()), bytes))
    }
}

impl<T: Element, const R: usize> Staging<T, R> {
    /// Memory with any contents for a buffer of `shape`. Fails as [`Buffer::empty`] does, or if the device has.
    pub fn new(device: &Device, shape: [usize; R]) -> Result<Self> {
        let bytes = checked_bytes::<T>(device, &shape)?;
        Ok(Self {
            device: device.clone(),
            shape,
            memory: Memory::new(device, bytes)?,
            element: std::marker::PhantomData,
        })
    }

    /// The elements, row-major.
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        let bytes: &mut [u8] = match &mut self.memory {
            Memory::Pooled(words) => bytemuck::cast_slice_mut(words),
            Memory::ForQueue(_, bytes) => bytes,
        };
        bytemuck::cast_slice_mut(&mut bytes[..self.shape.iter().product::<usize>() * size_of::<T>()])
    }

    /// Queues the upload, and does not wait for it. A fault of the device shows here or at a later read.
    pub fn upload(self) -> Result<Buffer<T, R>> {
        let storage = match self.memory {
            Memory::ForQueue(queue, bytes) => Storage::Cube(queue.submit(|client| client.create(bytes))),
            #[cfg(feature = "wgpu")]
            Memory::Pooled(words) if let (Some(queue), Some(pool)) = (&self.device.queue, &self.device.upload_pool) => {
                let len = padded(self.shape.iter().product::<usize>() * size_of::<T>());
                let bytes = &bytemuck::cast_slice(&words)[..len];
                let handle = queue.wait(&self.device, |client| pool.upload(client, bytes))?;
                self.device.pool.give(words);
                Storage::Cube(handle)
            }
            Memory::Pooled(words) => Storage::Host(words),
        };
        Ok(Buffer::assemble(&self.device, self.shape, storage))
    }
}

/// `len` bytes from the client's pinned pool, or from the heap where it has none.
fn pinned(client: &Client, len: usize) -> Bytes {
    // SAFETY: `Unfilled` holds no memory, and the bytes are neither read nor written unless `staging` replaced them.
    let mut bytes = unsafe { Bytes::from_controller(Box::new(Unfilled), len) };
    client.staging([&mut bytes].into_iter(), true);
    match bytes.property() {
        AllocationProperty::Pinned => bytes,
        _ => Bytes::from_elems(vec![0u64; len / 8]),
    }
}

/// Stands in for data still to come: CubeCL hands out pinned memory only in exchange for bytes to copy into it.
struct Unfilled;

impl AllocationController for Unfilled {
    fn alloc_align(&self) -> usize {
        8
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::File
    }

    unsafe fn memory_mut(&mut self, _: AccessPolicy) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        Err(AccessError::WouldCopy)
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        Err(AccessError::WouldCopy)
    }

    fn capacity(&self) -> usize {
        0
    }

    unsafe fn copy_into(&self, _: &mut [u8]) {}
}
