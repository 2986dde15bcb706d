#![doc = include_str!("../README.md")]

mod buffer;
mod convert;
mod count;
mod device;
mod element;
mod gather;
pub mod interop;
mod launched;
mod packed;
mod reduce;
mod scan;
mod select;
mod sort;
mod staging;

pub use buffer::Buffer;
pub use convert::convert;
pub use count::Count;
pub use device::{Compiler, Device, DeviceSpec, Forms, Limits, cache_kernels};
pub use element::{Element, Real, Wide};
pub use gather::gather;
pub use half::f16;
pub use packed::Packed;
pub use reduce::{Reduction, reduce_rows};
pub use scan::exclusive_scan;
pub use select::{Selection, select};
pub use sort::sort_by_key;
pub use spikecube_base::{Error, Result, ensure};
pub use staging::Staging;
