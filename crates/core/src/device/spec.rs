//! Naming a device, and finding it.

use std::{fmt, str::FromStr};

use cubecl::device::{DeviceUnavailable, WgpuDevice, WgpuDeviceKind};

use crate::{Error, Result};

/// Which device to open. It parses from and prints as `auto`, `host`, `cpu`, `wgpu[:N]`, `cuda[:N]` or `hip[:N]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum DeviceSpec {
    /// CUDA, else a hardware wgpu adapter, else the host.
    #[default]
    Auto,
    /// Plain Rust on all cores.
    Host,
    /// CubeCL's CPU runtime, which runs the kernels. The host is faster.
    Cpu,
    /// A Vulkan, Metal or DirectX adapter: discrete ones count first, then integrated, virtual and software ones.
    Wgpu(usize),
    /// An NVIDIA card.
    Cuda(usize),
    /// An AMD card under ROCm. Untested.
    Hip(usize),
}

impl fmt::Display for DeviceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wgpu(index) | Self::Cuda(index) | Self::Hip(index) => write!(f, "{}:{index}", self.backend()),
            _ => f.write_str(self.backend()),
        }
    }
}

impl FromStr for DeviceSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let (name, index) = lower.split_once(':').map_or((&*lower, None), |(name, index)| (name, Some(index)));
        match (name, index, index.map_or(Ok(0), str::parse::<u8>)) {
            ("auto", None, _) => Ok(Self::Auto),
            ("host", None, _) => Ok(Self::Host),
            ("cpu", None, _) => Ok(Self::Cpu),
            ("wgpu", _, Ok(index)) => Ok(Self::Wgpu(index.into())),
            ("cuda", _, Ok(index)) => Ok(Self::Cuda(index.into())),
            ("hip", _, Ok(index)) => Ok(Self::Hip(index.into())),
            _ => Err(Error::Invalid(format!("unknown device {text:?}: use auto, host, cpu, wgpu[:N] or cuda[:N]"))),
        }
    }
}

impl DeviceSpec {
    /// The name without the index, which for a CubeCL backend is also its Cargo feature.
    pub fn backend(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Host => "host",
            Self::Cpu => "cpu",
            Self::Wgpu(_) => "wgpu",
            Self::Cuda(_) => "cuda",
            Self::Hip(_) => "hip",
        }
    }

    /// Every device that this build finds on this machine, in the order in which `auto` prefers them.
    pub fn available() -> Vec<Self> {
        let cards = |kind: fn(usize) -> Self| (0..).map(kind).take_while(|spec| spec.find().is_ok());
        let (hardware, all) = (hardware_adapters(), adapters().len());
        (cards(Self::Cuda).chain((0..hardware).map(Self::Wgpu)).chain([Self::Host]).chain(cards(Self::Hip)))
            .chain((hardware..all).map(Self::Wgpu))
            .chain(Some(Self::Cpu).filter(|spec| spec.find().is_ok()))
            .collect()
    }

    /// What `Auto` stands for here.
    pub(super) fn resolve(self) -> Self {
        match self {
            Self::Auto if Self::Cuda(0).find().is_ok() => Self::Cuda(0),
            Self::Auto if hardware_adapters() > 0 => Self::Wgpu(0),
            Self::Auto => Self::Host,
            named => named,
        }
    }

    /// CubeCL's name for the device, or `None` for the host.
    pub(super) fn find(self) -> Result<Option<cubecl::Device>> {
        let found = match self {
            Self::Auto | Self::Host => return Ok(None),
            Self::Cpu => cubecl::Device::cpu(),
            Self::Cuda(index) => cubecl::Device::cuda(index),
            Self::Hip(index) => cubecl::Device::rocm(index),
            Self::Wgpu(index) => {
                let (runtime, adapters) = (cubecl::RuntimeId::Wgpu, adapters());
                adapters.get(index).cloned().map(cubecl::Device::Wgpu).ok_or(match cfg!(feature = "wgpu") {
                    true => DeviceUnavailable::NoSuchDevice { runtime, available: adapters.len() },
                    false => DeviceUnavailable::NotLinked(runtime),
                })
            }
        };
        let backend = self.backend();
        found.map(Some).map_err(|why| {
            Error::Unavailable(match why {
                DeviceUnavailable::NotLinked(_) => format!(
                    "device {self} is not in this build: rebuild with `--features {backend}`, or choose device auto"
                ),
                DeviceUnavailable::NoSuchDevice { available: 0, .. } => format!(
                    "device {self} is not on this machine: no {backend} device was found; \
                     install its driver, or choose device auto"
                ),
                DeviceUnavailable::NoSuchDevice { available, .. } => format!(
                    "device {self} is not on this machine: choose from {backend}:0 to {backend}:{}",
                    available - 1
                ),
            })
        })
    }
}

/// Discrete, integrated, virtual and then software adapters. They are listed once, since each listing starts the drivers.
fn adapters() -> &'static [WgpuDevice] {
    #[cfg(feature = "wgpu")]
    {
        use cubecl_core::device::Device as _;
        use cubecl_runtime::runtime::Runtime as _;

        static FOUND: std::sync::LazyLock<Vec<WgpuDevice>> = std::sync::LazyLock::new(|| {
            let rank = |adapter: &WgpuDevice| match adapter.kind {
                WgpuDeviceKind::DiscreteGpu(_) => Some(0),
                WgpuDeviceKind::IntegratedGpu(_) => Some(1),
                WgpuDeviceKind::VirtualGpu(_) => Some(2),
                WgpuDeviceKind::Cpu => Some(3),
                _ => None,
            };
            let listed = <cubecl_wgpu::WgpuRuntime>::enumerate_all_devices().into_iter().map(WgpuDevice::from_id);
            let mut found: Vec<_> = listed.filter(|adapter| rank(adapter).is_some()).collect();
            found.sort_by_key(rank);
            // CubeCL has one name for all software adapters.
            found.dedup();
            found
        });
        &FOUND
    }
    #[cfg(not(feature = "wgpu"))]
    &[]
}

fn hardware_adapters() -> usize {
    adapters().iter().filter(|adapter| adapter.kind != WgpuDeviceKind::Cpu).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_and_print() {
        assert_eq!(" CUDA:1 ".parse(), Ok(DeviceSpec::Cuda(1)));
        assert_eq!("wgpu".parse::<DeviceSpec>().unwrap().to_string(), "wgpu:0");
        for bad in ["gpu", "host:0", "cuda:-1", "cuda:65536", ""] {
            assert!(bad.parse::<DeviceSpec>().unwrap_err().to_string().contains("use auto"), "{bad}");
        }
    }

    #[test]
    fn a_missing_device_is_named() {
        assert!(DeviceSpec::Cuda(200).find().unwrap_err().to_string().starts_with("device cuda:200 is not"));
    }
}
