//! Everything needed to run a CubeCL kernel of your own on spikecube's buffers.
//!
//! **This module follows CubeCL's version.** It re-exports CubeCL and shows its types, so it changes when they do. The
//! rest of spikecube does not.
//!
//! ```
//! use spikecube_core::interop::{self, cubecl, cubecl::prelude::*, launch};
//! use spikecube_core::{Buffer, Device, DeviceSpec};
//!
//! /// One unit squares one element.
//! #[cube(launch)]
//! fn square(values: &mut [f32], len: usize) {
//!     if ABSOLUTE_POS < len {
//!         values[ABSOLUTE_POS] *= values[ABSOLUTE_POS];
//!     }
//! }
//!
//! fn main() -> spikecube_core::Result<()> {
//!     let device = Device::open(DeviceSpec::Auto)?;
//!     let mut values = Buffer::from_slice(&device, [3], &[1.0f32, 2.0, 3.0])?;
//!     match interop::queue(&device) {
//!         Some(queue) => launch!(queue, square, queue.elementwise(3), &mut values, 3)?,
//!         None => values.as_host_mut()?.iter_mut().for_each(|value| *value *= *value),
//!     }
//!     assert_eq!(values.to_vec()?, [1.0, 4.0, 9.0]);
//!     Ok(())
//! }
//! ```

mod cube_wide;
mod grid;
mod lend;
pub(crate) mod words;

use std::fmt::Display;

pub use cube_wide::{cube_exclusive_sum, cube_sum};
pub use cubecl;
use cubecl::{ir::ElemType, prelude::Client};
use cubecl_environment::stream::StreamId;
pub use grid::Grid;
#[doc(hidden)]
pub use lend::{Argument, Plain, note_launch};
pub use lend::{Words, WordsMut, launched_kernels, record_launches};

#[doc(inline)]
pub use crate::__launch as launch;
use crate::{Device, Element, Limits, Real, Result, device::fault};

/// The CubeCL side of a device: its client, its limits and the geometry of launches on it.
#[derive(Clone)]
pub struct Queue {
    client: Client,
    limits: Limits,
    watch: fault::Watch,
}

impl Queue {
    pub(crate) fn new(client: Client, limits: Limits) -> Self {
        Self { client, limits, watch: fault::Watch::start() }
    }

    pub(crate) fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    /// Makes a call that waits on CubeCL. It fails, naming `device`, also where any work before it was lost to a panic.
    pub(crate) fn wait<T, E: Display>(&self, device: &Device, call: impl FnOnce(&Client) -> Result<T, E>) -> Result<T> {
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
}

/// The CubeCL side of `device`, or `None` for the host.
pub fn queue(device: &Device) -> Option<&Queue> {
    device.queue.as_ref()
}

/// Wraps a caller's client as a device, on the client's own streams.
pub fn device(client: Client) -> Device {
    Device::of_client(None, client)
}

/// CubeCL's name for `T`, for a kernel's `#[define(T)]` argument.
pub fn elem<T: Element>() -> ElemType {
    T::KIND.0
}

/// CubeCL's names for `F` and the type that it is summed in, for a kernel's `#[define(F, S)]` argument.
pub fn floats<F: Real>() -> [ElemType; 2] {
    [elem::<F>(), elem::<F::Sum>()]
}
