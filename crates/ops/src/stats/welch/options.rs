//! The settings of a spectrum.

/// The weights of a segment's samples: SciPy's `window`. The named ones are periodic, as there.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub enum Taper {
    /// A raised cosine.
    #[default]
    Hann,
    /// A raised cosine that ends at 0.08.
    Hamming,
    /// Equal weights.
    Boxcar,
    /// A weight for each sample of a segment.
    Custom(Vec<f64>),
}

/// What is subtracted from each segment before the taper.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Detrend {
    /// Nothing.
    None,
    /// Its mean.
    #[default]
    Constant,
    /// Its line of least squares.
    Linear,
}

/// The unit of a spectrum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Scaling {
    /// The traces' unit squared, for each Hz: the area under the spectrum is the mean square.
    #[default]
    Density,
    /// The traces' unit squared: the height of a tone's peak is its mean square.
    Spectrum,
}

/// The settings of [`Welch`](super::Welch), with SciPy's defaults.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct WelchOptions {
    /// In Hz: `fs`.
    pub sample_rate: f64,
    /// The samples of a segment, from 1 to 262,144: `nperseg`; 256 by default.
    pub segment: usize,
    /// The samples that a segment shares with the next: `noverlap`; half of them by default.
    pub overlap: Option<usize>,
    /// The length to which zeros fill a segment up: `nfft`; by default there are none. It is at most 262,144, and has no
    /// prime factor above 4,096.
    pub fft_length: Option<usize>,
    /// The weights of a segment's samples.
    pub taper: Taper,
    /// What is first subtracted from each segment.
    pub detrend: Detrend,
    /// The unit of the result.
    pub scaling: Scaling,
}

impl WelchOptions {
    /// The defaults, at this sample rate.
    pub fn new(sample_rate: f64) -> Self {
        Self {
            sample_rate,
            segment: 256,
            overlap: None,
            fft_length: None,
            taper: Taper::default(),
            detrend: Detrend::default(),
            scaling: Scaling::default(),
        }
    }
}
