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
#[cfg(feature = "cuda")]
mod cuda;
mod lend;

pub use cube_wide::{cube_exclusive_sum, cube_sum};
pub use cubecl;
use cubecl::{ir::ElemType, prelude::Client};
#[cfg(feature = "cuda")]
pub use cuda::{CudaMemory, in_cuda_context};
#[doc(hidden)]
pub use lend::{Argument, Plain};
pub use lend::{Words, WordsMut, lend, lend_mut};

#[doc(inline)]
pub use crate::__launch as launch;
#[doc(hidden)]
pub use crate::launched::note_launch;
use crate::{Device, Real};
pub use crate::{
    device::{Grid, Queue},
    element::elem,
    launched::{launched_kernels, record_launches},
};

/// The CubeCL side of `device`, or `None` for the host.
pub fn queue(device: &Device) -> Option<&Queue> {
    device.queue.as_ref()
}

/// Wraps a caller's client as a device, on the client's own streams.
pub fn device(client: Client) -> Device {
    Device::of_client(None, client)
}

/// CubeCL's names for `F` and the type that it is summed in, for a kernel's `#[define(F, S)]` argument.
pub fn floats<F: Real>() -> [ElemType; 2] {
    [elem::<F>(), elem::<F::Sum>()]
}
