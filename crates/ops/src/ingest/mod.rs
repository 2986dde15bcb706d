//! From the interleaved frames of a file to traces.

mod host;
mod kernel;

use spikecube_core::{Buffer, Device, Element, Real, Result, ensure, interop};

use self::sealed::Encoding;

mod sealed {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    pub enum Encoding {
        I16,
        U16,
        I32,
        F32,
    }

    pub trait Sealed {
        const ENCODING: Encoding;

        fn value<S: spikecube_core::Wide>(self) -> S;
    }
}

/// A type that samples are stored in: `i16`, `u16` (whose zero is at 32,768), `i32` or `f32`.
pub trait Raw: Element + sealed::Sealed {}

macro_rules! raw {
    ($($type:ty: $encoding:ident, $zero:expr;)+) => {$(
        impl Raw for $type {}

        impl sealed::Sealed for $type {
            const ENCODING: Encoding = Encoding::$encoding;

            #[inline(always)]
            fn value<S: spikecube_core::Wide>(self) -> S {
                S::of(f64::from(self)) - S::of($zero)
            }
        }
    )+};
}

raw! {
    i16: I16, 0.0;
    u16: U16, 32_768.0;
    i32: I32, 0.0;
    f32: F32, 0.0;
}

/// Where one channel is stored, and its scale: a sample is `(raw - offset) * gain`.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Column {
    /// Its place in a frame, from 0.
    pub index: usize,
    /// The raw value that stands for zero; for `u16`, counted from 32,768.
    pub offset: f64,
    /// The size of one raw step.
    pub gain: f64,
}

impl Column {
    /// The channel stored at `index`.
    pub fn new(index: usize, offset: f64, gain: f64) -> Self {
        Self { index, offset, gain }
    }
}

/// Turns frames, `[sample, stored column]`, into traces of `F`, `[channel, sample]`.
///
/// A raw value is rounded to [`Real::Sum`] first, which changes only an `i32` beyond ±2²⁴ in `f32`. A NaN stays NaN, in
/// its place alone. It needs no margin.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::ingest::{Column, Ingest};
///
/// let device = Device::host();
/// // Two channels and a sync word, which is left out.
/// let frames = Buffer::from_slice(&device, [2, 3], &[10i16, 20, 64, 12, 24, 64])?;
/// let ingest = Ingest::<f32>::new(&device, 3, &[Column::new(0, 0.0, 0.5), Column::new(1, 20.0, 2.0)])?;
/// assert_eq!(ingest.apply(&frames)?.to_vec()?, [5.0, 6.0, 0.0, 8.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Ingest<F: Real> {
    stored: usize,
    columns: Buffer<u32, 1>,
    /// `[channel, (offset, gain)]`.
    scales: Buffer<F::Sum, 2>,
}

impl<F: Real> Ingest<F> {
    /// Prepares for frames of `stored` columns, with one channel for each of `columns`, in that order.
    ///
    /// Fails if a column is outside the frame, or its offset or gain is not finite.
    pub fn new(device: &Device, stored: usize, columns: &[Column]) -> Result<Self> {
        let scale = |column: &Column| [column.offset, column.gain].map(F::Sum::of);
        for (channel, column @ &Column { index, offset, gain }) in columns.iter().enumerate() {
            ensure!(index < stored, "channel {channel} is in column {index}, but a frame has {stored}, counted from 0");
            ensure!(
                scale(column).iter().all(|value| value.as_f64().is_finite()),
                "channel {channel} has the offset {offset:?} and the gain {gain:?}: both must be finite in {}",
                F::Sum::NAME
            );
        }
        let indices: Vec<_> = columns.iter().map(|column| column.index as u32).collect();
        let scales: Vec<_> = columns.iter().flat_map(scale).collect();
        Ok(Self {
            stored,
            columns: Buffer::from_slice(device, [columns.len()], &indices)?,
            scales: Buffer::from_slice(device, [columns.len(), 2], &scales)?,
        })
    }

    /// The traces in `frames`. Fails if those are on another device or have another number of columns.
    pub fn apply<T: Raw>(&self, frames: &Buffer<T, 2>) -> Result<Buffer<F, 2>> {
        let (device, samples) = (frames.device(), frames.shape()[0]);
        frames.check("frames", self.columns.device(), [samples, self.stored])?;
        let mut traces = Buffer::empty(device, [self.columns.len(), samples])?;
        match interop::queue(device) {
            None => {
                let (columns, scales) = (self.columns.as_host()?, self.scales.as_host()?);
                host::ingest(frames.as_host()?, frames.shape(), columns, scales, traces.as_host_mut()?);
            }
            Some(queue) => kernel::ingest(queue, self, frames, &mut traces)?,
        }
        Ok(traces)
    }
}
