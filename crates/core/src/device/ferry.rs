//! Large uploads on wgpu, through mapped buffers that are used again.
//!
//! CubeCL allocates such a buffer for each upload and fills it on the device's one thread, where it holds up every
//! launch. Here the calling threads fill them, side by side.

use std::{
    error::Error,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use cubecl::{device::WgpuDevice, future::block_on, prelude::Client, server::Handle};
use cubecl_wgpu::{AutoCompiler, AutoGraphicsApi, RuntimeOptions, WgpuInitError, WgpuServer, wgpu};

/// The size of each mapped buffer. A smaller upload is left to CubeCL.
pub(crate) const LOAD_BYTES: usize = 4 << 20;
/// The most that are kept: half of the smallest window of a card's memory that a processor can write.
const MOST_LOADS: usize = 32;

pub(crate) struct Ferry {
    device: wgpu::Device,
    queue: wgpu::Queue,
    fleet: Mutex<Fleet>,
}

#[derive(Default)]
struct Fleet {
    /// Those that are mapped and free.
    idle: Vec<wgpu::Buffer>,
    made: usize,
}

impl Ferry {
    /// Starts `device` and gives its ferry; `None` if other code has started it, and so holds its queue.
    pub(super) fn of(device: &WgpuDevice) -> Result<Option<Arc<Self>>, WgpuInitError> {
        static STARTED: Mutex<Vec<(WgpuDevice, Option<Arc<Ferry>>)>> = Mutex::new(Vec::new());
        let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, ferry)) = started.iter().find(|(other, _)| other == device) {
            return Ok(ferry.clone());
        }
        let ferry = match cubecl_wgpu::try_init_setup::<AutoGraphicsApi>(device, RuntimeOptions::try_default()?) {
            Ok(setup) => Some(Arc::new(Self { device: setup.device, queue: setup.queue, fleet: Mutex::default() })),
            Err(WgpuInitError::Registration { .. }) => None,
            Err(error) => return Err(error),
        };
        started.push((device.clone(), ferry.clone()));
        Ok(ferry)
    }

    /// Queues the upload of `bytes`, a multiple of 4, into new memory.
    pub(crate) fn upload(self: &Arc<Self>, client: &Client, bytes: &[u8]) -> Result<Handle, Box<dyn Error>> {
        // On a lost device wgpu says only that a buffer is invalid. CubeCL has the cause.
        self.carry(client, bytes).map_err(|symptom| block_on(client.sync()).err().map_or(symptom, Into::into))
    }

    fn carry(self: &Arc<Self>, client: &Client, bytes: &[u8]) -> Result<Handle, Box<dyn Error>> {
        let handle = client.empty(bytes.len());
        // While this is held, CubeCL does not move the memory.
        let held = client.get_resource::<WgpuServer<AutoCompiler>>(handle.clone())?;
        // Work that used this memory before must reach the queue first.
        client.flush()?;
        let target = held.resource();
        for (piece, at) in bytes.chunks(LOAD_BYTES).zip((target.offset..).step_by(LOAD_BYTES)) {
            let (load, len) = (self.take()?, piece.len() as u64);
            load.get_mapped_range_mut(..len)?.copy_from_slice(piece);
            load.unmap();
            let mut encoder = self.device.create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(&load, 0, &target.buffer, at, len);
            let (ferry, back) = (self.clone(), load.clone());
            encoder.map_buffer_on_submit(&load, wgpu::MapMode::Write, .., move |mapped| {
                ferry.give(mapped.ok().map(|()| back));
            });
            self.queue.submit([encoder.finish()]);
        }
        Ok(handle)
    }

    /// The memory of the mapped buffers.
    pub(super) fn bytes(&self) -> u64 {
        (self.fleet().made * LOAD_BYTES) as u64
    }

    /// Waits for the mapped buffers that are under way, and frees them all.
    pub(super) fn release(&self) -> Result<(), wgpu::PollError> {
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        let mut fleet = self.fleet();
        let idle = std::mem::take(&mut fleet.idle);
        fleet.made -= idle.len();
        Ok(())
    }

    fn fleet(&self) -> MutexGuard<'_, Fleet> {
        self.fleet.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A mapped buffer. Where all are under way, it waits for the queue and then makes one if it must.
    fn take(&self) -> Result<wgpu::Buffer, Box<dyn Error>> {
        let is_crowded = |fleet: &Fleet| fleet.idle.is_empty() && fleet.made >= MOST_LOADS;
        if is_crowded(&self.fleet()) {
            self.device.poll(wgpu::PollType::wait_indefinitely())?;
        }
        if let Some(load) = self.fleet().idle.pop() {
            return Ok(load);
        }
        let load = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: LOAD_BYTES as u64,
            usage: wgpu::BufferUsages::MAP_WRITE | wgpu::BufferUsages::COPY_SRC,
            mapped_at_creation: true,
        });
        self.fleet().made += 1;
        Ok(load)
    }

    /// Takes back a buffer; `None` for one that could not be mapped again.
    fn give(&self, load: Option<wgpu::Buffer>) {
        let mut fleet = self.fleet();
        match load.filter(|_| fleet.made <= MOST_LOADS) {
            Some(load) => fleet.idle.push(load),
            None => fleet.made -= 1,
        }
    }
}
