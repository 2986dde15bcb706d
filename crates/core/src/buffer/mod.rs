//! Typed, shaped memory on a device.

mod words;

use std::{fmt, marker::PhantomData};

use cubecl::{bytes::Bytes, server::Handle};
use rayon::prelude::*;

use crate::{Device, Element, Error, Result, ensure};

/// Device allocations are rounded up to this, and never empty, so that a vector load of the last element is inside.
pub(crate) const GRAIN: usize = 16;
/// The most elements: 32-bit indices, with room for a launch that is rounded up to whole cubes and tiles.
const MOST_ELEMENTS: usize = u32::MAX as usize - (1 << 26);

/// A download comes in pieces of this size, since CubeCL first pins or maps as much memory as a piece takes.
const PIECE_BYTES: usize = 4 << 20;
/// A thread takes at least this many.
const PIECES_OF_A_THREAD: usize = 2;
/// So much of a list takes less time to download than a second wait would.
const LIST_BYTES: usize = 192 << 10;

pub(crate) enum Storage {
    Host(Vec<u64>),
    Cube(Handle),
}

/// An array of `T` with `R` axes, row-major, on one device.
///
/// It holds fewer than 4.2 billion elements, and at most [`Limits::buffer_bytes`](crate::Limits). An axis may be empty.
///
/// ```
/// use spikecube_core::{Buffer, Device};
///
/// let traces = Buffer::from_slice(&Device::host(), [2, 3], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// let [channels, samples] = traces.shape();
/// assert_eq!(traces.to_vec()?[(channels - 1) * samples], 4.0);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub struct Buffer<T: Element, const R: usize> {
    device: Device,
    shape: [usize; R],
    pub(crate) storage: Storage,
    element: PhantomData<T>,
}

/// The size of a buffer of this shape, if the device can hold it.
pub(crate) fn checked_bytes<T: Element>(device: &Device, shape: &[usize]) -> Result<usize> {
    let name = T::NAME;
    let elements = shape.iter().try_fold(1usize, |product, &axis| product.checked_mul(axis));
    let Some(elements) = elements.filter(|&n| n <= MOST_ELEMENTS && shape.iter().all(|&axis| axis <= MOST_ELEMENTS))
    else {
        return Err(Error::TooLarge(format!(
            "a buffer of {shape:?} {name} has more than {MOST_ELEMENTS} elements: split the work into chunks"
        )));
    };
    let (bytes, limit) = (elements as u64 * size_of::<T>() as u64, device.limits().buffer_bytes);
    if bytes.next_multiple_of(GRAIN as u64) > limit {
        return Err(Error::TooLarge(format!(
            "a buffer of {shape:?} {name} takes {bytes} bytes, and the limit of {device} is {limit}: \
             split the work into chunks"
        )));
    }
    Ok(bytes as usize)
}

/// The size that is allocated on a CubeCL device for `bytes` of elements.
pub(crate) fn padded(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(GRAIN)
}

fn copy<T: Element>(from: &[T], to: &mut [T]) {
    words::copy_on_host(bytemuck::cast_slice(from), bytemuck::cast_slice_mut(to));
}

impl<T: Element, const R: usize> Buffer<T, R> {
    pub(crate) fn assemble(device: &Device, shape: [usize; R], storage: Storage) -> Self {
        Self { device: device.clone(), shape, storage, element: PhantomData }
    }

    fn allocate(device: &Device, shape: [usize; R]) -> Result<Self> {
        let bytes = checked_bytes::<T>(device, &shape)?;
        let storage = match &device.queue {
            None => Storage::Host(device.pool.take(bytes)?),
            Some(queue) => Storage::Cube(queue.submit(|client| client.empty(padded(bytes)))),
        };
        Ok(Self::assemble(device, shape, storage))
    }

    /// A buffer with any contents, for an operation to fill. Fails if the shape is too large for the device.
    pub fn empty(device: &Device, shape: [usize; R]) -> Result<Self> {
        let mut buffer = Self::allocate(device, shape)?;
        if device.poisons {
            buffer.fill_words(u32::MAX);
        }
        Ok(buffer)
    }

    /// A buffer of zeros. Fails as [`Buffer::empty`] does.
    pub fn zeros(device: &Device, shape: [usize; R]) -> Result<Self> {
        let mut buffer = Self::allocate(device, shape)?;
        buffer.fill_words(0);
        Ok(buffer)
    }

