//! Starting a wgpu adapter ourselves, to reach what CubeCL keeps to itself: its queue and the size of its memory.

use std::sync::{Arc, Mutex, PoisonError};

use cubecl::device::WgpuDevice;
use cubecl_wgpu::{AutoGraphicsApi, RuntimeOptions, WgpuInitError, wgpu};

use super::upload_pool::UploadPool;

#[derive(Clone)]
pub(super) struct Adapter {
    pub upload_pool: Arc<UploadPool>,
    pub memory_bytes: Option<u64>,
}

/// Starts `device`, once in a process; `None` if other code has started it, and so holds its queue.
pub(super) fn start(device: &WgpuDevice) -> Result<Option<Adapter>, WgpuInitError> {
    static STARTED: Mutex<Vec<(WgpuDevice, Option<Adapter>)>> = Mutex::new(Vec::new());
    let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, adapter)) = started.iter().find(|(other, _)| other == device) {
        return Ok(adapter.clone());
    }
    let adapter = match cubecl_wgpu::try_init_setup::<AutoGraphicsApi>(device, RuntimeOptions::try_default()?) {
        Ok(setup) => Some(Adapter {
            memory_bytes: memory_bytes(&setup.adapter),
            upload_pool: Arc::new(UploadPool::new(setup.device, setup.queue)),
        }),
        Err(WgpuInitError::Registration { .. }) => None,
        Err(error) => return Err(error),
    };
    started.push((device.clone(), adapter.clone()));
    Ok(adapter)
}

/// The largest of a Vulkan adapter's own heaps. A card may also list the part of it that a processor can write.
#[cfg(any(windows, target_os = "linux"))]
fn memory_bytes(adapter: &wgpu::Adapter) -> Option<u64> {
    /// `VK_MEMORY_HEAP_DEVICE_LOCAL_BIT`.
    const DEVICE_LOCAL: u32 = 1;
    // SAFETY: the handles are the live adapter's own, and the one call only reads its properties.
    let memory = unsafe {
        let vulkan = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
        vulkan.shared_instance().raw_instance().get_physical_device_memory_properties(vulkan.raw_physical_device())
    };
    let heaps = memory.memory_heaps.iter().take(memory.memory_heap_count as usize);
    let local = heaps.filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0);
    local.map(|heap| heap.size).max().filter(|&bytes| bytes > 0)
}

#[cfg(not(any(windows, target_os = "linux")))]
fn memory_bytes(_: &wgpu::Adapter) -> Option<u64> {
    None
}
