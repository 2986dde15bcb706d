//! Where buffers live and operations run.

#[cfg(feature = "wgpu")]
mod adapter;
mod fault;
mod grid;
mod kernel_cache;
mod limits;
#[cfg(feature = "cuda")]
pub(crate) mod pinned_pool;
mod pool;
mod queue;
mod spec;
#[cfg(feature = "wgpu")]
pub(crate) mod upload_pool;

use std::{convert::Infallible, fmt, sync::Arc};

use cubecl::{MemoryScope, features::TypeUsage, prelude::Client};
pub use grid::Grid;
pub use kernel_cache::{Compiler, cache_kernels};
use limits::reported_limits;
pub use limits::{Forms, Limits};
pub use queue::Queue;
pub use spec::DeviceSpec;

use crate::{Element, Error, Result, element::elem};

/// The host or a CubeCL backend. Clones are the same device, and work on it runs in the order queued, from any thread.
#[derive(Clone)]
pub struct Device {
    spec: Option<DeviceSpec>,
    pub(crate) queue: Option<Queue>,
    pub(crate) pool: Arc<pool::Pool>,
    limits: Limits,
    pub(crate) poisons: bool,
    #[cfg(feature = "wgpu")]
    pub(crate) upload_pool: Option<Arc<upload_pool::UploadPool>>,
    #[cfg(feature = "cuda")]
    pub(crate) pinned_pool: Option<Arc<pinned_pool::PinnedPool>>,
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
            upload_pool: None,
            #[cfg(feature = "cuda")]
            pinned_pool: match spec {
                Some(DeviceSpec::Cuda(ordinal)) => Some(Arc::new(pinned_pool::PinnedPool::new(ordinal))),
                _ => None,
            },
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
        let client = || Queue::on_one_stream(found.client());
        #[cfg(feature = "wgpu")]
        if let cubecl::Device::Wgpu(name) = found
            && let Some(adapter) = adapter::start(name)?
        {
            let client = client();
            let mut limits = reported_limits(&client);
            limits.memory_bytes = limits.memory_bytes.or(adapter.memory_bytes);
            let device = Self::assemble(Some(spec), Some(Queue::new(client, limits.clone())), limits);
            return Ok(Self { upload_pool: Some(adapter.upload_pool), ..device });
        }
        Ok(Self::of_client(Some(spec), client()))
    }

    pub(crate) fn of_client(spec: Option<DeviceSpec>, client: Client) -> Self {
        let limits = reported_limits(&client);
        let queue = Queue::new(client, limits.clone());
        let spins = matches!(spec, Some(DeviceSpec::Cuda(_)));
        Self::assemble(spec, Some(if spins { queue.downloading_in_turns() } else { queue }), limits)
    }

    /// The same device, choosing among `forms`. An operation follows the device of its first buffer.
    #[must_use]
    pub fn with_forms(&self, forms: Forms) -> Self {
        let mut device = self.clone();
        if let Some(queue) = &mut device.queue {
            let mut limits = Limits { memory_bytes: self.limits.memory_bytes, ..reported_limits(queue.client()) };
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
        let bytes = bytes + self.upload_pool.as_ref().map_or(0, |pool| pool.bytes());
        Some(bytes)
    }

    /// What an upload of `bytes` may add to [`Device::reserved_bytes`] beside the buffer itself.
    pub fn upload_overhead(&self, bytes: u64) -> u64 {
        #[cfg(feature = "wgpu")]
        if self.upload_pool.is_some() {
            return bytes.next_multiple_of(upload_pool::BUFFER_BYTES as u64);
        }
        let _ = bytes;
        0
    }

    /// Gives back the memory that is kept for reuse. Fails if the device did.
    pub fn release_memory(&self) -> Result<()> {
        self.pool.clear();
        let Some(queue) = &self.queue else { return Ok(()) };
        #[cfg(feature = "wgpu")]
        self.upload_pool.iter().try_for_each(|pool| queue.wait(self, |_| pool.release()))?;
        queue.wait(self, Client::memory_cleanup)?;
        // CubeCL has now dropped the bytes of past uploads.
        #[cfg(feature = "cuda")]
        self.pinned_pool.iter().for_each(|pool| pool.clear());
        Ok(())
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
