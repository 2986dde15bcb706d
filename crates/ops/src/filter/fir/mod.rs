//! Filters of finite impulse response.

use spikecube_core::{Buffer, Device, Real, Result, ensure};

use super::{
    Edge,
    bank::{Bank, MOST_TAPS, Taps, check_taps},
};

/// A Gaussian is cut off at this many standard deviations, as in SciPy.
const TRUNCATE: f64 = 4.0;

/// One set of 1 to 50,001 taps for all channels, prepared once for a device and applied from any thread.
///
/// The output is as long as the input. Past the ends lie zeros, unless [`Fir::with_edge`] says otherwise. A NaN spoils
/// exactly the outputs whose taps cover it. The work grows with the number of taps: there is no FFT.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::filter::Fir;
///
/// let device = Device::host();
/// let impulse = Buffer::from_slice(&device, [1, 5], &[0.0f32, 0.0, 1.0, 0.0, 0.0])?;
/// let taps = [1.0, 2.0, 3.0];
/// assert_eq!(Fir::convolution(&device, &taps, 0)?.apply(&impulse)?.to_vec()?, [0.0, 0.0, 1.0, 2.0, 3.0]);
/// assert_eq!(Fir::correlation(&device, &taps, 1)?.apply(&impulse)?.to_vec()?, [0.0, 3.0, 2.0, 1.0, 0.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Fir<F: Real> {
    bank: Bank<F>,
    margin: usize,
    edge: Edge,
}

impl<F: Real> Fir<F> {
    /// `y[t] = Σ taps[k] · x[t + k − centre]`: a matched filter, which peaks where the signal looks like `taps` with
    /// their sample `centre` at `t`. With `centre = len / 2` it is `scipy.ndimage.correlate1d`.
    ///
    /// Fails unless there are 1 to 50,001 taps, all finite, and `centre` is one of them.
    pub fn correlation(device: &Device, taps: &[f64], centre: usize) -> Result<Self> {
        let after = taps_after(taps, centre)?;
        let bank = Bank::shared(device, vec![Taps { first: -(centre as isize), weights: taps.to_vec() }], 1)?;
        Ok(Self { bank, margin: centre.max(after), edge: Edge::Zero })
    }

    /// `y[t] = Σ taps[k] · x[t − k + centre]`. With `centre = 0` it is SciPy's `lfilter(taps, 1, x)`, and with
    /// `(len − 1) / 2` its `convolve(x, taps, "same")`. Fails as [`Fir::correlation`] does.
    pub fn convolution(device: &Device, taps: &[f64], centre: usize) -> Result<Self> {
        let after = taps_after(taps, centre)?;
        Self::correlation(device, &taps.iter().rev().copied().collect::<Vec<_>>(), after)
    }

    /// `scipy.ndimage.gaussian_filter1d`: a Gaussian of `sigma` samples, cut off at four times that, with
    /// [`Edge::Symmetric`]. Fails unless `sigma` is above 0 and at most 6,250.
    pub fn gaussian(device: &Device, sigma: f64) -> Result<Self> {
        let most = (MOST_TAPS / 2) as f64 / TRUNCATE;
        ensure!(sigma > 0.0 && sigma <= most, "sigma is {sigma} samples: it must be above 0 and at most {most}");
        let radius = (TRUNCATE * sigma).round() as i32;
        let bell: Vec<_> = (-radius..=radius).map(|k| (-0.5 * (f64::from(k) / sigma).powi(2)).exp()).collect();
        Ok(Self::correlation(device, &summing_to_one(bell), radius as usize)?.with_edge(Edge::Symmetric))
    }

    /// The same filter with another rule for what lies past the ends.
    #[must_use]
    pub fn with_edge(self, edge: Edge) -> Self {
        Self { edge, ..self }
    }

    /// The samples that a chunk needs on each side to give the result of one long run, bit for bit.
    pub fn margin(&self) -> usize {
        self.margin
    }

    /// Filters each channel of `[channel, sample]` traces.
    ///
    /// Fails if they are on another device, or too short for the [`Edge`] to pad them by the margin.
    pub fn apply(&self, traces: &Buffer<F, 2>) -> Result<Buffer<F, 2>> {
        self.bank.apply(traces, self.edge, self.margin)
    }
}

/// Checks the taps, and counts those after `centre`.
fn taps_after(taps: &[f64], centre: usize) -> Result<usize> {
    check_taps(taps, MOST_TAPS)?;
    let last = taps.len() - 1;
    ensure!(centre <= last, "the centre is tap {centre}: it must be from 0 to {last}");
    Ok(last - centre)
}

pub(crate) fn summing_to_one(mut taps: Vec<f64>) -> Vec<f64> {
    let sum: f64 = taps.iter().sum();
    taps.iter_mut().for_each(|tap| *tap /= sum);
    taps
}
