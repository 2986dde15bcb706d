//! Pieces for a kernel of your own. **This module follows CubeCL's version**, as [`spikecube_core::interop`] does.

pub use crate::{exponential::exponential, resample::delay::kernel::sinc_weight};
