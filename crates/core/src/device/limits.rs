//! What a device lets kernels use.

use cubecl::{features::Plane, prelude::Client};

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
    /// All its memory, where it says: wgpu does on Vulkan. An integrated adapter gives its share of the host's.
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

pub(super) fn reported_limits(client: &Client) -> Limits {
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
