//! Large uploads on wgpu, through mapped buffers that are used again.
//!
//! CubeCL allocates such a buffer for each upload and fills it on the device's one thread, where it holds up every
//! launch. Here the calling threads fill them, side by side.

use std::{
    error::Error,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use cubecl::{future::block_on, prelude::Client, server::Handle};
use cubecl_wgpu::{AutoCompiler, WgpuServer, wgpu};

/// The size of each mapped buffer. A smaller upload is left to CubeCL.
pub(crate) const BUFFER_BYTES: usize = 4 << 20;
/// The most that are kept: half of the smallest window of a card's memory that a processor can write.
const MOST_BUFFERS: usize = 32;

pub(crate) struct UploadPool {
    device: wgpu::Device,
    queue: wgpu::Queue,
    buffers: Mutex<Buffers>,
}

#[derive(Default)]
struct Buffers {
    /// Those that are mapped and free.
    idle: Vec<wgpu::Buffer>,
    made: usize,
}

impl UploadPool {
    pub(super) fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        Self { device, queue, buffers: Mutex::default() }
    }

    /// Queues the upload of `bytes`, a multiple of 4, into new memory.
    pub(crate) fn upload(self: &Arc<Self>, client: &Client, bytes: &[u8]) -> Result<Handle, Box<dyn Error>> {
        // On a lost device wgpu says only that a buffer is invalid. CubeCL has the cause.
        self.send(client, bytes).map_err(|symptom| block_on(client.sync()).err().map_or(symptom, Into::into))
    }

    fn send(self: &Arc<Self>, client: &Client, bytes: &[u8]) -> Result<Handle, Box<dyn Error>> {
        let handle = client.empty(bytes.len());
        // While this is held, CubeCL does not move the memory.
        let held = client.get_resource::<WgpuServer<AutoCompiler>>(handle.clone())?;
        // Work that used this memory before must reach the queue first.
        client.flush()?;
        let target = held.resource();
        for (piece, at) in bytes.chunks(BUFFER_BYTES).zip((target.offset..).step_by(BUFFER_BYTES)) {
            let buffer = self.take()?;
            let len = piece.len() as u64;
            buffer.get_mapped_range_mut(..len)?.copy_from_slice(piece);
            buffer.unmap();
            let mut encoder = self.device.create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(&buffer, 0, &target.buffer, at, len);
            let pool = self.clone();
            let back = buffer.clone();
            encoder.map_buffer_on_submit(&buffer, wgpu::MapMode::Write, .., move |mapped| {
                pool.give(mapped.ok().map(|()| back));
            });
            self.queue.submit([encoder.finish()]);
        }
        Ok(handle)
    }

    /// The memory of the mapped buffers.
    pub(super) fn bytes(&self) -> u64 {
        (self.buffers().made * BUFFER_BYTES) as u64
    }

    /// Waits for the mapped buffers that are under way, and frees them all.
    pub(super) fn release(&self) -> Result<(), wgpu::PollError> {
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        let mut buffers = self.buffers();
        let idle = std::mem::take(&mut buffers.idle);
        buffers.made -= idle.len();
        Ok(())
    }

    fn buffers(&self) -> MutexGuard<'_, Buffers> {
        self.buffers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A mapped buffer. Where all are under way, it waits for the queue and then makes one if it must.
    fn take(&self) -> Result<wgpu::Buffer, Box<dyn Error>> {
        let is_crowded = |buffers: &Buffers| buffers.idle.is_empty() && buffers.made >= MOST_BUFFERS;
        if is_crowded(&self.buffers()) {
            self.device.poll(wgpu::PollType::wait_indefinitely())?;
        }
        if let Some(buffer) = self.buffers().idle.pop() {
            return Ok(buffer);
        }
        let buffer = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: BUFFER_BYTES as u64,
            usage: wgpu::BufferUsages::MAP_WRITE | wgpu::BufferUsages::COPY_SRC,
            mapped_at_creation: true,
        });
        self.buffers().made += 1;
        Ok(buffer)
    }

    /// Takes back a buffer; `None` for one that could not be mapped again.
    fn give(&self, buffer: Option<wgpu::Buffer>) {
        let mut buffers = self.buffers();
        match buffer.filter(|_| buffers.made <= MOST_BUFFERS) {
            Some(buffer) => buffers.idle.push(buffer),
            None => buffers.made -= 1,
        }
    }
}
