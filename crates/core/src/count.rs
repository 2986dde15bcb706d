//! The length of a list that was made on a device.

use std::sync::OnceLock;

use cubecl::prelude::*;

use crate::{
    Buffer, Device, Element, Error, Result, ensure,
    interop::{self, launch},
};

/// One unit replaces the count by the source's, if that overflowed.
#[cube(launch)]
fn carry_overflow(source: &[u32], count: &mut [u32], capacity: usize) {
    if source[0] as usize > capacity {
        count[0] = source[0];
    }
}

/// How many entries of a list are real. It stays on the device until it is read.
///
/// The list's buffers have room for [`Count::capacity`] entries. The number held is the true one, also where it passes
/// the capacity: so a kernel stops at the smaller of the two, and a read reports the overflow.
#[derive(Debug)]
pub struct Count {
    value: Buffer<u32, 1>,
    capacity: usize,
    downloaded: OnceLock<usize>,
}

impl Count {
    /// The count in `value`, of a list with room for `capacity`. Fails unless `value` has one element.
    pub fn new(value: Buffer<u32, 1>, capacity: usize) -> Result<Self> {
        value.check("count", value.device(), [1])?;
        Ok(Self { value, capacity, downloaded: OnceLock::new() })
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

    /// This count, of a list made from the list that `source` counts, or `source`'s own where that overflowed: so the
    /// read of the last list in a chain reports an overflow anywhere in it. Fails unless the capacities are equal.
    pub fn unless_overflowed(mut self, source: &Self) -> Result<Self> {
        source.value.check("count", self.value.device(), [1])?;
        let capacity = self.capacity;
        ensure!(
            source.capacity == capacity,
            "lists with room for {} and {capacity} are not one chain",
            source.capacity
        );
        match interop::queue(source.value.device()) {
            Some(queue) => launch!(queue, carry_overflow, queue.tiles(1, 1), &source.value, &mut self.value, capacity)?,
            None if source.value.as_host()?[0] as usize > capacity => self.value = source.value.try_clone()?,
            None => {}
        }
        Self::new(self.value, capacity)
    }

    /// Waits for the list and gives its length, or [`Error::Overflow`] with the room that it needed.
    pub fn read(&self) -> Result<usize> {
        let needed = match self.downloaded.get() {
            Some(&needed) => needed,
            None => self.value.to_vec().map(|value| *self.downloaded.get_or_init(|| value[0] as usize))?,
        };
        let capacity = self.capacity;
        if needed > capacity { Err(Error::Overflow { needed, capacity }) } else { Ok(needed) }
    }

    /// Downloads the real entries of `list`, whose first axis is the capacity. Fails as [`Count::read`] does.
    pub fn take<T: Element, const R: usize>(&self, list: &Buffer<T, R>) -> Result<Vec<T>> {
        let (shape, capacity) = (list.shape(), self.capacity);
        ensure!(shape.first() == Some(&capacity), "a list of shape {shape:?} is not the one with room for {capacity}");
        let mut head = Vec::new();
        if self.downloaded.get().is_none()
            && list.device() == self.value.device()
            && let Some((count, values)) = list.head_with(&self.value)?
        {
            self.downloaded.get_or_init(|| count as usize);
            head = values;
        }
        let len = self.read()? * shape[1..].iter().product::<usize>();
        if head.is_empty() || head.len() < len {
            return list.head(len);
        }
        head.truncate(len);
        Ok(head)
    }
}