    /// Uploads `values`. Fails if they do not fill the shape, or as [`Buffer::empty`] does.
    ///
    /// To stream large blocks, [`Staging`](crate::Staging) saves a copy.
    pub fn from_slice(device: &Device, shape: [usize; R], values: &[T]) -> Result<Self> {
        let bytes = checked_bytes::<T>(device, &shape)?;
        ensure!(size_of_val(values) == bytes, "{} values do not fill the shape {shape:?}", values.len());
        let Some(queue) = &device.queue else {
            let mut buffer = Self::allocate(device, shape)?;
            copy(values, buffer.as_host_mut()?);
            return Ok(buffer);
        };
        let mut block = Vec::with_capacity(padded(bytes));
        block.extend_from_slice(bytemuck::cast_slice(values));
        block.resize(padded(bytes), 0u8);
        let handle = queue.submit(|client| client.create(Bytes::from_elems(block)));
        Ok(Self::assemble(device, shape, Storage::Cube(handle)))
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The length of each axis.
    pub fn shape(&self) -> [usize; R] {
        self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same elements under another shape, with no copy. Fails if their number differs.
    pub fn reshape<const S: usize>(mut self, shape: [usize; S]) -> Result<Buffer<T, S>> {
        let bytes = checked_bytes::<T>(&self.device, &shape)?;
        ensure!(bytes == self.len() * size_of::<T>(), "a buffer of {:?} cannot take the shape {shape:?}", self.shape);
        Ok(Buffer::assemble(&self.device, shape, std::mem::replace(&mut self.storage, Storage::Host(Vec::new()))))
    }

    /// A copy on the same device. Fails if there is no memory for it.
    pub fn try_clone(&self) -> Result<Self> {
        let mut twin = Self::allocate(&self.device, self.shape)?;
        match (&self.device.queue, &self.storage, &twin.storage) {
            (Some(queue), Storage::Cube(from), Storage::Cube(to)) => words::copy(queue, from, to),
            _ => copy(self.as_host()?, twin.as_host_mut()?),
        }
        Ok(twin)
    }

    /// Waits for the work that writes it, and downloads it. Fails if that work or the device did.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.head(self.len())
    }

    /// Downloads the first `len` elements.
    pub(crate) fn head(&self, len: usize) -> Result<Vec<T>> {
        let (Storage::Cube(handle), Some(queue)) = (&self.storage, &self.device.queue) else {
            return Ok(self.as_host()?[..len].to_vec());
        };
        let read = |first: usize, bytes: &mut [u8]| {
            let piece = queue.read(&self.device, vec![piece(handle, first, bytes.len())])?;
            bytes.copy_from_slice(&piece[0][..bytes.len()]);
            Ok(())
        };
        let mut values = bytemuck::zeroed_vec::<T>(len);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        // Even a read of nothing reports a fault.
        if bytes.len() <= PIECE_BYTES {
            read(0, bytes)?;
        } else {
            let pieces = bytes.par_chunks_mut(PIECE_BYTES).enumerate().with_min_len(PIECES_OF_A_THREAD);
            pieces.try_for_each(|(at, bytes)| read(at * PIECE_BYTES, bytes))?;
        }
        Ok(values)
    }

    /// Downloads a `count` and, in the same wait, as many of the first elements as a list commonly has. `None` on the host.
    pub(crate) fn head_with(&self, count: &Buffer<u32, 1>) -> Result<Option<(u32, Vec<T>)>> {
        let (Storage::Cube(own), Storage::Cube(counted), Some(queue)) =
            (&self.storage, &count.storage, &self.device.queue)
        else {
            return Ok(None);
        };
        let bytes = (self.len() * size_of::<T>()).min(LIST_BYTES);
        let both = queue.read(&self.device, vec![counted.clone(), piece(own, 0, bytes)])?;
        let count = bytemuck::pod_read_unaligned(&both[0][..size_of::<u32>()]);
        Ok(Some((count, bytemuck::pod_collect_to_vec(&both[1][..bytes]))))
    }

    /// The elements of a buffer on the host, with no copy. Fails on any other device.
    pub fn as_host(&self) -> Result<&[T]> {
        match &self.storage {
            Storage::Host(words) => Ok(&bytemuck::cast_slice(words)[..self.len()]),
            Storage::Cube(_) => Err(not_on_host(&self.device)),
        }
    }

    /// As [`Buffer::as_host`], to write.
    pub fn as_host_mut(&mut self) -> Result<&mut [T]> {
        let len = self.len();
        match &mut self.storage {
            Storage::Host(words) => Ok(&mut bytemuck::cast_slice_mut(words)[..len]),
            Storage::Cube(_) => Err(not_on_host(&self.device)),
        }
    }

    /// Checks that this buffer, which the message calls `name`, is on `device` and has `shape`.
    pub fn check(&self, name: &str, device: &Device, shape: [usize; R]) -> Result<()> {
        ensure!(
            self.device == *device,
            "{name}: the buffer is on {}, but the call runs on {device}: make all its buffers on one device",
            self.device
        );
        ensure!(self.shape == shape, "{name}: the shape is {:?}, but {shape:?} is needed", self.shape);
        Ok(())
    }

    fn fill_words(&mut self, word: u32) {
        if let Storage::Host(block) = &mut self.storage {
            words::fill_on_host(block, word);
        }
        if let (Some(queue), Storage::Cube(handle)) = (&self.device.queue, &self.storage) {
            words::fill(queue, handle, word);
        }
    }
}

/// The memory that holds `len` bytes from `first` on.
fn piece(handle: &Handle, first: usize, len: usize) -> Handle {
    let after = handle.size_in_used() - (first + padded(len)) as u64;
    handle.clone().offset_start(first as u64).offset_end(after)
}

fn not_on_host(device: &Device) -> Error {
    Error::Invalid(format!("the buffer is on {device}, not on the host: make all of a call's buffers on one device"))
}

impl<T: Element, const R: usize> Drop for Buffer<T, R> {
    fn drop(&mut self) {
        if let Storage::Host(words) = &mut self.storage {
            self.device.pool.give(std::mem::take(words));
        }
    }
}

impl<T: Element, const R: usize> fmt::Debug for Buffer<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{}>{:?} on {}", T::NAME, self.shape, self.device)
    }
}
