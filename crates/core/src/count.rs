//! The length of a list that was made on a device.

use crate::{Buffer, Device, Element, Error, Result, ensure};

/// How many entries of a list are real. It stays on the device until it is read.
///
/// The list's buffers have room for [`Count::capacity`] entries. The number held is the true one, also where it passes
/// the capacity: so a kernel stops at the smaller of the two, and a read reports the overflow.
#[derive(Debug)]
pub struct Count {
    value: Buffer<u32, 1>,
    capacity: usize,
}

impl Count {
    /// The count in `value`, of a list with room for `capacity`. Fails unless `value` has one element.
    pub fn new(value: Buffer<u32, 1>, capacity: usize) -> Result<Self> {
        value.check("count", value.device(), [1])?;
        Ok(Self { value, capacity })
    }

    /// The count of a full list of `len` entries. Fails past 32 bits.
    pub fn exactly(device: &Device, len: usize) -> Result<Self> {
        let value =
            u32::try_from(len).map_err(|_| Error::TooLarge(format!("a list of {len} entries passes 32 bits")))?;
        Self::new(Buffer::from_slice(device, [1], &[value])?, len)
    }

    /// The room in the list's buffers.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The one-element buffer that holds the count, for a kernel to read.
    pub fn buffer(&self) -> &Buffer<u32, 1> {
        &self.value
    }

    /// Waits for the list and gives its length, or [`Error::Overflow`] with the room that it needed.
    pub fn read(&self) -> Result<usize> {
        let (needed, capacity) = (self.value.to_vec()?[0] as usize, self.capacity);
        if needed > capacity { Err(Error::Overflow { needed, capacity }) } else { Ok(needed) }
    }

    /// Downloads the real entries of `list`, whose first axis is the capacity. Fails as [`Count::read`] does.
    pub fn take<T: Element, const R: usize>(&self, list: &Buffer<T, R>) -> Result<Vec<T>> {
        let (shape, capacity) = (list.shape(), self.capacity);
        ensure!(shape.first() == Some(&capacity), "a list of shape {shape:?} is not the one with room for {capacity}");
        list.head(self.read()? * shape[1..].iter().product::<usize>())
    }
}
