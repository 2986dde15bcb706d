//! Where buffers live and operations run.

pub(crate) mod fault;
#[cfg(feature = "wgpu")]
pub(crate) mod ferry;
mod pool;
mod spec;

use std::{convert::Infallible, fmt, sync::Arc};

use cubecl::{
    MemoryScope,
    features::{Plane, TypeUsage},
    prelude::Client,
};
pub use spec::DeviceSpec;

use crate::{
    Element, Error, Result,
    interop::{Queue, elem},
};

/// Which forms of a kernel a device may choose from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Forms {
    /// The fastest that the device's properties and the problem's shape allow.
    #[default]
    Fastest,
    /// Only those that run on every backend: no planes, no vectors and 32 KiB of shared memory.
    Portable,
}

/// What a device reports about itself, as far as its [`Forms`] let kernels use it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of the largest buffer.
    pub buffer_bytes: u64,
    /// All its memory, where it says.
    pub memory_bytes: Option<u64>,
    /// The most units that work together in a cube: a power of two, and 1 on a CPU, where a barrier spins.
    pub cube_units: usize,
    /// The shared memory of one cube.
    pub shared_bytes: usize,
    /// The lanes of a plane, where plane operations exist and their size is fixed.
    pub plane_lanes: Option<usize>,
    /// The widest load that pays; 0 where vectors are not to be used.
    pub vector_bytes: usize,
    /// The cores, where the device is the processor itself.
    pub cpu_cores: Option<usize>,
}

/// The host or a CubeCL backend. Clones are the same device, and work on it runs in the order queued, from any thread.
#[derive(Clone)]
pub struct Device {
    spec: Option<DeviceSpec>,
    pub(crate) queue: Option<Queue>,
    pub(crate) pool: Arc<pool::Pool>,
    limits: Limits,
    pub(crate) poisons: bool,
    #[cfg(feature = "wgpu")]
    pub(crate) ferry: Option<Arc<ferry::Ferry>>,
}

impl Device {
    /// The host: plain Rust on rayon's threads.
    pub fn host() -> Self {
        let limits = Limits {
            buffer_bytes: isize::MAX as u64,
            memory_bytes: None,
            cube_units: 1,
            shared_bytes: 0,
            plane_lanes: None,
            vector_bytes: 0,
            cpu_cores: Some(rayon::current_num_threads()),
        };
        Self::assemble(Some(DeviceSpec::Host), None, limits)
    }

    fn assemble(spec: Option<DeviceSpec>, queue: Option<Queue>, limits: Limits) -> Self {
        Self {
            spec,
            queue,
            pool: Arc::default(),
            limits,
            poisons: false,
            #[cfg(feature = "wgpu")]
            ferry: None,
        }
    }

    /// Opens a device. Fails if its backend is not in this build, or it is not on this machine or does not start.
    ///
    /// CubeCL hides a panic of its own threads, so opening any device but the host adds a panic hook that notes one. Every
    /// device open at the time then fails its reads. A hook set later should call the one that it replaces.
    pub fn open(spec: DeviceSpec) -> Result<Self> {
        let spec = spec.resolve();
        let Some(found) = spec.find()? else { return Ok(Self::host()) };
        // CubeCL panics where a driver refuses a context, as it does when another process holds all the memory.
        fault::Watch::start().run(|| Self::start(spec, &found)).map_err(|cause| {
            Error::Device(format!("device {spec} did not start ({cause}): check that it has free memory and a driver"))
        })
    }

    fn start(spec: DeviceSpec, found: &cubecl::Device) -> Result<Self, Box<dyn std::error::Error>> {
        let device = || Self::of_client(Some(spec), Queue::on_one_stream(found.client()));
        #[cfg(feature = "wgpu")]
        if let cubecl::Device::Wgpu(adapter) = found {
            let ferry = ferry::Ferry::of(adapter)?;
            return Ok(Self { ferry, ..device() });
        }
        Ok(device())
    }

    pub(crate) fn of_client(spec: Option<DeviceSpec>, client: Client) -> Self {
        let limits = reported_limits(&client);
        Self::assemble(spec, Some(Queue::new(client, limits.clone())), limits)
    }

    /// The same device, choosing among `forms`. An operation follows the device of its first buffer.
    #[must_use]
    pub fn with_forms(&self, forms: Forms) -> Self {
        let mut device = self.clone();
        if let Some(queue) = &mut device.queue {
            let mut limits = reported_limits(queue.client());
            if forms == Forms::Portable {
                (limits.plane_lanes, limits.vector_bytes) = (None, 0);
                limits.shared_bytes = limits.shared_bytes.min(32 << 10);
            }
            queue.set_limits(limits.clone());
            device.limits = limits;
        }
        device
    }

