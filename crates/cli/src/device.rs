//! Opening and listing devices.

use std::{
    mem::ManuallyDrop,
    panic::resume_unwind,
    thread::{self, JoinHandle},
};

use indicatif::HumanBytes;
use spikecube_core::{Device, DeviceSpec, cache_kernels};

use crate::{
    Result,
    console::{print, say},
};

/// A device that opens on its own thread, since a driver takes longer to start than any file to open.
pub struct Opening(DeviceSpec, JoinHandle<spikecube_core::Result<Device>>);

impl Opening {
    pub fn start(spec: DeviceSpec) -> Self {
        cache_kernels();
        Self(spec, thread::spawn(move || Device::open(spec)))
    }

    /// Says which device it is. The system frees it, at the exit.
    pub fn wait(self) -> Result<ManuallyDrop<Device>> {
        let device = self.1.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        say(format!("device: {device}{}", if self.0 == DeviceSpec::Auto { ", chosen by auto" } else { "" }));
        Ok(ManuallyDrop::new(device))
    }
}

pub fn list() -> Result<()> {
    for (rank, spec) in DeviceSpec::available().into_iter().enumerate() {
        let line = match Device::open(spec) {
            Ok(device) => match device.limits().memory_bytes {
                Some(bytes) => format!("{device}, {}", HumanBytes(bytes)),
                None => device.to_string(),
            },
            Err(error) => error.to_string(),
        };
        print(format!("{line}{}", if rank == 0 { "  <- auto" } else { "" }))?;
    }
    if !cfg!(feature = "cuda") {
        say("this build has no cuda: for NVIDIA's cards it is the fastest, and `--features cuda` adds it");
    }
    Ok(())
}
