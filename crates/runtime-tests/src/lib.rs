//! The harness of the runtime tests and the benchmarks.
//!
//! A check is a function of a [`Device`](spikecube_core::Device). A [`Suite`] makes one named test of it for the host
//! and for each backend, as `wgpu::peaks::ties::f16`, and ends with a test that every kernel was launched.
//!
//! `SPIKECUBE_BACKENDS=cpu,wgpu` names the backends to test, by default all that were built in. One that cannot run
//! fails its tests. The binary holds its fixtures, so it can be copied to a machine that has the GPU.

mod bench;
mod data;
mod suite;

pub use bench::Bench;
pub use data::{assert_close, download, integers, noise, numbers, property, rounding, upload};
pub use suite::{Outcome, Suite};