    /// The same device, filling each [`Buffer::empty`](crate::Buffer::empty) with set bits (NaN, or the largest
    /// integer), so that a test sees an element that was never written.
    #[must_use]
    pub fn with_poisoned_memory(&self) -> Self {
        Self { poisons: true, ..self.clone() }
    }

    /// The name that opens this device again; `None` for one made from a caller's client.
    pub fn spec(&self) -> Option<DeviceSpec> {
        self.spec
    }

    /// Whether this is the host.
    pub fn is_host(&self) -> bool {
        self.queue.is_none()
    }

    /// What the device reports.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Whether operations on this device can compute with `T`.
    pub fn supports<T: Element>(&self) -> bool {
        self.queue.as_ref().is_none_or(|queue| {
            let usage = queue.client().features().types.elem.get(&elem::<T>());
            usage.is_some_and(|usage| usage.contains(TypeUsage::Buffer) && usage.contains(TypeUsage::Conversion))
        })
    }

    /// Waits until all queued work is done. Fails if the device did.
    pub fn sync(&self) -> Result<()> {
        let Some(queue) = &self.queue else { return Ok(()) };
        queue.wait(self, |client| cubecl::future::block_on(client.sync()))
    }

    /// The device memory that this process holds for buffers, in use or kept for reuse; `None` on the host, and once the
    /// device has failed.
    pub fn reserved_bytes(&self) -> Option<u64> {
        let report = |client: &Client| Ok::<_, Infallible>(client.memory_report(MemoryScope::Device));
        let bytes = self.queue.as_ref()?.wait(self, report).ok()?.usage().bytes_reserved;
        #[cfg(feature = "wgpu")]
        let bytes = bytes + self.ferry.as_ref().map_or(0, |ferry| ferry.bytes());
        Some(bytes)
    }

    /// What an upload of `bytes` may add to [`Device::reserved_bytes`] beside the buffer itself.
    pub fn upload_overhead(&self, bytes: u64) -> u64 {
        #[cfg(feature = "wgpu")]
        if self.ferry.is_some() {
            return bytes.next_multiple_of(ferry::LOAD_BYTES as u64);
        }
        let _ = bytes;
        0
    }

    /// Gives back the memory that is kept for reuse. Fails if the device did.
    pub fn release_memory(&self) -> Result<()> {
        self.pool.clear();
        let Some(queue) = &self.queue else { return Ok(()) };
        #[cfg(feature = "wgpu")]
        self.ferry.iter().try_for_each(|ferry| queue.wait(self, |_| ferry.release()))?;
        queue.wait(self, Client::memory_cleanup)
    }
}

fn reported_limits(client: &Client) -> Limits {
    let properties = client.properties();
    let hardware = &properties.hardware;
    let planes = properties.features.plane.contains(Plane::Ops) && hardware.plane_size_min == hardware.plane_size_max;
    let cpu_cores = hardware.num_cpu_cores.map(|cores| cores as usize);
    let units = hardware.max_units_per_cube.min(hardware.max_cube_dim.0).max(1);
    Limits {
        buffer_bytes: properties.memory.max_page_size,
        memory_bytes: properties.memory.max_memory(),
        cube_units: if cpu_cores.is_some() { 1 } else { 1 << units.ilog2() },
        shared_bytes: hardware.max_shared_memory_size,
        plane_lanes: Some(hardware.plane_size_max as usize).filter(|&lanes| planes && lanes > 1),
        vector_bytes: (hardware.load_width as usize / 8).min(16),
        cpu_cores,
    }
}

/// Two devices are equal when they can use each other's buffers.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        let id = |device: &Self| device.queue.as_ref().map(|queue| queue.client().service_id());
        id(self) == id(other)
    }
}

/// As `cuda:0 (NVIDIA H100 80GB HBM3)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(queue) = &self.queue else { return write!(f, "host ({} threads)", rayon::current_num_threads()) };
        let client = queue.client();
        let spec = self.spec.map_or_else(|| client.name().to_owned(), |spec| spec.to_string());
        write!(f, "{spec} ({})", client.properties().identity.name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Keeps compiled kernels in the user's cache folder, so that the next run of this build skips compiling them.
///
/// It sets CubeCL's configuration for the process, so a program calls it, before it opens a device, and a library does
/// not. Returns whether it took effect: not without the feature `kernel-cache`, nor once a device was opened.
pub fn cache_kernels() -> bool {
    #[cfg(feature = "kernel-cache")]
    {
        use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig};

        let mut config = CubeClRuntimeConfig::default();
        config.compilation.cache = true;
        config.environment.name = "spikecube".to_owned();
        config.environment.path = CacheConfig::Global;
        config.environment.records.level = cubecl::records::RecordLevel::Off;
        CubeClRuntimeConfig::try_set(config.override_from_env())
    }
    #[cfg(not(feature = "kernel-cache"))]
    false
}
