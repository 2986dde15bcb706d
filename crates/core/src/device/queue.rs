//! The CubeCL side of a device.

use std::{
    fmt::Display,
    sync::{Arc, Mutex, PoisonError},
};

use cubecl::{bytes::Bytes, future::block_on, prelude::Client, server::Handle};
use cubecl_environment::stream::StreamId;
use spikecube_base::Turns;

use super::{fault, grid::Grid, limits::Limits};
use crate::{Element, Result};

/// The units in a cube of an elementwise launch on a GPU.
const UNITS: usize = 256;

/// The CubeCL side of a device: its client, its limits and the geometry of launches on it.
#[derive(Clone)]
pub struct Queue {
    client: Client,
    limits: Limits,
    watch: fault::Watch,
    /// Where a wait for the device spins, only the oldest download waits, and the others sleep.
    downloads: Option<Arc<Turns>>,
    submitting: Arc<Mutex<()>>,
}

impl Queue {
    pub(crate) fn new(client: Client, limits: Limits) -> Self {
        Self { client, limits, watch: fault::Watch::start(), downloads: None, submitting: Arc::default() }
    }

    /// For a backend whose waits spin, on one stream.
    pub(crate) fn downloading_in_turns(self) -> Self {
        Self { downloads: Some(Arc::new(Turns::new(1))), ..self }
    }

    /// Makes one call that queues work. A thread that finds CubeCL's queue full spins, so the others sleep meanwhile.
    #[doc(hidden)]
    pub fn submit<T>(&self, call: impl FnOnce(&Client) -> T) -> T {
        let _alone = self.submitting.lock().unwrap_or_else(PoisonError::into_inner);
        call(&self.client)
    }

    /// Downloads some memory, with one wait. It fails as [`Queue::wait`] does.
    pub(crate) fn read(&self, device: &dyn Display, handles: Vec<Handle>) -> Result<Vec<Bytes>> {
        self.wait(device, |client| {
            let queued = client.read_async(handles);
            let _turn = self.downloads.as_deref().map(Turns::take);
            block_on(queued)
        })
    }

    pub(crate) fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    /// Makes a call that waits on CubeCL. It fails, naming `device`, also where any work before it was lost to a panic.
    pub(crate) fn wait<T, E: Display>(
        &self,
        device: &dyn Display,
        call: impl FnOnce(&Client) -> Result<T, E>,
    ) -> Result<T> {
        self.watch.run(|| call(&self.client)).map_err(|cause| fault::explained(device, &cause))
    }

    /// CubeCL gives each thread a stream with its own memory pool. One stream for all keeps work in the order queued
    /// and memory in one pool, whichever thread calls.
    pub(crate) fn on_one_stream(mut client: Client) -> Client {
        static STREAM: std::sync::LazyLock<StreamId> = std::sync::LazyLock::new(StreamId::allocate);
        // SAFETY: the device's own thread runs every submission in turn, so threads may share a stream.
        unsafe { client.set_stream(*STREAM) };
        client
    }

    /// CubeCL's client.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// What kernels may use. Choose a kernel's form from this, so that [`Forms`](crate::Forms) can force each.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    fn fold(&self, cubes: usize, units: usize) -> Grid {
        Grid::fold(cubes, units, self.client.properties().hardware.max_cube_count.0 as usize)
    }

    /// At least `len` independent units, numbered by `ABSOLUTE_POS`. They use no barrier and no shared memory.
    pub fn elementwise(&self, len: usize) -> Grid {
        let units = self.limits.cpu_cores.unwrap_or(self.limits.cube_units.min(UNITS));
        self.fold(len.div_ceil(units), units)
    }

    /// One cube for each of `tiles`, numbered by `CUBE_POS`, whose units work together.
    ///
    /// It has `units` of them, or [`Limits::cube_units`](crate::Limits) if that is less, and so as few as one: units
    /// share out a tile with `range_stepped(UNIT_POS, .., CUBE_DIM)`.
    pub fn tiles(&self, tiles: usize, units: usize) -> Grid {
        self.fold(tiles, units.clamp(1, self.limits.cube_units))
    }

    /// [`Queue::tiles`] over `[channel, sample]`, each tile `span` samples of one channel, with the tiles per channel.
    ///
    /// Cube `c` has channel `c / per_channel`, from sample `c % per_channel * span`.
    pub fn channel_tiles(&self, [channels, samples]: [usize; 2], span: usize, units: usize) -> (Grid, usize) {
        let per_channel = samples.div_ceil(span.max(1));
        (self.tiles(channels * per_channel, units), per_channel)
    }

    /// The size of the widest vector of `T` that pays and divides `len`: 1, 2 or 4.
    pub fn vector_size<T: Element>(&self, len: usize) -> usize {
        let widest = self.limits.vector_bytes / size_of::<T>();
        [4, 2].into_iter().find(|&size| size <= widest && len.is_multiple_of(size)).unwrap_or(1)
    }
}
