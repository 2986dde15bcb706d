//! Learning the components from training peaks.

use spikecube_core::{Buffer, Device, Error, Real, Result, ensure};
use spikecube_ops::linalg::dense;

use super::Basis;
use crate::{Spikes, Window};

/// Gathers training waveforms, a chunk at a time and in constant memory, and makes a [`Basis`] of them.
#[derive(Debug, Clone)]
pub struct BasisFit {
    window: Window,
    /// The sum of each kept row's outer product with itself, whose eigenvectors are the rows' right singular vectors.
    gram: Vec<f64>,
    kept: usize,
}

impl BasisFit {
    /// A fit with no waveforms yet.
    pub fn new(window: Window) -> Self {
        Self { window, gram: vec![0.0; window.samples().pow(2)], kept: 0 }
    }

    /// Downloads each peak's window on its main channel, with the edge sample repeated past either end of the trace.
    ///
    /// A window is kept if it is finite, and its first largest absolute value is at the peak and is not 0. Its sign
    /// does not matter. Fails if the list overflowed or is on another device.
    pub fn add<F: Real>(&mut self, traces: &Buffer<F, 2>, peaks: &Spikes) -> Result<()> {
        let (device, channels, len) = (traces.device(), traces.shape()[0], self.window.samples());
        let identity: Vec<f64> = (0..len * len).map(|at| f64::from(at / len == at % len)).collect();
        let alone = Buffer::from_slice(device, [channels, 1], &(0..channels as u32).collect::<Vec<_>>())?;
        let windows = Basis::<F>::new(device, self.window, &identity)?.project(traces, peaks, &alone)?;
        let windows = peaks.count().take(&windows)?;
        let centred = |row: &&[F]| {
            let (ahead, peak) = (&row[..self.window.before()], row[self.window.before()].as_f64().abs());
            let within = |value: &F| value.as_f64().abs() <= peak;
            peak > 0.0
                && peak.is_finite()
                && row.iter().all(within)
                && ahead.iter().all(|value| value.as_f64().abs() < peak)
        };
        let rows: Vec<f64> = windows.chunks(len).filter(centred).flatten().map(|value| value.as_f64()).collect();
        self.gram.iter_mut().zip(dense::gram(len, &rows)).for_each(|(sum, product)| *sum += product);
        self.kept += rows.len() / len;
        Ok(())
    }

    /// How many waveforms were kept.
    pub fn waveforms(&self) -> usize {
        self.kept
    }

    /// The leading right singular vectors of the waveforms, not centred, each with its largest entry positive.
    ///
    /// Fails if there are fewer waveforms, or samples in the window, than `components`.
    pub fn finish<F: Real>(&self, device: &Device, components: usize) -> Result<Basis<F>> {
        let (len, kept) = (self.window.samples(), self.kept);
        ensure!((1..=len).contains(&components), "{components} components of {len} samples: use 1 to {len}");
        ensure!(kept >= components, "{components} components cannot be learnt from {kept} waveforms: add more peaks");
        let eigen = dense::symmetric_eigen(len, &self.gram);
        let eigen =
            eigen.map_err(|_| Error::Invalid("the waveforms are too large to square: scale them down".into()))?;
        let mut values = Vec::with_capacity(components * len);
        for vector in eigen.vectors.chunks(len).take(components) {
            let largest =
                vector.iter().fold(0.0, |best: f64, &value| if value.abs() > best.abs() { value } else { best });
            values.extend(vector.iter().map(|value| value * largest.signum()));
        }
        Basis::new(device, self.window, &values)
    }
}
