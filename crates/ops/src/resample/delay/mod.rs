//! Delays by a fraction of a sample.

mod host;
pub(crate) mod kernel;

use spikecube_core::{Buffer, Device, Real, Result, ensure, interop};

use crate::filter::{
    Edge,
    bank::{Bank, Taps},
};

const MOST_RADIUS: usize = 512;
const MOST_DELAY: f64 = 1e6;
/// The terms of the four-term Blackman-Harris window (Harris, 1978).
const WINDOW: [f64; 4] = [0.35875, 0.48829, 0.14128, 0.01168];

fn check_radius(radius: usize) -> Result<()> {
    ensure!((1..=MOST_RADIUS).contains(&radius), "the sinc's radius is {radius}: it must be from 1 to {MOST_RADIUS}");
    Ok(())
}

/// The `2 * radius + 1` taps that read a signal between its samples: `x(t + shift) = Σ taps[k] · x[t + k − radius]`.
///
/// They are a sinc under a Blackman-Harris window that ends `radius + 1` samples from `t + shift`, scaled to sum to 1.
/// Fails unless `shift` is from −0.5 to 0.5 and `radius` from 1 to 512.
///
/// ```
/// assert_eq!(spikecube_ops::resample::sinc_taps(0.0, 2)?, [0.0, 0.0, 1.0, 0.0, 0.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn sinc_taps(shift: f64, radius: usize) -> Result<Vec<f64>> {
    check_radius(radius)?;
    ensure!(shift.abs() <= 0.5, "the shift is {shift} samples: it must be from -0.5 to 0.5");
    Ok(host::taps(shift, radius))
}

/// A delay of its own for each channel, `y(t) = x(t − delay)`, by [`sinc_taps`] made on the device.
///
/// A channel that a probe samples `d` of a period late, as Neuropixels does, is put back in step by a delay of `d`.
/// Up to a fifth of the sample rate, a radius of 5 errs by under 0.2% of a sine's amplitude; a radius of 16 does so up
/// to two fifths. The edge sample repeats past the ends, unless [`FractionalDelay::with_edge`] says otherwise. A NaN
/// spoils exactly the `2 * radius + 1` outputs whose taps cover it.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::resample::FractionalDelay;
///
/// let device = Device::host();
/// let ramps: Vec<f32> = (0..60).map(|at| (at % 30) as f32).collect();
/// let delay = FractionalDelay::new(&device, &[0.25, -2.0], 5)?;
/// let delayed = delay.apply(&Buffer::from_slice(&device, [2, 30], &ramps)?)?.to_vec()?;
/// assert!((delayed[15] - 14.75).abs() < 1e-3 && delayed[30 + 15] == 17.0);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct FractionalDelay<F: Real> {
    bank: Bank<F>,
    margin: usize,
    edge: Edge,
}

impl<F: Real> FractionalDelay<F> {
    /// Prepares one delay for each channel, in samples, of either sign.
    ///
    /// Fails unless each is at most a million in size and `radius` is from 1 to 512.
    pub fn new(device: &Device, delays: &[f64], radius: usize) -> Result<Self> {
        check_radius(radius)?;
        for (channel, delay) in delays.iter().enumerate() {
            ensure!(
                delay.abs() <= MOST_DELAY,
                "the delay of channel {channel} is {delay} samples: it must be from -{MOST_DELAY} to {MOST_DELAY}"
            );
        }
        let firsts: Vec<_> = delays.iter().map(|delay| -(delay.round() as i32) - radius as i32).collect();
        let shifts = delays.iter().map(|delay| delay.round() - delay);
        let bank = match interop::queue(device) {
            None => {
                let taps = |(shift, &first)| Taps { first: first as isize, weights: host::taps(shift, radius) };
                Bank::by_channel(device, shifts.zip(&firsts).map(taps).collect())
            }
            Some(queue) => {
                let shifts = Buffer::from_slice(device, [delays.len()], &shifts.map(Real::of).collect::<Vec<_>>())?;
                Bank::by_channel_on_device(kernel::taps(queue, &shifts, radius)?, &firsts, 2 * radius + 1)?
            }
        };
        let farthest = delays.iter().map(|delay| delay.round().abs() as usize).max().unwrap_or(0);
        Ok(Self { bank, margin: radius + farthest, edge: Edge::Nearest })
    }

    /// The same delays with another rule for what lies past the ends.
    #[must_use]
    pub fn with_edge(self, edge: Edge) -> Self {
        Self { edge, ..self }
    }

    /// The samples that a chunk needs on each side to give the result of one long run, bit for bit: the radius plus the
    /// largest delay, rounded.
    pub fn margin(&self) -> usize {
        self.margin
    }

    /// Delays each channel of `[channel, sample]` traces.
    ///
    /// Fails if they are on another device, have other channels than the delays, or are too short for the [`Edge`].
    pub fn apply(&self, traces: &Buffer<F, 2>) -> Result<Buffer<F, 2>> {
        self.bank.apply(traces, self.edge, self.margin)
    }
}
