//! Filters along time, for each channel of `[channel, sample]` traces.
//!
//! A filter is prepared once for a device and then applied to chunk after chunk, with no upload or download. Each says
//! what `margin` a chunk needs on each side; a chain needs the sum of its filters' margins.

pub(crate) mod bank;
mod design;
pub(crate) mod edge;
mod energy;
pub(crate) mod fir;
mod iir;
mod median;
mod tones;

pub use design::{Band, Sos};
pub use edge::Edge;
pub use energy::teager_kaiser;
pub use fir::Fir;
pub use iir::{Causal, Start, ZeroPhase};
pub use median::running_median;
use spikecube_core::Wide;
pub use tones::ToneFilter;

/// `a * b + c`, in one rounding where the processor has that: elsewhere `mul_add` is a slow call.
#[inline(always)]
pub(crate) fn multiply_add<S: Wide, const FUSED: bool>(a: S, b: S, c: S) -> S {
    if FUSED { a.mul_add(b, c) } else { a * b + c }
}
