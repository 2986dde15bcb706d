//! What an operation takes to lie past the ends of a channel.

pub(crate) mod host;
pub(crate) mod kernel;

use spikecube_core::{Buffer, Device, Error, Real, Result, ensure};

/// The most samples in a channel: kernels count positions, which go past both ends, in `i32`.
pub(crate) const MOST_SAMPLES: usize = 2_000_000_000;

/// How a channel `a b c d` goes on past its ends.
///
/// All but `Zero` and `Nearest` copy from the channel, which must then be longer than the padding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Edge {
    /// `0 0 | a b c d | 0 0`: `constant` in `scipy.ndimage` and `resample_poly`.
    Zero,
    /// `a a | a b c d | d d`: `nearest` in `scipy.ndimage`, `edge` in `resample_poly`, `constant` in `sosfiltfilt`.
    Nearest,
    /// `b a | a b c d | d c`: `reflect` in `scipy.ndimage`, `symmetric` in `resample_poly`.
    Symmetric,
    /// `c b | a b c d | c b`: `mirror` in `scipy.ndimage`, `reflect` in `resample_poly`, `even` in `sosfiltfilt`.
    Even,
    /// `2a−c 2a−b | a b c d | 2d−c 2d−b`: `antireflect` in `resample_poly`, `odd` in `sosfiltfilt`.
    Odd,
    /// `c d | a b c d | a b`: `wrap`.
    Wrap,
}

impl Edge {
    /// Checks that `traces` are on `device` and can be extended by `padding` samples at each end.
    pub(crate) fn check<F: Real>(self, traces: &Buffer<F, 2>, device: &Device, padding: usize) -> Result<()> {
        traces.check("traces", device, traces.shape())?;
        let samples = traces.shape()[1];
        if samples > MOST_SAMPLES {
            return Err(Error::TooLarge(format!(
                "a channel has {samples} samples, and the limit is {MOST_SAMPLES}: split the work into chunks"
            )));
        }
        ensure!(
            matches!(self, Self::Zero | Self::Nearest) || traces.is_empty() || samples > padding,
            "a signal of {samples} samples is too short for its padding of {padding} (Edge::{self:?}): \
             give at least {} samples, laid out as [channel, sample], or choose the edge Nearest or Zero",
            padding + 1
        );
        Ok(())
    }
}
