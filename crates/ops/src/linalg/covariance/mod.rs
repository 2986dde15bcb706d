//! Covariance, chunk by chunk.
//!
//! Each chunk is centred on its own mean and merged by the update of Chan, Golub and LeVeque (1979), so an offset far
//! larger than the signal does not swamp it.

mod host;
mod kernel;

use std::ops::Range;

use spikecube_core::{Buffer, Device, Real, Result, ensure, interop};

use crate::stats::check_range;

/// The covariance between channels, accumulated on the device over any number of chunks.
///
/// It needs no margin, and how the samples are split into chunks changes only the rounding. A NaN or an infinity makes
/// its channel's row and column NaN.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::linalg::Covariance;
///
/// let device = Device::host();
/// let mut covariance = Covariance::new(&device, 2)?;
/// for chunk in [[1.0f32, 3.0, 2.0, 6.0], [3.0, 1.0, 6.0, 2.0]] {
///     covariance.add(&Buffer::from_slice(&device, [2, 2], &chunk)?, 0..2)?;
/// }
/// assert_eq!(covariance.mean()?, [2.0, 4.0]);
/// assert_eq!(covariance.matrix()?, [1.0, 2.0, 2.0, 4.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Covariance<F: Real> {
    samples: u64,
    mean: Buffer<F::Sum, 1>,
    /// The sums of products about the mean, on and below the diagonal.
    scatter: Buffer<F::Sum, 2>,
}

/// How a chunk is merged with the samples before it, given the step from their mean to its own.
#[derive(Clone, Copy)]
struct Merge {
    /// The share of the step by which the mean moves.
    share: f64,
    /// The weight of the step's outer product in the scatter.
    weight: f64,
}

impl<F: Real> Covariance<F> {
    /// The covariance of no samples yet. Fails if the device cannot hold a matrix of `channels` by `channels`.
    pub fn new(device: &Device, channels: usize) -> Result<Self> {
        let scatter = Buffer::zeros(device, [channels, channels])?;
        Ok(Self { samples: 0, mean: Buffer::zeros(device, [channels])?, scatter })
    }

    /// Adds the samples of `traces` that lie in `range`.
    ///
    /// Fails if the traces are on another device or have another number of channels, or the range leaves them.
    pub fn add(&mut self, traces: &Buffer<F, 2>, range: Range<usize>) -> Result<()> {
        let (channels, samples) = (self.mean.len(), traces.shape()[1]);
        traces.check("traces", self.mean.device(), [channels, samples])?;
        check_range(&range, samples)?;
        // A piece is read many times over, so it should fit a cache; this also bounds the scratch and each launch.
        let piece = ((1 << 24) / channels.max(1)).max(1 << 10);
        for first in range.clone().step_by(piece) {
            let piece = first..range.end.min(first + piece);
            let share = piece.len() as f64 / (self.samples as f64 + piece.len() as f64);
            let merge = Merge { share, weight: share * self.samples as f64 };
            let centres = crate::stats::moments::means(traces, piece.clone())?;
            match interop::queue(traces.device()) {
                None => {
                    let (mean, scatter) = (self.mean.as_host_mut()?, self.scatter.as_host_mut()?);
                    host::add(traces.as_host()?, samples, piece.clone(), centres.as_host()?, merge, mean, scatter);
                }
                Some(queue) => kernel::add(queue, traces, piece.clone(), &centres, merge, self)?,
            }
            self.samples += piece.len() as u64;
        }
        Ok(())
    }

    pub(super) fn channels(&self) -> usize {
        self.mean.len()
    }

    /// The number of samples added.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// Downloads each channel's mean. Fails if no sample was added, or the device failed.
    pub fn mean(&self) -> Result<Vec<f64>> {
        self.download(&self.mean)
    }

    /// Downloads the matrix, `[channel, channel]`, which is exactly symmetric. Fails as [`Covariance::mean`] does.
    ///
    /// The sums are divided by the number of samples, as by NumPy's `cov` with `ddof=0`.
    pub fn matrix(&self) -> Result<Vec<f64>> {
        let (scatter, channels) = (self.download(&self.scatter)?, self.mean.len());
        let entry = |row: usize, column: usize| scatter[row.max(column) * channels + row.min(column)];
        Ok((0..scatter.len()).map(|at| entry(at / channels, at % channels) / self.samples as f64).collect())
    }

    fn download<const R: usize>(&self, sums: &Buffer<F::Sum, R>) -> Result<Vec<f64>> {
        ensure!(self.samples > 0, "the covariance has no samples: add some first");
        Ok(sums.to_vec()?.into_iter().map(Real::as_f64).collect())
    }
}
